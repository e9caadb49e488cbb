"""File objects that stand between a file and a codec library."""

import io
import os
from collections.abc import Sequence
from typing import BinaryIO

from codeclab.storage.files import View


class Guarded:
    """A file for a C library's callbacks, through which an exception cannot pass.

    The first is kept for `check`. There is no name, from which a library would guess a format.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: Exception | None = None
        self.tell = file.tell

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def read(self, size: int) -> bytes:
        try:
            return self._file.read(size)
        except Exception as error:
            self._error = self._error or error
            return b""

    def write(self, data: bytes) -> int:
        try:
            self._file.write(data)
        except OSError as error:
            self._error = self._error or error
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError) as error:
            # In reading, a size in the header led nowhere. In writing, a seek empties the buffer.
            if isinstance(error, OSError) and self._file.writable():
                self._error = self._error or error
            return -1


def spliced(file: BinaryIO, spans: Sequence[range], head: bytes = b"") -> BinaryIO:
    """`head` and then the `spans` of a file's bytes, as one file."""

    def read_at(start: int, most: int) -> bytes:
        if start < len(head):
            return head[start : start + most]
        start -= len(head)
        for span in spans:
            if start < len(span):
                file.seek(span[start])
                return file.read(min(most, len(span) - start))
            start -= len(span)
        return b""

    return io.BufferedReader(View(len(head) + sum(map(len, spans)), read_at))
