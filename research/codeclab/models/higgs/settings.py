"""Higgs's config to and from transformers' `config.json` and `preprocessor_config.json`."""

import dataclasses
import math
from typing import Any

from codeclab.errors import CodeclabError, refuse_if
from codeclab.models.higgs.config import AcousticConfig, HiggsConfig
from codeclab.models.wav2vec2.files import parse_settings
from codeclab.storage.files import read_json_object
from codeclab.weights.checkpoint import Checkpoint
from codeclab.weights.settings import MOST_LAYERS, parse_config

MODEL_TYPE = "higgs_audio_v2_tokenizer"
ACOUSTIC, SEMANTIC = "acoustic_model_config", "semantic_model_config"
IDENTITY = "codeclab_identity"  # in a folder that we wrote; see `identity.py`
PREPROCESSOR_FILE = "preprocessor_config.json"
PREPROCESSOR = {
    "feature_extractor_type": "DacFeatureExtractor",
    "feature_size": 1,
    "hop_length": HiggsConfig.hop,
    "padding_side": "right",
    "padding_value": 0.0,
    "return_attention_mask": True,
    "sampling_rate": HiggsConfig.sampling_rate,
}
_FIXED = {
    "block_dilations": [1, 1],
    "channel_ratios": [1, 1],
    "downsample_factor": 320,
    "kernel_size": 3,
    "sample_rate": HiggsConfig.sampling_rate,
    "semantic_sample_rate": 16000,
    "strides": [1, 1],
    "unit_kernel_size": 3,
}
# The nested config describes a whole DAC, of which Higgs takes neither quantizer nor rate.
_UNUSED_OF_DAC = (
    "codebook_dim",
    "codebook_loss_weight",
    "codebook_size",
    "commitment_loss_weight",
    "hop_length",
    "n_codebooks",
    "quantizer_dropout",
    "sampling_rate",
)


@dataclasses.dataclass(frozen=True)
class _Codebooks:
    """With the defaults of transformers' class, which are not those of the published model."""

    codebook_size: int = 1024
    codebook_dim: int = 64
    target_bandwidths: tuple[float, ...] = (0.5, 1.0, 1.5, 2.0, 4.0)  # kbit/s


def _codebook_bitrate(size: int) -> int:
    return HiggsConfig.sampling_rate // HiggsConfig.hop * max(math.ceil(math.log2(size)), 1)


def read_config(checkpoint: Checkpoint) -> HiggsConfig:
    unused = ACOUSTIC, SEMANTIC, IDENTITY, "initializer_range"
    books = parse_config(_Codebooks, checkpoint.settings, checkpoint, fixed=_FIXED, unused=unused)
    dac, hubert = _nested(checkpoint, ACOUSTIC, "dac"), _nested(checkpoint, SEMANTIC, "hubert")
    acoustic = parse_config(AcousticConfig, dac, checkpoint, unused=_UNUSED_OF_DAC)
    semantic = parse_settings(hubert | {"do_normalize": False}, checkpoint)
    count = 1000 * books.target_bandwidths[-1] // _codebook_bitrate(books.codebook_size)
    try:
        if not 1 <= count <= MOST_LAYERS:
            raise ValueError(f"target_bandwidths ends in a rate of {count:g} codebooks")
        semantic = dataclasses.replace(semantic, ctc_head=False)
        return HiggsConfig(acoustic, semantic, int(count), books.codebook_size, books.codebook_dim)
    except ValueError as error:
        raise CodeclabError(
            f"{checkpoint.source}: {error}; correct it or restore the original"
        ) from None


def _nested(checkpoint: Checkpoint, key: str, model_type: str) -> dict[str, Any]:
    settings = checkpoint.settings.get(key)
    if not isinstance(settings, dict) or settings.get("model_type", model_type) != model_type:
        raise CodeclabError(
            f"{checkpoint.source}: {key} is not the config of a {model_type} model; give Higgs in "
            "transformers' layout, as eustlb/higgs-audio-v2-tokenizer has it"
        )
    return settings


def read_preprocessor(checkpoint: Checkpoint) -> dict[str, Any]:
    """The feature extractor's settings. We always pad a clip with zeros to whole frames."""
    path = checkpoint.find(PREPROCESSOR_FILE, "processor_config.json")
    stored = read_json_object(path) if path else {}
    stored = stored.get("feature_extractor", stored)
    stored.pop("processor_class", None)
    for key in ("hop_length", "padding_side", "padding_value", "sampling_rate"):
        if stored.get(key, PREPROCESSOR[key]) != PREPROCESSOR[key]:
            cause = (
                f"{path}: {key} is {stored[key]!r}, but only {PREPROCESSOR[key]!r} is implemented"
            )
            refuse_if(checkpoint.strict, cause, "correct it")
    return PREPROCESSOR | stored


def to_settings(cfg: HiggsConfig) -> dict[str, object]:
    """The content of `config.json`."""
    hubert = dataclasses.asdict(cfg.semantic)
    for ours in ("ctc_head", "do_normalize", "sampling_rate"):
        del hubert[ours]
    kbits = (
        k * _codebook_bitrate(cfg.codebook_size) / 1000 for k in range(1, cfg.num_quantizers + 1)
    )
    return _FIXED | {
        "architectures": ["HiggsAudioV2TokenizerModel"],
        "model_type": MODEL_TYPE,
        ACOUSTIC: {"model_type": "dac", **dataclasses.asdict(cfg.acoustic)},
        SEMANTIC: {"model_type": "hubert", "mask_time_prob": 0.0, **hubert},
        "codebook_size": cfg.codebook_size,
        "codebook_dim": cfg.codebook_dim,
        # Rounded up to exact binary fractions, since readers divide them and round down.
        "target_bandwidths": [math.ceil(64 * rate) / 64 for rate in kbits],
    }
