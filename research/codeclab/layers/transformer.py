"""A causal pre-norm transformer with layer scales, as a pure step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.errors import CodeclabError
from codeclab.layers.activations import gelu
from codeclab.layers.attention import Attention, rotary_angles, rotary_turn
from codeclab.layers.linear import Linear, Precision
from codeclab.layers.signal import Signal
from codeclab.layers.softmax import KVCache, Timeline

Layer = Callable[[jax.Array], jax.Array]


class Mlp(nnx.Module):
    """Two linear layers around a GELU: [..., width] -> [..., hidden] -> [..., width]."""

    def __init__(self, width: int, hidden: int, *, precision: Precision, rngs: nnx.Rngs) -> None:
        self.fc1 = Linear(width, hidden, precision=precision, rngs=rngs)
        self.fc2 = Linear(hidden, width, precision=precision, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.fc2(gelu(self.fc1(x)))


class GatedMlp(nnx.Module):
    def __init__(self, width: int, hidden: int, *, precision: Precision, rngs: nnx.Rngs) -> None:
        self.gate_proj = Linear(width, hidden, precision=precision, rngs=rngs)
        self.up_proj = Linear(width, hidden, precision=precision, rngs=rngs)
        self.down_proj = Linear(hidden, width, precision=precision, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nnx.Module):
    """A pre-norm layer of a `Transformer`, which alone calls it.

    Args:
        attention: Its first half.
        mlp: Its second, such as an `Mlp`.
        norm: Makes a norm, and is called for each half.
        scale: The first value of the learned scales on each half's output.
    """

    def __init__(
        self, attention: Attention, mlp: Layer, norm: Callable[[], Layer], scale: float
    ) -> None:
        width = attention.o_proj.kernel.shape[1]
        self.input_layernorm = norm()
        self.self_attn = attention
        self.post_attention_layernorm = norm()
        self.mlp = mlp
        self.self_attn_layer_scale = nnx.Param(jnp.full(width, scale, jnp.float32))
        self.mlp_layer_scale = nnx.Param(jnp.full(width, scale, jnp.float32))

    def __call__(
        self, kv_cache: KVCache | None, x: jax.Array, at: Timeline
    ) -> tuple[KVCache | None, jax.Array]:
        kv_cache, y = self.self_attn(kv_cache, self.input_layernorm(x), at)
        x = x + self.self_attn_layer_scale[...] * y
        return kv_cache, x + self.mlp_layer_scale[...] * self.mlp(self.post_attention_layernorm(x))


class TransformerState(NamedTuple):
    """In a pool of live streams, each row has its own `head`, and the caches hold every slot."""

    position: jax.Array  # [B]: how far into its current clip each row is
    head: jax.Array  # the ring slot to write next
    kv_caches: tuple[KVCache | None, ...]
    streams: jax.Array | None = None  # in a pool, [B]: each row's place in the caches


class Transformer(nnx.Module):
    """A causal transformer that runs whole clips, or a chunk at a time.

    Args:
        layers: Its blocks.
        window: Each position sees itself and up to `window - 1` earlier ones of the same clip.
        rope_theta: The base of the rotary positions, such as 10,000.
    """

    def __init__(self, layers: Sequence[Block], window: int, rope_theta: float) -> None:
        self.layers = nnx.List(layers)
        self.window = window
        self.rope_theta = rope_theta

    def init_state(self, rows: int, slots: int) -> TransformerState:
        """`slots` must cover a chunk and the past that it sees; 0 keeps no past at all."""
        kv_caches = (
            layer.self_attn.init_kv_cache(rows, slots) if slots else None for layer in self.layers
        )
        return TransformerState(
            jnp.zeros(rows, jnp.int32), jnp.zeros((), jnp.int32), tuple(kv_caches)
        )

    def grow_state(self, state: TransformerState, slots: int) -> TransformerState:
        """The same past in larger caches."""

        def unroll(larger: jax.Array, kv_cache: jax.Array) -> jax.Array:
            return larger.at[:, :, -kv_cache.shape[2] :].set(
                jnp.roll(kv_cache, -state.head, axis=2)
            )

        fresh = self.init_state(len(state.position), slots)
        kv_caches = jax.tree.map(unroll, fresh.kv_caches, state.kv_caches)
        return TransformerState(state.position, fresh.head, kv_caches)

    def step(
        self,
        state: TransformerState,
        x: Signal,
        before: Callable[[int, jax.Array], jax.Array] = lambda _, values: values,
    ) -> tuple[TransformerState, Signal]:
        """[B, T, C] -> [B, T, C]. A dead position ends a clip, and the next one starts from 0.

        `before` gets each layer's number and input, and may add to it, as cross-attention does.
        """
        first = state.kv_caches[0]
        slots = x.length if first is None else first.keys.shape[2]
        if x.length > slots:  # the chunk would overwrite its own keys
            raise CodeclabError(
                f"state: has room for {slots} positions, but the chunk has {x.length}; give "
                "init_state enough frames for a chunk and the past that it sees"
            )
        time = jnp.arange(x.length, dtype=jnp.int32)
        start = jax.lax.cummax(jnp.where(x.live, -state.position[:, None], time + 1), axis=1)
        position = jnp.maximum(time - start, 0)
        angles = rotary_angles(position, self.layers[0].self_attn.head_width, self.rope_theta)
        reach = jnp.minimum(position, self.window - 1)
        at = Timeline(state.head, reach, rotary_turn(angles), state.streams)

        values = x.values
        kv_caches = []
        for i, (layer, kv_cache) in enumerate(zip(self.layers, state.kv_caches, strict=True)):
            kv_cache, values = layer(kv_cache, before(i, values), at)
            kv_caches.append(kv_cache)
        head = (state.head + x.length) % slots
        state = TransformerState(x.length - start[:, -1], head, tuple(kv_caches), state.streams)
        return state, Signal(values, x.live)
