"""Higgs's acoustic branch: the layers of DAC's encoder, run on whole clips.

Each block pads its own input. Padding once for all of them, as DAC does for its chunks, would give
the first and costliest layers two more seconds of zeros for every clip.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from codeclab.layers import winograd
from codeclab.layers.conv import Conv, add_skip, total_reach
from codeclab.layers.platforms import by_platform
from codeclab.layers.signal import Signal, in_tiles
from codeclab.layers.snake import SnakeUnit
from codeclab.models.dac.network import EncoderBlock, EncoderLayers

_TILE = 4096  # positions that a CPU takes at a time
_WINOGRAD_WIDTH, _LARGE_KERNEL_WIDTH = 64, 512  # channels from which each form is the faster


def _unit(unit: SnakeUnit, x: Signal) -> Signal:
    """`unit(x)`, with fewer multiplications on a CPU."""
    conv = unit.conv1
    if conv.precision != "float32" or conv.inputs < _WINOGRAD_WIDTH:
        return unit(x)
    form = winograd.F_4_4 if conv.inputs < _LARGE_KERNEL_WIDTH else winograd.F_2_7

    def on_cpu(x: Signal) -> Signal:
        y = winograd.convolve(x.map(unit.snake1).masked(), conv.kernel[...], conv.dilation, form)
        live = x.live[:, conv.left :][:, : y.shape[1]]
        return add_skip(x, unit.conv2(Signal(unit.snake2(y + conv.bias[...]), live)), conv.left)

    return by_platform(x, cpu=on_cpu, default=unit)


def _block(block: EncoderBlock, first: Sequence[Conv], x: Signal) -> Signal:
    for conv in first:
        x = conv(x)
    for unit in block.stack.units:
        x = _unit(unit, x)
    return block.conv1(x.map(block.snake1))


def _padded(layers: Callable[[Signal], Signal], convs: Sequence[Conv], x: Signal) -> Signal:
    """`layers`, which are `convs` in turn, with the zeros that they need around `x`."""
    back, ahead = map(int, total_reach(convs))
    around = (0, 0), (back, ahead)
    x = Signal(jnp.pad(x.values, (*around, (0, 0))), jnp.pad(x.live, around))
    return in_tiles(layers, x, back + ahead, _TILE, convs[-1].stride)


def acoustic_features(layers: EncoderLayers, x: Signal) -> jax.Array:
    """Whole clips of whole frames [B, F * hop, 1], one in a row -> features [B, F, C]."""
    first = [layers.conv1]  # goes in the first block's tiles, since its output is the largest
    for block in layers.block:
        x = _padded(functools.partial(_block, block, first), [*first, *block.convs], x)
        first = []
    return _padded(layers.conv2, [layers.conv2], x.map(layers.snake1)).values
