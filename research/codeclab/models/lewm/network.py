"""A byte text encoder, a frame embedder with its readout, and a causal predictor between them.

L is the length of the text, W the width of the codec's latents, and C that of the embeddings.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab.layers.activations import gelu
from codeclab.layers.attention import Attention, rotary_angles
from codeclab.layers.cross_attention import CrossAttention, Memory
from codeclab.layers.linear import Linear, Precision
from codeclab.layers.signal import Signal
from codeclab.layers.transformer import Block, Mlp, Transformer, TransformerState
from codeclab.models.lewm.config import PredictorSizes

Drop = Callable[[jax.Array], jax.Array]  # dropout, or nothing
_BYTES, _BASE, _ENDLESS = 256, 1e4, 1 << 30


def _keep(x: jax.Array) -> jax.Array:
    return x


def _positions(position: jax.Array, width: int) -> jax.Array:
    angles = rotary_angles(position, width, _BASE)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


class Statistic(nnx.Variable):
    """Measured on the training data, and not learned."""


class FrameMlp(nnx.Module):
    """It ends in a linear layer: a norm there would pin the scale that SIGReg is to control."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        self.fc1 = Linear(inputs, hidden, bias=True, precision=precision, rngs=rngs)
        self.fc2 = Linear(hidden, outputs, bias=True, precision=precision, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.fc2(gelu(self.fc1(x)))


class TextLayer(nnx.Module):
    def __init__(self, cfg: PredictorSizes, precision: Precision, rngs: nnx.Rngs) -> None:
        self.norm1, self.norm2 = (nnx.LayerNorm(cfg.width, rngs=rngs) for _ in range(2))
        self.attention = CrossAttention(cfg.width, cfg.heads, precision=precision, rngs=rngs)
        self.mlp = Mlp(cfg.width, cfg.hidden, precision=precision, rngs=rngs)

    def __call__(self, x: jax.Array, live: jax.Array, drop: Drop) -> jax.Array:
        y = self.norm1(x)
        x = x + drop(self.attention(y, self.attention.remember(y, live)))
        return x + drop(self.mlp(self.norm2(x)))


class Prediction(NamedTuple):
    embeddings: jax.Array  # [B, T, C]
    stop: jax.Array  # [B, T]: the logit that this frame is the last


class Predictor(nnx.Module):
    def __init__(
        self,
        cfg: PredictorSizes,
        latent_width: int,
        *,
        precision: Precision = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        self.cfg, width, heads = cfg, cfg.width, cfg.heads

        def norm() -> nnx.LayerNorm:
            return nnx.LayerNorm(width, rngs=rngs)

        def block() -> Block:
            attention = Attention(
                width, heads, heads, width // heads, precision=precision, rngs=rngs
            )
            return Block(attention, Mlp(width, cfg.hidden, precision=precision, rngs=rngs), norm, 1)

        self.mean, self.spread = (Statistic(np.full(latent_width, x, "f4")) for x in (0, 1))
        self.embedder = FrameMlp(latent_width, cfg.hidden, width, precision, rngs)
        self.readout = FrameMlp(width, cfg.hidden, latent_width, precision, rngs)
        self.bytes = nnx.Param(jax.random.normal(rngs.params(), (_BYTES, width)))
        self.text_layers = nnx.List(TextLayer(cfg, precision, rngs) for _ in range(cfg.text_layers))
        self.text_norm = norm()
        self.start = nnx.Param(jax.random.normal(rngs.params(), (width,)))
        self.cross_norms = nnx.List(norm() for _ in range(cfg.layers))
        self.crosses = nnx.List(
            CrossAttention(width, heads, precision=precision, rngs=rngs) for _ in range(cfg.layers)
        )
        self.transformer = Transformer([block() for _ in range(cfg.layers)], _ENDLESS, _BASE)
        self.norm = norm()
        self.head = FrameMlp(width, cfg.hidden, width, precision, rngs)
        self.stop_head = Linear(width, 1, bias=True, precision=precision, rngs=rngs)

    def standardise(self, latents: jax.Array) -> jax.Array:
        return (latents - self.mean[...]) / self.spread[...]

    def to_latents(self, embeddings: jax.Array) -> jax.Array:
        """[B, T, C] -> the codec's latents [B, T, W]."""
        return self.readout(embeddings) * self.spread[...] + self.mean[...]

    def read(self, tokens: jax.Array, live: jax.Array, drop: Drop = _keep) -> list[Memory]:
        """UTF-8 bytes [B, L] -> each layer's keys and values of the text."""
        x = self.bytes[...][jnp.where(live, tokens, 0)]
        x = drop(x + _positions(jnp.arange(tokens.shape[1]), self.cfg.width))
        for layer in self.text_layers:
            x = layer(x, live, drop)
        return [cross.remember(self.text_norm(x), live) for cross in self.crosses]

    def step(
        self, state: TransformerState, before: jax.Array, text: list[Memory], drop: Drop = _keep
    ) -> tuple[TransformerState, Prediction]:
        """The embedding before each frame [B, T, C] -> the next state, and those frames."""

        def consult(layer: int, x: jax.Array) -> jax.Array:
            return x + drop(self.crosses[layer](self.cross_norms[layer](x), text[layer]))

        position = state.position[:, None] + jnp.arange(before.shape[1])
        x = drop(before + _positions(position, self.cfg.width))
        state, y = self.transformer.step(state, Signal(x, position >= 0), consult)
        top = self.norm(y.values)
        return state, Prediction(self.head(top), self.stop_head(top)[..., 0])

    def __call__(self, embeddings: jax.Array, text: list[Memory], drop: Drop = _keep) -> Prediction:
        """Each frame of [B, T, C], predicted from those before it, all at once."""
        start = jnp.broadcast_to(self.start[...], embeddings[:, :1].shape)
        before = jnp.concatenate([start, embeddings[:, :-1]], axis=1)
        return self.step(self.transformer.init_state(len(before), 0), before, text, drop)[1]

    def roll_out(
        self, text: list[Memory], prompt: jax.Array, prompted: jax.Array, most: int
    ) -> tuple[jax.Array, jax.Array]:
        """Feed each prediction back, with cached keys and values, until every row has stopped.

        The first `prompted` embeddings are taken from `prompt` [B, most, C]. Gives the embeddings
        [B, most, C] and each row's length, which is 0 if it did not stop.
        """

        def advance(carry: tuple) -> tuple:
            time, state, before, frames, lengths = carry
            state, found = self.step(state, before, text)
            own = time >= prompted
            frame = jnp.where(own, found.embeddings[:, 0], frames[:, time])
            lengths = jnp.where(own & (lengths == 0) & (found.stop[:, 0] > 0), time + 1, lengths)
            return time + 1, state, frame[:, None], frames.at[:, time].set(frame), lengths

        rows = len(prompt)
        start = jnp.broadcast_to(self.start[...], prompt[:, :1].shape)
        first = (
            0,
            self.transformer.init_state(rows, most),
            start,
            prompt,
            jnp.zeros(rows, jnp.int32),
        )
        return jax.lax.while_loop(lambda c: (c[0] < most) & (c[4] == 0).any(), advance, first)[3:]
