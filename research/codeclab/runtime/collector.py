"""Fewer runs of Python's garbage collector, for work that makes many objects and few cycles."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collecting_seldom(objects: int) -> Iterator[None]:
    """Within the block, collect only after that many new objects or more."""
    threshold, *older = before = gc.get_threshold()
    if threshold:  # 0 is off
        gc.set_threshold(max(threshold, objects), *older)
    try:
        yield
    finally:
        gc.set_threshold(*before)
