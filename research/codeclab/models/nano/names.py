"""nano's model folder. Tensors are named by their place in the modules, and keep their layout."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from codeclab.formats.provenance import check_version
from codeclab.layers.rvq import Codebook
from codeclab.models.nano.config import NanoConfig
from codeclab.models.nano.network import Decoder, Encoder
from codeclab.weights.checkpoint import CONFIG, WEIGHTS, Checkpoint
from codeclab.weights.settings import parse_config
from codeclab.weights.table import Entry, by_path
from codeclab.weights.writing import FileType, write_safetensors

MODEL_TYPE, FORMAT_VERSION = "codeclab_nano", 1


def config(checkpoint: Checkpoint) -> NanoConfig:
    settings, source = checkpoint.settings, checkpoint.source
    if isinstance(settings.get("format_version"), int):
        check_version(settings, FORMAT_VERSION, source)
    return parse_config(NanoConfig, settings, source, fixed={"format_version": FORMAT_VERSION})


def table(module: Encoder | Decoder) -> list[Entry]:
    """In the order of the names, which the digest follows. Both sides read one set of codebooks."""
    side, entries = "encoder" if isinstance(module, Encoder) else "decoder", []
    for path, variable in by_path(module).items():
        owner = "quantizer" if isinstance(variable, Codebook) else side
        name = path.removeprefix("quantizer.") if owner == "quantizer" else path
        entries.append(Entry(variable, f"{owner}.{name}"))
    return sorted(entries, key=lambda entry: entry.name)


def spare_for_encoder(name: str) -> bool:
    return name.startswith("decoder.")


def spare_for_decoder(name: str) -> bool:
    return name.startswith("encoder.")


def to_folder(encoder: Encoder, decoder: Decoder, folder: Path, kind: FileType) -> None:
    tensors = {e.name: np.asarray(e.variable[...]) for e in table(decoder) + table(encoder)}
    settings = {"model_type": MODEL_TYPE, "format_version": FORMAT_VERSION}
    folder.mkdir()
    write_safetensors(folder / WEIGHTS, tensors, kind, exact=())
    text = json.dumps(settings | dataclasses.asdict(encoder.cfg), indent=2)
    (folder / CONFIG).write_text(text + "\n")
