"""A causal codec that works on short-time spectra, so that every layer runs at the frame rate.

Convolutions at the sample rate would spend most of a CPU's training time on learning a filter
bank. The quantizer and the transformer are those of the Qwen model.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab.layers.attention import Attention
from codeclab.layers.conv import gap_frames, step_groups
from codeclab.layers.convnext import ConvNext
from codeclab.layers.fft import irfft, rfft
from codeclab.layers.linear import Linear, Precision
from codeclab.layers.quantizers.split import SplitQuantizer
from codeclab.layers.signal import Signal, with_past
from codeclab.layers.task import Outputs, Task
from codeclab.layers.transformer import Block, Mlp, Transformer, TransformerState
from codeclab.models.nano.config import NanoConfig
from codeclab.models.networks import BaseDecoder, BaseEncoder
from codeclab.models.split_decoder import SplitDecoder

SIZES = (32, 512)
_LAYER_SCALE = 0.3
_FLOOR = 1e-9  # of power: about that of 16-bit rounding


def _taper(length: int, rise: int, fall: int) -> np.ndarray:
    """Half a Hann window at each end, and ones between them."""
    up, down = (np.sin(np.pi / 2 * (np.arange(n) + 0.5) / n) ** 2 for n in (rise, fall))
    return np.concatenate([up, np.ones(length - rise - fall), down[::-1]]).astype(np.float32)


def _unitary_rfft(x: jax.Array, size: int) -> list[jax.Array]:
    return [part * size**-0.5 for part in rfft(x, size)]


def analyse(frames: jax.Array, cfg: NanoConfig) -> jax.Array:
    """[B, F + 1, hop] -> features [B, F, ...]: the last two frames' levels, the last's phases."""
    hop = cfg.hop
    pair = jnp.concatenate([frames[:, :-1], frames[:, 1:]], axis=-1)
    long = _unitary_rfft(pair * _taper(2 * hop, 2 * hop - hop // 2, hop // 2), 2 * hop)
    short = _unitary_rfft(frames[:, 1:] * _taper(hop, hop // 8, hop // 8), cfg.span)
    long_power, short_power = (real**2 + imag**2 + _FLOOR for real, imag in (long, short))
    squeeze = 5 * short_power**-0.35  # magnitudes to the power 0.3
    levels = (jnp.log(long_power) + 12) / 5
    return jnp.concatenate([levels, *(part * squeeze for part in short)], axis=-1)


def synthesise(features: jax.Array, cfg: NanoConfig) -> jax.Array:
    """A level and a direction for each bin [B, F, 3 * bins] -> tapered audio [B, F, span]."""
    level, real, imag = jnp.split(features, 3, axis=-1)
    gain = jnp.exp(jnp.minimum(level - 5, 3)) * jax.lax.rsqrt(real**2 + imag**2 + 0.1)
    wave = irfft(gain * real, gain * imag, cfg.span) * cfg.span**0.5
    return wave * _taper(cfg.span, cfg.overlap, cfg.overlap)


class State(NamedTuple):
    edge: Signal  # the last frame's samples, or its overlap
    mixers: tuple[Signal, ...]
    transformer: TransformerState


class _Trunk(nnx.Module):
    """What both sides have: ConvNeXt blocks, a transformer and a last norm."""

    def __init__(
        self, cfg: NanoConfig, mixers: int, window: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        width = cfg.hidden_size
        heads = cfg.attention_heads

        def norm() -> nnx.LayerNorm:
            return nnx.LayerNorm(width, use_fast_variance=False, rngs=rngs)

        def block() -> Block:
            attention = Attention(
                width, heads, heads, width // heads, precision=precision, rngs=rngs
            )
            mlp = Mlp(width, 2 * width, precision=precision, rngs=rngs)
            return Block(attention, mlp, norm, _LAYER_SCALE)

        self.cfg = cfg
        self.mixers = nnx.List(
            ConvNext(width, _LAYER_SCALE, precision, rngs) for _ in range(mixers)
        )
        self.transformer = Transformer([block() for _ in range(cfg.attention_layers)], window, 1e3)
        self.norm = norm()

    @property
    def window(self) -> int:
        return self.transformer.window

    @property
    def gap(self) -> int:
        return gap_frames((mixer.dwconv for mixer in self.mixers), 1)

    def _init_state(self, rows: int, frames: int, edge: int) -> State:
        mixers = tuple(mixer.group.init_state(rows) for mixer in self.mixers)
        return State(
            Signal.silence(rows, 1, edge), mixers, self.transformer.init_state(rows, frames)
        )

    def grow_state(self, state: State, frames: int) -> State:
        return state._replace(transformer=self.transformer.grow_state(state.transformer, frames))

    def _mix(self, state: State, x: Signal) -> tuple[State, Signal]:
        mixers, x = step_groups([mixer.group for mixer in self.mixers], state.mixers, x, x.length)
        transformer, x = self.transformer.step(state.transformer, x)
        return State(state.edge, mixers, transformer), x.map(self.norm)


class Analyser(_Trunk, BaseEncoder):
    """An encoder but for its quantizer."""

    cfg: NanoConfig

    def __init__(
        self, cfg: NanoConfig, window: int | None, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        super().__init__(cfg, cfg.encoder_mixers, window or cfg.window, precision, rngs)
        features = cfg.hop + 1 + 2 * (cfg.span // 2 + 1)
        width = cfg.hidden_size
        self.input_proj = Linear(features, width, bias=True, precision=precision, rngs=rngs)

    def _quantize(self, latents: jax.Array, axis: str | None) -> Outputs:
        """`codes`, and any activations on the way to them."""
        raise NotImplementedError

    def init_state(self, rows: int, frames: int) -> State:
        return self._init_state(rows, frames, self.cfg.hop)

    def step(self, state: State, x: Signal, axis: str | None = None) -> tuple[State, Outputs]:
        """[B, F * hop, 1] -> the next state, and activations such as `latents` and `codes`."""
        hop = self.cfg.hop
        frames = Signal(x.masked().reshape(len(x.live), -1, hop), x.live[:, ::hop])
        edge, window = with_past(state.edge, frames)
        features = Signal(self.input_proj(analyse(window.values, self.cfg)), frames.live)
        state, y = self._mix(state._replace(edge=edge), features)
        return state, {"latents": y.values} | self._quantize(y.values, axis)

    @property
    def encoding(self) -> Task:
        return Task(type(self).step, SIZES, self.cfg.hop, self.gap, past=self.window - 1)


class Encoder(Analyser):
    """Audio to codes. `window` is the attention span in frames."""

    quantizer: SplitQuantizer

    def __init__(
        self,
        cfg: NanoConfig,
        *,
        window: int | None = None,
        precision: Precision = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(cfg, window, precision, rngs)
        self.quantizer = SplitQuantizer(
            cfg.hidden_size, cfg.codebook_dim, cfg.codebook_size, 1, cfg.num_quantizers, rngs=rngs
        )

    def _quantize(self, latents: jax.Array, axis: str | None) -> Outputs:
        semantic, acoustic = self.quantizer.project(latents)
        codes = self.quantizer.quantize_projected(semantic, acoustic, axis)
        return {"semantic": semantic, "acoustic": acoustic, "codes": codes}


class Synthesiser(_Trunk, BaseDecoder):
    """A decoder but for its way to read codes."""

    cfg: NanoConfig

    def __init__(self, cfg: NanoConfig, precision: Precision, rngs: nnx.Rngs) -> None:
        _Trunk.__init__(self, cfg, cfg.decoder_mixers, cfg.window, precision, rngs)

    def _add_output(self, precision: Precision, rngs: nnx.Rngs) -> None:
        """Last, since the order of the layers decides which weights a seed gives them."""
        outputs = 3 * (self.cfg.span // 2 + 1)
        width = self.cfg.hidden_size
        self.output_proj = Linear(width, outputs, bias=True, precision=precision, rngs=rngs)

    def init_state(self, rows: int, frames: int) -> State:
        return self._init_state(rows, frames, self.cfg.overlap)

    def render(self, state: State, latents: Signal) -> tuple[State, jax.Array]:
        cfg = self.cfg
        state, y = self._mix(state, latents)
        own, tail = jnp.split(synthesise(self.output_proj(y.values), cfg), [cfg.hop], axis=-1)
        edge, tails = with_past(state.edge, Signal(tail, y.live))
        spill = jnp.pad(tails.masked()[:, :-1], ((0, 0), (0, 0), (0, cfg.hop - cfg.overlap)))
        return state._replace(edge=edge), own + spill

    @property
    def decoding(self) -> Task:
        return Task(type(self).step, SIZES, gap=self.gap, past=self.window - 1)


class Decoder(Synthesiser, SplitDecoder):
    cfg: NanoConfig

    def __init__(
        self, cfg: NanoConfig, *, precision: Precision = "float32", rngs: nnx.Rngs
    ) -> None:
        Synthesiser.__init__(self, cfg, precision, rngs)
        sizes = cfg.hidden_size, cfg.codebook_dim, cfg.codebook_size, 1, cfg.num_quantizers
        SplitDecoder.__init__(self, *sizes, rngs=rngs)
        self._add_output(precision, rngs)
