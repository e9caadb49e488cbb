"""How near decoded audio is to its reference. Both are mono, aligned and of one length.

Each function raises `UnscorableError` where its measure has no value.
"""

from __future__ import annotations  # or `help` spells out ArrayLike

import math
import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from codeclab.errors import CodeclabError
from codeclab.evaluation import optional
from codeclab.evaluation.metrics.base import UnscorableError
from codeclab.evaluation.metrics.waves import is_mute, peak, resample
from codeclab.formats import spectra
from codeclab.formats.audio import pcm

STOI_SHORTEST = 0.4  # seconds: 30 frames, which overlap by half
PESQ_SHORTEST = 0.25  # seconds
WORST_PESQ = 1.0
SI_SDR_BOUND = 100.0  # dB; 16-bit audio cannot reach it
_PESQ_RATE = 16000
# PESQ's C code has room for 50 utterances, and writes past it unchecked. An utterance and the
# pause that ends it take at least 0.388 s, so this many seconds cannot hold too many.
_PESQ_LONGEST = 18


def mel_distance(reference: ArrayLike, decoded: ArrayLike, sample_rate: int) -> float:
    """The mean absolute difference of log10 mel magnitudes, summed over seven window sizes.

    It is 0 for equal signals. Values are comparable only at one sample rate.

    Args:
        reference: Mono samples [N].
        decoded: The same clip after the codec, [N], in step with it.
        sample_rate: Of both, in Hz.

    Raises:
        UnscorableError: If the clip has at most 1,024 samples, or one that is not finite.
    """
    pair = _pair(reference, decoded)
    rate = pcm.check_rate(sample_rate, "reference")

    def gaps(a: np.ndarray, b: np.ndarray, window: int) -> np.ndarray:
        filters = spectra.mel_filters(rate, window, dict(spectra.MEL_SCALES)[window]).T
        return _log_gaps(a @ filters, b @ filters)

    return _spectral_distance(pair, [window for window, _ in spectra.MEL_SCALES], gaps)


def stft_distance(reference: ArrayLike, decoded: ArrayLike) -> float:
    """DAC's distance: of log10 powers and of magnitudes, summed over windows of 512 and 2,048."""
    pair = _pair(reference, decoded)
    return _spectral_distance(pair, [512, 2048], lambda a, b, _: 2 * _log_gaps(a, b) + abs(a - b))


def _log_gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(np.log10(np.maximum(a, spectra.MEL_FLOOR) / np.maximum(b, spectra.MEL_FLOOR)))


def _spectral_distance(
    pair: list[np.ndarray],
    windows: list[int],
    gaps: Callable[[np.ndarray, np.ndarray, int], np.ndarray],
) -> float:
    """The sum over `windows` of the mean of `gaps(reference's magnitudes, decoded's, window)`."""
    if len(pair[0]) <= max(windows) // 2:
        raise UnscorableError("the clip is too short")
    distance = 0.0
    for window in windows:
        blocks = zip(*(spectra.magnitudes(wave, window, window // 4) for wave in pair), strict=True)
        distance += np.concatenate([gaps(a, b, window).mean(axis=1) for a, b in blocks]).mean()
    return float(distance)


def si_sdr(reference: ArrayLike, decoded: ArrayLike) -> float:
    """The scale-invariant signal-to-distortion ratio in dB. It is infinite for equal signals.

    Args:
        reference: Mono samples [N].
        decoded: The same clip after the codec, [N], in step with it.

    Raises:
        UnscorableError: If either is silent or not finite.
    """
    wanted, got = (wave - wave.mean() for wave in _audible(reference, decoded))
    target = wanted * ((got @ wanted) / (wanted @ wanted))
    with np.errstate(divide="ignore"):
        return float(10 * np.log10((target @ target) / np.square(got - target).sum()))


def bounded_si_sdr(reference: ArrayLike, decoded: ArrayLike) -> float:
    """SI-SDR for a mean over clips, which an infinite value would have to be left out of."""
    return float(np.clip(si_sdr(reference, decoded), -SI_SDR_BOUND, SI_SDR_BOUND))


def stoi(reference: ArrayLike, decoded: ArrayLike, sample_rate: int) -> float:
    """Short-time objective intelligibility, at most 1, from `pystoi`.

    Args:
        reference: Mono samples [N].
        decoded: The same clip after the codec, [N], in step with it.
        sample_rate: Of both, in Hz.

    Raises:
        UnscorableError: If either is silent or not finite, or there is under 0.4 s of speech.
    """
    library = optional.require("pystoi")
    pair = _audible(reference, decoded)
    rate = pcm.check_rate(sample_rate, "reference")
    if len(pair[0]) < STOI_SHORTEST * rate:
        raise UnscorableError("the clip is too short")
    with warnings.catch_warnings():
        # After this warning, pystoi would return 1e-5 as if that were a score.
        warnings.filterwarnings("error", "Not enough STFT frames")
        try:
            return float(library.stoi(*pair, rate))
        except RuntimeWarning:
            raise UnscorableError("the clip has too little speech") from None


def pesq(
    reference: ArrayLike, decoded: ArrayLike, sample_rate: int, *, narrow_band: bool = False
) -> float:
    """Wide-band PESQ (ITU-T P.862.2) at 16 kHz, from 1 to 4.64, from `pesq`.

    A clip of over 18 s is cut into equal parts, and gets the mean of those that have speech.
    A part whose speech was decoded to silence scores 1.

    Args:
        reference: Mono samples [N].
        decoded: The same clip after the codec, [N], in step with it.
        sample_rate: Of both, in Hz.
        narrow_band: Give P.862 as mapped by P.862.1, from 1 to 4.55, also at 16 kHz.

    Raises:
        UnscorableError: If either is silent or not finite, or the clip is under 0.25 s or has
            too little speech.
    """
    library = optional.require("pesq")
    pair = _audible(reference, decoded)
    rate = pcm.check_rate(sample_rate, "reference")
    if len(pair[0]) < PESQ_SHORTEST * rate:
        raise UnscorableError("the clip is too short")
    waves = [resample(wave, rate, _PESQ_RATE) for wave in pair]
    count = math.ceil(len(waves[0]) / (_PESQ_LONGEST * _PESQ_RATE))
    mode = "nb" if narrow_band else "wb"
    scores = []
    for wanted, got in zip(*(np.array_split(wave, count) for wave in waves), strict=True):
        if is_mute(waves[0], wanted):  # PESQ evens the level, and would take dither for speech
            continue
        # PESQ has no value for silence. The reference alone still shows whether there is speech.
        is_lost = not peak(got)
        compared = wanted if is_lost else got
        score = library.pesq(_PESQ_RATE, wanted, compared, mode, library.PesqError.RETURN_VALUES)
        if score == library.PesqError.NO_UTTERANCES_DETECTED:
            continue
        if not score > 0:  # an error code, or NaN
            raise UnscorableError(f"PESQ returned {score}")
        scores.append(WORST_PESQ if is_lost else score)
    if not scores:
        raise UnscorableError("the clip has too little speech")
    return float(np.mean(scores))


def _pair(reference: ArrayLike, decoded: ArrayLike) -> list[np.ndarray]:
    pair = []
    for name, given in (("reference", reference), ("decoded", decoded)):
        wave = np.asarray(given)
        if wave.ndim != 1 or wave.dtype.kind not in "fiu":
            raise CodeclabError(
                f"{name}: holds {wave.dtype} {list(wave.shape)}; give mono samples as a 1-D array"
            )
        if not np.isfinite(wave).all():
            raise UnscorableError(f"the {name} audio has non-finite samples")
        pair.append((wave if wave.dtype.kind == "f" else pcm.to_float(wave)).astype(np.float64))
    if len(pair[0]) != len(pair[1]):
        raise CodeclabError(
            f"decoded: has {len(pair[1]):,} samples and the reference {len(pair[0]):,}; bring "
            "both to one rate and length"
        )
    if len(pair[0]) < 2:
        raise UnscorableError("the clip is too short")
    return pair


def _audible(reference: ArrayLike, decoded: ArrayLike) -> list[np.ndarray]:
    pair = _pair(reference, decoded)
    for name, wave in zip(("reference", "decoded"), pair, strict=True):
        if not np.ptp(wave):
            raise UnscorableError(f"the {name} audio is silent")
    return pair
