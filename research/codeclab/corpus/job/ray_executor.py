"""The executor for a Ray cluster: a worker for each GPU, which loads the model once."""

import contextlib
import functools
import itertools
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple

from codeclab import cluster
from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs.decode_row import DecodedRow
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import Readers
from codeclab.corpus.inputs.stored_audio import files_of
from codeclab.corpus.job.executors import Model, Result, SomeTask, Workload, reader_count
from codeclab.corpus.job.progress import Progress, Reporter, Tally

_REPORT_SECONDS = 0.5
_ROWS_CHECKED = 16  # spread over the source, whose files every node must see


class _Worker(NamedTuple, Generic[Model]):
    model: Model
    readers: Readers


class _Report(NamedTuple):
    tally: Tally
    failures: Sequence[Failure]


_sent: dict[str, Callable[..., Any]] = {}  # on a worker


class SentOnce:
    """A user's function, which may hold a model, sent to each worker once, not with each task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.token = function, secrets.token_hex(8)
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *arguments: object) -> Any:
        return self.function(*arguments)

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (self.token,)


def _received(token: str) -> Callable[..., Any]:
    return lambda *arguments: _sent[token](*arguments)


@contextlib.contextmanager
def on_ray(
    joined: "cluster.Cluster",
    load_model: Callable[[], Model],
    *,
    readers: int | None = None,
    gpus: int | None = None,
    functions: Sequence[SentOnce] = (),
) -> Iterator["RayExecutor[Model]"]:
    """Workers that each call `load_model` once. They start as tasks need them.

    Args:
        joined: The cluster.
        load_model: Runs on each worker, which sees only its own GPU.
        readers: How many read audio at once on each worker. By default one for each of its cores.
        gpus: 0 to use CPUs although the cluster has GPUs.
        functions: The user's, which tasks may hold.
    """
    sent = {function.token: function.function for function in functions}
    with joined.workers(functools.partial(_set_up, load_model, readers, sent), gpus) as pool:
        yield RayExecutor(pool)


def _set_up(
    load_model: Callable[[], Model], readers: int | None, sent: dict[str, Callable[..., Any]]
) -> _Worker[Model]:
    _sent.update(sent)
    model, count = load_model(), reader_count(readers, cluster.worker_cores())
    return _Worker(model, Readers(count, processes=getattr(model, "on_accelerator", False)))


class RayExecutor(Generic[Model]):
    """An `Executor`. A task whose worker dies is given to another, so it must be safe to repeat."""

    def __init__(self, pool: "cluster.Pool") -> None:
        self._pool = pool

    def call(self, function: Callable[[Model], Result]) -> Result:
        result: Result = self._pool.call(lambda worker: function(worker.model))
        return result

    def map(
        self,
        function: Callable[[Model, SomeTask, Iterator[DecodedRow], Reporter], Result],
        tasks: Iterator[SomeTask],
        on_result: Callable[[Result], None],
        workload: Workload,
        progress: Progress | None = None,
    ) -> None:
        reported: dict[int, Tally] = {}  # by each task, to take back if it starts again
        heard: set[str] = set()

        def on_report(task: int, report: _Report) -> None:
            if progress and report is cluster.RESTARTED:
                progress.add(Tally().plus(reported.pop(task, Tally()), times=-1))
            elif progress:
                reported[task] = reported.get(task, Tally()).plus(report.tally)
                new = [failure for failure in report.failures if failure["cause"] not in heard]
                heard.update(failure["cause"] for failure in new)
                progress.add(report.tally, new)

        work = functools.partial(_run_task, function)
        for result in self._pool.map(work, tasks, on_report):
            on_result(result)


def _run_task(
    function: Callable[[Model, SomeTask, Iterator[DecodedRow], Reporter], Result],
    worker: _Worker[Model],
    task: SomeTask,
    send: Callable[[_Report], None],
) -> Result:
    wanted, reporter = task.to_read(), _RemoteReporter(send)
    decoded = worker.readers.load(wanted) if wanted else iter(())
    result = function(worker.model, task, decoded, reporter)
    reporter.flush()
    return result


class _RemoteReporter(Reporter):
    """Sends the driver a sum now and then, so that its work does not grow with the rows."""

    def __init__(self, send: Callable[[_Report], None]) -> None:
        self._send = send
        self._lock = threading.Lock()
        self._tally, self._failures = Tally(), list[Failure]()
        self._sent_at = time.monotonic()

    def add(self, tally: Tally, failures: Sequence[Failure] = ()) -> None:
        with self._lock:
            self._tally = self._tally.plus(tally)
            self._failures += failures
        if time.monotonic() >= self._sent_at + _REPORT_SECONDS:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            report, self._tally, self._failures = _Report(self._tally, self._failures), Tally(), []
            self._sent_at = time.monotonic()
        if any(report.tally):
            self._send(report)


def files_to_check(listing: Listing) -> list[str]:
    """Some of the source's audio files or shards. Workers open no manifest."""
    count = len(listing)
    numbers = sorted({place * (count - 1) // (_ROWS_CHECKED - 1) for place in range(_ROWS_CHECKED)})
    rows = itertools.chain.from_iterable(listing.rows([range(n, n + 1) for n in numbers]))
    return list(dict.fromkeys(files_of(rows)))
