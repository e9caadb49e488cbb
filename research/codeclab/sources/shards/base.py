"""The base class of tar, Parquet and Arrow files, which each hold the audio of many rows."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

from codeclab.errors import CodeclabError, one_line
from codeclab.sources.rows import Home
from codeclab.storage.files import read_error
from codeclab.storage.locations import Location, changed_while_read
from codeclab.storage.remote import StoredFile

_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|validation|valid|val|eval)(?:ing)?(?![a-z])")


def split_fields(files: Sequence[Location]) -> list[dict[str, str | None]]:
    """For each file, a `split` field if their paths show that they are of several splits."""
    shared = len(posixpath.commonpath([f"/{file.parent.path}" for file in files]).strip("/"))
    found = (_SPLIT.search(file.path.lstrip("/")[shared:].lower()) for file in files)
    splits = [match and match[1] for match in found]
    return [{"split": split} if len(set(splits)) > 1 else {} for split in splits]


class Shard(Home):
    kind: str  # the format's name, for errors
    faults: tuple[type[Exception], ...]  # what its library raises for a damaged file

    def __init__(self, place: Location) -> None:
        self.stored = StoredFile(place)
        self.place = place
        self._listed: tuple[object, ...] | None = None  # the file's size and time when first read

    def file(self, name: Any = None) -> StoredFile:
        return self.stored

    def is_local(self, name: Any = None) -> bool:
        return self.place.local

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Wrap each use of the file: refuses a changed file, and rewords the library's errors."""
        marks = (self.stored.info().marks or ())[:2]
        self._listed = self._listed or marks
        if marks != self._listed:
            raise changed_while_read(self.place)
        try:
            yield
        except self.faults as error:
            if isinstance(error, OSError) and error.errno:
                raise read_error(self.place.shown, error) from None
            raise CodeclabError(
                f"{self.place}: the {self.kind} file is cut short or damaged "
                f"({one_line(error):.80}); copy it again, or leave it out"
            ) from None
