"""Which preparation a run asks for, and how a corpus records it."""

import dataclasses
import json
import numbers
from collections.abc import Callable
from typing import Literal

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.sources.options import SourceOptions

# Raise it when the rules for cutting, trimming or gain change. Rows that older rules made are
# then prepared again and compared, so that no corpus mixes the two.
RULES_VERSION = "1"

Fields = dict[str, object]
Transform = Callable[[np.ndarray, Fields], np.ndarray | tuple[np.ndarray, Fields] | None]


class TransformError(CodeclabError):
    """The user's function is at fault and no row is, so this ends the run."""


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The fields are those of `codeclab.tokenize`. The defaults leave the audio as it is."""

    loudness: float | None = None
    trim: bool = False
    max_seconds: float | None = None
    channels: Literal["mix", "separate"] = "mix"
    transform: Transform | None = None
    transform_version: str | None = None

    def __post_init__(self) -> None:
        _check_number("loudness", self.loudness, -70, 0, "LUFS, such as -23")
        _check_number("max_seconds", self.max_seconds, 1, 3600, "seconds")
        if self.channels not in ("mix", "separate"):
            raise CodeclabError(f"channels is {brief(self.channels)}; give 'mix' or 'separate'")
        if self.transform is not None and not callable(self.transform):
            raise CodeclabError(
                f"transform is {brief(self.transform)}; give a function of the audio and the row"
            )
        version = self.transform_version
        if version is not None and not (self.transform and isinstance(version, str) and version):
            raise CodeclabError(
                f"transform_version is {brief(version)}; give text, such as 'v1', with a transform"
            )

    def rules(self, options: SourceOptions) -> str:
        """What decides the pieces beside these settings and a transform; empty if nothing."""
        if not self.shortens:
            return "" if self.loudness is None else RULES_VERSION
        return f"{RULES_VERSION} {json.dumps(options.meanings())}"

    @property
    def shortens(self) -> bool:
        """Whether a row of the corpus may be only a piece of its source row's audio."""
        return self.trim or self.max_seconds is not None

    @property
    def uses_fields(self) -> bool:
        """Whether the result depends on a row's fields, such as its word times."""
        return self.shortens or self.transform is not None

    def to_json(self) -> Fields:
        """What differs from the defaults. A transform is named here, and judged by its results."""
        chosen: Fields = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default and field.name != "transform_version"
        }
        for name in chosen.keys() & {"loudness", "max_seconds"}:
            chosen[name] = float(getattr(self, name))
        if self.transform is not None:
            chosen["transform"] = getattr(self.transform, "__name__", type(self.transform).__name__)
        return chosen


def _check_number(name: str, value: object, least: float, most: float, unit: str) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if value is not None and not (is_number and least <= value <= most):  # type: ignore[operator]
        raise CodeclabError(f"{name} is {brief(value)}; give {least:g} to {most:g} {unit}")
