"""From what the user typed (an alias, a hub id, a folder or a file) to a checkpoint's files."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from codeclab.errors import CodeclabError, refuse_if
from codeclab.storage import hub
from codeclab.storage.files import ASSETS, PathLike, read_head, read_json_object
from codeclab.weights.tensors import (
    GgufFile,
    SafetensorsFile,
    TensorFile,
    TensorSource,
    TensorView,
    TorchFile,
)


class _Alias(NamedTuple):
    repository: str
    weights: str | None = None  # the file, where the repository holds several models
    advice: str = "the bundled model, nano, needs no download"  # if it cannot be fetched


CHATTERBOX_FILE = "s3gen.safetensors"
_HUB_ALIASES = {
    "qwen": _Alias(
        "Qwen/Qwen3-TTS-Tokenizer-12Hz",
        advice="or try mimi, a smaller download, or nano, which is bundled",
    ),
    "mimi": _Alias("kyutai/mimi"),
    "snac": _Alias("hubertsiuzdak/snac_24khz"),
    "s3": _Alias("ResembleAI/chatterbox", CHATTERBOX_FILE),
    "higgs": _Alias("eustlb/higgs-audio-v2-tokenizer"),
}
CONFIG, WEIGHTS = "config.json", "model.safetensors"
BEST, CHECKPOINTS = "best", "checkpoints"  # in a run's folder
_INDEX = ".index.json"  # of a checkpoint in shards
_WEIGHT_FILES = WEIGHTS, WEIGHTS + _INDEX, "pytorch_model.bin", "pytorch_model.bin" + _INDEX
_PICKLED = ".bin", ".pt", ".pth"
_TTS_SUBFOLDERS = "speech_tokenizer", "audio_tokenizer"  # of Qwen3-TTS, and of OmniVoice

Find = Callable[..., Path | None]  # file names -> the first of them that a folder or repository has


@dataclasses.dataclass
class Checkpoint:
    """Settings, and tensors that are fetched and opened when first needed."""

    source: Path  # the file that holds the settings; without one, what the user named
    settings: dict[str, Any]  # config.json or a GGUF file's metadata; empty without either
    find: Find
    weights: str | None = None  # the weight file, if the user or the settings name one
    prefix: str = ""  # only the tensors whose names start so are opened, and they lose it
    strict: bool = True  # as for `codeclab.load`
    doubt: str | None = None  # why its encoder may give wrong codes

    @property
    def architecture(self) -> str:
        return str(self.settings.get("general.architecture") or self.settings.get("model_type"))

    @functools.cached_property
    def tensors(self) -> TensorFile:
        """A model's family may assign a `TensorView` of these."""
        named = self.weights or self.settings.get("transformers_weights")
        path = self.require(*([named] if named else _WEIGHT_FILES))
        if not path.name.endswith(_INDEX):
            files = [_open_weights(path)]
        else:
            shards = read_json_object(path).get("weight_map")
            if not isinstance(shards, dict):
                raise CodeclabError(f"{path}: has no weight_map; download it again")
            needed = {str(file) for name, file in shards.items() if name.startswith(self.prefix)}
            files = [_open_weights(self.require(name)) for name in sorted(needed)]
        sources = {
            name.removeprefix(self.prefix): TensorSource(file, name)
            for file in files
            for name in file.shapes
            if name.startswith(self.prefix)
        }
        return TensorView(path, sources)

    def require(self, *names: object) -> Path:
        """The first of these files that lies beside the settings."""
        for name in names:  # an index or a config must not lead out of its folder
            if not isinstance(name, str) or Path(name).name != name:
                raise CodeclabError(f"{self.source}: {name!r} is not a plain file name; correct it")
        if path := self.find(*names):
            return path
        place = self.source.parent if self.source.is_file() else self.source
        gguf = next(iter(sorted(place.glob("*.gguf"))), None)
        cure = f"name a GGUF file, such as {gguf}" if gguf else "give a model with all its files"
        raise CodeclabError(f"{place}: has no {names[0]}; {cure}")

    def ignore(self, kind: str, names: list[str]) -> None:
        """Settings or tensors that we do not know may belong to a network that we do not run."""
        if names:
            cause = f"{self.source}: has unknown {kind}, which may change its results"
            refuse_if(self.strict, f"{cause} ({', '.join(names)})", "remove them")

    def check_encoder(self) -> None:
        """Call before its encoder makes codes, or is trained or saved."""
        if self.doubt:
            refuse_if(self.strict, f"{self.source}: {self.doubt}", "use the safetensors model")
            self.doubt = None


def open_checkpoint(model: PathLike) -> Checkpoint:
    """An alias wins over a local path (write `./qwen`), and a local path over a hub id."""
    if model == "nano":
        return _from_folder(ASSETS / "nano")
    if isinstance(model, str) and model in _HUB_ALIASES:
        repository, weights, advice = _HUB_ALIASES[model]
        try:
            checkpoint = _from_hub(repository)
            checkpoint.weights = weights
            _ = checkpoint.tensors  # so that a failed download gets the advice too
        except CodeclabError as error:
            raise type(error)(f"{error}; {advice}") from None
        return checkpoint
    path = Path(model).expanduser()
    if os.path.isdir(path):
        inner = (path / name for name in _TTS_SUBFOLDERS)
        return _from_folder(next(filter(Path.is_dir, inner), path))
    if os.path.exists(path):
        return _from_file(path)
    names_a_file = path.suffix.lower() in (".gguf", ".safetensors", ".json", *_PICKLED)
    if isinstance(model, str) and hub.is_repository(model) and not names_a_file:
        return _from_hub(model)
    raise CodeclabError(
        f"{model}: no such model; give {', '.join(_HUB_ALIASES)}, nano, a hub id (owner/name), a "
        "model folder or a weight file"
    )


def lasting_name(model: PathLike) -> str:
    """A name for the same model from any working folder."""
    is_alias = isinstance(model, str) and model in ("nano", *_HUB_ALIASES)
    path = Path(model).expanduser()
    return str(path.absolute() if os.path.exists(path) and not is_alias else model)


def _open_weights(path: Path) -> TensorFile:
    return TorchFile(path) if path.suffix.lower() in _PICKLED else SafetensorsFile(path)


def _from_file(path: Path) -> Checkpoint:
    if path.suffix.lower() == ".gguf" or read_head(path, 4) == b"GGUF":
        file = GgufFile(path)
        checkpoint = Checkpoint(path, file.metadata, lambda *_: None)
        checkpoint.tensors = file
        return checkpoint
    if path.name == CONFIG:
        return _from_folder(path.parent)
    if path.name.lower().endswith((".safetensors", _INDEX, *_PICKLED)):
        return _from_folder(path.parent, path.name)
    if path.suffix.lower() == ".onnx":
        raise CodeclabError(
            f"{path}: ONNX files cannot be read; for S3Tokenizer, save its state dict with "
            "torch.save(s3tokenizer.load_model(NAME).state_dict(), 's3.pt'), and give that"
        )
    raise CodeclabError(f"{path}: not a model; give a model folder, its weights or a .gguf file")


def _from_folder(folder: Path, weights: str | None = None) -> Checkpoint:
    def find(*names: str) -> Path | None:
        return next((folder / name for name in names if (folder / name).is_file()), None)

    if config := find(CONFIG):
        return Checkpoint(config, read_json_object(config), find, weights)
    return Checkpoint(folder / (weights or ""), {}, find, weights)


def _from_hub(repository: str) -> Checkpoint:
    # Each subfolder costs a request, and the aliases' repositories hold a tokenizer at their top.
    is_known = any(repository == known for known, *_ in _HUB_ALIASES.values())
    subfolders = () if is_known else _TTS_SUBFOLDERS
    config = hub.fetch(repository, *(f"{name}/{CONFIG}" for name in subfolders), CONFIG)
    folder = f"{config.parent.name}/" if config and config.parent.name in _TTS_SUBFOLDERS else ""

    def find(*names: str) -> Path | None:
        return hub.fetch(repository, *(folder + name for name in names))

    return Checkpoint(config or Path(repository), read_json_object(config) if config else {}, find)
