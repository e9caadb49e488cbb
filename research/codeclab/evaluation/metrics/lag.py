"""Measuring and removing the lag of decoded audio."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from codeclab.evaluation.records import Lag

LONGEST_SECONDS = 0.5
_COMPARED_SECONDS = 30  # from the start of a long clip
_LEAST_WAVE_MATCH = 0.7
_LEAST_ENVELOPE_MATCH = 0.7
_ENVELOPE_SECONDS = 0.02
_ENVELOPE_RESOLUTION_SECONDS = 0.004
_AGREEING_SHARE = 0.75
_ENOUGH_TO_AGREE = 3  # clips; fewer must be a quarter of those that were compared
_AGREEING_WITHIN = 0.25  # of the median


def measure(reference: np.ndarray, decoded: np.ndarray, rate: int) -> float | None:
    """Seconds by which `decoded` is late, or None if the two are too unlike to tell.

    Correlating the waveforms gives the lag to the sample. A vocoder keeps no waveform, so its lag
    comes from correlating the amplitude envelopes.
    """
    pair = [wave[: _COMPARED_SECONDS * rate].astype(np.float64) for wave in (reference, decoded)]
    if min(map(len, pair)) < 10 * _ENVELOPE_SECONDS * rate:
        return None
    lags, matches = _correlate(pair[0], pair[1], rate)
    best = np.abs(matches).argmax()  # a codec may invert the waveform
    if abs(matches[best]) >= _LEAST_WAVE_MATCH:
        return float(lags[best])

    lags, matches = _correlate(_envelope(pair[0], rate), _envelope(pair[1], rate), rate)
    best = matches.argmax()
    if matches[best] < _LEAST_ENVELOPE_MATCH:
        return None
    return float(lags[best]) if abs(lags[best]) >= _ENVELOPE_RESOLUTION_SECONDS else 0.0


def _correlate(a: np.ndarray, b: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Lags in seconds, and the correlation at each."""
    from scipy import signal  # which is slow to import

    a = a - a.mean()
    b = b - b.mean()
    lags = signal.correlation_lags(len(b), len(a)) / rate
    near = np.abs(lags) <= LONGEST_SECONDS
    scale = np.sqrt(np.square(a).sum() * np.square(b).sum()) or 1.0
    return lags[near], signal.correlate(b, a, method="fft")[near] / scale


def _envelope(wave: np.ndarray, rate: int) -> np.ndarray:
    from scipy import signal

    window = np.hanning(round(_ENVELOPE_SECONDS * rate) | 1)
    return signal.fftconvolve(np.abs(wave - wave.mean()), window, "same")


def agrees(seconds: float, median: float) -> bool:
    return abs(seconds - median) <= _AGREEING_WITHIN * abs(median)


def summarise(values: Sequence[float | None], removed: float = 0.0) -> Lag | None:
    """A system's lag, from the lags of its clips. None if no clip has one.

    A clip has None if there was nothing to compare, and NaN if its audio was too unlike it. Where
    nearly all are that, the lag of one or two may be chance, and must not move the others.
    """
    compared = [value for value in values if value is not None]
    known = [value for value in compared if not math.isnan(value)]
    if not known:
        return None
    median = statistics.median_low(known)
    agreeing = sum(agrees(value, median) for value in known)
    needed = max(_AGREEING_SHARE * len(known), min(_ENOUGH_TO_AGREE, len(compared) / 4))
    by_clip = [None if value is None or math.isnan(value) else value for value in values]
    return Lag(median, agreeing >= needed, removed, by_clip)


def steady(values: Sequence[float | None]) -> float:
    """The lag on which most clips agree, or else 0."""
    found = summarise(values)
    return found.median if found and found.steady else 0.0


def remove(wave: np.ndarray, rate: int, seconds: float) -> np.ndarray:
    samples = round(seconds * rate)
    return wave[samples:] if samples >= 0 else np.pad(wave, (-samples, 0))


def overlap(reference: int, decoded: int, rate: int, seconds: float) -> slice:
    """The samples to compare: all but those lost with the lag. The lengths are after `remove`."""
    samples = round(seconds * rate)
    return slice(max(-samples, 0), max(decoded, reference - max(samples, 0)))
