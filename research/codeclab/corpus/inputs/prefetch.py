"""The threads and processes that read rows while the devices compute."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self, TypeVar, cast

from codeclab.ahead import started_ahead
from codeclab.corpus.inputs import decode_row
from codeclab.corpus.inputs.decode_row import DecodedRow, Request
from codeclab.corpus.inputs.reader_process import ReaderProcess
from codeclab.sources.base import Source
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Row

_ROWS_A_TURN = 8  # of a reader; handing over one short row costs as much as reading it
Item = TypeVar("Item")
_Turn = tuple[Reader, list[Row], Request]


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


class RowsToRead(NamedTuple):
    """Some rows to read, and how."""

    reader: Reader
    rows: Iterable[Row]
    request: Request


class Readers:
    """Each of `workers` threads reads rows itself, or with `processes` has one of those do it."""

    def __init__(self, workers: int, *, processes: bool = False) -> None:
        self._workers = workers
        self._pool = ThreadPoolExecutor(workers, "reader")
        self._uses_processes = processes
        self._processes: dict[int, ReaderProcess] = {}  # by their thread

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        for process in self._processes.values():
            process.close()

    def load(self, wanted: RowsToRead) -> Iterator[DecodedRow]:
        """Each row in order.

        A fault of one row's audio is in its result. A fault of a shard or of a store is raised.
        """
        for _, loaded in self.load_each([wanted], lambda rows: rows):
            yield from loaded

    def load_each(
        self, items: Iterable[Item], rows_of: Callable[[Item], RowsToRead | None], sharers: int = 1
    ) -> Iterator[tuple[Item, Iterator[DecodedRow]]]:
        """Yield each item with its decoded rows, prefetching across items.

        `sharers` threads call this at once, and divide the readers among them.
        """
        depth = 2 * -(self._workers // -sharers)

        def turns() -> Iterator[tuple[tuple[int, Item], _Turn | None]]:
            for number, item in enumerate(items):
                wanted = rows_of(item)
                full = batches(Source.fetched(wanted.rows if wanted else ()), _ROWS_A_TURN)
                # Empty turns fill up a short item, so that few items are ever under way.
                for rows, _ in itertools.zip_longest(full, range(depth)):
                    yield (
                        (number, item),
                        (wanted.reader, rows, wanted.request) if wanted and rows else None,
                    )

        started = started_ahead(self._pool, lambda turn: self._load_turn(turn[1]), turns(), depth)
        for (_, item), group in itertools.groupby(started, lambda turn: turn[0][0]):
            yield item, (loaded for _, result in group for loaded in result.result())

    def _load_turn(self, turn: _Turn | None) -> list[DecodedRow]:
        if turn is None:
            return []
        reader, rows, request = turn
        found: list[DecodedRow | None] = [None] * len(rows)
        # A user's transform may hold a model or a GPU, so it stays in this process.
        can_travel = request.rules.preparation.transform is None and all(map(reader.portable, rows))
        if self._uses_processes and can_travel:
            if (thread := threading.get_ident()) not in self._processes:
                self._processes[thread] = ReaderProcess()
            found = self._processes[thread].load(reader, rows, request)
        return [
            loaded or cast(DecodedRow, decode_row.decode(reader, row, request, self._pool))
            for row, loaded in zip(rows, found, strict=True)
        ]
