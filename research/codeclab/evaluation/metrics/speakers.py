"""Speaker similarity: whether a decoded clip still has its speaker's voice."""

from __future__ import annotations  # or `help` spells out ArrayLike

import hashlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import brief, whole_number
from codeclab.errors import CodeclabError
from codeclab.evaluation.metrics import judges
from codeclab.evaluation.metrics.base import Metric, UnscorableError, titled
from codeclab.evaluation.metrics.waves import resample
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.runtime.mesh import MeshLike

DEFAULT = "microsoft/wavlm-base-plus-sv"
_REFERENCES_KEPT = 1024  # more than a batch holds


def speaker_similarity(
    embed: PathLike | Callable[[np.ndarray, int], ArrayLike] = DEFAULT,
    *,
    sample_rate: int = 16000,
    model: str | None = None,
    name: str = "speaker_similarity",
    mesh: MeshLike = None,
) -> Metric:
    """A metric: the cosine between the embeddings of a clip and of its decoded audio.

    Args:
        embed: The hub id or folder of a model that transformers' `AutoModelForAudioXVector` loads,
            which takes the `torch` extra. Or a function `embed(wave, rate)` that gives one vector
            for a mono float32 clip, and may raise `UnscorableError`.
        sample_rate: The rate at which a function gets its audio.
        model: The judge's name in the report; by default, that of the model or the function.
        name: The metric's key in the report.
        mesh: The device of a model that is given by name, such as "cpu" or "cuda:1". By default
            it is the first GPU if torch can use it, and otherwise the CPU.

    Raises:
        CodeclabError: If the model cannot be loaded or has no trained x-vector head, or if torch
            cannot use the device.
    """
    digest = None
    if isinstance(embed, str | os.PathLike):
        embed = judges.XVector(embed, mesh)
        sample_rate, model, digest = embed.sample_rate, model or embed.name, embed.digest
    if not callable(embed):
        raise CodeclabError(f"embed: is {brief(embed)}; give a model, or embed(wave, rate)")
    model = model or getattr(embed, "__name__", type(embed).__name__)
    whole_number("sample_rate", sample_rate, least=1000)
    references: dict[tuple[bytes, int], np.ndarray] = {}  # embedded once for all systems

    def direction(wave: np.ndarray, rate: int) -> np.ndarray:
        vector = np.asarray(embed(resample(wave, rate, sample_rate), sample_rate)).squeeze()
        if vector.ndim != 1 or vector.dtype.kind not in "fiu":
            raise CodeclabError(
                f"embed: gave {vector.dtype} {list(vector.shape)}; return one vector for the clip"
            )
        vector = vector.astype(np.float64)
        length = np.linalg.norm(vector)
        if not 0 < length < np.inf:
            raise UnscorableError("an embedding is zero or not finite")
        return vector / length

    def score(reference: np.ndarray, decoded: np.ndarray, rate: int) -> float:
        key = hashlib.sha256(reference.tobytes()).digest(), rate
        if key not in references:
            if len(references) == _REFERENCES_KEPT:
                del references[next(iter(references))]
            references[key] = direction(reference, rate)
        return float(references[key] @ direction(decoded, rate))

    return Metric(
        name,
        score,
        worst=-1,
        title=titled("speaker sim." if name == "speaker_similarity" else name, model),
        band=(0, sample_rate / 2),
        model=model,
        digest=digest,
    )
