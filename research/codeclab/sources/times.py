"""The cells that say which part of a file a row is: its times and its channel."""

import contextlib
import numbers
import re
from collections.abc import Mapping
from typing import NamedTuple

from codeclab.errors import CodeclabError

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?)")
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_CHANNEL_LIST = re.compile(r"\[ *\d{1,3}( *, *\d{1,3})* *\]")
_TO_THE_END = (-1, "-1", "-1.0")  # as Kaldi writes an end
ROUNDING_SECONDS = 0.1  # manifests round their times


class Times(NamedTuple):
    """The times in a row. A duration with no start only states the length, and cuts nothing."""

    start: float | None = None
    duration: float | None = None
    by_offset: bool = False  # the start is an `offset`, which always counts within the row's file


def stated_times(cells: Mapping[str, object], has_starts: bool = True) -> Times:
    """Read the times from a row's cells by role. Without `has_starts`, ignore `start` and `end`."""

    def time(role: str) -> float | None:
        cell = cells.get(role)
        is_word_times = role in ("start", "end") and isinstance(cell, list | dict)
        is_open = role == "end" and cell in _TO_THE_END
        return None if is_word_times or is_open else to_seconds(cell, role)

    start, end = time("offset"), None
    if by_offset := start is not None:
        end = time("end") if is_blank(cells.get("duration")) else None
    elif has_starts:
        start, end = time("start"), time("end")
    if start is None and end is None:
        with contextlib.suppress(CodeclabError):  # it cuts nothing, so it need not be a time
            return Times(None, time("duration"))
        return Times()
    start = start or 0.0
    duration = time("duration") if end is None else round(end - start, 9)
    if duration == 0 and start == 0 and end is None:  # as NeMo writes a length it does not know
        return Times()
    if duration is not None and duration <= 0:
        span = f"from {start:g} to {start + duration:g}"
        raise CodeclabError(f"the segment {span} is empty; correct its times")
    return Times(start, duration, by_offset)


def is_blank(cell: object) -> bool:
    """Whether a cell is empty. pandas leaves NaN in such a cell."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and cell != cell)


def to_seconds(cell: object, role: str) -> float | None:
    """Read a number, with a decimal point or comma, or a time such as 1:02:03.5."""
    if is_blank(cell):
        return None
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        value = cell.strip().replace(",", ".") if isinstance(cell, str) else cell
        if isinstance(value, str) and (clock := _CLOCK.fullmatch(value)):
            value = 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
        if 0 <= (seconds := float(value)) < 1e12:  # type: ignore[arg-type]
            return seconds
    raise CodeclabError(
        f"the {role} is {cell!r:.60}; give a number, 0 or more, or pass --{role}-column '' if that "
        "column is not a time"
    )


def to_channels(cell: object) -> list[int] | None:
    """The channels that a cell names: numbers from 0, or a side such as "A" or "left".

    None for any other word, since a `channel` column may hold a broadcaster's name.
    """
    if cell is None:
        return None
    if isinstance(cell, list | tuple):
        found = [number for item in cell for number in to_channels(item) or ()]
        return found or None
    if isinstance(cell, str):
        word = cell.strip().casefold()
        if _CHANNEL_LIST.fullmatch(word):  # as a table's cell holds a list
            return [int(number) for number in re.findall(r"\d+", word)]
        if not re.fullmatch(r"-?\d{1,9}(\.0)?", word):
            return [_SIDES[word]] if word in _SIDES else None
        cell = float(word)
    if is_blank(cell) or not isinstance(cell, numbers.Real):
        return None
    if cell < 0 or cell % 1:
        raise CodeclabError(
            f"the channel is {cell}; count channels from 0, or pass --channel-column '' to mix them"
        )
    return [int(float(cell))]
