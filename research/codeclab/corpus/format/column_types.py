"""One Arrow type for each column, worked out from its values.

Lists and records become Arrow lists and structs. A record's missing keys come back as None, and
whole numbers among fractions as floats. A column with no such type, as when it mixes text and
numbers, is stored as JSON text.
"""

import datetime
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from codeclab.corpus.format import own_columns
from codeclab.errors import CodeclabError
from codeclab.formats.arrays import is_json

CODES_TYPE = pa.list_(pa.field("element", pa.list_(pa.field("element", pa.int32()))))
PLAIN_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}

# Marks in a field's metadata. Only the first is stored.
_JSON = {b"codeclab": b"json"}
_LONG = {b"codeclab": b"long"}  # has whole numbers that a float would round
_ONLY_NAN = {b"codeclab": b"nan"}  # which pandas leaves for a missing value of any type
_UNSTORABLE = {b"codeclab": b"unstorable"}  # has no one Arrow type, and JSON cannot hold it

_MOST_COLUMNS = 1000
_MOST_KEYS = 200  # a dict with more is a table by key, and no record
_DEEPEST = 16  # levels of lists and records; Arrow's own limit is 64


class ColumnSurvey:
    """Sees a source's rows batch by batch, and keeps only the type that each column needs."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._fields: dict[str, pa.Field] = {}

    def add(self, rows: Sequence[Mapping[str, Any]]) -> None:
        for name in column_names(rows):
            self.add_column(name, [row.get(name) for row in rows])

    def add_column(self, name: str, values: Sequence[object]) -> None:
        if name not in self._fields and (len(self._fields) >= _MOST_COLUMNS or not is_utf8(name)):
            raise CodeclabError(
                f"{self._source}: {name!r:.60} cannot be a column: a corpus has at most "
                f"{_MOST_COLUMNS} columns, whose names must be valid text; give all rows the "
                "same fields"
            )
        needed = field_for(name, values)
        self._fields[name] = merged(self._fields[name], needed) if name in self._fields else needed

    def fields(self, typed: Mapping[str, pa.DataType] | None = None) -> list[pa.Field]:
        """The columns so far. Those in `typed` have the type that the source itself gives them."""
        typed = typed or {}
        return [
            pa.field(name, typed[name]) if name in typed else finished(field, self._source)
            for name, field in self._fields.items()
        ]


def own_field(name: str) -> pa.Field:
    kind = own_columns.TABLE[name].type
    return pa.field(name, CODES_TYPE if kind == "codes" else pa.type_for_alias(kind))


def column_names(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Every key of the rows, in the order of first appearance."""
    return list(dict.fromkeys(itertools.chain.from_iterable(dict.fromkeys(map(tuple, rows)))))


def json_field(name: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata=_JSON)


def holds_json(field: pa.Field) -> bool:
    return field.metadata == _JSON


def is_nan(value: object) -> bool:
    return isinstance(value, float) and value != value


def field_for(name: str, values: Sequence[Any], depth: int = 0) -> pa.Field:
    """The narrowest field that holds the values. `merged` takes it, and `finished` stores it."""
    values = [value for value in values if value is not None]
    kinds = set(map(type, values))
    if float in kinds and depth == 0:
        known = [value for value in values if not is_nan(value)]
        if not known:
            return pa.field(name, pa.float64(), metadata=_ONLY_NAN)
        if not kinds <= {int, float}:
            values, kinds = known, set(map(type, known))
    field = _typed_field(name, values, kinds, depth) if depth <= _DEEPEST else None
    if field is not None:
        return field
    return pa.field(name, pa.string(), metadata=_JSON if is_json(values) else _UNSTORABLE)


def _typed_field(name: str, values: list[Any], kinds: set[type], depth: int) -> pa.Field | None:
    """None if the values have no one Arrow type."""
    if not kinds:
        return pa.field(name, pa.null())
    if kinds == {str}:
        return pa.field(name, pa.string()) if is_utf8("".join(values)) else None
    if kinds <= {int, float}:
        return _number_field(name, values, kinds)
    if kinds <= {list, tuple}:
        item = field_for("item", list(itertools.chain.from_iterable(values)), depth + 1)
        return None if _is_untyped(item) else pa.field(name, pa.list_(item))
    if kinds == {dict}:
        keys = column_names(values)
        if len(keys) > _MOST_KEYS or not all(type(key) is str and is_utf8(key) for key in keys):
            return None
        members = [field_for(key, [value.get(key) for value in values], depth + 1) for key in keys]
        return None if any(map(_is_untyped, members)) else pa.field(name, pa.struct(members))
    if all(issubclass(kind, datetime.datetime | datetime.timedelta) for kind in kinds):
        return _time_field(name, values)
    if len(kinds) > 1:
        return None
    try:  # bools, dates, bytes and the like
        return pa.field(name, pa.array(values).type)
    except (pa.ArrowException, TypeError, OverflowError):
        return None


def _time_field(name: str, values: list[Any]) -> pa.Field | None:
    """Arrow alone would drop pandas's nanoseconds, and take a time with no zone for UTC."""
    kinds = {(isinstance(v, datetime.datetime), getattr(v, "tzinfo", None) is None) for v in values}
    if len(kinds) > 1:
        return None
    kind = pa.array(values).type
    if any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in values):
        kind = pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")
    return pa.field(name, kind)


def _number_field(name: str, values: list[Any], kinds: set[type]) -> pa.Field | None:
    whole = [value for value in values if type(value) is int] if int in kinds else []
    largest = max(map(abs, whole), default=0)
    if float in kinds:
        return pa.field(name, pa.float64()) if largest <= 2**53 else None
    if largest >= 2**63:
        return None
    return pa.field(name, pa.int64(), metadata=_LONG if largest > 2**53 else None)


def merged(a: pa.Field, b: pa.Field) -> pa.Field:
    """The narrowest field that holds the values of both."""
    if (field := _merged_type(a, b)) is not None:
        return field
    can_be_json = _fits_json(a) and _fits_json(b)
    return pa.field(a.name, pa.string(), metadata=_JSON if can_be_json else _UNSTORABLE)


def _merged_type(a: pa.Field, b: pa.Field) -> pa.Field | None:
    if a.equals(b, check_metadata=True) or pa.types.is_null(b.type):
        return a
    if pa.types.is_null(a.type):
        return b.with_name(a.name)
    if _ONLY_NAN in (a.metadata, b.metadata):
        other = b if a.metadata == _ONLY_NAN else a
        if other.metadata != _LONG:
            return pa.field(a.name, pa.float64()) if pa.types.is_integer(other.type) else other
    if _is_untyped(a) or _is_untyped(b):
        return None
    if _is_list(a.type) and _is_list(b.type):
        item = _merged_type(a.type.value_field, b.type.value_field)
        return None if item is None else pa.field(a.name, pa.list_(item))
    if pa.types.is_struct(a.type) and pa.types.is_struct(b.type):
        members = {member.name: member for member in a.type}
        for member in b.type:
            members[member.name] = _merged_type(members.get(member.name, member), member)
        is_record = len(members) <= _MOST_KEYS and all(m is not None for m in members.values())
        return pa.field(a.name, pa.struct(members.values())) if is_record else None
    if _LONG in (a.metadata, b.metadata):
        are_whole = pa.types.is_integer(a.type) and pa.types.is_integer(b.type)
        return pa.field(a.name, pa.int64(), metadata=_LONG) if are_whole else None
    if pa.types.is_binary(a.type) != pa.types.is_binary(b.type):  # Arrow would make text bytes
        return None
    try:
        schemas = [pa.schema({a.name: _values_type(field.type)}) for field in (a, b)]
        return pa.unify_schemas(schemas, promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def finished(field: pa.Field, source: object) -> pa.Field:
    """The field as it is stored.

    Raises:
        CodeclabError: If neither Arrow nor JSON can hold its values.
    """
    kind = None if holds_json(field) else _without_marks(field.type)
    if field.metadata == _UNSTORABLE or (kind is None and not is_like_json(field.type)):
        raise CodeclabError(
            f"{source}: its {field.name} cannot be stored, since its values have no one type; "
            "remove that column, or give it one type in all rows"
        )
    if pa.types.is_null(field.type):
        return pa.field(field.name, pa.string())
    if kind is None:
        return pa.field(field.name, pa.string(), metadata=_JSON)
    return pa.field(field.name, kind)


def _without_marks(kind: pa.DataType) -> pa.DataType | None:
    """None if it has a record with no keys, which Parquet cannot store."""
    if pa.types.is_list(kind):
        item = _without_marks(kind.value_type)
        return None if item is None else pa.list_(pa.field(kind.value_field.name, item))
    if pa.types.is_struct(kind):
        members = {member.name: _without_marks(member.type) for member in kind}
        is_whole = members and all(member is not None for member in members.values())
        return pa.struct(members.items()) if is_whole else None
    return kind


def needed_fields(rows: Sequence[Mapping[str, Any]], planned: pa.Schema) -> pa.Schema:
    """The fields that prepared rows need, which are the `planned` ones wherever those serve.

    Cutting and transforms add columns and change types, which no listing can foresee. A column
    that is None in all these rows is left out, since it needs nothing.
    """
    needed = []
    for name in column_names(rows):
        values = [value for row in rows if (value := row.get(name)) is not None]
        if not values or name in own_columns.OWN_COLUMNS:
            continue
        field = field_for(name, values)
        if name in planned.names:
            widened = _merged_type(planned.field(name), field)
            if _gives_back(planned.field(name), values):
                field = planned.field(name)
            elif widened is not None:
                field = widened
        needed.append(field)
    return pa.schema(needed)


def settled(planned: pa.Schema, needed: Iterable[pa.Schema], source: object) -> pa.Schema:
    """The schema that holds what every one of `needed` does, in the order of `planned`."""
    found: dict[str, pa.Field] = {}
    for field in itertools.chain.from_iterable(needed):
        found[field.name] = merged(found[field.name], field) if field.name in found else field
    fields = {field.name: field for field in planned}
    for name, field in found.items():
        if name not in fields or not field.equals(fields[name], check_metadata=True):
            fields[name] = finished(field, source)
    return pa.schema(fields.values())


def _gives_back(field: pa.Field, values: list[Any]) -> bool:
    if holds_json(field):
        return is_json(values)
    if any(isinstance(value, bool) for value in values) != pa.types.is_boolean(field.type):
        return False  # True equals 1
    try:
        return bool(pa.array(values, field.type).to_pylist() == values)
    except (pa.ArrowException, TypeError, OverflowError, ValueError):
        return False


def _is_untyped(field: pa.Field) -> bool:
    return field.metadata in (_JSON, _UNSTORABLE)


def _is_list(kind: pa.DataType) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests)


def _values_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_like_json(kind: pa.DataType) -> bool:
    """Whether its values are text, numbers and bools, or lists and records of those."""
    if _is_list(kind):
        return is_like_json(kind.value_type)
    if pa.types.is_struct(kind):
        return all(is_like_json(member.type) for member in kind)
    kind, types = _values_type(kind), pa.types
    tests = types.is_null, types.is_boolean, types.is_integer, types.is_string
    return any(test(kind) for test in (*tests, types.is_large_string, types.is_floating))


def _fits_json(field: pa.Field) -> bool:
    return field.metadata != _UNSTORABLE and is_like_json(field.type)


def is_utf8(text: str) -> bool:
    """False for a lone surrogate, as in a file name that is not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
