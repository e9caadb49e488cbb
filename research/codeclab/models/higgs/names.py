"""Higgs's tensors in a transformers checkpoint."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from codeclab.models.dac.names import layer_entries
from codeclab.models.family import Component, Family
from codeclab.models.higgs import identity, settings
from codeclab.models.higgs.config import HiggsConfig
from codeclab.models.higgs.network import Decoder, Encoder, NearestQuantizer
from codeclab.models.higgs.semantic import SemanticEncoder
from codeclab.models.wav2vec2 import names as hubert_names
from codeclab.weights.checkpoint import Checkpoint
from codeclab.weights.table import Count, Entry, file_tensors, weight_and_bias
from codeclab.weights.writing import FileType, write_folder, write_json

_HUBERT = "semantic_model."
# What only Higgs's own training uses: a head that predicts HuBERT, and the codebooks' averages.
_OF_TRAINING = (
    r"(fc1|decoder_semantic)\.|semantic_model\.masked_spec_embed$|"
    r"quantizer\.quantizers\.\d+\.codebook\.(inited|cluster_size|embed_avg)$"
)


def adapt(checkpoint: Checkpoint) -> Checkpoint | None:
    """With the weight norm of HuBERT's positions under its present names, not torch's old ones."""
    if checkpoint.architecture != settings.MODEL_TYPE:
        return None
    checkpoint.tensors = hubert_names.with_present_names(checkpoint.tensors)
    return checkpoint


def encoder_table(model: Encoder) -> list[Entry]:
    """The order is part of the weights' digest, so it must not change."""
    return [
        *layer_entries(model.acoustic, "acoustic_encoder"),
        *hubert_names.table(model.semantic.hubert, _HUBERT),
        *_semantic_convs(model.semantic),
        *weight_and_bias(model.fc, "fc"),
        *_quantizer(model.quantizer),
    ]


def decoder_table(model: Decoder) -> list[Entry]:
    return [*weight_and_bias(model.fc2, "fc2"), *layer_entries(model, "acoustic_decoder")]


def _semantic_convs(model: SemanticEncoder) -> Iterator[Entry]:
    yield from weight_and_bias(model.conv, "encoder_semantic.conv")
    for i, block in enumerate(model.conv_blocks):
        name = f"encoder_semantic.conv_blocks.{i}"
        for j, unit in enumerate(block.res_units):
            yield from weight_and_bias(unit.conv1, f"{name}.res_units.{j}.conv1")
            yield from weight_and_bias(unit.conv2, f"{name}.res_units.{j}.conv2")
        yield from weight_and_bias(block.conv, f"{name}.conv")


def _quantizer(quantizer: NearestQuantizer) -> Iterator[Entry]:
    for i, level in enumerate(quantizer.levels):
        name = f"quantizer.quantizers.{i}"
        yield Entry(level.codebook, f"{name}.codebook.embed")
        yield from weight_and_bias(level.in_proj, f"{name}.project_in")
        yield from weight_and_bias(level.out_proj, f"{name}.project_out")


def _counts(cfg: HiggsConfig) -> list[Count]:
    layers = re.escape(_HUBERT) + r"encoder\.layers\.(\d+)\."
    return [
        Count("target_bandwidths", cfg.num_quantizers, r"quantizer\.quantizers\.(\d+)\."),
        Count("num_hidden_layers", cfg.semantic.num_hidden_layers, layers),
    ]


def to_folder(encoder: Encoder, decoder: Decoder, folder: Path, kind: FileType) -> None:
    """transformers loads it. It lacks `fc1` and `decoder_semantic`, which no method there uses."""
    tensors = file_tensors(encoder_table(encoder) + decoder_table(decoder))
    for i in range(encoder.cfg.num_quantizers):
        name = f"quantizer.quantizers.{i}.codebook"
        rows = tensors[f"{name}.embed"]
        tensors[f"{name}.embed_avg"] = rows
        tensors[f"{name}.cluster_size"] = np.ones(len(rows), np.float32)
        tensors[f"{name}.inited"] = np.ones(1, np.float32)
    exact = {name for name in tensors if name.startswith("quantizer.")}
    config = settings.to_settings(encoder.cfg) | identity.to_settings(encoder)
    write_folder(folder, config, tensors, kind, exact)
    write_json(folder / settings.PREPROCESSOR_FILE, settings.PREPROCESSOR)


HIGGS = Family(
    settings.MODEL_TYPE,
    (settings.MODEL_TYPE,),
    HiggsConfig,
    Component(
        Encoder,
        settings.read_config,
        encoder_table,
        rf"(acoustic_decoder|fc2)\.|{_OF_TRAINING}",
        _counts,
        after_load=identity.attach,
    ),
    Component(
        Decoder,
        settings.read_config,
        decoder_table,
        rf"(acoustic_encoder|semantic_model|encoder_semantic|fc|quantizer)\.|{_OF_TRAINING}",
    ),
    to_folder,
    has_reference=True,
    adapt=adapt,
    own_record=identity.record,
)
