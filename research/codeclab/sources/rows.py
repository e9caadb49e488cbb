"""A source's row, and its way to its audio."""

import abc
import contextlib
import functools
import io
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

import numpy as np

from codeclab.storage.remote import StoredFile

T = TypeVar("T")


class Samples(NamedTuple):
    array: np.ndarray
    rate: object  # as it was given, and checked when the row is read


class Audio(NamedTuple):
    """The way to a row's audio. It is small, can be pickled, and needs no source."""

    name: Any  # the path as the row gives it; for audio that is held or in a shard, a mere label
    home: "Home | None"  # None if the row itself holds the audio
    place: Any = None  # within a shard
    held: bytes | Samples | None = None  # the audio itself, from the row or fetched from `home`
    is_clip: bool = False  # cut already, so the row's times refer to some other recording
    sidecar: tuple[str, str] | None = None  # a field, and the file in `home` that has its value
    track: int | None = None  # of a container with several streams
    file_seconds: float | None = None  # the file's length when the row's times were found


class Row(NamedTuple):
    file: str  # the manifest or shard that lists it
    line: int  # there; for a file that has no lines, the row's number from 1
    fields: dict[str, Any]
    audio: Audio | None = None
    stamp: Any = None  # what shows a change in the row, beside its fields
    fault: str | None = None  # why it cannot be used, if the listing shows that


class Home(abc.ABC):
    """Where audio lies: in a folder's files, or in one shard. Rows share it, and any thread."""

    is_packed = False  # so that one row's audio is slow to get, unless rows are taken in order

    @abc.abstractmethod
    def file(self, name: Any) -> StoredFile:
        """The file that has the audio of this name. Raises `CodeclabError` if there is none."""

    @abc.abstractmethod
    def is_local(self, name: Any) -> bool:
        """Whether that file is on a disk, as is told without a look."""

    @abc.abstractmethod
    def open(self, audio: Audio) -> contextlib.AbstractContextManager[BinaryIO | Samples]: ...

    @abc.abstractmethod
    def prefetch(self, audio: Audio) -> None:
        """Start to fetch audio that is not local."""

    def attach(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Rows of this home, holding their audio if it is packed."""
        yield from rows


def open_held(held: bytes | Samples) -> contextlib.AbstractContextManager[BinaryIO | Samples]:
    return contextlib.nullcontext(held if isinstance(held, Samples) else io.BytesIO(held))


class Cache(Generic[T]):
    """The values that were asked for last. Each is made once, and a pickled copy is empty."""

    def __init__(self, size: int | None = 4096) -> None:
        self._size = size
        self._slot = functools.lru_cache(size)(lambda key: (threading.Lock(), list[T]()))

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return Cache, (self._size,)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        lock, values = self._slot(key)
        with lock:
            if not values:
                values.append(make())
        return values[0]
