"""What scoring knows of a system, and the systems that are plain functions of audio."""

import abc
import functools
import math
import numbers
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.clips import LoadedClip
from codeclab.evaluation.metrics import lag
from codeclab.evaluation.metrics.base import EncodedClip, Metric
from codeclab.evaluation.records import ORIGINAL
from codeclab.formats.audio import pcm
from codeclab.formats.audio.reading import UNSCALED_PEAK
from codeclab.formats.provenance import Provenance

LENGTH_TOLERANCE_SECONDS = lag.LONGEST_SECONDS + 0.1  # a codec may also pad to a whole frame


class Waveform(NamedTuple):
    samples: np.ndarray
    rate: int


Output = Waveform | str  # a string is the reason why the system has no audio for the clip


class BatchOutputs(abc.ABC):
    """What one system makes of one batch of clips. Audio is computed only when it is asked for.

    `codebooks` is always one of the system's `codebook_counts`.
    """

    codes: Sequence[np.ndarray] = ()  # for each clip, [frames, codebooks]; empty if there are none

    def __init__(self, clips: Sequence[LoadedClip], rate: int) -> None:
        self.clips = clips
        self.rate = rate  # at which audio is compared
        self._clips_digest = digest(rate, [(clip.waves[rate], clip.text) for clip in clips])

    @abc.abstractmethod
    def audio(self, codebooks: int | None) -> Sequence[Output]:
        """Each clip as the system gives it back."""

    def digest(self, codebooks: int | None) -> str:
        """A cache key that changes whenever the clips or the system's audio change."""
        return digest(self._clips_digest, self.audio(codebooks), codebooks)

    def encoded(self, metric: Metric, codebooks: int | None) -> list[EncodedClip | str]:
        """Each clip as a metric of codes takes it, or the reason why it cannot be scored."""
        return ["the system has no codes"] * len(self.clips)


class System(abc.ABC):
    """Something that is evaluated: a tokenizer, a function, or a folder of decoded audio."""

    is_original = False  # whether it stands for the clips themselves
    has_decoder = True
    provenance: Provenance | None = None  # None if it has no codes
    codebook_counts: Sequence[int | None] = (None,)  # rising; the report has a result for each
    input_rate: int | None = None  # None if it takes audio at any rate
    output_rate: int | None = None  # None if that is not known beforehand
    missing: frozenset[int] = frozenset()  # the positions of the clips that it has no file for

    def __init__(self, name: str, seed: int | None) -> None:
        """`seed` counts from 1 among several systems of one name, and is None for a single one."""
        self.name = name
        self.seed = seed

    @property
    def title(self) -> str:
        return self.name + (f" #{self.seed}" if self.seed else "")

    @property
    def operating_points(self) -> list["OperatingPoint"]:
        return [OperatingPoint(self, count) for count in self.codebook_counts]

    @abc.abstractmethod
    def bitrate(self, codebooks: int | None) -> float | None:
        """In bit/s, if it is known."""

    @abc.abstractmethod
    def takes(self, metric: Metric) -> bool:
        """Whether the metric applies to this system."""

    @abc.abstractmethod
    def process(self, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache) -> BatchOutputs:
        """Pass a batch through the system. `rate` is the rate at which audio is compared."""


class OperatingPoint(NamedTuple):
    """A system with a number of codebooks, which is None if the system has no codes."""

    system: System
    codebooks: int | None

    @property
    def title(self) -> str:
        return self.system.title + ("" if self.codebooks is None else f"-{self.codebooks}")

    def keep(self, codes: np.ndarray) -> np.ndarray:
        """The codes of this point's codebooks, out of all the system's codes."""
        assert self.system.provenance and self.codebooks  # noqa: PT018
        return self.system.provenance.keep(codes, self.codebooks)


class AudioSystem(System):
    """A system of which only the audio is known. A subclass gives `run`."""

    def __init__(self, name: str, seed: int | None = None, bitrate: float | None = None) -> None:
        super().__init__(name, seed)
        is_valid = isinstance(bitrate, numbers.Real) and 0 < bitrate < math.inf
        if bitrate is not None and not is_valid:
            raise CodeclabError(f"{name}: the bitrate is {brief(bitrate)}; give bit/s, above 0")
        self._bitrate = bitrate and float(bitrate)

    @abc.abstractmethod
    def run(self, clip: LoadedClip, rate: int) -> Output:
        """The system's audio for one clip."""

    def bitrate(self, codebooks: int | None) -> float | None:
        return self._bitrate

    def takes(self, metric: Metric) -> bool:
        return not metric.needs_codes

    def process(self, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache) -> BatchOutputs:
        return _AudioOutputs(self, clips, rate)


class _AudioOutputs(BatchOutputs):
    def __init__(self, system: AudioSystem, clips: Sequence[LoadedClip], rate: int) -> None:
        super().__init__(clips, rate)
        self._audio = functools.cache(lambda: [system.run(clip, rate) for clip in clips])

    def audio(self, codebooks: int | None) -> Sequence[Output]:
        return self._audio()


class Originals(AudioSystem):
    """The clips themselves, for the metrics that need no reference and for saving."""

    is_original = True

    def __init__(self) -> None:
        super().__init__(ORIGINAL)

    def run(self, clip: LoadedClip, rate: int) -> Output:
        return Waveform(clip.waves[rate], rate)

    def takes(self, metric: Metric) -> bool:
        return not (metric.needs_codes or metric.needs_reference)


class FunctionSystem(AudioSystem):
    """A user's `function(wave, rate)`, which returns audio or `(audio, rate)`."""

    def __init__(self, name: str, seed: int | None, function: Callable[..., object]) -> None:
        super().__init__(name, seed, getattr(function, "bitrate", None))
        self._function = function

    def run(self, clip: LoadedClip, rate: int) -> Output:
        wave = clip.waves[rate]
        given = self._function(wave.copy(), rate)  # the function may work in place
        if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[1]) == 0:
            return Waveform(self._samples(given[0]), pcm.check_rate(given[1], self.name))
        samples = self._samples(given)
        if len(samples) and abs(len(samples) - len(wave)) > LENGTH_TOLERANCE_SECONDS * rate:
            raise CodeclabError(
                f"{self.name}: gave {len(samples):,} samples for the {len(wave):,} of {clip.name}, "
                f"so they may not be at {rate:,} Hz; return (audio, rate), also if this system "
                "changes a clip's length"
            )
        return Waveform(samples, rate)

    def _samples(self, given: object) -> np.ndarray:
        """Mono floats. None at all, or some that are not finite, are scored as a failure."""
        is_mixed = isinstance(given, tuple | list) and len(set(map(np.shape, given[:2]))) > 1
        if given is None or is_mixed or isinstance(given, str | os.PathLike):
            raise CodeclabError(
                f"{self.name}: gave {brief(given)}; return the audio as an array, or (audio, rate)"
            )
        if not np.size(given):  # type: ignore[arg-type]
            return np.zeros(0, np.float32)
        channels = pcm.by_channel(given, self.name)
        pcm.check_scale(channels, self.name)
        samples = pcm.to_float(channels).mean(axis=1)
        if UNSCALED_PEAK < (peak := np.abs(samples).max()) < math.inf:
            raise CodeclabError(
                f"{self.name}: gave a peak of {peak:.5g}, where full scale is 1; scale it, as by "
                "1 / 32768 for 16 bits, or clip it"
            )
        return samples
