"""Files on a store, read by blocks: many requests at once, and no block fetched twice."""

import functools
import io
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

from codeclab.errors import unreadable
from codeclab.storage.files import View
from codeclab.storage.locations import Info, Location
from codeclab.storage.scratch import Ticket, shared_scratch

BLOCK = 1 << 20
AHEAD = 16 << 20  # bytes that are fetched before a reader of many rows needs them
_AT_ONCE = 32  # requests


class StoredFile:
    """A file on a disk or a store. What a store has sent is kept, the bytes in scratch space."""

    def __init__(self, place: Location, info: Info | None = None) -> None:
        self.place = place
        self._info = info
        self._blocks: dict[int, Future[Ticket]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Location]]:
        return StoredFile, (self.place,)

    def info(self) -> Info:
        """Raises `CodeclabError` if the file is gone."""
        if (info := self._info or self.place.info()) is None:
            raise unreadable(self.place.shown, FileNotFoundError())
        if not self.place.local:  # a local shard is looked at again, to notice a change
            self._info = info
        return info

    def prefetch(self, span: range) -> None:
        """Start to fetch what is missing of `span`."""
        size = 0 if self.place.local else self.info().size or 0
        with self._lock:
            for number in range(span.start // BLOCK, -(min(span.stop, size) // -BLOCK)):
                if number not in self._blocks:
                    self._blocks[number] = _requests(os.getpid()).submit(self._store, number, size)

    def open(self, ahead: int = 2 * BLOCK) -> BinaryIO:
        """A reader that moves steadily on is fetched `ahead` of."""
        if self.place.local or (size := self.info().size) is None:
            return self.place.open(fetch=True)
        last = -2

        def read_at(start: int, most: int) -> bytes:
            nonlocal last
            number, inside = divmod(start, BLOCK)
            self.prefetch(range(start, start + (ahead + 1 if number == last + 1 else 1)))
            last, data = number, None
            try:
                if block := self._blocks.get(number):
                    data = shared_scratch().get(block.result(), inside, inside + most)
            finally:
                if data is None:  # the request failed, or newer bytes have taken its place
                    self._blocks.pop(number, None)
            return data or self.place.part(size, start, most)

        return io.BufferedReader(View(size, read_at), 1 << 16)

    def _store(self, number: int, size: int) -> Ticket:
        start = number * BLOCK
        return shared_scratch().put(self.place.part(size, start, min(BLOCK, size - start)))


@functools.cache
def _requests(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_AT_ONCE, "fetch")
