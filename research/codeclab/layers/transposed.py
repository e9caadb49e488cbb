"""Large layers in the form that a CPU multiplies fastest when they get only a few positions.

XLA's CPU products copy their right operand into another layout at each call. In a live step that
copy of the weights takes longer than the arithmetic. So these layers keep a transposed kernel, and
put it on the left. On two cores, that is 1.5 times as fast for 2 positions, and 2 times for 32.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.conv import Conv, Upsample
from codeclab.layers.linear import KernelLayer, Linear, matmul

LEAST_NUMBERS = 1 << 18  # in a kernel. Smaller ones belong to layers with many positions
MOST_POSITIONS = 256  # of all rows together. With more, the copy hardly matters
Network = TypeVar("Network")
Transpose = Callable[[jax.Array, int], jax.Array]


class _Transposed(KernelLayer):
    """A copy of a layer, with its kernel also as a matrix [outputs, inputs]."""

    def __init__(self, layer: KernelLayer, matrix: jax.Array) -> None:
        for name, value in vars(layer).items():
            if not name.startswith("_"):
                setattr(self, name, value)
        self.matrix = nnx.Param(matrix)

    def _multiply(self, x: jax.Array) -> jax.Array:
        if math.prod(x.shape[:-1]) > MOST_POSITIONS:
            return matmul(x, self.kernel[...].reshape(x.shape[-1], -1), self.precision)
        product = matmul(self.matrix[...], x.reshape(-1, x.shape[-1]).T, self.precision)
        # Without the barrier XLA would swap the operands back, to save the transposes.
        return jax.lax.optimization_barrier(product).T.reshape(*x.shape[:-1], -1)


class _Linear(_Transposed, Linear):
    def __call__(self, x: jax.Array) -> jax.Array:
        y = self._multiply(x)
        return y if self.bias is None else y + self.bias[...]


class _Upsample(_Transposed, Upsample):
    pass


class _Conv(_Transposed, Conv):
    def _on_cpu(self, values: jax.Array, kernel: jax.Array) -> jax.Array:
        rows, length, inputs = values.shape
        span = (length - self.context) // self.stride
        taps, rest = divmod(len(kernel), self.stride)
        if rest or rows * span > MOST_POSITIONS:
            return super()._on_cpu(values, kernel)
        folded = values.reshape(rows, -1, self.stride * inputs)
        windows = [folded[:, tap * self.dilation :][:, :span] for tap in range(taps)]
        return self._multiply(jnp.concatenate(windows, axis=-1))


_FORMS: dict[type, type[_Transposed]] = {Linear: _Linear, Upsample: _Upsample, Conv: _Conv}


def with_transposed_kernels(network: Network, transpose: Transpose) -> Network:
    """A copy of a network for live steps on a CPU. It shares the weights, and adds matrices.

    `transpose(kernel, inputs)` gives `kernel.reshape(inputs, -1).T`.
    """

    def convert(layer: object) -> object:
        if not isinstance(layer, KernelLayer) or type(layer) not in _FORMS:
            return layer
        kernel = layer.kernel.get_value()
        if kernel.size < LEAST_NUMBERS or layer.precision == "bfloat16":
            return layer
        inputs = len(kernel) if isinstance(layer, Linear) else math.prod(kernel.shape[:2])
        return _FORMS[type(layer)](layer, transpose(kernel, inputs))

    return jax.tree.map(convert, network, is_leaf=lambda node: type(node) in _FORMS)
