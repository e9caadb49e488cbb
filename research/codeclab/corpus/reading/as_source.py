"""From a corpus's rows back to their audio, so that a view is a source like any other.

A corpus records how its source was opened. A row is found there again by the hash of its listing.
"""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codeclab.corpus.format.names import OFFSET, OWN_COLUMNS, ROW, SAMPLES
from codeclab.corpus.format.plan import Origin
from codeclab.corpus.inputs.decode_row import row_hash
from codeclab.corpus.reading.folder import CorpusFolder
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.reading import WHOLE, Segment
from codeclab.sources import api as sources
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.memory import MemorySource
from codeclab.sources.paths import Folder
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Audio, Row
from codeclab.storage.locations import Location, is_url

StoredRow = dict[str, Any]


def origin_of(speech: object, options: SourceOptions) -> Origin | None:
    """None for a source that cannot be opened again from what a corpus stores."""
    if isinstance(speech, sources.HasSource | Source):
        return None
    path = _absolute(speech) if isinstance(speech, str | os.PathLike) else None
    if options.audio_root or path is None:
        options = dataclasses.replace(options, audio_root=_absolute(options.audio_root or ""))
    chosen = {
        f.name: getattr(options, f.name)
        for f in dataclasses.fields(options)
        if getattr(options, f.name) != f.default
    }
    return Origin(
        path=path, options={k: list(v) if isinstance(v, tuple) else v for k, v in chosen.items()}
    )


def _absolute(where: str | os.PathLike[str]) -> str:
    return os.fspath(where) if is_url(os.fspath(where)) else Location.of(where).path


class _Original(NamedTuple):
    """A view's row as its source has it."""

    reader: Reader
    row: Row
    piece: Segment | None  # of that row's audio, if the corpus cut or trimmed it


class _ViewReader(Reader):
    def read(
        self, row: Row, rate: int, crop: Segment | None = None, *, mix: bool = True
    ) -> Iterator[np.ndarray]:
        reader, original, piece = _original(row)
        if piece and crop:
            left = (piece.duration or 0) - crop.offset
            crop = Segment(piece.offset + crop.offset, min(crop.duration or left, left))
        return reader.read(original, rate, crop or piece, mix=mix)

    def seconds(self, row: Row) -> float:
        reader, original, piece = _original(row)
        whole = reader.seconds(original)  # raises if the audio is gone
        return (piece.duration or whole) if piece else whole

    def segment(self, row: Row) -> Segment:
        reader, original, piece = _original(row)
        return WHOLE if piece else reader.segment(original)

    def audio_key(self, row: Row, since: float) -> bytes | None:
        reader, original, piece = _original(row)
        return (key := reader.audio_key(original, since)) and key + ascii(piece).encode()

    def portable(self, row: Row) -> bool:
        return False


def _original(row: Row) -> _Original:
    if row.fault or row.audio is None:
        raise CodeclabError(row.fault)
    return row.audio.place


class CorpusSource(Source):
    """A row has the view's fields, and the audio that was encoded, but with no gain."""

    unit = "row"
    checks_ids = False

    def __init__(self, name: str, rows: Sequence[Row], options: SourceOptions) -> None:
        super().__init__(name, options, Folder(Location.of("")))
        self._rows = rows
        self.reader = _ViewReader(options)

    def scan(self) -> Iterator[Row]:
        return iter(self._rows)

    def row_for(self, fields: Mapping[str, Any]) -> Row:
        return Row(self.name, 0, dict(fields), fault="its audio was that of another corpus")


def source_of(
    name: str,
    rows: Sequence[StoredRow],
    folders: Sequence[CorpusFolder],
    records: np.ndarray,
    options: SourceOptions,
) -> Source:
    """`folders` and `records` have an entry for each of the view's `rows`."""
    found: list[Row] = [Row(name, number, row) for number, row in enumerate(rows)]
    for folder in dict.fromkeys(folders):
        places = [place for place, home in enumerate(folders) if home is folder]
        originals = _originals(folder, [rows[place] for place in places], records[places], options)
        for place, (reader, original) in zip(places, originals, strict=True):
            row, piece = rows[place], None
            if row.get(OFFSET) is not None:
                piece = Segment(row[OFFSET], row[SAMPLES] / folder.plan.provenance.sample_rate)
            label = original.audio and original.audio.name
            audio = Audio(label, None, _Original(reader, original, piece))
            found[place] = found[place]._replace(audio=audio, fault=original.fault)
    if found and all(row.fault for row in found):
        raise CodeclabError(f"{name}: {found[0].fault}")
    return CorpusSource(name, found, options)


def _originals(
    folder: CorpusFolder, rows: Sequence[StoredRow], records: np.ndarray, given: SourceOptions
) -> list[tuple[Reader, Row]]:
    plan = folder.plan
    if "transform" in plan.preparation:
        raise CodeclabError(
            f"{folder.location}: was encoded from transformed audio, which is not kept; give the "
            "source itself"
        )
    if folder.source and not given.audio_root:
        return _found_in([folder.source], rows, records)
    origins = plan.ways_to_audio
    if not origins:
        raise CodeclabError(
            f"{folder.location}: was made from another corpus; give a view of the original corpus"
        )
    opened = []
    for origin in origins:
        options = sources.source_options(origin["options"])
        options = dataclasses.replace(options, audio_root=given.audio_root or options.audio_root)
        if len(origins) == 1 and (
            origin["path"] is None or given.audio_root or plan.format_version == 1
        ):
            return _by_their_paths(rows, options, origin)
        with unless_bad_input() as caught:
            opened += [sources.open_source(origin["path"], options)] if origin["path"] else []
        if caught.error:
            raise CodeclabError(
                f"{folder.location}: its source {origin['path']} cannot be opened; restore it, or "
                "give the folder at which the rows' audio paths start as audio_root"
            )
    return _found_in(opened, rows, records)


def _by_their_paths(
    rows: Sequence[StoredRow], options: SourceOptions, origin: Origin
) -> list[tuple[Reader, Row]]:
    if not options.audio_root and origin["path"]:
        place = Location.of(origin["path"])
        options = dataclasses.replace(
            options, audio_root=(place if place.is_dir() else place.parent).shown
        )
    fields = [
        {name: value for name, value in row.items() if name not in OWN_COLUMNS} for row in rows
    ]
    source = MemorySource(fields, options)
    fault = "its audio was in memory or in a shard; select from your rows by the column source_row"
    return [(source.reader, row._replace(fault=row.fault and fault)) for row in source.scan()]


def _found_in(
    opened: Sequence[Source], rows: Sequence[StoredRow], records: np.ndarray
) -> list[tuple[Reader, Row]]:
    """A row that is listed alike at several places is known only if it has kept its number."""
    wanted = set(records["listed"].tolist())
    alike: dict[int, dict[tuple[int, int], tuple[Reader, Row]]] = {}
    for which, source in enumerate(opened):
        for number, row in enumerate(source.scan()):
            if (listed := row_hash(row)) in wanted:
                alike.setdefault(listed, {})[which, number] = source.reader, row
    fault = "the source no longer has this row; update the corpus, or give audio_root"
    lost = Reader(SourceOptions()), Row("", 0, {}, fault=fault)
    found = []
    for listed, stored in zip(records["listed"].tolist(), rows, strict=True):
        same = alike.get(listed, {})
        in_place = same.get((0, stored[ROW])) if len(opened) == 1 else None
        found.append(in_place or (next(iter(same.values())) if len(same) == 1 else lost))
    return found
