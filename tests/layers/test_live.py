"""The forms that layers take in live streams give what their usual forms do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from codeclab.layers import Attention, Conv, Linear, Signal, Upsample, pooled_attention, transposed
from codeclab.layers.softmax import Timeline

OPTIONS = {"precision": "float32", "rngs": nnx.Rngs(0)}


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("length", [24, 400])
def test_transposed_kernels_change_no_result(length, monkeypatch):
    monkeypatch.setattr(transposed, "LEAST_NUMBERS", 1)
    layers = [
        Conv(4, 6, 1, **OPTIONS),
        Conv(4, 6, 3, dilation=3, **OPTIONS),
        Conv(4, 6, 8, stride=4, **OPTIONS),
        Conv(4, 6, 3, stride=2, **OPTIONS),
        Conv(4, 4, 7, depthwise=True, **OPTIONS),
        Upsample(4, 6, 5, 2, centred=True, **OPTIONS),
        Linear(4, 6, bias=True, **OPTIONS),
    ]
    converted = transposed.with_transposed_kernels(layers, lambda x, n: x.reshape(n, -1).T)
    assert all(hasattr(layer, "matrix") for layer in converted)
    values = np.random.default_rng(0).normal(size=(2, length + 9, 4)).astype(np.float32)

    @jax.jit
    def run(layers):
        x = Signal.from_lengths(values, jnp.array([length, 9]))
        *convs, linear = layers
        return [conv(x.crop(0, conv.context + length)).values for conv in convs], linear(x.values)

    for found, expected in zip(*map(jax.tree.leaves, (run(converted), run(layers))), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("block", [4, 512])
def test_rings_in_a_pool_give_attention_over_the_whole_clip(block, monkeypatch):
    monkeypatch.setattr(pooled_attention, "BLOCK", block)
    attention = Attention(8, 2, 1, 4, **OPTIONS)
    x = np.random.default_rng(0).normal(size=(2, 30, 8)).astype(np.float32)
    window, ring, streams = 9, 11, jnp.array([2, 0])

    @jax.jit
    def attend(rings, x, start):
        time = start + jnp.zeros((2, 1), int) + jnp.arange(x.shape[1])
        no_turn = jnp.ones((2, 1, x.shape[1], 2)), jnp.zeros((2, 1, x.shape[1], 2))
        at = Timeline(time[:, 0] % ring, jnp.minimum(time, window - 1), no_turn, streams)
        return attention(rings, x, at)

    rings, pieces = attention.init_kv_cache(3, ring), []
    for start in range(0, 30, 2):
        rings, piece = attend(rings, x[:, start : start + 2], start)
        pieces.append(piece)
    np.testing.assert_allclose(np.concatenate(pieces, 1), attend(None, x, 0)[1], atol=1e-5)
    assert not rings.keys[1].any()
