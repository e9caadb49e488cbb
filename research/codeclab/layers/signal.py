"""Rows of samples or features, with a mark on each position that belongs to a clip.

A row may hold several clips with dead positions between them. Each convolution reads a dead
position as zero, so a gap as wide as its kernel acts exactly as that layer's own padding.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

import jax
import jax.numpy as jnp

from codeclab.layers.platforms import by_platform

_TILING = ContextVar("tiling", default=True)


class Signal(NamedTuple):
    """What layers pass to each other: values, and which positions belong to a clip.

    Attributes:
        values: [B, T, C].
        live: bool [B, T], False on padding and between clips.
    """

    values: jax.Array
    live: jax.Array

    @classmethod
    def silence(cls, rows: int, length: int, channels: int) -> "Signal":
        """What comes before a clip's start."""
        return cls(
            jnp.zeros((rows, length, channels), jnp.float32), jnp.zeros((rows, length), bool)
        )

    @classmethod
    def from_lengths(cls, values: jax.Array, lengths: jax.Array | None, hop: int = 1) -> "Signal":
        """A padded batch [B, T, C] with one clip a row, padded further to a multiple of `hop`."""
        rows, length, _ = values.shape
        lengths = jnp.full(rows, length) if lengths is None else jnp.asarray(lengths)
        values = jnp.pad(values, ((0, 0), (0, -length % hop), (0, 0)))
        return cls(values, jnp.arange(values.shape[1]) < lengths[:, None])

    @property
    def length(self) -> int:
        """T."""
        return self.live.shape[1]

    def map(self, function: Callable[[jax.Array], jax.Array]) -> "Signal":
        """`function` of the values, live at the same positions."""
        return Signal(function(self.values), self.live)

    def crop(self, start: int | jax.Array, length: int) -> "Signal":
        """`length` positions from `start` on."""
        # JAX would move a crop that overhangs, and so shift the signal in time.
        if isinstance(start, int) and not 0 <= start <= self.length - length:
            raise IndexError(f"positions {start} to {start + length} are not among {self.length}")
        return Signal(*(jax.lax.dynamic_slice_in_dim(part, start, length, 1) for part in self))

    def masked(self) -> jax.Array:
        """The values, with zeros at dead positions."""
        return jnp.where(self.live[..., None], self.values, 0)


def padded_concatenate(parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """`jnp.concatenate` as a sum, which XLA fuses with the work around it on a GPU."""
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))

    def placed(part: jax.Array, end: int) -> jax.Array:
        padding = [(0, 0)] * part.ndim
        padding[axis] = end - part.shape[axis], ends[-1] - end
        return jnp.pad(part, padding)

    return functools.reduce(jnp.add, map(placed, parts, ends))


def with_past(past: Signal, chunk: Signal) -> tuple[Signal, Signal]:
    """The past for the next chunk, and this chunk with its own past in front."""
    values = by_platform(
        [past.values, chunk.values],
        cuda=functools.partial(padded_concatenate, axis=1),
        default=functools.partial(jnp.concatenate, axis=1),
    )
    window = Signal(values, jnp.concatenate([past.live, chunk.live], axis=1))
    return window.crop(chunk.length, past.length), window


@contextlib.contextmanager
def untiled() -> Iterator[None]:
    """Trace layers in one piece, for a gradient: through tiles, it takes three times as long."""
    before = _TILING.set(False)
    try:
        yield
    finally:
        _TILING.reset(before)


def in_tiles(
    layers: Callable[[Signal], Signal], x: Signal, context: int, tile: int, step: int = 1
) -> Signal:
    """`layers(x)` on a CPU, up to `tile` positions at a time so that activations stay in cache.

    `layers` must use up `context` positions of its input, and take the rest in multiples of
    `step`. Other back ends run it in one piece.
    """
    span = x.length - context
    count = -(span // -tile)
    if count < 2 or not _TILING.get():
        return layers(x)
    tile = -(span // -(count * step)) * step

    def tiled(x: Signal) -> Signal:
        if padding := count * tile - span:
            x = Signal(
                jnp.pad(x.values, ((0, 0), (0, padding), (0, 0))),
                jnp.pad(x.live, ((0, 0), (0, padding))),
            )

        # Each tile is cut a turn early. XLA would otherwise fuse the cut with the first layers,
        # and could then not vectorise them.
        def turn(current: Signal, following: jax.Array) -> tuple[Signal, Signal]:
            return x.crop(following % count * tile, tile + context), layers(current)

        _, pieces = jax.lax.scan(turn, x.crop(0, tile + context), jnp.arange(count) + 1)
        y = Signal(*(jax.lax.collapse(part.swapaxes(0, 1), 1, 3) for part in pieces))
        return y.crop(0, y.length * span // (count * tile))

    return by_platform(x, cpu=tiled, default=layers)
