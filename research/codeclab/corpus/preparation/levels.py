"""Measures of audio that comes in blocks: levels for filters, and loudness by ITU-R BS.1770."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

SILENT_DB = -70.0  # the standard's absolute gate
_FLOOR_DB = -200.0  # the level of digital silence, since JSON has no infinity
_CLIPPED = 0.99  # resampling and lossy codecs leave a clipped peak only near full scale
_HIGHEST_PEAK_DB = -1.0
_RELATIVE_GATE_DB = 10
_OFFSET_DB = -0.691  # cancels the K-weighting's gain at 997 Hz
_SHELF_HZ = 1681.974450955533
_HOPS_A_SECOND = 100
_LONGEST_CLICK = 4  # hops
_STEADY_WINDOW = 10  # hops
_DIGITAL_SILENCE_DB = -100.0
_ROUNDING = 1e-5  # of a power, which is all that float32 leaves of a constant


def decibels(power: float) -> float:
    return max(10 * math.log10(power), _FLOOR_DB) if power > 0 else _FLOOR_DB


def power_of(level_db: float) -> float:
    return 10 ** (level_db / 10)


class Levels:
    """The peak, level and clipping of the blocks that pass through it."""

    def __init__(self) -> None:
        self.peak = self._energy = 0.0
        self._clipped = self._count = 0

    def through(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for block in blocks:
            peak = float(max(block.max(initial=0), -block.min(initial=0)))
            self.peak = max(self.peak, peak)
            self._energy += float(np.vdot(block, block))
            self._count += block.size
            if peak >= _CLIPPED:
                self._clipped += int(np.count_nonzero(np.abs(block) >= _CLIPPED))
            yield block

    @property
    def values(self) -> tuple[float, float, float]:
        """The peak, the RMS level in dB below full scale, and the share of clipped samples."""
        count = max(self._count, 1)
        level = decibels(self._energy / count)
        return round(self.peak, 6), round(level, 2), self._clipped / count


def _hops(blocks: Iterable[np.ndarray], hop: int) -> Iterator[np.ndarray]:
    """The audio as arrays [hops, hop, channels]. The last may be one shorter hop."""
    rest = None
    for block in blocks:
        joined = block if rest is None or not len(rest) else np.concatenate([rest, block])
        whole = len(joined) - len(joined) % hop
        if whole:
            yield joined[:whole].reshape(whole // hop, hop, -1)
        rest = joined[whole:]
    if rest is not None and len(rest):
        yield rest.reshape(1, len(rest), -1)


def _mean_squares(hops: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ijk->i", hops, hops) / hops.shape[1]


def hop_powers(blocks: Iterable[np.ndarray], hop: int) -> np.ndarray:
    """The mean square of every `hop` samples, summed over channels. The last hop may be shorter."""
    return np.concatenate([_mean_squares(hops) for hops in _hops(blocks, hop)])


class Profile(NamedTuple):
    """How loud audio is over time, for telling speech from silence."""

    powers: np.ndarray  # of each hop, without any constant offset or deep rumble
    samples: int


def hop_at(rate: int) -> int:
    """The samples in a hop of a `Profile`, which lasts about 10 ms."""
    return rate // _HOPS_A_SECOND


def profile_of(blocks: Iterable[np.ndarray], rate: int) -> Profile:
    powers, samples = [], 0
    for hops in _hops(blocks, hop_at(rate)):
        powers.append(_detrended_powers(hops))
        samples += hops.shape[0] * hops.shape[1]
    return Profile(np.concatenate(powers).astype(np.float64), samples)


def _detrended_powers(hops: np.ndarray) -> np.ndarray:
    """Each hop's mean square, once its mean and its slope are taken out."""
    length = hops.shape[1]
    lines = np.tensordot(hops, _mean_and_slope(length), (1, 1))  # [hops, channels, 2]
    powers = _mean_squares(hops)
    rest = powers - np.einsum("ijk,ijk->i", lines, lines) / length
    return np.where(rest > _ROUNDING * powers, rest, 0)


@functools.lru_cache(maxsize=256)
def _mean_and_slope(length: int) -> np.ndarray:
    """[2, length]: a constant and a ramp, each of norm 1."""
    ramp = np.arange(length) - (length - 1) / 2
    return np.array([np.full(length, length**-0.5), ramp / (np.linalg.norm(ramp) or 1)], np.float32)


def smoothed(powers: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The weighted mean around each hop."""
    return np.convolve(_padded(powers, len(window)), window / window.sum(), "valid")


def without_clicks(powers: np.ndarray, longest: int = _LONGEST_CLICK) -> np.ndarray:
    """The lowest power around each hop, so that a sound of up to `longest` hops is gone."""
    padded, lowest = _padded(powers, longest + 1), powers
    for shift in range(longest + 1):
        lowest = np.minimum(lowest, padded[shift : shift + len(powers)])
    return lowest


def _padded(powers: np.ndarray, window: int) -> np.ndarray:
    """Mirrored at both ends. `np.pad` would cost more than all the rest for a short clip."""
    before, after = window // 2, (window - 1) // 2
    if len(powers) <= before:
        return np.pad(powers, (before, after), "reflect")
    return np.concatenate([powers[before:0:-1], powers, powers[-2 : -2 - after : -1]])


def is_room_tone(powers: np.ndarray) -> bool:
    """Whether audio is surely no more than faint noise or hum, so that it can be dropped."""
    return _is_faint_and_steady(powers, below_db=-50, within_db=3)


def _may_be_room_tone(powers: np.ndarray) -> bool:
    """The level of speech varies by more than this, even in noise that is 10 dB below it."""
    return _is_faint_and_steady(powers, below_db=-40, within_db=6)


def _is_faint_and_steady(powers: np.ndarray, below_db: float, within_db: float) -> bool:
    """Clicks and digital silence do not count."""
    audible = powers[powers > power_of(_DIGITAL_SILENCE_DB)]
    if len(audible) < 2 * _STEADY_WINDOW:  # too short to tell by its steadiness
        return bool(powers.max() < power_of(SILENT_DB))
    if np.median(audible) >= power_of(below_db):
        return False
    width = 2 * _LONGEST_CLICK + 1  # so that a click is never the median
    spans = np.lib.stride_tricks.sliding_window_view(_padded(audible, width), width)
    local = smoothed(np.median(spans, axis=1), np.ones(_STEADY_WINDOW))
    return bool(local.max() < np.percentile(local, 2) * power_of(within_db))


def loudness(blocks: Iterable[np.ndarray], rate: int) -> float:
    """Integrated loudness in LUFS. Audio shorter than the standard's 400 ms is one block."""
    counted = []

    def weighted() -> Iterator[np.ndarray]:
        from scipy import signal  # slow to import, and reader processes seldom need it

        state = None
        for block in filter(len, blocks):
            state = np.zeros((2, 2, *block.shape[1:])) if state is None else state
            filtered, state = signal.sosfilt(_k_weighting(rate), block, axis=0, zi=state)
            counted.append(len(block))
            yield filtered

    hop = rate // 10
    powers = hop_powers(weighted(), hop)[: max(sum(counted) // hop, 1)]
    width = min(4, len(powers))
    gated = np.convolve(powers, np.ones(width) / width, "valid")
    gated = gated[gated > 10 ** ((SILENT_DB - _OFFSET_DB) / 10)]
    if not len(gated):
        return -math.inf
    gated = gated[gated > gated.mean() * 10 ** (-_RELATIVE_GATE_DB / 10)]
    return _OFFSET_DB + decibels(gated.mean())


def gain_to(target: float, blocks: Iterable[np.ndarray], rate: int) -> float:
    """The gain in dB that brings audio to `target` LUFS.

    Audio whose peak would then clip gets less. Silence and room tone are not raised at all.
    """
    meter, powers, hop = Levels(), list[np.ndarray](), hop_at(rate)

    def profiled() -> Iterator[np.ndarray]:
        for hops in _hops(meter.through(blocks), hop):
            powers.append(_detrended_powers(hops))
            yield hops.reshape(-1, hops.shape[2])

    measured = loudness(profiled(), rate)
    if measured == -math.inf:
        return 0.0
    gain = round(min(target - measured, _HIGHEST_PEAK_DB - decibels(meter.peak**2)), 3)
    return 0.0 if gain > 0 and _may_be_room_tone(np.concatenate(powers)) else gain


@functools.cache
def _k_weighting(rate: int) -> np.ndarray:
    """A high shelf and a high pass. At 48 kHz these are the coefficients of the standard."""

    def poles(frequency: float, quality: float) -> tuple[float, np.ndarray]:
        k = math.tan(math.pi * frequency / rate)
        return k, np.array([1 + k / quality + k * k, 2 * (k * k - 1), 1 - k / quality + k * k])

    quality, high = 0.7071752369554196, 10 ** (3.999843853973347 / 20)
    k, shelf = poles(_SHELF_HZ, quality)
    band = high**0.4996667741545416 * k / quality
    zeros = [high + band + k * k, 2 * (k * k - high), high - band + k * k]
    if rate < 2.2 * _SHELF_HZ:  # the audio ends below the shelf, whose filter would be unstable
        zeros, shelf = [1, 0, 0], np.array([1.0, 0, 0])
    _, high_pass = poles(38.13547087602444, 0.5003270373238773)
    # The standard's high pass has a slight gain, which would grow to 2 dB at the lowest rates.
    high_zeros = np.array([1, -2, 1]) / (high_pass[0] if rate < 8000 else 1)
    return np.array([np.r_[zeros, shelf] / shelf[0], np.r_[high_zeros, high_pass / high_pass[0]]])
