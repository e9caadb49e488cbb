"""Real FFTs that cannot deadlock on a CPU. Compiled code must use these, and not `jnp.fft`.

XLA runs a program's operations on a pool of threads. In JAX 0.11.2, a large FFT hands its parts
to that same pool and blocks its thread until they are done. Once every thread is in such an FFT,
none is left for the parts, and the process hangs for ever. The FFT library, ducc, keeps a small
array on the calling thread. So on a CPU these functions transform a few rows at a time, in a loop.
The numbers are the same.

The loop is made when the program is lowered, by a primitive. Made any earlier, it would have
its blocks enlarged by `vmap`.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

MOST_VALUES = 2**15 - 1  # that ducc transforms on one thread, whatever the number of cores
Parts = list[jax.Array]  # samples, or the real and the imaginary part of a spectrum


def rfft(x: jax.Array, size: int | None = None) -> tuple[jax.Array, jax.Array]:
    """Samples [..., n] -> the real and imaginary parts of their spectrum, [..., size // 2 + 1].

    Zeros complete the samples to `size`, which is n by default. The result is not scaled.
    """
    size = size or x.shape[-1]
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, size - x.shape[-1])])
    real, imag = _fft.bind(padded, size=size)
    return real, imag


def irfft(real: jax.Array, imag: jax.Array, size: int) -> jax.Array:
    """The inverse of `rfft`: two parts [..., size // 2 + 1] -> samples [..., size]."""
    return _fft.bind(real, imag, size=size)[0]


def _at_once(*parts: jax.Array, size: int) -> Parts:
    if len(parts) == 2:
        return [jnp.fft.irfft(jax.lax.complex(*parts), size)]
    spectrum = jnp.fft.rfft(parts[0])
    return [spectrum.real, spectrum.imag]


def _in_blocks(*parts: jax.Array, size: int) -> Parts:
    """Each block's result overwrites the block, since a second buffer costs more than the loop."""
    leading, bins = parts[0].shape[:-1], size // 2 + 1
    rows = math.prod(leading)
    count = -(rows // -max(MOST_VALUES // size, 1))
    if count <= 1:
        return _at_once(*parts, size=size)
    each = -(rows // -count)

    def joined(arrays: Sequence[jax.Array], length: int) -> jax.Array:
        table = jnp.concatenate(arrays, axis=-1)
        table = table.reshape(-1, table.shape[-1])
        return jnp.pad(table, ((0, length - len(table)), (0, 2 * bins - table.shape[1])))

    def apart(table: jax.Array, is_spectrum: bool) -> Parts:
        return [table[..., :bins], table[..., bins:]] if is_spectrum else [table[..., :size]]

    def transform(index: jax.Array, table: jax.Array) -> jax.Array:
        block = jax.lax.dynamic_slice_in_dim(table, index * each, each)
        results = _at_once(*apart(block, len(parts) == 2), size=size)
        return jax.lax.dynamic_update_slice_in_dim(table, joined(results, each), index * each, 0)

    table = jax.lax.fori_loop(0, count, transform, joined(parts, count * each))
    return apart(table[:rows].reshape(*leading, -1), len(parts) == 1)


def _outputs(*parts: jax.core.ShapedArray, size: int) -> list[jax.core.ShapedArray]:
    widths = [size] if len(parts) == 2 else [size // 2 + 1] * 2
    return [parts[0].update(shape=(*parts[0].shape[:-1], width)) for width in widths]


def _transposed(cotangents: Parts, *_: object, size: int) -> Parts:
    """Each direction's transpose is the other, but for a factor on each bin."""
    cotangents = [ad.instantiate_zeros(x) for x in cotangents]
    # All bins but the first and an even size's last also stand for their mirror image.
    copies = np.where(2 * np.arange(size // 2 + 1) % size, 2, 1)
    dtype = cotangents[0].dtype
    if len(cotangents) == 2:
        return _fft.bind(*(x * (size / copies).astype(dtype) for x in cotangents), size=size)
    return [x * (copies / size).astype(dtype) for x in _fft.bind(*cotangents, size=size)]


def _batched(parts: Parts, axes: list[int | None], *, size: int) -> tuple[Parts, list[int]]:
    pairs = list(zip(parts, axes, strict=True))
    count = next(x.shape[axis] for x, axis in pairs if axis is not None)
    results = _fft.bind(*(batching.bdim_at_front(*pair, count) for pair in pairs), size=size)
    return results, [0] * len(results)


_fft = Primitive("codeclab_fft")  # forwards if it gets one array, and backwards if two
_fft.multiple_results = True
_fft.def_impl(jax.jit(_fft.bind, static_argnames="size"))
_fft.def_abstract_eval(_outputs)
ad.deflinear2(_fft, _transposed)
batching.primitive_batchers[_fft] = _batched
mlir.register_lowering(_fft, mlir.lower_fun(_at_once))
mlir.register_lowering(_fft, mlir.lower_fun(_in_blocks), platform="cpu")
