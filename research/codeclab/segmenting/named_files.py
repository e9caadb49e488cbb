"""Recordings that are named one by one, with the texts that lie beside them."""

import functools
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.folders.audio import AudioFolder
from codeclab.sources.paths import Folder
from codeclab.sources.rows import Audio, Row
from codeclab.storage.locations import Location, is_url


def named_files(speech: object, options: SourceOptions) -> Source | None:
    """None unless `speech` is the path of a local audio file, or a list of them."""
    paths: Sequence[Any] = speech if isinstance(speech, list | tuple) else [speech]
    if not paths or options.audio_root or not all(map(_is_local_audio, paths)):
        return None
    return _NamedFiles([os.path.abspath(Location.of(path).path) for path in paths], options)


def _is_local_audio(path: object) -> bool:
    if not isinstance(path, str | os.PathLike) or is_url(name := os.fspath(path)):
        return False
    return is_audio_name(name) and not Location.of(name).is_dir()


class _NamedFiles(Source):
    """Each file has the row that it has in its folder."""

    checks_ids = False
    rows_to_survey = 0

    def __init__(self, paths: Sequence[str], options: SourceOptions) -> None:
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        super().__init__(root, options, Folder(Location.of(root)))
        self._names = [os.path.relpath(path, root) for path in paths]

    def where(self, row: Row) -> str:
        return posixpath.join(self.name, row.fields["audio"])

    def scan(self) -> Iterator[Row]:
        rows_in = functools.cache(self._rows_in)
        for number, path in enumerate(self._names, 1):
            inner, name = posixpath.split(path)
            row = rows_in(inner).get(name) or Row(self.name, number, {})
            sidecar = row.audio.sidecar if row.audio else None
            sidecar = sidecar and (sidecar[0], posixpath.join(inner, sidecar[1]))
            audio = Audio(path, self.folder, is_clip=True, sidecar=sidecar)
            yield Row(self.name, number, row.fields | {"audio": path}, audio, row.stamp, row.fault)

    def _rows_in(self, inner: str) -> dict[str, Row]:
        """A scan gives a folder's own files first, so it can stop before any subfolder."""
        folder = self.folder.root / inner
        names = (name for parent, name in map(posixpath.split, self._names) if parent == inner)
        wanted, found = {name for name in names if (folder / name).is_file()}, {}
        for row in AudioFolder(folder, self.options, {}).scan() if wanted else ():
            found[name := row.fields["audio"]] = row
            wanted.discard(name)
            if not wanted or "/" in name:
                break
        return found
