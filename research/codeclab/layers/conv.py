"""Convolutions that add no padding: the caller supplies the context, real or dead."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.linear import Precision, contract
from codeclab.layers.signal import Signal, in_tiles, with_past


class Conv(nnx.Module):
    """`context + T * stride` positions in, `T` out.

    `left` of the context positions come before the output's own: all of them when causal.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        left: int | None = None,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.dilation, self.precision = stride, dilation, precision
        self.context = (width - 1) * dilation + 1 - stride
        self.left = self.context if left is None else left
        shape = (width, inputs, outputs)
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), shape))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Signal) -> Signal:
        kernel, span = self.kernel[...], x.length - self.context
        width, inputs, _ = kernel.shape
        if width == 1 and self.stride == 1:
            y = contract(jnp.matmul, x.values, kernel[0], self.precision)
        elif inputs == 1 and self.stride == 1:
            # Too thin for a matrix product: as scaled copies it fuses with the next activation.
            values = x.masked()
            y = functools.reduce(
                jnp.add,
                (values[:, i * self.dilation :][:, :span] * kernel[i, 0] for i in range(width)),
            )
        else:
            convolve = functools.partial(
                jax.lax.conv_general_dilated,
                window_strides=(self.stride,),
                padding="VALID",
                rhs_dilation=(self.dilation,),
                dimension_numbers=("NWC", "WIO", "NWC"),
            )
            y = contract(convolve, x.masked(), kernel, self.precision)
        live = jax.lax.slice_in_dim(x.live, self.left, self.left + span, self.stride, axis=1)
        return Signal(y + self.bias[...], live)


def add_skip(x: Signal, y: Signal, left: int) -> Signal:
    """`x + y`, where the layers that made `y` from `x` used up `left` positions at its start."""
    return Signal(x.values[:, left : left + y.length] + y.values, y.live)


def contexts(convs: Iterable[Conv]) -> list[int]:
    """The context of each convolution in a chain, counted in positions of the chain's input."""
    hop, found = 1, []
    for conv in convs:
        found.append(conv.context * hop)
        hop *= conv.stride
    return found


class Run(NamedTuple):
    """Causal layers that share one piece of state: the end of their input."""

    apply: Callable[[Signal], Signal]
    convs: list[Conv]  # those along its longest path
    tile: int | None = None  # frames that a CPU takes at a time

    @property
    def context(self) -> int:
        return sum(contexts(self.convs))

    def init_state(self, rows: int) -> Signal:
        return Signal.silence(rows, self.context, self.convs[0].kernel.shape[1])


def step_runs(
    runs: Sequence[Run], state: Sequence[Signal], x: Signal, frames: int
) -> tuple[tuple[Signal, ...], Signal]:
    """A chunk of that many frames through each run in turn."""
    pasts = []
    for run, past in zip(runs, state, strict=True):
        tile = x.length // frames * (run.tile or frames)
        past, window = with_past(past, x)
        x = in_tiles(run.apply, window, run.context, tile)
        pasts.append(past)
    return tuple(pasts), x
