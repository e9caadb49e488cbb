"""Files that each hold one clip's codes: `.npy`, `.npz` and `.pt`."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from codeclab.corpus.importing import cells
from codeclab.errors import CodeclabError, one_line, unless_bad_input
from codeclab.formats.audio.reading import is_audio_name
from codeclab.formats.codes import Codes
from codeclab.formats.latents.stored_tensor import naming_errors
from codeclab.formats.latents.torch_arrays import read_arrays
from codeclab.sources import text
from codeclab.sources.rows import Row
from codeclab.storage.files import read_head
from codeclab.storage.locations import Location

SUFFIXES = (".npy", ".npz", ".pt", ".pth")
_UNNAMED = ""
_NUMPY_ERRORS = (EOFError, MemoryError, OSError, ValueError, zipfile.BadZipFile, zlib.error)


def is_array_file(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def rows_of_files(folder: Path, names: Sequence[str], wanted: Sequence[str]) -> Iterator[Row]:
    """A row for each file, with its codes as the `stamp`. `NAME.txt` beside it is its text."""
    for name in names:
        path = folder / name
        fields: dict[str, object] = {"id": name.rpartition(".")[0]}
        with unless_bad_input() as caught:
            cell, others = read_file(path, wanted)
            fields |= others
            if transcript := _transcript_of(path):
                fields["text"] = "".join(text.pieces(Location.of(transcript), None)).strip()
        if caught.error:  # whose caller puts the file's name in front again
            cell = CodeclabError(str(caught.error).removeprefix(f"{path}: "))
        yield Row(str(path), 0, fields, stamp=cell)


def _transcript_of(path: Path) -> Path | None:
    """`codeclab encode` names the codes of `a.wav` `a.wav.npz`, and its text is in `a.txt`."""
    candidates = path.with_suffix(".txt"), path.with_suffix("").with_suffix(".txt")
    is_named_after_audio = is_audio_name(path.stem)
    return next(filter(Path.is_file, candidates[: 1 + is_named_after_audio]), None)


def read_file(path: Path, wanted: Sequence[str] = ()) -> tuple[cells.Cell, dict[str, object]]:
    """The file's codes, and the scalars and vectors that it holds beside them, by name.

    `wanted` are the names of the codes, for a file that holds several arrays.
    """
    read_head(path)  # which explains a missing or empty file
    arrays = _torch(path) if path.suffix.lower() in (".pt", ".pth") else _numpy(path)
    names = [name for name, value in arrays.items() if getattr(value, "ndim", 1)] or list(arrays)
    is_alone = _UNNAMED in arrays or (len(names) == 1 and not wanted)
    chosen = names if is_alone else cells.choose_columns(wanted, names, path)
    codes = [arrays[name] for name in chosen]
    others = {
        name: value.tolist()
        for name, value in arrays.items()
        if name not in chosen
        and isinstance(value, np.ndarray)
        and sum(size > 1 for size in value.shape) < 2
    }
    return cells.to_cell(codes[0] if len(codes) == 1 else codes), others


def _torch(path: Path) -> dict[str, np.ndarray | list[np.ndarray]]:
    with naming_errors(path), path.open("rb") as file:
        return read_arrays(file)


def _numpy(path: Path) -> dict[str, np.ndarray | list[np.ndarray]]:
    try:
        with path.open("rb") as file:
            stored = np.load(file)
            if isinstance(stored, np.ndarray):
                return {_UNNAMED: stored}
            arrays = None if "codeclab" in stored else dict(stored)
    except _NUMPY_ERRORS as error:
        cause = "holds pickled objects" if "pickle" in str(error) else one_line(error)[:80]
        raise CodeclabError(
            f"{path}: cannot be read as arrays ({cause}); copy it again, or save plain arrays"
        ) from None
    if arrays is None:
        return {_UNNAMED: Codes.load(path)}
    if len(arrays) > 1 and all(re.fullmatch(r"arr_\d+", name) for name in arrays):
        return {_UNNAMED: list(arrays.values())}  # as `np.savez(path, *levels)` writes
    return arrays
