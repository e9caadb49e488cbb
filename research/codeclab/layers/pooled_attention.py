"""Attention for a pool of live streams, where each stream has a ring of keys of its own.

The rings of all the pool's slots lie in one array, which a step writes to and reads in place. To
copy the rings of the streams that it serves would take longer than the rest of the step.
"""

import functools
import math

import jax
import jax.numpy as jnp

from codeclab.layers.linear import Precision, einsum
from codeclab.layers.platforms import by_platform
from codeclab.layers.softmax import KVCache, RunningSoftmax, Timeline, masked_scores

BLOCK = 512  # keys that a CPU scores at a time


def attend_in_pool(
    rings: KVCache, chunk: KVCache, query: jax.Array, at: Timeline, precision: Precision
) -> tuple[KVCache, jax.Array]:
    """Write the chunk's keys to the rings of `at.streams`, and attend to those rings.

    Args:
        rings: [slots of the pool, H, ring length, D] each.
        chunk: [B, H, T, D] each. If B is the number of slots, row i must be slot i or idle.
        query: [B, H, T, D].
        at: With a `head` for each row.
        precision: Of the products.
    """
    assert at.streams is not None
    _, heads, length, _ = chunk.keys.shape
    ring_length = rings.keys.shape[2]
    places = (at.head[:, None] + jnp.arange(length)) % ring_length
    # The heads are indexed too, since XLA transposes an array to scatter along its later axes.
    index = at.streams[:, None, None], jnp.arange(heads)[:, None], places[:, None]
    rings = jax.tree.map(lambda ring, new: ring.at[index].set(new, mode="drop"), rings, chunk)

    at_once = functools.partial(_all_rows_at_once, precision=precision)
    by_row = functools.partial(_row_by_row, precision=precision)
    reads_all = len(query) == len(rings.keys) and ring_length <= BLOCK
    on_cpu = functools.partial(at_once, keys_first=True) if reads_all else by_row
    return rings, by_platform(rings, query, at, cpu=on_cpu, default=at_once)


def _ages(head: jax.Array, length: int, places: jax.Array, ring_length: int) -> jax.Array:
    """How long before each of a chunk's queries the key in each place came: [B, 1, T, places]."""
    newest = head[:, None, None, None] + length - 1
    return (newest - places) % ring_length - jnp.arange(length)[::-1, None]


def _all_rows_at_once(
    rings: KVCache, query: jax.Array, at: Timeline, precision: Precision, keys_first: bool = False
) -> jax.Array:
    assert at.streams is not None
    if len(query) != len(rings.keys):
        rings = KVCache(*(jnp.take(ring, at.streams, axis=0, mode="clip") for ring in rings))
    ring_length = rings.keys.shape[2]
    age = _ages(at.head, query.shape[2], jnp.arange(ring_length), ring_length)
    scores, values = masked_scores(query, rings, age, at.reach, precision, keys_first=keys_first)
    return einsum("bhts,bhsd->bhtd", jax.nn.softmax(scores), values, precision)


def _row_by_row(rings: KVCache, query: jax.Array, at: Timeline, precision: Precision) -> jax.Array:
    """For a CPU: each block is copied only as far as the cache, and unfilled ones are skipped."""
    length = query.shape[2]
    _, heads, ring_length, width = rings.keys.shape
    blocks = math.ceil(ring_length / BLOCK)
    size = math.ceil(ring_length / blocks)

    def one_row(row: tuple[jax.Array, ...]) -> jax.Array:
        query, stream, head, reach = (part[None] for part in row)

        def visit(index: jax.Array | int, softmax: RunningSoftmax) -> RunningSoftmax:
            start = jnp.minimum(index * size, ring_length - size).astype(stream.dtype)
            corner = stream[0], jnp.zeros_like(start), start, jnp.zeros_like(start)
            shape = 1, heads, size, width
            block = KVCache(*(jax.lax.dynamic_slice(ring, corner, shape) for ring in rings))
            places = start + jnp.arange(size)
            unseen = places >= index * size  # the last block may overlap the one before
            age = jnp.where(unseen, _ages(head, length, places, ring_length), -1)
            return softmax.add(query, block, age, reach, precision)

        if blocks == 1:
            return visit(0, RunningSoftmax.empty(query)).result()[0]
        oldest, newest = (head + jnp.arange(length) - reach).min(), head[0] + length - 1
        wraps = (oldest < 0) | (newest >= ring_length)
        filled = jnp.where(wraps, blocks, newest // size + 1)
        return jax.lax.fori_loop(0, filled, visit, RunningSoftmax.empty(query)).result()[0]

    return jax.lax.map(one_row, (query, at.streams, at.head, at.reach))
