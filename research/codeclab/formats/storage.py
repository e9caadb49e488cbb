"""Files on a local disk or behind an fsspec URL, with our errors and atomic writes."""

import contextlib
import dataclasses
import io
import os
import posixpath
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from codeclab import files
from codeclab.errors import CodeclabError, one_line, unreadable

_LOCAL = LocalFileSystem()
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az", "memory"}  # an upload appears all at once
_EXTRAS = {"s3": "codeclab[s3]", "gs": "codeclab[gcs]", "gcs": "codeclab[gcs]"}
_FETCH_WHOLE = 8 << 20


def is_url(text: str) -> bool:
    return "://" in text


@dataclasses.dataclass(frozen=True)
class Location:
    fs: Any
    path: str  # as the file system wants it
    shown: str  # as the user wrote it

    @classmethod
    def of(cls, where: files.PathLike) -> "Location":
        text = os.fspath(where)
        if not is_url(text):
            return cls(_LOCAL, Path(text).expanduser().absolute().as_posix(), text)
        try:
            return cls(*fsspec.core.url_to_fs(text), text)  # type: ignore[call-arg]
        except (ImportError, ValueError) as error:
            package = _EXTRAS.get(text.partition("://")[0], "the fsspec driver for it")
            raise CodeclabError(f"{text}: {one_line(error)}; install {package}") from None

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> "Location":
        path = posixpath.join(self.path, name)
        # Only a real file system knows where `..` leads from a linked folder.
        path = path if self.local or ".." not in name else posixpath.normpath(path)
        return Location(self.fs, path, posixpath.join(self.shown, name))

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.fs, posixpath.dirname(self.path), posixpath.dirname(self.shown))

    @contextlib.contextmanager
    def _errors(self, verb: str = "read") -> Iterator[None]:
        try:
            yield
        except CodeclabError:
            raise
        except Exception as error:  # each driver has errors of its own
            if verb == "read" and isinstance(error, OSError):
                raise unreadable(self.shown, error) from None
            raise CodeclabError(
                f"{self}: cannot be {verb} ({one_line(error)}); check the address and credentials"
            ) from None

    def is_file(self) -> bool:
        with self._errors():
            return os.path.isfile(self.path) if self.local else self.fs.isfile(self.path)

    def is_dir(self) -> bool:
        with self._errors():
            return self.fs.isdir(self.path)

    def size(self) -> int:
        with self._errors():
            return self.fs.size(self.path)

    def names(self) -> list[str]:
        """What is in this folder now; nothing if it does not exist."""
        with self._errors():
            self.fs.invalidate_cache()
            with contextlib.suppress(FileNotFoundError):
                found = self.fs.ls(self.path, detail=False)
                return sorted(posixpath.basename(path.rstrip("/")) for path in found)
        return []

    def walk(self) -> Iterator[tuple[str, dict[str, int]]]:
        """As `files.walk`."""
        if self.local:
            yield from files.walk(self.path)
            return
        with self._errors():
            entries = self.fs.ls(self.path, detail=True)
        named = {
            posixpath.basename(entry["name"].rstrip("/")): entry
            for entry in entries
            if entry["name"].rstrip("/") != self.path.rstrip("/")  # some stores list the folder
        }
        shown = sorted(name for name in named if not files.is_hidden(name))
        yield "", {n: named[n]["size"] for n in shown if named[n]["type"] != "directory"}
        for name in shown:
            if named[name]["type"] == "directory":
                yield from ((f"{name}/{p}", sizes) for p, sizes in (self / name).walk())

    def glob(self) -> list["Location"]:
        with self._errors():
            paths = sorted(self.fs.glob(self.path))
        return [
            Location(self.fs, p, p if self.local else self.fs.unstrip_protocol(p)) for p in paths
        ]

    def open(self, *, fetch: bool = False) -> BinaryIO:
        """Seekable. With `fetch`, a small remote file comes in one request."""
        with self._errors():
            if self.local:
                return open(self.path, "rb", buffering=0 if fetch else -1)
            file = self.fs.open(self.path, "rb", block_size=1 << 20)
            if not fetch or (getattr(file, "size", None) or 0) > _FETCH_WHOLE:
                return file
            with file:
                return io.BytesIO(file.read())

    def read(self) -> bytes:
        with self._errors():
            return self.fs.cat_file(self.path)

    def write(self, data: bytes) -> None:
        """The file appears whole or not at all."""
        if self.local:
            with files.atomic_write(Path(self.path)) as file:
                file.write(data)
            return
        with self._errors("written"):
            protocols = self.fs.protocol
            if _OBJECT_STORES & ({protocols} if isinstance(protocols, str) else set(protocols)):
                self.fs.pipe_file(self.path, data)
                return
            partial = self.parent / f".{self.name}.{secrets.token_hex(8)}.partial"
            self.fs.makedirs(self.parent.path, exist_ok=True)
            self.fs.pipe_file(partial.path, data)
            self.fs.mv(partial.path, self.path)

    def remove(self) -> None:
        with self._errors("removed"), contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self.path)
