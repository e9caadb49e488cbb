"""Reading a corpus row's audio again, and checking that it is what was encoded.

Reader processes import this, so it stays light.
"""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from codeclab.corpus.format.records import FIRST_HASH, RowAudio, Span
from codeclab.corpus.preparation.samples import AudioHash, sliced, with_gain
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.reading import WHOLE, Segment
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Cache, Row
from codeclab.sources.times import to_channels

_CONTEXT_SECONDS = 1  # on each side of a span; far more than the resampler's filter reaches
_SOURCE_HASHES = Cache[tuple[AudioHash, AudioHash]]()  # a recording's pieces share one reading


def hash_of(*values: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(values).encode())


class Candidate(NamedTuple):
    """A row of an original source that may have a corpus row's audio."""

    reader: Reader
    row: Row
    is_cut_already: bool = False  # its own times are the piece's, so the span is not applied again


@dataclasses.dataclass
class StoredAudio:
    """A corpus row's way back to its audio. Nothing is read until the audio is asked for."""

    record: RowAudio
    candidates: Sequence[Candidate]
    rate: int  # the model's, at which the hashes were taken
    samples: int  # that were encoded
    is_stereo: bool  # whether two channels were encoded
    source_hash: int  # the `audio` of its source row's record
    stamps: Sequence[int]  # that its file had when that hash was taken
    split_key: tuple[int, int]  # the `key` and `tie` of that record
    _verified: Candidate | None = None

    def original(self) -> Candidate:
        """The candidate that has the audio which was encoded.

        Raises:
            CodeclabError: If none has.
        """
        if self._verified is None:
            self._verified = next(filter(self._has_its_stamp, self.candidates), None)
        faults = []
        for candidate in self.candidates if self._verified is None else ():
            with unless_bad_input() as caught:
                if self._has_its_hash(candidate):
                    self._verified = candidate
                    break
            faults.append(caught.error)
        if self._verified:
            return self._verified
        if all(faults) and faults[0]:
            raise faults[0]
        name = (audio := self.candidates[0].row.audio) and audio.name
        raise CodeclabError(
            f"{name or 'its audio'}: is not the audio that was encoded; restore it, update the "
            "corpus with `codeclab tokenize --update`, or give the new audio as the source"
        )

    def key_of(self, candidate: Candidate, since: float, channels: object) -> bytes | None:
        """As `Reader.audio_key`, for this row when its corpus is a source."""
        key = candidate.reader.audio_key(candidate.row, since)
        taken = self.record.span, candidate.is_cut_already, channels, self.record.gain_db
        return key and key + ascii(taken).encode()

    def channels_of(self, candidate: Candidate) -> list[int] | None:
        chosen = self.record.channels
        return list(chosen) if chosen else candidate.reader.channels(candidate.row)

    def read(
        self,
        candidate: Candidate,
        rate: int,
        crop: Segment | None,
        channels: list[int] | None,
        *,
        mix: bool,
    ) -> Iterator[np.ndarray]:
        """The row's samples without their gain, or a `crop` of them."""
        reader, row, is_cut_already = candidate
        span = None if is_cut_already else self.record.span
        if span is None and channels == reader.channels(row):
            return reader.read(row, rate, crop, mix=mix)
        if span and span.cut_after_resampling and rate == span.rate and crop is None:
            return _cut_after_resampling(candidate, span, channels, mix)
        whole = Segment(span.start / span.rate, span.samples / span.rate) if span else WHOLE
        return reader.read_part(row, rate, _within(whole, crop), channels, mix=mix)

    def _has_its_stamp(self, candidate: Candidate) -> bool:
        """The stamp is that of the source row, or that of a piece which was tokenized again."""
        with unless_bad_input():
            key = (
                None
                if candidate.is_cut_already
                else candidate.reader.audio_key(candidate.row, math.inf)
            )
            if key and hash_of(key) in self.stamps:
                return True
            again = key and self.key_of(candidate, math.inf, self.channels_of(candidate))
            return bool(again) and hash_of(again) in self.stamps
        return False

    def _has_its_hash(self, candidate: Candidate) -> bool:
        mix = not self.is_stereo
        if self.record.hash:
            blocks = self.read(candidate, self.rate, None, self.channels_of(candidate), mix=mix)
            return AudioHash.of(with_gain(blocks, self.record.gain_db)).value == self.record.hash
        if candidate.is_cut_already:
            return False
        hashes = _source_hashes(candidate, self.rate, mix)
        if self.source_hash < FIRST_HASH:  # version 1 kept no hash, so only the length can tell
            return hashes[0].samples == self.samples
        return any(hashed.value == self.source_hash for hashed in hashes)


def _source_hashes(candidate: Candidate, rate: int, mix: bool) -> tuple[AudioHash, AudioHash]:
    """Of both kinds, since a saved view may join corpora that were begun in different versions."""

    def hashes() -> tuple[AudioHash, AudioHash]:
        older, blocks = AudioHash(), candidate.reader.read(candidate.row, rate, mix=mix)
        return AudioHash.of(older.through(blocks, sha256=True)), older

    key = candidate.reader.audio_key(candidate.row, math.inf)
    return _SOURCE_HASHES.get((key, rate, mix), hashes) if key else hashes()


def _within(whole: Segment, crop: Segment | None) -> Segment:
    if crop is None:
        return whole
    left = None if whole.duration is None else whole.duration - crop.offset
    duration = min(filter(None, (crop.duration, left)), default=None)
    return Segment(whole.offset + crop.offset, duration)


def _cut_after_resampling(
    candidate: Candidate, span: Span, channels: list[int] | None, mix: bool
) -> Iterator[np.ndarray]:
    """Resample the span with its surroundings, from a whole second, where both rates meet."""
    reader, row, _ = candidate
    first = max(span.start // span.rate - _CONTEXT_SECONDS, 0)
    stop = (span.start + span.samples) / span.rate + _CONTEXT_SECONDS
    is_near_end = stop >= reader.seconds(row)
    part = Segment(first, None if is_near_end else stop - first)
    start = span.start - first * span.rate
    blocks = reader.read_part(row, span.rate, part, channels, mix=mix)
    return sliced(blocks, start, start + span.samples)


def stored_audio(row: Row) -> StoredAudio:
    if row.fault or row.audio is None:
        raise CodeclabError(row.fault)
    stored: StoredAudio = row.audio.place
    return stored


class CorpusReader(Reader):
    """Reads the rows of a corpus or a view. Each holds a `StoredAudio` as its audio's `place`."""

    def read(
        self, row: Row, rate: int, crop: Segment | None = None, *, mix: bool = True
    ) -> Iterator[np.ndarray]:
        blocks = self.read_without_gain(row, rate, crop, mix=mix)
        yield from with_gain(blocks, stored_audio(row).record.gain_db)

    def read_without_gain(
        self, row: Row, rate: int, crop: Segment | None = None, *, mix: bool = True
    ) -> Iterator[np.ndarray]:
        stored = stored_audio(row)
        yield from stored.read(stored.original(), rate, crop, self.channels(row), mix=mix)

    def file_rate(self, row: Row) -> int:
        reader, original, _ = stored_audio(row).original()
        return reader.file_rate(original)

    def seconds(self, row: Row) -> float:
        stored = stored_audio(row)
        reader, original, _ = stored.original()
        span = stored.record.span
        return span.samples / span.rate if span else reader.seconds(original)

    def segment(self, row: Row) -> Segment:
        """The row's span within its recording's file."""
        stored = stored_audio(row)
        reader, original, is_cut_already = stored.original()
        within_file, span = reader.segment(original), stored.record.span
        if span is None or is_cut_already:
            return within_file
        return Segment(within_file.offset + span.start / span.rate, span.samples / span.rate)

    def channels(self, row: Row) -> list[int] | None:
        """Those that were encoded, unless a `channel` is asked for and the source named none."""
        stored = stored_audio(row)
        reader, original, _ = candidate = stored.original()
        is_named = to_channels(reader.options.cells(original.fields).get("channel"))
        return (None if is_named else self._channels) or stored.channels_of(candidate)

    def part(self, row: Row) -> tuple[Hashable, ...]:
        stored = stored_audio(row)
        return stored.record.hash or stored.source_hash, stored.record.span, stored.record.gain_db

    def audio_key(self, row: Row, since: float) -> bytes | None:
        stored = stored_audio(row)
        return stored.key_of(stored.original(), since, self.channels(row))

    def portable(self, row: Row) -> bool:
        return False


def files_of(rows: Iterable[Row]) -> Iterator[str]:
    """The files and shards that hold the rows' audio, also where the rows are a corpus's."""
    for row in rows:
        with unless_bad_input():  # such a row fails on its own
            if row.audio and isinstance(row.audio.place, StoredAudio):
                yield from files_of([row.audio.place.original().row])
            elif row.audio and row.audio.home and not row.fault:
                place = row.audio.home.file(row.audio.name).place
                yield place.path if place.local else place.shown
