"""What every source of codes gives: batches of rows, in a fixed order and as often as asked."""

import abc
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from codeclab.corpus.format.export_footer import Description, RowIdentity
from codeclab.corpus.importing.cells import Cell

BATCH_ROWS = 256


class CodesRow(NamedTuple):
    file: str
    line: int  # there, or the row's number from 1; 0 if the file is the row
    cell: Cell
    identity: RowIdentity | None = None  # known for the rows of our own exports


class Batch(NamedTuple):
    rows: list[CodesRow]
    fields: pa.Table  # every column but the codes


class CodesSource(abc.ABC):
    """Opening one finds its columns and counts its rows."""

    name: str
    unit = "row"  # what `CodesRow.line` counts
    count: int
    schema: pa.Schema  # of a batch's `fields`
    export: Description | None = None  # if codeclab exported it

    @abc.abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Every row, in bounded memory."""

    def where(self, row: CodesRow) -> str:
        return f"{row.file}, {self.unit} {row.line}" if row.line else row.file


def regrouped(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same rows in batches of `size`, and then the rest."""
    rows: list[CodesRow] = []
    tables: list[pa.Table] = []
    for batch in batches:
        rows += batch.rows
        tables.append(batch.fields)
        while len(rows) >= size:
            fields = pa.concat_tables(tables)
            yield Batch(rows[:size], fields.slice(0, size))
            rows, tables = rows[size:], [fields.slice(size)]
    if rows:
        yield Batch(rows, pa.concat_tables(tables))
