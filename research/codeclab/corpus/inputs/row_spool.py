"""A source's rows, kept in a temporary file so that the source is scanned only once."""

import bisect
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence

import pyarrow as pa

from codeclab.errors import CodeclabError, one_line
from codeclab.sources.rows import Audio, Home, Row

_IN_MEMORY_BYTES = 1 << 20  # compressed; a small source never touches the disk


class RowSpool:
    """Rows go in by batches, and any span of them comes back. It holds nothing for a row."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._first_rows = [0]  # of each batch, and then their total
        self._places: list[tuple[int, int, int]] = []  # each batch's start, size and unpacked size
        # Rows share their folder or shard, with its caches, so those stay as they are.
        self._homes: list[Home | None] = []
        self._home_numbers: dict[Home | None, int] = {}
        self._last: tuple[int, list[Row]] = -1, []

    def add(self, rows: Sequence[Row]) -> None:
        data = pickle.dumps([self._flat(row) for row in rows], pickle.HIGHEST_PROTOCOL)
        packed = pa.compress(data, "zstd", asbytes=True)
        try:
            self._places.append((self._file.seek(0, 2), len(packed), len(data)))
            self._file.write(packed)
            self._file.flush()
        except OSError as error:
            raise CodeclabError(
                f"{tempfile.gettempdir()}: cannot hold the source's list of rows "
                f"({one_line(error)}); set TMPDIR to a folder with more room"
            ) from None
        self._first_rows.append(self._first_rows[-1] + len(rows))

    def rows(self, span: range) -> Iterator[Row]:
        batch = bisect.bisect_right(self._first_rows, span.start) - 1
        while batch < len(self._places) and (first := self._first_rows[batch]) < span.stop:
            yield from self._batch(batch)[max(span.start - first, 0) : span.stop - first]
            batch += 1

    def _flat(self, row: Row) -> tuple[object, ...]:
        """Plain tuples pickle several times as fast as named ones."""
        if row.audio is None:
            return row[:]
        name, home, *rest = row.audio
        if (number := self._home_numbers.setdefault(home, len(self._homes))) == len(self._homes):
            self._homes.append(home)
        return (*row[:3], (name, number, *rest), *row[4:])

    def _batch(self, number: int) -> list[Row]:
        with self._lock:
            if self._last[0] != number:
                start, size, unpacked = self._places[number]
                self._file.seek(start)
                data = pa.decompress(self._file.read(size), unpacked, "zstd", asbytes=True)
                homes = self._homes
                self._last = (
                    number,
                    [
                        Row(
                            file,
                            line,
                            fields,
                            audio and Audio(audio[0], homes[audio[1]], *audio[2:]),
                            *rest,
                        )
                        for file, line, fields, audio, *rest in pickle.loads(data)
                    ],
                )
            return self._last[1]
