"""Higgs's semantic branch: HuBERT on the clip at 16 kHz, then a few convolutions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab.layers import conv_products
from codeclab.layers.activations import elu
from codeclab.layers.linear import KernelLayer, Precision, random_kernel
from codeclab.layers.signal import Signal
from codeclab.models.higgs.config import HiggsConfig
from codeclab.models.wav2vec2.network import Wav2Vec2

_INPUTS, _OUTPUTS = 3, 2  # samples at 24 kHz, and at 16 kHz, in the same time
_ZERO_CROSSINGS, _ROLLOFF = 6, 0.99  # the defaults of torchaudio's `resample`
_CUTOFF = _ROLLOFF * _OUTPUTS / _INPUTS  # as a share of the input's Nyquist frequency
_REACH = math.ceil(_ZERO_CROSSINGS / _CUTOFF)
_HUBERT_PADDING = 160  # zeros at each end, which give HuBERT two frames for each of ours


def _resampling_kernel() -> np.ndarray:
    """A sinc under a Hann window, [taps, 1, 2], with a column for each phase of the output."""
    taps = np.arange(-_REACH, _REACH + _INPUTS)[:, None, None]
    crossings = (taps - np.arange(_OUTPUTS) * _INPUTS / _OUTPUTS) * _CUTOFF
    crossings = np.clip(crossings, -_ZERO_CROSSINGS, _ZERO_CROSSINGS)
    window = np.cos(np.pi / 2 * crossings / _ZERO_CROSSINGS) ** 2
    return (_CUTOFF * np.sinc(crossings) * window).astype(np.float32)


def to_16_khz(x: Signal) -> Signal:
    """[B, N, 1] at 24 kHz -> [B, 2 N / 3, 1], as torchaudio resamples. 3 divides each length."""
    padded = jnp.pad(x.masked(), ((0, 0), (_REACH, _REACH), (0, 0)))
    phases = conv_products.stacked(padded, jnp.asarray(_resampling_kernel()), _INPUTS, 1, "float32")
    live = jnp.repeat(x.live[:, ::_INPUTS], _OUTPUTS, axis=1)
    return Signal(phases.reshape(len(live), -1, 1), live)


class PaddedConv(KernelLayer):
    """A centred convolution that keeps the length and the width, with or without a bias."""

    def __init__(
        self, width: int, taps: int, *, bias: bool, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        self.precision = precision
        self.kernel = random_kernel((taps, width, width), rngs)
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32)) if bias else None

    def __call__(self, x: Signal) -> Signal:
        kernel = self.kernel[...]
        padded = jnp.pad(x.masked(), ((0, 0), (len(kernel) // 2,) * 2, (0, 0)))
        y = conv_products.stacked(padded, kernel, 1, 1, self.precision)
        return Signal(y if self.bias is None else y + self.bias[...], x.live)


class Unit(nnx.Module):
    def __init__(self, width: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.conv1 = PaddedConv(width, 3, bias=False, precision=precision, rngs=rngs)
        self.conv2 = PaddedConv(width, 1, bias=False, precision=precision, rngs=rngs)

    def __call__(self, x: Signal) -> Signal:
        return Signal(x.values + self.conv2(self.conv1(x.map(elu)).map(elu)).values, x.live)


class Block(nnx.Module):
    def __init__(self, width: int, precision: Precision, rngs: nnx.Rngs) -> None:
        self.res_units = nnx.List(Unit(width, precision, rngs) for _ in range(2))
        self.conv = PaddedConv(width, 3, bias=True, precision=precision, rngs=rngs)

    def __call__(self, x: Signal) -> Signal:
        for unit in self.res_units:
            x = unit(x)
        return self.conv(x)


class SemanticEncoder(nnx.Module):
    """Whole clips of whole frames [B, F * hop, 1], one in a row -> features [B, F, C]."""

    def __init__(self, cfg: HiggsConfig, precision: Precision, rngs: nnx.Rngs) -> None:
        width = cfg.semantic.hidden_size
        self.hubert = Wav2Vec2(cfg.semantic, precision=precision, rngs=rngs)
        self.conv = PaddedConv(width, 3, bias=False, precision=precision, rngs=rngs)
        self.conv_blocks = nnx.List(Block(width, precision, rngs) for _ in range(2))

    def __call__(self, x: Signal) -> jax.Array:
        heard = to_16_khz(x)
        waves = jnp.pad(heard.masked()[..., 0], ((0, 0), (_HUBERT_PADDING,) * 2))
        states = self.hubert(waves, heard.live.sum(1) + 2 * _HUBERT_PADDING).hidden_states
        mean = sum(state[:, ::2] for state in states) / len(states)
        y = self.conv(Signal(jnp.asarray(mean), x.live[:, :: HiggsConfig.hop]))
        for block in self.conv_blocks:
            y = block(y)
        return y.values
