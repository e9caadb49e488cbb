"""The rows that `codeclab segment` writes, which users correct by hand.

Each has a note of what its words were aligned to. With it the words follow a corrected text or
span, and a recording that has been edited since is refused. Every kind of source that can hold
such rows reads the note, and none passes it on.
"""

import ast
import contextlib
import json
from typing import Any, TypeVar

import msgspec

from codeclab.errors import unless_bad_input
from codeclab.sources.options import SourceOptions
from codeclab.sources.rows import Row
from codeclab.sources.times import is_blank
from codeclab.sources.words.spelling import match_spelling, written_words

COLUMN = "aligned_to"
_MOVED = (
    "its recording has been edited since this line was corrected; run `codeclab segment` again, "
    "and do as it says"
)
T = TypeVar("T")


class AlignedTo(msgspec.Struct, frozen=True, omit_defaults=True):
    offset: float  # in the file, from which the words' times count
    file_seconds: float | None = None  # None if the file does not state its length
    has_moved: bool | None = None  # whether `segment` has found other audio under the line


class _Word(msgspec.Struct, frozen=True):
    word: str
    start: float
    end: float


def following_corrections(row: Row, options: SourceOptions) -> Row:
    """The row without its note, and with words that fit its text and its span."""
    if COLUMN not in row.fields:
        return row
    fields = dict(row.fields)
    if is_blank(note := fields.pop(COLUMN)):
        return row._replace(fields=fields)
    if (aligned := _as(AlignedTo, note)) is None:  # a column of the user's own
        return row
    audio = row.audio
    if audio and audio.held is None and not audio.is_clip:
        audio = audio._replace(file_seconds=aligned.file_seconds)
    # Words in any other form are times that the user has put in.
    if given := _as(list[_Word], fields.get("words")):
        with unless_bad_input():  # reading the row will say what is wrong with its times
            if (words := _corrected(given, fields, aligned, options)) != given:
                fields["words"] = _like(fields["words"], words)
    fault = row.fault or (_MOVED if aligned.has_moved else None)
    return row._replace(fields=fields, audio=audio, fault=fault)


def _as(kind: type[T], cell: object) -> T | None:
    """None if the cell is no such value. A table holds it as JSON, or as Python prints it."""
    if isinstance(cell, str):
        cell = cell.replace("}\n {", "}, {")  # NumPy prints no commas
    for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) else (lambda x: x,):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return msgspec.convert(parse(cell), kind)  # type: ignore[arg-type]
    return None


def _like(cell: object, words: list[_Word]) -> object:
    if not words:
        return None
    value = msgspec.to_builtins(words)
    return json.dumps(value, ensure_ascii=False) if isinstance(cell, str) else value


def _corrected(
    words: list[_Word], fields: dict[str, Any], aligned: AlignedTo, options: SourceOptions
) -> list[_Word]:
    """Nothing, unless every word of the text has its times. Cuts would go wrong with a guess."""
    start, duration, _ = options.times(fields)
    words = _within(words, aligned.offset - (start or 0.0), duration or float("inf"))
    if (column := options.column("text", fields)) is None:
        return words
    text = "" if is_blank(fields[column]) else str(fields[column])
    spelled = written_words(" ".join(each.word for each in words))
    if spelled == written_words(text) and all(each.word in text for each in words):
        return words
    return _respelled(words, text)


def _within(words: list[_Word], shift: float, duration: float) -> list[_Word]:
    """The words whose middles the clip holds, timed from its start."""
    return [
        _Word(
            each.word,
            round(max(each.start + shift, 0.0), 3),
            round(min(each.end + shift, duration), 3),
        )
        for each in words
        if 0 <= (each.start + each.end) / 2 + shift <= duration
    ]


def _respelled(words: list[_Word], text: str) -> list[_Word]:
    """The text's own words. One that takes the place of another has its times."""
    found, matches = [], match_spelling(text, [each.word for each in words])
    for each, match in zip(words, matches or (), strict=False):
        spelling = text[match.start : match.stop]
        if len(written_words(spelling)) > max(len(written_words(each.word)), 1):
            return []
        if spelling:
            found.append(_Word(spelling, each.start, each.end))
    letters = "".join(written_words(" ".join(each.word for each in found)))
    return found if letters == "".join(written_words(text)) else []
