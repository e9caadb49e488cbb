"""A bounded space on the temporary disk, for bytes that are slow to fetch or decode again."""

import bisect
import collections
import functools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

from codeclab.errors import CodeclabError, StoreError

_LEAST, _USUAL = 64 << 20, 8 << 30  # bytes; between them, a quarter of the free space
_MOST_RUNNING = 64  # replays that stand partway, each with a file open
_RUNNING = collections.deque["weakref.ref[Replay]"]()
_MAKING = threading.Lock()


class Ticket(NamedTuple):
    scratch: "Scratch"
    lap: int
    start: int
    size: int


class Scratch:
    """A ring in a file with no name: new bytes replace the oldest, and a kill leaves nothing."""

    def __init__(self, capacity: int, limit: int = 0) -> None:
        self.capacity = capacity
        self.limit = max(limit, capacity)  # what `capacity` may be raised to
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lap = self._end = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, data: bytes) -> Ticket:
        """If the disk has no room, the ticket is one whose bytes are already gone."""
        with self._lock:
            if self._end + len(data) > self.capacity:
                self._lap, self._end = self._lap + 1, 0
            ticket = Ticket(self, self._lap, self._end, len(data))
            try:
                whole = os.pwrite(self._file.fileno(), data, self._end) == len(data)
            except OSError:
                whole = False
            # After a failure, start again at the front, where the disk has given us room.
            self._lap, self._end = (
                (self._lap, self._end + len(data)) if whole else (self._lap + 2, 0)
            )
            return ticket

    def get(self, ticket: Ticket, start: int = 0, stop: int | None = None) -> bytes | None:
        """Bytes `start` to `stop` of what was put; None if they have been replaced."""
        stop = ticket.size if stop is None else min(stop, ticket.size)
        with self._lock:
            if ticket.scratch is not self or (ticket.lap + 1, ticket.start) < (
                self._lap,
                self._end,
            ):
                return None
            return os.pread(self._file.fileno(), stop - start, ticket.start + start)


def shared_scratch() -> Scratch:
    """This process's one scratch space."""
    with _MAKING:
        return _scratch_of(os.getpid())  # a forked child must not write in its parent's


@functools.cache
def _scratch_of(process: int) -> Scratch:
    free = shutil.disk_usage(tempfile.gettempdir()).free
    return Scratch(min(max(free // 4, _LEAST), _USUAL), limit=free * 3 // 4)


class Replay:
    """Random access, from any thread, to chunks of bytes that can only be made in order.

    `produce` is run as far as is asked for, and again only if the scratch space has lost a chunk.
    """

    def __init__(self, produce: Callable[[], Iterator[bytes]]) -> None:
        self._produce = produce
        self._lock = threading.RLock()
        self._tickets: list[Ticket] = []
        self._starts = [0]  # of each chunk in all the bytes, and then their end so far
        self._chunks: Iterator[tuple[int, bytes]] | None = None
        self._latest = -1  # the number of the chunk that `_chunks` gave last
        self._ending: CodeclabError | bool = False  # how `produce` ended, once it has

    def read_at(self, start: int, most: int) -> bytes:
        """Up to `most` of the joined chunks' bytes; none past their end."""
        with self._lock:
            while start >= self._starts[-1]:
                if not self.chunk(len(self._tickets), 0, 1):
                    return b""
            number = bisect.bisect_right(self._starts, start) - 1
            inside = start - self._starts[number]
        return self.chunk(number, inside, inside + most)

    def chunk(self, number: int, start: int = 0, stop: int | None = None) -> bytes:
        """Those bytes of one chunk; none if there is no such chunk. Chunks are never empty."""
        scratch = shared_scratch()
        with self._lock:
            if number < len(self._tickets):
                if (kept := scratch.get(self._tickets[number], start, stop)) is not None:
                    return kept
                scratch.capacity = scratch.limit  # the reader goes back, so keeping more pays
            elif isinstance(self._ending, CodeclabError):
                raise self._ending.with_traceback(None)
            elif self._ending:
                return b""
            return self._made(number, scratch)[start:stop]

    def _made(self, number: int, scratch: Scratch) -> bytes:
        chunks, self._chunks = self._chunks, None  # it is put back unless it ends or raises
        if chunks is None or self._latest >= number:
            chunks = enumerate(self._produce())
            _RUNNING.append(weakref.ref(self))
            if len(_RUNNING) > _MOST_RUNNING and (oldest := _RUNNING.popleft()()):
                oldest._chunks = None
        try:
            for self._latest, data in chunks:
                if self._latest == len(self._tickets):
                    self._starts.append(self._starts[-1] + len(data))
                self._tickets[self._latest : self._latest + 1] = [scratch.put(data)]
                if self._latest == number:
                    self._chunks = chunks
                    return data
        except CodeclabError as error:
            self._ending = not isinstance(error, StoreError) and error
            raise
        self._ending = True
        return b""
