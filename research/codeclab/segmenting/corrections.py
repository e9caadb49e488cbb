"""A user's corrections of the manifest, and how they are kept when it is written again.

A ledger has a hash of each row that was last written. Any other line in the manifest is the
user's, and is copied as it is. A row that is gone was edited or deleted by the user, so no new row
may take its place in time.
"""

import collections
import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import xxhash

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.segmenting import folder as files
from codeclab.segmenting.records import Record
from codeclab.segmenting.rows import Fields, file_seconds_of, owner_of
from codeclab.sources import aligned_rows, text
from codeclab.sources.options import SourceOptions
from codeclab.sources.times import to_channels
from codeclab.storage.locations import Location

_LEDGER, _NEXT_LEDGER = "written.json.gz", "writing.json.gz"
_SAME_TIME_SECONDS = 0.1  # by which a word may move when its audio is only encoded again
_MARGIN_SECONDS = 0.5  # by which a user may widen a clip without taking in other speech
_UNKNOWN = ""  # the recording of a line that belongs to none


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """What is remembered of a row."""

    row: int  # a hash of all its values
    text: int  # and of its text
    start: float
    end: float
    speech: tuple[float, float] | None = None  # of our own rows: from the first word to the last

    @classmethod
    def of(cls, fields: Fields) -> "Mark":
        start = duration = None
        with unless_bad_input():  # the command that reads the line will say what is wrong
            start, duration, _ = SourceOptions().times(fields)
        start = start or 0.0
        return cls(_hash(fields), _hash(fields.get("text")), start, start + (duration or 0.0))

    @classmethod
    def of_ours(cls, row: Fields) -> "Mark":
        first, last = row["words"][0], row["words"][-1]
        speech = row["offset"] + first["start"], row["offset"] + last["end"]
        return msgspec.structs.replace(cls.of(row), speech=speech)

    def overlaps(self, start: float, end: float) -> bool:
        return self.start < end and start < self.end

    def is_same_speech(self, other: "Mark") -> bool:
        """By the words' times, since an edge in the quiet may move with the noise there."""
        times = (self.start, self.end), (other.start, other.end)
        if self.speech and other.speech:
            times = self.speech, other.speech
        moves = (abs(a - b) for a, b in zip(*times, strict=True))
        return self.text == other.text and max(moves) <= _SAME_TIME_SECONDS


class Origin(NamedTuple):
    """Where a recording's clips come from. What is not known, as after a failure, is empty."""

    path: str = ""
    audio: str = ""  # stands for the samples, and for where they start in their file
    channels: list[int] | None = None
    file_seconds: float | None = None
    texts: frozenset[int] = frozenset()  # as in its clips' marks

    @classmethod
    def of(cls, record: Record | None) -> "Origin":
        if record is None or record.place is None or record.result is None:
            return cls()
        place, samples = record.place, record.result.audio
        audio = f"{samples}@{place.offset}" if place.offset else samples
        texts = frozenset(_hash(clip.text) for clip in record.result.segmented.clips)
        return cls(place.audio, audio, place.channels, file_seconds_of(place), texts)


class Entry(msgspec.Struct, frozen=True):
    """The ledger of one recording."""

    path: str = ""  # of its audio
    audio: str = ""  # of the `Origin` that the user's corrections were made for
    made: list[Mark] = []  # all the clips of those samples
    written: list[int] = []  # the rows that were written
    removed: list[Mark] = []  # rows that were once written, and that the user took out
    channels: list[int] | None = None
    file_seconds: float | None = None


Ledger = dict[str, Entry]  # by the recording's id


class Line(NamedTuple):
    mark: Mark
    fields: Fields
    text: str  # as it stands in the manifest
    is_ours: bool = False  # and not edited or added by the user


class Corrections:
    """How the manifest differs from what was last written to it.

    Raises:
        CodeclabError: If a line of it is no JSON object.
    """

    def __init__(self, folder: Location, dropped: Collection[str] = ()) -> None:
        """The corrections of the recordings in `dropped` are forgotten."""
        self._folder, manifest = folder, folder / files.MANIFEST
        self._stamp = manifest.info()
        self._stored = self._read_ledger() if self._stamp else {}
        self._ledger = dict(self._stored)
        ours = {row for entry in self._ledger.values() for row in entry.written}
        ours |= {mark.row for entry in self._ledger.values() for mark in entry.removed}
        self._by_path = collections.defaultdict(list)
        for recording, entry in self._ledger.items():
            self._by_path[entry.path].append(recording)

        self._present: set[int] = set()
        self._lines: dict[str, list[Line]] = collections.defaultdict(list)
        for line in _lines(manifest) if self._stamp else ():
            if line.mark.row in ours and line.mark.row not in self._present:
                self._present.add(line.mark.row)
            else:
                self._lines[self._owner(line)].append(line)
        for recording in dropped:
            self._lines.pop(recording, None)
            self._ledger.pop(recording, None)

    def _read_ledger(self) -> Ledger:
        """A killed run leaves a next ledger, and may or may not have replaced the manifest."""
        records = self._folder / files.RECORDS
        ledger = files.load(records / _LEDGER, Ledger) or {}
        if (following := files.load(records / _NEXT_LEDGER, Ledger)) is None:
            return ledger
        old, new = (
            {row for e in each.values() for row in e.written} for each in (ledger, following)
        )
        present = {line.mark.row for line in _lines(self._folder / files.MANIFEST)}
        is_replaced = bool(present & (new - old)) if new - old else not present & (old - new)
        return following if is_replaced else ledger

    def _owner(self, line: Line) -> str:
        if (named := owner_of(line.fields.get("id"))) in self._ledger:
            return named
        if candidates := self._by_path.get(str(line.fields.get("audio"))):
            channels = to_channels(line.fields.get("channel"))
            candidates = [
                c for c in candidates if self._ledger[c].channels == channels
            ] or candidates
            return min(candidates, key=lambda name: _distance(self._ledger[name].made, line.mark))
        named = str(line.fields.get("recording_id"))
        return named if named in self._ledger else _UNKNOWN

    def follow(self, listed: Mapping[str, Origin]) -> None:
        """Move corrections to the ids that their recordings have now.

        An id changes when a file is renamed, or is reached from another folder.
        """
        moves = self._moves(listed)
        # Corrections with nowhere to go stay, so that `still_fit` refuses their new audio.
        while blocked := [
            old for old, new in moves.items() if new not in moves and self._is_corrected(new)
        ]:
            moves = {old: new for old, new in moves.items() if old not in blocked}
        moved = [(old, self._ledger.pop(old), self._lines.pop(old, [])) for old in moves]
        for old, entry, lines in moved:
            self._ledger[moves[old]] = entry
            self._lines[moves[old]] = [_renamed(line, old, moves[old]) for line in lines]

    def _moves(self, listed: Mapping[str, Origin]) -> dict[str, str]:
        """New ids by old ones. A recording is known by its samples, its path or its sentences."""
        stays = {
            name
            for name, entry in self._ledger.items()
            if name in listed and listed[name].audio in ("", entry.audio)
        }
        by_audio = collections.defaultdict(list)
        for name, entry in self._ledger.items():
            if entry.audio and name not in stays:
                by_audio[entry.audio].append(name)
        moves = {}
        for name, origin in listed.items():
            if name not in stays and by_audio.get(origin.audio):
                moves[by_audio[origin.audio].pop(0)] = name
        for name in sorted(listed.keys() - self._ledger.keys() - set(moves.values())):
            gone = [old for old in self._by_path.get(listed[name].path, ()) if old not in listed]
            if listed[name].path and len(gone) == 1 and gone[0] in self._ledger:
                moves.setdefault(gone[0], name)
        # A file that was converted or denoised has another name and other samples.
        for old in filter(self._is_corrected, sorted(self._ledger.keys() - {*listed, *moves})):
            texts = {mark.text for mark in self._ledger[old].made}
            for name in sorted(listed.keys() - self._ledger.keys() - set(moves.values())):
                if 2 * len(texts & listed[name].texts) > len(texts):
                    moves.setdefault(old, name)
        return moves

    def _is_corrected(self, recording: str) -> bool:
        return bool(self.lines(recording) or self.removed(recording))

    def lines(self, recording: str) -> list[Line]:
        """Those that the user edited or added."""
        return self._lines.get(recording, [])

    def removed(self, recording: str) -> list[Mark]:
        """The rows that the user edited or deleted."""
        entry = self._ledger.get(recording, Entry())
        written = set(entry.written)
        once_written = [*entry.removed, *(mark for mark in entry.made if mark.row in written)]
        return [mark for mark in once_written if mark.row not in self._present]

    def has_clips(self, recording: str) -> bool:
        return bool(self._ledger.get(recording, Entry()).written)

    def recordings(self) -> list[str]:
        """All that the ledger or the user's lines know of."""
        return list(dict.fromkeys([*self._ledger, *self._lines]))

    def still_fit(self, recording: str, origin: Origin, rows: Sequence[Fields]) -> bool:
        """False if the audio has changed, and a corrected sentence is no longer where it was."""
        entry = self._ledger.get(recording, Entry())
        if entry.audio == origin.audio or not entry.made:
            return True
        now = list(map(Mark.of_ours, rows))
        growth = (origin.file_seconds or 0) - (entry.file_seconds or 0)
        is_as_long = abs(growth) <= _SAME_TIME_SECONDS
        for corrected in [*self.removed(recording), *(line.mark for line in self.lines(recording))]:
            if corrected.end > entry.made[-1].end + _MARGIN_SECONDS and not is_as_long:
                return False  # no clip after it shows where the audio was cut or added
            for witness in _witnesses(entry.made, corrected):
                if not any(map(witness.is_same_speech, now)):
                    return False
        return True

    def merged(
        self, recording: str, origin: Origin, rows: Sequence[Fields]
    ) -> tuple[list[Line], Entry]:
        """The recording's lines in the order of time, and its next entry in the ledger."""
        old_path, removed = self._ledger.get(recording, Entry()).path, self.removed(recording)
        own = [_following(line, old_path, origin) for line in self.lines(recording)]
        taken = [*removed, *(line.mark for line in own)]
        taken_ids = {str(line.fields.get("id")) for line in own}

        def is_free(line: Line) -> bool:
            assert line.mark.speech  # a margin may touch a corrected neighbour
            overlaps = any(mark.overlaps(*line.mark.speech) for mark in taken)
            return not (overlaps or line.fields["id"] in taken_ids)

        fresh = [Line(Mark.of_ours(row), row, _as_line(row), is_ours=True) for row in rows]
        written = [line for line in fresh if line.mark.row in self._present or is_free(line)]
        made, hashes = [line.mark for line in fresh], [line.mark.row for line in written]
        entry = Entry(
            origin.path, origin.audio, made, hashes, removed, origin.channels, origin.file_seconds
        )
        return sorted([*written, *own], key=lambda line: line.mark.start), entry

    def without_clips(self, recording: str, *, has_moved: bool = False) -> tuple[list[Line], Entry]:
        """As `merged`, for a recording that failed or that the source no longer has.

        If its audio `has_moved` under the user's lines, they are marked, so that none is encoded.
        """
        entry, removed = self._ledger.get(recording, Entry()), self.removed(recording)
        lines = [_as_moved(line) if has_moved else line for line in self.lines(recording)]
        return lines, msgspec.structs.replace(entry, written=[], removed=removed)

    @contextlib.contextmanager
    def replacing(self, ledger: Ledger) -> Iterator[None]:
        """Replace the manifest within this block, so that the ledger follows even after a kill."""
        records, manifest = self._folder / files.RECORDS, self._folder / files.MANIFEST
        if manifest.info() != self._stamp:
            raise CodeclabError(f"{manifest}: was saved just now; run the command again")
        if (records / _NEXT_LEDGER).is_file():  # settle what a killed run left
            files.save(records / _LEDGER, self._stored)
        files.save(records / _NEXT_LEDGER, ledger)
        yield
        (records / _NEXT_LEDGER).move(records / _LEDGER)


def _lines(manifest: Location) -> Iterable[Line]:
    if not manifest.size():  # as after a run that found no clips
        return
    for number, line in enumerate(text.lines(manifest, None), 1):
        if line := line.strip():
            with unless_bad_input() as caught:
                fields = text.parse_json(line)
            if caught.error or not isinstance(fields, dict):
                cause = caught.error or "is no JSON object; correct the line"
                raise CodeclabError(f"{manifest}, line {number}: {cause}")
            yield Line(Mark.of(fields), fields, line)


def _following(line: Line, old_path: str, origin: Origin) -> Line:
    """A user's line that still fits its audio, with the path and the length which that has now."""
    if line.fields.get("audio") not in (old_path, origin.path):
        return line
    now: Fields = {"audio": origin.path}
    note = _note_of(line)
    note.pop("has_moved", None)
    if origin.file_seconds or "file_seconds" in note:
        note["file_seconds"] = origin.file_seconds
    now[aligned_rows.COLUMN] = note
    return line if line.fields | now == line.fields else _changed(line, now)


def _as_moved(line: Line) -> Line:
    return _changed(line, {aligned_rows.COLUMN: _note_of(line) | {"has_moved": True}})


def _note_of(line: Line) -> Fields:
    """A copy. A line that the user wrote gets one, so that it is guarded like the others."""
    note = line.fields.get(aligned_rows.COLUMN)
    return dict(note) if isinstance(note, dict) else {"offset": line.mark.start}


def _witnesses(made: Sequence[Mark], corrected: Mark) -> Sequence[Mark]:
    """The clips from one that starts no later than the line to one that ends no sooner."""
    before = (n for n, mark in enumerate(made) if mark.start <= corrected.start + _MARGIN_SECONDS)
    after = (n for n, mark in enumerate(made) if mark.end >= corrected.end - _MARGIN_SECONDS)
    first, last = sorted([max(before, default=0), min(after, default=len(made) - 1)])
    return made[first : last + 1]


def _renamed(line: Line, old: str, new: str) -> Line:
    """A user's line, with its recording's new id wherever `rows_of` had put the old one."""
    clip, speaker = line.fields.get("id"), str(line.fields.get("speaker"))
    changes = {}
    if owner_of(clip) == old:
        changes["id"] = new + str(clip).removeprefix(old)
    if line.fields.get("recording_id") == old:
        changes["recording_id"] = new
    if speaker.startswith(f"{old}/"):
        changes["speaker"] = new + speaker.removeprefix(old)
    return _changed(line, changes) if changes else line


def _changed(line: Line, changes: Fields) -> Line:
    fields = line.fields | changes
    return Line(Mark.of(fields), fields, _as_line(fields))


def _as_line(row: Fields) -> str:
    """With the user's own characters, but none that an editor would take for a line's end."""
    line = json.dumps(row, ensure_ascii=False)
    return line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def _hash(value: object) -> int:
    """The same after another program has saved the row, with its own order, nulls and rounding."""
    return xxhash.xxh3_64_intdigest(ascii(_plain(value)).encode())


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return sorted((key, _plain(item)) for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 8)
    return value


def _distance(marks: Sequence[Mark], to: Mark) -> float:
    return min((abs(mark.start + mark.end - to.start - to.end) for mark in marks), default=1e12)
