"""One Arrow type for each field of a source, such that every value comes back as it was."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from codeclab.corpus.format.names import CODE_COLUMNS
from codeclab.errors import CodeclabError
from codeclab.formats.arrays import is_json

CODES_TYPE = pa.list_(pa.field("element", pa.list_(pa.field("element", pa.int32()))))
_PLAIN = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_JSON = {b"codeclab": b"json"}  # marks a column of mixed or nested values, stored as JSON text
_MOST_COLUMNS = 1000


class ColumnSurvey:
    """Sees the rows batch by batch, and keeps only the kinds of value in each column."""

    def __init__(self, source: str, typed: Mapping[str, pa.DataType]) -> None:
        self._source, self._typed = source, typed
        self._kinds: dict[str, set[type]] = {}
        self._widest: dict[str, int] = {}

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        for name in {name: None for names in dict.fromkeys(map(tuple, rows)) for name in names}:
            kinds = self._kinds.setdefault(name, set())
            if len(self._kinds) > _MOST_COLUMNS or not _encodable(name):
                raise CodeclabError(
                    f"{self._source}: {name!r:.60} cannot be a column: a corpus has at most "
                    f"{_MOST_COLUMNS} columns, whose names must be valid text; give all rows the "
                    "same fields"
                )
            values = [value for row in rows if (value := row.get(name)) is not None]
            kinds |= set(map(type, values))
            if kinds == {str} and not _encodable("".join(values)):
                kinds.add(object)
            if int in kinds:
                sizes = (abs(value) for value in values if type(value) is int)
                self._widest[name] = max(self._widest.get(name, 0), max(sizes, default=0))

    def fields(self) -> list[pa.Field]:
        return [self._field(name, kinds) for name, kinds in self._kinds.items()]

    def _field(self, name: str, kinds: set[type]) -> pa.Field:
        if name in self._typed:
            return pa.field(name, self._typed[name])
        widest = self._widest.get(name, 0)
        if kinds == {int, float} and widest <= 2**53:
            kinds = {float}
        [kind, *others] = kinds or {str}
        if others or kind not in _PLAIN or widest >= 2**63:
            return pa.field(name, pa.string(), metadata=_JSON)
        return pa.field(name, _PLAIN[kind])


def fits(value: object, field: pa.Field) -> bool:
    """Whether a column that a survey has typed gives the value back as it is."""
    if value is None or _PLAIN.get(type(value)) == field.type:
        return True
    if holds_json(field):
        return is_json(value)
    if field.type in _PLAIN.values():
        return type(value) is int and field.type == pa.float64()
    try:
        pa.scalar(value, field.type)
    except (pa.ArrowException, TypeError):
        return False
    return True


def _encodable(text: str) -> bool:
    """False for a lone surrogate, as in a file name that is not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def to_json(value: Any) -> str:
    """With other scripts as they are, and only what UTF-8 cannot hold escaped."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def holds_json(field: pa.Field) -> bool:
    return field.metadata == _JSON


def holds_plain_values(field: pa.Field) -> bool:
    return field.type in _PLAIN.values() and not holds_json(field)


def holds_codes(field: pa.Field) -> bool:
    return field.name in CODE_COLUMNS and field.type == CODES_TYPE


def to_table(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    arrays = [_to_arrow([row.get(field.name) for row in rows], field) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def _to_arrow(values: Sequence[Any], field: pa.Field) -> pa.Array:
    if holds_codes(field):
        return _codes_to_arrow(values)
    if holds_json(field):
        values = [None if value is None else to_json(value) for value in values]
    return pa.array(values, field.type)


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


def _codes_to_arrow(clips: Sequence[np.ndarray]) -> pa.Array:
    if not clips:
        return pa.array([], CODES_TYPE)
    flat = np.concatenate([np.asarray(clip) for clip in clips], dtype=np.int32)
    ends = np.arange(0, flat.size + 1, flat.shape[1], dtype=np.int32)
    frames = pa.ListArray.from_arrays(ends, flat.ravel(), CODES_TYPE.value_type)
    return pa.ListArray.from_arrays(
        np.cumsum([0, *map(len, clips)], dtype=np.int32), frames, CODES_TYPE
    )


def codes_from_arrow(column: pa.ChunkedArray) -> list[np.ndarray]:
    """Each row's [frames, codebooks], as views of one array."""
    if not len(column):
        return []
    clips = column.combine_chunks()
    frames = clips.flatten()
    codes = frames.flatten().to_numpy().reshape(len(frames), -1)
    return np.split(codes, np.cumsum(clips.value_lengths().to_numpy()))[:-1]
