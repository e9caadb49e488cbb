"""A sweep's runs side by side on a Ray cluster, each in a process of its own."""

import contextlib
import dataclasses
import functools
import importlib
import math
import re
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from codeclab.cluster.api import Cluster
from codeclab.cluster.context import Source
from codeclab.cluster.jobs import Job, JobEvent
from codeclab.errors import CodeclabError
from codeclab.runs import configs, inputs
from codeclab.runs.attempt import PlannedRun
from codeclab.runs.folder import Stopped
from codeclab.storage.locks import BusyError

# A dead node's lock on a network disk lasts until its lease ends, which NFS sets to 90 seconds.
_LOCK_SECONDS = 180
_ONE_GPU = ("cuda", "gpu", "cuda:0", "gpu:0")
_COUNTS = re.compile(r"[1-9]\d*([x\u00d7][1-9]\d*)?")


def execute_all(
    joined: Cluster,
    runs: Sequence[PlannedRun],
    root: Path,
    say: Callable[[str], None],
    on_error: Callable[[PlannedRun, CodeclabError], None],
) -> None:
    """Run each to its end. One whose worker dies resumes on another, from its last checkpoint.

    Raises:
        CodeclabError: Before any run starts, if no node has a run's devices, or a node does not
            share the runs' folder or the files that their configs name.
        Stopped: After SIGTERM or Ctrl-C, once the runs have saved their checkpoints.
    """
    most_gpus = joined.most_gpus()
    jobs = [Job(_as_job(planned), _gpus_for(planned.config, most_gpus)) for planned in runs]
    paths = [path for planned in runs for path in inputs.files_to_read(planned.config)]
    ended = 0

    def on_event(event: JobEvent) -> None:
        nonlocal ended
        planned = runs[event.number]
        name = planned.folder.name
        ended += event.kind == "ended"
        if event.kind == "started":
            say(f"{name}: running on {event.node}")
        elif event.kind == "died":
            say(f"{name}: its process on {event.node} has died; it will resume")
        elif event.error is None:
            say(f"{name}: finished ({ended}/{len(runs)})")
        elif isinstance(event.error, CodeclabError):
            on_error(planned, event.error)
        else:
            raise event.error

    modules = {name: Source(*file) for name, file in runs[0].experiment.modules().items()}
    with _stopped_by_signals(f"{root}: stopped; run the sweep again to resume"):
        joined.run_jobs(jobs, on_event, paths, [root], modules)


def _as_job(planned: PlannedRun) -> Callable[[bool], None]:
    experiment = dataclasses.replace(planned.experiment, sweep=None, quick=None)
    return functools.partial(_execute, dataclasses.replace(planned, experiment=experiment))


def _execute(planned: PlannedRun, is_restart: bool) -> None:
    importlib.import_module(planned.experiment.module)  # it may register a model
    if is_restart:
        with contextlib.suppress(BusyError), planned.lock(_LOCK_SECONDS):
            pass
    planned.execute(keep_output=True)


def _gpus_for(config: object, most_gpus: int) -> int | None:
    """As the config's `devices` say. None is one GPU, or CPUs on a cluster that has no GPU."""
    fields = configs.fields(type(config), config)
    asked = [field for field in fields if field.name.rpartition(".")[2] == "devices"]
    counts = [_gpus_in(field, most_gpus) for field in asked]
    if None in counts and not any(counts):
        return None
    return max((count or 0 for count in counts), default=None)


def _gpus_in(field: configs.Field, most_gpus: int) -> int | None:
    value = field.value
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value).lower().strip()
    if value is None or text in ("all", "1", "1x1"):
        return None
    if text in ("cpu", "cpu:0"):
        return 0
    if text not in _ONE_GPU and not _COUNTS.fullmatch(text):
        raise CodeclabError(
            f"{field.name}: is {value}, but on a Ray cluster it is Ray that chooses the devices; "
            "give a count of GPUs, a shape such as 4x2, or cpu"
        )
    count = math.prod(map(int, re.findall(r"\d+", text))) if _COUNTS.fullmatch(text) else 1
    if count > most_gpus:
        raise CodeclabError(
            f"{field.name}: is {value}, which needs {count} GPU(s) on one node, and the cluster's "
            f"largest node has {most_gpus}; ask for fewer, or for cpu"
        )
    return count


@contextlib.contextmanager
def _stopped_by_signals(message: str) -> Iterator[None]:
    """SIGTERM acts as Ctrl-C, but only once: schedulers may repeat it while the runs save."""
    caught: int = signal.SIGINT

    def interrupt(number: int, _: object) -> None:
        nonlocal caught
        caught = number  # not in the exception, which Ray replaces if it comes during a wait
        signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, interrupt)
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        try:
            yield
        except KeyboardInterrupt:
            raise Stopped(message, caught) from None
