"""Pure Flax NNX layers to build a model from. `experiments/own_model.py` uses them.

Axes throughout: B rows, N samples, T positions, F frames, C channels, H heads, D the width of
a head or a codebook row, K codebooks.
"""

from codeclab.layers.attention import Attention
from codeclab.layers.conv import Conv, ConvGroup, Upsample, gap_frames, step_groups
from codeclab.layers.convnext import ConvNext
from codeclab.layers.fft import irfft, rfft
from codeclab.layers.linear import Linear, Precision
from codeclab.layers.quantizers.base import Quantized, Quantizer
from codeclab.layers.quantizers.codebook import Codebook, look_up, nearest
from codeclab.layers.quantizers.cosine import CosineQuantizer
from codeclab.layers.quantizers.fsq import FiniteScalarQuantizer
from codeclab.layers.quantizers.residual import ResidualQuantizer
from codeclab.layers.quantizers.split import SplitQuantizer
from codeclab.layers.signal import Signal
from codeclab.layers.snake import Snake
from codeclab.layers.task import Task
from codeclab.layers.transformer import Block, Mlp, Transformer

__all__ = [
    "Attention",
    "Block",
    "Codebook",
    "Conv",
    "ConvGroup",
    "ConvNext",
    "CosineQuantizer",
    "FiniteScalarQuantizer",
    "Linear",
    "Mlp",
    "Precision",
    "Quantized",
    "Quantizer",
    "ResidualQuantizer",
    "Signal",
    "Snake",
    "SplitQuantizer",
    "Task",
    "Transformer",
    "Upsample",
    "gap_frames",
    "irfft",
    "look_up",
    "nearest",
    "rfft",
    "step_groups",
]
