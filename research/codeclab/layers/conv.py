"""Convolutions that add no padding: the caller supplies the context, real or dead."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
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
        depthwise: bool = False,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.dilation, self.precision = stride, dilation, precision
        self.context = (width - 1) * dilation + 1 - stride
        self.left = self.context if left is None else left
        self.inputs = inputs
        shape = (width, 1 if depthwise else inputs, outputs)
        self.kernel = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), shape))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Signal) -> Signal:
        kernel, span = self.kernel[...], x.length - self.context
        width, inputs, _ = kernel.shape
        if width == 1 and self.stride == 1:
            y = contract(jnp.matmul, x.values, kernel[0], self.precision)
        elif inputs == 1 and self.stride == 1:
            # One input to a channel: as scaled copies it fuses with the next activation.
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


class Upsample(nnx.Module):
    """A transposed convolution: `context + T` positions in, `T * factor` out.

    Its width is `taps * factor`. Causal, unless `centred`: then each clip loses
    `ceil(factor / 2)` outputs at both ends.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        factor: int,
        taps: int,
        *,
        centred: bool = False,
        precision: Precision,
        rngs: nnx.Rngs,
    ) -> None:
        self.inputs, self.factor, self.centred, self.precision = inputs, factor, centred, precision
        self.stride, self.context = Fraction(1, factor), taps - 1
        self.left = Fraction(factor // 2, factor) if centred else Fraction(self.context)
        init = nnx.initializers.lecun_normal(in_axis=(0, 1), out_axis=(2, 3))
        self.kernel = nnx.Param(init(rngs.params(), (taps, inputs, factor, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Signal) -> Signal:
        taps, inputs, factor, outputs = self.kernel.shape
        span, values = x.length - self.context, x.masked()
        recent = jnp.concatenate([values[:, self.context - i :][:, :span] for i in range(taps)], -1)
        kernel = self.kernel[...].reshape(taps * inputs, factor * outputs)
        y = contract(jnp.matmul, recent, kernel, self.precision).reshape(len(values), -1, outputs)
        fine = jnp.repeat(x.live, factor, axis=1)[:, int(self.left * factor) :]
        live = fine[:, : span * factor]
        if self.centred and factor % 2:  # the two crops are one longer than the overlap
            live &= fine[:, 1 : span * factor + 1]
        return Signal(y + self.bias[...], live)


Chain = Iterable[Conv | Upsample]


def add_skip(x: Signal, y: Signal, left: int) -> Signal:
    """`x + y`, where the layers that made `y` from `x` used up `left` positions at its start."""
    return Signal(x.values[:, left : left + y.length] + y.values, y.live)


def reaches(chain: Chain) -> list[tuple[Fraction, Fraction]]:
    """How far back and ahead each convolution reads, in positions of the chain's input."""
    hop, found = Fraction(1), []
    for conv in chain:
        found.append((conv.left * hop, (conv.context - conv.left) * hop))
        hop *= conv.stride
    return found


def total_reach(chain: Chain) -> tuple[Fraction, Fraction]:
    back, ahead = zip(*reaches(chain), strict=True)
    return sum(back, Fraction()), sum(ahead, Fraction())


def gap_frames(chain: Chain, hop: int) -> int:
    """Dead frames of `hop` inputs that no single convolution reaches across."""
    return max(1, math.ceil(max(map(max, reaches(chain))) / hop))


class Run(NamedTuple):
    """Causal layers that share one piece of state: the end of their input."""

    apply: Callable[[Signal], Signal]
    convs: Sequence[Conv | Upsample]  # those along its longest path
    tile: int | None = None  # frames that a CPU takes at a time

    @property
    def context(self) -> int:
        return int(sum(total_reach(self.convs)))

    def init_state(self, rows: int) -> Signal:
        return Signal.silence(rows, self.context, self.convs[0].inputs)


def step_runs(
    runs: Sequence[Run], state: Sequence[Signal], x: Signal, frames: int
) -> tuple[tuple[Signal, ...], Signal]:
    """A chunk of that many frames through each run in turn."""
    pasts = []
    for run, past in zip(runs, state, strict=True):
        hop = x.length // frames
        past, window = with_past(past, x)
        x = in_tiles(run.apply, window, run.context, hop * (run.tile or frames), hop)
        pasts.append(past)
    return tuple(pasts), x
