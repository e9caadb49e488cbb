"""Rows to Arrow tables and back."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from codeclab.corpus.format.column_types import CODES_TYPE, holds_json, is_nan
from codeclab.corpus.format.own_columns import CODE_COLUMNS, SAMPLES
from codeclab.formats.provenance import Provenance

# In the metadata of a field that has another tokenizer's codes; see `Corpus.add_codes`.
_ADDED_KEY = b"codeclab.codes"


class Maker(NamedTuple):
    """What made a column of codes."""

    provenance: Provenance
    num_codebooks: int
    samples_column: str = SAMPLES  # has each row's length at that model's rate


def schema_to_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def described(schema: pa.Schema) -> list[tuple[str, str, object]]:
    """All that matters of each field, in a form that can be compared and hashed."""
    return [(field.name, str(field.type), field.metadata or None) for field in schema]


def to_json(value: Any) -> str:
    """With other scripts as they are, and only what UTF-8 cannot hold escaped."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def holds_codes(field: pa.Field) -> bool:
    is_ours = field.name in CODE_COLUMNS or _ADDED_KEY in (field.metadata or ())
    return is_ours and field.type == CODES_TYPE


def added_field(name: str, maker: Maker) -> pa.Field:
    """The field for another tokenizer's codes, which says what made them."""
    stored = maker._asdict() | {"provenance": maker.provenance.to_json()}
    return pa.field(name, CODES_TYPE, metadata={_ADDED_KEY: json.dumps(stored)})


def maker_of(field: pa.Field, provenance: Provenance, num_codebooks: int) -> Maker:
    """For a field that `holds_codes`, in a corpus whose own codes are as given."""
    if _ADDED_KEY not in (field.metadata or ()):
        return Maker(provenance, num_codebooks)
    stored = json.loads(field.metadata[_ADDED_KEY])
    return Maker(**stored | {"provenance": Provenance.from_json(stored["provenance"])})


def to_table(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    arrays = [_to_arrow([row.get(field.name) for row in rows], field) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def _to_arrow(values: Sequence[Any], field: pa.Field) -> pa.Array:
    if holds_codes(field):
        return codes_to_arrow(values)
    if not pa.types.is_floating(field.type):
        values = [None if is_nan(value) else value for value in values]
    if holds_json(field):
        values = [None if value is None else to_json(value) for value in values]
    if isinstance(field.type, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(field.type, pa.array(values, field.type.storage_type))
    return pa.array(values, field.type)


def as_stored(values: Sequence[Any], field: pa.Field) -> list[Any]:
    """The values as they come back from a column of that type."""
    return _from_arrow(pa.chunked_array([_to_arrow(values, field)]), field)


def to_columns(table: pa.Table) -> dict[str, list[Any]]:
    return {field.name: _from_arrow(table[field.name], field) for field in table.schema}


def to_rows(by_name: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(by_name, row, strict=True)) for row in zip(*by_name.values(), strict=True)]


def _from_arrow(column: pa.ChunkedArray, field: pa.Field) -> list[Any]:
    if holds_codes(field):
        return codes_from_arrow(column)
    values = column.to_pylist()
    if holds_json(field):
        return [None if text is None else json.loads(text) for text in values]
    return values


def codes_to_arrow(clips: Sequence[np.ndarray]) -> pa.Array:
    if not clips:
        return pa.array([], CODES_TYPE)
    filled = [np.asarray(clip) for clip in clips if len(clip)] or [np.zeros((0, 1), np.int32)]
    flat = np.concatenate(filled, dtype=np.int32)
    ends = np.arange(0, flat.size + 1, flat.shape[1], dtype=np.int32)
    frames = pa.ListArray.from_arrays(ends, flat.ravel(), CODES_TYPE.value_type)
    return pa.ListArray.from_arrays(
        np.cumsum([0, *map(len, clips)], dtype=np.int32), frames, CODES_TYPE
    )


def codes_from_arrow(column: pa.ChunkedArray) -> list[np.ndarray]:
    """Each row's [frames, codebooks], as views of one array. With no frame at all, [0, 0]."""
    if not len(column):
        return []
    clips = column.combine_chunks()
    frames = clips.flatten()
    codes = frames.flatten().to_numpy().reshape(len(frames), -1 if len(frames) else 0)
    return np.split(codes, np.cumsum(clips.value_lengths().to_numpy()))[:-1]
