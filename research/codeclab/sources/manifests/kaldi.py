"""A Kaldi data folder: `wav.scp`, joined with `text`, `utt2spk` and `segments` where they exist."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from codeclab.errors import CodeclabError
from codeclab.formats.audio.views import spliced
from codeclab.sources import text
from codeclab.sources.base import SourceOptions
from codeclab.sources.lookup import Lookup
from codeclab.sources.manifests.base import Manifest
from codeclab.sources.paths import SearchPath
from codeclab.sources.rows import Audio, Row
from codeclab.storage.locations import Location
from codeclab.storage.remote import StoredFile

_FIELD_FILES = {"text": "text", "speaker": "utt2spk", "language": "utt2lang"}
_IN_ARCHIVE = re.compile(r"(.+\.ark):(\d{1,18})")  # a file and the place of an entry in it


class KaldiManifest(Manifest):
    def __init__(self, location: Location, options: SourceOptions) -> None:
        super().__init__(location, options)
        folder = location.parent
        self.folder = _KaldiFiles(folder, options.audio_root)
        self._rows_file = folder / "segments" if (folder / "segments").is_file() else location
        self._files = {n: folder / f for n, f in _FIELD_FILES.items() if (folder / f).is_file()}
        self._fields = list(self._files)
        if self._rows_file != location:
            self._files["audio"] = location
        self._joined = Lookup(
            (key, (name, line, value))
            for name, file in self._files.items()
            for line, key, value in self._entries(file)
        )

    def _entries(self, file: Location) -> Iterator[tuple[int, str, str]]:
        for number, line in enumerate(text.lines(file, self.options.encoding), 1):
            if words := line.split(None, 1):
                yield number, words[0], "".join(words[1:]).strip()

    def _values(self, key: str) -> dict[str, str]:
        """An id's value in each of the joined files, by field."""
        values, lines = {}, dict[str, int]()
        for name, line, value in self._joined[key]:
            if (first := lines.setdefault(name, line)) != line:
                raise CodeclabError(
                    f"{self._files[name]}: lines {first} and {line} have the id {key!r}; change one"
                )
            values[name] = value
        return values

    def rows(self) -> Iterator[Row]:
        for line, key, value in self._entries(self._rows_file):
            is_segment = "audio" in self._files
            own, fault = self._segment(value) if is_segment else ({"audio": value}, None)
            path, values = str(own.get("audio")), self._values(key)
            if path.endswith("|") or path.startswith("|") or path == "-":
                fault = f"`{path}` is a command, and none is ever run; list the audio file itself"
            fields = {"id": key, **own} | {name: values.get(name) for name in self._fields}
            yield Row(self._rows_file.shown, line, fields, fault=fault)

    def _segment(self, value: str) -> tuple[dict[str, Any], str | None]:
        try:
            recording, start, end, *rest = value.split()
            [channel] = rest or [""]
            offset, stop = float(start), float(end)
        except ValueError:
            return {}, f"expected a recording, a start and an end, not {value!r}; correct the line"
        duration = None if stop == -1 else round(stop - offset, 9)
        audio = self._values(recording).get("audio")
        fields = {"recording": recording, "audio": audio, "offset": offset, "duration": duration}
        if channel:
            fields["channel"] = channel
        if duration is not None and duration <= 0:
            return fields, f"the segment from {start} s to {end} s is empty; correct its times"
        return fields, None if audio else f"wav.scp has no recording {recording!r}; add it"


class _KaldiFiles(SearchPath):
    """An entry of `wav.scp` may be a place in an archive, as in `a.ark:17`."""

    def file(self, name: Any) -> StoredFile:
        return super().file(entry[1] if (entry := _IN_ARCHIVE.fullmatch(str(name))) else name)

    @contextlib.contextmanager
    def open(self, audio: Audio) -> Iterator[BinaryIO]:  # type: ignore[override]
        with super().open(audio) as file:
            entry = _IN_ARCHIVE.fullmatch(audio.name)
            yield _archived(file, int(entry[2]), audio.name) if entry else file


def _archived(archive: BinaryIO, start: int, name: str) -> BinaryIO:
    """An archive's entry: a WAV as Kaldi writes it, or any audio file as ESPnet does."""
    size = archive.seek(0, os.SEEK_END)
    archive.seek(min(start, size))
    head = archive.read(16).ljust(16, b"\0")
    if head.startswith(b"RIFF"):
        length = 8 + struct.unpack_from("<I", head, 4)[0]
    elif head.startswith(b"AUDIO"):  # then the width of a length, the length, and the file
        length = int.from_bytes(head[6 : 6 + head[5]], "little")
        start += 6 + head[5]
    else:
        raise CodeclabError(
            f"{name}: the archive has no audio file at that place; correct it, or write the audio "
            "out with wav-copy"
        )
    return spliced(archive, [range(start, min(start + length, size))])
