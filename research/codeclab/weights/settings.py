"""A checkpoint's settings, checked and turned into a config dataclass."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from codeclab.errors import CodeclabError
from codeclab.weights.checkpoint import Checkpoint

Config = TypeVar("Config")

# A module is outlined before its tensors are checked, so these bound that work.
MOST_LAYERS, MOST_STAGES, MOST_SIZE = 256, 12, 1 << 20
_COUNTS = ("layers", "mixers", "quantizers", "codebooks")

WINDOW = "codeclab_window"  # the attention span that a tokenizer was saved with
# What transformers may write into any config, beside private keys such as `_name_or_path`.
_BOOKKEEPING = {
    "architectures",
    "dtype",
    "model_type",
    "return_dict",
    "tie_word_embeddings",
    "torch_dtype",
    "transformers_version",
    "transformers_weights",
    WINDOW,
}


def parse_config(
    cls: type[Config],
    settings: Mapping[str, Any],
    checkpoint: Checkpoint,
    *,
    fixed: Mapping[str, Any] | None = None,
    unused: Collection[str] = (),
) -> Config:
    """Fill `cls`, whose fields are positive numbers or tuples of them, from `settings`.

    `fixed` holds settings that only one value is implemented for, and `unused` those known to
    change nothing. Any other key is refused, unless the checkpoint is not strict.
    """
    fixed = fixed or {}
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    given = {key: value for key, value in settings.items() if value is not None}
    unknown = given.keys() - {*defaults, *fixed, *unused, *_BOOKKEEPING}
    checkpoint.ignore("settings", sorted(key for key in unknown if not key.startswith("_")))
    try:
        for key, value in fixed.items():
            if given.get(key, value) != value:
                raise ValueError(f"{key} is {given[key]!r}, but only {value!r} is implemented")
        return cls(**{k: _like(defaults[k], v, k) for k, v in given.items() if k in defaults})
    except ValueError as error:
        raise CodeclabError(
            f"{checkpoint.source}: {error}; correct it or restore the original"
        ) from None


def _like(default: Any, value: Any, key: str) -> Any:
    if isinstance(default, tuple):
        if not isinstance(value, list | tuple) or not value:
            raise ValueError(f"{key} is {value!r}, not a list of numbers")
        if len(value) > MOST_STAGES:
            raise ValueError(f"{key} has {len(value):,} numbers, over the limit of {MOST_STAGES}")
        return tuple(_like(default[0], item, key) for item in value)
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if not number or not 0 < value < math.inf or type(default)(value) != value:
        kind = "whole number" if isinstance(default, int) else "number"
        raise ValueError(f"{key} is {value!r}, not a positive {kind}")
    most = MOST_LAYERS if key.endswith(_COUNTS) else MOST_SIZE
    if isinstance(default, int) and value > most:
        raise ValueError(f"{key} is {value:,}, over the limit of {most:,}")
    return type(default)(value)
