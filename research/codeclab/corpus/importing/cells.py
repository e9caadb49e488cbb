"""One row's codes as a source holds them, turned into NumPy arrays. This knows no model."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from codeclab.checks import brief
from codeclab.corpus.format.own_columns import CODES
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.arrays import as_array
from codeclab.formats.codes import Codes

# An array of any shape; arrays of different lengths, such as SNAC's levels; or why it has none.
Cell = np.ndarray | list[np.ndarray] | CodeclabError
T = TypeVar("T")

# Plain `tokens` and `input_ids` are as often those of the text.
_USUAL_NAME = re.compile(r"(.*[_ ])?codes|(.*_)?(audio|speech|acoustic)[_ ]?tokens?|codec", re.I)


def choose_columns(wanted: Sequence[str], names: Sequence[str], source: object) -> list[str]:
    """The columns of codes among `names`: those `wanted`, or else the one with a usual name."""
    listed = ", ".join(map(str, names))[:500]
    if missing := [name for name in wanted if name not in names]:
        raise CodeclabError(f"{source}: has no column {missing[0]!r}; choose from {listed}")
    if len(set(wanted)) < len(wanted):
        raise CodeclabError(f"{source}: codes_column names a column twice; give each once")
    usual = [name for name in names if _USUAL_NAME.fullmatch(str(name).strip())]
    if chosen := list(wanted) or ([CODES] if CODES in names else usual * (len(usual) == 1)):
        return chosen
    raise CodeclabError(
        f"{source}: its names do not say which of {listed} has the codes; give codes_column "
        "(--codes-column), or several for levels or codebooks that lie apart"
    )


def to_cell(value: object) -> Cell:
    """A copy of arrays, tensors, nested lists or their JSON text, or of a record of those."""
    with unless_bad_input() as caught:
        return _numbers(value)
    assert caught.error is not None
    return caught.error


def _numbers(value: object) -> np.ndarray | list[np.ndarray]:
    if isinstance(value, CodeclabError):
        raise value
    if isinstance(value, Codes):
        return value.copy()
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise _no_codes(value) from None
    if isinstance(value, Mapping):
        return _of_record(value)
    if hasattr(value, "__array__"):
        array = as_array(value)
        if array.dtype != object and array.ndim:
            return array.copy()
        value = array.tolist()  # pandas gives a Parquet cell as an array of arrays
    if not isinstance(value, list | tuple):
        raise _no_codes(value)
    if not value or isinstance(value[0], int | float | np.number):
        return _flat(value)
    if isinstance(value[0], list):
        try:
            return _flat(value)  # the usual, quick case
        except CodeclabError:
            pass
    parts = [_numbers(part) for part in value]
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) < len(parts):
        if len(parts) > 1:
            raise _no_codes(value)
        return parts[0]  # levels, under a leading axis of one
    return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays


def _of_record(record: Mapping[object, object]) -> np.ndarray | list[np.ndarray]:
    """A field for each codebook or level. Writers sort fields, so their order proves nothing."""
    names = list(record)
    parts = [re.split(r"([0-9]{1,9})", str(name)) for name in names]
    numbers = {name: list(map(int, part[1::2])) for name, part in zip(names, parts, strict=True)}
    if all(part[::2] == parts[0][::2] for part in parts):  # alike but for their numbers
        return _numbers([record[name] for name in sorted(names, key=numbers.__getitem__)])
    found = _numbers(list(record.values()))
    if isinstance(found, list) or not found.size:  # levels, whose lengths will confirm the order
        return found
    raise CodeclabError(
        f"its codes are a record of {brief(names)}, which does not say which codebook comes first; "
        "give each a column, and name those in order (--codes-column)"
    )


def _flat(values: Sequence[object]) -> np.ndarray:
    try:
        array = np.array(values)
    except ValueError:
        raise _no_codes(values) from None
    if array.dtype.kind not in "iuf":
        raise _no_codes(values)
    return array


def _no_codes(value: object) -> CodeclabError:
    return CodeclabError(f"its codes are {brief(value)}; give lists or an array of whole numbers")


def from_arrow(column: pa.Array) -> list[Cell]:
    """Each row's cell. Lists of numbers become views of one array, with no Python numbers."""
    if isinstance(column.type, pa.FixedShapeTensorType) and not column.null_count:
        return list(column.to_numpy_ndarray())
    values = column = column.storage if isinstance(column, pa.ExtensionArray) else column
    lengths = []  # of the lists at each depth
    while is_list(values.type) and not values.null_count:
        lengths.append(pc.list_value_length(values).to_numpy())
        values = values.flatten()
    is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    if values.null_count or not is_numeric or not lengths:
        return [to_cell(value) for value in column.to_pylist()]

    flat, shapes = values.to_numpy(), _shapes(lengths)
    if shapes is None:
        nested = _divided(flat, lengths[-1])
        for counts in reversed(lengths[:-1]):
            nested = _divided(nested, counts)
        return [to_cell(value) for value in nested]
    rows = _divided(flat, shapes.prod(axis=1))
    return [row.reshape(shape) for row, shape in zip(rows, shapes.tolist(), strict=True)]


def _shapes(lengths: Sequence[np.ndarray]) -> np.ndarray | None:
    """Each row's shape, [rows, axes]. None if the lists of some row differ in length."""
    axes = [lengths[0].astype(np.int64)]
    lists_in_row = axes[0]
    for inner in lengths[1:]:
        first_list = np.cumsum(lists_in_row) - lists_in_row
        size = np.where(lists_in_row > 0, np.append(inner, 0)[first_list], 0)
        if (inner != size.repeat(lists_in_row)).any():
            return None
        axes.append(size)
        lists_in_row = lists_in_row * size
    return np.stack(axes, axis=1)


def _divided(values: np.ndarray | list[T], counts: np.ndarray) -> list:
    ends = [0, *np.cumsum(counts).tolist()]
    return [values[start:stop] for start, stop in itertools.pairwise(ends)]


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
