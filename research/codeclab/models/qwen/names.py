"""Where each variable lies in a safetensors file and in a GGUF file."""

import re
from collections.abc import Iterator
from operator import attrgetter

from codeclab.layers.rvq import ResidualQuantizer
from codeclab.layers.transformer import Block
from codeclab.models.qwen.encoder import Encoder, Seanet
from codeclab.weights.table import Entry, weight_and_bias

_NOT_FOR_ENCODING = re.compile(r"(decoder|tok_dec)\.|.*\.codebook(\.\w+)?$")


def spare_for_encoder(name: str) -> bool:
    """The decoder's tensors, the codebooks past those in use, and their training flags."""
    return _NOT_FOR_ENCODING.match(name) is not None


def encoder_table(model: Encoder) -> list[Entry]:
    """The order is part of the weights' digest, so it must not change."""
    table = list(_seanet(model.seanet))
    for i, block in enumerate(model.transformer.layers):
        table += _block(block, f"encoder.encoder_transformer.layers.{i}", f"tok_enc.blk.{i}")
    table += weight_and_bias(model.downsample, "encoder.downsample.conv", "tok_enc.downsample")
    for group in ("semantic", "acoustic"):
        name = f"encoder.quantizer.{group}_residual_vector_quantizer"
        table += _quantizer(getattr(model.quantizer, group), name, f"tok_enc.vq_{group}")
    return table


def _seanet(seanet: Seanet) -> Iterator[Entry]:
    # Upstream numbers its layers in one list, in which each ELU takes a place too.
    name, index = "encoder.encoder.layers", 0
    yield from weight_and_bias(seanet.first, f"{name}.0.conv", "tok_enc.conv.0")
    for stage in seanet.stages:
        for unit in stage.units:
            index += 1
            for place, conv in ((1, unit.conv1), (3, unit.conv2)):
                yield from weight_and_bias(
                    conv, f"{name}.{index}.block.{place}.conv", f"tok_enc.res.{index}.blk.{place}"
                )
        index += 2
        yield from weight_and_bias(stage.down, f"{name}.{index}.conv", f"tok_enc.conv.{index}")
    index += 2
    yield from weight_and_bias(seanet.last, f"{name}.{index}.conv", f"tok_enc.conv.{index}")


def _block(block: Block, name: str, gguf: str) -> Iterator[Entry]:
    layers = {
        "input_layernorm": "attn_norm",
        "self_attn.q_proj": "attn_q",
        "self_attn.k_proj": "attn_k",
        "self_attn.v_proj": "attn_v",
        "self_attn.o_proj": "attn_output",
        "post_attention_layernorm": "ffn_norm",
        "mlp.fc1": "ffn_up",
        "mlp.fc2": "ffn_down",
    }
    for path, short in layers.items():
        yield from weight_and_bias(attrgetter(path)(block), f"{name}.{path}", f"{gguf}.{short}")
    for path, short in (("self_attn_layer_scale", "attn_scale"), ("mlp_layer_scale", "ffn_scale")):
        yield Entry(getattr(block, path), f"{name}.{path}.scale", f"{gguf}.{short}")


def _quantizer(quantizer: ResidualQuantizer, name: str, gguf: str) -> Iterator[Entry]:
    for path in ("input_proj", "output_proj"):
        layer = getattr(quantizer, path)
        yield from weight_and_bias(layer, f"{name}.{path}", f"{gguf}.{path}", unit_axes=(2,))
    for i, codebook in enumerate(quantizer.codebooks):
        stem = f"{name}.layers.{i}.codebook"
        yield Entry(
            codebook, f"{stem}.embed_sum", f"{gguf}.{i}.codebook", usage=f"{stem}.cluster_usage"
        )
