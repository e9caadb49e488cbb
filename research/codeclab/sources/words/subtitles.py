"""SRT and WebVTT files as a row's fields, YouTube's automatic captions included.

pysubs2 does not serve here. It puts WebVTT's cue names and notes into the text, and it takes a
line with two of YouTube's word times for the start of a cue.
"""

import html
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from codeclab.errors import CodeclabError
from codeclab.sources.words.entries import to_number
from codeclab.sources.words.spelling import join_words

SUFFIXES = (".vtt", ".srt")  # best first: only WebVTT has word times and speakers
_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[.,]\d{1,6})?"
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(\s.*)?")
_WORD_TIME = re.compile(rf"<({_TIME})>")
_VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^<>]+)>")
WHISPERX_NAME = re.compile(r"^\[(SPEAKER_\d+)\]:[ \t]*", re.MULTILINE)
_MARKUP = re.compile(
    r"<rt>[^<]*|</?(?:[bicuvs]|font|lang|ruby|rt|span)\b[^<>]*>|\{\\[^{}]*\}", re.I
)
_NOT_A_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]  # with their markup


def subtitle_fields(lines: Iterable[str], name: str) -> dict[str, object]:
    """The `text` of subtitles and their `cues`, or their `words` if the file times each word.

    Each entry has its text, a `start`, an `end`, and a `speaker` if the file names one.

    Raises:
        CodeclabError: If the file is not subtitles, or a cue's times cannot be read.
    """
    with_voices = [WHISPERX_NAME.sub(r"<v \1>", line.rstrip("\r\n")) for line in lines]
    cues = sorted(_cues(with_voices, name), key=lambda cue: cue.start)
    cues = _without_overlaps(_without_repeats(_without_highlights([c for c in cues if c.lines])))
    has_word_times = any(_WORD_TIME.search(line) for cue in cues for line in cue.lines)
    column, key = ("words", "word") if has_word_times else ("cues", "text")
    entries: list[dict[str, object]] = []
    for cue in cues if has_word_times else itertools.chain.from_iterable(map(_by_voice, cues)):
        voices = {voice.strip() for line in cue.lines for voice in _VOICE.findall(line)}
        speaker = {"speaker": html.unescape(*voices)} if len(voices) == 1 else {}
        for text, start, end in _timed_parts(cue):
            entries.append({key: text, "start": round(start, 3), "end": round(end, 3)} | speaker)
    text = join_words(_plain(line) for cue in cues for line in cue.lines)
    return {"text": text} | ({column: entries} if entries else {})


def choose_language(languages: Collection[str], wanted: str | None) -> str:
    """Which of a recording's subtitles to read. A file with no language in its name has "".

    Raises:
        CodeclabError: If there is a choice, and `wanted` does not settle it.
    """
    if wanted and wanted.casefold() in languages:
        return wanted.casefold()
    if "" in languages or (len(languages) == 1 and not wanted):
        return min(languages)
    raise CodeclabError(
        f"has subtitles in {' and '.join(sorted(languages))}; name the language that is spoken, "
        f"as in --subtitles {min(languages)}"
    )


def _cues(lines: list[str], name: str) -> Iterator[_Cue]:
    is_vtt = next((line for line in lines if line.strip()), "").lstrip().startswith("WEBVTT")
    cue, is_text = None, False
    for number, line in enumerate(lines):
        starts_block = number == 0 or not lines[number - 1]
        if timing := _TIMING.fullmatch(line):
            yield from [cue] if cue else []
            start, end = _seconds(timing[1]), _seconds(timing[2])
            cue, is_text = _Cue(start, max(start, end), []), True
        elif re.match(r"\s*\d[\d:.,]*\s*-+>|.*-->\s*\d", line):
            raise CodeclabError(
                f"{name}, line {number + 1}: cannot read the times {line.strip()[:60]!r}; write "
                "them as 00:00:01.000 --> 00:00:02.500"
            )
        elif is_vtt and starts_block and _NOT_A_CUE.match(line):
            is_text = False
        elif _names_a_cue(line, lines[number + 1 : number + 3], starts_block, is_vtt):
            continue
        elif cue and is_text and _plain(line):
            cue.lines.append(line)
    if cue:
        yield cue
    elif not is_vtt and any(map(str.strip, lines)):
        raise CodeclabError(f"{name}: has no cues; save it as SRT or WebVTT")


def _names_a_cue(line: str, following: list[str], starts_block: bool, is_vtt: bool) -> bool:
    """Whether a line is the next cue's number or name, rather than text of the cue before."""
    if starts_block and not is_vtt:  # some files have a blank line after every line
        following = [later for later in following if later.strip()]
    is_name = line.strip().isdigit() or (is_vtt and starts_block)
    return is_name and bool(following and _TIMING.fullmatch(following[0]))


def _without_highlights(cues: list[_Cue]) -> list[_Cue]:
    """Whisper's `--highlight_words` shows a cue once for each word, with that word underlined."""
    kept: list[_Cue] = []
    underlined = -1  # where the last cue's underline was
    for cue in cues:
        place = " ".join(cue.lines).find("<u>")
        is_same = kept and list(map(_plain, kept[-1].lines)) == list(map(_plain, cue.lines))
        # Before its first word, and between two, it has no underline.
        if is_same and (place > underlined or place < 0 <= underlined):
            kept[-1], underlined = kept[-1]._replace(end=cue.end), max(place, underlined)
        else:
            kept.append(cue)
            underlined = place
    return kept


def _by_voice(cue: _Cue) -> list[_Cue]:
    """A cue for each speaker's part. They all have the times of the whole."""
    parts = re.split(r"(?=<v[\s.])", "\n".join(cue.lines))
    if len(set(_VOICE.findall("\n".join(cue.lines)))) < 2:
        return [cue]
    return [cue._replace(lines=part.split("\n")) for part in parts]


def _without_repeats(cues: list[_Cue]) -> list[_Cue]:
    """Rolling captions show each line again, above the next one."""
    repeats = [_plain(b.lines[0]) == _plain(a.lines[-1]) for a, b in itertools.pairwise(cues)]
    # A song repeats lines too, but not at the top of most of its two-line cues.
    of_two_lines = [repeat for repeat, cue in zip(repeats, cues[1:], strict=True) if cue.lines[1:]]
    is_rolling = 2 * sum(of_two_lines) > len(of_two_lines)
    kept = cues[:1]
    for repeat, cue in zip(repeats, cues[1:], strict=True):
        is_flash = cue.end - cue.start < 0.05  # YouTube holds each finished line for 10 ms
        kept.append(cue._replace(lines=cue.lines[repeat and (is_rolling or is_flash) :]))
    return [cue for cue in kept if cue.lines]


def _without_overlaps(cues: list[_Cue]) -> list[_Cue]:
    """Other rolling captions leave each line on the screen while the next one is spoken."""
    pairs = list(itertools.pairwise(cues))
    if 2 * sum(a.end > b.start for a, b in pairs) <= len(pairs):
        return cues
    return [*(a._replace(end=min(a.end, b.start)) for a, b in pairs), cues[-1]]


def _timed_parts(cue: _Cue) -> Iterator[tuple[str, float, float]]:
    """The cue's text, divided at the times inside it."""
    parts = _WORD_TIME.split("\n".join(cue.lines))
    times = [cue.start, *map(_seconds, parts[1::2]), cue.end]
    for part, (start, end) in zip(parts[::2], itertools.pairwise(times), strict=True):
        if text := join_words(map(_plain, part.split("\n"))):
            yield text, start, max(start, end)


def _plain(line: str) -> str:
    return " ".join(html.unescape(_MARKUP.sub("", _WORD_TIME.sub("", line))).split())


def _seconds(time: str) -> float:
    return to_number(time) or 0.0
