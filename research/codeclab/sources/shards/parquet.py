"""Parquet and Arrow files whose audio column holds a path, bytes, samples, or a struct of those."""

import abc
import contextlib
import functools
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from codeclab.ahead import in_parallel
from codeclab.errors import CodeclabError, one_line
from codeclab.sources.aligned_rows import following_corrections
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.options import rate_beside
from codeclab.sources.paths import SearchPath
from codeclab.sources.rows import Audio, Cache, Row, Samples, open_held
from codeclab.sources.shards.base import Shard, split_fields
from codeclab.storage import remote
from codeclab.storage.files import check_head
from codeclab.storage.locations import Location
from codeclab.storage.scratch import Replay

TABLE_MARKS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")  # the last starts an Arrow stream
_BESIDE_A_PATH = ("audio_data", "audio_bytes")  # columns of bytes, as CosyVoice's is


class TableFile(Shard):
    """One table. A row's `Audio.place` is its row group, its index there, and its sample rate."""

    faults = (OSError, pa.ArrowException)
    is_packed = True
    column = ""  # of the audio

    def __init__(self, place: Location) -> None:
        super().__init__(place)
        self._unpacked = Cache[Replay](None)

    @abc.abstractmethod
    def schema(self) -> pa.Schema: ...

    @abc.abstractmethod
    def batches(self, group: int, columns: list[str], size: int) -> Iterator[pa.RecordBatch]: ...

    def groups(self) -> range:
        return range(1)

    def holds_audio(self, group: int) -> bool | None:
        """True if all of a group's rows hold audio, False if none do, and None if unknown."""
        return None

    def prefetch_group(self, group: int, of_audio: bool) -> None:
        self.stored.prefetch(range(remote.AHEAD))

    def prefetch(self, audio: Audio) -> None:
        self.prefetch_group(audio.place[0], of_audio=True)

    def _cells(self, group: int, start: int = 0) -> Iterator[dict[str, Any]]:
        for batch in self.batches(group, [self.column], 8):
            parts = _parts(batch.column(self.column))
            for index in range(start, batch.num_rows):
                yield {name: _value(part[index]) for name, part in parts.items()}
            start = max(start - batch.num_rows, 0)

    def open(self, audio: Audio) -> contextlib.AbstractContextManager[BinaryIO | Samples]:
        group, index, rate = audio.place
        cells = self._unpacked.get(
            group, lambda: Replay(lambda: map(pickle.dumps, self._cells(group)))
        )
        return open_held(_held(pickle.loads(cells.chunk(index)), rate))

    def attach(self, rows: Iterable[Row]) -> Iterator[Row]:
        cells: Iterator[dict[str, Any]] = iter(())
        current, taken = None, 0
        for row in rows:
            assert row.audio is not None
            group, index, rate = row.audio.place
            if group != current:
                cells, current, taken = self._cells(group, index), group, index
            if index >= taken:  # an earlier row is read later, by `open`
                held = _held(next(itertools.islice(cells, index - taken, None)), rate)
                row, taken = row._replace(audio=row.audio._replace(held=held)), index + 1
            yield row


class ArrowFile(TableFile):
    """A file of `datasets`' `save_to_disk`. A local one is mapped, so a scan reads no audio."""

    kind = "Arrow"

    def schema(self) -> pa.Schema:
        with self._opened() as table:
            return table.schema

    def batches(self, group: int, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        with self._opened() as table:
            is_stream = isinstance(table, pa.RecordBatchReader)
            batches = table if is_stream else map(table.get_batch, range(table.num_record_batches))
            yield from (batch.select(columns) for batch in batches)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pa.RecordBatchReader | pa.RecordBatchFileReader]:
        with self.reading():
            path, stored = self.place.path, self.stored
            with pa.memory_map(path) if self.is_local() else stored.open(remote.AHEAD) as raw:
                is_stream = raw.read(6) != b"ARROW1"
                raw.seek(0)
                yield pa.ipc.open_stream(raw) if is_stream else pa.ipc.open_file(raw)


class ParquetFile(TableFile):
    kind = "Parquet"

    def schema(self) -> pa.Schema:
        return _footer(self)[1]

    def groups(self) -> range:
        return range(_footer(self)[0].num_row_groups)

    def batches(self, group: int, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        ahead = remote.AHEAD if self.column in columns else 0
        with self.reading(), self.stored.open(ahead) as raw:
            # With a buffer, a row group is read page by page, however large it is.
            footer = _footer(self)[0]
            file = pq.ParquetFile(raw, metadata=footer, buffer_size=1 << 20, pre_buffer=False)
            yield from file.iter_batches(size, [group], columns, use_threads=False)

    def _chunks(self, group: int, of_audio: bool) -> Iterator[pq.ColumnChunkMetaData]:
        """The group's chunks that hold audio, or the others."""
        footer, schema = _footer(self)
        can_hold, chunks = _can_hold_audio(schema.field(self.column).type), footer.row_group(group)
        labels = f"{self.column}.path", f"{self.column}.sampling_rate"
        for chunk in map(chunks.column, range(chunks.num_columns)):
            path = chunk.path_in_schema
            is_inside = f"{path}.".startswith(f"{self.column}.") and path not in labels
            if of_audio == (can_hold and is_inside):
                yield chunk

    def holds_audio(self, group: int) -> bool | None:
        chunks = list(self._chunks(group, of_audio=True))
        nulls = [chunk.statistics and chunk.statistics.null_count for chunk in chunks]
        if 0 in nulls:
            return True
        return False if nulls == [chunk.num_values for chunk in chunks] else None

    def prefetch_group(self, group: int, of_audio: bool) -> None:
        for chunk in () if self.is_local() else self._chunks(group, of_audio):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            self.stored.prefetch(range(start, start + chunk.total_compressed_size)[: remote.AHEAD])


@functools.lru_cache(maxsize=64)
def _footer(file: ParquetFile) -> tuple[pq.FileMetaData, pa.Schema]:
    """A file's metadata and schema. Only recent ones are cached, since each may take megabytes."""
    with file.reading(), file.stored.open(ahead=0) as raw:
        try:
            parquet = pq.ParquetFile(raw)
        except pa.ArrowInvalid:
            raw.seek(0)
            check_head(raw.read(64), file.place.shown)
            raise
        return parquet.metadata, parquet.schema_arrow


class TableShards(Source):
    """The rows of tables. The audio column becomes its path, and others keep their Arrow types."""

    unit = "row"
    checks_ids = False  # hub data sets often give one id to every reading of a sentence

    def __init__(
        self, name: str, files: Sequence[Location], options: SourceOptions, is_arrow: bool
    ) -> None:
        homes = {file.parent.path: SearchPath(file.parent, options.audio_root) for file in files}
        super().__init__(name, options, homes[files[0].parent.path])
        self._homes, self._splits = homes, split_fields(files)
        self._shards = [ArrowFile(file) if is_arrow else ParquetFile(file) for file in files]
        schema = self._shards[0].schema()
        embedded = [field.name for field in schema if _is_embedded(field.type)]
        beside = [f.name for f in schema if f.name in _BESIDE_A_PATH and _can_hold_audio(f.type)]
        audio = options.column("audio", embedded)
        if not audio and beside and not options.audio_column:
            audio = beside[0]
        if (audio := audio or options.column("audio", schema.names)) is None:
            raise CodeclabError(
                f"{files[0]}: has no audio column among {', '.join(schema.names)}; name it "
                "with --audio-column"
            )
        self._audio = audio
        for shard in self._shards:
            shard.column = audio

    def arrow_types(self) -> dict[str, pa.DataType]:
        schemas = in_parallel(lambda file: file.schema(), self._shards, TableFile.is_local)
        kept = [pa.schema(f for f in schema if f.name != self._audio) for schema in schemas]
        try:
            unified = pa.unify_schemas(kept, promote_options="permissive")
        except pa.ArrowException as error:
            raise CodeclabError(
                f"{self.name}: the files' columns disagree ({one_line(error)}); tokenize them "
                "separately"
            ) from None
        return {field.name: field.type for field in unified}

    def scan(self) -> Iterator[Row]:
        opened = in_parallel(self._opened, self._shards, TableFile.is_local)
        for shard, split in zip(opened, self._splits, strict=True):
            rows = itertools.chain.from_iterable(self._rows(shard, n) for n in shard.groups())
            for number, (fields, audio) in enumerate(rows, 1):
                row = Row(shard.place.shown, number, fields | split | fields, audio)
                yield following_corrections(row, self.options)

    def _opened(self, shard: TableFile) -> TableFile:
        if self._audio not in shard.schema().names:
            raise CodeclabError(
                f"{shard.place}: has no column {self._audio}, which the other files have; leave "
                "this file out"
            )
        for group in shard.groups():
            shard.prefetch_group(group, of_audio=False)
        return shard

    def _rows(self, shard: TableFile, group: int) -> Iterator[tuple[dict[str, Any], Audio]]:
        schema, audio = shard.schema(), self._audio
        kind, columns = schema.field(audio).type, schema.names
        holds, home = shard.holds_audio(group), self._homes[shard.place.parent.path]
        if _can_hold_audio(kind) and holds is not None:  # so the audio need not be read
            has_path = _is_embedded(kind) and kind.get_field_index("path") >= 0
            columns = [name for name in columns if name != audio] + [f"{audio}.path"] * has_path
        indexes = itertools.count()
        for batch in shard.batches(group, columns, 8 if holds is None else 1024):
            is_read, count = audio in batch.schema.names, batch.num_rows
            parts = _parts(batch.column(audio)) if is_read else {}
            others = (batch.drop_columns(audio) if is_read else batch).to_pylist() or [{}] * count
            paths = parts["path"].to_pylist() if "path" in parts else [None] * count
            held = [parts[n].is_valid().to_pylist() for n in ("bytes", "array") if n in parts]
            for fields, path, *is_held in zip(others, paths, *held, strict=True):
                place = group, next(indexes), rate_beside(fields)
                is_inside = holds or any(is_held)
                found = Audio(path, shard, place, is_clip=True) if is_inside else Audio(path, home)
                yield {audio: path} | fields, found


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_embedded(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and not {"bytes", "array"}.isdisjoint(f.name for f in kind)


def _can_hold_audio(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or _is_list(kind) or _is_embedded(kind)


def _parts(column: pa.Array) -> dict[str, pa.Array]:
    """An audio column of any form as the fields of the hub's struct."""
    if pa.types.is_struct(kind := column.type):
        return {field.name: part for field, part in zip(kind, column.flatten(), strict=True)}
    return {"array" if _is_list(kind) else "bytes" if _can_hold_audio(kind) else "path": column}


def _value(scalar: pa.Scalar) -> object:
    """A cell as a Python value. Samples become an array, since a list would be large and slow."""
    if not (scalar.is_valid and _is_list(scalar.type)):
        return scalar.as_py()
    values: np.ndarray = scalar.values.to_numpy(zero_copy_only=False)
    return list(values) if values.dtype == object else values


def _held(cell: dict[str, Any], rate: object) -> bytes | Samples:
    if cell.get("bytes") is not None or cell.get("array") is None:
        return cell.get("bytes") or b""
    return Samples(cell["array"], cell.get("sampling_rate") or rate)
