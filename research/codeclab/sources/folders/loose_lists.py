"""Finding the files that may list a folder's transcripts, wherever in the folder they lie."""

import posixpath
from collections.abc import Mapping

from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources.folders.beside import stem
from codeclab.sources.transcripts import LISTS
from codeclab.sources.unused import TRANSCRIPT, kind_of

_SUFFIXES = (".txt", ".json", "text", *LISTS)
_MOST_IN_A_FOLDER = 20  # more are a transcript for each clip, and no lists
_LARGEST = 256 << 20  # bytes


class LooseLists:
    """Sees a folder's listing, one subfolder at a time, and keeps the possible lists.

    A list must be known before its clips are scanned, and AISHELL's lies in another subfolder.
    """

    def __init__(self) -> None:
        self._paths: list[str] = []
        self._above_audio: set[str] = {""}  # the folders with audio in or below them

    def add(self, prefix: str, sizes: Mapping[str, int]) -> None:
        names = [name for name in sizes if name.casefold().endswith(_SUFFIXES)]
        if any(map(is_audio_name, sizes)):
            folder = prefix.rstrip("/")
            while folder not in self._above_audio:
                self._above_audio.add(folder)
                folder = posixpath.dirname(folder)
            clips = {stem(n).casefold() for n in sizes if is_audio_name(n)} if names else set()
            names = [n for n in names if clips.isdisjoint((s := stem(n.casefold()), stem(s)))]
        if len(names) <= _MOST_IN_A_FOLDER:
            fitting = (name for name in names if 0 < sizes[name] <= _LARGEST)
            self._paths += (prefix + name for name in fitting if _may_be_a_list(name))

    def found(self) -> dict[str, str]:
        """Each file's path, and the nearest folder above it that has audio.

        A list with a usual name above its own clips is left out: a scan reads it in passing.
        """
        found = {}
        for path in self._paths:
            own = folder = posixpath.dirname(path)
            while folder not in self._above_audio:
                folder = posixpath.dirname(folder)
            if folder != own or not path.casefold().endswith(LISTS):
                found[path] = folder
        return found


def _may_be_a_list(name: str) -> bool:
    return name.casefold().endswith(LISTS) or kind_of(name) == TRANSCRIPT
