"""What every source gives: rows in a fixed order, each with its fields and a way to its audio."""

import abc
import contextlib
import functools
import itertools
import posixpath
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from codeclab.ahead import in_parallel
from codeclab.errors import CodeclabError
from codeclab.sources.options import SourceOptions
from codeclab.sources.paths import Folder, SearchPath, is_path
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Audio, Home, Row
from codeclab.sources.unused import Unused

_ROWS_AHEAD = 256  # of a remote source


class Source(abc.ABC):
    """Speech as corpora, evaluation and training know it.

    A subclass gives `scan`, and a `folder` in which the paths of its rows are sought. Its `reader`
    takes a row straight from a scan, in any order and on any thread.
    """

    unit = "line"  # what `Row.line` counts
    checks_ids = True  # whether two rows may not share an id, though no id column is named
    names_its_audio = False  # whether it must have an audio column
    is_in_memory = False  # whether its rows may hold their audio, and cost little to scan again
    json_columns: tuple[str, ...] = ()  # filled in after the scan, with values of any type
    rows_to_survey = 1  # to learn its columns; more where rows may differ in those
    surveyed_columns: Sequence[str] | None = None  # of those rows, if a scan has noted them

    def __init__(self, name: str, options: SourceOptions, folder: Folder) -> None:
        self.name = name
        self.options = options
        self.folder = folder
        self.unused: Unused = {}  # files that it holds and does not read; known after a scan

    @abc.abstractmethod
    def scan(self) -> Iterator[Row]:
        """Every row, quickly and in bounded memory."""

    @staticmethod
    def fetched(rows: Iterable[Row]) -> Iterator[Row]:
        """The same rows, with their audio fetched or unpacked ahead. Threads may each run one."""
        ahead = in_parallel(_prefetched, rows, _is_local, _ROWS_AHEAD)
        for home, run in itertools.groupby(ahead, _home_of):
            yield from (home.attach if home else iter)(run)

    def select(self, ranges: Sequence[range]) -> Iterator[Row]:
        """The rows in rising `ranges`, `fetched`."""
        return self.fetched(pick(self.scan(), ranges))

    def arrow_types(self) -> dict[str, pa.DataType]:
        """The types of those columns that the source itself has types for."""
        return {}

    @property
    def where(self) -> Callable[[Row], str]:
        """Says where the source has a row, for errors. It can be sent to another process."""
        return functools.partial(place_in_file, self.unit)

    def value(self, row: Row, role: str) -> Any:
        return self.options.cells(row.fields).get(role)

    def audio_of(self, fields: Mapping[str, Any]) -> Audio | None:
        """The audio file that the fields name, if they have a column for it."""
        if (column := self.options.column("audio", fields)) is None:
            return None
        cell = fields[column]  # a dict is as `datasets` exports an audio column
        return Audio(cell.get("path") if isinstance(cell, dict) else cell, self.folder)

    def row_for(self, fields: Mapping[str, Any]) -> Row:
        """A row that reads the audio of fields that this source gives or once gave.

        The row has a `fault` where the audio was in a shard or in memory, which fields cannot name.
        """
        given = {name: value for name, value in fields.items() if value is not None}
        audio, first = self.audio_of(given), self._first_audio
        if audio is None or (first and not isinstance(first.home, Folder)):
            label = audio and audio._replace(is_clip=bool(first and first.is_clip))
            return Row(self.name, 0, given, label, fault="its audio was in a shard or in memory")
        return Row(self.name, 0, given, audio)

    def address(self, fields: Mapping[str, Any]) -> tuple[Hashable, ...] | None:
        """Which audio such fields name: a normalised path or label, a span and the channels.

        None if they name nothing. Only the first call touches the disk, to find the first row.
        """
        row = self.row_for(fields)
        if not (row.audio and isinstance(row.audio.home, Folder) and is_path(row.audio.name)):
            return None
        with contextlib.suppress(CodeclabError):
            place = row.audio.home.place(row.audio.name)
            path = posixpath.normpath(place.path) if place.local else (place.store, place.path)
            return row.audio.name if row.fault else path, *self.reader.part(row)
        return None

    @functools.cached_property
    def _first_audio(self) -> Audio | None:
        audio = next((row.audio for row in self.scan() if not row.fault), None)
        if audio and isinstance(audio.home, SearchPath) and is_path(audio.name):
            audio.home.learn(audio.name)
        return audio

    @functools.cached_property
    def reader(self) -> Reader:
        """What reads this source's rows. It can be sent to another process with them."""
        columns = self.surveyed_columns
        if columns is None:
            rows = itertools.islice(self.scan(), self.rows_to_survey)
            columns = list({name: None for row in rows for name in row.fields})
        roles = self.options.roles(columns)
        return Reader(self.options, "offset" in roles or "start" in roles)


def place_in_file(unit: str, row: Row) -> str:
    return f"{row.file}, {unit} {row.line}"


def _home_of(row: Row) -> Home | None:
    return row.audio.home if row.audio and row.audio.held is None and not row.fault else None


def _is_local(row: Row) -> bool:
    return not (row.audio and row.audio.home) or row.audio.home.is_local(row.audio.name)


def _prefetched(row: Row) -> Row:
    if not _is_local(row) and row.audio and (home := _home_of(row)):
        with contextlib.suppress(CodeclabError):  # reading the row will say what is wrong
            home.prefetch(row.audio)
    return row


def pick(rows: Iterator[Row], ranges: Sequence[range]) -> Iterator[Row]:
    """Those of `rows` whose numbers lie in the rising `ranges`."""
    at = 0
    for span in ranges:
        start = max(span.start, at)
        if span.stop > start:
            yield from itertools.islice(rows, start - at, span.stop - at)
            at = span.stop
