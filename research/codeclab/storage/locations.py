"""Files on a local disk or behind an fsspec URL, with our errors and atomic writes."""

import contextlib
import dataclasses
import datetime
import functools
import io
import os
import posixpath
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem

from codeclab.errors import CodeclabError, StoreError, install_extra, one_line
from codeclab.storage import files

_LOCAL = LocalFileSystem()
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "az", "memory"}  # an upload appears all at once
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}  # by a URL's scheme
_FETCH_WHOLE = 8 << 20
_VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "LastModified", "last_modified", "created")


class AccessRefused(StoreError):
    """Some stores answer so for a file that they do not have."""


class Info(NamedTuple):
    """What is known of a file without reading it."""

    size: int | None  # a web server may not say
    marks: tuple[object, ...] | None  # equal marks mean equal content; None if nothing tells
    changed_at: float  # in seconds since 1970, or 0 if the store does not say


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
            extra = _EXTRAS.get(text.partition("://")[0])
            cure = install_extra(extra) if extra else "install the fsspec driver for it"
            raise CodeclabError(f"{text}: {one_line(error)}; {cure}") from None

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

    @property
    def store(self) -> str:
        """The bucket or host of a URL, as in `s3://speech`."""
        scheme, _, rest = self.shown.partition("://")
        return f"{scheme}://{rest.partition('/')[0]}"

    @contextlib.contextmanager
    def _errors(self, verb: str = "read") -> Iterator[None]:
        try:
            yield
        except CodeclabError:
            raise
        except Exception as error:  # each driver has errors of its own
            if not self.local and not _is_missing(error):
                # The store's client has retried by now, as its own settings say. S3 refuses
                # expired credentials just as it refuses one file, so no refusal is a file's fault.
                cause = error.__cause__ or error
                is_refusal = isinstance(error, PermissionError) or _status(cause) in (401, 403)
                raise (AccessRefused if is_refusal else StoreError)(
                    f"{self.store}: the store failed while {self.name} was being {verb} "
                    f"({one_line(cause):.200}); check the connection and credentials, and run "
                    "the command again"
                ) from None
            if verb == "read" and isinstance(error, OSError):
                raise files.read_error(self.shown, error) from None
            raise CodeclabError(
                f"{self}: cannot be {verb} ({one_line(error)}); check the address and credentials"
            ) from None

    def is_file(self) -> bool:
        return self.info() is not None

    def info(self) -> Info | None:
        """None unless this is a plain file. A disk or store that fails to say is an error."""
        with self._errors():
            try:
                return _local_info(self.path) if self.local else _remote_info(self.fs, self.path)
            except OSError as error:
                if not (error.errno in files.MISSING if self.local else _is_missing(error)):
                    raise
        return None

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

    def open(self, *, fetch: bool = False, block: int = 1 << 20) -> BinaryIO:
        """Seekable. A remote file comes by the `block`; with `fetch`, a small one comes whole."""
        if self.local:
            with self._errors():
                return open(self.path, "rb", buffering=0 if fetch else -1)
        size = self.size()
        if size is None or (fetch and size <= _FETCH_WHOLE):
            return io.BytesIO(self.read())
        return io.BufferedReader(files.View(size, functools.partial(self.part, size)), block)

    def part(self, size: int, start: int, count: int) -> bytes:
        """Exactly `count` bytes of a remote file that has `size` in all."""
        data = self.read(start, start + count)
        if len(data) == size:  # a plain web server ignores the range
            return data[start : start + count]
        if len(data) != count:
            raise changed_while_read(self)
        return data

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The file, or those bytes of it, in one request."""
        with self._errors():
            return self.fs.cat_file(self.path, start=start, end=stop)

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

    def write_new(self, data: bytes) -> bool:
        """Write a small file unless it exists. Of several writers at once, one gets True."""
        with self._errors("written"):
            try:
                self.fs.pipe_file(self.path, data, mode="create")
            except FileExistsError:
                return False
        return True

    def remove(self) -> None:
        with self._errors("removed"), contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def remove_folder(self) -> None:
        with self._errors("removed"), contextlib.suppress(FileNotFoundError):
            self.fs.invalidate_cache()
            self.fs.rm(self.path, recursive=True)

    def move(self, target: "Location") -> None:
        """Replace `target` at once. Does nothing if this file is gone, as when it has moved."""
        with self._errors("moved"), contextlib.suppress(FileNotFoundError):
            if self.local:
                os.makedirs(target.parent.path, exist_ok=True)
                os.replace(self.path, target.path)
            else:
                target.write(self.fs.cat_file(self.path))
                self.fs.rm_file(self.path)


def changed_while_read(file: Location) -> StoreError:
    return StoreError(f"{file}: changed while it was being read; run the command again")


def _local_info(path: str) -> Info | None:
    found = os.stat(path)
    # A program can set the modification time back, but not the time of the last change.
    marks = found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
    return Info(found.st_size, marks, found.st_ctime) if stat.S_ISREG(found.st_mode) else None


def _remote_info(fs: fsspec.AbstractFileSystem, path: str) -> Info | None:
    found = fs.info(path)  # not `fs.isfile`, which takes a lost connection for a missing file
    if found["type"] != "file":
        return None
    mark = next((found[key] for key in _VERSION_KEYS if found.get(key)), None)
    changed = found.get("LastModified") or found.get("mtime")
    seconds = changed.timestamp() if isinstance(changed, datetime.datetime) else changed
    marks = None if mark is None else (found["size"], str(mark))
    return Info(found["size"], marks, seconds if isinstance(seconds, float) else 0.0)


def _is_missing(error: BaseException) -> bool:
    """Whether a store said that it has no such file, and did not fail or refuse to say."""
    # The drivers for HTTP and the hub report other failures as a missing file too.
    cause = error.__cause__ or error
    if type(cause).__module__.startswith(("aiohttp", "huggingface_hub")):
        return _status(cause) in (404, 410)
    return isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)


def _status(error: BaseException) -> int | None:
    return getattr(error, "status", getattr(getattr(error, "response", None), "status_code", None))
