"""A folder whose subfolders have manifests of their own, as one source."""

import functools
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources.base import Row, Source, SourceOptions, place_in_file
from codeclab.sources.folders.audio import AudioFolder
from codeclab.sources.paths import Folder, SearchPath
from codeclab.sources.rows import Audio
from codeclab.storage.locations import Location


class JoinedSource(Source):
    """The rows of all the subfolders' manifests, and then any audio that none of them lists.

    Each row gains the column `folder`: where its manifest lies, and so where its path starts.
    """

    checks_ids = False  # different manifests may use the same ids
    rows_to_survey = 100_000

    def __init__(
        self,
        root: Location,
        parts: Mapping[str, Source],
        options: SourceOptions,
        loose_lists: Mapping[str, str],
    ) -> None:
        super().__init__(root.shown, options, Folder(root))
        self.parts = {**parts, "": AudioFolder(root, options, loose_lists, self._is_taken)}
        self._inner = tuple(f"{inner}/" for inner in parts)
        self.json_columns = tuple({name for part in parts.values() for name in part.json_columns})

    def _is_taken(self, path: str) -> bool:
        """Whether a file lies in a manifest's folder, or a manifest names it from elsewhere."""
        whole = posixpath.normpath((self.folder.root / path).path)
        return path.startswith(self._inner) or (is_audio_name(path) and hash(whole) in self._named)

    @functools.cached_property
    def _named(self) -> set[int]:
        listing = (part for inner, part in self.parts.items() if inner)
        found = (part.address(row.fields) for part in listing for row in part.scan())
        return {hash(address[0]) for address in found if address}

    def scan(self) -> Iterator[Row]:
        text_column = None
        for folder, part in self.parts.items():
            part.unused = self.unused
            for row in part.scan():
                # A corpus has one column of transcripts, whatever each manifest calls it.
                own = self.options.column("text", row.fields)
                text_column = text_column or own
                fields = dict(row.fields)
                if own and text_column and own != text_column and text_column not in fields:
                    fields[text_column] = fields.pop(own)
                fields.setdefault("folder", folder)
                audio = row.audio
                if audio and audio.sidecar and audio.sidecar[0] == own and text_column:
                    audio = audio._replace(sidecar=(text_column, audio.sidecar[1]))
                yield row._replace(fields=fields, audio=audio)

    def audio_of(self, fields: Mapping[str, Any]) -> Audio | None:
        if part := self.parts.get(inner := str(fields.get("folder", ""))):
            return part.audio_of(fields)
        audio = super().audio_of(fields)  # the row's subfolder no longer exists
        home = SearchPath(self.folder.root / inner, self.options.audio_root)
        return audio and audio._replace(home=home)

    @property
    def where(self) -> Callable[[Row], str]:
        return functools.partial(_place, self.name, self.unit)


def _place(folder: str, unit: str, row: Row) -> str:
    return place_in_file("file" if row.file == folder else unit, row)
