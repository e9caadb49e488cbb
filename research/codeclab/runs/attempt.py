"""One attempt at a run: claiming its folder, and recording how it starts and ends."""

import contextlib
import dataclasses
import secrets
import subprocess
import sys
import time
import traceback
from pathlib import Path

from codeclab.errors import CodeclabError, one_line
from codeclab.runs import cluster, configs
from codeclab.runs.code import EXPERIMENT_COPY, MODULE_COPIES, edited_file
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
from codeclab.storage.files import atomic_write, check_writable, is_hidden
from codeclab.storage.locks import file_lock
from codeclab.weights.checkpoint import CHECKPOINTS

_TRACEBACK_FILE = "traceback.txt"
_OWN_FILES = {RUN_FILE, EXPERIMENT_COPY, MODULE_COPIES, _TRACEBACK_FILE}


class OtherRunError(CodeclabError):
    """The folder holds something else than this run."""


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """An experiment with one config, and the folder for it."""

    experiment: Experiment
    config: object
    folder: Path
    allow_code_change: bool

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
        if differences := self._differences(run):
            raise OtherRunError(
                f"{self.folder}: holds another run ({'; '.join(differences)}); give another folder"
            )
        # An unfinished run that has saved only its logs starts from the beginning anyway.
        carries_over = run.status == FINISHED or names - _OWN_FILES - LOG_FILES
        edited = edited_file(self.folder, self.experiment.code)
        if edited and carries_over and not self.allow_code_change:
            raise OtherRunError(
                f"{self.folder}: the code has been edited since this run (compare its {edited}); "
                "remove the folder or give another, or if the edit changes no result, give "
                "--allow-code-change"
            )
        return run

    def execute(self) -> Run:
        """Start the run or resume it. A finished one is returned as it is."""
        check_writable(self.folder)
        if (earlier := self.earlier_run()) and earlier.status == FINISHED:
            return earlier
        busy = f"{self.folder}: another process is running it; wait for it"
        lock = file_lock(self.folder / ".lock", busy)
        with lock if cluster.is_first() else contextlib.nullcontext() as locked:
            run = self._begin()
            run._runs_unlocked = not locked
            start = time.monotonic()
            try:
                run.result = self._call(run)
            except BaseException as error:
                status = STOPPED if isinstance(error, KeyboardInterrupt) else FAILED
                with contextlib.suppress(CodeclabError):  # on a full disk, the first error matters
                    run._end(status, time.monotonic() - start, one_line(error))
                raise
            run._end(FINISHED, time.monotonic() - start, None)
        return run

    def _names(self) -> set[str]:
        entries = self.folder.iterdir() if self.folder.is_dir() else []
        return {entry.name for entry in entries if not is_hidden(entry.name)}

    def _differences(self, run: Run) -> list[str]:
        wanted = configs.flatten(self.config)
        compared = []
        for name, _, default, free in configs.fields(type(self.config)):
            # A field that was added since the run began had its default then.
            if not free:
                old = run.config.get(name, configs.stored(default))
                compared.append((name, old, wanted[name]))
        compared.append(("experiment", run.experiment, self.experiment.path.stem))
        return [f"{name} {old} there, {new} here" for name, old, new in compared if old != new]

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
            "config": configs.flatten(self.config),
            "result": {},
        }
        if cluster.is_first():
            write_record(self.folder, record)
            (self.folder / _TRACEBACK_FILE).unlink(missing_ok=True)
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


def _revision(folder: Path) -> str | None:
    """The commit of the repository that holds `folder`, marked if files have changed since."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        git = subprocess.run(command, cwd=folder, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return git.stdout.decode(errors="replace").strip() or None
