"""What a worker is asked to do. Tasks are frozen and can be pickled, so any executor takes them."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.corpus.format.own_columns import ROW
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import RECORD, STAMP
from codeclab.corpus.format.shards import Failure, Footer, Shard
from codeclab.corpus.inputs.decode_row import Request
from codeclab.corpus.inputs.prefetch import RowsToRead
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Row
from codeclab.storage.locations import Location


class Action(enum.IntEnum):
    """What becomes of a source row."""

    ENCODE = 0
    KEEP = 1  # its stored codes, with no reading
    PREPARE_AGAIN = 2  # and keep the codes of each piece whose samples come out the same
    RECHECK = 3  # prepare it again, and refuse the run unless everything comes out the same
    FAIL = 4


# What matching found for a row. The `RECORD` is the one to store, as far as it is known.
MATCH = np.dtype(
    [
        *RECORD.descr,
        ("stamp", "<u8"),
        ("action", "u1"),
        ("shard", object),  # the file that has its stored pieces, or None
        ("position", "<u4"),  # of the first of those
    ]
)


class Match(NamedTuple):
    """One entry of `MATCH`."""

    row: int
    listed: int = 0
    fields: int = 0
    audio: int = 0
    key: int = 0
    pieces: int = 0
    tie: int = 0
    stamp: int = 0
    action: int = Action.ENCODE
    shard: Shard | None = None
    position: int = 0


@dataclasses.dataclass(frozen=True)
class Matches:
    """The fate of each of a shard's source rows. An array, since a run may hold millions."""

    table: np.ndarray
    failures: Mapping[int, Failure]  # by their row's number

    @classmethod
    def of(cls, matches: Sequence[Match], failures: Mapping[int, Failure]) -> "Matches":
        return cls(np.array([match[:] for match in matches], MATCH), failures)

    def __iter__(self) -> Iterator[Match]:
        return map(Match._make, self.table.tolist())

    def count(self, *actions: Action) -> int:
        return int(np.isin(self.table["action"], actions).sum())

    def records(self) -> np.ndarray:
        """Of the good rows whose audio hash is known."""
        return self.table[self.table["audio"] != 0][list(RECORD.names or ())].astype(RECORD)

    def stamps(self) -> bytes:
        known = self.table[(self.table["stamp"] != 0) & (self.table["audio"] != 0)]
        return known[["stamp", "audio"]].astype(STAMP).tobytes()

    def after_recheck(self) -> "Matches":
        return self._keeping(self.table["action"] == Action.RECHECK)

    def only_rechecks(self, most: int | None = None) -> "Matches":
        others = np.ones(len(self.table), bool)
        others[np.flatnonzero(self.table["action"] == Action.RECHECK)[:most]] = False
        return self._keeping(others)

    def _keeping(self, mask: np.ndarray) -> "Matches":
        table = self.table.copy()
        table["action"][mask] = Action.KEEP
        return Matches(table, self.failures)


class Target(NamedTuple):
    """Where a shard goes, and the files that are there for it."""

    number: int
    home: Location  # the corpus's folder, or an update's staging folder within it
    finished: Shard | None = None
    saved_work: Sequence[Shard] = ()

    @property
    def files(self) -> list[Shard]:
        return [*filter(None, [self.finished]), *self.saved_work]


class SourceRows(NamedTuple):
    """Consecutive rows of a source, with all that a worker needs to read them."""

    numbers: range
    rows: Sequence[Row]
    where: Callable[[Row], str]  # as `Source.where`
    reader: Reader
    request: Request

    def row(self, number: int) -> Row:
        return self.rows[number - self.numbers.start]

    def place(self, number: int) -> str:
        return self.where(self.row(number))

    def failure(self, number: int, cause: object) -> Failure:
        return failure_of(number, self.row(number), self.place(number), cause)


def failure_of(number: int, row: Row, place: str, cause: object) -> Failure:
    return {ROW: number, "file": row.file, "line": row.line, "cause": f"{place}: {cause}"}


@dataclasses.dataclass(frozen=True)
class ShardTask:
    """One shard to write, or one window of a stream, which is kept as saved work."""

    plan: Plan  # without its digests, of which there may be many thousands
    listed_digest: str  # this shard's
    folder: Location  # the corpus's
    target: Target
    source: SourceRows | None  # None if every row is kept as it is stored
    matches: Matches | None = None  # None if every row is to be encoded
    is_window: bool = False
    is_prepared: bool = False  # as `decode_row.is_prepared` says
    rules: str = ""
    transform_version: str | None = None

    def all_matches(self) -> list[Match]:
        if self.matches:
            return list(self.matches)
        return [Match(number) for number in self.source.numbers] if self.source else []

    def to_read(self) -> RowsToRead | None:
        """The rows that are neither kept nor failed."""
        if self.source is None:
            return None
        _, rows, _, reader, request = self.source
        if self.matches:
            is_read = ~np.isin(self.matches.table["action"], (Action.KEEP, Action.FAIL))
            rows = [row for row, wanted in zip(rows, is_read, strict=True) if wanted]
            if self.matches.count(Action.PREPARE_AGAIN, Action.RECHECK):
                request = request._replace(rules=request.rules._replace(measure_first=True))
        return RowsToRead(reader, rows, request)


class ShardResult(NamedTuple):
    footer: Footer
    was_written: bool  # False if the shard came out as it was
    encoded: int = 0  # source rows
    prepared_again: int = 0  # source rows
    lost_texts: int = 0
    cuts_in_speech: int = 0
    saved_as: str = ""  # the name of a window's file
    first_row: int = 0  # of a window
