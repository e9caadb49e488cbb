"""Searching a codebook whose rows are whole, or split over a mesh axis.

`axis` names that mesh axis inside `jax.shard_map`, and is None elsewhere. The search always
runs in float32, whatever the precision of the network around it.
"""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.linear import einsum


class Codebook(nnx.Variable):
    """A table [size, D]. The mesh's `model` axis splits its rows."""


def random_codebook(size: int, dim: int, rngs: nnx.Rngs) -> Codebook:
    return Codebook(jax.random.normal(rngs.params(), (size, dim), jnp.float32))


def _first_row(share: int, axis: str | None) -> jax.Array | int:
    return 0 if axis is None else jax.lax.axis_index(axis) * share


def cheapest(cost: jax.Array, axis: str | None) -> jax.Array:
    """Costs [..., rows on this device] -> the cheapest row of all, the lowest on a tie."""

    def least(x: jax.Array) -> jax.Array:
        return x.min(-1) if axis is None else jax.lax.pmin(x.min(-1), axis)

    # Two float minima vectorise on a CPU, which argmin does not, and carry over to shards.
    cost = jax.lax.stop_gradient(cost)
    index = jnp.arange(cost.shape[-1]) + _first_row(cost.shape[-1], axis)
    dearer = cost > least(cost)[..., None]
    return least(jnp.where(dearer, jnp.inf, index.astype(jnp.float32))).astype(jnp.int32)


# Under `jit`, all of a quantizer's codebooks share one trace, which shortens a process's start.
@functools.partial(jax.jit, static_argnames="axis")
def nearest(rows: jax.Array, x: jax.Array, axis: str | None = None) -> jax.Array:
    """Vectors [..., D] -> the index of the nearest of `rows` [size, D] to each."""
    return cheapest(0.5 * (rows * rows).sum(-1) - einsum("...d,nd->...n", x, rows, "float32"), axis)


@functools.partial(jax.jit, static_argnames="axis")
def look_up(rows: jax.Array, codes: jax.Array, axis: str | None = None) -> jax.Array:
    """Codes [...] -> their rows [..., D]. The code -1 gives zeros."""
    local = codes - _first_row(len(rows), axis)
    held = (local >= 0) & (local < len(rows))
    found = jnp.where(held[..., None], jnp.take(rows, local, axis=0, mode="clip"), 0)
    return found if axis is None else jax.lax.psum(found, axis)
