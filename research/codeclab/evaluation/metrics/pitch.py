"""Whether decoded speech keeps its intonation."""

import numpy as np

from codeclab.evaluation.metrics.base import UnscorableError
from codeclab.evaluation.metrics.waves import resample

LOWEST_HZ, HIGHEST_HZ = 60, 500
_RATE = 16000
_HOP = 160
_HOPS_IN_A_WINDOW = 3
_VOICED_BELOW = 0.2  # YIN's threshold on the normalised difference
_FEWEST_FRAMES = 10


def track_f0(wave: np.ndarray, rate: int) -> np.ndarray:
    """The fundamental in Hz every 10 ms, by the YIN method. It is NaN where there is no voice."""
    periods = np.arange(1, _RATE // LOWEST_HZ + 1)
    wave = np.pad(resample(wave, rate, _RATE), (0, _HOPS_IN_A_WINDOW * _HOP + len(periods)))
    length = (len(wave) - len(periods)) // _HOP * _HOP
    by_hop = [
        np.square(wave[:length] - wave[p:][:length]).reshape(-1, _HOP).sum(1) for p in periods
    ]
    difference = np.lib.stride_tricks.sliding_window_view(by_hop, _HOPS_IN_A_WINDOW, 1).sum(-1).T
    with np.errstate(invalid="ignore"):  # in silence
        normalised = difference * periods / difference.cumsum(axis=1)
    dips = (normalised[:, :-1] < _VOICED_BELOW) & (normalised[:, :-1] <= normalised[:, 1:])
    period = periods[dips.argmax(axis=1)]
    return np.where(dips.any(axis=1) & (period >= _RATE // HIGHEST_HZ), _RATE / period, np.nan)


def f0_correlation(reference: np.ndarray, decoded: np.ndarray, rate: int) -> float:
    """Pearson's correlation of the two fundamentals, over the frames that are voiced in both."""
    tracks = np.stack([track_f0(reference, rate), track_f0(decoded, rate)])
    if np.isfinite(tracks[0]).sum() < _FEWEST_FRAMES or not np.nanstd(tracks[0]):
        raise UnscorableError("the clip has too little voiced speech")
    voiced = tracks[:, np.isfinite(tracks).all(axis=0)]
    # A system that loses the voice must score 0, and not take the clip out of the mean.
    if voiced.shape[1] < _FEWEST_FRAMES or not np.ptp(voiced, axis=1).all():
        return 0.0
    return float(np.corrcoef(voiced)[0, 1])
