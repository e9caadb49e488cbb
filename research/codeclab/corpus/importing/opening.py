"""Finding out which kind of source of codes a user has given, and opening it."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from codeclab.checks import brief
from codeclab.corpus.format.layout import PLAN_FILE
from codeclab.corpus.importing import array_files, python_rows, tables
from codeclab.corpus.importing.base import BATCH_ROWS, CodesSource
from codeclab.corpus.importing.python_rows import IN_MEMORY, SpooledSource
from codeclab.corpus.importing.tables import Part, TableSource
from codeclab.errors import CodeclabError, warn
from codeclab.sources.memory import undecoded
from codeclab.storage.locations import Location

_TABLES = (".parquet", ".arrow")
_MANIFESTS = (".jsonl", ".csv", ".tsv")


def open_codes(source: Any, wanted: Sequence[str], show_progress: bool) -> CodesSource:
    """`wanted` are the columns of codes that the user named."""
    if isinstance(source, str | os.PathLike):
        return _open_path(Location.of(source), wanted, show_progress)
    if isinstance(source, pa.Table):
        return TableSource("the table", [tables.part_of_table(source)], wanted)
    if all(hasattr(source, name) for name in ("with_format", "features", "__len__")):
        return TableSource("the data set", [_part_of_dataset(source)], wanted)
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        frame = source.reset_index() if any(source.index.names) else source
        values = frame.itertuples(index=False, name=None)
        source = (dict(zip(frame.columns, row, strict=True)) for row in values)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise CodeclabError(
            f"source: is {brief(source)}; give a path, a list of rows, or one split of a data set"
        )
    rows = python_rows.with_cells(python_rows.memory_rows(undecoded(source)[0]), wanted, Path())
    return SpooledSource(IN_MEMORY, rows, "row", show_progress)


def _part_of_dataset(dataset: Any) -> Part:
    """`datasets` is no dependency, so its class cannot be named."""

    def read(names: list[str]) -> tables.Batches:
        return iter(dataset.select_columns(names).with_format("arrow").iter(BATCH_ROWS))

    return Part("the data set", dataset.features.arrow_schema, len(dataset), read)


def _open_path(place: Location, wanted: Sequence[str], show_progress: bool) -> CodesSource:
    is_file, is_folder = place.is_file(), place.is_dir()
    if is_file and not place.name.lower().endswith((*_TABLES, *array_files.SUFFIXES)):
        rows, unit = python_rows.manifest_rows(place, wanted)
        rows = python_rows.with_cells(rows, wanted, Path(place.parent.path))
        return SpooledSource(place.shown, rows, unit, show_progress)
    if is_folder and (place / PLAN_FILE).is_file():
        raise CodeclabError(f"{place}: is a corpus already; use it as it is, with open_corpus")
    if is_folder:
        files = [prefix + name for prefix, sizes in place.walk() for name in sizes]
        folder = place
    else:
        folder, files = _below_one_folder([place] if is_file else place.glob(), place)

    # `datasets` keeps the results of `map` beside its data, as cache-*.arrow.
    of_tables = [n for n in files if n.lower().endswith(_TABLES) and "/cache-" not in f"/{n}"]
    of_arrays = list(filter(array_files.is_array_file, files))
    if of_tables and of_arrays:
        raise CodeclabError(
            f"{place}: has both tables, such as {of_tables[0]}, and arrays, such as "
            f"{of_arrays[0]}; give a subfolder, or a quoted pattern such as '*.parquet'"
        )
    if of_tables:
        parts = tables.parts_of_files([folder / name for name in of_tables])
        return TableSource(place.shown, parts, wanted)
    manifest = next((name for name in files if name.lower().endswith(_MANIFESTS)), None)
    if not of_arrays:
        cure = f"give its manifest, such as {folder / manifest}" if manifest else "check the path"
        raise CodeclabError(f"{place}: has no .parquet, .arrow, .npy, .npz or .pt files; {cure}")
    if not place.local:
        raise CodeclabError(f"{place}: array files are read from a disk; copy them to one first")
    if manifest:
        warn(
            f"{folder / manifest}: is not read. To keep its columns, import that file, with a "
            "column that names each row's file of codes"
        )
    rows = array_files.rows_of_files(Path(folder.shown).expanduser(), of_arrays, wanted)
    return SpooledSource(place.shown, rows, "row", show_progress)


def _below_one_folder(files: Sequence[Location], given: Location) -> tuple[Location, list[str]]:
    """The deepest folder that has all the files, and their names from there."""
    if not files:
        raise CodeclabError(
            f"{given}: does not exist; give a folder, a table, a manifest, or a pattern of files"
        )
    folder = files[0].parent
    while not all(file.path.startswith(f"{folder.path.rstrip('/')}/") for file in files):
        folder = folder.parent
    return folder, [file.path[len(folder.path) :].lstrip("/") for file in files]
