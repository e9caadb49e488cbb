"""What runs inside a worker's process. The driver calls these functions one at a time."""

import functools
import importlib.metadata
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from codeclab.cluster.messages import Failure, Reply, pack, unpack
from codeclab.errors import CodeclabWarning, install_extra, warn
from codeclab.hosts import usable_cores

_REPLY_SECONDS = 0.5  # between replies that hold only reports
_THREAD_VARIABLES = (
    "PJRT_NPROC",  # XLA's
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)

_Outcome = tuple[bytes | None, Failure | None]


class _Process:
    """The state of this worker."""

    def __init__(self, cores: int, gpus: int) -> None:
        self.cores = cores
        self.gpus = gpus
        self.state: object = None  # what the pool's `setup` returned
        self.function: Callable[..., object] | None = None
        # Tasks run in a thread, so that the main one can pass their reports on meanwhile.
        self.thread = ThreadPoolExecutor(1, "task")
        self.running: Future[_Outcome] = Future()
        self._lock = threading.Lock()
        self._reports: list[object] = []
        self._warnings: dict[tuple[type[Warning], str], None] = {}

    def report(self, message: object) -> None:
        with self._lock:
            self._reports.append(message)

    def collect_warnings(self) -> None:
        show_others = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            if not issubclass(category, CodeclabWarning):
                show_others(message, category, *rest, **named)
                return
            with self._lock:
                self._warnings[category, str(message)] = None

        warnings.simplefilter("always", CodeclabWarning)
        warnings.showwarning = show

    def has_news(self) -> bool:
        return bool(self._reports or self._warnings)

    def reply(self, outcome: _Outcome | None) -> bytes:
        with self._lock:
            reports, warned = self._reports, list(self._warnings)
            self._reports, self._warnings = [], {}
        return pack(Reply(reports, warned, outcome is not None, *outcome or ()), "a report")


_process: _Process | None = None


def worker_cores() -> int:
    """The cores that this process should keep busy: a worker's share, or else all that it has."""
    return _process.cores if _process else usable_cores()


def _this() -> _Process:
    assert _process, "`enter` comes first"
    return _process


def enter(context: bytes, checks: bytes, cores: int, gpus: int) -> str | None:
    """Make this process a worker. Returns what is wrong with its node, if anything."""
    global _process
    _process = _Process(min(cores, usable_cores()), gpus)
    _process.collect_warnings()
    # Libraries read these when they are imported, so `checks`, which imports some, is packed.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(_process.cores)))
    if not gpus:  # any accelerator of this node is another's
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    unpack(context).adopt()
    return unpack(checks).fault()


def set_up(steps: bytes, setup: bytes) -> bytes:
    """Start making the state that the tasks will get."""

    def work() -> None:
        _repeat(steps)
        _this().state = unpack(setup)()
        _warn_of_idle_gpu()

    return _start(work)


def start_task(function: bytes | None, task: bytes) -> bytes:
    """Start `function(state, task, report)`. With no function, it is that of the task before."""

    def work() -> object:
        process = _this()
        if function is not None:
            process.function = unpack(function)
        assert process.function
        return process.function(process.state, unpack(task), process.report)

    return _start(work)


def _start(work: Callable[[], object]) -> bytes:
    _this().running = _this().thread.submit(_outcome_of, work)
    return next_reply()


def next_reply() -> bytes:
    """Wait until the work that was started has ended, or has something to tell."""
    process = _this()
    while not wait([process.running], _REPLY_SECONDS).done:
        if process.has_news():
            return process.reply(None)
    return process.reply(process.running.result())


def run_job(steps: bytes, job: bytes) -> bytes:
    """Call `job()` in the main thread, where signals reach it as they reach a program."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # Ray blocks it in its processes

    def work() -> object:
        _repeat(steps)
        function = unpack(job)
        try:
            return function()
        finally:
            _warn_of_idle_gpu()

    outcome = _outcome_of(work)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # too late to stop anything
    return _this().reply(outcome)


def _outcome_of(work: Callable[[], object]) -> _Outcome:
    try:
        return pack(work(), "a result"), None
    except BaseException as error:
        return None, Failure.of(error)


def _repeat(steps: bytes) -> None:
    for step in unpack(steps):
        step()


def _warn_of_idle_gpu() -> None:
    """JAX says so itself, but only in Ray's logs."""
    plugins = functools.partial(importlib.metadata.entry_points, group="jax_plugins")
    if _this().gpus and "jax" in sys.modules and not plugins():
        warn(
            "ray: JAX on a node with GPUs has no support for them, and computes on the CPU; on "
            f"every such node, {install_extra('cuda13')}"
        )
