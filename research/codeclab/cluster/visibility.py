"""Checking that a node sees the driver's files, and not others of the same name."""

import contextlib
import dataclasses
import hashlib
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from codeclab.errors import CodeclabError
from codeclab.storage.files import PathLike, is_hidden
from codeclab.storage.locations import Location, is_url

_COMPARED_BYTES = 1 << 16
_DEEPEST = 8  # folders, in search of a file to compare
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")
_SHARE_IT = "put it on a disk that every node mounts at that path, or in a bucket"


class Input(NamedTuple):
    """A file or folder that workers read."""

    path: str  # as the user gave it, so that a worker resolves it as the work will
    file: str | None  # the path itself, or a file in that folder; None if the folder has none
    content: tuple[int | None, str] | None  # that file's size, and a digest of its start


class Token(NamedTuple):
    """A file that the driver has just written, where workers are to write."""

    folder: str  # as the user gave it
    file: str


@dataclasses.dataclass(frozen=True)
class Checks:
    inputs: tuple[Input, ...]
    tokens: tuple[Token, ...]

    def fault(self) -> str | None:
        """On a worker: what is wrong, as the rest of a sentence that starts with its node."""
        for wanted in self.inputs:
            if fault := _input_fault(wanted):
                return fault
        return next(filter(None, map(_output_fault, self.tokens)), None)


def look_at(paths: Iterable[PathLike]) -> list[Input]:
    """On the driver. A path that it cannot see is left out, such as a model's name on the hub."""
    inputs = []
    for path in dict.fromkeys(os.fspath(path) for path in paths):
        place = Location.of(path)
        if place.is_file():
            inputs.append(Input(path, path, _content(path)))
        elif place.is_dir():
            file = _first_file(place, _DEEPEST)
            inputs.append(Input(path, file, _content(file) if file else None))
    return inputs


@contextlib.contextmanager
def tokens_in(folders: Iterable[str]) -> Iterator[tuple[Token, ...]]:
    """On the driver: a hidden file for each folder, which lasts as long as the block."""
    with contextlib.ExitStack() as stack:
        tokens = []
        for folder in folders:
            file = _nearest_folder(folder) / f".codeclab-{secrets.token_hex(8)}"
            stack.callback(file.remove)
            file.write(b"token")
            tokens.append(Token(folder, file.shown))
        yield tuple(tokens)


def _nearest_folder(folder: str) -> Location:
    """The folder, or the one that it will be made in. A refusal then leaves no empty folder."""
    if is_url(folder):
        return Location.of(folder)
    path = Path(folder)
    return Location.of(next(p for p in (path, *path.parents) if p.expanduser().is_dir()))


def _first_file(folder: Location, depth: int) -> str | None:
    """A mount that is missing leaves an empty folder, so a folder's presence proves nothing."""
    for name in _names(folder):
        if is_hidden(name):
            continue
        if (folder / name).is_file():
            return (folder / name).shown
        if depth and (folder / name).is_dir() and (file := _first_file(folder / name, depth - 1)):
            return file
    return None


def _names(folder: Location) -> Iterator[str]:
    if not folder.local:
        yield from folder.names()
        return
    with contextlib.suppress(OSError), os.scandir(folder.path) as entries:  # it may hold millions
        yield from (entry.name for entry in entries)


def _content(file: str) -> tuple[int | None, str] | None:
    """None if there is no such file. Of a remote file, a worker need only find the same size."""
    place = Location.of(file)
    if (info := place.info()) is None:
        return None
    start = b""
    if place.local and os.access(place.path, os.R_OK):
        start = place.read(0, _COMPARED_BYTES)
    return info.size, hashlib.sha256(start).hexdigest()


def _input_fault(wanted: Input) -> str | None:
    path = _without_secrets(wanted.path)
    try:
        content = _content(wanted.file) if wanted.file else None
        is_there = content is not None if wanted.file else Location.of(wanted.path).is_dir()
    except CodeclabError as error:
        return f"cannot read {path}: {str(error).replace(wanted.path, path)}"
    inside = f" (it looked for {_without_secrets(wanted.file)})" if wanted.file else ""
    inside = "" if wanted.file == wanted.path else inside
    if not is_there:
        return f"cannot see {path}{inside}; {_SHARE_IT}"
    if content != wanted.content:
        return f"has another {path} than this machine, or may not read it{inside}; {_SHARE_IT}"
    return None


def _output_fault(token: Token) -> str | None:
    folder = _without_secrets(token.folder)
    try:
        if not Location.of(token.file).is_file():
            return (
                f"does not share {folder} with this machine, so its work would be lost; {_SHARE_IT}"
            )
        # This needs the right to write, and unlike a new file, leaves nothing if it is cut short.
        Location.of(token.file).remove()
    except CodeclabError as error:
        return f"cannot write to {folder}: {str(error).replace(token.folder, folder)}"
    return None


def _without_secrets(path: str) -> str:
    return _URL_SECRETS.sub("", path) if is_url(path) else path
