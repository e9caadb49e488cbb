"""Audio files to blocks of float samples: libsndfile where it is right, FFmpeg elsewhere."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import BinaryIO, Protocol

import numpy as np

from codeclab.errors import CodeclabError
from codeclab.formats.audio import containers, faults, pcm
from codeclab.formats.audio.sndfile import CLIP_BLOCK, SndfileDecoder
from codeclab.formats.audio.views import spliced
from codeclab.storage.files import check_head


class Decoder(Protocol):
    rate: int
    length: int | None  # samples, as far as the header knows
    lossy: bool
    bounded: bool  # whether its samples are integers, and so cannot pass full scale
    seeks_exactly: bool

    def blocks(self, start: int, stop: int | None = None) -> Iterator[np.ndarray]:
        """Blocks [samples, channels] from `start` to `stop`. Raises if the file ends too soon.

        Unless it `seeks_exactly`, a decoder is read once, and a `start` above 0 is only near.
        """


class ArrayDecoder:
    """Samples in any layout and type that `pcm` takes. Shape and rate are checked at once."""

    lossy, bounded, seeks_exactly = False, False, True

    def __init__(self, audio: object, rate: object, name: str) -> None:
        self._samples = pcm.by_channel(audio, name)
        pcm.check_scale(self._samples, name)
        self.rate = pcm.check_rate(rate, name)
        self.length: int | None = len(self._samples)

    def blocks(self, start: int, stop: int | None = None) -> Iterator[np.ndarray]:
        wanted = self._samples[start:stop]
        return (wanted[at : at + CLIP_BLOCK] for at in range(0, len(wanted), CLIP_BLOCK))


def open_decoder(
    file: BinaryIO, name: str, track: int | None = None, allow: Collection[str] = ()
) -> contextlib.AbstractContextManager[Decoder]:
    """`file` must be seekable. Its content chooses the decoder; its name plays no part.

    `track` numbers all the container's streams from 0; by default it is the first with audio.
    `allow` may hold "gaps" and "extra-bytes", which are otherwise refused.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(1024)
    check_head(head, name)
    if head.startswith(b"NIST") and b"shorten" in head and b"ulaw" in head:
        raise CodeclabError(f"{name}: is mu-law packed by Shorten; unpack it with sph2pipe")
    if promise := containers.promise(file, head, size):
        spans = _true_spans(file, head, promise, name, "extra-bytes" in allow)
        for_ffmpeg = bool(spans)
        if spans and head.startswith(b"RIFF"):
            file = spliced(file, spans, containers.open_ended_header(file, promise))
    elif head.startswith(b"OggS"):
        if (serial := containers.last_ogg_serial(file, size)) is None:
            raise faults.damaged(name, "its last page is incomplete")
        for_ffmpeg = serial != head[14:18]  # libsndfile stops after the first of chained streams
    else:
        # libsndfile guesses an MP3's length and stops there.
        for_ffmpeg = containers.is_mpeg(containers.after_id3(file, head))
    if not (for_ffmpeg or track) and (decoder := SndfileDecoder.open(file, name, allow)):
        return contextlib.closing(decoder)
    from codeclab.formats.audio.ffmpeg import FfmpegDecoder  # PyAV is slow to import

    return contextlib.closing(FfmpegDecoder(file, head, name, track, allow))


def _true_spans(
    file: BinaryIO, head: bytes, promise: containers.Promise, name: str, allows_extra: bool
) -> list[range]:
    """The bytes of a file's samples where its header is wrong or silent about them; else nothing.

    Refuses a file that its header shows to be cut short.
    """
    declared, present, frame_bytes, offset = promise
    unit, per_unit = ("samples", frame_bytes) if frame_bytes else ("bytes of audio", 1)
    if present <= 0 or declared == 0:
        raise faults.no_samples(name)
    if declared is None:
        return [range(offset, offset + present)]
    if present + 1 < declared:  # some writers omit a last pad byte
        raise faults.cut_short(name, declared // per_unit, present // per_unit, unit)
    if (rest := containers.unexplained(file, head, promise)) is None:
        return []

    plain_wave = head.startswith(b"RIFF")
    file.seek(rest)
    if file.read(4) == head[:4]:
        if spans := plain_wave and containers.joined_waves(file, offset + present):
            return spans
        raise faults.joined(name)
    if not allows_extra:
        stated, held = declared // per_unit, present // per_unit
        cause = f"its header declares {stated:,} {unit}, but it holds {held:,}"
        raise faults.doubtful(name, cause, "export it again", "extra-bytes")
    return [range(offset, offset + present - present % per_unit)] if plain_wave else []
