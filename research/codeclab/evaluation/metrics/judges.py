"""Networks that run in transformers: Whisper, and x-vector models. They use a GPU if torch has one.

No other file of `evaluation` loads torch or transformers.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from codeclab.errors import CodeclabError, one_line
from codeclab.evaluation import optional
from codeclab.evaluation.cache import digest
from codeclab.evaluation.metrics.base import UnscorableError
from codeclab.storage import hub
from codeclab.storage.files import PathLike, read_json_object

_SHORTEST_SECONDS = 0.5  # an x-vector's statistics need a few frames after its convolutions


def model_type(model: PathLike) -> str | None:
    """What the `config.json` of a folder or a hub id calls its model, if it has that file."""
    config: Path | None = Path(model).expanduser() / "config.json"
    if not os.path.isdir(os.path.expanduser(model)) and hub.is_repository(os.fspath(model)):
        config = hub.fetch(os.fspath(model), "config.json")
    return read_json_object(config).get("model_type") if config and config.is_file() else None


class _Judge:
    """A model in float32, with what prepares its input and a digest of both."""

    def __init__(self, model: PathLike, model_class: str, processor_class: str) -> None:
        self._torch = optional.require("torch")
        transformers = optional.require("transformers")
        self.name = os.fspath(model)
        if model_type(model) is None:
            raise CodeclabError(f"{model}: no such model; give a hub id or a model's folder")
        place, revision = os.path.expanduser(model), None
        if not os.path.isdir(place):
            place, _, revision = place.partition("@")
        options = {"revision": revision or "main"}
        try:
            self._processor = getattr(transformers, processor_class).from_pretrained(
                place, **options
            )
            self._model, found = getattr(transformers, model_class).from_pretrained(
                place, dtype=self._torch.float32, output_loading_info=True, **options
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise CodeclabError(
                f"{model}: {model_class} cannot load it ({one_line(error):.200}); give another"
            ) from None
        # transformers fills a missing tensor with random numbers. This one serves only training.
        if missing := [name for name in found["missing_keys"] if "masked_spec_embed" not in name]:
            raise CodeclabError(
                f"{model}: has no tensor {min(missing)}; give a model trained for this task"
            )
        weights = [x.numpy() for n, x in self._model.state_dict().items() if "masked_spec" not in n]
        settings = self._model.config.to_json_string(), repr(self._processor)
        self.digest = digest(weights, settings, transformers.__version__)
        self._model.to("cuda" if self._torch.cuda.is_available() else "cpu")

    def _inputs(self, wave: np.ndarray, rate: int, **options: object) -> Any:
        inputs = self._processor(wave, sampling_rate=rate, return_tensors="pt", **options)
        return inputs.to(self._model.device)


class Whisper(_Judge):
    """Transcribes one clip at a time at 16 kHz, by greedy search."""

    def __init__(self, model: PathLike, language: str | None) -> None:
        super().__init__(model, "WhisperForConditionalGeneration", "WhisperProcessor")
        known = optional.require("transformers.models.whisper.tokenization_whisper")
        self.language = known.TO_LANGUAGE_CODE.get(str(language).lower(), str(language).lower())
        self._prompt = {"language": self.language, "task": "transcribe"}
        config = self._model.generation_config
        if not getattr(config, "is_multilingual", True) and self.language in ("none", "en"):
            self.language, self._prompt = "en", {}
        elif f"<|{self.language}|>" not in getattr(config, "lang_to_id", {}):
            # A guess for each clip would change with the system, and so would the normaliser.
            cause = f"does not know the language {language!r}" if language else "has many languages"
            raise CodeclabError(
                f"{model}: {cause}; name the language of the speech, as in --language en"
            )
        self.digest = digest(self.digest, self.language, config.to_json_string())

    def __call__(self, wave: np.ndarray, rate: int) -> str:
        is_long = len(wave) > self._processor.feature_extractor.n_samples  # 30 s
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        inputs = self._inputs(wave, rate, return_attention_mask=True, **whole)
        tokens = self._model.generate(**inputs, **self._prompt, return_timestamps=is_long)
        return self._processor.batch_decode(tokens, skip_special_tokens=True)[0]

    def normalise(self, text: str) -> str:
        tokenizer = self._processor.tokenizer
        return (tokenizer.normalize if self.language == "en" else tokenizer.basic_normalize)(text)


class XVector(_Judge):
    """Gives a clip's speaker embedding."""

    def __init__(self, model: PathLike) -> None:
        super().__init__(model, "AutoModelForAudioXVector", "AutoFeatureExtractor")
        self.sample_rate = self._processor.sampling_rate

    def __call__(self, wave: np.ndarray, rate: int) -> np.ndarray:
        if len(wave) < _SHORTEST_SECONDS * rate:
            raise UnscorableError("the clip is too short")
        with self._torch.inference_mode():
            inputs = self._inputs(wave, rate, return_attention_mask=False)
            return self._model(**inputs).embeddings[0].cpu().numpy()
