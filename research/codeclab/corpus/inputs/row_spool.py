"""A source's rows, kept in a temporary file so that the source is scanned only once."""

import bisect
import functools
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple, overload

import pyarrow as pa

from codeclab.errors import CodeclabError, one_line
from codeclab.sources.rows import Audio, Home, Row

_IN_MEMORY_BYTES = 1 << 20  # compressed; a small source never touches the disk
_FEW_ROWS = 256  # short spans share one unpacked batch, since the next is likely to be in it


class _Batch(NamedTuple):
    packed: bytes  # the rows, pickled and compressed
    unpacked_size: int
    # Rows share their folder or shard, with its caches, so those stay as they are.
    homes: list[Home | None]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "_Batch":
        homes: dict[Home | None, int] = {}

        def flat(row: Row) -> tuple[object, ...]:
            """Plain tuples pickle several times as fast as named ones."""
            if row.audio is None:
                return row[:]
            name, home, *rest = row.audio
            return (*row[:3], (name, homes.setdefault(home, len(homes)), *rest), *row[4:])

        data = pickle.dumps(list(map(flat, rows)), pickle.HIGHEST_PROTOCOL)
        return cls(pa.compress(data, "zstd", asbytes=True), len(data), list(homes))

    def rows(self) -> list[Row]:
        data = pa.decompress(self.packed, self.unpacked_size, "zstd", asbytes=True)
        homes = self.homes
        return [
            Row(file, line, fields, audio and Audio(audio[0], homes[audio[1]], *audio[2:]), *rest)
            for file, line, fields, audio, *rest in pickle.loads(data)
        ]


class _PackedRows(Sequence[Row]):
    """Unpacked when first read, so a driver that only sends them on spends no time on each."""

    def __init__(self, batches: Sequence[_Batch], wanted: range) -> None:
        self._batches, self._wanted = batches, wanted

    def __reduce__(self) -> tuple[type, tuple[Sequence[_Batch], range]]:
        return _PackedRows, (self._batches, self._wanted)

    def __len__(self) -> int:
        return len(self._wanted)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        return self._rows[index]

    @functools.cached_property
    def _rows(self) -> list[Row]:
        rows = [row for batch in self._batches for row in batch.rows()]
        return rows[self._wanted.start : self._wanted.stop]


class RowSpool:
    """Rows go in by batches, and any span of them comes back. It holds nothing for a row."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._first_rows = [0]  # of each batch, and then their total
        self._places: list[tuple[int, int, _Batch]] = []  # each one's start, size and other parts
        self._last: tuple[int, list[Row]] = -1, []

    def add(self, rows: Sequence[Row]) -> None:
        batch = _Batch.of(rows)
        try:
            start = self._file.seek(0, 2)
            self._places.append((start, len(batch.packed), batch._replace(packed=b"")))
            self._file.write(batch.packed)
            self._file.flush()
        except OSError as error:
            raise CodeclabError(
                f"{tempfile.gettempdir()}: cannot hold the source's list of rows "
                f"({one_line(error)}); set TMPDIR to a folder with more room"
            ) from None
        self._first_rows.append(self._first_rows[-1] + len(rows))

    def rows(self, span: range) -> Sequence[Row]:
        span = range(self._first_rows[-1])[span.start : span.stop]
        if not span:
            return []
        first, last = (bisect.bisect_right(self._first_rows, span[at]) - 1 for at in (0, -1))
        start = span.start - self._first_rows[first]
        if len(span) < _FEW_ROWS and first == last:
            return self._unpacked(first)[start : start + len(span)]
        batches = list(map(self._batch, range(first, last + 1)))
        return _PackedRows(batches, range(start, start + len(span)))

    def _unpacked(self, number: int) -> list[Row]:
        if (last := self._last)[0] != number:
            last = self._last = number, self._batch(number).rows()
        return last[1]

    def _batch(self, number: int) -> _Batch:
        start, size, batch = self._places[number]
        with self._lock:
            self._file.seek(start)
            return batch._replace(packed=self._file.read(size))
