"""Checks of the numbers that users pass in."""

import numbers
import reprlib
from typing import Any

import numpy as np

from codeclab.errors import CodeclabError


def brief(value: object) -> str:
    """A value as it is quoted in an error: short, and on one line."""
    return " ".join(reprlib.repr(value).split())


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise CodeclabError(f"{name} is {brief(value)}; give a whole number of {minimum} or more")
    return int(value)


def per_channel(name: str, value: Any) -> tuple[float, float, float]:
    values = value.tolist() if hasattr(value, "tolist") else value
    largest = float(np.finfo(np.float32).max)
    if not (
        isinstance(values, list | tuple)
        and len(values) == 3
        and all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in values)
        and all(abs(v) <= largest for v in values)
    ):
        raise CodeclabError(f"{name} is {brief(value)}; give three finite numbers, for R, G and B")
    return float(values[0]), float(values[1]), float(values[2])
