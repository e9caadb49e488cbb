"""Whether a clip keeps its codes when its audio changes in a way that should not matter."""

import functools

import numpy as np

from codeclab.evaluation.metrics.base import EncodedClip
from codeclab.evaluation.metrics.words import edits
from codeclab.formats import audio as audio_io
from codeclab.storage.files import sample_speech

SNR_DB = 20
GAIN_DB = -6
SHIFT_MS = 2


def add_noise(wave: np.ndarray, rate: int, hop: int) -> np.ndarray:
    noise = np.random.default_rng(len(wave)).standard_normal(len(wave))
    return wave + noise * wave.std() * 10 ** (-SNR_DB / 20)


def change_gain(wave: np.ndarray, rate: int, hop: int) -> np.ndarray:
    return wave * 10 ** (GAIN_DB / 20)


def delay(wave: np.ndarray, rate: int, hop: int) -> np.ndarray:
    return np.pad(wave, (rate * SHIFT_MS // 1000, 0))[: len(wave)]


def after_other_speech(wave: np.ndarray, rate: int, hop: int) -> np.ndarray:
    """Put other speech before the clip, as loud as it. Whole frames keep the frames aligned."""
    other = _other_speech(rate)
    return np.concatenate([other[: len(other) // hop * hop] * wave.std() / other.std(), wave])


@functools.cache
def _other_speech(rate: int) -> np.ndarray:
    return np.concatenate(list(audio_io.read_file(sample_speech() / "austen-2.flac", rate)))


def share_kept(clip: EncodedClip) -> float:
    return float(np.mean(clip.codes == clip.perturbed))


def unit_edit_distance(clip: EncodedClip) -> tuple[int, int]:
    """The first codebook's edit distance after repeats are merged, and its unperturbed length."""

    def merged(codes: np.ndarray) -> str:
        return " ".join(map(str, codes[np.diff(codes, prepend=-1) != 0]))

    return edits(merged(clip.codes[:, 0]), merged(clip.perturbed[:, 0]))
