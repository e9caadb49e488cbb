"""Putting a row's timed lists on one clock, which starts with the row's audio.

A segment's lists may count from its recording or from the segment, and an inner list may count
from the entry that holds it. Entries without times get estimates.
"""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import Segment
from codeclab.sources.words.entries import Key, plain_name
from codeclab.sources.words.spelling import ends_sentence, written_words
from codeclab.sources.words.timed_lists import Entry, TimedList

EARLY_SECONDS = 0.25  # by which a word may start before its segment
LATE_SECONDS = 1.0  # aligners overshoot the end
_SAME_SECONDS = 0.05  # an offset so small moves no word
WORD_SECONDS = 1.0  # what a word without times is taken to need at most
FEW_WORDS = 3  # without times; so many are said right beside their neighbour


class Placed(NamedTuple):
    """An entry, with its times counted from the start of the row's audio."""

    entry: Entry
    start: float
    end: float
    anchor: float  # the moment that decides which piece of the audio has it
    inner: Mapping[Key, "PlacedList"]


class PlacedList(NamedTuple):
    source: TimedList
    entries: Sequence[Placed]


def place_lists(
    lists: Mapping[str, TimedList], segment: Segment, origin: str | None
) -> dict[str, PlacedList]:
    """`origin` is "recording" or "segment", or None to find out from the times.

    Raises:
        CodeclabError: If the times of a list fit both origins.
    """
    origins = dict.fromkeys(lists, origin) if origin else _find_origins(lists, segment)
    placed = {}
    for column, timed in lists.items():
        shift = -segment.offset if origins[column] == "recording" else 0.0
        clocks = _inner_clocks([(timed, shift)], segment.offset)
        placed[column] = _placed(timed, shift, clocks, None)
    return placed


def _find_origins(lists: Mapping[str, TimedList], segment: Segment) -> dict[str, str | None]:
    if segment.offset <= _SAME_SECONDS:
        return dict.fromkeys(lists, "segment")
    fitting = {column: _fitting_origins(timed, segment) for column, timed in lists.items()}
    certain = {origins[0] for origins in fitting.values() if len(origins) == 1}
    found: dict[str, str | None] = {}
    for column, origins in fitting.items():
        if len(origins) == 2 and len(certain) == 1:  # the row's other lists settle it
            origins = list(certain)
        if len(origins) != 1:
            fit = "fit both the {} and the {}" if origins else "fit neither the {} nor the {}"
            starts = fit.format("recording's start", f"segment's, at {segment.offset:g} s")
            raise CodeclabError(
                f"the times in its {column} {starts}; say where word times count from, with "
                "--word-times-from recording or --word-times-from segment"
            )
        found[column] = origins[0]
    return found


def _fitting_origins(timed: TimedList, segment: Segment) -> list[str]:
    """The origins from which all the list's entries lie inside the segment."""
    spans = list(_outer_spans(timed))
    first, last_start = min(start for start, _ in spans), max(start for start, _ in spans)
    limit = (segment.duration or math.inf) + LATE_SECONDS
    for last in (max(end for _, end in spans), last_start):  # a last end may overshoot far
        origins = [
            origin
            for origin, zero in (("recording", segment.offset), ("segment", 0.0))
            if first - zero >= -EARLY_SECONDS and last - zero <= limit
        ]
        if origins:
            break
    return origins


def _outer_spans(timed: TimedList) -> Iterator[tuple[float, float]]:
    for entry in timed.entries:
        if entry.start is not None:
            yield entry.start, max(entry.start, entry.end or 0)
        else:
            for inner in entry.inner.values():
                yield from _outer_spans(inner)


def _inner_clocks(lists: Sequence[tuple[TimedList, float]], offset: float) -> dict[int, float]:
    """What to add to the times of each list inside `lists`, by its `id`.

    Lists of one name share a rule: the one that keeps their entries inside the entries that hold
    them. lhotse's supervisions, for one, count from their cut, and their words from the recording.
    """
    by_name = collections.defaultdict(list)
    for timed, shift in lists:
        for entry in timed.entries:
            for inner in entry.inner.values():
                by_name[inner.name].append((inner, entry, shift))
    clocks: dict[int, float] = {}
    for group in by_name.values():
        rules = [
            [shift for _, _, shift in group],
            [-offset] * len(group),
            [0.0] * len(group),
            [(holder.start or 0) + shift for _, holder, shift in group],
        ]
        misfits = [sum(map(_misfit, group, rule)) for rule in rules]
        shifts = rules[misfits.index(min(misfits))]
        shifted = [(inner, shift) for (inner, _, _), shift in zip(group, shifts, strict=True)]
        clocks |= {id(inner): shift for inner, shift in shifted} | _inner_clocks(shifted, offset)
    return clocks


def _misfit(member: tuple[TimedList, Entry, float], shift: float) -> int:
    """How many entries of an inner list lie outside their holder, once they are shifted."""
    inner, holder, holder_shift = member
    if holder.start is None:
        return 0
    first = holder.start + holder_shift - EARLY_SECONDS
    last = (math.inf if holder.end is None else holder.end) + holder_shift + EARLY_SECONDS
    return sum(not first <= (a + b) / 2 + shift <= last for a, b in _outer_spans(inner))


def _placed(
    timed: TimedList, shift: float, clocks: Mapping[int, float], holder: tuple[float, float] | None
) -> PlacedList:
    placed: list[Placed | None] = []
    for entry, following in itertools.zip_longest(timed.entries, timed.entries[1:]):
        span = None
        if entry.start is not None:
            span = entry.start + shift, _end_of(entry, entry.start, following) + shift
        inner = {k: _placed(v, clocks[id(v)], clocks, span) for k, v in entry.inner.items()}
        if span is None and (held := [e for lst in inner.values() for e in lst.entries]):
            span = min(e.start for e in held), max(e.end for e in held)
        placed.append(span and Placed(entry, *span, sum(span) / 2, inner))
    return PlacedList(timed, _with_estimates(timed.entries, placed, holder))


def _end_of(entry: Entry, start: float, following: Entry | None) -> float:
    """An entry with no end lasts until the next starts, or as long as its words can take."""
    if entry.end is not None:
        return max(entry.end, start)
    if (
        entry.form.start
        and plain_name(entry.form.start[0]).startswith("time")
        and not entry.form.end
    ):
        return start  # an event
    end = start + (WORD_SECONDS * len(written_words(entry.label or "")) or math.inf)
    if following and following.start is not None:
        return max(min(end, following.start), start)
    return end


def _with_estimates(
    entries: Sequence[Entry], placed: Sequence[Placed | None], holder: tuple[float, float] | None
) -> list[Placed]:
    """Fill in the entries without times, such as the numbers that WhisperX cannot align."""
    result: list[Placed] = []
    for is_missing, run in itertools.groupby(placed, lambda found: found is None):
        found = list(run)
        if not is_missing:
            result += filter(None, found)
            continue
        stop = len(result) + len(found)
        after = placed[stop] if stop < len(placed) else None
        missing = entries[len(result) : stop]
        # Punctuation that is an entry of its own stays with the word before it.
        marks = sum(1 for _ in itertools.takewhile(_has_no_word, missing))
        for part in filter(None, (missing[:marks], missing[marks:])):
            result += _estimated(part, result[-1] if result else None, after, holder)
    return result


def _has_no_word(entry: Entry) -> bool:
    return not written_words(entry.label or "")


def _estimated(
    missing: Sequence[Entry],
    before: Placed | None,
    after: Placed | None,
    holder: tuple[float, float] | None,
) -> Iterator[Placed]:
    """Spread entries over the gap between two others, next to the one in the same sentence.

    If the punctuation does not show which that is, they fill the gap, so that no cut is made there.
    """
    words = sum(not _has_no_word(entry) for entry in missing)
    first, last = holder or (0.0, math.inf)
    first, last = before.end if before else first, after.start if after else last
    first, neighbour = min(first, last), before
    if after and (before is None or (words and ends_sentence(before.entry.label or ""))):
        first, neighbour = max(first, last - WORD_SECONDS * words), after
    elif after is None or not words or ends_sentence(missing[-1].label or ""):
        last = min(last, first + WORD_SECONDS * words)
    step = (last - first) / len(missing) if last > first else 0.0
    for number, entry in enumerate(missing):
        start = first + number * step
        anchor = neighbour.anchor if neighbour and words <= FEW_WORDS else start + step / 2
        yield Placed(entry, start, start + step, anchor, {})
