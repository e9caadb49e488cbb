"""Finding the audio file that a row's path refers to."""

import filecmp
import os
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, BinaryIO

from codeclab.errors import CodeclabError, unreadable
from codeclab.formats.audio.reading import is_pipe
from codeclab.sources.rows import Audio, Cache, Home
from codeclab.storage.locations import Location, is_url
from codeclab.storage.remote import StoredFile

_FETCHED_WHOLE = 8 << 20  # bytes
_ROOT_MARK = re.compile(r"^(\{data_root\}|\$data_root)/")  # SpeechBrain's


class Folder(Home):
    """Files that are named by a URL, an absolute path, or their path from `root`."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self._remote = Cache[StoredFile]()  # cached, since each check costs a request

    def is_local(self, name: Any) -> bool:
        return not (isinstance(name, str) and is_url(name)) and self.root.local

    def file(self, name: Any) -> StoredFile:
        if not is_path(name):
            raise CodeclabError(f"the audio path is {name!r:.80}; give the path of a file")
        if self.is_local(name):
            return self._find(name)
        return self._remote.get(name, lambda: self._find(name))

    def _find(self, name: str) -> StoredFile:
        place = self.place(name)
        if (info := place.info()) is not None:
            return StoredFile(place, info)
        if place.local and is_pipe(place.path):
            raise CodeclabError(f"{place}: is a pipe, not a file; remove it")
        place.open().close()  # raises the system's own error, if there is one
        raise unreadable(place.shown, FileNotFoundError())

    def place(self, name: str) -> Location:
        """Where the file most likely is, without checking the disk."""
        return Location.of(name) if is_url(name) else self.root / name

    def open(self, audio: Audio) -> BinaryIO:
        return self.file(audio.name).open()

    def prefetch(self, audio: Audio) -> None:
        file = self.file(audio.name)
        if (size := file.info().size or 0) <= _FETCHED_WHOLE:
            file.prefetch(range(size))


class SearchPath(Folder):
    """The files that a manifest names. They are sought beside it, then in the working folder."""

    _affixes = "", ""  # the usual prefix and suffix that turn a name into a path

    def __init__(self, folder: Location, audio_root: str | None) -> None:
        super().__init__(Location.of(audio_root) if audio_root else folder)
        self._here = Location.of("")
        is_one = audio_root or self.root.path == self._here.path
        self._roots = [self.root] if is_one else [self.root, self._here]
        self._usual = self.root, *self._affixes

    def learn(self, name: str) -> None:
        """Find this file, and make `place` assume the same folder and suffix for other files."""
        for roots, before, after in self._patterns():
            for root in roots:
                if not is_url(name) and self._at(root, before + _tidy(name) + after).is_file():
                    self._usual = root, before, after
                    return

    def place(self, name: str) -> Location:
        root, before, after = self._usual
        path = _tidy(name)
        if is_url(path):
            return Location.of(name.strip())
        return self._at(root, path if os.path.isabs(path) else before + path + after)

    def _at(self, root: Location, path: str) -> Location:
        return (self._here if os.path.isabs(path) else root) / path

    def _patterns(self) -> Iterator[tuple[list[Location], str, str]]:
        yield self._roots, "", ""
        yield from (([self.root], inner, "") for inner in ("wavs/", "clips/"))

    def _find(self, name: str) -> StoredFile:
        if is_url(name):
            return super()._find(name)
        tidy = _tidy(name)
        is_absolute = os.path.isabs(tidy)
        normal = (unicodedata.normalize(form, tidy) for form in ("NFC", "NFD"))
        spellings = dict.fromkeys([name, tidy, *normal])
        for roots, before, after in self._patterns():
            for spelling in spellings:
                path = before + spelling + after
                places = [self._at(root, path) for root in roots[: 1 if is_absolute else None]]
                found = [StoredFile(place, info) for place in places if (info := place.info())]
                if len(found) == 2 and not _same_content(*places):
                    raise CodeclabError(
                        f"{name} names two different files, {places[0].path} and "
                        f"{places[1].path}; choose their folder with --audio-root"
                    )
                if found:
                    return found[0]
        sought = " and in ".join(root.path if root.local else root.shown for root in self._roots)
        raise CodeclabError(
            f"{name}: the file does not exist{'' if is_absolute else f' (sought in {sought})'}; "
            "correct the path or give --audio-root"
        )


class SearchById(SearchPath):
    """The files of a list that gives ids for paths, as LJSpeech's does."""

    _affixes = "wavs/", ".wav"

    def _patterns(self) -> Iterator[tuple[list[Location], str, str]]:
        for suffix in (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".WAV"):
            for inner in ("wavs/", "", "wav/", "audio/", "clips/"):
                yield [self.root], inner, suffix
        yield self._roots[1:], "wavs/", ".wav"


def is_path(name: object) -> bool:
    return isinstance(name, str) and bool(name.strip()) and "\0" not in name


def _tidy(name: str) -> str:
    path = name.strip().replace("\\", "/")
    return os.path.expanduser(_ROOT_MARK.sub("", path))


def _same_content(a: Location, b: Location) -> bool:
    if not (a.local and b.local):
        return a.size() == b.size() and a.read() == b.read()
    return os.path.samefile(a.path, b.path) or filecmp.cmp(a.path, b.path, shallow=False)
