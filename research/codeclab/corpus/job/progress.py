"""The one progress bar of a run, which the threads of all devices share."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Self

from codeclab.corpus.format.shards import Failure, Footer
from codeclab.display import bars

_SHAPE = "{percentage:3.0f}%|{bar}| {desc}, {remaining} left"
_SHAPE_WITHOUT_TOTAL = "{n:,} rows, {desc}"
_SHOWN_EVERY_SECONDS = 0.1


class Progress:
    """Rows towards the time left, with hours, speed and failures beside them.

    Hours and failures count on from those of the `earlier` shards. Once `stopping` is set, the
    next report from any thread raises `KeyboardInterrupt` in that thread.
    """

    def __init__(
        self,
        show: bool,
        rows: int | None,
        earlier: Sequence[Footer],
        rate: int,
        on_failure: Callable[[Failure], None],
    ) -> None:
        self.encoded = 0
        self.stopping = False
        shape = _SHAPE if rows else _SHAPE_WITHOUT_TOTAL
        self._bar = bars.Bar(show, total=rows, bar_format=shape, miniters=0, smoothing=0)
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._failures = self._earlier_failures = sum(len(footer.failures) for footer in earlier)
        self._earlier_seconds = sum(footer.samples for footer in earlier) / rate
        self._seconds = 0.0
        self._start = self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def update(self, seconds: float) -> None:
        if self.stopping:
            raise KeyboardInterrupt
        with self._lock:
            self._seconds += seconds
            self._show()

    def row_done(self, failure: Failure | None) -> None:
        with self._lock:
            self.encoded += 1
        if failure:
            self.failed_late(failure)
        self.update(0)

    def failed_late(self, failure: Failure) -> None:
        """A row that was counted as encoded has failed after all."""
        with self._lock:
            self.encoded -= 1
            self._failures += 1
            self._on_failure(failure)

    def _show(self) -> None:
        if (now := time.monotonic()) < self._shown_at + _SHOWN_EVERY_SECONDS:
            return
        self._shown_at = now
        hours = (self._earlier_seconds + self._seconds) / 3600
        speed = self._seconds / (now - self._start)
        self._bar.desc = f"{hours:.2f} h done, {speed:.0f}x real time, {self._failures} failed"
        self._bar.update(self.encoded + self._failures - self._earlier_failures - self._bar.n)
