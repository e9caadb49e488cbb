"""What a shard is to hold: rows whose codes are kept, rows to encode, and rows that fail."""

import functools
from collections.abc import Iterator

import numpy as np

from codeclab.corpus.format import latents
from codeclab.corpus.format.names import LATENT_PATH, ROW
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import RECORD, Failure, Shard
from codeclab.corpus.inputs.decode_row import Loaded, Request
from codeclab.corpus.update.existing import STAMPS, Stored
from codeclab.sources.base import Row, Source
from codeclab.storage.locations import Location

_STATE = np.dtype(
    [
        *RECORD.descr,
        ("stamp", "<u8"),
        ("shard", object),  # the file that has its codes, or 0 if it is to be encoded
        ("position", "<u4"),
        ("levels", "<f8", 3),  # for a row of an older format, which lacks them
    ]
)


def failure_of(source: Source, number: int, row: Row, cause: object) -> Failure:
    return {
        ROW: number,
        "file": row.file,
        "line": row.line,
        "cause": f"{source.where(row)}: {cause}",
    }


class PendingShard:
    """It starts with every row to encode. A `Matcher` then settles those that need not be.

    Attributes:
        home: Where the shard belongs: the corpus's `folder`, or an update's within it.
        finished: The shard's file there, if it has one.
        earlier: Files that were made for this shard: that one, and saved work.
        may_have_moved: Whether its rows may have codes in the shards that the run replaces.
    """

    def __init__(
        self, plan: Plan, number: int, source: Source, request: Request, folder: Location
    ) -> None:
        self.plan = plan
        self.number = number
        self.numbers = plan.rows_of(number)
        self.source = source
        self.request = request
        self.folder = self.home = folder
        self.finished: Shard | None = None
        self.earlier: list[Shard] = []
        self.may_have_moved = self.is_released = False
        self.failures: dict[int, Failure] = {}
        self._latent_paths = functools.lru_cache(8)(lambda shard: shard.rows([LATENT_PATH]))

    @functools.cached_property
    def _state(self) -> np.ndarray:
        """Made on first use, since a run holds all its pending shards."""
        state = np.zeros(len(self.numbers), _STATE)
        state["row"], state["levels"] = self.numbers, np.nan
        return state

    def release(self) -> None:
        """Free the memory of a shard that is written, or needs no writing."""
        self.is_released = True
        vars(self).pop("_state", None)
        self._latent_paths.cache_clear()

    def record(self, number: int, loaded: Loaded, pieces: int = 1) -> None:
        """A row keeps the key that it was first given here."""
        at = number - self.numbers.start
        key = self._state["key"][at] if self._state["listed"][at] else loaded.key
        record = number, loaded.listed, loaded.fields_hash, loaded.audio, key, pieces
        self._state[at] = (*record, loaded.stamp, 0, 0, np.nan)

    def keep(self, number: int, stored: Stored, levels: tuple[float, float, float] | None) -> None:
        state = self._state[number - self.numbers.start]
        state["shard"], state["position"] = stored.shard, stored.position
        state["pieces"], state["levels"] = stored.pieces, levels or np.nan

    def fail(self, number: int, row: Row, cause: object) -> Failure:
        self._state["listed"][number - self.numbers.start] = 0
        self.failures[number] = failure_of(self.source, number, row, cause)
        return self.failures[number]

    def lacks_continuous_latents(self, stored: Stored) -> bool:
        """Such files come from the audio alone, so their row has to be encoded again."""
        if self.plan.latents != "continuous":
            return False
        rows = self._latent_paths(stored.shard)[stored.position :][: stored.pieces]
        return not all(latents.file_of(self.folder, row).is_file() for row in rows)

    def kept(self) -> Iterator[tuple[int, Shard, range, list[float]]]:
        """Each kept row's number, the file and positions that have its codes, and its levels."""
        kept = self._state[self._state["shard"] != 0][
            ["row", "shard", "position", "pieces", "levels"]
        ]
        for number, shard, position, pieces, levels in kept.tolist():
            yield number, shard, range(position, position + pieces), levels.tolist()

    def to_encode(self) -> list[int]:
        if "_state" not in vars(self):
            return list(self.numbers)
        waiting = self._state["row"][self._state["shard"] == 0].tolist()
        return [number for number in waiting if number not in self.failures]

    def records(self, numbers: list[int] | None = None) -> np.ndarray:
        """Of those rows; by default, of all whose audio is known."""
        if numbers is None:
            return self._state[self._state["listed"] != 0][list(RECORD.names or ())].astype(RECORD)
        places = np.array(numbers, np.int64) - self.numbers.start
        return self._state[places][list(RECORD.names or ())].astype(RECORD)

    def stamps(self) -> bytes:
        known = self._state[(self._state["stamp"] != 0) & (self._state["listed"] != 0)]
        return known[["stamp", "audio"]].astype(STAMPS).tobytes()

    def is_up_to_date(self) -> bool:
        return (
            self.finished is not None
            and not self.to_encode()
            and np.array_equal(self.records(), self.finished.records())
        )
