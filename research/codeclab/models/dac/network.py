"""DAC. It is not causal, so a step has no state and takes a margin of frames on both sides.

A live stream keeps each convolution's recent input instead, and its output comes late by just as
much as the convolutions look ahead.

`EncoderLayers` and `DecoderLayers` are its convolutions alone, which Higgs has too.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.conv import Conv, ConvGroup, Upsample, gap_frames, total_reach
from codeclab.layers.linear import Precision
from codeclab.layers.live import after, init_groups, step_live, unit_groups, with_tiles
from codeclab.layers.quantizers.cosine import CosineQuantizer
from codeclab.layers.signal import Signal, in_tiles
from codeclab.layers.snake import Snake, SnakeStack
from codeclab.layers.task import LiveForm, Outputs, Task
from codeclab.models.dac.config import DacConfig
from codeclab.models.networks import BaseDecoder, BaseEncoder

SIZES = (32, 64, 128, 256, 512)
TILE_NUMBERS = 1 << 20  # in one activation on a CPU

LiveState = tuple[Signal, ...]  # the recent input of each group of layers


class EncoderBlock(nnx.Module):
    def __init__(self, width: int, stride: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.stack = SnakeStack(Snake, width, causal=False, precision=precision, rngs=rngs)
        self.snake1 = Snake(width)
        left = math.ceil(stride / 2)
        self.conv1 = Conv(
            width, 2 * width, 2 * stride, stride=stride, left=left, precision=precision, rngs=rngs
        )

    @property
    def convs(self) -> list[Conv]:
        return [*self.stack.convs, self.conv1]

    def __call__(self, x: Signal) -> Signal:
        def layers(x: Signal) -> Signal:
            return self.conv1(self.stack(x).map(self.snake1))

        context = int(sum(total_reach(self.convs)))
        tile = TILE_NUMBERS // self.conv1.inputs
        return in_tiles(layers, x, context, tile, self.conv1.stride)


class EncoderLayers(nnx.Module):
    """Samples to latents of `outputs` channels. `width` doubles at each of the `strides`."""

    def __init__(
        self, width: int, strides: Sequence[int], outputs: int, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        self.conv1 = Conv(1, width, 7, left=3, precision=precision, rngs=rngs)
        self.block = nnx.List(
            EncoderBlock(width << i, stride, precision, rngs) for i, stride in enumerate(strides)
        )
        width <<= len(self.block)
        self.snake1 = Snake(width)
        self.conv2 = Conv(width, outputs, 3, left=1, precision=precision, rngs=rngs)

    @property
    def convs(self) -> list[Conv]:
        return [self.conv1, *(conv for block in self.block for conv in block.convs), self.conv2]

    def convolve(self, x: Signal) -> Signal:
        """The layers in turn. They use up `total_reach(self.convs)` at the two ends of `x`."""
        x = self.conv1(x)
        for block in self.block:
            x = block(x)
        return self.conv2(x.map(self.snake1))


class Encoder(EncoderLayers, BaseEncoder):
    cfg: DacConfig
    quantizer: CosineQuantizer

    def __init__(self, cfg: DacConfig, *, precision: Precision = "float32", rngs: nnx.Rngs) -> None:
        super().__init__(
            cfg.encoder_hidden_size, cfg.downsampling_ratios, cfg.hidden_size, precision, rngs
        )
        self.cfg = cfg
        self.quantizer = CosineQuantizer(
            cfg.hidden_size, cfg.codebook_dim, cfg.codebook_size, cfg.n_codebooks, rngs=rngs
        )

    @property
    def encoding(self) -> Task:
        hop = self.cfg.hop
        back, ahead = total_reach(self.convs)
        margin = math.ceil(max(back, ahead) / hop)
        lead = int(-ahead % hop)
        live = LiveForm(
            Encoder.init_live, Encoder.step_live, (lead + ahead) / hop, lead, pads_with_audio=True
        )
        return Task(Encoder.step, SIZES, hop, gap_frames(self.convs, hop), margin=margin, live=live)

    def step(self, state: None, x: Signal, axis: str | None = None) -> tuple[None, Outputs]:
        hop = self.cfg.hop
        back, ahead = map(int, total_reach(self.convs))
        margin = self.encoding.margin * hop
        # The zeros that complete a clip's last frame count as audio.
        x = Signal(x.masked(), jnp.repeat(x.live[:, ::hop], hop, axis=1))
        latents = self.convolve(x.crop(margin - back, x.length - 2 * margin + back + ahead)).values
        return None, {"latents": latents, "codes": self.quantizer.quantize(latents, axis)}

    @property
    def _live_groups(self) -> list[ConvGroup]:
        groups = [ConvGroup(self.conv1, [self.conv1])]
        for block in self.block:
            groups += [*unit_groups(block.stack), after(block.snake1, block.conv1)]
        return with_tiles([*groups, after(self.snake1, self.conv2)], self.cfg.hop, TILE_NUMBERS)

    def init_live(self, rows: int, frames: int) -> LiveState:
        return init_groups(self._live_groups, rows)

    def step_live(self, state: LiveState, x: Signal, axis: str | None) -> tuple[LiveState, Outputs]:
        state, latents = step_live(self._live_groups, state, x, x.length // self.cfg.hop)
        return state, {"codes": self.quantizer.quantize(latents.values, axis)}


class DecoderBlock(nnx.Module):
    """With `output_padding`, an odd factor keeps a clip's last position, which DAC drops."""

    def __init__(
        self, width: int, factor: int, output_padding: bool, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        half = width // 2
        self.output_padding = output_padding
        self.snake1 = Snake(width)
        self.conv_t1 = Upsample(
            width, half, factor, 2, centred=True, precision=precision, rngs=rngs
        )
        self.stack = SnakeStack(Snake, half, causal=False, precision=precision, rngs=rngs)

    @property
    def convs(self) -> list[Conv | Upsample]:
        return [self.conv_t1, *self.stack.convs]

    def upsample(self, x: Signal) -> Signal:
        y = self.conv_t1(x.map(self.snake1))
        if self.output_padding:
            factor = self.conv_t1.factor
            y = Signal(
                y.values, jnp.repeat(x.live, factor, axis=1)[:, factor // 2 :][:, : y.length]
            )
        return y

    def __call__(self, x: Signal) -> Signal:
        y = self.upsample(x)
        context = int(sum(total_reach(self.stack.convs)))
        return in_tiles(self.stack, y, context, TILE_NUMBERS // y.values.shape[2])


class DecoderLayers(nnx.Module):
    """Latents of `inputs` channels to samples. `width` halves at each of the `factors`."""

    def __init__(
        self,
        inputs: int,
        width: int,
        factors: Sequence[int],
        *,
        output_padding: bool,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv1 = Conv(inputs, width, 7, left=3, precision=precision, rngs=rngs)
        self.block = nnx.List(
            DecoderBlock(width >> i, factor, output_padding, precision, rngs)
            for i, factor in enumerate(factors)
        )
        width >>= len(self.block)
        self.snake1 = Snake(width)
        self.conv2 = Conv(width, 1, 7, left=3, precision=precision, rngs=rngs)

    @property
    def convs(self) -> list[Conv | Upsample]:
        return [self.conv1, *(conv for block in self.block for conv in block.convs), self.conv2]

    @property
    def margin(self) -> int:
        """Frames on each side of a chunk that its audio depends on."""
        return math.ceil(max(total_reach(self.convs)))

    def synthesize(self, latents: Signal) -> jax.Array:
        """Latents [B, margin + F + margin, C] -> audio [B, F, hop], which is zero where dead."""
        hop = math.prod(block.conv_t1.factor for block in self.block)
        y = self.conv1(latents)
        for block in self.block:
            y = block(y)
        y = self.conv2(y.map(self.snake1))
        start = int((self.margin - total_reach(self.convs)[0]) * hop)
        y = y.crop(start, (latents.length - 2 * self.margin) * hop)
        return y.masked().reshape(len(y.live), -1, hop)

    @property
    def live_delay(self) -> Fraction:
        """How many frames late the audio of `synthesize_live` comes."""
        return total_reach(self.convs)[1]

    @property
    def _live_groups(self) -> list[ConvGroup]:
        groups = [ConvGroup(self.conv1, [self.conv1])]
        for block in self.block:
            groups += [ConvGroup(block.upsample, [block.conv_t1]), *unit_groups(block.stack)]
        return with_tiles([*groups, after(self.snake1, self.conv2)], 1, TILE_NUMBERS)

    def init_live(self, rows: int, frames: int) -> LiveState:
        return init_groups(self._live_groups, rows)

    def synthesize_live(self, state: LiveState, latents: Signal) -> tuple[LiveState, jax.Array]:
        """A stream's next latents [B, F, C] -> its next state, and audio [B, F, hop]."""
        state, y = step_live(self._live_groups, state, latents, latents.length)
        return state, y.masked().reshape(*latents.live.shape, -1)


class Decoder(DecoderLayers, BaseDecoder):
    def __init__(self, cfg: DacConfig, *, precision: Precision = "float32", rngs: nnx.Rngs) -> None:
        super().__init__(
            cfg.hidden_size,
            cfg.decoder_hidden_size,
            cfg.downsampling_ratios[::-1],
            output_padding=False,
            precision=precision,
            rngs=rngs,
        )
        self.cfg = cfg

    @property
    def decoding(self) -> Task:
        gap = gap_frames(self.convs, 1)
        live = LiveForm(Decoder.init_live, Decoder.step, self.live_delay)
        return Task(Decoder.step, SIZES[:-1], gap=gap, margin=self.margin, live=live)

    def render(
        self, state: LiveState | None, latents: Signal
    ) -> tuple[LiveState | None, jax.Array]:
        """Only a live stream has a state. An odd stride leaves a clip's last few samples zero."""
        if state is None:
            return None, jnp.tanh(self.synthesize(latents))
        state, wave = self.synthesize_live(state, latents)
        return state, jnp.tanh(wave)
