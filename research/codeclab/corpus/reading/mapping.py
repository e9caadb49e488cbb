"""The rows that `filter` and `map` give to a user's function, and what that function changed."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from codeclab.checks import brief
from codeclab.corpus.format import column_types, columns
from codeclab.corpus.format.own_columns import OWN_COLUMNS
from codeclab.errors import CodeclabError
from codeclab.formats.arrays import plain


class LazyRow(MutableMapping[str, Any]):
    """It gives copies, which may be edited, and calls `whole` for the codes when they are needed.

    A deleted column becomes None.
    """

    def __init__(
        self, names: Sequence[str], fields: dict[str, Any], whole: Callable[[], Mapping[str, Any]]
    ) -> None:
        self._names, self._fields, self._whole = names, fields, whole
        self.given: dict[str, Any] = {}  # what the function has seen or set
        self.assigned: dict[str, Any] = {}  # what it has set or deleted

    def stored(self, name: str) -> Any:
        if name in self._names and name not in self._fields:
            self._fields[name] = self._whole()[name]
        return self._fields[name]

    def is_unchanged(self, name: str, value: object) -> bool:
        """Whether the function gives back what it was given, unedited."""
        if name not in self._names or name not in self.given or value is not self.given[name]:
            return False
        if isinstance(value, np.ndarray):
            return np.array_equal(value, self.stored(name))
        # By their text, since True equals 1 and NaN equals nothing.
        return value is self.stored(name) or repr(value) == repr(self.stored(name))

    def __getitem__(self, name: str) -> Any:
        if name not in self.given:
            self.given[name] = own_copy(self.stored(name))
        return self.given[name]

    def __setitem__(self, name: str, value: object) -> None:
        self.given[name] = self.assigned[name] = value

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = None

    def clear(self) -> None:
        # The inherited one would never end, since a deleted column is still there.
        self.update({name: None for name in self if name not in OWN_COLUMNS})

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self.given

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._names, *self.given]))

    def __len__(self) -> int:
        return len({*self._names, *self.given})

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}


def changes(
    row: LazyRow, values: object, transcripts: set[str | None], of_codes: Collection[str]
) -> dict[str, object]:
    """What a function of `map` has changed.

    `transcripts` are the columns that `text` repeats. Those `of_codes` cannot be changed.
    """
    if not isinstance(values, Mapping):
        raise CodeclabError(f"map: the function gave {brief(values)}; return a dict")
    changed = {}
    for name, value in (row.given if values is row else {**row.assigned, **values}).items():
        if row.is_unchanged(name, value):
            continue
        if name in OWN_COLUMNS or name in of_codes or not isinstance(name, str):
            raise CodeclabError(
                f"map: cannot set {brief(name)} to {brief(value)}; give text, numbers, lists or "
                "dicts, for columns other than the codes and their measures"
            )
        try:
            changed[name] = plain(value)
        except CodeclabError as error:
            raise CodeclabError(f"map: its {name} {error}") from None
    for name in transcripts.intersection(changed) if "text" not in changed else ():
        if name and row.stored("text") == row.stored(name):
            changed["text"] = changed[name]
    return changed


def own_copy(value: object) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return copy.deepcopy(value) if isinstance(value, list | dict) else value


def with_one_type(name: str, values: np.ndarray, where: str) -> np.ndarray:
    """A column's values as they would come back from a file."""
    field = column_types.finished(column_types.field_for(name, values.tolist()), where)
    return np.fromiter(columns.as_stored(values.tolist(), field), object, len(values))
