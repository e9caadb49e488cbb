"""Reading and writing that every part of the package does the same way."""

import contextlib
import errno
import io
import json
import operator
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from codeclab.errors import CodeclabError, StoreError, one_line, unreadable, unwritable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

PathLike = str | os.PathLike[str]
ASSETS = Path(__file__).parents[1] / "assets"
_name_of = operator.attrgetter("name")
MISSING = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)  # no file has the path
_OF_THE_FILE = (*MISSING, errno.EACCES, errno.EPERM, errno.EISDIR, errno.EINVAL, errno.ENXIO, None)


def sample_speech() -> Path:
    """The bundled folder of five clips, `austen-1.flac` and so on, with a `metadata.csv`."""
    return ASSETS / "speech"


def read_error(path: str | Path, error: OSError) -> CodeclabError:
    """A `StoreError` unless the file itself is at fault, as it is not for EIO or ESTALE."""
    if error.errno in _OF_THE_FILE:
        return unreadable(path, error)
    return StoreError(
        f"{path}: the system failed while the file was being read ({one_line(error)}); check the "
        "disk, its mount and the limit on open files, and run the command again"
    )


def read_head(path: Path, size: int = 64) -> bytes:
    """A file's first bytes, once it is known to exist and to hold its real content."""
    try:
        with path.open("rb") as file:
            head = file.read(max(size, 64))
    except OSError as error:
        raise read_error(path, error) from None
    check_head(head, str(path))
    return head[:size]


def check_head(head: bytes, name: str) -> None:
    """Refuse the two kinds of placeholder that a failed download leaves."""
    if not head:
        raise CodeclabError(f"{name}: the file is empty; copy or download it again")
    if head.startswith(b"version https://git-lfs"):
        raise CodeclabError(f"{name}: this is a Git LFS pointer, not the file; run `git lfs pull`")


def read_json_object(path: Path, most_bytes: int = 16 << 20) -> dict[str, Any]:
    read_head(path)
    if path.stat().st_size > most_bytes:
        raise CodeclabError(
            f"{path}: is over {most_bytes >> 20} MiB; check that it is the right file"
        )
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CodeclabError(
            f"{path}: invalid JSON ({one_line(error)}); correct it or download it again"
        ) from None
    if not isinstance(value, dict):
        raise CodeclabError(f"{path}: holds a JSON {type(value).__name__}; expected an object")
    return value


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`, which takes its place unless the block raises."""
    check_local(path)
    partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Where to make a file or folder that then appears under `path` whole or not at all.

    For a single file, prefer `atomic_write`, which sees every failed write.
    """
    with _replacing(path) as partial:
        yield partial
        for made in (partial, *partial.rglob("*")):
            if made.is_file() and not made.is_symlink():
                _check_not_cut(made)


def _check_not_cut(path: Path) -> None:
    """NumPy and libFLAC ignore a failure to write their last block. Such a file cannot grow."""
    with path.open("r+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b"\0")
        file.truncate(size)
        os.fsync(file.fileno())


class _WatchedFile(io.FileIO):
    """Remembers a failed write, which a library that writes through callbacks may swallow."""

    failure: OSError | None = None

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")  # given it, NumPy would write past this class

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise

    def sync(self) -> None:
        if self.failure:
            raise self.failure
        os.fsync(super().fileno())


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A seekable file that appears under `path` only if every write to it succeeded."""
    with _replacing(path) as partial:
        raw = _WatchedFile(partial, "w")
        with io.BufferedWriter(raw) as file:
            yield file
            file.flush()
            raw.sync()


class View(io.RawIOBase):
    """A file of `size` bytes, of which `read_at(start, most)` gives at least one."""

    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read_at = read_at
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise ValueError("negative seek position")
        self._at = at
        return at

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        most = min(len(buffer), self._size - self._at)
        data = self._read_at(self._at, most) if most > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def is_hidden(name: str) -> bool:
    """Dot files, which include macOS's `._` copies, and the folder that its zip files add."""
    return name.startswith(".") or name == "__MACOSX"


def walk(
    folder: str, prefix: str = "", above: frozenset[str] = frozenset()
) -> Iterator[tuple[str, dict[str, int]]]:
    """Each folder as a relative prefix, with its files' sizes by name, in sorted order.

    Leaves out what is hidden. Follows links, but not in circles.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        entries = sorted((e for e in os.scandir(folder) if not is_hidden(e.name)), key=_name_of)
        sizes = {entry.name: _size(entry) for entry in entries}
    except OSError as error:
        raise read_error(folder, error) from None
    yield prefix, {name: size for name, size in sizes.items() if size is not None}
    for name in [name for name, size in sizes.items() if size is None]:
        yield from walk(os.path.join(folder, name), f"{prefix}{name}/", above | {real})


def _size(entry: os.DirEntry[str]) -> int | None:
    """None for a folder. A link that leads nowhere is a file, so that reading it reports it."""
    try:
        return entry.stat().st_size if entry.is_file() else None if entry.is_dir() else 0
    except OSError as error:
        if error.errno not in MISSING:
            raise
        return 0


def find_files(folder: Path) -> list[str]:
    return [prefix + name for prefix, files in walk(str(folder)) for name in files]


def check_local(path: Path) -> None:
    """Refuse a URL, which `Path` would take for a folder named `gs:`."""
    if path.parts and re.fullmatch(r"[A-Za-z][\w+.:-]+:", path.parts[0]):
        url = path.parts[0] + "//" + "/".join(path.parts[1:])
        raise CodeclabError(f"{url}: this output cannot be a URL; write it locally, then copy it")


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    """Refuse outputs that are inputs too, under any name or link."""
    written = {_identity(path): path for path in outputs}
    for path in inputs:
        if output := written.get(_identity(path)):
            raise CodeclabError(f"{output}: is an input too; choose another output")


def _identity(path: PathLike) -> tuple[int, int] | str:
    try:
        found = os.stat(path)
    except OSError:
        return os.path.abspath(path)
    return found.st_dev, found.st_ino


def check_writable(folder: Path) -> None:
    """Refuse, before long work, a folder that cannot be made or written to."""
    check_local(folder)
    nearest = next(p for p in (folder, *folder.absolute().parents) if os.path.exists(p))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        cause = "is read-only" if nearest.is_dir() else "is a file, not a folder"
        raise CodeclabError(f"{nearest}: {cause}; choose another place for the output")


def cache_dir() -> Path:
    """Where codeclab keeps what it can make again."""
    if chosen := os.environ.get("CODECLAB_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "codeclab"
