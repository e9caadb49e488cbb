"""A run, as experiments and their readers see it."""

from __future__ import annotations  # or `help` spells out ArrayLike

import dataclasses
import functools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import whole_number
from codeclab.display.escaping import spreadsheet_text
from codeclab.display.pages import facts_html
from codeclab.errors import CodeclabError
from codeclab.formats.provenance import check_version
from codeclab.formats.run_versions import code_version
from codeclab.modules import if_imported
from codeclab.runs import cluster
from codeclab.runs.metrics import MetricsLog, Row, write_audio
from codeclab.storage.files import PathLike, atomic_write, read_json_object
from codeclab.storage.locks import BusyError

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1
RUN_FILE = "run.json"
RUNNING, FINISHED, STOPPED, FAILED = "running", "finished", "stopped", "failed"

_METRICS, _VALIDATION, _EVENTS = "metrics.jsonl", "validation.jsonl", "tensorboard"
LOG_FILES = {_METRICS, _VALIDATION, _EVENTS}
_REQUIRED = {"format_version": int, "config": dict, "status": str, "result": dict}


class Stopped(KeyboardInterrupt):
    """A signal ended the run early. Its checkpoint is saved, so running it again resumes."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class Run:
    """The run in `folder`. An experiment gets one to `log` to, and to keep its files in.

    Across hosts, only the first one writes.

    Attributes:
        folder: Where its files are.
        experiment: The name of its experiment's file, without `.py`.
        config: Its fields, flat, as in `{"loop.steps": 100}`.
        status: "running" (also after a kill), "stopped", "failed" or "finished".
        result: What the experiment returned.

    Raises:
        CodeclabError: If the folder has no sound `run.json`.
    """

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser()
        self._record = record = _read_record(self.folder / RUN_FILE)
        self.experiment: str = record.get("experiment", "")
        self.config: dict[str, Any] = record["config"]
        self.status: str = record["status"]
        self.result: dict[str, Any] = record["result"]
        self._attempt = record.get("attempt")
        self._runs_unlocked = False  # whether this process is running it, and without a lock
        events = self.folder / _EVENTS
        self._log = MetricsLog(self.folder / _METRICS, events)
        self._validation_log = MetricsLog(self.folder / _VALIDATION, events / "validation")

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, {self.status}, {self.result})"

    def _repr_html_(self) -> str:
        return facts_html(f"Run {self.folder}", {"status": self.status} | self.result)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """Each logged line. One that a kill cut short is left out."""
        return self._log.read()

    @property
    def validation(self) -> list[dict[str, Any]]:
        """The step and the scores of each validation by `train`."""
        return sorted(self._validation_log.read(), key=lambda row: row["step"])

    def log(self, step: int, **metrics: SupportsFloat) -> None:
        """Add numbers to `metrics.jsonl` and to the TensorBoard events."""
        if self._may_write():
            self._log.append(as_row(step, metrics))

    def log_audio(self, step: int, name: str, wave: ArrayLike, sample_rate: int) -> None:
        """Add a mono clip, of floats from -1 to 1, to the TensorBoard events."""
        samples = np.asarray(wave, np.float32)
        if samples.ndim != 1 or not samples.size:
            raise CodeclabError(f"{name}: has the shape {list(samples.shape)}; give [samples]")
        rate = whole_number("sample_rate", sample_rate)
        if self._may_write():
            write_audio(self.folder / _EVENTS / "clips", step, name, samples, rate)

    def rewind(self, step: int) -> None:
        """Take up the earlier attempt's metrics as far as `step`, from which this one resumes.

        Without this, or `train`, an attempt starts its metrics anew.
        """
        if self._may_write():
            self._log.resume(step)
            self._log.rewrite([row for row in self.metrics if row["step"] <= step])

    def save_table(self, name: str, table: pandas.DataFrame) -> None:
        """Write `table` to the CSV file `name` in the folder, whole or not at all.

        Spreadsheets open it as UTF-8, and take none of its text for a formula.
        """
        if self._may_write():
            write_csv(self.folder / name, table)

    @functools.cached_property
    def _code_digest(self) -> str | None:
        return code_version(self.folder, self._record)

    def _may_write(self) -> bool:
        """Whether this host writes. Raises `BusyError` once a later attempt has the run.

        That happens only on a file system without locks, where a run that is still going cannot
        be told from one that was killed. The later process takes over, and the earlier one ends.
        """
        if not cluster.is_first():
            return False
        if self._runs_unlocked and self._attempt != Run(self.folder)._attempt:
            raise BusyError(f"{self.folder}: another process has taken it over; wait for that one")
        return True

    def _end(self, status: str, seconds: float, error: str | None) -> None:
        self.status = status
        if self._may_write():
            self._record["seconds"] = round(self._record["seconds"] + seconds, 1)
            self._record |= {"status": status, "error": error, "result": self.result}
            write_record(self.folder, self._record)
        self._runs_unlocked = False


def _read_record(path: Path) -> dict[str, Any]:
    record = read_json_object(path)
    if isinstance(record.get("format_version"), int):
        check_version(record, FORMAT_VERSION, path)
    if not all(isinstance(record.get(key), kind) for key, kind in _REQUIRED.items()):
        raise CodeclabError(f"{path}: is not a run's record; restore it, or move its folder away")
    return record


def write_record(folder: Path, record: Mapping[str, object]) -> None:
    with atomic_write(folder / RUN_FILE) as file:
        file.write(f"{json.dumps(record, indent=1, default=str)}\n".encode())


def write_csv(path: Path, table: pandas.DataFrame) -> None:
    def as_text(value: object) -> object:
        return spreadsheet_text(escaped(value))

    text = table.map(as_text).rename(columns=as_text).to_csv(index=False)
    with atomic_write(path) as file:
        file.write(text.encode("utf-8-sig", "backslashreplace"))  # Excel needs the mark


def escaped(value: object) -> object:
    """Text may hold bytes that are not UTF-8, as from a file's name, which pandas refuses."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def as_row(step: int, numbers: Mapping[str, SupportsFloat]) -> Row:
    if step != int(step):
        raise CodeclabError(f"step: is {step}; give a whole number, as in log(step, loss=...)")
    return {"step": int(step)} | {name: as_json(float(value)) for name, value in numbers.items()}


def as_json(value: object) -> object:
    """Arrays as lists, a data frame as a dict, and None for a number that is not finite.

    That holds at any depth, since what JSON cannot hold is stored as text, which may be cut short.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif (loaded := if_imported("pandas")) and isinstance(value, loaded.DataFrame):
        value = value.to_dict("split")
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(name): as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
