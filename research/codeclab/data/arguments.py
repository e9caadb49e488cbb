"""Checks of the numbers that callers pass."""

import numbers
from typing import Any

from codeclab.errors import CodeclabError


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise CodeclabError(f"{name} is {value!r}; give a whole number of at least {least}")
    return int(value)
