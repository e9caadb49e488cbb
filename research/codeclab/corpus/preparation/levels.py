"""Measures of audio that comes in blocks: levels for filters, and loudness by ITU-R BS.1770."""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np

SILENT_DB = -70.0  # the standard's absolute gate
_FLOOR_DB = -200.0  # the level of digital silence, since JSON has no infinity
_CLIPPED = 0.99  # resampling and lossy codecs leave a clipped peak only near full scale
_HIGHEST_PEAK_DB = -1.0
_RELATIVE_GATE_DB = 10
_OFFSET_DB = -0.691  # cancels the K-weighting's gain at 997 Hz


def decibels(power: float) -> float:
    return max(10 * math.log10(power), _FLOOR_DB) if power > 0 else _FLOOR_DB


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


def hop_powers(blocks: Iterable[np.ndarray], hop: int) -> np.ndarray:
    """The mean square of every `hop` samples, summed over channels. The last hop may be shorter."""
    powers, rest = [], None
    for block in blocks:
        joined = block if rest is None or not len(rest) else np.concatenate([rest, block])
        whole = len(joined) - len(joined) % hop
        if whole:
            hops = joined[:whole].reshape(whole // hop, -1)
            powers.append(np.einsum("ij,ij->i", hops, hops) / hop)
        rest = joined[whole:]
    if rest is not None and len(rest):
        powers.append(np.array([np.square(rest).sum() / len(rest)]))
    return np.concatenate(powers)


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
    """In dB. A clip whose peak would then clip gets less, and silence gets none."""
    meter = Levels()
    measured = loudness(meter.through(blocks), rate)
    if measured == -math.inf:
        return 0.0
    return round(min(target - measured, _HIGHEST_PEAK_DB - decibels(meter.peak**2)), 3)


@functools.cache
def _k_weighting(rate: int) -> np.ndarray:
    """A high shelf and a high pass. At 48 kHz these are the coefficients of the standard."""

    def poles(frequency: float, quality: float) -> tuple[float, np.ndarray]:
        k = math.tan(math.pi * frequency / rate)
        return k, np.array([1 + k / quality + k * k, 2 * (k * k - 1), 1 - k / quality + k * k])

    quality, high = 0.7071752369554196, 10 ** (3.999843853973347 / 20)
    k, shelf = poles(1681.974450955533, quality)
    band = high**0.4996667741545416 * k / quality
    zeros = [high + band + k * k, 2 * (k * k - high), high - band + k * k]
    _, high_pass = poles(38.13547087602444, 0.5003270373238773)
    return np.array([np.r_[zeros, shelf] / shelf[0], np.r_[1, -2, 1, high_pass / high_pass[0]]])
