"""The one progress bar of a run, which all devices and hosts share."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from codeclab.corpus.format.shards import Failure
from codeclab.display import bars

_SHAPE = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"
_SHAPE_WITHOUT_TOTAL = "{n:,} rows, {desc}"
_SHOWN_EVERY_SECONDS = 0.1
_STEPS = 10_000  # of a bar that has a total


class Tally(NamedTuple):
    """An amount of work."""

    rows: int = 0  # that have been opened, so that their length is known
    opened_seconds: float = 0.0  # their length
    done_seconds: float = 0.0  # of audio that the model has been through
    skipped_seconds: float = 0.0  # of the opened audio, that it will not get, such as silence
    failed: int = 0

    def plus(self, other: "Tally", times: int = 1) -> "Tally":
        return Tally._make(ours + times * theirs for ours, theirs in zip(self, other, strict=True))

    def share_done(self, all_rows: int) -> float:
        """Counted in audio. Rows that are not open yet count as long as the mean of the others."""
        if not self.opened_seconds:
            return self.rows / all_rows
        expected = self.opened_seconds * max(all_rows / self.rows, 1)
        return min((self.done_seconds + self.skipped_seconds) / expected, 1)


class Reporter:
    """What a task tells of its work. This one tells nobody."""

    def add(self, tally: Tally, failures: Sequence[Failure] = ()) -> None:
        """`failures` are those that `tally` counts."""

    def update(self, seconds: float) -> None:
        """The model has done that much more audio."""
        self.add(Tally(done_seconds=seconds))

    def opened(self, seconds: float) -> None:
        self.add(Tally(rows=1, opened_seconds=seconds))

    def skipped(self, seconds: float) -> None:
        self.add(Tally(skipped_seconds=seconds))

    def failed(self, failure: Failure) -> None:
        """Of a row that has been `opened`, if only with a length of 0."""
        self.add(Tally(failed=1), [failure])


class Progress(Reporter):
    """The share of the audio that is done, with hours, speed and failures beside it.

    Once `stopping` is set, the next report from any thread raises `KeyboardInterrupt` there.

    Args:
        show: Whether to draw the bar.
        rows: How many will be opened; None for a stream.
        on_failure: Hears of each failed row.
        earlier: The audio and the failures of earlier runs, from which the counts go on.
    """

    def __init__(
        self,
        show: bool,
        rows: int | None,
        on_failure: Callable[[Failure], None],
        earlier: Tally | None = None,
    ) -> None:
        self.stopping = False
        self._rows, self._on_failure = rows, on_failure
        self._earlier, self._tally = earlier or Tally(), Tally()
        self._lock = threading.Lock()
        self._start = self._shown_at = time.monotonic()
        shape, total = (_SHAPE, _STEPS) if rows else (_SHAPE_WITHOUT_TOTAL, None)
        self._bar = bars.Bar(show, total=total, bar_format=shape, miniters=0, smoothing=0)
        self._status = bars.Status(show and rows != 0, "compiling the model, and reading ahead")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._status.close()
        self._bar.close()

    def add(self, tally: Tally, failures: Sequence[Failure] = ()) -> None:
        if self.stopping:
            raise KeyboardInterrupt
        with self._lock:
            self._tally = self._tally.plus(tally)
            for failure in failures:
                self._on_failure(failure)
            if self._tally.done_seconds or self._tally.skipped_seconds:
                self._show()

    def _show(self) -> None:
        if (now := time.monotonic()) < self._shown_at + _SHOWN_EVERY_SECONDS:
            return
        self._shown_at = now
        self._status.close()
        tally, with_earlier = self._tally, self._tally.plus(self._earlier)
        hours, speed = with_earlier.done_seconds / 3600, tally.done_seconds / (now - self._start)
        self._bar.desc = f"{hours:.2f} h done, {speed:.0f}x real time, {with_earlier.failed} failed"
        reached = round(_STEPS * tally.share_done(self._rows)) if self._rows else tally.rows
        self._bar.update(reached - self._bar.n)
