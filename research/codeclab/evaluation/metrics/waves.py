"""Small operations on mono waveforms that metrics and systems share."""

import numpy as np
import soxr

SILENCE = 1e-4  # -80 dB, or three steps of 16-bit audio, which covers dither


def fit(wave: np.ndarray, length: int) -> np.ndarray:
    """The wave cut, or padded with zeros, to `length` samples."""
    return np.pad(wave[:length], (0, max(length - len(wave), 0)))


def playable(wave: np.ndarray) -> np.ndarray:
    """The wave as a file can hold it: finite, and clipped at full scale."""
    return np.clip(np.nan_to_num(wave), -1, 1)


def resample(wave: np.ndarray, rate: int, target: int) -> np.ndarray:
    return wave if rate == target else soxr.resample(wave, rate, target, quality="HQ")


def peak(wave: np.ndarray) -> float:
    """The largest distance from the mean, so that a constant offset counts as silence."""
    return float(np.abs(wave - wave.mean(dtype=np.float64)).max()) if len(wave) else 0.0


def is_mute(reference: np.ndarray, decoded: np.ndarray) -> bool:
    """Whether `decoded` is silence. A faithful copy of a very faint reference is not."""
    return peak(decoded) <= min(SILENCE, peak(reference) / 10)
