"""Choosing an output file for each input, so that no output overwrites another."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import is_pipe
from codeclab.storage.files import check_not_inputs, check_writable


def pair_with_outputs(
    inputs: Sequence[Path],
    output: str | None,
    format_name: str | None,
    suffixes: Sequence[str],
    find: Callable[[Path], list[str]],
    kind: str,
) -> list[tuple[Path, Path]]:
    """Each input file with its output. `find` lists the files of `kind` in a folder.

    An output keeps its input's whole name and adds a suffix, the first of `suffixes` by
    default. In an output folder, the inputs keep their places relative to each other.
    """
    sources: dict[str, Path] = {}
    for path in inputs:
        found = [path / name for name in find(path)] if path.is_dir() else [path]
        if not found:
            raise CodeclabError(f"{path}: has no {kind} files; check the folder, or name the files")
        sources |= {os.path.abspath(source): source for source in found}

    suffix = f".{format_name}" if format_name else suffixes[0]
    if output is None:
        if pipe := next(filter(is_pipe, sources.values()), None):
            raise CodeclabError(
                f"{pipe}: is a pipe, so the output cannot go beside it; name an output with -o"
            )
        targets = [source.with_name(source.name + suffix) for source in sources.values()]
    elif names_a_file(output, suffixes):
        targets = [Path(output)]
        if len(sources) > 1:
            raise CodeclabError(
                f"{output}: one file cannot hold {len(sources)} inputs; give -o a folder"
            )
        if format_name and targets[0].suffix.lower() != suffix:
            raise CodeclabError(f"{output}: does not end in {suffix}; change it or drop --format")
    else:
        root = os.path.commonpath([os.path.abspath(p if p.is_dir() else p.parent) for p in inputs])
        targets = [Path(output, os.path.relpath(source, root) + suffix) for source in sources]

    check_not_inputs(targets, sources)
    pairs = list(zip(sources.values(), targets, strict=True))
    for folder in {target.parent for source, target in pairs if output or source.exists()}:
        check_writable(folder)
    return pairs


def names_a_file(output: str, suffixes: Sequence[str]) -> bool:
    if output.endswith(("/", os.sep)) or os.path.isdir(output):
        return False
    suffix = Path(output).suffix.lower()
    if suffix not in suffixes and suffix[1:2].isalpha():
        raise CodeclabError(
            f"{output}: {suffix} is not a format that can be written; use one of "
            f"{', '.join(suffixes)}, or end a folder's name with /"
        )
    return suffix in suffixes
