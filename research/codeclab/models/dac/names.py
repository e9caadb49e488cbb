"""DAC's settings and tensors in a transformers checkpoint."""

import dataclasses
from collections.abc import Iterator

from flax import nnx

from codeclab.layers.rvq import CosineQuantizer
from codeclab.layers.snake import Snake, SnakeStack
from codeclab.models.dac.network import DacConfig, Decoder, Encoder
from codeclab.weights.checkpoint import Checkpoint
from codeclab.weights.settings import parse_config
from codeclab.weights.table import Entry, weight_and_bias

MODEL_TYPE = "dac"
# A stored hop or upsampling follows from the strides, and has been wrong on the hub.
_UNUSED = (
    "codebook_loss_weight",
    "commitment_loss_weight",
    "hop_length",
    "quantizer_dropout",
    "upsampling_ratios",
)


def config(checkpoint: Checkpoint) -> DacConfig:
    cfg = parse_config(DacConfig, checkpoint.settings, checkpoint.source, unused=_UNUSED)
    if checkpoint.settings.get("hidden_size") is not None:
        return cfg
    return dataclasses.replace(
        cfg, hidden_size=cfg.encoder_hidden_size << len(cfg.downsampling_ratios)
    )


def spare_for_encoder(name: str) -> bool:
    return name.startswith("decoder.")


def spare_for_decoder(name: str) -> bool:
    return name.startswith("encoder.")


def encoder_table(model: Encoder) -> list[Entry]:
    """The order is part of the weights' digest, so it must not change."""
    return [*_network(model, "encoder", "conv1"), *_quantizer(model.quantizer)]


def decoder_table(model: Decoder) -> list[Entry]:
    return [*_network(model, "decoder", "conv_t1"), *_quantizer(model.quantizer)]


def _layers(parent: nnx.Module, name: str, *paths: str) -> Iterator[Entry]:
    for path in paths:
        layer = getattr(parent, path)
        if isinstance(layer, Snake):
            yield Entry(layer.alpha, f"{name}.{path}.alpha", shape=(1, -1, 1))
        else:
            yield from weight_and_bias(layer, f"{name}.{path}")


def _network(model: Encoder | Decoder, name: str, resampler: str) -> Iterator[Entry]:
    yield from _layers(model, name, "conv1", "snake1", "conv2")
    for i in range(len(model.block)):
        block = model.block[i]
        yield from _layers(block, f"{name}.block.{i}", "snake1", resampler)
        yield from _stack(block.stack, f"{name}.block.{i}")


def _stack(stack: SnakeStack, name: str) -> Iterator[Entry]:
    for i, unit in enumerate(stack.units, 1):
        yield from _layers(unit, f"{name}.res_unit{i}", "snake1", "conv1", "snake2", "conv2")


def _quantizer(quantizer: CosineQuantizer) -> Iterator[Entry]:
    for i, level in enumerate(quantizer.levels):
        name = f"quantizer.quantizers.{i}"
        yield Entry(level.codebook, f"{name}.codebook.weight")
        for path in ("in_proj", "out_proj"):
            yield from weight_and_bias(getattr(level, path), f"{name}.{path}", pointwise=True)
