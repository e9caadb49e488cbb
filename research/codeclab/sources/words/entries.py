"""One entry of a timed list, in the forms that recognisers and aligners write.

{"word": "he", "start": 0.2, "end": 0.5}     Whisper's tools; also with a duration
{"text": " he", "timestamp": [0.2, 0.5]}     transformers
{"text": " he", "timestamps": {"from": ...}} whisper.cpp
["he", [0.2, 0.5], "SPEAKER_MAIN"]           moshi-finetune
[0.2, 0.5, "he"]                             the Montreal Forced Aligner
["he", 0.2, 0.3, null]                       lhotse, with a duration
"""

import functools
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from codeclab.sources.options import ROLES
from codeclab.sources.words.spelling import written_words

Key = str | int
Path = tuple[Key, ...]  # to a value inside an entry
Record = Mapping[str, Any] | Sequence[Any]

_UNIT = r"(_time|_times|time)?(_s|_sec|_secs|_seconds|_ms)?"
_START = re.compile(rf"(starts?|begins?|onsets?|xmin|from){_UNIT}")
_END = re.compile(rf"(ends?|stops?|xmax|to){_UNIT}")
_DURATION = re.compile(rf"(durations?|dur){_UNIT}")
_MOMENT = re.compile(rf"(offsets?|time|timestamp){_UNIT}")
_PAIR = re.compile(r"time_?stamps?|times?|span|interval")
_ABOUT_TIME = re.compile(r"(^|_)(start|begin|onset|offset|end|stop|time|timestamp|timing)s?(_|$)")
_CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?(-?\d+(?:[.,]\d+)?)s?")
TEXT_KEYS = ("word", "words", *ROLES["text"], "utterance")
_LABEL_KEYS = (*TEXT_KEYS, "token", "tokens", "symbol", "label", "labels", "value", "content")
_SPEAKER_KEYS = (*ROLES["speaker"], "speakers", "speaker_label", "speaker_tag")
_PAUSES = frozenset(("", "sil", "sp", "<eps>", "<sil>", "[sil]", "<blank>", "<pause>", "<p:>"))
_LONGEST_WORD_SECONDS = 2.0


class Word(NamedTuple):
    """A timed word, or a cue of several. Times are seconds from the start of the row's audio."""

    text: str
    start: float
    end: float
    speaker: str | None = None
    is_timed: bool = True  # False if it had no times, and these are estimates

    @property
    def is_cue(self) -> bool:
        """Whether its times do not tell when each word is said, as a subtitle's do not."""
        return is_cue(self.text, self.end - self.start)


class Form(NamedTuple):
    """Where an entry keeps its values."""

    start: Path | None = None
    end: Path | None = None
    duration: Path | None = None
    label: Key | None = None
    speaker: Key | None = None
    stale: tuple[str, ...] = ()  # further times, such as frame numbers, which cannot be shifted


def is_cue(text: str, seconds: float) -> bool:
    """A very long word counts too, since a recogniser has stretched it over a pause."""
    if seconds <= _LONGEST_WORD_SECONDS / 2:
        return False
    return seconds > _LONGEST_WORD_SECONDS or len(written_words(text)) > 1


def is_pause(label: str) -> bool:
    return label.strip().casefold() in _PAUSES


@functools.lru_cache(maxsize=4096)
def plain_name(key: object) -> str:
    """`startTime` and `Start Time` both give `start_time`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key).strip())
    return re.sub(r"[\W_]+", "_", spaced).casefold()


def is_about_time(key: object) -> bool:
    return bool(_ABOUT_TIME.search(plain_name(key)))


def is_number(value: object) -> bool:
    return type(value) is float or (isinstance(value, numbers.Real) and type(value) is not bool)


def to_number(value: object) -> float | None:
    """From a number, or from text such as "1.3", "1.3s" or "0:01.3". None for NaN and the rest."""
    if isinstance(value, str):
        if len(value) > 30 or not (clock := _CLOCK.fullmatch(value.strip())):
            return None
        hours, minutes = int(clock[1] or 0), int(clock[2] or 0)
        return 3600 * hours + 60 * minutes + float(clock[3].replace(",", "."))
    return float(value) if is_number(value) and abs(value) < 1e18 else None  # type: ignore[arg-type]


def is_pair(value: object) -> bool:
    """A start and an end, either of which may be missing."""
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and all(time is None or is_number(time) for time in value)  # type: ignore[attr-defined]


def form_of(entry: Record) -> Form:
    """A key whose value is None counts as absent, since Arrow gives every entry all the keys."""
    if isinstance(entry, Mapping):
        kinds = ((key, _kind(value)) for key, value in entry.items() if value is not None)
        return _form_of_mapping(tuple(kinds))
    return _form_of_sequence("".join(_kind(value)[0] for value in entry[:5]), len(entry))


def _kind(value: object) -> str:
    if isinstance(value, str):
        return "text" if to_number(value) is None else "text or number"
    if value is None or is_number(value):
        return "number" if value is not None else "-"
    if isinstance(value, Mapping) and value.keys() == {"from", "to"}:
        return "from and to"
    return "pair" if is_pair(value) else "other"


@functools.lru_cache(maxsize=1024)
def _form_of_mapping(kinds: tuple[tuple[str, str], ...]) -> Form:
    def find(pattern: re.Pattern[str], kind: str = "number") -> Path | None:
        keys = (key for key, its in kinds if kind in its and pattern.fullmatch(plain_name(key)))
        return next(((key,) for key in keys), None)

    def first_of(names: Sequence[str], *wanted: str) -> str | None:
        found = {plain_name(key): key for key, kind in kinds if kind.startswith(wanted)}
        return next((found[name] for name in names if name in found), None)

    start, end, duration = find(_START), find(_END), find(_DURATION)
    if start and plain_name(start[0]).startswith("onset"):
        end = end or find(_MOMENT)  # an onset's offset is its end
    elif not start and (pair := find(_PAIR, "pair")):
        start, end = (*pair, 0), (*pair, 1)
    elif not start and (pair := find(_PAIR, "from and to")):
        start, end = (*pair, "from"), (*pair, "to")
    start = start or find(_MOMENT)
    used = {path[0] for path in (start, end, duration) if path}
    stale = (key for key, kind in kinds if kind != "text" and is_about_time(key))
    label, speaker = first_of(_LABEL_KEYS, "text"), first_of(_SPEAKER_KEYS, "text", "number")
    return Form(start, end, duration, label, speaker, tuple(k for k in stale if k not in used))


def _form_of_sequence(kinds: str, length: int) -> Form:
    """`kinds` has a letter for each value: text, number, pair, other, or - for None."""
    if kinds.startswith("tp"):
        return Form((1, 0), (1, 1), label=0, speaker=2 if kinds[2:3] in ("t", "n") else None)
    if kinds.startswith("pt"):
        return Form((0, 0), (0, 1), label=1)
    if re.match("t[n-][n-]", kinds):
        return Form((1,), (2,), label=0, speaker=3 if kinds[3:4] == "t" else None)
    if re.match("[n-][n-]t", kinds):
        return Form((0,), (1,), label=2, speaker=3 if kinds[3:4] == "t" else None)
    return Form((0,), (1,)) if kinds == "nn" and length == 2 else Form()


def times_of(entry: Record, form: Form) -> tuple[float | None, float | None]:
    """The start and the end in seconds, or None for one that is missing."""
    start, end = _seconds(entry, form.start), _seconds(entry, form.end)
    duration = _seconds(entry, form.duration)
    if end is None and start is not None and duration is not None:
        end = start + duration
    return start, end


def with_times(entry: Record, form: Form, start: float, end: float) -> Any:
    """A copy of the entry with other times, in the same form. A missing time stays missing."""
    copy: Any = dict(entry) if isinstance(entry, Mapping) else list(entry)
    for path, seconds in ((form.start, start), (form.end, end), (form.duration, end - start)):
        if path is None or _seconds(entry, path) is None:
            continue
        holder = copy
        if len(path) == 2:
            pair = copy[path[0]]
            holder = copy[path[0]] = dict(pair) if isinstance(pair, Mapping) else list(pair)
        old = holder[path[-1]]
        new = round(seconds * 1000) if _is_milliseconds(path) else round(seconds, 6) + 0.0
        holder[path[-1]] = f"{new:f}" if isinstance(old, str) else new
    for key in form.stale:
        copy[key] = None
    return copy


def _seconds(entry: Any, path: Path | None) -> float | None:
    if path is None:
        return None
    value = to_number(entry[path[0]] if len(path) == 1 else entry[path[0]][path[1]])
    if value is None:
        return None
    return value / 1000 if _is_milliseconds(path) else value


def _is_milliseconds(path: Path) -> bool:
    return plain_name(path[0]).endswith("_ms")
