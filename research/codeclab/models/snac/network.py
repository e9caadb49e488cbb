"""SNAC: DAC with depthwise convolutions, optional local attention, and noise in its decoder.

It is not causal, so a step has no state and takes a margin of frames on both sides. A live
stream keeps each convolution's recent input instead, and its output comes late by just as much as
the layers look ahead.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab.layers.conv import Conv, ConvGroup, Reads, Upsample, gap_frames, total_reach
from codeclab.layers.linear import Linear, Precision
from codeclab.layers.live import Delay, after, init_groups, step_live, unit_groups, with_tiles
from codeclab.layers.signal import Signal, in_tiles, with_past
from codeclab.layers.snake import Snake, SnakeStack
from codeclab.layers.task import LiveForm, Outputs, Task
from codeclab.models.full_attention import attend
from codeclab.models.networks import BaseEncoder, RandomDecoder
from codeclab.models.snac.config import SnacConfig
from codeclab.models.snac.quantizer import MultiScaleQuantizer

SIZES = (8, 16, 32, 64, 128)
TILE_NUMBERS = 1 << 18  # in one activation on a CPU
_REACH = 3  # of a convolution of seven taps, on each side


def _round_up(number: float, step: int) -> int:
    return math.ceil(number / step) * step


def _sizes(cfg: SnacConfig) -> tuple[int, ...]:
    return tuple(sorted({_round_up(size, cfg.block) for size in SIZES}))


def _padded(x: Signal, multiple: int) -> Signal:
    """With dead positions at the end. Only a padded batch needs them, and never a tape's chunk."""
    after = (0, 0), (0, -x.length % multiple)
    return Signal(jnp.pad(x.values, (*after, (0, 0))), jnp.pad(x.live, after))


def _trimmed(x: Signal, ends: int) -> Signal:
    return x.crop(ends, x.length - 2 * ends)


def _depthwise(width: int, precision: Precision, rngs: nnx.Rngs) -> Conv:
    return Conv(width, width, 7, left=_REACH, depthwise=True, precision=precision, rngs=rngs)


def _stack(width: int, precision: Precision, rngs: nnx.Rngs) -> SnakeStack:
    return SnakeStack(Snake, width, causal=False, depthwise=True, precision=precision, rngs=rngs)


class LocalAttention(nnx.Module):
    """A residual layer that attends within disjoint blocks, counted from its input's start."""

    def __init__(self, width: int, window: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.window = window
        self.precision = precision
        self.norm = nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)
        self.to_qkv = Linear(width, 3 * width, precision=precision, rngs=rngs)
        self.to_out = Linear(width, width, precision=precision, rngs=rngs)

    def __call__(self, x: Signal) -> Signal:
        blocks = x.values.reshape(-1, self.window, x.values.shape[2])
        query, keys, values = jnp.split(self.to_qkv(self.norm(blocks)), 3, axis=-1)
        mixed = attend(query, keys, values, x.live.reshape(-1, self.window), self.precision)
        return Signal((blocks + self.to_out(mixed)).reshape(x.values.shape), x.live)


def _attention(
    width: int, cfg: SnacConfig, precision: Precision, rngs: nnx.Rngs
) -> LocalAttention | None:
    window = cfg.attn_window_size
    return LocalAttention(width, window, precision, rngs) if window else None


class EncoderBlock(nnx.Module):
    def __init__(self, width: int, stride: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.stack = _stack(width, precision, rngs)
        self.snake = Snake(width)
        left = math.ceil(stride / 2)
        self.conv = Conv(
            width, 2 * width, 2 * stride, stride=stride, left=left, precision=precision, rngs=rngs
        )

    @property
    def convs(self) -> list[Conv]:
        return [*self.stack.convs, self.conv]

    def __call__(self, x: Signal) -> Signal:
        def layers(x: Signal) -> Signal:
            return self.conv(self.stack(x).map(self.snake))

        context = int(sum(total_reach(self.convs)))
        return in_tiles(layers, x, context, TILE_NUMBERS // self.conv.inputs, self.conv.stride)


class LiveEncoderState(NamedTuple):
    before_attention: tuple[Signal, ...]
    after_attention: tuple[Signal, ...]


class Encoder(BaseEncoder):
    cfg: SnacConfig
    quantizer: MultiScaleQuantizer

    def __init__(
        self, cfg: SnacConfig, *, precision: Precision = "float32", rngs: nnx.Rngs
    ) -> None:
        self.cfg = cfg
        self.conv_in = Conv(1, cfg.encoder_dim, 7, left=_REACH, precision=precision, rngs=rngs)
        self.blocks = nnx.List(
            EncoderBlock(cfg.encoder_dim << i, stride, precision, rngs)
            for i, stride in enumerate(cfg.encoder_rates)
        )
        self.attention = _attention(cfg.latent_dim, cfg, precision, rngs)
        self.conv_out = _depthwise(cfg.latent_dim, precision, rngs)
        self.quantizer = MultiScaleQuantizer(cfg, rngs=rngs)

    @property
    def _convs(self) -> list[Conv]:
        """Those before the attention."""
        return [self.conv_in, *(conv for block in self.blocks for conv in block.convs)]

    @property
    def _spare_latents(self) -> int:
        """Those on each side of a chunk that the last convolution reads, in whole blocks."""
        return _round_up(_REACH, self.cfg.attn_window_size or 1)

    @property
    def _context(self) -> tuple[int, int]:
        """Samples before and after a chunk that its latents depend on."""
        spare = self._spare_latents * math.prod(self.cfg.encoder_rates)
        back, ahead = total_reach(self._convs)
        return spare + int(back), spare + int(ahead)

    @property
    def encoding(self) -> Task:
        hop, block = self.cfg.hop, self.cfg.block
        gap = gap_frames([*self._convs, self.conv_out], hop)
        margin = _round_up(max(self._context) / hop, block)
        sizes, live = _sizes(self.cfg), self._live_form
        return Task(Encoder.step, sizes, hop, gap, margin=margin, block=block, live=live)

    def step(self, state: None, x: Signal, axis: str | None = None) -> tuple[None, Outputs]:
        whole = self.cfg.hop * self.cfg.block
        margin = self.encoding.margin * self.cfg.hop
        back, ahead = self._context
        x = _padded(x, whole)
        # The zeros that complete a clip's last block count as audio.
        x = Signal(x.masked(), jnp.repeat(x.live[:, ::whole], whole, axis=1))
        x = self.conv_in(x.crop(margin - back, x.length - 2 * margin + back + ahead))
        for block in self.blocks:
            x = block(x)
        if self.attention:
            x = _trimmed(self.attention(x), self._spare_latents - _REACH)
        x = self.conv_out(x)
        latents = x.values.reshape(len(x.live), -1, self.cfg.hidden_size)
        codes = self.quantizer.quantize(latents, axis)
        live = x.live[:, :: self.cfg.latents_in_frame]
        return None, {"latents": latents, "codes": codes, "live": live}

    @property
    def _to_whole_frames(self) -> Delay:
        """Attention gives whole frames, which the last convolution's look-ahead would split."""
        return Delay(
            self.cfg.latent_dim, -_REACH % self.cfg.latents_in_frame * bool(self.attention)
        )

    @property
    def _live_form(self) -> LiveForm:
        hop = self.cfg.hop
        ahead = total_reach([*self._convs, self._to_whole_frames, self.conv_out])[1]
        # The lead makes each chunk start with a block of attention, or else with a frame of codes.
        aligned = total_reach(self._convs)[1] if self.attention else ahead
        lead = int(-aligned % (hop * self.cfg.block))
        delay = (lead + ahead) / hop
        return LiveForm(Encoder.init_live, Encoder.step_live, delay, lead, pads_with_audio=True)

    @property
    def _live_groups(self) -> tuple[list[ConvGroup], list[ConvGroup]]:
        """Those before the attention, and those after it."""
        early = [ConvGroup(self.conv_in, [self.conv_in])]
        for block in self.blocks:
            early += [*unit_groups(block.stack), after(block.snake, block.conv)]
        late = [*self._to_whole_frames.groups, ConvGroup(self.conv_out, [self.conv_out])]
        return with_tiles(early, self.cfg.hop, TILE_NUMBERS), late

    def init_live(self, rows: int, frames: int) -> LiveEncoderState:
        return LiveEncoderState(*(init_groups(groups, rows) for groups in self._live_groups))

    def step_live(
        self, state: LiveEncoderState, x: Signal, axis: str | None
    ) -> tuple[LiveEncoderState, Outputs]:
        frames = x.length // self.cfg.hop
        early, late = self._live_groups
        before_attention, x = step_live(early, state.before_attention, x, frames)
        if self.attention:
            x = self.attention(x)
        after_attention, x = step_live(late, state.after_attention, x, frames)
        codes = self.quantizer.quantize(x.values.reshape(len(x.live), frames, -1), axis)
        return LiveEncoderState(before_attention, after_attention), {"codes": codes}


class DecoderBlock(nnx.Module):
    def __init__(self, width: int, factor: int, precision: Precision, rngs: nnx.Rngs) -> None:
        half = width // 2
        self.snake = Snake(width)
        self.upsample = Upsample(
            width, half, factor, 2, centred=True, precision=precision, rngs=rngs
        )
        self.noise_gain = Linear(half, half, precision=precision, rngs=rngs)
        self.stack = _stack(half, precision, rngs)

    @property
    def convs(self) -> list[Conv | Upsample]:
        return [self.upsample, *self.stack.convs]

    def upsample_with(self, noise: jax.Array, x: Signal) -> Signal:
        """The layers before the stack. `noise` starts with a number for their first output."""
        factor = self.upsample.factor
        y = self.upsample(x.map(self.snake)).values
        y += noise[:, : y.shape[1], None] * self.noise_gain(y)
        # Unlike DAC, an odd factor keeps a clip's last position.
        return Signal(y, jnp.repeat(x.live, factor, axis=1)[:, factor // 2 :][:, : y.shape[1]])

    def __call__(self, x: Signal, noise: jax.Array) -> Signal:
        """`noise` [B, T * factor] has a number for each upsampled position of `x` [B, T, C]."""
        x = self.upsample_with(noise[:, self.upsample.factor // 2 :], x)
        context = int(sum(total_reach(self.stack.convs)))
        return in_tiles(self.stack, x, context, TILE_NUMBERS // x.values.shape[2])


class LiveDecoderState(NamedTuple):
    layers: tuple[Signal, ...]
    noise: tuple[Signal, ...]  # for each block, what has been drawn and not yet added


class Decoder(RandomDecoder):
    cfg: SnacConfig

    def __init__(
        self, cfg: SnacConfig, *, precision: Precision = "float32", rngs: nnx.Rngs
    ) -> None:
        self.cfg = cfg
        width = cfg.decoder_dim
        self.conv_in = _depthwise(cfg.latent_dim, precision, rngs)
        self.widen = Conv(cfg.latent_dim, width, 1, precision=precision, rngs=rngs)
        self.attention = _attention(width, cfg, precision, rngs)
        self.blocks = nnx.List(
            DecoderBlock(width >> i, factor, precision, rngs)
            for i, factor in enumerate(cfg.decoder_rates)
        )
        width >>= len(self.blocks)
        self.snake = Snake(width)
        self.conv_out = Conv(width, 1, 7, left=_REACH, precision=precision, rngs=rngs)

    @property
    def _convs(self) -> list[Conv | Upsample]:
        """Those after the attention."""
        return [*(conv for block in self.blocks for conv in block.convs), self.conv_out]

    @property
    def _context(self) -> int:
        """Latents on each side of a chunk that those convolutions read."""
        return math.ceil(max(total_reach(self._convs)))

    @property
    def _spare_latents(self) -> int:
        """The same, in whole blocks of attention."""
        return _round_up(self._context, self.cfg.attn_window_size or 1)

    @property
    def decoding(self) -> Task:
        latents, block = self.cfg.latents_in_frame, self.cfg.block
        gap = gap_frames([self.conv_in, *self._convs], latents)
        margin = _round_up((self._spare_latents + _REACH) / latents, block)
        sizes, live = _sizes(self.cfg), self._live_form
        return Task(Decoder.step, sizes, gap=gap, margin=margin, block=block, live=live)

    def noise(self, keys: jax.Array) -> list[jax.Array]:
        """A key for each frame [B, F] -> each block's Gaussians, [B, F * its positions in one]."""
        counts = self.cfg.latents_in_frame * np.cumprod(self.cfg.decoder_rates)
        draw = functools.partial(jax.random.normal, shape=(counts.sum(),), dtype=jnp.float32)
        parts = jnp.split(jax.vmap(jax.vmap(draw))(keys), counts.cumsum()[:-1], axis=-1)
        return [part.reshape(len(keys), -1) for part in parts]

    def render_with(
        self, state: LiveDecoderState | None, latents: Signal, keys: jax.Array
    ) -> tuple[LiveDecoderState | None, jax.Array]:
        """Only a live stream has a state."""
        if state is None:
            return None, self.synthesize(latents, self.noise(keys))
        return self._synthesize_live(state, latents, self.noise(keys))

    def _by_latent(self, frames: Signal) -> Signal:
        return Signal(
            frames.values.reshape(len(frames.live), -1, self.cfg.latent_dim),
            jnp.repeat(frames.live, self.cfg.latents_in_frame, axis=1),
        )

    def _before_blocks(self, x: Signal) -> Signal:
        x = self.widen(self.conv_in(x))
        return self.attention(x) if self.attention else x

    def synthesize(self, latents: Signal, noise: list[jax.Array]) -> jax.Array:
        """Latents [B, margin + F + margin, C], and noise for all of them -> audio [B, F, hop]."""
        cfg, margin = self.cfg, self.decoding.margin
        rows, frames = len(latents.live), latents.length - 2 * margin
        x = _padded(self._by_latent(latents), cfg.latents_in_frame * cfg.block)
        start = margin * cfg.latents_in_frame - self._spare_latents
        x = self._before_blocks(_trimmed(x, start - _REACH))
        unread = self._spare_latents - self._context
        x = x.crop(unread, frames * cfg.latents_in_frame + 2 * self._context)
        start += unread  # where `x` begins among the positions of its rate
        for block, gaussians in zip(self.blocks, noise, strict=True):
            factor = block.upsample.factor
            x = block(x, gaussians[:, start * factor :])
            start = int((start + total_reach(block.convs)[0]) * factor)
        wave = self.conv_out(x.map(self.snake)).map(jnp.tanh)
        wave = wave.crop(margin * cfg.hop - start - _REACH, frames * cfg.hop)
        return wave.masked().reshape(rows, frames, cfg.hop)

    @property
    def _to_whole_frames(self) -> Delay:
        """Attention takes whole frames, which the first convolution's look-ahead would split."""
        return Delay(
            self.cfg.latent_dim, -_REACH % self.cfg.latents_in_frame * bool(self.attention)
        )

    @property
    def _live_form(self) -> LiveForm:
        start: list[Reads] = [self._to_whole_frames, self.conv_in]
        latents = self.cfg.latents_in_frame
        # The lead makes each chunk start with a block of attention.
        lead = -(total_reach(start)[1] // latents) % self.cfg.block
        delay = lead + total_reach([*start, *self._convs])[1] / latents
        return LiveForm(Decoder.init_live, Decoder.step, delay, lead)

    @property
    def _noise_delays(self) -> list[ConvGroup]:
        """Each block's noise must come as late as the signal that it is added to."""
        chain: list[Reads] = [self._to_whole_frames, self.conv_in]
        delays, positions = [], 1  # to a latent
        for block in self.blocks:
            positions *= block.upsample.factor
            late = total_reach([*chain, block.upsample])[1] * positions
            delays += Delay(1, int(late)).groups
            chain += block.convs
        return delays

    def _live_groups(self, noise: Sequence[jax.Array]) -> list[ConvGroup]:
        """Those that hold attention or a chunk's `noise` cannot be cut into tiles."""
        groups = [*self._to_whole_frames.groups, ConvGroup(self._before_blocks, [self.conv_in])]
        positions = self.cfg.latents_in_frame
        for block, gaussians in zip(self.blocks, noise, strict=True):
            positions *= block.upsample.factor
            upsample = functools.partial(block.upsample_with, gaussians)
            groups += [ConvGroup(upsample, [block.upsample])]
            groups += with_tiles(unit_groups(block.stack), positions, TILE_NUMBERS)
        return [*groups, after(self.snake, self.conv_out)]

    def init_live(self, rows: int, frames: int) -> LiveDecoderState:
        groups = self._live_groups([jnp.zeros((rows, 0))] * len(self.blocks))
        return LiveDecoderState(init_groups(groups, rows), init_groups(self._noise_delays, rows))

    def _synthesize_live(
        self, state: LiveDecoderState, latents: Signal, noise: Sequence[jax.Array]
    ) -> tuple[LiveDecoderState, jax.Array]:
        waiting, due = [], []
        for delay, past, drawn in zip(self._noise_delays, state.noise, noise, strict=True):
            past, window = with_past(past, Signal.from_lengths(drawn[..., None], None))
            waiting.append(past)
            due.append(delay.apply(window).values[..., 0])
        groups = self._live_groups(due)
        layers, y = step_live(groups, state.layers, self._by_latent(latents), latents.length)
        wave = y.map(jnp.tanh).masked().reshape(*latents.live.shape, -1)
        return LiveDecoderState(layers, tuple(waiting)), wave
