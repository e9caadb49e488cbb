"""Finding the spans near a piece of audio, without going through all of a long recording's."""

import bisect
import itertools
from collections.abc import Iterable


class Intervals:
    """Spans in any order, which may overlap."""

    def __init__(self, spans: Iterable[tuple[float, float]]) -> None:
        self._sorted = sorted((start, end, number) for number, (start, end) in enumerate(spans))
        self._latest_ends = list(itertools.accumulate((end for _, end, _ in self._sorted), max))

    def touching(self, start: float, stop: float) -> list[int]:
        """The numbers of the spans that overlap or touch this one, in the order given."""
        first = bisect.bisect_left(self._latest_ends, start)
        last = bisect.bisect_right(self._sorted, stop, key=lambda span: span[0])
        return sorted(number for _, end, number in self._sorted[first:last] if end >= start)
