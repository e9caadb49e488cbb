"""Clips for a task that must see each one whole: one clip in a row, in a few row lengths.

A clip's row length follows from its own length alone, so its results do not depend on the others.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from codeclab.errors import StoreError
from codeclab.layers.task import Task
from codeclab.runtime.tape import Chunk, Clip, Span

_BYTES_IN_MEMORY = 4 << 20  # of a clip that is cut into windows: a minute at 16 kHz
_LONGEST_WAIT = 256  # clips that may pass a batch which is not full, since callers keep them


class _Window(NamedTuple):
    """What fills one row of a batch: a whole clip, or a window of one."""

    values: np.ndarray  # [positions, C]
    span: Span


def row_frames(frames: int, sizes: tuple[int, ...]) -> int:
    """The first of `sizes` that holds that many frames. Past them: 1024, 1536, 2048, 3072..."""
    if frames <= sizes[-1]:
        return next(size for size in sizes if size >= frames)
    power = 1 << (frames - 1).bit_length()
    return power * 3 // 4 if frames <= power * 3 // 4 else power


def pack(clips: Iterable[Clip], task: Task, rows_of: Callable[[int], int]) -> Iterator[Chunk]:
    """Chunks that hold every clip, with `rows_of(frames)` rows. One with no samples is skipped."""
    waiting: dict[int, list[_Window]] = {}  # by row length

    def chunk(size: int) -> Chunk:
        return _chunk(waiting.pop(size), rows_of(size), size, task.hop)

    for index, clip in enumerate(clips):
        earlier = None
        for row in _rows(index, clip, task):
            size = row_frames(-(len(row.values) // -task.hop), task.sizes)
            # A clip's windows must end in order.
            if earlier and earlier != size and earlier in waiting:
                yield chunk(earlier)
            waiting.setdefault(size, []).append(row)
            if len(waiting[size]) == rows_of(size):
                yield chunk(size)
            earlier = size
        late = [size for size, rows in waiting.items() if rows[0].span.clip < index - _LONGEST_WAIT]
        yield from map(chunk, late)
    yield from map(chunk, list(waiting))


def in_parts(chunk: Chunk, rows: int) -> Iterator[Chunk]:
    """A chunk of `pack` as several of that many rows, which must divide its own."""
    for start in range(0, len(chunk.spans), rows):
        part = slice(start, start + rows)
        spans = [span._replace(row=span.row - start) for span in chunk.spans[part]]
        yield chunk._replace(values=chunk.values[part], filled=chunk.filled[part], spans=spans)


class _SpooledClip:
    """A `LongClip` in a temporary file, so that only its windows take memory."""

    def __init__(self, blocks: Iterable[np.ndarray], file: IO[bytes]) -> None:
        self._file, self._length = file, 0
        for block in blocks:
            try:
                file.write(block.tobytes())
                file.flush()
            except OSError as error:
                raise StoreError(
                    f"{tempfile.gettempdir()}: cannot hold a long clip ({error.strerror}); free "
                    "some space, or set TMPDIR to another folder"
                ) from None
            self._position = np.dtype((block.dtype, block.shape[1:]))
            self._length += len(block)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, positions: slice) -> np.ndarray:
        wanted, size = range(self._length)[positions], self._position.itemsize
        self._file.seek(wanted.start * size)
        return np.frombuffer(self._file.read(len(wanted) * size), self._position)


def _rows(index: int, clip: Clip, task: Task) -> Iterator[_Window]:
    if task.windows:
        file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        try:
            if length := len(spooled := _SpooledClip(clip, file)):
                yield from _in_windows(index, iter(task.windows(spooled)), length)
        finally:
            with contextlib.suppress(OSError):  # closing repeats a write that has failed
                file.close()
    elif blocks := [block for block in clip if len(block)]:
        whole = np.concatenate(blocks)
        every_frame = slice(0, -(len(whole) // -task.hop))
        yield _Window(whole, Span(index, 0, every_frame, len(whole), True))


def _in_windows(
    index: int, windows: Iterator[tuple[np.ndarray, slice]], length: int
) -> Iterator[_Window]:
    window = next(windows, None)
    while window is not None:
        (values, frames), window = window, next(windows, None)
        last = window is None
        yield _Window(values, Span(index, 0, frames, length if last else 0, last))


def _chunk(rows: list[_Window], count: int, size: int, hop: int) -> Chunk:
    sample = rows[0].values
    values = np.zeros((count, size * hop, sample.shape[1]), sample.dtype)
    lengths = np.zeros((count, 1), np.int32)
    for at, row in enumerate(rows):
        values[at, : len(row.values)] = row.values
        lengths[at] = len(row.values)
    filled = np.clip(lengths - np.arange(size, dtype=np.int32) * hop, 0, hop)
    return Chunk(values, filled, size, 0, [row.span._replace(row=i) for i, row in enumerate(rows)])
