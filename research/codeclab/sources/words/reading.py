"""From a row's fields to its timed words."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import WHOLE, Segment
from codeclab.sources.options import TIME_ORIGINS, SourceOptions, split_names
from codeclab.sources.times import is_blank
from codeclab.sources.words.entries import TEXT_KEYS, Word, is_pause, plain_name
from codeclab.sources.words.spelling import Match, join_words, match_spelling
from codeclab.sources.words.timed_lists import (
    WORD_NAMES,
    TimedList,
    find_timed_lists,
)
from codeclab.sources.words.timeline import LATE_SECONDS, Placed, PlacedList, place_lists

ORIGIN_COLUMN = "word_times_from"  # a row's own answer to --word-times-from
_PIECE_COLUMN = "piece_offset"  # a corpus's pieces have it, and their lists count from themselves
_NOT_WORDS = re.compile(r"(^|_)(phones?|phonemes?|phonetic|syllables?|visemes?)(_|$)")
_DEFAULT_OPTIONS = SourceOptions()


class WordTimes(NamedTuple):
    """What a row says about when things happen in its audio."""

    words: list[Word]  # or cues; in the order given, without pauses. Empty if the row has none
    text: str  # the row's transcript, or else its words joined
    matches: list[Match] | None  # each word's characters in `text`; None if it is another text
    anchors: list[float]  # for each word, the moment that decides which piece has it
    lists: dict[str, PlacedList]  # every timed list of the row, by column
    spoken: frozenset[str]  # the names of the lists that hold words or cues
    dropped: list[str]  # the columns that --drop-times names
    is_excerpt: bool = False  # the lists may cover more of the recording than the row does

    def check_length(self, seconds: float) -> None:
        """Refuse times that lie past the end of the audio, as milliseconds do."""
        for column, placed in self.lists.items():
            start = (min if self.is_excerpt else max)(_starts(placed), default=0.0)
            if start > seconds + LATE_SECONDS and not (self.is_excerpt and self.words):
                raise CodeclabError(
                    f"its {column} has an entry at {start:g}, but the audio ends at {seconds:.3f} "
                    f"s; give word times in seconds, or pass --drop-times {column}"
                )


def read_word_times(
    fields: Mapping[str, Any],
    segment: Segment = WHOLE,
    options: SourceOptions = _DEFAULT_OPTIONS,
    *,
    text_column: str | None = None,
) -> WordTimes:
    """Read a row's timed words or cues, and find them in its transcript.

    Args:
        fields: The row with its sidecar, as `Reader.complete` gives it.
        segment: The row's part of its file, as `Reader.segment` gives it.
        options: The source's options, for `word_times_from` and `drop_times`.
        text_column: The transcript's column, if `options` would not find it.

    Raises:
        CodeclabError: If the row has times that are not understood, or that may count from either
            the recording or the segment. The message does not name the row.
    """
    text = fields.get(text_column or options.column("text", fields) or "")
    text = text if isinstance(text, str) else ""
    dropped = [name for name in split_names(options.drop_times or ()) if name in fields]
    found = find_timed_lists({name: fields[name] for name in fields if name not in dropped})
    found = {name: timed for name, timed in found.items() if not _counts_characters(timed, text)}
    if not found:
        return WordTimes([], text, None, [], {}, frozenset(), dropped)

    origin = _stated_origin(fields, options)
    segment = _stated_segment(fields, options) if segment == WHOLE else segment
    lists = place_lists(found, segment, origin)
    is_excerpt = origin == "recording" and segment.duration is not None
    within = (0.0, segment.duration or math.inf) if is_excerpt else (-math.inf, math.inf)

    candidates = _candidates(lists, within)
    spoken = frozenset(name for each in candidates if each.is_named for name in each.names)
    if best := _best(candidates, text):
        chosen, matches = best
        text = text if text.strip() else join_words(word.text for word in chosen.words)
        words, anchors, spoken = chosen.words, chosen.anchors, spoken | chosen.names
        return WordTimes(words, text, matches, anchors, lists, spoken, dropped, is_excerpt)
    return WordTimes([], text, None, [], lists, spoken, dropped, is_excerpt)


def transcript_of(fields: Mapping[str, Any]) -> str | None:
    """The text of a file that has only timed words or cues. Cues keep more of the punctuation."""
    lists = place_lists(find_timed_lists(fields), WHOLE, "segment")
    named = [each for each in _candidates(lists, (-math.inf, math.inf)) if each.is_named]
    if not named:
        return None
    return join_words(word.text for word in min(named, key=lambda each: len(each.words)).words)


def _stated_origin(fields: Mapping[str, Any], options: SourceOptions) -> str | None:
    if not is_blank(fields.get(_PIECE_COLUMN)):
        return "segment"
    if is_blank(own := fields.get(ORIGIN_COLUMN)):
        return options.word_times_from
    if (origin := str(own).strip().casefold()) not in TIME_ORIGINS:
        raise CodeclabError(f"its {ORIGIN_COLUMN} is {own!r:.60}; give recording or segment")
    return origin


def _stated_segment(fields: Mapping[str, Any], options: SourceOptions) -> Segment:
    """A clip that was cut already may still have words that count from its recording."""
    with contextlib.suppress(CodeclabError):  # the cells are notes, and need not be times
        start, duration, _ = options.times(fields)
        if start and options.time_unit != "samples":
            unit = 1000 if options.time_unit == "milliseconds" else 1
            return Segment(start / unit, duration and duration / unit)
    return WHOLE


def _counts_characters(timed: TimedList, text: str) -> bool:
    """Whether the list's numbers are places in the transcript, as those of named entities are."""

    def is_excerpt(start: float | None, end: float | None, values: Sequence[object]) -> bool:
        if start is None or end is None or start % 1 or end % 1 or not 0 <= start < end:
            return False
        return end <= len(text) and text[int(start) : int(end)] in values

    return not WORD_NAMES.search(plain_name(timed.name)) and all(
        isinstance(entry.value, Mapping)
        and is_excerpt(entry.start, entry.end, list(entry.value.values()))
        for entry in timed.entries
    )


def _starts(placed: PlacedList) -> Iterator[float]:
    for each in placed.entries:
        if each.entry.start is not None:
            yield each.start
        for inner in each.inner.values():
            yield from _starts(inner)


class _Candidate(NamedTuple):
    """A list whose labels may be the row's words."""

    words: list[Word]
    anchors: list[float]
    names: frozenset[str]  # its own, and those of the lists that hold it
    says_words: bool  # its name or its keys do
    is_named: bool  # as holding words or text; other labels may be events or speakers


def _candidates(lists: Mapping[str, PlacedList], within: tuple[float, float]) -> list[_Candidate]:
    """The likeliest first: lists that are named as words, then those with the most entries."""
    candidates = []
    for top in lists.values():
        for name in dict.fromkeys(_names(top)):
            found = [
                (each, speaker)
                for each, speaker in _labelled(top, name, None)
                if within[0] <= each.anchor <= within[1]
            ]
            keys = {plain_name(each.entry.form.label) for each, _ in found}
            if not found or _NOT_WORDS.search(plain_name(name)):
                continue
            says_words = bool(WORD_NAMES.search(plain_name(name)) or keys & {"word", "words"})
            words = [
                Word(
                    each.entry.label or "", each.start, each.end, who, each.entry.start is not None
                )
                for each, who in found
            ]
            parts = name.split(".")
            names = frozenset(".".join(parts[:count]) for count in range(1, len(parts) + 1))
            anchors = [each.anchor for each, _ in found]
            is_named = says_words or not keys.isdisjoint(TEXT_KEYS)
            candidates.append(_Candidate(words, anchors, names, says_words, is_named))
    return sorted(candidates, key=lambda each: (not each.says_words, -len(each.words)))


def _names(placed: PlacedList) -> Iterator[str]:
    yield placed.source.name
    for each in placed.entries:
        for inner in each.inner.values():
            yield from _names(inner)


def _labelled(
    placed: PlacedList, name: str, speaker: str | None
) -> Iterator[tuple[Placed, str | None]]:
    """The entries of the lists of that name. A segment without such a list stands in for it."""
    for each in placed.entries:
        who = each.entry.speaker or speaker
        lists = [v for v in each.inner.values() if f"{name}.".startswith(f"{v.source.name}.")]
        for inner in lists:
            yield from _labelled(inner, name, who)
        if not lists and not is_pause(each.entry.label or ""):
            yield each, who


def _best(
    candidates: Sequence[_Candidate], text: str
) -> tuple[_Candidate, list[Match] | None] | None:
    """The first whose labels spell the transcript, or else the first that is named as words."""
    for each in candidates:
        labels = [word.text for word in each.words]
        if not text.strip():
            if each.is_named:
                return each, match_spelling(join_words(labels), labels)
        elif matches := match_spelling(text, labels):
            covered = sum(match.stop - match.start for match in matches if match.is_spelled)
            if each.says_words or 2 * covered >= len(text):
                return each, matches
    return next(((each, None) for each in candidates if each.says_words), None)
