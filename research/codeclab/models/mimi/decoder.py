"""The decoder: an upsample, a transformer, and the encoder's convolutions in reverse."""

import functools
from typing import NamedTuple

import jax
from flax import nnx

from codeclab.layers.activations import elu
from codeclab.layers.conv import (
    Conv,
    ConvGroup,
    DepthwiseUpsample,
    Upsample,
    gap_frames,
    step_groups,
)
from codeclab.layers.linear import Precision
from codeclab.layers.live import after, init_groups, step_live
from codeclab.layers.signal import Signal, with_past
from codeclab.layers.task import LiveForm, Outputs, Task
from codeclab.layers.transformer import TransformerState
from codeclab.models.mimi.config import MimiConfig
from codeclab.models.networks import BaseDecoder
from codeclab.models.qwen.encoder import SIZES, ResidualUnit, make_transformer

_TILES = {1: 32, 2: 4}  # frames, by stage
_LIVE_TILE = 4


class Stage(nnx.Module):
    """A transposed convolution that halves the channels, then residual units."""

    def __init__(
        self, cfg: MimiConfig, width: int, factor: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        self.up = Upsample(width, width // 2, factor, taps=2, precision=precision, rngs=rngs)
        self.units = nnx.List(
            ResidualUnit(cfg, width // 2, cfg.dilation_growth_rate**i, precision, rngs)
            for i in range(cfg.num_residual_layers)
        )

    @property
    def convs(self) -> list[Conv | Upsample]:
        return [self.up, *(unit.conv1 for unit in self.units)]

    def __call__(self, x: Signal) -> Signal:
        x = self.up(x.map(elu))
        for unit in self.units:
            x = unit(x)
        return x


class Seanet(nnx.Module):
    def __init__(self, cfg: MimiConfig, precision: Precision, rngs: nnx.Rngs) -> None:
        width = cfg.num_filters << len(cfg.upsampling_ratios)
        self.first = Conv(cfg.hidden_size, width, cfg.kernel_size, precision=precision, rngs=rngs)
        self.stages = nnx.List(
            Stage(cfg, width >> i, factor, precision, rngs)
            for i, factor in enumerate(cfg.upsampling_ratios)
        )
        self.last = Conv(cfg.num_filters, 1, cfg.last_kernel_size, precision=precision, rngs=rngs)

    @property
    def groups(self) -> list[ConvGroup]:
        """As in the encoder, the layers with long activations go in short tiles."""
        *early, late = self.stages
        return [
            ConvGroup(self.first, [self.first]),
            *(ConvGroup(stage, stage.convs, _TILES.get(i)) for i, stage in enumerate(early)),
            ConvGroup(lambda x: self.last(late(x).map(elu)), [*late.convs, self.last], tile=2),
        ]

    @property
    def live_groups(self) -> list[ConvGroup]:
        """The same layers for live streams. Only the late ones have little context to repeat."""
        early, late = list(self.stages)[:-2], list(self.stages)[-2:]

        def finish(x: Signal) -> Signal:
            return self.last(functools.reduce(lambda x, stage: stage(x), late, x).map(elu))

        groups = [ConvGroup(self.first, [self.first])]
        for stage in early:
            groups += [after(elu, stage.up), *(unit.group for unit in stage.units)]
        convs = [*(conv for stage in late for conv in stage.convs), self.last]
        return [*groups, ConvGroup(finish, convs, tile=_LIVE_TILE)]


class AttentionState(NamedTuple):
    upsample: Signal
    transformer: TransformerState


class DecoderState(NamedTuple):
    attention: AttentionState
    seanet: tuple[Signal, ...]


class Decoder(BaseDecoder):
    """Codes to audio, through the encoder's codebooks. Like the reference, it does not clip."""

    cfg: MimiConfig

    def __init__(
        self, cfg: MimiConfig, *, precision: Precision = "float32", rngs: nnx.Rngs
    ) -> None:
        self.cfg = cfg
        self.upsample = DepthwiseUpsample(cfg.hidden_size, 2, rngs=rngs)
        self.transformer = make_transformer(cfg, cfg.window, precision, rngs)
        self.seanet = Seanet(cfg, precision, rngs)

    def init_state(self, rows: int, frames: int) -> DecoderState:
        attention = AttentionState(
            Signal.silence(rows, self.upsample.context, self.cfg.hidden_size),
            self.transformer.init_state(rows, 2 * frames),
        )
        return DecoderState(attention, tuple(g.init_state(rows) for g in self.seanet.groups))

    def grow_state(self, state: DecoderState, frames: int) -> DecoderState:
        grown = self.transformer.grow_state(state.attention.transformer, 2 * frames)
        return state._replace(attention=state.attention._replace(transformer=grown))

    def attend(self, state: AttentionState, latents: Signal) -> tuple[AttentionState, Signal]:
        """[B, F, C] -> [B, 2F, C]."""
        upsample, window = with_past(state.upsample, latents)
        transformer, features = self.transformer.step(state.transformer, self.upsample(window))
        return AttentionState(upsample, transformer), features

    def synthesise(
        self, state: tuple[Signal, ...], features: Signal
    ) -> tuple[tuple[Signal, ...], jax.Array]:
        """[B, 2F, C] -> audio [B, F, hop]."""
        frames = features.length // 2
        state, y = step_groups(self.seanet.groups, state, features, frames)
        return state, y.values.reshape(-1, frames, self.cfg.hop)

    def render(self, state: DecoderState, latents: Signal) -> tuple[DecoderState, jax.Array]:
        attention, features = self.attend(state.attention, latents)
        seanet, wave = self.synthesise(state.seanet, features)
        return DecoderState(attention, seanet), wave

    @property
    def decoding(self) -> Task:
        gap = gap_frames((conv for group in self.seanet.groups for conv in group.convs), 2)
        return Task(
            Decoder.step,
            SIZES,
            gap=gap,
            past=self.cfg.window // 2,
            halves=(_attend, _synthesise),
            live=LiveForm(_init_live, _decode_live),
        )


def _attend(
    model: Decoder, state: AttentionState, x: Signal, axis: str | None
) -> tuple[AttentionState, Signal]:
    return model.attend(state, model._as_latents(x, axis))


def _synthesise(
    model: Decoder, state: tuple[tuple[Signal, ...]], features: Signal, _: str | None
) -> tuple[tuple[tuple[Signal, ...]], Outputs]:
    seanet, wave = model.synthesise(state[0], features)
    return (seanet,), {"wave": wave}


def _init_live(model: Decoder, rows: int, frames: int) -> DecoderState:
    seanet = init_groups(model.seanet.live_groups, rows)
    return model.init_state(rows, frames)._replace(seanet=seanet)


def _decode_live(
    model: Decoder, state: DecoderState, x: Signal, axis: str | None
) -> tuple[DecoderState, Outputs]:
    attention, features = _attend(model, state.attention, x, axis)
    seanet, y = step_live(model.seanet.live_groups, state.seanet, features, x.length)
    return DecoderState(attention, seanet), {"wave": y.values.reshape(*x.live.shape, -1)}
