"""Rows in memory as a source: a sequence of dicts, such as a `datasets.Dataset`."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import xxhash

from codeclab.checks import brief
from codeclab.errors import CodeclabError, one_line
from codeclab.formats.arrays import DEEPEST, as_array, plain
from codeclab.sources.aligned_rows import following_corrections
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.options import rate_beside
from codeclab.sources.paths import Folder, is_path
from codeclab.sources.rows import Audio, Row, Samples
from codeclab.sources.times import is_blank
from codeclab.storage.locations import Location, is_url

_BYTES = bytes | bytearray | memoryview
_NAME = "the rows in memory"
_FILES_REMEMBERED = 1 << 16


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
        # A class that makes each row when asked, as torch's do, may reuse a buffer or a file.
        self._makes_rows = not (isinstance(rows, list | tuple) or hasattr(rows, "cast_column"))

    def scan(self) -> Iterator[Row]:
        given = map(self._given, range(len(self._rows)))
        checked = with_files_left_alone(given, self.options) if self._makes_rows else given
        return itertools.starmap(self._row, enumerate(checked, self._first))

    def select(self, ranges: Sequence[range]) -> Iterator[Row]:
        wanted = (range(len(self._rows))[span.start : span.stop] for span in ranges)
        indices = itertools.chain.from_iterable(wanted)
        return self.fetched(self._row(self._first + at, self._given(at)) for at in indices)

    def _given(self, index: int) -> Mapping[str, Any]:
        row: Mapping[str, Any] = self._with_tracks(self._rows[index])
        return copied(row) if self._makes_rows else row

    def _row(self, number: int, given: Mapping[str, Any]) -> Row:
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
        row = with_cell(self, Row(_NAME, number, fields), column, given[column])
        return following_corrections(row, self.options)


def _field(number: int, name: str, given: object) -> object:
    try:
        return plain(given)
    except CodeclabError as error:
        raise CodeclabError(f"{_NAME}, row {number}: its {name} {error}") from None


def with_files_left_alone(
    rows: Iterator[Mapping[str, Any]], options: SourceOptions
) -> Iterator[Mapping[str, Any]]:
    """A row's file is read some time after the row is made, so it must not be written again."""
    folder = Location.of(options.audio_root or "")

    @functools.lru_cache(_FILES_REMEMBERED)
    def marks_when_first_seen(path: str) -> object:
        return (folder / path).info()

    for number, row in enumerate(rows):
        column = options.column("audio", map(str, row)) if isinstance(row, Mapping) else None
        cell = row.get(column) if column else None
        if isinstance(cell, Mapping) and cell.get("bytes") is None and cell.get("array") is None:
            cell = cell.get("path")
        path = os.path.expanduser(cell) if isinstance(cell, str | os.PathLike) else ""
        is_local_file = folder.local and is_path(path) and not is_url(path)
        if is_local_file and marks_when_first_seen(path) != (folder / path).info():
            raise CodeclabError(
                f"row {number}: {path} has been written again since an earlier row named it; "
                "give each clip a file of its own, or give its bytes or samples"
            )
        yield row


def copied(value: Any, depth: int = 0) -> Any:
    """A generator or a data set may fill the same dict, list or buffer for each row."""
    if depth > DEEPEST:  # which is refused when the row is listed
        return value
    if isinstance(value, Mapping):
        return {key: copied(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float, str}:
        items = [copied(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, memoryview):
        return bytes(value)
    return value.detach().clone() if hasattr(value, "detach") else copy.copy(value)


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
