"""From a source's row to what segmenting needs of it: its id, its file, its text and its turns."""

import collections
import dataclasses
import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from codeclab.corpus.preparation.words import Transcript
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.reading import Segment
from codeclab.segmenting.recording import Given, Label
from codeclab.segmenting.records import Place
from codeclab.segmenting.turns import Turn, of_channels, read_rttm
from codeclab.sources.base import Source
from codeclab.sources.options import ROLES, SourceOptions
from codeclab.sources.paths import Folder, is_path
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Row
from codeclab.sources.times import is_blank, to_channels
from codeclab.sources.words import WordTimes, read_word_times
from codeclab.sources.words.slicing import Window
from codeclab.storage.locations import Location, is_url

# Measures and codes of the whole recording or of its whole text, which no clip of it shares.
_OF_THE_WHOLE = re.compile(
    r"(^|_)(duration|dur|length|len|seconds|secs|n?frames|n?samples|size|bytes|md5|sha\d+|checksum)"
    r"(_m?s)?$|^(num|n)_(words|chars|tokens)$|^(word|char)_count$"
    r"|^(audio_codes|speech_tokens?|input_ids|dnsmos|utmos|wer|cer)(_|$)"
)
_LOGIN_OR_QUERY = re.compile(r"(?<=//)[^/]*@|\?.*=.*")  # of a URL


@dataclasses.dataclass(frozen=True)
class Recording:
    """A row of the source, as it is sent to a worker."""

    id: str
    file_id: str
    row: Row
    reader: Reader
    turns: Sequence[Turn] | None = None  # from --rttm, in seconds from the file's start
    fault: str | None = None


def is_a_file(row: Row) -> bool:
    """Whether a manifest can name the row's audio."""
    audio = row.audio
    return bool(audio and isinstance(audio.home, Folder) and audio.held is None and not audio.track)


def id_of(source: Source, row: Row) -> str:
    """The row's own id, or else its path without the suffix, with its span and channels.

    It hangs on no other row, so it stays the same as the source grows.
    """
    if not is_blank(own := source.value(row, "id")):
        return f"{_folder_of(source, row)}{own}"
    if not (row.audio and is_path(row.audio.name)):
        return f"{posixpath.basename(row.file)}:{row.line}"
    name = file_id_of(source, row)
    with unless_bad_input():  # reading the row will say what is wrong with its times
        start = source.options.times(row.fields).start
        name += f"@{start:.15g}" if start else ""
        name += "".join(
            f"#{channel}" for channel in to_channels(source.value(row, "channel")) or ()
        )
    return name


def file_id_of(source: Source, row: Row) -> str:
    """The path of the row's audio without the suffix, which all rows of one file share."""
    path = str(row.audio and row.audio.name)
    path = _LOGIN_OR_QUERY.sub("", path) if is_url(path) else path
    return _folder_of(source, row) + posixpath.splitext(path)[0]


def _folder_of(source: Source, row: Row) -> str:
    folder = row.fields.get("folder") if not source.checks_ids else None
    return f"{folder}/" if folder else ""


class RttmFiles:
    """The turns of `--rttm`, which is a file or a folder of them, by the names of recordings."""

    def __init__(self, where: Location, encoding: str | None, paths: Iterable[str]) -> None:
        """`paths` are those of the source's audio."""
        self._where = where
        self._turns: dict[str, dict[str, list[Turn]]] = {}  # by recording, and by RTTM file
        by_own_name = {}
        files = [where]
        if where.is_dir():
            names = (prefix + name for prefix, sizes in where.walk() for name in sizes)
            files = [where / name for name in names if name.lower().endswith(".rttm")]
            if not files:
                raise CodeclabError(f"{where}: has no .rttm files; give a file or their folder")
        for file in files:
            found = read_rttm(file, encoding)
            for name, turns in found.items():
                self._turns.setdefault(name, {})[file.shown] = turns
            if len(found) == 1:  # diarisers call audio from memory "waveform"
                own = posixpath.relpath(file.path, where.path) if file is not where else file.name
                by_own_name[posixpath.splitext(own)[0]] = {file.shown: turns}
        self._turns |= by_own_name
        self._files_of_stem = collections.Counter(map(_stem, set(paths)))

    def turns_of(self, recording_id: str, row: Row) -> list[Turn]:
        path = str(row.audio and row.audio.name)
        names = [recording_id, str(row.fields.get("recording_id")), path]
        if is_unique := self._files_of_stem[_stem(path)] == 1:
            names += [_stem(path), posixpath.basename(path), _stem(path).replace(" ", "_")]
        if found := next(filter(None, map(self._turns.get, names)), None):
            (first, turns), *others = found.items()
            if other := next((file for file, own in others if sorted(own) != sorted(turns)), None):
                raise CodeclabError(
                    f"{first} and {other} both have turns under this recording's name; join them, "
                    "or give --rttm only the right one"
                )
            return turns
        shared = "" if is_unique else ", whose file has the name of another"
        raise CodeclabError(
            f"{self._where} has no turns of this recording{shared}; call it {recording_id} there"
        )


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def describe(recording: Recording, finds_speakers: bool) -> tuple[Place, Given]:
    """Read the row's sidecars. Raises `CodeclabError` for a fault of the row."""
    row, reader, options = recording.row, recording.reader, recording.reader.options
    if fault := recording.fault or row.fault:
        raise CodeclabError(fault)
    (segment, file_seconds), channels = reader.within_file(row), reader.channels(row)
    if not (row.audio and row.audio.home and is_a_file(row)):
        raise CodeclabError("its audio is not a file of its own; save it as one")
    file = row.audio.home.file(row.audio.name).place

    turns = recording.turns or ([] if finds_speakers else _turns_beside(file, options.encoding))
    turns = of_channels(turns, channels)
    turns = [t._replace(start=t.start - segment.offset, end=t.end - segment.offset) for t in turns]
    fields = reader.complete(row)
    times = read_word_times(fields, reader.segment(row), options)
    given = Given(turns=turns)
    if options.text_column != "" and times.text.strip():
        given = Given(times.text, _labels(times), turns)

    columns = _columns_that_hold(fields, reader.segment(row), options)
    if finds_speakers or given.turns or given.labels:
        columns = {k: v for k, v in columns.items() if k.casefold() not in ROLES["speaker"]}
    recording_id = recording.id if is_blank(own := fields.get("recording_id")) else str(own)
    path = _absolute(file.path) if file.local else file.shown
    speakers_of = None
    if turns and (segment.offset or segment.duration is not None or channels):
        # An RTTM file's names hold throughout the audio file, of which this row is only a part.
        speakers_of = recording.file_id if is_blank(own) else recording_id
    place = Place(recording_id, path, segment.offset, channels, columns, speakers_of, file_seconds)
    return place, given


def _absolute(path: str) -> str:
    """Links stay as they are, unless `..` leads through one."""
    short = os.path.abspath(path)
    return short if os.path.realpath(short) == os.path.realpath(path) else path


def _turns_beside(audio: Location, encoding: str | None) -> list[Turn]:
    names = itertools.product((_stem(audio.name), audio.name), (".rttm", ".RTTM"))
    beside = (audio.parent / (stem + suffix) for stem, suffix in names if audio.local)
    if (file := next((each for each in beside if each.is_file()), None)) is None:
        return []
    found = read_rttm(file, encoding)
    if len(found) > 1 and _stem(audio.name) not in found:
        raise CodeclabError(f"{file} has the turns of other recordings; give it as --rttm")
    return found.get(_stem(audio.name)) or next(iter(found.values()))


def _labels(times: WordTimes) -> list[Label]:
    """Where the speaker changes, if the row's words or cues name their speakers."""
    labels: list[Label] = []
    for word, match in zip(times.words, times.matches or (), strict=False):
        is_named = word.speaker is not None and match.stop > match.start
        if is_named and (not labels or labels[-1].speaker != word.speaker):
            labels.append(Label(match.start, word.speaker))
    return labels


def _columns_that_hold(
    fields: dict[str, Any], segment: Segment, options: SourceOptions
) -> dict[str, object]:
    """As JSON values. Texts, timed lists and lengths describe the whole, so they are dropped."""
    differs = set(Transcript(fields, None, segment, options).of_piece(Window(0, 0, 0, 0)))
    roles = ("audio", "text", "id", "offset", "duration", "start", "end")
    differs |= {name for role, name in options.roles(fields).items() if role in roles}
    of_the_whole = {name for role in roles[1:] if role != "id" for name in ROLES[role]}

    def holds(name: str, value: object) -> bool:
        plain = name.strip().casefold()
        if plain in ROLES["channel"]:  # it may be a broadcaster's name
            return to_channels(value) is None
        return not (name in differs or plain in of_the_whole or _OF_THE_WHOLE.search(plain))

    kept = {str(name): value for name, value in fields.items() if holds(str(name), value)}
    return msgspec.json.decode(msgspec.json.encode(kept, enc_hook=_as_json))


def _as_json(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)
