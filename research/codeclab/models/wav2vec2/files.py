"""A folder or hub repository as transformers saves it."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from codeclab.errors import CodeclabError
from codeclab.layers.linear import Precision
from codeclab.models.wav2vec2 import names
from codeclab.models.wav2vec2.config import Wav2Vec2Config
from codeclab.models.wav2vec2.network import Wav2Vec2
from codeclab.models.wav2vec2.vocabulary import Vocabulary
from codeclab.storage.files import PathLike, read_json_object
from codeclab.weights import table
from codeclab.weights.checkpoint import CONFIG, Checkpoint, open_checkpoint
from codeclab.weights.outline import outline
from codeclab.weights.settings import parse_config

_MODEL_TYPES = ("wav2vec2", "hubert")
_SWITCHES = (
    "do_normalize",
    "conv_bias",
    "feat_extract_norm",
    "feat_proj_layer_norm",
    "do_stable_layer_norm",
)
_FIXED = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "add_adapter": False,
    "auto_map": None,  # names code of the model's own
    "adapter_attn_dim": None,
    "conv_pos_batch_norm": False,
}
# Settings of training, of pretraining's quantizer, and of heads other than CTC.
_UNUSED = re.compile(
    r"dropout|layerdrop|^mask_|^ctc_|codevector|^tdnn_|adapter_(kernel_size|stride|layers)$|"
    r"_token_id$|^(apply_spec_augment|classifier_proj_size|contrastive_logits_temperature|"
    r"diversity_loss_weight|freeze_feat_extract_train|gradient_checkpointing|initializer_range|"
    r"num_feat_extract_layers|num_negatives|output_hidden_size|tokenizer_class|"
    r"use_weighted_layer_sum|xvector_output_dim)$"
)


class Loaded(NamedTuple):
    model: Wav2Vec2
    vocabulary: Vocabulary | None  # if it has a CTC head and a `vocab.json`
    digest: str  # SHA-256 of the weights


def load(where: PathLike, place: table.Place, precision: Precision = "float32") -> Loaded:
    """A wav2vec 2.0 or HuBERT model from a folder or a hub id."""
    checkpoint = open_checkpoint(where)
    checkpoint.strict = False  # what we do not know of these models, transformers ignores too
    source, settings = checkpoint.require(CONFIG), checkpoint.settings
    if settings.get("model_type") not in _MODEL_TYPES:
        raise CodeclabError(
            f"{source}: its model_type is {settings.get('model_type')!r}; give a wav2vec2 or "
            "hubert model, or in Python a function that transcribes"
        )
    cfg = parse_settings(settings | _preprocessing(checkpoint), checkpoint)
    tensors = names.with_present_names(checkpoint.tensors)
    cfg = dataclasses.replace(cfg, ctc_head=f"{names.HEAD}.weight" in tensors.shapes)
    model = outline(lambda rngs: Wav2Vec2(cfg, precision=precision, rngs=rngs))
    entries = names.table(model, names.prefix_of(tensors.shapes))
    checkpoint.ignore("tensors", table.check(entries, tensors, names.is_unused))
    vocabulary = _vocabulary(checkpoint, cfg) if cfg.ctc_head else None
    return Loaded(model, vocabulary, table.combine(table.fill(entries, tensors, place).values()))


def _preprocessing(checkpoint: Checkpoint) -> dict[str, Any]:
    """Since release 5, a saved processor keeps these inside a file of its own."""
    stored = read_json_object(
        checkpoint.require("preprocessor_config.json", "processor_config.json")
    )
    stored = stored.get("feature_extractor", stored)
    return {name: stored[name] for name in ("do_normalize", "sampling_rate") if name in stored}


def parse_settings(settings: Mapping[str, Any], checkpoint: Checkpoint) -> Wav2Vec2Config:
    """The config in `settings`, which are all or part of the checkpoint's."""
    source, sizes = checkpoint.source, dict(settings)
    switches = {name: sizes.pop(name) for name in _SWITCHES if name in sizes}
    unused = list(filter(_UNUSED.search, sizes))
    cfg = parse_config(Wav2Vec2Config, sizes, checkpoint, fixed=_FIXED, unused=unused)
    try:
        for name, value in switches.items():
            if type(value) is not type(getattr(cfg, name)):
                raise ValueError(f"{name} is {value!r}, unlike its default of {getattr(cfg, name)}")
        return dataclasses.replace(cfg, **switches)
    except ValueError as error:
        raise CodeclabError(f"{source}: {error}; correct it or restore the original") from None


def _vocabulary(checkpoint: Checkpoint, cfg: Wav2Vec2Config) -> Vocabulary | None:
    path, blank = checkpoint.find("vocab.json"), checkpoint.settings.get("pad_token_id", 0)
    if path is None:
        return None
    spellings = [""] * cfg.vocab_size
    for token, index in read_json_object(path).items():
        if not isinstance(index, int):
            raise CodeclabError(f"{path}: {token!r} has no number; give one language's vocabulary")
        is_mark = index == blank or re.fullmatch(r"<.+>|\[.+\]", token)
        if 0 <= index < cfg.vocab_size and not is_mark:
            spellings[index] = " " if token == "|" else token
    return Vocabulary(tuple(spellings))
