"""One tar file, compressed or not: its list of members, and their bytes in any order."""

import contextlib
import io
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from codeclab.formats.audio.views import spliced
from codeclab.sources.rows import Audio, Cache, Row
from codeclab.sources.shards import members
from codeclab.sources.shards.base import Shard
from codeclab.sources.shards.members import Member
from codeclab.sources.text import LONGEST_ROW
from codeclab.storage.files import View, check_head, is_hidden
from codeclab.storage.locations import Location
from codeclab.storage.remote import AHEAD
from codeclab.storage.scratch import Replay

_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_HEADERS = 6 << 10  # bytes: a sample's texts, their headers and the next audio file's
_CLIP = 8 << 20  # bytes; a larger member is read piece by piece


class Tar(Shard):
    """A tar file. A row's `Audio.place` is the span of its bytes in the uncompressed file."""

    kind = "tar"
    faults = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError)

    def __init__(self, place: Location) -> None:
        super().__init__(place)
        self._unpacked = Cache[Replay](1)

    def members(self, keep: bool) -> list[Member]:
        """List the members.

        Following the headers of a remote file costs a request each. With `keep`, the whole file is
        fetched instead, which is far quicker, and its bytes are kept for reading the audio.
        """
        with self.reading(), contextlib.ExitStack() as files:
            if keep:
                self.stored.prefetch(range(AHEAD))
            raw = self.stored.open(AHEAD) if keep else self.place.open(block=_HEADERS)
            check_head(head := files.enter_context(raw).read(64), self.place.shown)
            self.is_packed = head.startswith(_COMPRESSED)
            raw = files.enter_context(self.stored.open(AHEAD)) if self.is_packed else raw
            raw.seek(0)
            # Trying each decompressor on a plain tar file would fetch a buffer's worth for each.
            with tarfile.open(fileobj=raw, mode="r" if self.is_packed else "r:") as tar:
                return list(_members(tar))

    def _unpack(self) -> Iterator[bytes]:
        with self.reading(), self.stored.open(AHEAD) as raw, tarfile.open(fileobj=raw) as tar:
            tar.fileobj.seek(0)
            while data := tar.fileobj.read(1 << 17):
                yield data

    @contextlib.contextmanager
    def open(self, audio: Audio) -> Iterator[BinaryIO]:
        with self.reading(), self._content(audio.place.stop) as content:
            if len(audio.place) > _CLIP:
                yield spliced(content, [audio.place])
            else:
                content.seek(audio.place.start)
                yield io.BytesIO(content.read(len(audio.place)))

    def _content(self, size: int) -> BinaryIO:
        if not self.is_packed:
            return self.stored.open(ahead=0)
        unpacked = self._unpacked.get(None, lambda: Replay(self._unpack))
        return io.BufferedReader(View(size, unpacked.read_at))

    def prefetch(self, audio: Audio) -> None:
        if not self.is_packed:
            self.stored.prefetch(audio.place[:_CLIP])

    def attach(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if self.is_packed and row.audio and row.audio.is_clip and len(row.audio.place) <= _CLIP:
                with self.open(row.audio) as file:
                    row = row._replace(audio=row.audio._replace(held=file.read()))
            yield row


def _members(tar: Any) -> Iterator[Member]:
    """Read the headers, and the text members. `tar` is a `TarFile`, whose stubs lack parts."""
    found: dict[str, Member] = {}
    while member := tar.next():
        tar.members.clear()  # tarfile would keep every header
        if member.isdir() or any(map(is_hidden, set(member.name.split("/")) - {"."})):
            continue
        span, data = range(member.offset_data, member.offset_data + member.size), None
        if not member.isfile() or member.issparse():  # a link has the bytes of an earlier member
            folder = posixpath.dirname(member.name) if member.issym() else ""
            target = found.get(posixpath.normpath(posixpath.join(folder, member.linkname)))
            span, data = target[1:] if target else (span[:0], None)
        elif members.is_listing(member.name) or (
            members.is_text_name(member.name) and member.size <= LONGEST_ROW
        ):
            data = tar.extractfile(member).read()
        found[posixpath.normpath(member.name)] = Member(member.name, span, data)
        yield Member(member.name, span, data)
    # tarfile takes a missing or broken header for the end; a whole file has a block of zeros there.
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it has no end mark")
