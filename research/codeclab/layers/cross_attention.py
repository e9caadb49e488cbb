"""Attention over a whole padded sequence, such as a text."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.linear import Linear, Precision, einsum


class Memory(NamedTuple):
    keys: jax.Array  # [B, L, H, D]
    values: jax.Array
    live: jax.Array  # [B, L]


class CrossAttention(nnx.Module):
    def __init__(self, width: int, heads: int, *, precision: Precision, rngs: nnx.Rngs) -> None:
        self.heads, self.precision = heads, precision
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            Linear(width, width, precision=precision, rngs=rngs) for _ in range(4)
        )

    def _heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:2], self.heads, -1)

    def remember(self, x: jax.Array, live: jax.Array) -> Memory:
        """[B, L, C] -> its keys and values, to be attended to any number of times."""
        return Memory(self._heads(self.k_proj(x)), self._heads(self.v_proj(x)), live)

    def __call__(self, x: jax.Array, memory: Memory) -> jax.Array:
        """[B, T, C] -> [B, T, C]."""
        query = self._heads(self.q_proj(x))
        scores = einsum("bthd,blhd->bhtl", query, memory.keys, self.precision)
        weights = jax.nn.softmax(scores * query.shape[-1] ** -0.5, where=memory.live[:, None, None])
        mixed = einsum("bhtl,blhd->bthd", weights, memory.values, self.precision)
        return self.o_proj(jnp.reshape(mixed, x.shape))
