"""Reading rows, in any thread or process. This imports neither JAX nor pyarrow."""

import contextlib
import functools
import os
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import xxhash

from codeclab.errors import CodeclabError
from codeclab.formats.audio.decoders import ArrayDecoder, Decoder, open_decoder
from codeclab.formats.audio.reading import WHOLE, Segment, read_decoder
from codeclab.formats.audio.recording import Recording
from codeclab.sources import sidecars
from codeclab.sources.options import TIME_ROLES, SourceOptions
from codeclab.sources.paths import Folder
from codeclab.sources.rows import Audio, Cache, Row, Samples, open_held
from codeclab.sources.times import ROUNDING_SECONDS, Times, to_channels
from codeclab.storage.files import read_error

_NEAR_START_SECONDS = 10  # decoding up to here costs about as much as a seek
_KEY_BYTES = 8 << 20  # a larger file is known by its size, its start and its middle
_SEEKABLE = (".wav", ".flac", ".w64", ".rf64", ".aif", ".aiff", ".au", ".sph")


class Reader:
    """Reads the rows of one source. It is small, and can be pickled.

    Every method but `portable` raises `CodeclabError` for a fault of the row, and its subclass
    `StoreError` for a fault of the disk or store.
    """

    def __init__(self, options: SourceOptions, has_offsets: bool = False) -> None:
        """Where some rows have an offset, as `has_offsets` says, one without it starts at 0."""
        self.options = options
        self._has_offsets = has_offsets
        self._cuts_clips = any(map(options.chosen, TIME_ROLES))
        self._channels = to_channels(options.channel)
        self._recordings = Cache[list[Recording]]()
        self._keys = Cache[int]()

    def read(
        self, row: Row, rate: int, crop: Segment | None = None, *, mix: bool = True
    ) -> Iterator[np.ndarray]:
        """The row's audio as float32 blocks at `rate`; or a `crop` of it, timed from its start.

        Blocks are mono [samples], or without `mix`, [samples, channels].
        """
        samples = 0
        with self._opened(row) as (decoder, name, segment):
            # No transcript is timed to a crop of a whole file, so a quick seek will do there.
            exact = segment != WHOLE or crop is None or crop.offset < _NEAR_START_SECONDS
            part = Segment(segment.offset + crop.offset, crop.duration) if crop else segment
            channels, allow = self.channels(row), self.options.allowed
            for block in read_decoder(
                decoder, name, rate, part, channels, exact=exact, mix=mix, allow=allow
            ):
                samples += len(block)
                yield block
        if part == WHOLE:
            self._check_length(row, samples / rate, decoder.rate)

    def read_part(
        self, row: Row, rate: int, part: Segment, channels: Sequence[int] | None, *, mix: bool
    ) -> Iterator[np.ndarray]:
        """As `read` of a crop, but exact to the sample in any format, and of the given channels.

        The row has been read whole before, so its checks are not repeated on this part of it.
        """
        with self._opened(row, is_part=part.offset > 0) as (decoder, name, segment):
            start = round(segment.offset * decoder.rate) + round(part.offset * decoder.rate)
            duration = part.duration
            if segment.duration is not None:
                left = round(segment.duration * decoder.rate) - round(part.offset * decoder.rate)
                duration = min(duration or segment.duration, left / decoder.rate)
            within_file = Segment(start / decoder.rate, duration)
            allow = self.options.allowed | {"cancelling-channels"}
            yield from read_decoder(
                decoder, name, rate, within_file, channels, mix=mix, allow=allow
            )

    def file_rate(self, row: Row) -> int:
        """The sample rate of the row's own audio."""
        with self._opened(row) as (decoder, _, _):
            return decoder.rate

    def within_file(self, row: Row) -> tuple[Segment, float | None]:
        """The part of its file that is read, and the file's length if its header states one.

        Unlike `segment`, it is the whole file where that turns out to be cut to the row's times.
        """
        with self._opened(row) as (decoder, _, segment):
            return segment, decoder.length / decoder.rate if decoder.length else None

    def recording_key(self, row: Row) -> int:
        """A hash that all rows of one recording share, whatever its name, their times or channels.

        It is of the file's bytes, so nothing is decoded.
        """
        audio = _audio_of(row)
        if audio.held is not None or audio.home is None or not self._span(row).start:
            return _content_key(audio)
        file = audio.home.file(audio.name)  # which its other segments will ask for too
        key = file.place.path, file.info().marks, audio.name, audio.place
        return self._keys.get(key, lambda: _content_key(audio))

    def seconds(self, row: Row) -> float:
        """The row's length by its times and its header, 0 if unstated. Raises what those show."""
        with self._opened(row) as (decoder, _, segment):
            return segment.duration or max((decoder.length or 0) / decoder.rate - segment.offset, 0)

    def measure(self, row: Row, rate: int) -> float:
        """As `seconds`, but audio whose header states no length is decoded at `rate`."""
        return self.seconds(row) or sum(map(len, self.read(row, rate))) / rate

    def complete(self, row: Row) -> dict[str, Any]:
        """The row's fields, with any that were too slow to read in a scan."""
        return sidecars.with_sidecar(row, self.options.encoding)

    def segment(self, row: Row) -> Segment:
        """The part of its file that the row's offset, or its start and end, say that it is.

        The file is opened only for times in samples.
        """
        if self.options.time_unit == "samples":
            with self._opened(row) as (_, _, segment):
                return segment
        start, duration, _ = self._span(row)
        return WHOLE if start is None else Segment(start, duration)

    def channels(self, row: Row) -> list[int] | None:
        """The channels that the row takes, counted from 0; None for all."""
        return to_channels(self.options.cells(row.fields).get("channel")) or self._channels

    def part(self, row: Row) -> tuple[Hashable, ...]:
        """The row's span and channels, without opening the file."""
        start, duration, _ = self._span(row)
        cuts = not self._is_note(row) and (start is not None or self._has_offsets)
        return (start or 0.0, duration) if cuts else WHOLE[:], tuple(self.channels(row) or ())

    def audio_key(self, row: Row, since: float) -> bytes | None:
        """16 bytes that identify the row's samples without decoding them.

        None if nothing tells, or if the file changed after `since`, a time as `time.time` gives:
        the file may then have been read before the change. Raises if the file is gone.
        """
        audio = _audio_of(row)
        if audio.home is None:
            content: object = row.stamp  # a digest of the audio that it holds
        else:
            info = audio.home.file(audio.name).info()
            if info.marks is None or info.changed_at >= since:
                return None
            content = info.marks, audio.name, audio.place
        with contextlib.suppress(CodeclabError):  # its times are wrong, as reading it will say
            key = content, audio.track, self.part(row), self.options.time_unit == "samples"
            return xxhash.xxh3_128_digest(ascii(key).encode())
        return None

    def portable(self, row: Row) -> bool:
        """Whether another process can read the row as cheaply. This touches no disk."""
        if row.fault or (audio := row.audio) is None:
            return True
        if audio.home and not audio.home.is_local(audio.name):
            return False
        if audio.held is not None or audio.home is None or audio.home.is_packed:
            return isinstance(audio.held, bytes)
        with contextlib.suppress(CodeclabError):
            if self._span(row).start:
                return str(audio.name).lower().endswith(_SEEKABLE)
        return True

    def _span(self, row: Row, rate: int = 1) -> Times:
        """The times that cut the row's audio."""
        return Times() if self._is_note(row) else self._times(row.fields, rate)

    def _is_note(self, row: Row) -> bool:
        """Whether the row's times refer to a recording that its audio was cut from."""
        return row.audio is not None and row.audio.is_clip and not self._cuts_clips

    def _times(self, fields: Mapping[str, Any], rate: int) -> Times:
        """In seconds. Times in samples stay so if `rate` is 1."""
        unit = {"milliseconds": 1000, "samples": rate}.get(self.options.time_unit or "", 1)
        start, duration, by_offset = self.options.times(fields)
        return Times(start and start / unit, duration and duration / unit, by_offset)

    @contextlib.contextmanager
    def _opened(self, row: Row, is_part: bool = False) -> Iterator[tuple[Decoder, str, Segment]]:
        """The row's decoder, its name for errors, and the part of the file that the row is.

        A lossy file is decoded once for all its segments, and for reads that say `is_part`.
        """
        audio = _audio_of(row)
        name = audio.name or "its audio"
        times = self._span(row)
        reopen = functools.partial(_decoder, audio, name, self.options.allowed)
        kept: list[Recording] = []
        if is_shared := (times.start or is_part) and audio.held is None:
            assert audio.home is not None
            file = audio.home.file(audio.name)
            key = file.place.path, file.info().marks, audio.name, audio.place, audio.track
            kept = self._recordings.get(key, list)
        with contextlib.nullcontext(kept[0]) if kept else reopen() as decoder:
            if is_shared and not decoder.seeks_exactly:
                kept.append(Recording(decoder, reopen))
                decoder = kept[0]
            times = self._span(row, decoder.rate) if self.options.time_unit == "samples" else times
            length = (decoder.length or 0) / decoder.rate
            _refuse_if_edited(audio, name, length)
            yield decoder, name, self._settled(times, audio, length)

    def _settled(self, times: Times, audio: Audio, length: float) -> Segment:
        """The row's segment, after the two cases that only the file's `length` can decide."""
        start, duration, by_offset = times
        misfit = abs(duration - length) if duration else None
        if start is None:
            cuts = self._has_offsets and misfit is not None and misfit > ROUNDING_SECONDS
            return Segment(0.0, duration) if cuts else WHOLE
        # Audio that is just as long as its times say has been cut to them already.
        if duration and not (by_offset and isinstance(audio.home, Folder)):
            overhang = abs(start + duration - length)
            if abs(duration - length) < min(ROUNDING_SECONDS / 2, overhang):
                return WHOLE
        return Segment(start, duration)

    def _check_length(self, row: Row, seconds: float, rate: int) -> None:
        """Refuse audio that is read whole, though its row's times speak of other audio."""
        try:
            start, stated, by_offset = self._times(row.fields, rate)
        except CodeclabError:  # notes that are no times
            return
        if stated:
            fits = abs(stated - seconds) <= (1 if stated % 1 == 0 else 2 * ROUNDING_SECONDS)
        else:
            fits = not 0 < (start or 0) < seconds
        if fits:
            return
        role = "duration" if start is None else "offset" if by_offset else "start"
        column = self.options.column(role, row.fields) or role
        cut = "add an offset" if start is None else f"pass --{role}-column {column}"
        claim = f"a duration of {stated:g} s" if stated else f"a start at {start:g} s"
        raise CodeclabError(
            f"states {claim}, but its audio has {seconds:.3f} s; {cut} to cut the audio, or pass "
            f"--{role}-column '' to use all of it"
        )


def _audio_of(row: Row) -> Audio:
    if row.fault or row.audio is None:
        raise CodeclabError(
            row.fault or "has no audio field; add one, or name it with --audio-column"
        )
    return row.audio


def _refuse_if_edited(audio: Audio, name: str, length: float) -> None:
    """Cutting or inserting audio moves all that follows. Encoding it again only pads it."""
    if length and audio.file_seconds and abs(length - audio.file_seconds) > ROUNDING_SECONDS:
        raise CodeclabError(
            f"{name} has {length:.2f} s, and had {audio.file_seconds:.2f} s when this row's times "
            "were found; restore it, or run `codeclab segment` again and use its new rows"
        )


def _content_key(audio: Audio) -> int:
    with _opened_audio(audio, audio.name or "its audio") as found:
        if isinstance(found, Samples):
            return xxhash.xxh3_64_intdigest(found.array.ravel().view(np.uint8).data)
        size = found.seek(0, os.SEEK_END)
        parts = [(0, size)] if size <= _KEY_BYTES else [(0, 1 << 20), (size // 2, 1 << 16)]
        hashed = xxhash.xxh3_64(seed=size)
        for start, count in parts:
            found.seek(start)
            while count and (data := found.read(count)):
                hashed.update(data)
                count -= len(data)
    return hashed.intdigest()


@contextlib.contextmanager
def _opened_audio(audio: Audio, name: str) -> Iterator[BinaryIO | Samples]:
    try:
        with open_held(audio.held) if audio.held is not None else audio.home.open(audio) as found:  # type: ignore[union-attr]
            yield found
    except OSError as error:
        raise read_error(name, error) from None


@contextlib.contextmanager
def _decoder(audio: Audio, name: str, allow: Collection[str]) -> Iterator[Decoder]:
    with _opened_audio(audio, name) as found:
        if not isinstance(found, Samples):
            with open_decoder(found, name, audio.track, allow) as decoder:
                yield decoder
        elif found.rate is None:
            raise CodeclabError(f"{name}: the array has no sampling_rate beside it; add one")
        else:
            yield ArrayDecoder(found.array, found.rate, name)
