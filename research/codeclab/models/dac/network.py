"""DAC. It is not causal, so a step has no state and takes a margin of frames on both sides."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.conv import Conv, Upsample, gap_frames, total_reach
from codeclab.layers.linear import Precision
from codeclab.layers.rvq import CosineQuantizer
from codeclab.layers.signal import Signal, in_tiles
from codeclab.layers.snake import Snake, SnakeStack
from codeclab.layers.task import Outputs, Task

SIZES = (32, 64, 128, 256, 512)
TILE_NUMBERS = 1 << 20  # in one activation on a CPU


@dataclasses.dataclass(frozen=True)
class DacConfig:
    """Names are transformers'; defaults are those of the 24 kHz model."""

    sampling_rate: int = 24000
    downsampling_ratios: tuple[int, ...] = (2, 4, 5, 8)
    encoder_hidden_size: int = 64
    hidden_size: int = 1024
    decoder_hidden_size: int = 1536
    n_codebooks: int = 32
    codebook_size: int = 1024
    codebook_dim: int = 8

    @property
    def hop(self) -> int:
        return math.prod(self.downsampling_ratios)

    @property
    def num_quantizers(self) -> int:
        return self.n_codebooks


def _quantizer(cfg: DacConfig, rngs: nnx.Rngs) -> CosineQuantizer:
    sizes = cfg.hidden_size, cfg.codebook_dim, cfg.codebook_size, cfg.n_codebooks
    return CosineQuantizer(*sizes, rngs=rngs)


def _with_margin(x: Signal, margin: int) -> Signal:
    around = (0, 0), (margin, margin)
    return Signal(jnp.pad(x.values, (*around, (0, 0))), jnp.pad(x.live, around))


class EncoderBlock(nnx.Module):
    def __init__(self, width: int, stride: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.stack = SnakeStack(Snake, width, causal=False, precision=precision, rngs=rngs)
        self.snake1 = Snake(width)
        shape, left = (width, 2 * width, 2 * stride), math.ceil(stride / 2)
        self.conv1 = Conv(*shape, stride=stride, left=left, precision=precision, rngs=rngs)

    @property
    def convs(self) -> list[Conv]:
        return [*self.stack.convs, self.conv1]

    def __call__(self, x: Signal) -> Signal:
        def layers(x: Signal) -> Signal:
            return self.conv1(self.stack(x).map(self.snake1))

        context, tile = int(sum(total_reach(self.convs))), TILE_NUMBERS // self.conv1.inputs
        return in_tiles(layers, x, context, tile, self.conv1.stride)


class Encoder(nnx.Module):
    window = None

    def __init__(self, cfg: DacConfig, *, precision: Precision = "float32", rngs: nnx.Rngs) -> None:
        self.cfg, width = cfg, cfg.encoder_hidden_size
        self.conv1 = Conv(1, width, 7, left=3, precision=precision, rngs=rngs)
        self.block = nnx.List(
            EncoderBlock(width << i, stride, precision, rngs)
            for i, stride in enumerate(cfg.downsampling_ratios)
        )
        width <<= len(self.block)
        self.snake1 = Snake(width)
        self.conv2 = Conv(width, cfg.hidden_size, 3, left=1, precision=precision, rngs=rngs)
        self.quantizer = _quantizer(cfg, rngs)

    @property
    def convs(self) -> list[Conv]:
        return [self.conv1, *(conv for block in self.block for conv in block.convs), self.conv2]

    @property
    def encoding(self) -> Task:
        hop = self.cfg.hop
        margin = math.ceil(max(total_reach(self.convs)) / hop)
        return Task(Encoder.step, SIZES, hop, gap_frames(self.convs, hop), margin=margin)

    def __call__(self, wave: jax.Array, lengths: jax.Array | None = None) -> Outputs:
        """A padded batch [B, N] and lengths [B] -> `latents` [B, F, C] and `codes` [B, F, K]."""
        x = Signal.from_lengths(jnp.asarray(wave)[..., None], lengths, self.cfg.hop)
        return self.step(None, _with_margin(x, self.encoding.margin * self.cfg.hop))[1]

    def step(self, _: None, x: Signal, axis: str | None = None) -> tuple[None, Outputs]:
        hop, (back, ahead) = self.cfg.hop, map(int, total_reach(self.convs))
        margin = self.encoding.margin * hop
        # The zeros that complete a clip's last frame count as audio.
        x = Signal(x.masked(), jnp.repeat(x.live[:, ::hop], hop, axis=1))
        x = self.conv1(x.crop(margin - back, x.length - 2 * margin + back + ahead))
        for block in self.block:
            x = block(x)
        latents = self.conv2(x.map(self.snake1)).values
        return None, {"latents": latents, "codes": self.quantizer.quantize(latents, axis)}


class DecoderBlock(nnx.Module):
    def __init__(self, width: int, factor: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.snake1, half = Snake(width), width // 2
        self.conv_t1 = Upsample(
            width, half, factor, 2, centred=True, precision=precision, rngs=rngs
        )
        self.stack = SnakeStack(Snake, half, causal=False, precision=precision, rngs=rngs)

    @property
    def convs(self) -> list[Conv | Upsample]:
        return [self.conv_t1, *self.stack.convs]

    def __call__(self, x: Signal) -> Signal:
        x, context = self.conv_t1(x.map(self.snake1)), int(sum(total_reach(self.stack.convs)))
        return in_tiles(self.stack, x, context, TILE_NUMBERS // x.values.shape[2])


class Decoder(nnx.Module):
    """Codes to audio. The code -1 stands for a codebook that is left out."""

    def __init__(self, cfg: DacConfig, *, precision: Precision = "float32", rngs: nnx.Rngs) -> None:
        self.cfg, width = cfg, cfg.decoder_hidden_size
        self.quantizer = _quantizer(cfg, rngs)
        self.conv1 = Conv(cfg.hidden_size, width, 7, left=3, precision=precision, rngs=rngs)
        self.block = nnx.List(
            DecoderBlock(width >> i, factor, precision, rngs)
            for i, factor in enumerate(reversed(cfg.downsampling_ratios))
        )
        width >>= len(self.block)
        self.snake1 = Snake(width)
        self.conv2 = Conv(width, 1, 7, left=3, precision=precision, rngs=rngs)

    @property
    def convs(self) -> list[Conv | Upsample]:
        return [self.conv1, *(conv for block in self.block for conv in block.convs), self.conv2]

    @property
    def decoding(self) -> Task:
        margin = math.ceil(max(total_reach(self.convs)))
        return Task(Decoder.step, SIZES[:-1], gap=gap_frames(self.convs, 1), margin=margin)

    def __call__(self, codes: jax.Array, lengths: jax.Array | None = None) -> jax.Array:
        """A padded batch [B, F, K] and its lengths [B] -> audio [B, F * hop]."""
        x = _with_margin(Signal.from_lengths(jnp.asarray(codes), lengths), self.decoding.margin)
        return self.step(None, x)[1]["wave"].reshape(len(codes), -1)

    def step(self, _: None, x: Signal, axis: str | None = None) -> tuple[None, Outputs]:
        """Takes codes or float latents. An odd stride leaves a clip's last few samples zero."""
        hop, margin = self.cfg.hop, self.decoding.margin
        if jnp.issubdtype(x.values.dtype, jnp.integer):
            x = x.map(lambda codes: self.quantizer.dequantize(codes, axis))
        y = self.conv1(x)
        for block in self.block:
            y = block(y)
        y = self.conv2(y.map(self.snake1)).map(jnp.tanh)
        y = y.crop(int((margin - total_reach(self.convs)[0]) * hop), (x.length - 2 * margin) * hop)
        return None, {"wave": y.masked().reshape(len(x.live), -1, hop)}
