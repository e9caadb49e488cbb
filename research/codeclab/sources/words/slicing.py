"""A row's timed lists for one piece of its audio, in the form that the row has them."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from codeclab.sources.words.entries import is_cue, is_pause, with_times
from codeclab.sources.words.intervals import Intervals
from codeclab.sources.words.timed_text import is_cut_through
from codeclab.sources.words.timeline import Placed, PlacedList

_NO_TIME = 1e-6  # seconds; a shorter overlap is a rounding error


class Window(NamedTuple):
    """A piece of a row, in seconds from the row's start."""

    start: float  # the cut before it; -inf for the first piece
    stop: float  # the cut after it; inf for the last
    first: float  # where its audio starts, after trimming
    last: float  # and where it ends


# Gives a piece's own value for one key of an entry that several pieces share.
OwnValue = Callable[[Placed, str | int, object, Window], object]


class Slicer:
    """Limits timed lists to pieces, and counts their times from each piece's start.

    A word or cue goes to the one piece that has its middle. Any other entry, such as a speaker's
    turn, goes to every piece that it overlaps.
    """

    def __init__(self, spoken: Collection[str], own_value: OwnValue) -> None:
        """`spoken` has the names of the lists of words and cues."""
        self._spoken, self._own_value = spoken, own_value
        self._indexes: dict[int, Intervals] = {}  # by the `id` of a list

    def fields(self, lists: Mapping[Any, PlacedList], window: Window) -> dict[Any, object]:
        """The piece's value for each column or key that the lists fill."""
        return self._fields(lists, window)[0]

    def _fields(
        self, lists: Mapping[Any, PlacedList], window: Window
    ) -> tuple[dict[Any, object], set[str]]:
        """Also the names of the lists that have an entry in the piece."""
        fields: dict[Any, object] = {}
        filled = set()
        for key, placed in lists.items():
            source, found = placed.source, self._entries(placed, window)
            filled |= {source.name} if found else set()
            if source.shape == "parallel":
                fields |= {name: [item[k] for item in found] for k, name in source.columns.items()}
                continue
            value: object = found
            if source.shape == "record":  # it stays, with empty lists, if they all miss the piece
                [record] = placed.entries
                value = (
                    found[0]
                    if found
                    else self._own(record, self.fields(record.inner, window), window)
                )
            fields[key] = (
                json.dumps(value, ensure_ascii=False, default=str) if source.is_json else value
            )
        return fields, filled

    def _entries(self, placed: PlacedList, window: Window) -> list[Any]:
        if id(placed) not in self._indexes:
            self._indexes[id(placed)] = Intervals(map(_reach, placed.entries))
        found = []
        for number in self._indexes[id(placed)].touching(window.start, window.stop):
            each = placed.entries[number]
            inner, filled = self._fields(each.inner, window)
            if self._belongs(each, placed.source.name, filled, window):
                found.append(self._own(each, inner, window))
        return found

    def _belongs(self, each: Placed, name: str, filled: set[str], window: Window) -> bool:
        """`filled` names those of the entry's inner lists that have something in the piece."""
        label = each.entry.label or ""
        has_words = any(inner.source.name in self._spoken for inner in each.inner.values())
        if has_words or (each.inner and each.entry.start is None):
            return bool(filled)
        if name in self._spoken and not is_pause(label):
            is_shared = is_cue(label, each.end - each.start) and _is_shared(each, window)
            return is_shared or window.start <= each.anchor < window.stop
        if each.end - each.start <= _NO_TIME:
            return window.first <= each.start <= window.last and each.start < window.stop
        return min(each.end, window.last) - max(each.start, window.first) > _NO_TIME

    def _own(self, each: Placed, inner: Mapping[Any, object], window: Window) -> Any:
        """The entry with the piece's times, inner lists and text."""
        length = window.last - window.first
        start, end = (min(max(time - window.first, 0), length) for time in (each.start, each.end))
        value = with_times(each.entry.value, each.entry.form, start, end)
        if _is_shared(each, window) or any(_has_lost(lst, window) for lst in each.inner.values()):
            form = each.entry.form
            kept = {*inner, *(path[0] for path in (form.start, form.end, form.duration) if path)}
            for key in value.keys() if isinstance(value, dict) else range(len(value)):
                if key not in kept:
                    value[key] = self._own_value(each, key, value[key], window)
        return value | inner if inner else value


def _reach(each: Placed) -> tuple[float, float]:
    """A span that has the entry, its anchor, and all that it holds."""
    spans = [_reach(held) for inner in each.inner.values() for held in inner.entries]
    times = [each.start, each.end, each.anchor, *(time for span in spans for time in span)]
    return min(times), max(times)


def _is_shared(each: Placed, window: Window) -> bool:
    return any(is_cut_through(each.start, each.end, cut) for cut in (window.start, window.stop))


def _has_lost(placed: PlacedList, window: Window) -> bool:
    """Whether the first or last entry of an inner list is in another piece."""
    ends = placed.entries[0], placed.entries[-1]
    return not all(window.start <= each.anchor < window.stop for each in ends)
