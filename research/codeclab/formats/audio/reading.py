"""Audio from files and arrays as checked mono blocks at a model's rate, in bounded memory."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soxr

from codeclab.errors import CodeclabError, warn
from codeclab.formats.audio import pcm
from codeclab.formats.audio.decoders import ArrayDecoder, Decoder, open_decoder
from codeclab.formats.audio.faults import doubtful, no_samples
from codeclab.storage.files import PathLike, find_files, read_error

EXTENSIONS = frozenset(
    ".3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .avi .caf .flac .flv .m4a .m4b .m4v .mka .mkv "  # noqa: SIM905
    ".mov .mp2 .mp3 .mp4 .mpga .oga .ogg .opus .rf64 .sph .spx .w64 .wav .wave .weba .webm .wma "
    ".wmv .wv".split()
)
_LOUDEST = 1e12  # far above any PCM scale, and far below what overflows a network
UNSCALED_PEAK = 100  # a peak that only integer PCM in a float type has
_CANCELLED = 0.05  # of the energy that unrelated channels would keep in their mean
OVERHANG_SECONDS = 0.5  # that a segment may run past the end, as Kaldi and lhotse allow


class Segment(NamedTuple):
    """Part of a recording, in seconds. No duration means up to its end."""

    offset: float = 0.0
    duration: float | None = None


WHOLE = Segment()


def is_audio_name(name: str) -> bool:
    stem, dot, suffix = name.rpartition(".")
    return bool(stem) and (dot + suffix).lower() in EXTENSIONS


def find_audio(folder: Path) -> list[str]:
    """The audio files under a folder, as relative paths. A pipe would stall its reader."""
    names = filter(is_audio_name, find_files(folder))
    return [name for name in names if not is_pipe(folder / name)]


class Conditioner:
    """Blocks [samples, channels] to mono at the target rate, as the official code makes it.

    That is the mean of the channels, soxr at its HQ setting, and a length rounded up. Without
    `mix`, the blocks keep their channels, and each is resampled as it would be alone.
    """

    def __init__(
        self,
        name: str,
        rate: int,
        target: int,
        *,
        lossy: bool = False,
        bounded: bool = False,
        mix: bool = True,
        allow: Collection[str] = (),
    ) -> None:
        self._name, self._rate, self._target = name, pcm.check_rate(rate, name), target
        self._soxr: soxr.ResampleStream | None = None  # made for the first block's channels
        self._mix, self._allow = mix, allow
        self._lossy = lossy  # such codecs overshoot full scale as a matter of course
        self._bounded = bounded
        self._peak, self._given = 0.0, 0
        self._mix_energy = self._unrelated_energy = 0.0
        self.taken = 0

    def push(self, block: np.ndarray, last: bool = False) -> np.ndarray:
        """The samples that are ready. With `last`, those are all the rest."""
        block = pcm.to_float(block)
        peak = 0 if self._bounded else np.maximum(block.max(initial=0), -block.min(initial=0))
        if not peak < _LOUDEST:
            raise self._refusal(block)
        if peak > UNSCALED_PEAK and "over-range" not in self._allow:
            cause = f"the peak is {peak:.5g}, where full scale is 1"
            raise doubtful(self._name, cause, "scale it, as by 1 / 32768 for 16 bits", "over-range")
        self._peak = max(self._peak, peak)
        self.taken += len(block)
        block = np.ascontiguousarray(self._mixed(block) if self._mix else block)
        if self._rate != self._target and last and self._soxr is None:
            block = soxr.resample(block, self._rate, self._target)  # the same samples, sooner
        elif self._rate != self._target:
            channels = 1 if self._mix else block.shape[1]
            self._soxr = self._soxr or soxr.ResampleStream(self._rate, self._target, channels)
            block = self._soxr.resample_chunk(block, last)
        if last:
            self._check_whole()
            owed = -(self.taken * self._target // -self._rate) - self._given
            if owed > len(block):
                padding = np.zeros((owed - len(block), *block.shape[1:]), np.float32)
                block = np.concatenate([block, padding])
            block = block[:owed]
        self._given += len(block)
        return block

    def _mixed(self, block: np.ndarray) -> np.ndarray:
        if (channels := block.shape[1]) == 1:
            return block[:, 0]
        mono = block.mean(axis=1)
        self._mix_energy += float(np.einsum("i,i", mono, mono))
        self._unrelated_energy += float(np.einsum("ij,ij", block, block)) / channels**2
        return mono

    def _check_whole(self) -> None:
        if self._peak > 1 and not self._lossy:
            warn(
                f"{self._name}: the peak is {self._peak:.5g}, above full scale; it is encoded as "
                "it is, so scale it to a peak of 1 if that is a mistake"
            )
        cancels = self._mix_energy < _CANCELLED * self._unrelated_energy
        if cancels and "cancelling-channels" not in self._allow:
            cause = "its channels cancel, so their mix is near silence"
            cure = "keep one (`wave[:, 0]`, `sox IN OUT remix 1`, or a source's --channel 0)"
            raise doubtful(self._name, cause, cure, "cancelling-channels")

    def _refusal(self, block: np.ndarray) -> CodeclabError:
        first = int(np.argmin((np.abs(block) < _LOUDEST).all(axis=1)))
        kind = "samples far too large" if np.isfinite(block[first]).all() else "non-finite samples"
        at = self.taken + first
        return CodeclabError(
            f"{self._name}: has {kind}, starting at {at / self._rate:.3f} s (sample {at:,}); "
            "repair or remove them"
        )

    def whole(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """A short clip comes as one block, since every later step has a cost for each."""
        held = None
        for block in filter(len, blocks):
            if held is not None:
                yield self.push(held)
            held = block
        if held is None:
            raise no_samples(self._name)
        yield self.push(held, last=True)


def is_pipe(path: PathLike) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


@contextlib.contextmanager
def open_file(path: PathLike) -> Iterator[BinaryIO]:
    """A local file, or a seekable copy of a pipe."""
    try:
        with open(os.path.expanduser(path), "rb", buffering=0) as file:
            if not is_pipe(path):
                yield file
                return
            with tempfile.TemporaryFile(buffering=0) as copy:
                shutil.copyfileobj(file, copy)
                yield copy
    except OSError as error:
        raise read_error(os.fspath(path), error) from None


def read_open_file(
    file: BinaryIO, name: str, rate: int, segment: Segment = WHOLE
) -> Iterator[np.ndarray]:
    with open_decoder(file, name) as decoder:
        yield from read_decoder(decoder, name, rate, segment)


def read_decoder(
    decoder: Decoder,
    name: str,
    rate: int,
    segment: Segment = WHOLE,
    channels: Sequence[int] | None = None,
    *,
    exact: bool = True,
    mix: bool = True,
    allow: Collection[str] = (),
) -> Iterator[np.ndarray]:
    """A segment of a file as mono blocks at `rate`: that span of its whole decode, to the sample.

    `channels` are the ones to mix, counted from 0; all by default. Without `exact`, a lossy file is
    sought in, which is quicker and may land a little way off.
    """
    blocks = decoder.blocks(0) if segment == WHOLE else _segment(decoder, segment, name, exact)
    if channels is not None:
        blocks = (_chosen(block, channels, name) for block in blocks)
    conditioner = Conditioner(
        name, decoder.rate, rate, lossy=decoder.lossy, bounded=decoder.bounded, mix=mix, allow=allow
    )
    return conditioner.whole(blocks)


def _segment(decoder: Decoder, segment: Segment, name: str, exact: bool) -> Iterator[np.ndarray]:
    start = round(segment.offset * decoder.rate)
    stop = None if segment.duration is None else start + round(segment.duration * decoder.rate)
    at = first = start if decoder.seeks_exactly or not exact else 0
    for block in decoder.blocks(first, stop):
        if at + len(block) > start:
            yield block[max(start - at, 0) :]
        at += len(block)
    if start == stop:
        raise CodeclabError(f"{name}: the segment at {segment.offset:g} s is empty; remove the row")
    if at <= start or at + OVERHANG_SECONDS * decoder.rate < (stop or 0):
        end = (at if at > first else decoder.length or 0) / decoder.rate
        span = "" if segment.duration is None else f" of {segment.duration:g} s"
        raise CodeclabError(
            f"{name}: the segment{span} from {segment.offset:g} s runs past the end, at "
            f"{end:.3f} s; correct its times"
        )


def _chosen(block: np.ndarray, channels: Sequence[int], name: str) -> np.ndarray:
    count = block.shape[1]
    if count == 1:  # the channel has been split off already, and its number is a note
        return block
    if max(channels) >= count:
        raise CodeclabError(
            f"{name}: has channels 0 to {count - 1}, and no channel {max(channels)}; count them "
            "from 0, or pass --channel-column '' to mix them"
        )
    return block[:, channels]


def read_file(path: PathLike, rate: int) -> Iterator[np.ndarray]:
    with open_file(path) as file:
        yield from read_open_file(file, os.fspath(path), rate)


def read_array(audio: Any, given_rate: Any, rate: int, name: str) -> Iterator[np.ndarray]:
    """The shape, type and rate are checked at once, and the samples as they are read."""
    return read_decoder(ArrayDecoder(audio, given_rate, name), name, rate)


def read(audio: Any, given_rate: Any, rate: int, name: str = "audio") -> Iterator[np.ndarray]:
    """A path or an array as float32 blocks at `rate`. `given_rate` and `name` are an array's."""
    if isinstance(audio, str | os.PathLike):
        return read_file(audio, rate)
    return read_array(audio, given_rate, rate, name)


def seconds(audio: Any, given_rate: Any = None) -> float:
    """The length of a checked array, or what a file's header states; 0 if it states none.

    Raises for any fault that the header shows. A pipe can be read only once, so it is left alone.
    """
    if not isinstance(audio, str | os.PathLike):
        return max(np.shape(audio)) / given_rate
    if is_pipe(audio):
        return 0
    with open_file(audio) as file, open_decoder(file, os.fspath(audio)) as decoder:
        return (decoder.length or 0) / decoder.rate
