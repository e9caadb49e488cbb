"""Executors map a function over tasks. This file has their interface, and the one for this host."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Generic, NamedTuple, Protocol, TypeVar

from codeclab.corpus.inputs.decode_row import DecodedRow
from codeclab.corpus.inputs.prefetch import Readers, RowsToRead
from codeclab.corpus.job.progress import Progress, Reporter
from codeclab.hosts import usable_cores
from codeclab.runtime.collector import collecting_seldom

_TASKS_A_DEVICE = 4  # with fewer, the devices share each task, so that none is left idle
_READERS_A_DEVICE = 16
_OBJECTS_A_COLLECTION = 10_000  # at Python's 700, collecting is a third of the time under the lock
_ROWS_FOR_PROCESSES = 1000  # fewer are read sooner than processes start


class Task(Protocol):
    def to_read(self) -> RowsToRead | None:
        """The rows that the executor decodes ahead of the function, if any."""


Model = TypeVar("Model")
SomeModel_co = TypeVar("SomeModel_co", covariant=True)
SomeTask = TypeVar("SomeTask", bound=Task)
Result = TypeVar("Result")


class Workload(NamedTuple):
    """About how much work a `map` is. A stream's is unknown."""

    tasks: int | None = None
    rows: int | None = None


class Executor(Protocol[SomeModel_co]):
    """Workers that each hold a loaded model."""

    def call(self, function: Callable[[SomeModel_co], Result]) -> Result:
        """`function(model)`, on any one worker."""

    def map(
        self,
        function: Callable[[SomeModel_co, SomeTask, Iterator[DecodedRow], Reporter], Result],
        tasks: Iterator[SomeTask],
        on_result: Callable[[Result], None],
        workload: Workload,
        progress: Progress | None = None,
    ) -> None:
        """Give each task to a free worker, as `function(model, task, its rows, reporter)`.

        Tasks are drawn as they are needed, and results come in any order, one at a time. The first
        error ends all the work.
        """


def reader_count(wanted: int | None, cores: int, devices: int = 1) -> int:
    return wanted or min(cores, _READERS_A_DEVICE * max(devices, 2))


class LocalExecutor(Generic[Model]):
    """A thread for each of this host's devices, fed by reader threads or processes.

    Args:
        model: On all the devices together.
        on_each_device: The same model on each device alone.
        readers: How many read audio at once. By default one for each core.
        on_accelerator: If so, the cores are free for reader processes.
        runs_users_code: Whether a task does, as with a transform.
    """

    def __init__(
        self,
        model: Model,
        on_each_device: Sequence[Model] = (),
        *,
        readers: int | None = None,
        on_accelerator: bool = False,
        runs_users_code: bool = False,
    ) -> None:
        self._model = model
        self._on_each_device = on_each_device or [model]
        self._readers = reader_count(readers, usable_cores(), len(self._on_each_device))
        self._is_fast = on_accelerator or len(self._on_each_device) > 1
        self._runs_users_code = runs_users_code

    def call(self, function: Callable[[Model], Result]) -> Result:
        return function(self._model)

    def map(
        self,
        function: Callable[[Model, SomeTask, Iterator[DecodedRow], Reporter], Result],
        tasks: Iterator[SomeTask],
        on_result: Callable[[Result], None],
        workload: Workload,
        progress: Progress | None = None,
    ) -> None:
        models = self._on_each_device
        if workload.tasks is not None and workload.tasks < _TASKS_A_DEVICE * len(models):
            models = [self._model]
        is_long = workload.rows is None or workload.rows >= _ROWS_FOR_PROCESSES
        lock, stopping = threading.Lock(), threading.Event()

        def take() -> SomeTask | None:
            with lock:
                return None if stopping.is_set() else next(tasks, None)

        def work(model: Model) -> None:
            # Reading runs on into the thread's next task, so its device does not wait between them.
            started = readers.load_each(iter(take, None), lambda task: task.to_read(), len(models))
            for task, decoded in started:
                result = function(model, task, decoded, progress or Reporter())
                with lock:
                    on_result(result)

        with Readers(self._readers, processes=self._is_fast and is_long) as readers:
            if len(models) == 1:
                work(models[0])
                return
            # Collections pause all threads, and rows make no cycles. But a user's code may leave
            # audio in cycles, which must not wait longer for the collector.
            seldom = collecting_seldom(_OBJECTS_A_COLLECTION)
            collecting = contextlib.nullcontext() if self._runs_users_code else seldom
            with collecting, ThreadPoolExecutor(len(models), "device") as pool:
                threads = [pool.submit(work, model) for model in models]
                has_ended = False
                try:
                    done, running = wait(threads, return_when=FIRST_EXCEPTION)
                    has_ended = not running
                finally:
                    stopping.set()
                    if progress and not has_ended:
                        progress.stopping = True
                for thread in done:
                    thread.result()
