"""The networks that score audio in transformers: Whisper, and x-vector models.

They run in exact float32, whatever the caller has set in torch. No other file of `evaluation`
loads torch or transformers.
"""

import contextlib
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from codeclab.errors import CodeclabError, one_line
from codeclab.evaluation import optional
from codeclab.evaluation.cache import digest
from codeclab.evaluation.metrics.base import UnscorableError
from codeclab.runtime import out_of_memory, torch_devices
from codeclab.storage import hub
from codeclab.storage.files import PathLike, read_json_object

if TYPE_CHECKING:
    from codeclab.runtime.mesh import MeshLike

_ASIDE = re.compile(r"<[^>]*>|\[[^\]]*\]|\([^)]+\)")
_SHORTEST_SECONDS = 0.5  # an x-vector's statistics need a few frames after its convolutions


def model_type(model: PathLike) -> str | None:
    """What the `config.json` of a folder or a hub id calls its model, if it has that file."""
    config: Path | None = Path(model).expanduser() / "config.json"
    if not os.path.isdir(os.path.expanduser(model)) and hub.is_repository(os.fspath(model)):
        config = hub.fetch(os.fspath(model), "config.json")
    return read_json_object(config).get("model_type") if config and config.is_file() else None


class _Judge:
    """A model of transformers on its device, with its processor and a digest of both."""

    def __init__(
        self, model: PathLike, model_class: str, processor_class: str, mesh: "MeshLike"
    ) -> None:
        torch = optional.require("torch")
        transformers = optional.require("transformers")
        self.name = os.fspath(model)
        if model_type(model) is None:
            raise CodeclabError(f"{model}: no such model; give a hub id or a model's folder")
        self._device = torch_devices.choose_device(mesh, self.name, follows_mesh=True)
        place, revision = os.path.expanduser(model), None
        if not os.path.isdir(place):
            place, _, revision = place.partition("@")
        options = {"revision": revision or "main"}
        try:
            self._processor = getattr(transformers, processor_class).from_pretrained(
                place, **options
            )
            self._model, found = getattr(transformers, model_class).from_pretrained(
                place, dtype=torch.float32, output_loading_info=True, **options
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise CodeclabError(
                f"{model}: {model_class} cannot load it ({one_line(error):.200}); give another"
            ) from None
        # transformers fills a missing tensor with random numbers. Only training uses this one.
        if missing := [name for name in found["missing_keys"] if "masked_spec_embed" not in name]:
            raise CodeclabError(
                f"{model}: has no tensor {min(missing)}; give a model trained for this task"
            )
        tensors = self._model.state_dict()
        weights = [x.cpu().numpy() for name, x in tensors.items() if "masked_spec" not in name]
        settings = self._model.config.to_json_string(), repr(self._processor)
        self.digest = digest(weights, settings, transformers.__version__)
        with out_of_memory.explained(self.name, "while loading", "choose another device"):
            self._model.to(self._device)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        cure = "choose another device, or give shorter clips"
        with (
            out_of_memory.explained(self.name, f"on {self._device}", cure),
            torch_devices.exact_float32(),
        ):
            yield

    def _inputs(self, wave: np.ndarray, rate: int, **options: object) -> Any:
        inputs = self._processor(wave, sampling_rate=rate, return_tensors="pt", **options)
        return inputs.to(self._device)


class Whisper(_Judge):
    """Transcribes one clip at a time at 16 kHz, by greedy search."""

    def __init__(self, model: PathLike, language: str | None, mesh: "MeshLike") -> None:
        super().__init__(model, "WhisperForConditionalGeneration", "WhisperProcessor", mesh)
        known = optional.require("transformers.models.whisper.tokenization_whisper")
        self.language = known.TO_LANGUAGE_CODE.get(str(language).lower(), str(language).lower())
        self._prompt = {"language": self.language, "task": "transcribe"}
        config = self._model.generation_config
        if not getattr(config, "is_multilingual", True) and self.language in ("none", "en"):
            self.language, self._prompt = "en", {}
        elif f"<|{self.language}|>" not in getattr(config, "lang_to_id", {}):
            # Whisper's own guess of the language could differ between the systems' audio.
            cause = f"does not know the language {language!r}" if language else "has many languages"
            raise CodeclabError(
                f"{model}: {cause}; name the language of the speech, as in --language en"
            )
        self.digest = digest(self.digest, self.language, config.to_json_string())

    def __call__(self, wave: np.ndarray, rate: int) -> str:
        is_long = len(wave) > self._processor.feature_extractor.n_samples  # 30 s
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        with self._running():
            inputs = self._inputs(wave, rate, return_attention_mask=True, **whole)
            tokens = self._model.generate(**inputs, **self._prompt, return_timestamps=is_long)
        return self._processor.batch_decode(tokens, skip_special_tokens=True)[0]

    def normalise(self, text: str) -> str:
        if self.language == "en":
            return self._processor.tokenizer.normalize(text)
        return normalise_any_script(text)


def normalise_any_script(text: str) -> str:
    """Lower case, without asides in brackets, and with spaces for punctuation and symbols.

    Whisper's normaliser for languages other than English does the same, but it also puts spaces
    for combining marks. That breaks up the words of Hindi, Tamil, Thai and many other scripts.
    """
    text = unicodedata.normalize("NFKC", _ASIDE.sub("", text)).lower()
    text = text.replace("i\u0307", "i")  # Turkish's dotted capital I, in lower case
    kept = [" "]
    for character in text:
        kind = unicodedata.category(character)[0]
        is_stray_mark = kind == "M" and kept[-1].isspace()  # such as an emoji's selector
        kept.append(" " if kind in "PS" or is_stray_mark else character)
    return " ".join("".join(kept).split())


class XVector(_Judge):
    """Gives a clip's speaker embedding."""

    def __init__(self, model: PathLike, mesh: "MeshLike") -> None:
        super().__init__(model, "AutoModelForAudioXVector", "AutoFeatureExtractor", mesh)
        self.sample_rate = self._processor.sampling_rate

    def __call__(self, wave: np.ndarray, rate: int) -> np.ndarray:
        if len(wave) < _SHORTEST_SECONDS * rate:
            raise UnscorableError("the clip is too short")
        with self._running():
            inputs = self._inputs(wave, rate, return_attention_mask=False)
            return self._model(**inputs).embeddings[0].cpu().numpy()
