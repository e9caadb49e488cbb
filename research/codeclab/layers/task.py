"""What a model tells the runtime about one of its passes, such as encoding."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from codeclab.layers.signal import Signal

Outputs = dict[str, jax.Array]  # each [B, F, ...]
Step = Callable[[Any, Any, Signal, str | None], tuple[Any, Any]]


@dataclasses.dataclass(frozen=True)
class Task:
    """A pure step over rows of whole frames, and the layout that it needs.

    `step(module, state, chunk, axis)` gives the next state and the outputs; `axis` is the mesh
    axis that splits the codebooks. A module whose task has a `past` also has
    `init_state(rows, frames)` and `grow_state(state, frames)`. Otherwise the state is None.

    `halves` is the same step as two, of which the first gives a signal to the second, so that one
    chunk's second half can run beside the next one's first. The state is then a named tuple: its
    first item is the first half's, and a tuple of the others is the second's.
    """

    step: Step
    sizes: tuple[int, ...]  # chunk lengths to compile, in frames, rising
    hop: int = 1  # input positions in a frame
    gap: int = 0  # dead frames that keep neighbouring clips apart
    past: int | None = None  # the most earlier frames that the state must remember
    margin: int = 0  # frames of context on both sides of a chunk, for a step with no state
    halves: tuple[Step, Step] | None = None
