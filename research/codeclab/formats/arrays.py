"""Arrays and values as other libraries hold them."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from codeclab.errors import CodeclabError
from codeclab.modules import if_imported

DEEPEST = 100  # levels of lists and dicts in a field
_PLAIN = (int, float, str)


def as_array(value: Any) -> np.ndarray:
    """As `np.asarray`, also for a torch tensor that is bfloat16, on a GPU or part of a graph."""
    if hasattr(value, "detach") and hasattr(value, "is_floating_point"):
        narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if narrow else value).numpy(force=True)
    if (jax := if_imported("jax.core")) and isinstance(value, jax.Tracer):
        raise CodeclabError(
            "a traced array: a tokenizer's methods run on the host; under jit or grad, call "
            "tok.model(waves, lengths), tok.decoder(codes, lengths) or codeclab.models.reconstruct"
        )
    return np.asarray(value)


def plain(value: object, depth: int = 0) -> object:
    """A copy with NumPy's and torch's values, paths and tuples as Python's own.

    Raises:
        CodeclabError: If it is nested too deep. The message follows the value's name.
    """
    if depth > DEEPEST:
        raise CodeclabError(f"is nested more than {DEEPEST} deep; flatten it, or leave it out")
    if isinstance(value, Mapping):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in _PLAIN else plain(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "OMm":  # objects, or times
        return plain(list(value) if value.ndim else value[()], depth + 1)
    if isinstance(value, np.datetime64 | np.timedelta64):  # whose nanoseconds become plain numbers
        import pandas

        if np.datetime_data(value.dtype)[0] == "ns":
            value = (pandas.Timestamp if value.dtype.kind == "M" else pandas.Timedelta)(value)
    if (loaded := if_imported("pandas")) and (value is loaded.NA or value is loaded.NaT):
        return None
    return value.tolist() if hasattr(value, "tolist") else value


def is_json(value: object) -> bool:
    if value is None or isinstance(value, str | int | float):
        return True
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
