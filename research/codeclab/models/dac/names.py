"""DAC's settings and tensors in a transformers checkpoint."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from flax import nnx

from codeclab.layers.quantizers.cosine import CosineQuantizer
from codeclab.layers.snake import Snake, SnakeStack
from codeclab.models.dac.config import DacConfig
from codeclab.models.dac.network import Decoder, DecoderLayers, Encoder, EncoderLayers
from codeclab.models.family import Component, Family
from codeclab.weights.checkpoint import Checkpoint
from codeclab.weights.settings import parse_config
from codeclab.weights.table import Count, Entry, file_tensors, weight_and_bias
from codeclab.weights.writing import FileType, write_folder

MODEL_TYPE = "dac"
# A stored hop or upsampling follows from the strides, and has been wrong on the hub.
_UNUSED = (
    "codebook_loss_weight",
    "commitment_loss_weight",
    "hop_length",
    "quantizer_dropout",
    "upsampling_ratios",
)


def read_config(checkpoint: Checkpoint) -> DacConfig:
    cfg = parse_config(DacConfig, checkpoint.settings, checkpoint, unused=_UNUSED)
    if checkpoint.settings.get("hidden_size") is not None:
        return cfg
    return dataclasses.replace(
        cfg, hidden_size=cfg.encoder_hidden_size << len(cfg.downsampling_ratios)
    )


def encoder_table(model: Encoder) -> list[Entry]:
    """The order is part of the weights' digest, so it must not change."""
    return [*layer_entries(model, "encoder"), *_quantizer(model.quantizer)]


def decoder_table(model: Decoder) -> list[Entry]:
    return list(layer_entries(model, "decoder"))


def _layers(parent: nnx.Module, name: str, *paths: str) -> Iterator[Entry]:
    for path in paths:
        layer = getattr(parent, path)
        if isinstance(layer, Snake):
            yield Entry(layer.alpha, f"{name}.{path}.alpha", shape=(1, -1, 1))
        else:
            yield from weight_and_bias(layer, f"{name}.{path}")


def layer_entries(model: EncoderLayers | DecoderLayers, name: str) -> Iterator[Entry]:
    """The convolutions and Snakes of one side, whose tensors' names start with `name`."""
    resampler = "conv1" if isinstance(model, EncoderLayers) else "conv_t1"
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


def _counts(cfg: DacConfig) -> list[Count]:
    return [Count("n_codebooks", cfg.n_codebooks, r"quantizer\.quantizers\.(\d+)\.")]


def to_folder(encoder: Encoder, decoder: Decoder, folder: Path, kind: FileType) -> None:
    tensors = file_tensors(encoder_table(encoder) + decoder_table(decoder))
    settings = {"architectures": ["DacModel"], "model_type": MODEL_TYPE}
    exact = {name for name in tensors if name.startswith("quantizer.")}
    write_folder(folder, settings | dataclasses.asdict(encoder.cfg), tensors, kind, exact)


DAC = Family(
    "dac",
    (MODEL_TYPE,),
    DacConfig,
    Component(Encoder, read_config, encoder_table, r"decoder\.", _counts),
    Component(Decoder, read_config, decoder_table, r"(encoder|quantizer)\."),
    to_folder,
    has_reference=True,
    unrecorded_fields=("decoder_hidden_size",),
)
