"""The base class of manifests that are text files."""

import abc
from collections.abc import Iterator

from codeclab.sources import text
from codeclab.sources.aligned_rows import following_corrections
from codeclab.sources.base import Row, Source, SourceOptions
from codeclab.sources.paths import SearchPath
from codeclab.storage.locations import Location


class Manifest(Source):
    names_its_audio = True

    def __init__(self, location: Location, options: SourceOptions) -> None:
        super().__init__(location.shown, options, SearchPath(location.parent, options.audio_root))
        self.location = location

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]:
        """The rows with their fields only. `scan` adds where each row's audio is."""

    def scan(self) -> Iterator[Row]:
        for file, line, fields, _, stamp, fault in self.rows():
            row = Row(file, line, fields, self.audio_of(fields), stamp, fault)
            yield following_corrections(row, self.options)

    def lines(self) -> Iterator[str]:
        return text.lines(self.location, self.options.encoding)
