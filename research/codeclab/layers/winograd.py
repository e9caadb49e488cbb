"""A convolution with fewer multiplications, by Winograd's minimal filtering.

A few outputs of a short filter are a product of polynomials. Inputs and kernel are evaluated at
some points, multiplied there, and the results interpolated. More points save more, but round
worse. Each `Form` here errs by about 3e-6 of its outputs' level.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from codeclab.layers.linear import matmul


class Form(NamedTuple):
    """F(outputs, taps). A longer kernel is cut into pieces, for which the two must be equal."""

    outputs: int
    taps: int
    points: tuple[float, ...]  # and infinity


# For seven taps, these take 0.50 and 0.57 of the multiplications. The second has less to do to the
# kernel, and the first less to do to the inputs.
F_4_4 = Form(4, 4, (0, 1, -1, 0.5, -2, 2))
F_2_7 = Form(2, 7, (0, 1, -1, 0.5, -0.5, 2, -2))


def _evaluation(form: Form, terms: int) -> np.ndarray:
    """The matrix that takes a polynomial's coefficients to its value at each point."""
    return np.vstack([np.vander(form.points, terms, increasing=True), np.eye(terms)[-1]])


def _transform(matrix: np.ndarray, parts: Sequence[jax.Array]) -> list[jax.Array]:
    """`matrix @ parts` as plain sums, which XLA fuses with the work around them."""

    def combined(row: list[float]) -> jax.Array:
        pairs = zip(row, parts, strict=True)
        return functools.reduce(jax.lax.add, [part * factor for factor, part in pairs if factor])

    return [combined(row) for row in matrix.round(12).tolist()]


def convolve(values: jax.Array, kernel: jax.Array, dilation: int, form: Form) -> jax.Array:
    """[B, T, inputs] by [width, inputs, outputs] in float32, with a stride of 1 and no padding."""
    rows, length, inputs = values.shape
    width, _, outputs = kernel.shape
    step, size = form.outputs, form.outputs + form.taps - 1
    pieces, span = math.ceil(width / form.taps), length - (width - 1) * dilation
    groups = math.ceil(span / (step * dilation))  # of outputs, in each phase of the dilation
    windows = groups + pieces - 1

    needed = (windows + (size - 1) // step) * step * dilation
    values = jnp.pad(values, ((0, 0), (0, needed - length), (0, 0)))
    values = values.reshape(rows, -1, step, dilation, inputs)
    in_window = [values[:, i // step : i // step + windows, i % step] for i in range(size)]
    kernel = jnp.pad(kernel, ((0, pieces * form.taps - width), (0, 0), (0, 0)))
    kernel = kernel.reshape(pieces, form.taps, inputs, outputs)

    def product(x: jax.Array, weights: jax.Array) -> jax.Array:
        x = x.reshape(rows, -1, inputs)
        if pieces == 1:
            y = matmul(x, weights[0], "float32")
        else:
            y = jax.lax.conv_general_dilated(
                x,
                weights,
                window_strides=(1,),
                padding="VALID",
                rhs_dilation=(dilation,),
                dimension_numbers=("NWC", "WIO", "NWC"),
                precision=jax.lax.Precision.HIGHEST,
            )
        return y.reshape(rows, groups, dilation, outputs)

    products = map(
        product,
        _transform(np.linalg.inv(_evaluation(form, size)).T, in_window),
        _transform(_evaluation(form, form.taps), [kernel[:, i] for i in range(form.taps)]),
    )
    in_group = _transform(_evaluation(form, step).T, list(products))
    return jnp.stack(in_group, axis=2).reshape(rows, -1, outputs)[:, :span]
