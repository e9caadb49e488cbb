"""A row's word times, by which its transcript is divided among the pieces of its audio."""

import functools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from codeclab.corpus.preparation.options import Fields
from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import Segment, is_audio_name
from codeclab.sources.options import ROLES

_COLUMNS = ("words", "alignments", "word_times", "word_timestamps", "word_segments")
_SLACK_SECONDS = 1.0  # aligners overshoot the end
_LEAST_WORDS = 3  # by which a copy of a transcript is known


class _Word(NamedTuple):
    text: str
    start: float
    end: float
    entry: dict[str, object] | list[object]  # as the row has it


class Transcript:
    """The fields of a row that describe its audio from start to end.

    Words are `{"word": ..., "start": ..., "end": ...}`, as Whisper's tools write them, or
    `[word, [start, end], speaker]`, as moshi-finetune does. Times are in seconds.
    """

    def __init__(self, fields: Fields, text_column: str | None, segment: Segment) -> None:
        self._fields, self._text_column = fields, text_column
        self._column = next((n for n in fields if n.casefold() in _COLUMNS and fields[n]), None)
        self._words = _parsed(fields[self._column], self._column) if self._column else []
        if not self._words:
            self._column = None
        elif _timed_from_the_recording(self._words, segment):
            self._words = [_shifted(word, segment.offset) for word in self._words]

    def spans(self, start: float = 0.0, stop: float = math.inf) -> list[tuple[float, float]]:
        """The times of the words that belong to that piece, counted from its start."""
        words = (self._words[index] for index in self._within(start, stop))
        return [(word.start - start, word.end - start) for word in words]

    def check_length(self, seconds: float) -> None:
        if late := [word for word in self._words if word.start > seconds + _SLACK_SECONDS]:
            raise CodeclabError(
                f"its {self._column} has a word at {late[0].start:g}, but the audio ends at "
                f"{seconds:.3f} s; give word times in seconds"
            )

    def of_piece(self, start: float, stop: float, origin: float) -> Fields:
        """The fields that change for the piece from `start` to `stop`, timed from `origin`."""
        chosen = self._within(start, stop)
        fields: Fields = {}
        if self._column:
            fields[self._column] = [_shifted(self._words[i], origin).entry for i in chosen]
        if (start, stop) == (0, math.inf):
            return fields
        for name, text in self._copies.items():
            can_divide = self._words and text and isinstance(text, str)
            fields[name] = self._divided(str(text), chosen) if can_divide else None
        return fields

    @functools.cached_property
    def _copies(self) -> Fields:
        """The transcripts, and any other field with most of their words, such as `segments`."""
        others = {name: value for name, value in self._fields.items() if name != self._column}
        named = {n for n in others if n == self._text_column or n.casefold() in ROLES["text"]}
        spoken = _word_set([*(others[n] or "" for n in named), *(w.text for w in self._words)])

        def repeats(value: object) -> bool:
            shared = 0 if is_audio_name(str(value)) else len(spoken & _word_set(value))
            return shared >= max(len(spoken) / 2, _LEAST_WORDS)

        return {name: value for name, value in others.items() if name in named or repeats(value)}

    def _within(self, start: float, stop: float) -> list[int]:
        middles = (max((word.start + word.end) / 2, 0) for word in self._words)
        return [index for index, middle in enumerate(middles) if start <= middle < stop]

    def _divided(self, text: str, chosen: list[int]) -> str:
        """From the transcript itself where its words line up, which keeps its punctuation."""
        written = text.split()
        separator = " " if len(written) > 1 else ""  # Chinese and Japanese have no spaces
        if len(written) != len(self._words):
            written = [word.text.strip() for word in self._words]
        return separator.join(written[index] for index in chosen)


def _word_set(value: object) -> set[str]:
    """Each Chinese or Japanese character counts as a word."""
    return set(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", str(value).casefold()))


def _parsed(cell: object, column: str) -> list[_Word]:
    """Nothing if the column holds no times, as when `words` is a plain transcript."""
    if not isinstance(cell, list) or all(isinstance(entry, str) for entry in cell):
        return []
    words: list[_Word] = []
    for entry in cell:
        try:
            if isinstance(entry, Mapping):
                text, times = entry.get("word", entry.get("text")), [entry["start"], entry["end"]]
            else:
                text, times = entry[:2]
            start, end = map(float, times)
        except (LookupError, TypeError, ValueError):
            if not (isinstance(entry, Mapping) and _is_untimed(entry)):
                raise CodeclabError(
                    f"its {column} has the entry {entry!r:.60}; give each word as "
                    '{"word": ..., "start": ..., "end": ...}'
                ) from None
            text, start = entry["word"], words[-1].end if words else 0.0
            end = start
        words.append(_Word(str(text), start, end, entry))
    return words


def _is_untimed(entry: Mapping[str, object]) -> bool:
    """WhisperX gives no times to a word that it cannot align, such as a number."""
    return "word" in entry and {name for name, value in entry.items() if value} == {"word"}


def _timed_from_the_recording(words: list[_Word], segment: Segment) -> bool:
    """Whether a segment's words lie in its span of the file, and cannot count from its start."""
    first, last = min(word.start for word in words), max(word.end for word in words)
    is_inside = segment.offset > 0 and first >= segment.offset - _SLACK_SECONDS
    return is_inside and last > (segment.duration or 0) + _SLACK_SECONDS / 2


def _shifted(word: _Word, origin: float) -> _Word:
    start, end = round(word.start - origin, 6), round(word.end - origin, 6)
    if isinstance(word.entry, Mapping):
        return _Word(word.text, start, end, word.entry | {"start": start, "end": end})
    return _Word(word.text, start, end, [word.entry[0], [start, end], *word.entry[2:]])
