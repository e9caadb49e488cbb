"""Arrow data as a source of codes: Parquet and Arrow files, a table, or a `datasets.Dataset`.

The rows stay in Arrow's arrays, so an import costs little more than copying the files.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from codeclab.corpus.format import column_types, columns, export_footer
from codeclab.corpus.format.export_footer import Description, RowIdentity
from codeclab.corpus.format.own_columns import CODES
from codeclab.corpus.importing import cells
from codeclab.corpus.importing.base import BATCH_ROWS, Batch, CodesRow, CodesSource
from codeclab.errors import CodeclabError, one_line
from codeclab.sources.options import ROLES
from codeclab.sources.shards.base import split_fields
from codeclab.sources.shards.parquet import ArrowFile, ParquetFile
from codeclab.storage import remote
from codeclab.storage.locations import Location

AUDIO_NAMES = (*ROLES["audio"], "audio_data", "audio_bytes", "waveform")
Batches = Iterator[pa.RecordBatch | pa.Table]


class Part(NamedTuple):
    """One file, or the one table in memory."""

    name: str
    schema: pa.Schema
    rows: int
    read: Callable[[list[str]], Batches]  # those columns; of embedded audio, at least the path
    split: str | None = None
    export: Description | None = None
    identities: Callable[[], list[RowIdentity] | None] = lambda: None


def parts_of_files(files: Sequence[Location]) -> list[Part]:
    parts = [_arrow(f) if f.name.lower().endswith(".arrow") else _parquet(f) for f in files]
    return [
        part if part.export else part._replace(split=fields.get("split"))
        for part, fields in zip(parts, split_fields(files), strict=True)
    ]


def _arrow(place: Location) -> Part:
    file = ArrowFile(place)
    schema = file.schema()
    count = sum(batch.num_rows for batch in file.batches(0, schema.names[:1], BATCH_ROWS))
    return Part(place.shown, schema, count, lambda names: file.batches(0, names, BATCH_ROWS))


def _parquet(place: Location) -> Part:
    file = ParquetFile(place)
    schema = file.schema()

    def opened(raw: object) -> pq.ParquetFile:
        # With a buffer, a row group is read page by page, however large it is.
        return pq.ParquetFile(
            raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )

    def read(names: list[str]) -> Batches:
        paths = [f"{n}.path" if _is_embedded_audio(schema.field(n).type) else n for n in names]
        with file.reading(), file.stored.open(remote.AHEAD) as raw:
            yield from opened(raw).iter_batches(BATCH_ROWS, columns=paths, use_threads=False)

    def identities() -> list[RowIdentity] | None:
        with file.reading(), file.stored.open(0) as raw:
            parquet = opened(raw)
            order = parquet.read(export_footer.ORDER_COLUMNS, use_threads=False)
            return export_footer.read_identities(parquet.metadata.metadata, order, place)

    with file.reading(), file.stored.open(0) as raw:
        footer = opened(raw).metadata
    part = Part(place.shown, schema.remove_metadata(), footer.num_rows, read)
    metadata: Mapping[bytes, bytes] = footer.metadata or {}
    if export_footer.DESCRIPTION_KEY not in metadata:
        return part
    export, split = export_footer.read_description(metadata, place)
    if not set(export.own_columns) <= set(schema.names):  # another program has rewritten it
        return part
    return part._replace(split=split, export=export, identities=identities)


def part_of_table(table: pa.Table) -> Part:
    def read(names: list[str]) -> Batches:
        return iter(table.select(names).to_batches(BATCH_ROWS))

    return Part("the table", table.schema, len(table), read)


class TableSource(CodesSource):
    """Columns keep their types. Audio that a table embeds is left out, but for its path."""

    def __init__(self, name: str, parts: Sequence[Part], wanted: Sequence[str]) -> None:
        self.name, self._parts = name, parts
        self.count = sum(part.rows for part in parts)
        self.codes_columns = cells.choose_columns(wanted, parts[0].schema.names, parts[0].name)
        for part in parts:
            cells.choose_columns(self.codes_columns, part.schema.names, part.name)
        if self.codes_columns == [CODES]:
            self.export = _shared_export(parts)
        try:
            kept = [pa.schema(self._kept_fields(part.schema)) for part in parts]
            schema = pa.unify_schemas(kept, promote_options="permissive")
        except pa.ArrowException as error:
            raise CodeclabError(
                f"{name}: the files' columns disagree ({one_line(error)}); import them separately"
            ) from None
        fields = [f.with_type(pa.string()) if pa.types.is_null(f.type) else f for f in schema]
        self._split_column = None
        if len({part.split for part in parts}) > 1:
            names = (f"{'file_' * count}split" for count in itertools.count())
            self._split_column = next(name for name in names if name not in schema.names)
            fields.append(pa.field(self._split_column, pa.string()))
        self.schema = pa.schema(fields)

    def _kept_fields(self, schema: pa.Schema) -> Iterator[pa.Field]:
        for field in (field for field in schema if field.name not in self.codes_columns):
            kind = field.type
            if _is_embedded_audio(kind):
                if kind.get_field_index("path") >= 0:
                    yield pa.field(field.name, pa.string())
            elif column_types.holds_json(field) or columns.holds_codes(field):
                yield field
            elif not (field.name.casefold() in AUDIO_NAMES and _holds_samples(kind)):
                is_of_datasets = getattr(kind, "extension_name", "").startswith("datasets.")
                yield pa.field(field.name, kind.storage_type if is_of_datasets else kind)

    def batches(self) -> Iterator[Batch]:
        for part in self._parts:
            names = [n for n in part.schema.names if n in (*self.schema.names, *self.codes_columns)]
            identities = iter((self.export and part.identities()) or itertools.repeat(None))
            lines = itertools.count(1)
            for batch in _record_batches(part.read(names)):
                found = zip(self._cells(batch), lines, identities, strict=False)
                rows = [CodesRow(part.name, line, cell, known) for cell, line, known in found]
                arrays = [self._column(batch, field, part) for field in self.schema]
                yield Batch(rows, pa.Table.from_arrays(arrays, schema=self.schema))

    def _cells(self, batch: pa.RecordBatch) -> list[cells.Cell]:
        found = [cells.from_arrow(batch.column(name)) for name in self.codes_columns]
        return found[0] if len(found) == 1 else list(map(cells.to_cell, zip(*found, strict=True)))

    def _column(self, batch: pa.RecordBatch, field: pa.Field, part: Part) -> pa.Array:
        if field.name == self._split_column:
            return pa.array([part.split] * len(batch), pa.string())
        if field.name not in batch.schema.names:
            return pa.nulls(len(batch), field.type)
        column = batch.column(field.name)
        if _is_embedded_audio(part.schema.field(field.name).type):
            column = column.flatten()[column.type.get_field_index("path")]
        try:
            return column if column.type == field.type else column.cast(field.type)
        except pa.ArrowException as error:
            raise CodeclabError(
                f"{part.name}: its {field.name} does not fit that of the other files "
                f"({one_line(error):.80}); import them separately"
            ) from None


def _record_batches(batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        pieces = batch.to_batches() if isinstance(batch, pa.Table) else [batch]
        yield from filter(len, pieces)


def _shared_export(parts: Sequence[Part]) -> Description | None:
    if other := next((part for part in parts if part.export != parts[0].export), None):
        raise CodeclabError(
            f"{other.name}: is not of the same export as {parts[0].name}; import each by itself, "
            "and join the corpora with +"
        )
    return parts[0].export


def are_keys_of_audio(keys: Iterable[str]) -> bool:
    """As `datasets` stores audio: a record with a file's `bytes` or an `array` of samples."""
    names = set(keys)
    return bool(names & {"bytes", "array"} and names & {"path", "sampling_rate"})


def _is_embedded_audio(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and are_keys_of_audio(field.name for field in kind)


def _holds_samples(kind: pa.DataType) -> bool:
    if cells.is_list(kind):
        return not column_types.is_like_json(kind) or pa.types.is_primitive(kind.value_type)
    return kind in (pa.binary(), pa.large_binary())
