"""The files that `segment` writes.

metadata.jsonl   the clips. It makes the folder a source, and users correct it
index.html       the page, with index-2.html and so on if there are many clips
failures.jsonl   the recordings that gave no clips, if there are any
segment.json     the format's version
recordings/      a `Record` for each recording, and what was last written to metadata.jsonl
"""

import contextlib
import gzip
import os
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from codeclab.errors import CodeclabError, one_line
from codeclab.segmenting.records import Record
from codeclab.storage.files import check_writable
from codeclab.storage.locations import Location

FORMAT_VERSION = 1
MANIFEST, PAGE, FAILURES = "metadata.jsonl", "index.html", "failures.jsonl"
MARKER, RECORDS = "segment.json", "recordings"

T = TypeVar("T")


class _Marker(msgspec.Struct):
    format: str
    version: int


def check(folder: Location, source: Location | None) -> None:
    """Refuse a folder that holds something else, or that the `source` would come to include."""
    if folder.local:
        check_writable(Path(folder.path))
    if source and _real(folder).is_relative_to(_real(source)):
        raise CodeclabError(
            f"{folder}: lies within the source {source}, whose rows it would replace; choose an "
            "output outside it"
        )
    if source and _real(source) == _real(folder / MANIFEST):
        raise CodeclabError(f"{source}: is the input, and would be replaced; choose another output")
    names = folder.names()
    if MARKER not in names:
        if taken := [name for name in names if not name.startswith(".")]:
            raise CodeclabError(
                f"{folder}: has {taken[0]}, and was not written by `codeclab segment`; choose a "
                "new or empty folder"
            )
        return
    try:
        marker = msgspec.json.decode((folder / MARKER).read(), type=_Marker)
    except msgspec.DecodeError as error:
        raise CodeclabError(
            f"{folder / MARKER}: is damaged ({one_line(error)}); restore it, or start a new folder"
        ) from None
    if marker.version > FORMAT_VERSION:
        raise CodeclabError(
            f"{folder}: has format version {marker.version}, and this codeclab knows up to "
            f"{FORMAT_VERSION}; upgrade it"
        )


def _real(place: Location) -> Path:
    return Path(os.path.realpath(place.path) if place.local else f"{place.store}/{place.path}")


def begin(folder: Location) -> None:
    if not (folder / MARKER).is_file():
        marker = _Marker("codeclab.segment", FORMAT_VERSION)
        (folder / MARKER).write(msgspec.json.encode(marker) + b"\n")


def remove_partial_files(folder: Location) -> None:
    """The temporary files of a killed run. No other run may be writing."""
    for home in folder, folder / RECORDS:
        for name in home.names():
            if name.startswith(".") and name.endswith(".partial"):
                (home / name).remove()


def record_name(recording_id: str) -> str:
    """An id may hold any characters, so the file is named by its hash."""
    return f"{xxhash.xxh3_128_hexdigest(recording_id.encode(errors='surrogatepass'))}.json.gz"


def load_record(folder: Location, recording_id: str) -> Record | None:
    """None if there is none. A damaged one is simply made again."""
    with contextlib.suppress(DamagedError):
        return load(folder / RECORDS / record_name(recording_id), Record)
    return None


def save_record(folder: Location, record: Record) -> None:
    save(folder / RECORDS / record_name(record.id), record)


class DamagedError(CodeclabError):
    """A file of the folder's bookkeeping cannot be understood."""


def load(file: Location, kind: type[T]) -> T | None:
    if not file.is_file():
        return None
    try:
        return msgspec.json.decode(gzip.decompress(file.read()), type=kind)
    except (msgspec.DecodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DamagedError(
            f"{file}: is damaged ({one_line(error)}); restore it, or delete it, which brings back "
            "the lines that you deleted"
        ) from None


def save(file: Location, value: object) -> None:
    file.write(gzip.compress(msgspec.json.encode(value), 3, mtime=0))
