"""Convolutions that add no padding: the caller supplies the context, real or dead."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers import conv_products, linear
from codeclab.layers.linear import (
    KernelLayer,
    Precision,
    contract,
    matmul,
    random_kernel,
    takes_six_passes,
)
from codeclab.layers.platforms import by_platform
from codeclab.layers.signal import Signal, in_tiles, with_past


class Conv(KernelLayer):
    """A convolution with no padding: [B, context + T * stride, inputs] -> [B, T, outputs].

    Args:
        inputs: Channels in.
        outputs: Channels out.
        width: The kernel's taps.
        stride: Input positions for each output.
        dilation: Positions from one tap to the next.
        left: How much of the context comes before an output's own positions. By default all of
            it, which is causal.
        depthwise: Filter each channel by itself.
        precision: Of its products.
        rngs: For its first weights.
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
        self.stride = stride
        self.dilation = dilation
        self.precision = precision
        self.context = (width - 1) * dilation + 1 - stride
        self.left = self.context if left is None else left
        self.inputs = inputs
        shape = (width, 1 if depthwise else inputs, outputs)
        self.kernel = random_kernel(shape, rngs)
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    @property
    def rounds_kernel(self) -> bool:
        return super().rounds_kernel and self.kernel.shape[1] > 1

    def __call__(self, x: Signal) -> Signal:
        kernel = self.kernel[...]
        span = x.length - self.context
        width, inputs, _ = kernel.shape
        if width == 1 and self.stride == 1:
            y = self._multiply(x.values)
        elif inputs == 1 and self.stride == 1:
            # One input to a channel: as scaled copies it fuses with the next activation.
            values = x.masked()
            y = functools.reduce(
                jnp.add,
                (values[:, i * self.dilation :][:, :span] * kernel[i, 0] for i in range(width)),
            )
        elif inputs != self.inputs or 1 not in (self.stride, self.dilation):
            y = self._convolve(x.masked(), kernel)
        else:
            y = by_platform(
                x.masked(), kernel, cpu=self._on_cpu, cuda=self._on_gpu, default=self._convolve
            )
        live = jax.lax.slice_in_dim(x.live, self.left, self.left + span, self.stride, axis=1)
        return Signal(y + self.bias[...], live)

    def _multiply(self, values: jax.Array) -> jax.Array:
        return matmul(values, self.kernel[...][0], self.precision)

    def _convolve(
        self, values: jax.Array, kernel: jax.Array, precision: Precision | None = None
    ) -> jax.Array:
        convolve = functools.partial(
            jax.lax.conv_general_dilated,
            window_strides=(self.stride,),
            padding="VALID",
            rhs_dilation=(self.dilation,),
            dimension_numbers=("NWC", "WIO", "NWC"),
        )
        return contract(convolve, values, kernel, precision or self.precision)

    def _on_cpu(self, values: jax.Array, kernel: jax.Array) -> jax.Array:
        """A CPU's convolution makes no use of its bfloat16 instructions, but a product does."""
        if self.precision != "bfloat16":
            return self._convolve(values, kernel)
        if not linear.cpu_has_bfloat16():
            return self._convolve(linear.rounded(values), linear.rounded(kernel), "float32")
        short = values.shape[1] - self.context < 2 * kernel.shape[2]
        form = conv_products.stacked if self.stride > 1 or short else conv_products.by_tap
        return form(values.astype(jnp.bfloat16), kernel, self.stride, self.dilation, "bfloat16")

    def _on_gpu(self, values: jax.Array, kernel: jax.Array) -> jax.Array:
        """A float32 convolution leaves the tensor cores idle, but a product does not."""
        if not takes_six_passes(self.precision):
            return self._convolve(values, kernel)
        return conv_products.for_tensor_cores(values, kernel, self.stride, self.dilation)


class Upsample(KernelLayer):
    """A transposed convolution: [B, context + T, inputs] -> [B, T * factor, outputs].

    Args:
        inputs: Channels in.
        outputs: Channels out.
        factor: Output positions for each input.
        taps: Inputs that reach an output, so the kernel's width is `taps * factor`.
        centred: Not causal: each clip loses `ceil(factor / 2)` outputs at both ends.
        precision: Of its products.
        rngs: For its first weights.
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
        self.inputs = inputs
        self.factor = factor
        self.centred = centred
        self.precision = precision
        self.stride = Fraction(1, factor)
        self.context = taps - 1
        self.left = Fraction(factor // 2, factor) if centred else Fraction(self.context)
        init = nnx.initializers.lecun_normal(in_axis=(0, 1), out_axis=(2, 3))
        self.kernel = nnx.Param(init(rngs.params(), (taps, inputs, factor, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs, jnp.float32))

    def __call__(self, x: Signal) -> Signal:
        taps, _, factor, outputs = self.kernel.shape
        span = x.length - self.context
        values = x.masked()
        recent = jnp.concatenate([values[:, self.context - i :][:, :span] for i in range(taps)], -1)
        y = self._multiply(recent).reshape(len(values), -1, outputs)
        fine = jnp.repeat(x.live, factor, axis=1)[:, int(self.left * factor) :]
        live = fine[:, : span * factor]
        if self.centred and factor % 2:  # the two crops are one longer than the overlap
            live &= fine[:, 1 : span * factor + 1]
        return Signal(y + self.bias[...], live)

    def _multiply(self, recent: jax.Array) -> jax.Array:
        return matmul(recent, self.kernel[...].reshape(recent.shape[-1], -1), self.precision)


class DepthwiseUpsample(nnx.Module):
    """A causal transposed convolution of two taps with no bias, each channel by itself."""

    context = 1

    def __init__(self, channels: int, factor: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = random_kernel((2 * factor, 1, channels), rngs)

    def __call__(self, x: Signal) -> Signal:
        """[B, 1 + T, C] -> [B, T * factor, C]."""
        own, spill = jnp.split(self.kernel[...][:, 0], 2)
        values = x.masked()[:, :, None]
        y = values[:, 1:] * own + values[:, :-1] * spill
        return Signal(jax.lax.collapse(y, 1, 3), jnp.repeat(x.live[:, 1:], len(own), axis=1))


class Reads(Protocol):
    """How far a layer reads around each output, as `Conv` and `Upsample` say."""

    @property
    def inputs(self) -> int: ...

    @property
    def context(self) -> int: ...

    @property
    def left(self) -> int | Fraction: ...

    @property
    def stride(self) -> int | Fraction: ...


Chain = Iterable[Reads]


def add_skip(x: Signal, y: Signal, left: int) -> Signal:
    """`x + y`, where the layers that made `y` from `x` used up `left` positions at its start."""
    return Signal(x.values[:, left : left + y.length] + y.values, y.live)


def reaches(chain: Chain) -> list[tuple[Fraction, Fraction]]:
    """How far back and ahead each convolution reads, in positions of the chain's input."""
    hop = Fraction(1)
    found = []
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


class ConvGroup(NamedTuple):
    """Causal layers that share one piece of state: the end of their input.

    Attributes:
        apply: The layers, as a function that uses up the start of its input as context.
        convs: The convolutions along its longest path, in order.
        tile: Frames that a CPU takes at a time, so that activations stay in cache.
    """

    apply: Callable[[Signal], Signal]
    convs: Sequence[Reads]
    tile: int | None = None

    @property
    def context(self) -> int:
        """Input positions that the layers need before their first output's own."""
        return math.ceil(sum(total_reach(self.convs)))

    def through(self, x: Signal) -> Signal:
        """`apply`, which here uses up exactly `context` positions."""
        y = self.apply(x)
        # After an upsample the layers use up only part of an input position, and give more outputs.
        unused = self.context - sum(total_reach(self.convs))
        extra = int(unused / math.prod(conv.stride for conv in self.convs))
        return y.crop(extra, y.length - extra) if extra else y

    def init_state(self, rows: int) -> Signal:
        """The silence before a clip."""
        return Signal.silence(rows, self.context, self.convs[0].inputs)


def step_groups(
    groups: Sequence[ConvGroup], state: Sequence[Signal], x: Signal, frames: int
) -> tuple[tuple[Signal, ...], Signal]:
    """A chunk of that many frames through each group in turn -> their states, and its output."""
    pasts = []
    for group, past in zip(groups, state, strict=True):
        hop = x.length // frames
        past, window = with_past(past, x)
        x = in_tiles(group.through, window, group.context, hop * (group.tile or frames), hop)
        pasts.append(past)
    return tuple(pasts), x
