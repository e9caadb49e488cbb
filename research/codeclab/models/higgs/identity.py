"""What Higgs's codes record of their model.

Codes that were made through transformers record a digest of all the checkpoint's tensors, the
decoder's and the unused ones included. The same checkpoint must give the same record here, so an
encoder keeps it as its `identity`, which holds until the encoder's own weights change.

A folder that we write stores that identity. So codes still match a copy that lacks the unused
tensors or has a tuned decoder, as they do with every other model.
"""

import dataclasses
import json
from collections.abc import Mapping

from codeclab.errors import CodeclabError
from codeclab.models.higgs.network import Encoder, Identity
from codeclab.models.higgs.settings import IDENTITY, SEMANTIC, read_preprocessor
from codeclab.weights import table, transformers_record
from codeclab.weights.checkpoint import Checkpoint

_MASK_VECTOR = "semantic_model.masked_spec_embed"


def attach(encoder: Encoder, checkpoint: Checkpoint, hashes: Mapping[str, bytes]) -> None:
    """Give a loaded encoder its identity. `hashes` are those of its tensors, by name."""
    preprocessor = read_preprocessor(checkpoint)
    if IDENTITY in checkpoint.settings:
        encoder.identity = _stored(checkpoint)
        return
    others = checkpoint.tensors.shapes.keys() - hashes.keys()
    hubert = checkpoint.settings[SEMANTIC]
    if not (hubert.get("mask_time_prob") or hubert.get("mask_feature_prob")):
        others -= {_MASK_VECTOR}  # transformers' model then has no such tensor
    every_hash = [*hashes.values(), *table.hash_stored(others, checkpoint.tensors)]
    encoder.identity = Identity(
        table.combine(hashes.values()),
        transformers_record.weights_digest(every_hash),
        transformers_record.config(preprocessor | checkpoint.settings),
    )


def _stored(checkpoint: Checkpoint) -> Identity | None:
    if (stored := checkpoint.settings[IDENTITY]) is None:
        return None
    try:
        identity = Identity(**stored)
        if all(isinstance(x, str) for x in identity) and isinstance(
            json.loads(identity.config), dict
        ):
            return identity
    except (TypeError, ValueError):
        pass
    raise CodeclabError(f"{checkpoint.source}: {IDENTITY} is damaged; restore the original")


def to_settings(encoder: Encoder) -> dict[str, object]:
    """What a folder's `config.json` gains."""
    return {IDENTITY: encoder.identity and encoder.identity._asdict()}


def record(encoder: Encoder, digest: str) -> tuple[str, str]:
    """The weights and the config of its codes' provenance. `digest` is of its present weights."""
    if encoder.identity and encoder.identity.encoder == digest:
        return encoder.identity.weights, encoder.identity.config
    fields = dataclasses.asdict(encoder.cfg)
    for branch in ("acoustic", "semantic"):  # flat, since provenances compare field by field
        fields |= {f"{branch}.{name}": value for name, value in fields.pop(branch).items()}
    return digest, json.dumps(fields, sort_keys=True)
