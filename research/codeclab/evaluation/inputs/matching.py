"""Which file of a folder goes with which clip: for reading decoded audio, and for saving it."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.evaluation.cache import digest
from codeclab.evaluation.inputs.clips import Part, Selection
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources.base import Row

_LONGEST_NAME_BYTES = 200
_LOWEST_RATE = 8000


class Name(NamedTuple):
    """One of the names that a clip's file may have."""

    position: int  # of the clip's row in the source
    text: str
    part: Part
    is_id: bool = False
    is_recording: bool = False  # then the file may hold more than this clip


def file_name(text: str) -> str:
    """Text as one visible name that any file system takes."""
    end = text.encode(errors="replace")[-_LONGEST_NAME_BYTES:].decode(errors="ignore")
    return re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]|^\.', "_", end) or "_"


def _parts(name: str) -> tuple[str, ...]:
    """A path's folders and stem, each fit to be a file's name. `a.wav.opus` has the stem `a`."""
    while is_audio_name(name):
        name = os.path.splitext(name)[0]
    parts = [part for part in re.split(r"[/\\]", name) if part.strip(". ")]
    return tuple(map(file_name, parts or ["clip"]))


def _folded(name: str) -> tuple[str, ...]:
    return _parts(unicodedata.normalize("NFC", name).casefold())


class ClipNames:
    """The names of the selected clips, and of the source's other rows that share a stem with one.

    A file fits a name if one's path is the end of the other's, apart from letter case and audio
    extension. The closest fit wins.
    """

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._names: dict[int, list[Name]] = collections.defaultdict(list)
        for position, row in zip(selection.positions, selection.rows(), strict=True):
            with unless_bad_input():  # which is reported when the row is read
                row = row._replace(fields=selection.source.reader.complete(row))
                self._names[position] += self._names_of(position, row)
        stems = {_folded(name.text)[-1] for names in self._names.values() for name in names}
        for position, row in enumerate(selection.source.scan()):
            with unless_bad_input():
                names = [] if position in self._names else list(self._names_of(position, row))
                if any(_folded(name.text)[-1] in stems for name in names):
                    self._names[position] = names

    def _names_of(self, position: int, row: Row) -> Iterator[Name]:
        """The clip's own name, a name that no other row has, and its recording's name."""
        selection = self.selection
        own, path, part = selection.name(row), selection.path(row), selection.part(row)
        yield Name(position, own, part, bool(selection.text(row, "id")), is_recording=own == path)
        yield Name(position, f"{own} row {position + 1}", part)
        if path and path != own:
            yield Name(position, path, part, is_recording=True)

    def _claims(self, files: Iterable[str], place: object) -> dict[str, list[Name]]:
        """For each file, the ids and the paths that fit it best."""
        by_stem = collections.defaultdict(list)
        for file in files:
            by_stem[_folded(file)[-1]].append((_folded(file), file))
        claims = collections.defaultdict(list)
        for name in (name for names in self._names.values() for name in names):
            ours = _folded(name.text)
            fits = sorted(
                ((shared, -abs(len(ours) - len(theirs))), file)
                for theirs, file in by_stem.get(ours[-1], [])
                if ours[-(shared := min(len(ours), len(theirs))) :] == theirs[-shared:]
            )
            if len(fits) > 1 and fits[-2][0] == fits[-1][0]:
                raise CodeclabError(
                    f"{place}: both {fits[-2][1]} and {fits[-1][1]} fit the clip {name.text}; keep "
                    "one of them, or name a folder that holds only one"
                )
            for fit, file in fits[-1:]:
                claims[file, name.is_id].append((fit, name))
        best = collections.defaultdict[str, list[Name]](list)
        for (file, _), rivals in claims.items():
            closest = max(fit for fit, _ in rivals)
            best[file] += [name for fit, name in rivals if fit == closest]
        return best

    def match(self, files: list[str], place: object) -> dict[int, tuple[str, Name]]:
        """By position, each selected clip's file if it has one, and the name that the file fits.

        Raises:
            CodeclabError: If no clip has a file, or one file fits clips whose audio differs.
        """
        claims = self._claims(files, place)
        file_of = {name: file for file, names in claims.items() for name in names}
        matched = {
            position: (file_of[name], name)
            for position in self.selection.positions
            for name in reversed(self._names[position])
            if name in file_of
        }
        if not matched:
            has = f"its files, such as {files[0]}, fit" if files else "has no such files, so fits"
            raise CodeclabError(
                f"{place}: {has} none of the clips; give each file the name of its clip"
            )
        self._refuse_shared({file: claims[file] for file, _ in matched.values()}, place)
        return matched

    def _refuse_shared(self, claims: dict[str, list[Name]], place: object) -> None:
        """Clips may share a file only as parts of one recording, or if their audio is the same."""
        takers = collections.defaultdict(set)
        for file, names in claims.items():
            in_parts = all(name.is_recording and name.text == names[0].text for name in names)
            for name in names:
                takers[file, name.part if in_parts else None].add(name.position)
        shared = {at: key for key, rows in takers.items() if len(rows) > 1 for at in rows}
        source = self.selection.source
        first: dict[object, tuple[Row, str]] = {}
        for position, row in zip(sorted(shared), self.selection.rows(sorted(shared)), strict=True):
            heard = digest(np.concatenate(list(source.reader.read(row, _LOWEST_RATE))))
            other, theirs = first.setdefault(shared[position], (row, heard))
            if heard != theirs:
                raise CodeclabError(
                    f"{place}/{shared[position][0]}: fits both {source.where(other)} and "
                    f"{source.where(row)}; give the files the names that --save-audio gives the "
                    "originals"
                )

    def for_saving(self) -> dict[int, str]:
        """By position, a relative path for each clip's audio, which `match` finds again."""
        clips = [names for at in self.selection.positions if (names := self._names[at])]
        folders = [_parts(own.text)[:-1] for own, *_ in clips]
        is_absolute = all(os.path.isabs(own.text) for own, *_ in clips)
        common = len(os.path.commonprefix(folders)) * is_absolute  # noqa: RUF071 (of tuples)

        def path(name: Name) -> str:
            return "/".join(_parts(name.text)[common:]) + ".wav"

        files = {_folded(path(own)): path(own) for own, *_ in clips}
        claims = self._claims(files.values(), self.selection.source.name)
        takers = {file: {name.position for name in names} for file, names in claims.items()}
        return {
            own.position: path(own if takers.get(path(own)) == {own.position} else numbered)
            for own, numbered, *_ in clips
        }
