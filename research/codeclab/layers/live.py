"""Running a chain of convolutions live, a frame or a few at a time.

A live form gives each costly convolution a `ConvGroup` of its own, so that no step computes again
what an earlier one did. A convolution that looks ahead is a causal one whose output comes late.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import jax
import jax.numpy as jnp

from codeclab.layers.conv import Conv, ConvGroup, Upsample, total_reach
from codeclab.layers.platforms import by_platform
from codeclab.layers.signal import Signal, in_tiles, with_past
from codeclab.layers.snake import SnakeStack


@dataclasses.dataclass(frozen=True)
class Delay:
    """Holds a signal of `inputs` channels back by `context` positions, as a convolution would."""

    inputs: int
    context: int
    left = 0
    stride = 1

    def __call__(self, x: Signal) -> Signal:
        return x.crop(0, x.length - self.context)

    @property
    def groups(self) -> list[ConvGroup]:
        """Itself as a group, or none if it has no length."""
        return [ConvGroup(self, [self])] if self.context else []


def after(activation: Callable[[jax.Array], jax.Array], conv: Conv | Upsample) -> ConvGroup:
    """A group of one convolution, and the activation before it."""
    return ConvGroup(lambda x: conv(x.map(activation)), [conv])


def unit_groups(stack: SnakeStack) -> list[ConvGroup]:
    return [ConvGroup(unit, [unit.conv1]) for unit in stack.units]


def with_tiles(groups: Sequence[ConvGroup], positions: int, numbers: int) -> list[ConvGroup]:
    """The groups, each with a tile whose input has about that many `numbers`.

    A frame of the first group's input has that many `positions`.
    """
    tiled, in_frame = [], Fraction(positions)
    for group in groups:
        tiled.append(group._replace(tile=max(numbers // (in_frame * group.convs[0].inputs), 1)))
        in_frame /= math.prod(conv.stride for conv in group.convs)
    return tiled


def look_ahead(groups: Sequence[ConvGroup]) -> Fraction:
    """How late the groups' output comes, in positions of their input."""
    return total_reach(conv for group in groups for conv in group.convs)[1]


def init_groups(groups: Sequence[ConvGroup], rows: int) -> tuple[Signal, ...]:
    """The state of `step_live` before any input."""
    return tuple(group.init_state(rows) for group in groups)


def step_live(
    groups: Sequence[ConvGroup], state: Sequence[Signal], x: Signal, frames: int
) -> tuple[tuple[Signal, ...], Signal]:
    """As `step_groups`, for many short rows: a group's `tile` counts the frames of all rows."""
    pasts = []
    for group, past in zip(groups, state, strict=True):
        hop = x.length // frames
        past, window = with_past(past, x)
        if group.tile is None:
            x = group.through(window)
        elif frames > group.tile:
            x = in_tiles(group.through, window, group.context, hop * group.tile, hop)
        else:
            x = _in_row_tiles(group.through, window, group.tile // frames)
        pasts.append(past)
    return tuple(pasts), x


def _in_row_tiles(layers: Callable[[Signal], Signal], x: Signal, tile: int) -> Signal:
    """`layers(x)` on a CPU, up to `tile` rows at a time so that activations stay in cache."""
    rows = len(x.live)
    count = -(rows // -tile)
    if count < 2:
        return layers(x)
    tile = -(rows // -count)

    def as_tiles(part: jax.Array) -> jax.Array:
        padding = [(0, count * tile - rows), *[(0, 0)] * (part.ndim - 1)]
        return jnp.pad(part, padding).reshape(count, tile, *part.shape[1:])

    def tiled(x: Signal) -> Signal:
        tiles = jax.tree.map(as_tiles, x)

        # Each tile is cut a turn early, for the reason that `in_tiles` gives.
        def turn(current: Signal, following: jax.Array) -> tuple[Signal, Signal]:
            return Signal(*(part[following % count] for part in tiles)), layers(current)

        _, pieces = jax.lax.scan(turn, Signal(*(part[0] for part in tiles)), jnp.arange(count) + 1)
        return Signal(*(jax.lax.collapse(part, 0, 2)[:rows] for part in pieces))

    return by_platform(x, cpu=tiled, default=layers)
