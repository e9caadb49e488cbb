"""A folder of audio files, with the transcripts and word times that lie beside or above them."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from codeclab.errors import unless_bad_input
from codeclab.formats.audio import containers
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources import text
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.folders.beside import Described, FilesBeside, stem
from codeclab.sources.paths import Folder
from codeclab.sources.rows import Audio, Row
from codeclab.sources.transcripts import LISTS, TranscriptLists
from codeclab.sources.unused import TRANSCRIPT, kind_of, note_unused, walk_source
from codeclab.storage.locations import Location

_EXAMINED = 10


class AudioFolder(Source):
    """A row for each audio file in a folder and its subfolders."""

    unit = "file"
    checks_ids = False  # paths tell the rows apart
    rows_to_survey = 0

    def __init__(
        self,
        location: Location,
        options: SourceOptions,
        loose_lists: Mapping[str, str],
        skips: Callable[[str], bool] | None = None,
    ) -> None:
        """Open the folder, without reading it yet.

        Args:
            location: The folder.
            options: How to read it.
            loose_lists: As `LooseLists.found` gives them.
            skips: Whether the file at a relative path belongs to another source.
        """
        super().__init__(location.shown, options, Folder(location))
        self.location = location
        self._loose_lists = {} if options.text_column == "" else loose_lists
        self._skips = skips
        self._audio_suffixes: set[str] = set()  # unknown ones, whose files hold audio
        self._not_audio: dict[str, set[str]] = {}  # examined files, by their suffix

    def scan(self) -> Iterator[Row]:
        number, lists = 0, TranscriptLists(self.name)
        for path, folder in self._loose_lists.items():
            if not (self._skips and self._skips(path)):
                with unless_bad_input():  # the file is then noted as unused
                    lists.add(
                        path, text.pieces(self.location / path, self.options.encoding), folder
                    )
        for prefix, sizes in walk_source(self.location):
            clips, others = self._sorted_files(prefix, sizes, lists)
            beside = FilesBeside(self.location / prefix, others, clips, self.options)
            transcribed = set()
            for name in clips:
                number += 1
                described = beside.describe(name, lists.text_of(prefix + name))
                if others and described.fields:
                    transcribed.add(stem(name).casefold())
                yield self._row(number, prefix, name, sizes, described)
            for name in others:
                # Beside a transcript that is used, `a.original.txt` is just another form of it.
                if transcribed.isdisjoint((own := stem(name.casefold()), stem(own))):
                    note_unused(self.unused, prefix + name, self.location / (prefix + name))
        for path in lists.unused:
            note_unused(self.unused, path, self.location / path, TRANSCRIPT)

    def _sorted_files(
        self, prefix: str, sizes: Mapping[str, int], lists: TranscriptLists
    ) -> tuple[list[str], dict[str, int]]:
        """A subfolder's clips, and its other files with their sizes. Its lists go to `lists`."""
        clips, others = [], {}
        for name, size in sizes.items():
            if (path := prefix + name) in self._loose_lists or (self._skips and self._skips(path)):
                continue
            if is_audio_name(name) or (size and self._holds_audio(path)):
                clips.append(name)
            elif not name.casefold().endswith(LISTS):
                others[name] = size
            elif size:
                lists.add(path, text.lines(self.location / path, self.options.encoding))
        return clips, others

    def _row(
        self, number: int, prefix: str, name: str, sizes: Mapping[str, int], described: Described
    ) -> Row:
        fields, transcript, fault = described
        size = sizes.get(transcript or "")
        sidecar = ("text", f"{prefix}{transcript}") if size else None
        audio = Audio(prefix + name, self.folder, is_clip=True, sidecar=sidecar)
        stamp = sizes[name], size
        fault = fault and f"{prefix}{name}: {fault}"
        return Row(self.name, number, {"audio": prefix + name} | fields, audio, stamp, fault)

    def _holds_audio(self, path: str) -> bool:
        """Whether a file with an unknown suffix is audio, by its content.

        One audio file shows that its suffix is an audio suffix, and ten others that it is not.
        """
        name, suffix = posixpath.splitext(path)
        others = self._not_audio.setdefault(suffix, set())
        if path in others or kind_of(path) or (suffix and is_audio_name(name)):  # as a.wav.bak
            return False
        if suffix in self._audio_suffixes or (suffix and len(others) >= _EXAMINED):
            return suffix in self._audio_suffixes
        with unless_bad_input():
            if containers.is_known((self.location / path).read(0, 64)):
                self._audio_suffixes |= {suffix} - {""}
                return True
        others.add(path)
        return False

    def audio_of(self, fields: Mapping[str, Any]) -> Audio | None:
        """None for a row with a `folder`, which came from a manifest that is gone."""
        if fields.get("folder"):
            return None
        return Audio(fields.get("audio"), self.folder, is_clip=True)
