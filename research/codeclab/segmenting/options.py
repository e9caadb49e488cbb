"""What a user chose for `segment`. The fields are described at `codeclab.segment`."""

import dataclasses
import numbers
import os
from collections.abc import Callable

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.evaluation.metrics.registry import MetricLike
from codeclab.segmenting.voices import Embed
from codeclab.storage.files import PathLike


@dataclasses.dataclass(frozen=True)
class Options:
    aligner: PathLike
    asr: PathLike | Callable[[np.ndarray, int], str]
    language: str | None
    min_seconds: float
    max_seconds: float
    min_confidence: float
    speaker_model: PathLike | Embed | None
    speaker_distance: float | None
    metrics: tuple[MetricLike, ...]

    def __post_init__(self) -> None:
        _check_number("max_seconds", self.max_seconds, 1, 3600)
        _check_number("min_seconds", self.min_seconds, 0, self.max_seconds)
        _check_number("min_confidence", self.min_confidence, 0, 1)
        if self.speaker_distance is not None:
            _check_number("speaker_distance", self.speaker_distance, 0.001, 2)
            if self.speaker_model is None:
                raise CodeclabError("speaker_distance: needs voices; add --speaker-model")
        if not isinstance(self.aligner, str | os.PathLike):
            raise CodeclabError(f"aligner is {brief(self.aligner)}; give a hub id or a folder")
        for name, model in ("asr", self.asr), ("speaker_model", self.speaker_model or ""):
            if not (isinstance(model, str | os.PathLike) or callable(model)):
                raise CodeclabError(
                    f"{name} is {brief(model)}; give a hub id, a folder, or a function of a wave "
                    "and its rate"
                )


def _check_number(name: str, value: object, least: float, most: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most):  # type: ignore[operator]
        raise CodeclabError(f"{name} is {brief(value)}; give a number from {least:g} to {most:g}")
