"""From a corpus's rows back to their audio, so that a view is a source like any other.

A corpus records how its original source was opened. A row is sought there by the hash of its
listing, or else by its path. Whatever is found is checked before it is used; see `StoredAudio`.
"""

import dataclasses
import itertools
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from codeclab.corpus.format.column_types import holds_json
from codeclab.corpus.format.imported import is_imported
from codeclab.corpus.format.own_columns import OWN_COLUMNS, RIGHT_CODES, SAMPLES
from codeclab.corpus.format.plan import Origin
from codeclab.corpus.format.records import RowAudio
from codeclab.corpus.format.shards import StoredRow
from codeclab.corpus.inputs.decode_row import row_hash
from codeclab.corpus.inputs.stored_audio import Candidate, CorpusReader, StoredAudio
from codeclab.corpus.reading.folder import CorpusFolder
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources import api as sources
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.memory import MemorySource
from codeclab.sources.options import TIME_ROLES
from codeclab.sources.paths import Folder, SearchPath
from codeclab.sources.rows import Audio, Row
from codeclab.sources.times import ROUNDING_SECONDS, to_channels, to_seconds
from codeclab.storage.locations import Location, is_url

_ADDRESS_ROLES = ("audio", "offset", "start", "end", "channel")
_COLUMNS = tuple(f"{role}_column" for role in (*_ADDRESS_ROLES, "duration", "id"))
_MEANINGS = (*_COLUMNS[1:], "time_unit")
_MOST_CANDIDATES = 8  # rows that are listed alike, of which each is decoded to find the right one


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


def with_working_folder(origin: Origin, source: Source) -> Origin:
    """If a manifest's paths start in the working folder, record it, so that any other will do."""
    if origin["path"] is None or "audio_root" in origin["options"]:
        return origin
    with unless_bad_input():
        audio = next((row.audio for row in source.scan() if not row.fault), None)
        if audio and isinstance(audio.home, SearchPath) and not os.path.isabs(str(audio.name)):
            here, found = Location.of(""), audio.home.file(audio.name).place
            if found.path == (here / audio.name).path and audio.home.root.path != here.path:
                return _at_root(origin, here.path)
    return origin


def _absolute(where: str | os.PathLike[str]) -> str:
    return os.fspath(where) if is_url(os.fspath(where)) else Location.of(where).path


def address_columns(folder: CorpusFolder, names: Sequence[str]) -> dict[str, str]:
    """Those of a view's columns that say which audio a row is, each with its role."""
    roles = _column_options([folder], SourceOptions()).roles(names)
    return {roles[role]: role for role in (*_ADDRESS_ROLES, "duration") if role in roles}


def reading_of(origin: Origin) -> dict[str, str | Sequence[str]]:
    """Those of an origin's options that say which audio a row is. They name no place."""
    kept = (*_COLUMNS, "time_unit", "channel", "allow")
    return {name: value for name, value in origin["options"].items() if name in kept}


def options_of(folder: CorpusFolder) -> SourceOptions:
    """What gives a row of that corpus its times and its channels."""
    channels = [origin["options"].get("channel") for origin in folder.plan.ways_to_audio]
    is_agreed = channels and all(channel == channels[0] for channel in channels)
    given = sources.source_options({"channel": channels[0] if is_agreed else None})
    return _column_options([folder], given)


def names_other_audio(role: str, stored: object, mapped: object, seconds: float) -> bool:
    """Whether `map` has made a row of that length say that it is other audio than was encoded."""
    if stored == mapped or (mapped is None and role != "audio"):
        return False
    with unless_bad_input():
        if role == "duration":
            return abs((to_seconds(mapped, role) or seconds) - seconds) > ROUNDING_SECONDS
        if role == "channel":
            return to_channels(mapped) != to_channels(stored)
    return True


class ViewRows(NamedTuple):
    """A view's rows without their codes, and what goes with each."""

    rows: Sequence[StoredRow]
    folders: Sequence[CorpusFolder]
    records: np.ndarray
    audio: Sequence[RowAudio]
    stamps: Mapping[int, Sequence[int]]  # by audio hash
    schema: pa.Schema


class CorpusSource(Source):
    """A row has the view's fields, and the samples that were encoded.

    Attributes:
        origins: How the original sources were opened, which a corpus of this one records in turn.
        open_sources: Those of them that this process holds, perhaps with their audio.
        own_columns: The columns that describe the view's codes.
        text_copied_from: The column that `text` repeats, if there is one.
    """

    unit = "row"
    checks_ids = False
    is_in_memory = True

    def __init__(
        self,
        name: str,
        rows: Sequence[Row],
        folders: Sequence[CorpusFolder],
        options: SourceOptions,
        schema: pa.Schema,
    ) -> None:
        super().__init__(name, options, Folder(Location.of("")))
        self._rows, self._schema = rows, schema
        self.text_copied_from = text_copied_from(folders)
        self.reader = CorpusReader(options)
        origins = (_at_root(o, options.audio_root) for f in folders for o in f.plan.ways_to_audio)
        self.origins = list({ascii(origin): origin for origin in origins}.values())
        self.open_sources = [source for folder in folders for source in folder.sources]
        self.own_columns = {name for folder in folders for name in folder.plan.own_columns}

    def check_one_reading(self) -> None:
        """Pieces get their times and ids in their source's columns and unit, which must agree."""
        readings = [
            {name: value for name, value in origin["options"].items() if name in _MEANINGS}
            for origin in self.origins
        ]
        if other := [reading for reading in readings if reading != readings[0]]:
            raise CodeclabError(
                f"{self.name}: joins sources that were read differently ({readings[0]} against "
                f"{other[0]}); cut or trim each corpus by itself, and join the results"
            )
        unit = (readings and readings[0].get("time_unit")) or "seconds"
        if (self.options.time_unit or "seconds") != unit and self._states_times():
            raise CodeclabError(f"{self.name}: has its times in {unit}; leave out --time-unit")

    def _states_times(self) -> bool:
        return bool(self.options.roles(self._schema.names).keys() & {*TIME_ROLES, "duration"})

    def arrow_types(self) -> dict[str, pa.DataType]:
        return {field.name: field.type for field in self._schema if not holds_json(field)}

    def scan(self) -> Iterator[Row]:
        return iter(self._rows)

    def select(self, ranges: Sequence[range]) -> Iterator[Row]:
        return itertools.chain.from_iterable(self._rows[r.start : r.stop] for r in ranges)

    def row_for(self, fields: Mapping[str, Any]) -> Row:
        return Row(self.name, 0, dict(fields), fault="its audio was that of another corpus")


def text_copied_from(folders: Sequence[CorpusFolder]) -> str | None:
    """The column that `text` repeats, in the first of the corpora that has one."""
    return next(filter(None, (folder.text_copied_from for folder in folders)), None)


def source_of(
    name: str, folders: Sequence[CorpusFolder], view: ViewRows, given: SourceOptions
) -> Source:
    """Raises if none of the rows has a way to its audio."""
    found = [Row(name, number, row) for number, row in enumerate(view.rows)]
    options = _column_options(folders, given)
    for folder in folders:
        _refuse_other_address(name, folder, view.schema.names, given)
        places = [place for place, home in enumerate(view.folders) if home is folder]
        finder = _Finder(folder, given.audio_root, {view.audio[place].listed for place in places})
        for place in places:
            with unless_bad_input() as caught:
                stored = _stored_audio(folder, finder, view, place)
                original = stored.candidates[0].row.audio
                audio = Audio(original and original.name, None, stored, is_clip=True)
                found[place] = found[place]._replace(audio=audio)
            if caught.error:
                found[place] = found[place]._replace(fault=str(caught.error))
    if found and all(row.fault for row in found):
        raise CodeclabError(f"{name}: {found[0].fault}")
    return CorpusSource(name, found, folders, options, view.schema)


def _refuse_other_address(
    name: str, folder: CorpusFolder, names: Sequence[str], given: SourceOptions
) -> None:
    """A row's audio is what was encoded, so a flag that chooses other audio would do nothing."""
    read_with = [origin["options"] for origin in folder.plan.ways_to_audio]
    roles = _column_options([folder], SourceOptions()).roles(names)
    for role in _ADDRESS_ROLES:
        column = given.column(role, names) if given.chosen(role) else None
        is_as_before = any(chosen.get(f"{role}_column") == column for chosen in read_with)
        if column and column != roles.get(role) and not is_as_before:
            raise CodeclabError(
                f"{name}: gives the audio that was encoded, which its column {column} did not "
                f"choose; leave out --{role}-column, or give the original source, or the rows of "
                "to_pandas()"
            )


def _stored_audio(
    folder: CorpusFolder, finder: "_Finder", view: ViewRows, place: int
) -> StoredAudio:
    audio, row, record = view.audio[place], view.rows[place], view.records[place]
    if audio.is_transformed:
        raise CodeclabError(
            "was encoded from transformed audio, which is not kept; give the source itself"
        )
    if not record["audio"]:
        raise CodeclabError(
            "its codes were imported, so the audio that was encoded is not known; decode the "
            "codes, or give the recordings themselves as the source"
        )
    return StoredAudio(
        audio,
        finder.candidates(audio, row),
        folder.plan.provenance.sample_rate,
        row[SAMPLES],
        RIGHT_CODES in folder.plan.own_columns,
        source_hash := int(record["audio"]),
        view.stamps.get(source_hash, ()),
        (int(record["key"]), int(record["tie"])),
    )


def _column_options(folders: Sequence[CorpusFolder], given: SourceOptions) -> SourceOptions:
    """`given`, and for columns that it does not name, what the corpus's source was read with."""
    names = {"", *(name for folder in folders for name in folder.names)}
    # With the transcripts named, pieces that have none are not taken for a misread source.
    inherited: dict[str, Any] = {"text_column": "text" if "text" in names else ""}
    for folder in reversed(folders):
        for origin in folder.plan.ways_to_audio:
            chosen = (origin["options"] | _id_column_of(folder)).items()
            inherited |= {
                k: v for k, v in chosen if (k in _COLUMNS and v in names) or k == "time_unit"
            }
        if "text" in folder.schema.names and folder.plan.text_column:
            inherited["text_column"] = folder.plan.text_column
    origins = [origin["options"] for folder in folders for origin in folder.plan.ways_to_audio]
    for name in ("word_times_from", "drop_times"):  # which hold for all rows, or else for none
        if origins and all(options.get(name) == origins[0].get(name) for options in origins):
            inherited[name] = origins[0].get(name)
    inherited = {name: value for name, value in inherited.items() if getattr(given, name) is None}
    return dataclasses.replace(given, **inherited)


def _id_column_of(folder: CorpusFolder) -> dict[str, str]:
    """A corpus of a corpus may have been given one that the original source was not."""
    chosen = None if folder.plan.is_saved_view else folder.plan.read_with.get("id_column")
    return {"id_column": chosen} if isinstance(chosen, str) else {}


def _at_root(origin: Origin, audio_root: str | None) -> Origin:
    if not audio_root:
        return origin
    return Origin(
        path=origin["path"], options={**origin["options"], "audio_root": _absolute(audio_root)}
    )


class _Finder:
    """Seeks one corpus's rows in its original sources. `wanted` are their `listed` hashes."""

    def __init__(self, folder: CorpusFolder, audio_root: str | None, wanted: set[int]) -> None:
        self._fault = "the source no longer has this row; update the corpus, or give audio_root"
        self._audio_root = audio_root
        self._is_imported = is_imported(folder.plan.provenance)
        self._listed: list[Source] = [] if audio_root else list(folder.sources)
        self._by_path: list[Source] = list(self._listed)
        origins = folder.plan.ways_to_audio
        for origin in origins if not self._listed or len(origins) > 1 else ():
            self._open(origin, audio_root)
        if not self._by_path:
            self._fault = "was made from another corpus; give a view of the original corpus"

        self._alike: dict[int, dict[tuple[int, int], Candidate]] = {}
        for which, source in enumerate(self._listed if wanted - {0} else ()):
            with unless_bad_input():  # a source that has become unreadable has no rows to give
                for number, row in enumerate(source.scan()):
                    if (listed := row_hash(row)) in wanted:
                        found = Candidate(source.reader, row)
                        self._alike.setdefault(listed, {})[which, number] = found

    def _open(self, origin: Origin, audio_root: str | None) -> None:
        as_stored, path = sources.source_options(origin["options"]), origin["path"]
        options = sources.source_options(_at_root(origin, audio_root)["options"])
        places = _places_of(path, audio_root) if path else []
        if path and as_stored.audio_root and not audio_root:  # it may have moved before this corpus
            places += [place for place in _places_of(path, as_stored.audio_root) if place != path]
        for place in places:
            with unless_bad_input():
                has_moved_whole = place != path and not as_stored.audio_root
                self._listed.append(
                    sources.open_source(place, as_stored if has_moved_whole else options)
                )
                self._by_path.append(self._listed[-1])
                if place == path and not audio_root:
                    return
                break
        if audio_root:
            self._fault = (
                f"its audio is not in {audio_root}; give the folder at which the rows' audio "
                "paths start, or that now has the source, as audio_root"
            )
        elif path:
            source = Location.of(path)
            root = options.audio_root or (source if source.is_dir() else source.parent).shown
            options = dataclasses.replace(options, audio_root=root)
            self._fault = (
                f"its source {path} cannot be opened; restore it, or give the folder at which the "
                "rows' audio paths start as audio_root"
            )
        elif self._is_imported:
            self._fault = (
                "was imported from an export, which hides its folders; give the folder at which "
                "the rows' audio paths start as audio_root"
            )
        else:
            self._fault = (
                "its audio was in memory, or its file is gone; give the folder at which the rows' "
                "audio paths start as audio_root, or select from your rows by source_row"
            )
        self._by_path.append(MemorySource([], options))

    def candidates(self, audio: RowAudio, row: StoredRow) -> list[Candidate]:
        """The likeliest first. Raises if there are none."""
        alike = self._alike.get(audio.listed, {})
        in_place = [alike.get((which, audio.number)) for which in range(len(self._listed))]
        others = (
            c
            for (_, n), c in itertools.islice(alike.items(), _MOST_CANDIDATES)
            if n != audio.number
        )
        found = [*filter(None, in_place), *others]
        if self._audio_root:  # a listing may still give the paths from before the move
            found = [candidate for candidate in found if _names_a_file(candidate.row)]
        if found := found or self._named_by(audio, row):
            return found
        raise CodeclabError(self._fault)

    def _named_by(self, audio: RowAudio, row: StoredRow) -> list[Candidate]:
        """A piece's own times usually name its span. They may also name its source row's, as in an
        older corpus, or a place in a longer recording that its file was cut from.
        """
        fields = {name: value for name, value in row.items() if name not in OWN_COLUMNS}
        found = []
        for source in self._by_path:
            named = (source.row_for(some) for some in self._spellings(source, fields))
            if (original := next(filter(_names_a_file, named), None)) is None:
                continue
            is_piece = audio.span and audio.hash
            found += [Candidate(source.reader, original, True)] if is_piece else []
            found.append(Candidate(source.reader, original))
            roles = source.options.roles(original.fields)
            times = {roles.get(role) for role in (*_ADDRESS_ROLES[1:], "duration")} - {None}
            if "duration" in roles and not roles.keys() & TIME_ROLES:  # other rows had offsets
                from_0 = original.fields | {source.options.offset_column or "offset": 0}
                found.append(Candidate(source.reader, original._replace(fields=from_0)))
            if audio.listed and audio.hash and times:  # unless `map` has changed them
                untimed = {name: v for name, v in original.fields.items() if name not in times}
                found.append(Candidate(source.reader, original._replace(fields=untimed)))
        return found

    def _spellings(self, source: Source, fields: StoredRow) -> Iterator[StoredRow]:
        """The fields, and then for moved audio, ever shorter ends of an absolute path."""
        yield fields
        column = source.options.column("audio", fields)
        if self._audio_root and column and os.path.isabs(path := str(fields[column])):
            parts = path.strip("/").split("/")
            yield from (fields | {column: "/".join(parts[at:])} for at in range(len(parts)))


def _places_of(path: str, audio_root: str | None) -> list[str]:
    """Where a source may be: where it was, or after a move, in `audio_root` or as that folder."""
    if not audio_root:
        return [path]
    return [
        posixpath.join(_absolute(audio_root), posixpath.basename(path.rstrip("/"))),
        path,
        audio_root,
    ]


def _names_a_file(row: Row) -> bool:
    with unless_bad_input():
        return bool(
            not row.fault and row.audio and row.audio.home and row.audio.home.file(row.audio.name)
        )
    return False
