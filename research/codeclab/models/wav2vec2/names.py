"""Each variable's name and layout in transformers' checkpoints."""

import re
from collections.abc import Collection

from codeclab.models.wav2vec2.network import Wav2Vec2
from codeclab.weights.table import Entry, weight_and_bias
from codeclab.weights.tensors import TensorFile, TensorSource, TensorView

HEAD = "lm_head"
_PRETRAINING = re.compile(r"quantizer\.|project_hid\.|project_q\.|(\w+\.)?masked_spec_embed$")
_WEIGHT_NORM = {
    "weight_g": "parametrizations.weight.original0",
    "weight_v": "parametrizations.weight.original1",
}


def is_unused(name: str) -> bool:
    return _PRETRAINING.match(name) is not None


def with_present_names(file: TensorFile) -> TensorFile:
    """The file under the names that torch has given the parts of a weight norm since 2.1."""
    sources = {_present_name(name): TensorSource(file, name) for name in file.shapes}
    return TensorView(file.path, sources)


def _present_name(name: str) -> str:
    for old, new in _WEIGHT_NORM.items():
        name = re.sub(rf"(?<=pos_conv_embed\.conv\.){old}$", new, name)
    return name


def prefix_of(stored: Collection[str]) -> str:
    """What a file's names start with, which depends on the class that saved it."""
    return next((p for p in ("wav2vec2.", "hubert.") if any(n.startswith(p) for n in stored)), "")


def table(model: Wav2Vec2, prefix: str) -> list[Entry]:
    """The order is part of the weights' digest, so it must not change."""
    convs = f"{prefix}feature_extractor.conv_layers"
    layers = {
        f"{prefix}feature_projection.layer_norm": model.feature_norm,
        f"{prefix}feature_projection.projection": model.projection,
        f"{prefix}encoder.layer_norm": model.norm,
        HEAD: model.head,
        **{f"{convs}.{i}.conv": conv for i, conv in enumerate(model.extractor.convs)},
        **{f"{convs}.{i}.layer_norm": norm for i, norm in enumerate(model.extractor.norms)},
    }
    for i, block in enumerate(model.blocks):
        name = f"{prefix}encoder.layers.{i}"
        for part in ("q_proj", "k_proj", "v_proj", "out_proj"):
            layers[f"{name}.attention.{part}"] = getattr(block.attention, part)
        layers[f"{name}.layer_norm"] = block.attention_norm
        layers[f"{name}.feed_forward.intermediate_dense"] = block.up
        layers[f"{name}.feed_forward.output_dense"] = block.down
        layers[f"{name}.final_layer_norm"] = block.mlp_norm
    entries = [e for name, layer in layers.items() if layer for e in weight_and_bias(layer, name)]

    conv = f"{prefix}encoder.pos_conv_embed.conv"
    magnitude, direction = (f"{conv}.{part}" for part in _WEIGHT_NORM.values())
    return [
        *entries,
        Entry(model.positions.magnitude, magnitude, axes=(2, 1, 0)),
        Entry(model.positions.direction, direction, axes=(2, 1, 0)),
        Entry(model.positions.bias, f"{conv}.bias"),
    ]
