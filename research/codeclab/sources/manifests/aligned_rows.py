"""The rows that `codeclab segment` writes, which users correct by hand.

Each has a note of what its words were aligned to. With it the words follow a corrected `text` or
`offset`, and a recording that has been edited since is refused.
"""

from typing import Any

import msgspec

from codeclab.errors import unless_bad_input
from codeclab.sources.options import SourceOptions
from codeclab.sources.rows import Row
from codeclab.sources.words.spelling import match_spelling, written_words

COLUMN = "aligned_to"


class AlignedTo(msgspec.Struct, frozen=True):
    offset: float  # in the file, from which the words' times count
    file_seconds: float | None = None  # None if the file does not state its length


class _Word(msgspec.Struct, frozen=True):
    word: str
    start: float | None = None
    end: float | None = None


def following_corrections(row: Row, options: SourceOptions) -> Row:
    """The row without its note, and with words that fit its text and its times."""
    fields = dict(row.fields)
    try:
        aligned = msgspec.convert(fields.pop(COLUMN), AlignedTo | None)
    except msgspec.ValidationError:  # a column of the user's own
        return row
    audio = row.audio
    if aligned and audio:
        audio = audio._replace(file_seconds=aligned.file_seconds)
    # The words of a piece have been timed again since the note was written.
    if aligned and fields.get("words") and not fields.get("piece_offset"):
        with unless_bad_input():  # reading the row will say what is wrong with its times
            fields["words"] = _corrected_words(fields, aligned, options)
    return row._replace(fields=fields, audio=audio)


def _corrected_words(fields: dict[str, Any], aligned: AlignedTo, options: SourceOptions) -> object:
    try:
        words = given = msgspec.convert(fields["words"], list[_Word])
    except msgspec.ValidationError:  # the user has put in other times, in a form of their own
        return fields["words"]
    text = str(fields.get("text") or "")
    if not _are_words_of(text, words):
        words = _respelled(words, text)
    start, duration, _ = options.times(fields)
    if shift := round(aligned.offset - (start or 0.0), 3):
        words = [_shifted(word, shift) for word in words]
    words = [_within(word, duration) for word in words]
    return fields["words"] if words == given else msgspec.to_builtins(words) or None


def _are_words_of(text: str, words: list[_Word]) -> bool:
    spelled = written_words(" ".join(each.word for each in words))
    return spelled == written_words(text) and all(each.word in text for each in words)


def _respelled(words: list[_Word], text: str) -> list[_Word]:
    """The text's own words. One that takes the place of another has its times, and others none."""
    matches = match_spelling(text, [each.word for each in words])
    if matches is None:
        return []
    found, at = list[_Word](), 0
    for each, match in zip(words, matches, strict=True):
        if match.stop > match.start:
            found += map(_Word, text[at : match.start].split())
            found.append(_Word(text[match.start : match.stop], each.start, each.end))
            at = match.stop
    return [*found, *map(_Word, text[at:].split())]


def _shifted(word: _Word, shift: float) -> _Word:
    if word.start is None or word.end is None:
        return _Word(word.word)
    return _Word(word.word, round(word.start + shift, 3), round(word.end + shift, 3))


def _within(word: _Word, duration: float | None) -> _Word:
    """A word that the clip no longer holds has no times."""
    if word.start is None or word.end is None:
        return word
    start, end = max(word.start, 0.0), min(word.end, duration or word.end)
    return _Word(word.word, start, end) if start <= end else _Word(word.word)
