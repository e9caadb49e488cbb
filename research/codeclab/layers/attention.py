"""Causal attention within a window, over a ring of past keys and values."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab.layers.linear import Linear, Precision, einsum
from codeclab.layers.platforms import by_platform
from codeclab.layers.pooled_attention import attend_in_pool
from codeclab.layers.softmax import KVCache, RunningSoftmax, Timeline, masked_scores

BLOCK = 512  # keys scored at a time; XLA gives smaller products to a single CPU thread
ACCELERATOR_BLOCK = 1024  # all of the small ring that short clips use


def rotary_angles(position: jax.Array, width: int, base: float) -> jax.Array:
    """Positions [B, T] -> angles [B, T, width / 2], as accurate after hours as at the start.

    Phases are 32-bit fractions of a turn, so whole turns drop out without rounding.
    """
    turns = base ** (-np.arange(0, width, 2) / width) / (2 * math.pi)
    phase = position.astype(jnp.uint32)[..., None] * np.round(turns * 2**32).astype(np.uint32)
    return jax.lax.bitcast_convert_type(phase, jnp.int32).astype(jnp.float32) * (math.pi / 2**31)


def rotary_turn(angles: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Without the barrier XLA works them out again for each head of each layer.
    return jax.lax.optimization_barrier((jnp.cos(angles)[:, None], jnp.sin(angles)[:, None]))


@jax.jit
def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    low, high = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


# Under `jit`, all of a transformer's layers share one trace, which shortens a process's start.
@functools.partial(jax.jit, static_argnames="precision")
def _attend_to_recent(
    kv_cache: KVCache, chunk: KVCache, query: jax.Array, at: Timeline, precision: Precision
) -> tuple[KVCache, jax.Array]:
    """Walk back from the newest key as far as some query sees, so cost follows the real past."""
    length = query.shape[2]
    slots = kv_cache.keys.shape[2]
    time = jnp.arange(length)
    written = (at.head + time) % slots
    kv_cache = jax.tree.map(
        lambda ring, new: ring.at[:, :, written].set(new, unique_indices=True), kv_cache, chunk
    )

    def visit(index: jax.Array, softmax: RunningSoftmax) -> RunningSoftmax:
        key_time = length - (index + 1) * BLOCK + jnp.arange(BLOCK)
        held = (at.head + key_time) % slots
        block = KVCache(*(x.at[:, :, held].get(mode="promise_in_bounds") for x in kv_cache))
        return softmax.add(query, block, time[:, None] - key_time, at.reach, precision)

    blocks = -((length + (at.reach - time).max()) // -BLOCK)
    return kv_cache, jax.lax.fori_loop(0, blocks, visit, RunningSoftmax.empty(query)).result()


@functools.partial(jax.jit, static_argnames="precision")
def _attend_to_ring(
    kv_cache: KVCache, chunk: KVCache, query: jax.Array, at: Timeline, precision: Precision
) -> tuple[KVCache, jax.Array]:
    """The same result for accelerators, from every slot of the ring.

    A GPU waits for the host at each trip of a loop whose length depends on data, and a TPU copies
    the ring to gather from it or scatter into it. So this has a fixed loop, and only slices.
    """
    length = query.shape[2]
    slots = kv_cache.keys.shape[2]
    kv_cache = jax.tree.map(lambda ring, new: _write_slices(ring, new, at.head), kv_cache, chunk)
    blocks = math.ceil(slots / ACCELERATOR_BLOCK)
    size = math.ceil(slots / blocks)
    newest = at.head + length - 1

    def age(slot: jax.Array) -> jax.Array:
        return jnp.arange(length)[:, None] - (length - 1 - (newest - slot) % slots)

    def visit(index: jax.Array, softmax: RunningSoftmax) -> RunningSoftmax:
        start = jnp.minimum(index * size, slots - size)
        block = KVCache(*(jax.lax.dynamic_slice_in_dim(x, start, size, 2) for x in kv_cache))
        slot = start + jnp.arange(size)
        unseen = slot >= index * size  # the last block may overlap the one before
        return softmax.add(query, block, jnp.where(unseen, age(slot), -1), at.reach, precision)

    if blocks == 1:  # XLA makes one kernel of a plain softmax
        scores, values = masked_scores(query, kv_cache, age(jnp.arange(slots)), at.reach, precision)
        return kv_cache, einsum("bhts,bhsd->bhtd", jax.nn.softmax(scores), values, precision)
    return kv_cache, jax.lax.fori_loop(0, blocks, visit, RunningSoftmax.empty(query)).result()


def _write_slices(ring: jax.Array, new: jax.Array, head: jax.Array) -> jax.Array:
    """`new` [B, H, T, D] in the ring from slot `head` on. What passes its end goes to its start."""
    length = new.shape[2]
    start = jnp.minimum(head, ring.shape[2] - length)
    wrapped = (jnp.arange(length) < head - start)[:, None]
    new = jnp.roll(new, head - start, axis=2)
    for at, kept in ((start, wrapped), (0, ~wrapped)):
        old = jax.lax.dynamic_slice_in_dim(ring, at, length, 2)
        ring = jax.lax.dynamic_update_slice_in_dim(ring, jnp.where(kept, old, new), at, 2)
    return ring


class Attention(nnx.Module):
    """Causal self-attention with rotary positions, for a `Block`. Heads may share keys.

    Args:
        width: C, of its input and its output.
        heads: Of queries.
        key_heads: Of keys and values; a divisor of `heads`.
        head_width: D, an even number.
        precision: Of its products.
        rngs: For its first weights.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        key_heads: int,
        head_width: int,
        *,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.heads = heads
        self.key_heads = key_heads
        self.head_width = head_width
        self.precision = precision
        self.q_proj = Linear(width, heads * head_width, precision=precision, rngs=rngs)
        self.k_proj = Linear(width, key_heads * head_width, precision=precision, rngs=rngs)
        self.v_proj = Linear(width, key_heads * head_width, precision=precision, rngs=rngs)
        self.o_proj = Linear(heads * head_width, width, precision=precision, rngs=rngs)

    def init_kv_cache(self, rows: int, slots: int) -> KVCache:
        """An empty cache with room for `slots` positions."""
        shape = (rows, self.key_heads, slots, self.head_width)
        return KVCache(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def __call__(
        self, kv_cache: KVCache | None, x: jax.Array, at: Timeline
    ) -> tuple[KVCache | None, jax.Array]:
        """[B, T, C] -> the cache with this chunk in it, and [B, T, C].

        Without a cache the chunk has no past, and the result can be differentiated.
        """
        rows, length, _ = x.shape
        query, keys, values = (
            layer(x).reshape(rows, length, -1, self.head_width).swapaxes(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        query = rotate(query, *at.turn) * self.head_width**-0.5
        chunk = KVCache(rotate(keys, *at.turn), values)
        if kv_cache is None:
            age = jnp.arange(length)[:, None] - jnp.arange(length)
            y = (
                RunningSoftmax.empty(query)
                .add(query, chunk, age, at.reach, self.precision)
                .result()
            )
        elif at.streams is not None:
            kv_cache, y = attend_in_pool(kv_cache, chunk, query, at, self.precision)
        else:
            recent = functools.partial(_attend_to_recent, precision=self.precision)
            ring = functools.partial(_attend_to_ring, precision=self.precision)
            kv_cache, y = by_platform(kv_cache, chunk, query, at, cpu=recent, default=ring)
        return kv_cache, self.o_proj(y.swapaxes(1, 2).reshape(rows, length, -1))
