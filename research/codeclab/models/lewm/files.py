"""A trained predictor as one safetensors file, with its sizes and its codec in the metadata."""

import dataclasses
import json
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import safetensors.numpy
from flax import nnx

from codeclab.errors import CodeclabError
from codeclab.formats.provenance import check_version
from codeclab.models.lewm.config import PredictorSizes
from codeclab.models.lewm.network import Predictor
from codeclab.storage.files import atomic_write
from codeclab.weights import table
from codeclab.weights.tensors import SafetensorsFile

FILE = "predictor.safetensors"
FORMAT_VERSION = 1


class CodecRecord(TypedDict):
    """What is known of the codec that made the training latents."""

    provenance: dict[str, Any] | None
    latents: str  # "quantized" or "continuous"


def _table(model: Predictor) -> list[table.Entry]:
    return [table.Entry(variable, path) for path, variable in table.by_path(model).items()]


def save(model: Predictor, codec: CodecRecord, folder: Path) -> None:
    tensors = {entry.name: np.asarray(entry.variable[...]) for entry in _table(model)}
    facts = {
        "format_version": FORMAT_VERSION,
        "sizes": dataclasses.asdict(model.cfg),
        "codec": codec,
    }
    with atomic_write(folder / FILE) as file:
        file.write(safetensors.numpy.save(tensors, metadata={"codeclab": json.dumps(facts)}))


def load(folder: Path) -> tuple[Predictor, CodecRecord]:
    path = folder / FILE
    if not path.is_file():
        raise CodeclabError(f"{folder}: has no {FILE}; give the folder of a finished predictor run")
    file = SafetensorsFile(path)
    try:
        with safetensors.safe_open(path, "numpy") as opened:
            facts = json.loads(opened.metadata()["codeclab"])
        sizes = PredictorSizes(**facts["sizes"])
        codec = facts["codec"]
        (width,) = file.shapes["mean"]
    except (KeyError, TypeError, ValueError):
        raise CodeclabError(f"{path}: not a predictor that codeclab wrote; restore it") from None
    check_version(facts, FORMAT_VERSION, path)
    model = nnx.eval_shape(lambda: Predictor(sizes, width, rngs=nnx.Rngs(0)))
    if unknown := table.check(_table(model), file, lambda _: False):
        raise CodeclabError(f"{path}: has the unknown tensor {unknown[0]}; restore the original")
    table.fill(_table(model), file, table.on_host)
    return model, codec
