"""Another tokenizer's codes as a column of a view."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa


class HasCodes(Protocol):
    """What this file needs of a corpus, which imports it."""

    def __getitem__(self, index: int, /) -> dict[str, Any]: ...
    def select(self, indices: np.ndarray, /) -> "HasCodes": ...
    def column(self, name: str, /) -> list[Any]: ...
    @property
    def digest(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class AddedCodes:
    """A view's column whose codes stay in the corpora that they come from."""

    field: pa.Field  # whose metadata says what made the codes
    homes: Sequence[tuple[HasCodes, str]]  # each a corpus, and its column that has the codes
    places: np.ndarray  # [the view's rows, 2]: which of the homes, and which row there

    @classmethod
    def of(cls, field: pa.Field, corpus: HasCodes, column: str, rows: np.ndarray) -> "AddedCodes":
        return cls(field, [(corpus, column)], np.stack([np.zeros_like(rows), rows], axis=1))

    def take(self, rows: np.ndarray) -> "AddedCodes":
        return dataclasses.replace(self, places=self.places[rows])

    def followed_by(self, other: "AddedCodes") -> "AddedCodes":
        places = np.concatenate([self.places, other.places + np.array([len(self.homes), 0])])
        return AddedCodes(self.field, [*self.homes, *other.homes], places)

    def codes_of(self, row: int) -> np.ndarray:
        home, number = self.places[row].tolist()
        corpus, column = self.homes[home]
        codes: np.ndarray = corpus[number][column]
        return codes

    def values(self) -> list[np.ndarray]:
        found: dict[int, np.ndarray] = {}
        for home, (corpus, column) in enumerate(self.homes):
            rows = np.flatnonzero(self.places[:, 0] == home)
            codes = corpus.select(self.places[rows, 1]).column(column)
            found.update(zip(rows.tolist(), codes, strict=True))
        return [found[row] for row in range(len(self.places))]

    def identity(self) -> tuple[object, ...]:
        """Changes whenever a row's codes do."""
        return [(corpus.digest, name) for corpus, name in self.homes], self.places.tobytes()
