"""Random crops of speech for training. A crop depends on the seed, the step and its row alone."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from codeclab.corpus.reading.corpus import open_speech
from codeclab.data.fingerprint import corpus_fingerprint, fingerprint
from codeclab.data.loader import ENDLESS, Batch, Batches, LoaderOptions, ResumableLoader
from codeclab.data.order import random_bits
from codeclab.data.state import Position, digest_samples
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.reading import Segment
from codeclab.sources.api import Speech
from codeclab.sources.base import Row, SourceOptions
from codeclab.sources.checks import checked_rows

_HEADER_THREADS = 16
_TRIES = 20  # draws for one crop, if bad rows are skipped
_SPEEDS = 50  # steps from speed 0 to 1: simple ratios make quick resamplers
_CURE = "to train without such rows, give --skip_bad_rows True"


@dataclasses.dataclass(frozen=True)
class Augmentation:
    speed: float = 1.0  # the most that a crop is sped up or slowed down
    gain_db: float = 0.0  # the most that it is made quieter
    colour: float = 0.0  # the largest second and third taps of its filter

    def draw_speed(self, uniform: float) -> float:
        return _SPEEDS / round(_SPEEDS * self.speed ** (2 * uniform - 1))

    def draw_filter(self, gain: float, taps: Sequence[float]) -> np.ndarray:
        """An FIR filter that never amplifies, from numbers drawn between 0 and 1."""
        kernel = np.array([1, *(self.colour * (2 * tap - 1) for tap in taps)])
        kernel *= 10 ** (-gain * self.gain_db / 20) / np.abs(kernel).sum()
        return kernel.astype(np.float32)


class CropSource:
    """A source's rows and their lengths, which their headers give. Audio is read as needed."""

    def __init__(self, speech: Speech, rate: int, skip_bad_rows: bool = False) -> None:
        self._source = source = open_speech(speech, SourceOptions())
        self.rate = rate
        self.skips_bad_rows = skip_bad_rows
        rows = list(checked_rows(source))
        with ThreadPoolExecutor(_HEADER_THREADS) as pool:
            measured = list(pool.map(self._measure, rows))
        faults = [fault for fault in measured if isinstance(fault, str)]
        if len(faults) == len(rows):
            raise CodeclabError(faults[0])
        if faults and not skip_bad_rows:
            raise CodeclabError(f"{faults[0]} ({len(faults):,} of {len(rows):,} are bad; {_CURE})")
        readable = [i for i, seconds in enumerate(measured) if not isinstance(seconds, str)]
        self._rows = [rows[i] for i in readable]
        self.seconds = np.array([measured[i] for i in readable])
        self._ends = np.cumsum(self.seconds)
        self.fingerprint = fingerprint(source, self._rows)
        self.corpus_fingerprint = corpus_fingerprint(source)

    def _measure(self, row: Row) -> float | str:
        """The row's seconds, or why it cannot be read."""
        with unless_bad_input() as caught:
            return self._source.reader.measure(row, self.rate)
        return f"{self._source.where(row)}: {caught.error}"

    def crop(self, which: float, start: float, samples: int, speed: float) -> np.ndarray:
        """Up to `samples`. `which` and `start` are from 0 to 1, and every second is as likely."""
        index = int(np.searchsorted(self._ends, which * self._ends[-1]))
        rate = round(self.rate / speed)
        seconds = min(samples / rate, self.seconds[index])
        crop = Segment(start * (self.seconds[index] - seconds), seconds)
        blocks = self._source.reader.read(self._rows[index], rate, crop)
        return np.concatenate(list(blocks))[:samples]


class CropLoader(ResumableLoader):
    """Batches of `wave` [B, N], zero past `length` [B], without end. Sources take equal shares."""

    _batching = "crop"

    def __init__(
        self,
        sources: Sequence[CropSource],
        samples: int,
        augmentation: Augmentation,
        options: LoaderOptions,
    ) -> None:
        super().__init__(options)
        self._sources = sources
        self._samples = samples
        self._augmentation = augmentation
        lengths = [np.round(source.seconds * source.rate) for source in sources]
        self._digests["samples_digest"] = digest_samples(np.concatenate(lengths))
        self._digests["audio_digest"] = " ".join(source.fingerprint for source in sources)
        self._digests["corpus_digest"] = " ".join(source.corpus_fingerprint for source in sources)

    def _batches(self, start: Position, endless: bool) -> Batches:
        def read(step: int) -> tuple[Batch, Position]:
            crops = self.crops(step, self._placement.rows.tolist())
            return self._placement(crops), Position(group=step + 1)

        return self._read_ahead(read, range(start.group, ENDLESS))

    def crops(self, step: int, rows: Sequence[int], stream: int = 0) -> dict[str, np.ndarray]:
        """Training reads stream 0. The others are fresh data, for other uses."""
        wave, length = pad_waves([self._crop((stream, step, row)) for row in rows], self._samples)
        return {"wave": wave, "length": length}

    def _crop(self, key: tuple[int, ...]) -> np.ndarray:
        bits = random_bits(self._seed, *key)
        for _ in range(_TRIES):
            # NumPy promises the same raw stream in every release.
            choice, which, start, speed, gain, *taps = (bits.random_raw(7) >> 11) / 2**53
            source = self._sources[int(choice * len(self._sources))]
            with unless_bad_input() as caught:  # damage that the file's header does not show
                change = self._augmentation
                wave = source.crop(which, start, self._samples, change.draw_speed(speed))
                return np.convolve(wave, change.draw_filter(gain, taps))[: len(wave)]
            if not source.skips_bad_rows:
                raise CodeclabError(f"{caught.error} ({_CURE})")
        raise CodeclabError(caught.error)


def pad_waves(waves: Sequence[np.ndarray], samples: int) -> tuple[np.ndarray, np.ndarray]:
    """[B, samples], and the lengths."""
    padded = np.stack([np.pad(wave, (0, samples - len(wave))) for wave in waves])
    return padded, np.array(list(map(len, waves)), np.int32)
