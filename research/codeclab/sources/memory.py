"""Rows in memory as a source: a sequence of dicts, such as a `datasets.Dataset`."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import xxhash

from codeclab.checks import brief
from codeclab.errors import CodeclabError, one_line
from codeclab.formats.arrays import as_array, plain
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.options import rate_beside
from codeclab.sources.paths import Folder, is_path
from codeclab.sources.rows import Audio, Row, Samples
from codeclab.sources.times import is_blank
from codeclab.storage.locations import Location

_BYTES = bytes | bytearray | memoryview
_NAME = "the rows in memory"


@runtime_checkable
class Rows(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Mapping[str, Any]: ...


class MemorySource(Source):
    """The audio column is kept as its path. Rows are numbered from `first`."""

    unit = "row"
    is_in_memory = True
    checks_ids = False  # hub data sets often give one id to every reading of a sentence

    def __init__(self, rows: Rows, options: SourceOptions, first: int = 0) -> None:
        super().__init__(_NAME, options, Folder(Location.of(options.audio_root or "")))
        self._rows, self._with_tracks = undecoded(rows)
        self._first = first
        self.rows_to_survey = 100_000 if isinstance(rows, list | tuple) else 1

    def scan(self) -> Iterator[Row]:
        return map(self._row, range(len(self._rows)))

    def select(self, ranges: Sequence[range]) -> Iterator[Row]:
        wanted = (range(len(self._rows))[span.start : span.stop] for span in ranges)
        return self.fetched(map(self._row, itertools.chain.from_iterable(wanted)))

    def _row(self, index: int) -> Row:
        given, number = self._with_tracks(self._rows[index]), self._first + index
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise CodeclabError(
                f"{_NAME}, row {number}: is {brief(given)}; give a dict with named fields, such "
                "as {'audio': 'a.wav', 'text': 'Hello.'}"
            )
        column = self.options.column("audio", given)
        fields = {n: None if n == column else _field(number, n, v) for n, v in given.items()}
        if column is None:
            fault = "has no audio field; add one, or name it with audio_column"
            return Row(_NAME, number, fields, fault=fault)
        return with_cell(self, Row(_NAME, number, fields), column, given[column])


def _field(number: int, name: str, given: object) -> object:
    try:
        return plain(given)
    except CodeclabError as error:
        raise CodeclabError(f"{_NAME}, row {number}: its {name} {error}") from None


def undecoded(rows: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A `datasets` object that gives its files' bytes, and what notes their tracks in a row."""
    features = (rows.features if hasattr(rows, "cast_column") else None) or {}
    tracks = {}
    for name, feature in features.items():
        if getattr(feature, "stream_index", None) is not None:
            tracks[name] = {"stream_index": feature.stream_index}
        if getattr(feature, "decode", False) is True and type(feature).__name__ != "Json":
            rows = rows.cast_column(name, type(feature)(decode=False))

    def with_tracks(row: Any) -> Any:
        return row | {n: row[n] | track for n, track in tracks.items() if row[n]} if tracks else row

    return rows, with_tracks


def with_cell(source: Source, row: Row, column: str, given: Any) -> Row:
    """The row with the audio of a cell: a path, a file's bytes, an array, or a dict of those."""
    if isinstance(given, Mapping):
        cell = given
    elif isinstance(given, str | os.PathLike | _BYTES):
        cell = {"bytes" if isinstance(given, _BYTES) else "path": given}
    else:
        cell = {"array": given} if isinstance(given, list) or hasattr(given, "__array__") else {}
    path: Any = plain(cell.get("path"))
    path = path if is_path(path) else None
    try:
        held = _held(cell, row.fields)
        if held is None and path is None:
            raise CodeclabError(
                f"the audio is {brief(given)}; give a path, bytes, or an array and sampling_rate"
            )
    except CodeclabError as error:
        return row._replace(fields=row.fields | {column: None}, fault=str(error))
    audio = Audio(path and os.path.expanduser(path), source.folder, track=cell.get("stream_index"))
    if held is not None:  # an offset cuts it; a start and an end may be of the original recording
        is_clip = is_blank(source.value(row, "offset"))
        audio = audio._replace(home=None, held=held, is_clip=is_clip)
    stamp = None if held is None else _digest(held)
    return Row(row.file, row.line, row.fields | {column: path}, audio, stamp)


def _held(cell: Mapping[str, Any], fields: Mapping[str, Any]) -> bytes | Samples | None:
    if (data := cell.get("bytes")) is not None:
        if not isinstance(data, _BYTES):
            raise CodeclabError(f"its bytes are {brief(data)}; give an audio file's bytes")
        return bytes(data)
    if cell.get("array") is None:
        return None
    try:
        array = as_array(cell["array"])
    except (TypeError, ValueError, RuntimeError) as error:
        raise CodeclabError(
            f"its array cannot be read ({one_line(error):.100}); give NumPy samples"
        ) from None
    if array.dtype.hasobject:
        raise CodeclabError("its array holds objects; give NumPy samples")
    rate = cell.get("sampling_rate")
    return Samples(array, plain(rate_beside(fields) if rate is None else rate))


def _digest(held: bytes | Samples) -> str:
    data, rate = held if isinstance(held, Samples) else (np.frombuffer(held, np.uint8), None)
    content = xxhash.xxh3_128_hexdigest(data.ravel().view(np.uint8).data)
    return ascii((data.dtype.str, data.shape, rate, content))
