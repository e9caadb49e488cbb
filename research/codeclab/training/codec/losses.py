"""The recipe's distances. Those between batches of audio [B, N] are means over all frames."""

from __future__ import annotations  # or `help` spells out ArrayLike

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from codeclab.errors import CodeclabError
from codeclab.formats.spectra import MEL_FLOOR, MEL_SCALES, mel_filters
from codeclab.layers.fft import rfft
from codeclab.layers.linear import einsum

_TINY = 1e-12  # under each square root, whose gradient is infinite at silence
_SPECTRUM_WINDOW = 512
_LONGEST_PRODUCT = 64  # up to this window, a matrix product is quicker than an FFT


@dataclasses.dataclass(frozen=True)
class AudioLoss:
    """A term of the tokenizer recipe's loss.

    Attributes:
        name: What it is logged as.
        function: `function(original, decoded, sample_rate)` gives a scalar, in JAX. The audio is
            [B, N], and zero past a crop's end.
        weight: Its factor in the total.
    """

    name: str
    function: Callable[[jax.Array, jax.Array, int], jax.Array]
    weight: float = 1.0


def stft(wave: jax.Array, window: int) -> tuple[jax.Array, jax.Array]:
    """Centred Hann frames at a hop of a quarter: real and imaginary parts [B, T, bins]."""
    hop = window // 4
    count = wave.shape[1] // hop + 1
    padded = jnp.pad(wave, ((0, 0), (window // 2, window // 2)), mode="reflect")
    quarters = padded[:, : (count + 3) * hop].reshape(len(wave), -1, hop)
    frames = jnp.concatenate([quarters[:, i : i + count] for i in range(4)], axis=-1)
    taper = np.hanning(window + 1)[:-1].astype(np.float32)
    if window > _LONGEST_PRODUCT:
        return rfft(frames * taper)
    basis = jnp.asarray(np.fft.rfft(np.diag(taper)), jnp.complex64)
    real, imag = (
        einsum("btn,nf->btf", frames, part, "float32") for part in (basis.real, basis.imag)
    )
    return real, imag


def mel_loss(original: ArrayLike, decoded: ArrayLike, sample_rate: int) -> jax.Array:
    """The mel distance of `codeclab.evaluation` in JAX, so that it can be differentiated.

    Args:
        original: Audio [..., samples].
        decoded: Audio of the same shape. Padding counts, so make it zero in both.
        sample_rate: In Hz. Under `jit` it must be static.

    Returns:
        A scalar: the mean absolute difference of the log10 mel spectra, summed over the scales.

    Raises:
        CodeclabError: If the two differ in shape, or have no samples.
    """
    shape = np.shape(original)
    if shape != np.shape(decoded) or not shape or 0 in shape:
        raise CodeclabError(
            f"mel_loss: the original is {list(shape)} and the decoded audio "
            f"{list(np.shape(decoded))}; give both as [..., samples], cut to one length"
        )

    def log_mel(wave: ArrayLike, window: int, bands: int) -> jax.Array:
        real, imag = stft(jnp.reshape(wave, (-1, shape[-1])), window)
        filters = jnp.asarray(mel_filters(sample_rate, window, bands), jnp.float32)
        mel = einsum("btf,mf->btm", jnp.sqrt(real**2 + imag**2 + _TINY), filters, "float32")
        return jnp.log10(jnp.maximum(mel, MEL_FLOOR))

    gaps = [log_mel(original, *scale) - log_mel(decoded, *scale) for scale in MEL_SCALES]
    return jnp.stack([jnp.abs(gap).mean() for gap in gaps]).sum()


def waveform_loss(reference: jax.Array, decoded: jax.Array, _rate: int) -> jax.Array:
    return jnp.abs(reference - decoded).mean()


def spectrum_loss(reference: jax.Array, decoded: jax.Array, _rate: int) -> jax.Array:
    """The squared distance of complex spectra whose magnitudes are raised to the power 0.3."""

    def compressed(wave: jax.Array) -> jax.Array:
        real, imag = stft(wave, _SPECTRUM_WINDOW)
        return jnp.stack([real, imag]) * (real**2 + imag**2 + 1e-6) ** -0.35

    return 2 * jnp.square(compressed(reference) - compressed(decoded)).mean()


def cosine_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    """One less the cosine between vectors [..., C], from 0 to 2."""
    squares = jnp.square(a).sum(-1) * jnp.square(b).sum(-1)
    return 1 - (a * b).sum(-1) * jax.lax.rsqrt(squares + _TINY)
