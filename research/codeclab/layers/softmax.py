"""What every form of causal attention shares: its cache, its masks and its softmax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from codeclab.layers.linear import Precision, einsum


class KVCache(NamedTuple):
    """The latest keys and values of each row, in a ring: [B, H, slots, D] each."""

    keys: jax.Array
    values: jax.Array


class Timeline(NamedTuple):
    """Where a chunk stands. All layers share it."""

    head: jax.Array  # the ring slot for the chunk's first position; in a pool, for each row
    reach: jax.Array  # [B, T]: how many earlier positions each one sees
    turn: tuple[jax.Array, jax.Array]  # the rotary cosines and sines, [B, 1, T, D / 2] each
    streams: jax.Array | None = None  # in a pool, [B]: whose ring each row uses


def masked_scores(
    query: jax.Array,
    block: KVCache,
    age: jax.Array,
    reach: jax.Array,
    precision: Precision,
    *,
    keys_first: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """Each head's scores and values. `age` [..., T, keys] is each key's age at each query.

    `keys_first` is for a CPU with few queries: it repacks a product's second operand, and
    repacking all the keys takes longer than multiplying them.
    """
    keys, values = (jnp.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in block)
    if keys_first:  # the barrier keeps XLA from swapping the operands back
        scores = jax.lax.optimization_barrier(einsum("bhsd,bhtd->bhst", keys, query, precision))
        scores = scores.swapaxes(2, 3)
    else:
        scores = einsum("bhtd,bhsd->bhts", query, keys, precision)
    visible = (age >= 0) & (age <= reach[:, None, :, None])
    return jnp.where(visible, scores, -jnp.inf), values


class RunningSoftmax(NamedTuple):
    """A softmax-weighted sum that takes its keys a block at a time."""

    peak: jax.Array
    total: jax.Array
    weighted: jax.Array

    @classmethod
    def empty(cls, query: jax.Array) -> "RunningSoftmax":
        column = jnp.zeros_like(query[..., :1])
        return cls(column + jnp.finfo(jnp.float32).min, column, jnp.zeros_like(query))

    def add(
        self,
        query: jax.Array,
        block: KVCache,
        age: jax.Array,
        reach: jax.Array,
        precision: Precision,
    ) -> "RunningSoftmax":
        scores, values = masked_scores(query, block, age, reach, precision)
        peak = jax.lax.stop_gradient(jnp.maximum(self.peak, scores.max(-1, keepdims=True)))
        weights = jnp.exp(scores - peak)
        fade = jnp.exp(self.peak - peak)
        return RunningSoftmax(
            peak,
            self.total * fade + weights.sum(-1, keepdims=True),
            self.weighted * fade + einsum("bhts,bhsd->bhtd", weights, values, precision),
        )

    def result(self) -> jax.Array:
        return self.weighted / self.total
