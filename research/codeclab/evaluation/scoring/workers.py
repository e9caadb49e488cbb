"""Metrics on every core. They need processes, since PESQ holds the GIL and has global state."""

import collections
import functools
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor

from codeclab.errors import CodeclabError
from codeclab.evaluation.metrics.base import Metric
from codeclab.evaluation.metrics.outcomes import Outcome, Pair, score_audio

Receiver = Callable[[list[Outcome]], None]
# Seconds of audio, summed over the metrics. Scoring less takes no longer than starting processes.
_SECONDS_BEFORE_PROCESSES = 120
_QUEUED_BATCHES = 8
_IDLE_SECONDS = 300  # an idle process then ends, so that none long outlives a killed parent
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
# loky would take DNSMOS's working memory for a leak, and start the process again.
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}


class Workers:
    """Scores batches of clips, and passes each batch's outcomes to a callback in this thread."""

    def __init__(self, processes: int) -> None:
        # A worker of a multiprocessing.Pool may not have children.
        self._processes = 1 if multiprocessing.current_process().daemon else processes
        self._seconds = 0.0
        self._pool: Executor | None = None
        self._queue = collections.deque[tuple[Iterator[list[Outcome]], Receiver]]()

    def score(self, metric: Metric, pairs: Sequence[Pair], rate: int, receive: Receiver) -> None:
        self._seconds += metric.parallel * sum(len(pair.reference) for pair in pairs) / rate
        if not metric.parallel or self._processes == 1 or self._seconds < _SECONDS_BEFORE_PROCESSES:
            receive(score_audio(metric, rate, pairs))
            return
        import loky  # unlike the standard library's processes, these do not rerun the user's script

        self._pool = self._pool or loky.ProcessPoolExecutor(
            self._processes,
            timeout=_IDLE_SECONDS,
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),  # Ctrl-C is for the parent
            env=_ONE_THREAD | _NO_RESTARTS,
        )
        score_one = functools.partial(score_audio, metric, rate)
        self._queue.append((self._pool.map(score_one, [[pair] for pair in pairs]), receive))
        self.collect(leave=_QUEUED_BATCHES)

    def collect(self, leave: int = 0) -> None:
        """Wait until at most `leave` batches are in the queue."""
        while len(self._queue) > leave:
            outcomes, receive = self._queue.popleft()
            receive([outcome for [outcome] in outcomes])

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=error is not None)  # type: ignore[call-arg]
        if isinstance(error, BrokenExecutor):
            raise CodeclabError(
                "workers: a scoring process died, perhaps for lack of memory; run again with "
                "fewer workers to resume"
            ) from error
