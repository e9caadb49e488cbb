"""Qwen's and Mimi's encoder: convolutions, a transformer, a downsample and the split quantizer."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.activations import elu
from codeclab.layers.attention import Attention
from codeclab.layers.conv import Conv, ConvGroup, add_skip, gap_frames, step_groups
from codeclab.layers.linear import KernelLayer, Precision, matmul, random_kernel
from codeclab.layers.live import after, init_groups, step_live
from codeclab.layers.platforms import by_platform
from codeclab.layers.quantizers.split import SplitQuantizer
from codeclab.layers.signal import Signal, in_tiles, with_past
from codeclab.layers.task import LiveForm, Outputs, Task
from codeclab.layers.transformer import Block, Mlp, Transformer, TransformerState
from codeclab.models.networks import BaseEncoder
from codeclab.models.qwen.config import EncoderConfig

SIZES = (8, 16, 32, 64, 128)
_EARLY_TILE, _MIDDLE_TILE = 4, 32  # frames
_LIVE_TILE = 4


class ResidualUnit(nnx.Module):
    def __init__(
        self, cfg: EncoderConfig, width: int, dilation: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        inner = width // cfg.compress
        kernel = cfg.residual_kernel_size
        self.conv1 = Conv(width, inner, kernel, dilation=dilation, precision=precision, rngs=rngs)
        self.conv2 = Conv(inner, width, 1, precision=precision, rngs=rngs)

    @property
    def group(self) -> ConvGroup:
        return ConvGroup(self, [self.conv1])

    def __call__(self, x: Signal, skip: Signal | None = None) -> Signal:
        """`skip` is equal to `x`, but computed apart."""
        return add_skip(skip or x, self.conv2(self.conv1(x.map(elu)).map(elu)), self.conv1.left)


class Stage(nnx.Module):
    """Residual units, then a strided convolution that doubles the channels."""

    def __init__(
        self, cfg: EncoderConfig, width: int, stride: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        self.units = nnx.List(
            ResidualUnit(cfg, width, cfg.dilation_growth_rate**i, precision, rngs)
            for i in range(cfg.num_residual_layers)
        )
        self.down = Conv(
            width, 2 * width, 2 * stride, stride=stride, precision=precision, rngs=rngs
        )

    @property
    def convs(self) -> list[Conv]:
        return [*(unit.conv1 for unit in self.units), self.down]

    def __call__(self, x: Signal, skip: Signal | None = None) -> Signal:
        for unit in self.units:
            x, skip = unit(x, skip), None
        return self.down(x.map(elu))


class Seanet(nnx.Module):
    """The convolutions, in groups that each keep the end of their input as state.

    Early layers have long activations and small weights, so they go in short tiles. The last
    ones have large weights, so they take the whole chunk.
    """

    def __init__(self, cfg: EncoderConfig, precision: Precision, rngs: nnx.Rngs) -> None:
        self.hop = cfg.hop
        self.first = Conv(1, cfg.num_filters, cfg.kernel_size, precision=precision, rngs=rngs)
        self.stages = nnx.List(
            Stage(cfg, cfg.num_filters << i, stride, precision, rngs)
            for i, stride in enumerate(reversed(cfg.upsampling_ratios))
        )
        width = cfg.num_filters << len(self.stages)
        self.last = Conv(
            width, cfg.hidden_size, cfg.last_kernel_size, precision=precision, rngs=rngs
        )

    @property
    def groups(self) -> list[ConvGroup]:
        def through(stages: list[Stage], x: Signal) -> Signal:
            return functools.reduce(lambda x, stage: stage(x), stages, x)

        def convs(stages: list[Stage]) -> list[Conv]:
            return [conv for stage in stages for conv in stage.convs]

        stages = list(self.stages)
        early, middle, late = stages[:-2], stages[-2:-1], stages[-1:]

        def start(wave: Signal) -> Signal:
            if not early:
                return self.first(wave)
            # On a GPU, computing this large activation again for the skip is quicker than storing.
            same = by_platform(wave, cuda=jax.lax.optimization_barrier, default=lambda wave: wave)
            return through(early[1:], early[0](self.first(wave), skip=self.first(same)))

        first = ConvGroup(start, [self.first, *convs(early)])
        stride = math.prod(stage.down.stride for stage in early)

        def first_in_tiles(x: Signal) -> Signal:
            tile = int((_EARLY_TILE + 0.25) * self.hop)  # with a share of the middle's context
            return in_tiles(first.apply, x, first.context, tile, stride)

        return [
            ConvGroup(
                lambda x: through(middle, first_in_tiles(x)),
                [*first.convs, *convs(middle)],
                tile=_MIDDLE_TILE,
            ),
            ConvGroup(lambda x: self.last(through(late, x).map(elu)), [*convs(late), self.last]),
        ]

    @property
    def live_groups(self) -> list[ConvGroup]:
        """The same layers for live streams. Only the early ones have little context to repeat."""
        early, late = list(self.stages)[:-2], list(self.stages)[-2:]

        def start(wave: Signal) -> Signal:
            return functools.reduce(lambda x, stage: stage(x), early, self.first(wave))

        convs = [self.first, *(conv for stage in early for conv in stage.convs)]
        groups = [ConvGroup(start, convs, tile=_LIVE_TILE)]
        for stage in late:
            groups += [*(unit.group for unit in stage.units), after(elu, stage.down)]
        return [*groups, after(elu, self.last)]

    def init_state(self, rows: int) -> tuple[Signal, ...]:
        return tuple(group.init_state(rows) for group in self.groups)

    def step(self, state: tuple[Signal, ...], x: Signal) -> tuple[tuple[Signal, ...], Signal]:
        """[B, N, 1] -> [B, T, C]."""
        return step_groups(self.groups, state, x, frames=x.length // self.hop)


class Downsample(KernelLayer):
    """A convolution of width 4 and stride 2 that pads each clip by repeating its ends."""

    def __init__(self, width: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.precision = precision
        self.kernel = random_kernel((4, width, width), rngs)

    def init_state(self, rows: int) -> Signal:
        return Signal.silence(rows, 2, self.kernel.shape[1])

    def step(self, past: Signal, x: Signal) -> tuple[Signal, jax.Array]:
        """[B, 2F, C] -> [B, F, C]."""
        past, window = with_past(past, x)
        # Whichever tap falls outside the clip, the nearest end is the frame's first position.
        own = x.values[:, ::2]
        taps = [
            jnp.where(tap.live[:, ::2, None], tap.values[:, ::2], own)
            for tap in (window.crop(i, x.length - 1) for i in range(4))
        ]
        kernel = jax.lax.collapse(self.kernel[...], 0, 2)
        return past, matmul(jnp.concatenate(taps, axis=2), kernel, self.precision)


def _block(cfg: EncoderConfig, precision: Precision, rngs: nnx.Rngs) -> Block:
    width = cfg.hidden_size
    heads = cfg.num_attention_heads, cfg.num_key_value_heads
    return Block(
        Attention(width, *heads, cfg.head_dim, precision=precision, rngs=rngs),
        Mlp(width, cfg.intermediate_size, precision=precision, rngs=rngs),
        lambda: nnx.LayerNorm(width, epsilon=cfg.norm_eps, use_fast_variance=False, rngs=rngs),
        cfg.layer_scale_initial_scale,
    )


def make_transformer(
    cfg: EncoderConfig, window: int, precision: Precision, rngs: nnx.Rngs
) -> Transformer:
    blocks = [_block(cfg, precision, rngs) for _ in range(cfg.num_hidden_layers)]
    return Transformer(blocks, window, cfg.rope_theta)


_LateState = tuple[TransformerState, Signal]  # of what follows the convolutions


class EncoderState(NamedTuple):
    seanet: tuple[Signal, ...]
    transformer: TransformerState
    downsample: Signal


class Encoder(BaseEncoder):
    """Audio to codes. `window` is the attention span in positions, two to a frame."""

    cfg: EncoderConfig
    quantizer: SplitQuantizer

    def __init__(
        self,
        cfg: EncoderConfig,
        *,
        window: int | None = None,
        precision: Precision = "float32",
        rngs: nnx.Rngs,
    ) -> None:
        self.cfg = cfg
        self.seanet = Seanet(cfg, precision, rngs)
        self.transformer = make_transformer(cfg, window or cfg.window, precision, rngs)
        self.downsample = Downsample(cfg.hidden_size, precision, rngs)
        self.quantizer = SplitQuantizer(
            cfg.hidden_size,
            cfg.codebook_dim,
            cfg.codebook_size,
            cfg.num_semantic_quantizers,
            cfg.num_quantizers,
            rngs=rngs,
        )

    @property
    def window(self) -> int:
        return self.transformer.window

    def init_state(self, rows: int, frames: int) -> EncoderState:
        """`frames` must cover a chunk and the past that it sees; 0 keeps no attention past."""
        return EncoderState(
            self.seanet.init_state(rows),
            self.transformer.init_state(rows, 2 * frames),
            self.downsample.init_state(rows),
        )

    def grow_state(self, state: EncoderState, frames: int) -> EncoderState:
        grown = self.transformer.grow_state(state.transformer, 2 * frames)
        return state._replace(transformer=grown)

    def step(
        self, state: EncoderState, x: Signal, axis: str | None = None
    ) -> tuple[EncoderState, Outputs]:
        """Whole frames [B, F * hop, 1] -> the next state and named activations.

        `seanet` and `transformer` are [B, 2F, C], `downsampled` or `latents` is [B, F, C],
        `semantic` and `acoustic` are [B, F, D], and `codes` is [B, F, K].
        """
        seanet, features = self.seanet.step(state.seanet, x)
        rest, named = self.after_seanet(state[1:], features, axis)
        return EncoderState(seanet, *rest), named

    def after_seanet(
        self, state: _LateState, features: Signal, axis: str | None
    ) -> tuple[_LateState, Outputs]:
        transformer, attended = self.transformer.step(state[0], features)
        downsample, downsampled = self.downsample.step(state[1], attended)
        semantic, acoustic = self.quantizer.project(downsampled)
        return (transformer, downsample), {
            "seanet": features.values,
            "transformer": attended.values,
            "downsampled": downsampled,
            "latents": downsampled,
            "semantic": semantic,
            "acoustic": acoustic,
            "codes": self.quantizer.quantize_projected(semantic, acoustic, axis),
        }

    @property
    def encoding(self) -> Task:
        """Samples -> `codes`, `latents`, `semantic` and `acoustic`."""
        gap = gap_frames(
            (conv for group in self.seanet.groups for conv in group.convs), self.cfg.hop
        )
        return Task(
            _encode,
            SIZES,
            self.cfg.hop,
            gap,
            past=self.window // 2,
            halves=(_convolve, _finish),
            live=LiveForm(_init_live, _encode_live),
        )


def _convolve(
    model: Encoder, state: tuple[Signal, ...], x: Signal, _: str | None
) -> tuple[tuple[Signal, ...], Signal]:
    return model.seanet.step(state, x)


def _finish(
    model: Encoder, state: _LateState, x: Signal, axis: str | None
) -> tuple[_LateState, Outputs]:
    state, named = model.after_seanet(state, x, axis)
    return state, {name: named[name] for name in ("codes", "latents", "semantic", "acoustic")}


def _encode(
    model: Encoder, state: EncoderState, x: Signal, axis: str | None
) -> tuple[EncoderState, Outputs]:
    seanet, features = _convolve(model, state.seanet, x, axis)
    rest, outputs = _finish(model, state[1:], features, axis)
    return EncoderState(seanet, *rest), outputs


def _init_live(model: Encoder, rows: int, frames: int) -> EncoderState:
    seanet = init_groups(model.seanet.live_groups, rows)
    return model.init_state(rows, frames)._replace(seanet=seanet)


def _encode_live(
    model: Encoder, state: EncoderState, x: Signal, axis: str | None
) -> tuple[EncoderState, Outputs]:
    frames = x.length // model.cfg.hop
    seanet, features = step_live(model.seanet.live_groups, state.seanet, x, frames)
    rest, outputs = _finish(model, state[1:], features, axis)
    return EncoderState(seanet, *rest), outputs
