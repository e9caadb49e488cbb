"""A row's texts and timed lists, as they are for each piece of its audio."""

import functools
import math
import re
from collections.abc import Mapping, Sequence

from codeclab.corpus.preparation.options import Fields
from codeclab.formats.audio.reading import Segment, is_audio_name
from codeclab.sources.options import ROLES, SourceOptions
from codeclab.sources.text import is_sentence
from codeclab.sources.words import join_words, match_spelling, read_word_times
from codeclab.sources.words.entries import TEXT_KEYS, Word, plain_name
from codeclab.sources.words.intervals import Intervals
from codeclab.sources.words.reading import ORIGIN_COLUMN
from codeclab.sources.words.slicing import Slicer, Window
from codeclab.sources.words.spelling import written_words
from codeclab.sources.words.timed_text import Gap, TimedText
from codeclab.sources.words.timeline import EARLY_SECONDS, Placed

# Columns that restate the transcript, though they may share no word with it.
_RESTATES = re.compile(
    r"(^|_)(phones|phonemes?|phonetic|ipa|pinyin|kana|translation|tokens|words|transcript(ion)?)$"
)
_LEAST_WORDS = 3  # that a column with any other name shares with the transcript, if it is a copy


class Transcript:
    """The fields of a row that follow its audio from start to end.

    Times are seconds from the start of the row's audio.

    Raises:
        CodeclabError: If the row has word times that cannot be used.
    """

    def __init__(
        self,
        fields: Fields,
        text_column: str | None,
        segment: Segment,
        options: SourceOptions | None = None,
    ) -> None:
        """`segment` is the row's part of its file, and `options` are those of its source."""
        self._fields, self._options = fields, options or SourceOptions()
        self._text_column = text_column or self._options.column("text", fields)
        self._times = read_word_times(fields, segment, self._options, text_column=self._text_column)
        self._duration = segment.duration
        self._slicer = Slicer(self._times.spoken, self._own_value)
        self._known_copies: dict[tuple[object, int], bool] = {}  # by a name and its value's `id`
        self._timed_texts: dict[tuple[str, int | None], TimedText | None] = {}

    def gaps(self) -> list[Gap]:
        """The times between words, in order. Empty if the row has no word times."""
        if not self._times.words:
            return []
        timed = self._timed_text(self._times.text)
        timed = timed or self._timed_text(join_words(word.text for word in self._times.words))
        return timed.gaps() if timed else []

    def words_between(self, start: float, stop: float) -> list[Word]:
        """The words and cues of the piece between two cuts."""
        return [self._times.words[number] for number in self._numbers_between(start, stop)]

    def check_length(self, seconds: float) -> None:
        """Refuse times that lie past the end of the row's audio."""
        self._times.check_length(seconds)

    def of_piece(self, window: Window) -> Fields:
        """The fields that are different for a piece. A text that cannot be divided is None."""
        is_divided = (window.start, window.stop) != (-math.inf, math.inf)
        if self._times.is_excerpt:
            start, stop = max(window.start, 0), min(window.stop, self._duration or math.inf)
            lists = self._slicer.fields(self._times.lists, window._replace(start=start, stop=stop))
        else:
            lists = self._slicer.fields(self._times.lists, window)
        fields: Fields = dict.fromkeys(self._times.dropped) | lists
        if self._fields.get(ORIGIN_COLUMN):
            fields[ORIGIN_COLUMN] = "segment"
        if is_divided:
            copies = ((name, value) for name, value in self._copies.items() if name not in fields)
            fields |= {name: self._divided(value, window) for name, value in copies}
        return fields

    def has_lost_text(self, piece: Fields) -> bool:
        """Whether the row has a transcript, and the fields that `of_piece` gave have none."""
        column = self._text_column or ""
        return bool(self._fields.get(column)) and piece.get(column, "") is None

    @functools.cached_property
    def _copies(self) -> Fields:
        """The transcripts, and every other field that has one or restates one."""
        roles = self._options.roles(self._fields)
        others = {column for role, column in roles.items() if role != "text"}
        return {
            name: value
            for name, value in self._fields.items()
            if name not in others and name not in self._times.lists and self._has_copy(name, value)
        }

    @functools.cached_property
    def _vocabulary(self) -> set[str]:
        texts = (value for name, value in self._fields.items() if self._is_transcript(name))
        words = (word.text for word in self._times.words)
        return _word_set([*(text for text in texts if isinstance(text, str)), *words])

    def _is_transcript(self, name: object) -> bool:
        return name == self._text_column or plain_name(name) in ROLES["text"]

    def _has_copy(self, name: object, value: object) -> bool:
        """Whether a value is, or holds, the transcript in some form. Each piece asks again."""
        if (key := (name, id(value))) not in self._known_copies:
            self._known_copies[key] = self._find_copy(name, value)
        return self._known_copies[key]

    def _find_copy(self, name: object, value: object) -> bool:
        if isinstance(value, Mapping):
            return any(self._has_copy(key, item) for key, item in value.items())
        if not isinstance(value, str | list | tuple) or not value or is_audio_name(str(value)):
            return False
        if self._is_transcript(name) or _RESTATES.search(plain_name(name)):
            return True
        shared = self._vocabulary & _word_set([str(value)])
        return len(shared) >= max(len(self._vocabulary) / 2, _LEAST_WORDS)

    def _divided(self, copy: object, window: Window, within: Placed | None = None) -> object:
        """The piece's part of a copy of the transcript, or of the text of the entry `within`."""
        if isinstance(copy, Mapping):
            return {
                key: self._divided(item, window, within) if self._has_copy(key, item) else item
                for key, item in copy.items()
            }
        timed = self._timed_text(copy, within) if isinstance(copy, str) else None
        return timed.between(window.start, window.stop) if timed else None

    def _own_value(self, entry: Placed, key: str | int, value: object, window: Window) -> object:
        """A value of an entry that a cut goes through, such as a segment's text or speaker."""
        if isinstance(value, list | tuple):  # beside a text, such as Whisper's token ids
            has_text = plain_name(entry.entry.form.label) in TEXT_KEYS
            return None if has_text or self._has_copy(key, value) else value
        if not isinstance(value, str):
            return self._divided(value, window, entry) if isinstance(value, Mapping) else value
        is_text = plain_name(key) in TEXT_KEYS or self._has_copy(key, value)
        is_text = is_text or (key == entry.entry.form.label and is_sentence(value))
        return self._divided(value, window, entry) if is_text else value

    def _timed_text(self, text: str, within: Placed | None = None) -> TimedText | None:
        """None if the row's words, or those that the entry `within` spans, are not of this text."""
        key = text, within and id(within)
        if key not in self._timed_texts:
            numbers: Sequence[int] = range(len(self._times.words))
            if within:
                numbers = self._numbers_between(
                    within.start - EARLY_SECONDS, within.end + EARLY_SECONDS
                )
            words = [self._times.words[number] for number in numbers]
            anchors = [self._times.anchors[number] for number in numbers]
            matches = self._times.matches
            if within or text != self._times.text:
                matches = match_spelling(text, [word.text for word in words]) if words else None
            self._timed_texts[key] = TimedText(text, words, anchors, matches) if matches else None
        return self._timed_texts[key]

    def _numbers_between(self, start: float, stop: float) -> list[int]:
        return [n for n in self._anchors.touching(start, stop) if self._times.anchors[n] < stop]

    @functools.cached_property
    def _anchors(self) -> Intervals:
        return Intervals((anchor, anchor) for anchor in self._times.anchors)


def _word_set(texts: Sequence[str]) -> set[str]:
    return {word for text in texts for word in written_words(text.casefold())}
