"""Which file goes with which clip: for decoded audio, for labels, and for saving audio."""

import collections
import enum
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.evaluation.cache import digest
from codeclab.evaluation.inputs.clips import Excerpt, Selection
from codeclab.formats.audio.reading import WHOLE, is_audio_name
from codeclab.sources import times
from codeclab.sources.rows import Row

_LONGEST_NAME_BYTES = 200
_COMPARING_RATE = 8000  # to tell whether two clips have the same audio
# A corpus names a piece by adding its start and end in milliseconds to the row's id.
_PIECE_SUFFIX = re.compile(r"(-\d{8,}-\d{8,})+$")

PathParts = tuple[str, ...]  # folders, and then a stem


class Scope(enum.Enum):
    """How much audio a matched file covers, and so where its time starts."""

    RECORDING = enum.auto()  # the whole recording that the clip is a segment of
    SOURCE_ROW = enum.auto()  # the row as it was before a corpus cut or trimmed it
    CLIP = enum.auto()  # the clip alone


class Match(NamedTuple):
    """A clip's file."""

    file: str
    excerpt: Excerpt
    seconds: float  # the clip's length
    scopes: tuple[Scope, ...]  # those that the file's name allows, the widest first
    names_recording: bool  # whether the file is named after the clip's recording

    def start(self, scope: Scope) -> float:
        """The time in the file at which the clip starts, if the file has that scope."""
        if scope is Scope.RECORDING:
            return self.excerpt.segment.offset
        return (self.excerpt.piece_offset or 0.0) if scope is Scope.SOURCE_ROW else 0.0


class _Kind(enum.Enum):
    ID = enum.auto()  # which a corpus keeps when it trims a row
    PIECE_ID = enum.auto()  # of a piece that a corpus cut from a row
    SOURCE_ROW_ID = enum.auto()  # of the row that a piece was cut from
    MADE_UP = enum.auto()  # by us, for a clip with no id or with a repeated one
    RECORDING_ID = enum.auto()
    RECORDING_PATH = enum.auto()


_OF_RECORDING = {_Kind.RECORDING_ID, _Kind.RECORDING_PATH}


class _Name(NamedTuple):
    """One of the names that a clip's file may have."""

    position: int  # of the clip's row in the source
    text: str
    kind: _Kind
    excerpt: Excerpt


def file_name(text: str) -> str:
    """The text as one file name that is not hidden and that any file system takes."""
    end = text.encode(errors="replace")[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    return re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]|^\.', "_", end) or "_"


def _parts(name: str) -> PathParts:
    """A path's folders and stem, each as a valid file name. `a.wav.opus` has the stem `a`."""
    while is_audio_name(name):
        name = os.path.splitext(name)[0]
    parts = [part for part in re.split(r"[/\\]", name) if part.strip(". ")]
    return tuple(map(file_name, parts or ["clip"]))


def _folded(name: str) -> PathParts:
    """As `_parts`, ignoring letter case and Unicode's alternative spellings."""
    return _parts(unicodedata.normalize("NFC", name).casefold())


class _FileIndex:
    """Finds the files that fit a name, in a time that does not grow with the number of files.

    A file fits a name if one's path is the end of the other's. The fit is closer the more parts
    they share, and then the fewer parts are left over.
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._by_path = collections.defaultdict[PathParts, list[str]](list)
        # For each ending of a path, the fewest parts that a file with it has, and those files.
        self._by_ending: dict[PathParts, tuple[int, list[str]]] = {}
        for path, file in sorted(((_folded(f), f) for f in files), key=lambda x: (len(x[0]), x[1])):
            self._by_path[path].append(file)
            for first in range(len(path)):
                fewest, shortest = self._by_ending.setdefault(path[first:], (len(path), []))
                if len(path) == fewest:
                    shortest.append(file)

    def closest(self, name: str) -> tuple[tuple[int, int], list[str]]:
        """How close the best fit is, where larger is closer, and the files that have that fit."""
        path = _folded(name)
        if path in self._by_ending:
            length, files = self._by_ending[path]
            return (len(path), len(path) - length), files
        for first in range(1, len(path)):
            if path[first:] in self._by_path:
                return (len(path) - first, -first), self._by_path[path[first:]]
        return (0, 0), []


class ClipNames:
    """The names by which the selected clips' files are found.

    It also knows the names of unselected rows with the same stems. Otherwise, with a `limit`, a
    clip could take a file that belongs to one of those rows.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._names: dict[int, list[_Name]] = {position: [] for position in selection.positions}
        self._seconds: dict[int, float] = {}  # of the selected clips that can be opened
        for position, row in zip(selection.positions, selection.rows(), strict=True):
            with unless_bad_input():  # the scoring reports the error
                self._names[position] += self._names_of(position, selection.completed(row))
                self._seconds[position] = selection.seconds(row)
        stems = {_folded(name.text)[-1] for names in self._names.values() for name in names}
        for position, row in enumerate(selection.source.scan()):
            with unless_bad_input():
                names = [] if position in self._names else list(self._names_of(position, row))
                if any(_folded(name.text)[-1] in stems for name in names):
                    self._names[position] = names

    def _names_of(self, position: int, row: Row) -> Iterator[_Name]:
        """The names in order of preference. The first is the clip's own, and the second unique."""
        own, excerpt = self.selection.name(row), self.selection.excerpt(row)
        row_id = self.selection.row_id(row)
        if row_id and excerpt.piece_offset is not None:
            row_id = _PIECE_SUFFIX.sub("", row_id)
        if row_id:
            kind = _Kind.ID if row_id == own else _Kind.PIECE_ID
        else:
            kind = _Kind.RECORDING_PATH if own == excerpt.recording else _Kind.MADE_UP
        yield _Name(position, own, kind, excerpt)
        yield _Name(position, f"{own} row {position + 1}", _Kind.MADE_UP, excerpt)
        if row_id and kind is _Kind.PIECE_ID:
            yield _Name(position, row_id, _Kind.SOURCE_ROW_ID, excerpt)
        if excerpt.recording and kind is not _Kind.RECORDING_PATH:
            yield _Name(position, excerpt.recording, _Kind.RECORDING_PATH, excerpt)
        # A corpus fills an empty recording_id with the row's id, though the row may be a segment.
        # And a file that was cut out beforehand has no known place in its recording.
        recording_id = row.fields.get("recording_id")
        is_known = not times.is_blank(recording_id) and str(recording_id) != row_id
        if is_known and excerpt.segment != WHOLE:
            yield _Name(position, str(recording_id), _Kind.RECORDING_ID, excerpt)

    def _claims(self, files: Iterable[str], place: object) -> dict[str, list[_Name]]:
        """For each file, the names that fit it best. Ids compete with ids, and paths with paths."""
        index = _FileIndex(files)
        rivals = collections.defaultdict(list)
        for name in (name for names in self._names.values() for name in names):
            fit, found = index.closest(name.text)
            if len(found) > 1:
                _, unique, *_ = self._names[name.position]
                if len(index.closest(unique.text)[1]) == 1:  # as --save-audio names such a clip
                    continue
                raise CodeclabError(
                    f"{place}: both {found[0]} and {found[1]} fit the clip {name.text}; keep one "
                    "of them, or name a folder that holds only one"
                )
            if found:
                is_path = name.kind in (_Kind.RECORDING_PATH, _Kind.MADE_UP)
                rivals[found[0], is_path].append((fit, name))
        claims = collections.defaultdict[str, list[_Name]](list)
        for (file, _), fits in rivals.items():
            closest = max(fit for fit, _ in fits)
            claims[file] += [name for fit, name in fits if fit == closest]
        return claims

    def match(self, files: list[str], place: object) -> dict[int, Match]:
        """The file of each selected clip that has one, by position. `place` is for messages.

        Raises:
            CodeclabError: If no clip has a file, or one file fits clips that cannot share it.
        """
        claims = self._claims(files, place)
        file_of_name = {name: file for file, names in claims.items() for name in names}
        file_of_clip = {}
        for position in self.selection.positions:
            found = [file_of_name[name] for name in self._names[position] if name in file_of_name]
            if found:
                file_of_clip[position] = found[0]
        if not file_of_clip:
            has = f"its files, such as {files[0]}, fit" if files else "has no such files, so fits"
            raise CodeclabError(
                f"{place}: {has} none of the clips; give each file the name of its clip"
            )

        users = {file: _FileUsers(claims[file]) for file in dict.fromkeys(file_of_clip.values())}
        self._refuse_shared(users, place)
        return {
            position: users[file].match(file, position, self._seconds[position])
            for position, file in file_of_clip.items()
            if position in self._seconds
        }

    def _refuse_shared(self, users: dict[str, "_FileUsers"], place: object) -> None:
        """Refuse a file that would give the same samples to clips whose own audio differs."""
        groups = [
            (file, group) for file, x in users.items() for group in x.groups_of_same_samples()
        ]
        positions = sorted({position for _, group in groups for position in group})
        audio = {at: digest(wave) for at, wave in self.selection.peek(positions, _COMPARING_RATE)}
        for file, group in groups:
            different = sorted({audio[at]: at for at in group if at in audio}.values())
            if len(different) > 1:
                first, second = map(self.selection.source.where, self.selection.rows(different[:2]))
                raise CodeclabError(
                    f"{place}/{file}: fits both {first} and {second}; give the files the names "
                    "that --save-audio gives the originals"
                )

    def for_saving(self) -> dict[int, str]:
        """A relative path for each clip's audio, by position, which `match` finds again."""
        clips = [names for at in self.selection.positions if (names := self._names[at])]
        folders = [_parts(own.text)[:-1] for own, *_ in clips]
        is_absolute = all(os.path.isabs(own.text) for own, *_ in clips)
        common = len(os.path.commonprefix(folders)) * is_absolute  # noqa: RUF071 (of tuples)

        def path(name: _Name) -> str:
            return "/".join(_parts(name.text)[common:]) + ".wav"

        files = {_folded(path(own)): path(own) for own, *_ in clips}
        claims = self._claims(files.values(), self.selection.source.name)
        takers = {file: {name.position for name in names} for file, names in claims.items()}
        return {
            own.position: path(own if takers.get(path(own)) == {own.position} else unique)
            for own, unique, *_ in clips
        }


class _FileUsers:
    """The clips whose names fit one file, and what that says about the file's scope."""

    def __init__(self, names: Iterable[_Name]) -> None:
        self._excerpts: dict[int, Excerpt] = {}
        self._kinds = collections.defaultdict[int, set[_Kind]](set)
        for name in names:
            self._excerpts[name.position] = name.excerpt
            self._kinds[name.position].add(name.kind)
        excerpts = self._excerpts.values()
        self._one_segment = len({excerpt.segment for excerpt in excerpts}) == 1
        self._one_recording = len({excerpt.recording for excerpt in excerpts}) == 1
        row_starts = [x.segment.offset - (x.piece_offset or 0) for x in excerpts]
        self._one_source_row = max(row_starts) - min(row_starts) < 0.001

    def _may_be_source_row(self, position: int) -> bool:
        has_its_id = bool(self._kinds[position] & {_Kind.ID, _Kind.SOURCE_ROW_ID})
        excerpt = self._excerpts[position]
        was_cut = excerpt.piece_offset is not None and (
            excerpt.piece_offset > 0 or excerpt.segment != WHOLE
        )
        return has_its_id and was_cut and self._one_source_row

    def match(self, file: str, position: int, seconds: float) -> Match:
        excerpt = self._excerpts[position]
        names_recording = bool(self._kinds[position] & _OF_RECORDING)
        scopes = []
        if names_recording and excerpt.segment != WHOLE:
            scopes.append(Scope.RECORDING)
        if self._may_be_source_row(position):
            scopes.append(Scope.SOURCE_ROW)
        is_piece = _Kind.SOURCE_ROW_ID in self._kinds[position]
        if (self._one_segment and not is_piece) or not scopes:
            scopes.append(Scope.CLIP)
        return Match(file, excerpt, seconds, tuple(scopes), names_recording)

    def groups_of_same_samples(self) -> list[list[int]]:
        """The positions of each group of several clips that would get the same part of the file."""
        can_be_divided = self._one_recording and all(
            kinds & _OF_RECORDING or self._may_be_source_row(position)
            for position, kinds in self._kinds.items()
        )
        groups = collections.defaultdict(list)
        for position, excerpt in self._excerpts.items():
            groups[(excerpt.segment, excerpt.channels) if can_be_divided else None].append(position)
        return [group for group in groups.values() if len(group) > 1]


def by_scopes(matches: dict[int, Match]) -> list[dict[int, Match]]:
    """The matches in groups of files that are named alike, and so are likely to have one scope."""
    groups = collections.defaultdict[object, dict[int, Match]](dict)
    for position, match in matches.items():
        groups[match.scopes, match.names_recording][position] = match
    return list(groups.values())
