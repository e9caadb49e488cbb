"""The model as a safetensors folder for the official code, or as GGUF for the C++ ports."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from codeclab.models.qwen import names, settings
from codeclab.models.qwen.decoder import Decoder
from codeclab.models.qwen.encoder import Encoder
from codeclab.weights.checkpoint import CONFIG, WEIGHTS
from codeclab.weights.table import Entry
from codeclab.weights.writing import FileType, write_gguf, write_safetensors


def _entries(encoder: Encoder, decoder: Decoder) -> list[tuple[Entry, np.ndarray]]:
    table = names.encoder_table(encoder) + names.decoder_table(decoder)
    return [(entry, entry.to_file(np.asarray(entry.variable[...]))) for entry in table]


def _rates(encoder: Encoder) -> dict[str, int]:
    cfg = encoder.cfg
    return {
        "input_sample_rate": cfg.sampling_rate,
        "output_sample_rate": cfg.sampling_rate,
        "decode_upsample_rate": cfg.hop,
        "encode_downsample_rate": cfg.hop,
        "encoder_valid_num_quantizers": cfg.num_quantizers,
    }


def to_folder(encoder: Encoder, decoder: Decoder, folder: Path, kind: FileType) -> None:
    """Codebooks are stored divided, with a usage of 1, and only those in use are kept."""
    tensors = {}
    for entry, tensor in _entries(encoder, decoder):
        tensors[entry.name] = tensor
        if entry.usage:
            tensors[entry.usage] = np.ones(len(tensor), np.float32)
            if entry.name.startswith("encoder."):
                tensors[entry.usage.replace("cluster_usage", "initialized")] = np.ones(
                    1, np.float32
                )
        elif entry.name.startswith("decoder.quantizer."):  # the official class has, but never uses
            unused = np.zeros_like(tensor.swapaxes(0, 1))
            tensors[entry.name.replace("output_proj", "input_proj")] = unused
    exact = {name for name in tensors if ".quantizer." in name}

    cfg = encoder.cfg
    config = {
        "architectures": ["Qwen3TTSTokenizerV2Model"],
        "model_type": settings.MODEL_TYPE,
        **_rates(encoder),
        "encoder_config": dataclasses.asdict(cfg)
        | {
            "_frame_rate": cfg.sampling_rate / cfg.hop,
            "upsample_groups": cfg.hidden_size,
            "vector_quantization_hidden_dimension": cfg.codebook_dim,
        },
        "decoder_config": dataclasses.asdict(decoder.cfg),
    }
    extractor = {
        "feature_extractor_type": "EncodecFeatureExtractor",
        "feature_size": 1,
        "sampling_rate": cfg.sampling_rate,
        "padding_side": "right",
        "padding_value": 0.0,
        "return_attention_mask": True,
    }
    folder.mkdir()
    write_safetensors(folder / WEIGHTS, tensors, kind, exact)
    for name, content in ((CONFIG, config), ("preprocessor_config.json", extractor)):
        (folder / name).write_text(json.dumps(content, indent=2) + "\n")


def to_gguf(encoder: Encoder, decoder: Decoder, path: Path, kind: FileType) -> None:
    tensors = {entry.gguf: tensor for entry, tensor in _entries(encoder, decoder)}
    last = f"tok_dec.dec.{len(decoder.cfg.upsample_rates) + 2}.conv.weight"
    tensors[last] = tensors[last][0]  # the ports drop its one output channel

    ours, theirs = dataclasses.asdict(encoder.cfg), dataclasses.asdict(decoder.cfg)
    del ours["sampling_rate"], ours["max_position_embeddings"]
    ours["vector_quantization_hidden_dim"] = encoder.cfg.codebook_dim
    theirs |= {
        "vector_quantization_hidden_dim": decoder.cfg.codebook_dim,
        "codebook_dim_internal": decoder.cfg.codebook_dim // 2,
    }
    metadata: dict[str, Any] = _rates(encoder)
    metadata |= {f"encoder.{key}": value for key, value in ours.items()}
    metadata |= {f"decoder.{key}": value for key, value in theirs.items()}
    exact = {name for name in tensors if ".vq_" in name}
    name = "Qwen3-TTS-Tokenizer-12Hz"
    write_gguf(path, settings.GGUF_ARCHITECTURE, name, metadata, tensors, kind, exact)
