"""One attempt at a run: claiming its folder, and recording how it starts and ends."""

import contextlib
import dataclasses
import os
import secrets
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

from codeclab.errors import CodeclabError, one_line
from codeclab.formats.run_versions import EXPERIMENT_COPY, MODULE_COPIES, logic_digest
from codeclab.runs import cluster, configs, inputs
from codeclab.runs.code import edited_file
from codeclab.runs.experiment import Experiment, describe
from codeclab.runs.folder import (
    FAILED,
    FINISHED,
    FORMAT_VERSION,
    LOG_FILES,
    RUN_FILE,
    RUNNING,
    STOPPED,
    Run,
    as_json,
    write_record,
)
from codeclab.runs.stored_values import stored_by_earlier_releases
from codeclab.storage.files import atomic_write, check_writable, is_hidden
from codeclab.storage.locks import file_lock
from codeclab.weights.checkpoint import CHECKPOINTS

_TRACEBACK_FILE = "traceback.txt"
_OUTPUT_FILE = "output.txt"
_OWN_FILES = {RUN_FILE, EXPERIMENT_COPY, MODULE_COPIES, _TRACEBACK_FILE, _OUTPUT_FILE}


class OtherRunError(CodeclabError):
    """The folder holds something else than this run."""


@dataclasses.dataclass(frozen=True)
class Allowed:
    """The changes since an earlier attempt that the user says do not matter."""

    code_change: bool = False
    data_change: bool = False
    # The digests of the paths that finished runs have read, as they are now. A sweep shares them.
    known_paths: dict[str, str | None] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """An experiment with one config, and the folder for it."""

    experiment: Experiment
    config: object
    values: Mapping[str, object]  # the config, flat, as `run.json` stores it
    folder: Path
    allowed: Allowed

    def earlier_run(self) -> Run | None:
        """The run that is in the folder already, if any. It must be this very one."""
        if not (names := self._names()):
            return None
        if RUN_FILE not in names:
            raise OtherRunError(
                f"{self.folder}: holds other files, and no run; give an empty folder"
            )
        run = Run(self.folder)
        if run.status == FAILED and names <= _OWN_FILES:  # as on a mistyped path
            return None
        if differences := self.differences(run):
            raise OtherRunError(
                f"{self.folder}: holds another run ({'; '.join(differences)}); give another folder"
            )
        # An unfinished run that has saved only its logs starts from the beginning anyway.
        carries_over = run.status == FINISHED or names - _OWN_FILES - LOG_FILES
        edited = edited_file(self.folder, self.experiment.code)
        if edited and carries_over and not self.allowed.code_change:
            raise OtherRunError(
                f"{self.folder}: the code has been edited since this run (compare its {edited}); "
                "remove the folder or give another, or if the edit changes no result, give "
                "--allow-code-change"
            )
        if run.status == FINISHED and not self.allowed.data_change:
            read = run._record.get("inputs", {})
            if changed := inputs.changed_path(read, self.allowed.known_paths):
                raise OtherRunError(
                    f"{self.folder}: {changed} has changed since this run; remove the folder or "
                    "give another, or if the change alters no result, give --allow-data-change"
                )
        return run

    def lock(self, wait_seconds: float = 0) -> contextlib.AbstractContextManager[bool]:
        busy = f"{self.folder}: another process is running it; wait for it"
        return file_lock(self.folder / ".lock", busy, wait_seconds)

    def execute(self, *, keep_output: bool = False) -> Run:
        """Start the run or resume it. A finished one is returned as it is.

        With `keep_output`, what the experiment prints goes to a file in the run's folder.
        """
        check_writable(self.folder)
        if (earlier := self.earlier_run()) and earlier.status == FINISHED:
            self._note_allowed(earlier)
            return earlier
        with self.lock() if cluster.is_first() else contextlib.nullcontext() as locked:
            run = self._begin()
            run._runs_unlocked = not locked
            start = time.monotonic()
            try:
                before = self._digests_of_inputs()
                output = self.folder / _OUTPUT_FILE
                with _printing_to(output) if keep_output else contextlib.nullcontext():
                    run.result = self._call(run)
                # A path whose content has changed meanwhile is one that the experiment writes to.
                run._record["inputs"] = dict(before.items() & self._digests_of_inputs().items())
            except BaseException as error:
                status = STOPPED if isinstance(error, KeyboardInterrupt) else FAILED
                with contextlib.suppress(CodeclabError):  # on a full disk, the first error matters
                    run._end(status, time.monotonic() - start, one_line(error))
                raise
            run._end(FINISHED, time.monotonic() - start, None)
        return run

    def differences(self, run: Run) -> list[str]:
        """How that run's experiment and config differ from these, as phrases for an error."""
        defaults = configs.stored_defaults(type(self.config))
        found = []
        for name, _, value, free in configs.fields(type(self.config), self.config):
            # A field that was added since the run began had its default then.
            old, new = run.config.get(name, defaults.get(name)), self.values[name]
            if free or old == new:
                continue
            if old != stored_by_earlier_releases(value):
                found.append(f"{name} {old} there, {new} here")
            elif run.status == FINISHED and new != defaults.get(name):
                # An unfinished one may resume, since `train` checks its data for itself.
                found.append(f"an earlier release stored too little of {name} to know it again")
        if run.experiment != self.experiment.path.stem:
            found.append(f"experiment {run.experiment} there, {self.experiment.path.stem} here")
        return found

    def _names(self) -> set[str]:
        entries = self.folder.iterdir() if self.folder.is_dir() else []
        return {entry.name for entry in entries if not is_hidden(entry.name)}

    def _digests_of_inputs(self) -> dict[str, str]:
        return inputs.digests(self.config, self.folder) if cluster.is_first() else {}

    def _note_allowed(self, run: Run) -> None:
        """So that reports group the run with the seeds that the edited code or data adds."""
        record = dict(run._record)
        digest = logic_digest(self.experiment.code)
        if self.allowed.code_change and run._code_digest != digest:
            record["same_as_code"] = digest
        read, known = record.get("inputs", {}), self.allowed.known_paths
        if self.allowed.data_change and inputs.changed_path(read, known):
            record["same_as_inputs"] = inputs.digests_now(read, known)
        if record != run._record and cluster.is_first():
            write_record(self.folder, record)

    def _begin(self) -> Run:
        earlier = self.earlier_run()
        cluster.barrier("every host has read the run")
        record = {
            "format_version": FORMAT_VERSION,
            "experiment": self.experiment.path.stem,
            "seconds": earlier._record.get("seconds", 0) if earlier else 0,
            "status": RUNNING,
            "error": None,
            "seed": getattr(self.config, "seed", None),
            "revision": _revision(self.experiment.path.absolute().parent),
            "codeclab": sys.modules["codeclab"].__version__,
            "attempt": secrets.token_hex(8),
            "config": dict(self.values),
            "result": {},
        }
        if cluster.is_first():
            write_record(self.folder, record)
            (self.folder / _TRACEBACK_FILE).unlink(missing_ok=True)
            shutil.rmtree(self.folder / MODULE_COPIES, ignore_errors=True)
            for name, source in self.experiment.code.items():
                with atomic_write(self.folder / name) as file:
                    file.write(source)
        cluster.barrier("the run is recorded")
        run = Run(self.folder)
        # Beside checkpoints the metrics stay, even if this attempt fails before `train` resumes.
        run._log.starts_anew = not (self.folder / CHECKPOINTS).exists()
        return run

    def _call(self, run: Run) -> dict[str, object]:
        try:
            result = dict(self.experiment.run(self.config, run) or {})
        except CodeclabError:
            raise
        except (Exception, SystemExit) as error:
            with atomic_write(self.folder / _TRACEBACK_FILE) as file:
                file.write(traceback.format_exc().encode(errors="backslashreplace"))
            cause = describe(error, self.experiment.path)
            raise CodeclabError(f"{cause}; see {self.folder / _TRACEBACK_FILE}") from error
        return {str(name): as_json(value) for name, value in result.items()}


@contextlib.contextmanager
def _printing_to(path: Path) -> Iterator[None]:
    """Add what the process prints to that file, be it from Python or from a library."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(path.open("ab"))
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            stack.callback(stream.flush)
            os.dup2(file.fileno(), descriptor)
        yield


def _revision(folder: Path) -> str | None:
    """The commit of the repository that holds `folder`, marked if files have changed since."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        git = subprocess.run(command, cwd=folder, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return git.stdout.decode(errors="replace").strip() or None
