"""Activations, in the forms that XLA vectorises best."""

import math

import jax
import jax.numpy as jnp


def elu(x: jax.Array) -> jax.Array:
    # `exp` is faster than the `expm1` in jax.nn.elu, and within 1e-7 of it.
    return jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1)


def gelu(x: jax.Array) -> jax.Array:
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))
