"""A run's logged numbers as JSON lines, and those and its audio as TensorBoard events."""

import contextlib
import json
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from codeclab.errors import unwritable
from codeclab.storage.files import atomic_write

if TYPE_CHECKING:
    from tensorboardX.event_file_writer import EventsWriter

Row = dict[str, Any]  # "step", and a number or None for each metric

_SUFFIX = ".codeclab"  # tells our event files from those that an experiment writes beside them


class MetricsLog:
    """The rows of one run.

    Attributes:
        starts_anew: Whether the first new row displaces the earlier ones, as in a new attempt at
            the run. `resume` can still take them up afterwards.
    """

    def __init__(self, path: Path, events_folder: Path) -> None:
        self.starts_anew = False
        self._path = path
        self._events_folder = events_folder
        self._events: EventsWriter | None = None
        self._earlier: list[Row] = []  # from before the new rows
        self._new: list[Row] = []

    def read(self) -> list[Row]:
        """A line that a kill cut short is left out."""
        rows = []
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with contextlib.suppress(ValueError):
                row = json.loads(line)
                if isinstance(row, dict) and isinstance(row.get("step"), int):
                    rows.append(row)
        return rows

    def append(self, row: Row) -> None:
        if self._events is None:
            earlier = self.read()
            self.rewrite([] if self.starts_anew else earlier)
            self._earlier = earlier
        with _writing(self._path), self._path.open("a") as file:
            print(json.dumps(row), file=file)
        self._new.append(row)
        with _writing(self._events_folder):
            _add_scalars(self._events, [row])

    def resume(self, step: int) -> None:
        """Take up the earlier rows as far as `step`. New ones stay, such as a baseline's scores."""
        logged_again = {(row["step"], *row) for row in self._new}
        earlier = self._earlier if self._events else self.read()
        kept = [r for r in earlier if r["step"] <= step and (r["step"], *r) not in logged_again]
        self.rewrite(self._new + kept)

    def rewrite(self, rows: Sequence[Row]) -> None:
        with atomic_write(self._path) as file:
            file.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
        self._earlier, self._new = list(rows), []
        with _writing(self._events_folder):
            self._events = _new_event_file(self._events_folder, _SUFFIX)
            _add_scalars(self._events, rows)


def write_audio(folder: Path, step: int, name: str, wave: np.ndarray, rate: int) -> None:
    """A file for each clip, which is replaced when a resumed run takes that step again."""
    from tensorboardX import summary
    from tensorboardX.proto.event_pb2 import Event

    tag = name.encode(errors="backslashreplace").decode()
    clip = summary.audio(tag, np.nan_to_num(wave).clip(-1, 1), rate)
    suffix = f".{step:012}.{zlib.crc32(ascii(name).encode()):08x}{_SUFFIX}"
    with _writing(folder), contextlib.closing(_new_event_file(folder, suffix)) as events:
        events.write_event(Event(wall_time=time.time(), step=step, summary=clip))


def _new_event_file(folder: Path, suffix: str) -> "EventsWriter":
    """In place of our earlier one. `SummaryWriter` has a thread, which a full disk would kill."""
    from tensorboardX.event_file_writer import EventsWriter

    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob(f"*{suffix}"):
        path.unlink()
    return EventsWriter(str(folder.absolute() / "events"), suffix)


def _add_scalars(events: "EventsWriter", rows: Iterable[Row]) -> None:
    from tensorboardX import summary
    from tensorboardX.proto.event_pb2 import Event

    for row in rows:
        for name, value in row.items():
            if name != "step" and value is not None:
                scalar = summary.scalar(name, value)
                events.write_event(Event(wall_time=time.time(), step=row["step"], summary=scalar))
    events.flush()


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from None
