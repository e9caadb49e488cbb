"""Sources of codes whose rows come as Python values: manifests, array files and rows in memory."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from codeclab.checks import brief
from codeclab.corpus.format import columns
from codeclab.corpus.format.column_types import ColumnSurvey
from codeclab.corpus.importing import array_files, cells
from codeclab.corpus.importing.base import BATCH_ROWS, Batch, CodesRow, CodesSource
from codeclab.corpus.importing.tables import AUDIO_NAMES, are_keys_of_audio
from codeclab.corpus.inputs.row_spool import RowSpool
from codeclab.display import bars
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.arrays import plain
from codeclab.sources import text
from codeclab.sources.manifests.json_rows import JsonManifest
from codeclab.sources.manifests.table_header import HEADER_WITHIN
from codeclab.sources.manifests.tables import TableManifest
from codeclab.sources.options import SourceOptions
from codeclab.sources.rows import Row
from codeclab.storage.locations import Location

IN_MEMORY = "the rows in memory"


class SpooledSource(CodesSource):
    """Reads its rows once into a temporary file, since a column's type depends on every row."""

    def __init__(self, name: str, rows: Iterator[Row], unit: str, show_progress: bool) -> None:
        """Each of the `rows` has its cell of codes as its `stamp`."""
        self.name, self.unit, self.count = name, unit, 0
        self._spool, survey = RowSpool(), ColumnSurvey(name)
        with bars.Bar(show_progress, desc="reading", unit=" rows") as bar:
            while batch := list(itertools.islice(rows, BATCH_ROWS)):
                survey.add([row.fields for row in batch])
                self._spool.add(batch)
                self.count += len(batch)
                bar.update(len(batch))
        self.schema = pa.schema(survey.fields())

    def batches(self) -> Iterator[Batch]:
        for start in range(0, self.count, BATCH_ROWS):
            rows = list(self._spool.rows(range(start, start + BATCH_ROWS)))
            fields = columns.to_table([row.fields for row in rows], self.schema)
            yield Batch([CodesRow(row.file, row.line, row.stamp) for row in rows], fields)


def manifest_rows(file: Location, wanted: Sequence[str]) -> tuple[Iterator[Row], str]:
    """The rows of JSON Lines, JSON or CSV with all their fields, and what their numbers count."""
    first, _ = text.first_lines(file, None)
    if first.startswith(("{", "[")):
        manifest = JsonManifest(file, SourceOptions())
        return manifest.rows(), manifest.unit
    # The reader finds the header by the audio column, for which the codes stand in.
    options = SourceOptions(audio_column=_codes_in_header(file, wanted))
    return TableManifest(file, options).rows(), "line"


def _codes_in_header(file: Location, wanted: Sequence[str]) -> str:
    """A title may stand above the header."""
    errors: list[CodeclabError | None] = []
    for line in filter(str.strip, itertools.islice(text.lines(file, None), HEADER_WITHIN)):
        names = [name.strip().strip('"') for name in re.split(r"[,;\t|]", line)]
        with unless_bad_input() as caught:
            return cells.choose_columns(wanted, names, file)[0]
        errors.append(caught.error)
    raise next(filter(None, errors), CodeclabError(f"{file}: has no rows; check the source"))


def memory_rows(given: Iterable[object]) -> Iterator[Row]:
    """A row is a dict of fields, or the codes alone."""
    for number, row in enumerate(given, 1):
        fields = dict(row) if isinstance(row, Mapping) else {"codes": row}
        if not all(isinstance(name, str) for name in fields):
            raise CodeclabError(
                f"{IN_MEMORY}, row {number}: is {brief(row)}; give a dict with named fields, such "
                "as {'codes': array, 'text': 'Hello.'}"
            )
        yield Row(IN_MEMORY, number, fields)


def with_cells(rows: Iterator[Row], wanted: Sequence[str], folder: Path) -> Iterator[Row]:
    """Move each row's codes to its `stamp`. A cell may name a file, from `folder` on."""
    chosen: list[str] = []
    for row in rows:
        if row.fault:
            yield row._replace(stamp=CodeclabError(row.fault))
            continue
        chosen = chosen or cells.choose_columns(wanted, list(row.fields), row.file)
        values = [_read_if_path(row.fields.get(name), folder) for name in chosen]
        fields = {
            name: _without_audio(name, value)
            for name, value in row.fields.items()
            if name not in chosen
        }
        cell = cells.to_cell(values[0] if len(values) == 1 else values)
        yield row._replace(fields=fields, stamp=cell)


def _read_if_path(value: object, folder: Path) -> object:
    if not (isinstance(value, str | Path) and array_files.is_array_file(str(value))):
        return value
    with unless_bad_input() as caught:
        return array_files.read_file(folder / Path(value).expanduser())[0]
    return caught.error


def _without_audio(name: str, value: object) -> object:
    """Of audio that a row holds, only the path is kept."""
    if isinstance(value, Mapping) and are_keys_of_audio(value):
        return plain(value.get("path"))
    is_samples = isinstance(value, bytes | list) or getattr(value, "ndim", 0) > 0
    return None if is_samples and name.casefold() in AUDIO_NAMES else plain(value)
