"""Matrix products at a chosen precision."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.platforms import by_platform

Precision = Literal["float32", "tensorfloat32", "bfloat16"]
"""What the inputs of products are rounded to. Results are float32 in each case."""
Product = Callable[..., jax.Array]


def contract(product: Product, a: jax.Array, b: jax.Array, precision: Precision) -> jax.Array:
    """Apply `product` at `precision`, whatever the back end's default. The result is float32.

    This is for convolutions. `matmul` and `einsum` are faster where they apply.
    """
    if precision == "bfloat16":
        return product(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)).astype(jnp.float32)
    exact = precision == "float32"
    return product(a, b, precision=jax.lax.Precision.HIGHEST if exact else jax.lax.Precision.HIGH)


def matmul(a: jax.Array, b: jax.Array, precision: Precision) -> jax.Array:
    return _dot(jnp.matmul, a, b, precision)


def einsum(formula: str, a: jax.Array, b: jax.Array, precision: Precision) -> jax.Array:
    return _dot(functools.partial(jnp.einsum, formula), a, b, precision)


def _dot(product: Product, a: jax.Array, b: jax.Array, precision: Precision) -> jax.Array:
    if precision == "bfloat16":

        def narrow(a: jax.Array, b: jax.Array) -> jax.Array:
            # Only with a float32 result does a CPU use its bfloat16 instructions.
            inputs = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
            return product(*inputs, preferred_element_type=jnp.float32)

        def wide(a: jax.Array, b: jax.Array) -> jax.Array:
            return product(rounded(a), rounded(b))

        on_cpu = narrow if cpu_has_bfloat16() else wide
        return by_platform(a, b, cpu=on_cpu, default=narrow)
    plain = functools.partial(contract, product, precision=precision)
    if takes_six_passes(precision):
        # This is how a TPU computes float32 products. HIGHEST would leave the tensor cores idle.
        six_passes = functools.partial(
            product, precision=jax.lax.DotAlgorithmPreset.BF16_BF16_F32_X6
        )
        return by_platform(a, b, cuda=six_passes, default=plain)
    return plain(a, b)


def rounded(x: jax.Array) -> jax.Array:
    """bfloat16's values as float32, which a CPU without its instructions multiplies faster."""
    if x.dtype == jnp.bfloat16:
        return x.astype(jnp.float32)
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)


@functools.cache
def cpu_has_bfloat16() -> bool:
    features = Path("/proc/cpuinfo")
    return features.exists() and b"bf16" in features.read_bytes()


def takes_six_passes(precision: Precision) -> bool:
    """Whether this host's GPUs compute a product at `precision` from bfloat16 parts."""
    return precision == "float32" and has_bfloat16_tensor_cores()


def has_bfloat16_tensor_cores() -> bool:
    """Whether this host's devices are NVIDIA's, from Ampere on. XLA refuses to use older ones."""
    versions = (getattr(device, "compute_capability", "") for device in jax.local_devices())
    majors = (version.partition(".")[0] for version in versions)
    return all(major.isdecimal() and int(major) >= 8 for major in majors)


def random_kernel(shape: tuple[int, ...], rngs: nnx.Rngs) -> nnx.Param[jax.Array]:
    """A kernel whose last axis is its outputs."""
    return nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), shape, jnp.float32))


class KernelLayer(nnx.Module):
    """A layer that multiplies by its `kernel` at its `precision`."""

    kernel: nnx.Param[jax.Array]
    precision: Precision

    @property
    def rounds_kernel(self) -> bool:
        """Whether it uses the kernel only as bfloat16, so that the runtime may round that once."""
        return self.precision == "bfloat16"


class Linear(KernelLayer):
    """[..., inputs] -> [..., outputs], at a chosen precision."""

    def __init__(
        self, inputs: int, outputs: int, *, bias: bool = False, precision: Precision, rngs: nnx.Rngs
    ) -> None:
        self.precision = precision
        self.kernel = random_kernel((inputs, outputs), rngs)
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32)) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        y = matmul(x, self.kernel[...], self.precision)
        return y if self.bias is None else y + self.bias[...]
