"""Where each variable lies in a safetensors file and in a GGUF file."""

import re
from collections.abc import Iterator
from operator import attrgetter

from flax import nnx

from codeclab.layers.rvq import ResidualQuantizer
from codeclab.layers.transformer import Block
from codeclab.models.qwen.decoder import Decoder, Vocoder
from codeclab.models.qwen.encoder import Encoder, Seanet
from codeclab.weights.table import Entry, weight_and_bias

_NOT_FOR_ENCODING = re.compile(r"(decoder|tok_dec)\.|.*\.codebook(\.\w+)?$")
_NOT_FOR_DECODING = re.compile(r"(encoder|tok_enc)\.|.*(rvq|vq)_(first|rest)\.input_proj")
_MLP = {"mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down"}
_GATED_MLP = {"mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down"}


def spare_for_encoder(name: str) -> bool:
    """The decoder's tensors, the codebooks past those in use, and their training flags."""
    return _NOT_FOR_ENCODING.match(name) is not None


def encoder_table(model: Encoder) -> list[Entry]:
    """The order is part of the weights' digest, so it must not change."""
    table = list(_seanet(model.seanet))
    for i, block in enumerate(model.transformer.layers):
        table += _block(block, f"encoder.encoder_transformer.layers.{i}", f"tok_enc.blk.{i}", _MLP)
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


def _block(block: Block, name: str, gguf: str, mlp: dict[str, str]) -> Iterator[Entry]:
    layers = {
        "input_layernorm": "attn_norm",
        "self_attn.q_proj": "attn_q",
        "self_attn.k_proj": "attn_k",
        "self_attn.v_proj": "attn_v",
        "self_attn.o_proj": "attn_output",
        "post_attention_layernorm": "ffn_norm",
    } | mlp
    for path, short in layers.items():
        yield from weight_and_bias(attrgetter(path)(block), f"{name}.{path}", f"{gguf}.{short}")
    for path, short in (("self_attn_layer_scale", "attn_scale"), ("mlp_layer_scale", "ffn_scale")):
        yield Entry(getattr(block, path), f"{name}.{path}.scale", f"{gguf}.{short}")


def _quantizer(quantizer: ResidualQuantizer, name: str, gguf: str) -> Iterator[Entry]:
    for path in ("input_proj", "output_proj"):
        layer = getattr(quantizer, path)
        yield from weight_and_bias(layer, f"{name}.{path}", f"{gguf}.{path}", pointwise=True)
    for i, codebook in enumerate(quantizer.codebooks):
        stem = f"{name}.layers.{i}.codebook"
        yield Entry(
            codebook, f"{stem}.embed_sum", f"{gguf}.{i}.codebook", usage=f"{stem}.cluster_usage"
        )


def spare_for_decoder(name: str) -> bool:
    return _NOT_FOR_DECODING.match(name) is not None


def decoder_table(model: Decoder) -> list[Entry]:
    table = []
    for group, quantizer in (("first", model.semantic), ("rest", model.acoustic)):
        name, gguf = f"decoder.quantizer.rvq_{group}", f"tok_dec.vq_{group}"
        table += weight_and_bias(
            quantizer.output_proj, f"{name}.output_proj", f"{gguf}.output_proj", pointwise=True
        )
        for i, codebook in enumerate(quantizer.codebooks):
            stem = f"{name}.vq.layers.{i}._codebook"
            usage = f"{stem}.cluster_usage"
            table.append(
                Entry(codebook, f"{stem}.embedding_sum", f"{gguf}.{i}.codebook", usage=usage)
            )
    table += weight_and_bias(model.pre_conv, "decoder.pre_conv.conv", "tok_dec.pre_conv")
    name, gguf = "decoder.pre_transformer", "tok_dec.pre_tfm"
    for path in ("input_proj", "norm", "output_proj"):
        table += weight_and_bias(getattr(model, path), f"{name}.{path}", f"{gguf}.{path}")
    for i, block in enumerate(model.transformer.layers):
        table += _block(block, f"{name}.layers.{i}", f"{gguf}.blk.{i}", _GATED_MLP)
    return table + list(_vocoder(model.vocoder))


def _vocoder(vocoder: Vocoder) -> Iterator[Entry]:
    for i, (up, mixer) in enumerate(zip(vocoder.ups, vocoder.mixers, strict=True)):
        name, gguf = f"decoder.upsample.{i}", f"tok_dec.upsample.{i}"
        yield from weight_and_bias(up, f"{name}.0.conv", f"{gguf}.conv")
        yield from weight_and_bias(mixer.dwconv, f"{name}.1.dwconv.conv", f"{gguf}.dwconv")
        for path in ("norm", "pwconv1", "pwconv2"):
            yield from weight_and_bias(getattr(mixer, path), f"{name}.1.{path}", f"{gguf}.{path}")
        yield Entry(mixer.gamma, f"{name}.1.gamma", f"{gguf}.gamma")

    yield from weight_and_bias(vocoder.first, "decoder.decoder.0.conv", "tok_dec.dec.0.conv")
    for i, block in enumerate(vocoder.blocks, 1):
        name, gguf = f"decoder.decoder.{i}.block", f"tok_dec.dec.{i}"
        yield from _snake(block.snake, f"{name}.0", f"{gguf}.snake")
        yield from weight_and_bias(block.up, f"{name}.1.conv", f"{gguf}.conv_t")
        for j, unit in enumerate(block.stack.units):
            here, short = f"{name}.{j + 2}", f"{gguf}.res.{j}"
            for k, snake, conv in ((1, unit.snake1, unit.conv1), (2, unit.snake2, unit.conv2)):
                yield from _snake(snake, f"{here}.act{k}", f"{short}.act{k}")
                yield from weight_and_bias(conv, f"{here}.conv{k}.conv", f"{short}.conv{k}")
    i = len(vocoder.blocks) + 1
    yield from _snake(vocoder.snake, f"decoder.decoder.{i}", f"tok_dec.dec.{i}.snake")
    yield from weight_and_bias(
        vocoder.last, f"decoder.decoder.{i + 1}.conv", f"tok_dec.dec.{i + 1}.conv"
    )


def _snake(snake: nnx.Module, name: str, gguf: str) -> Iterator[Entry]:
    for path in ("alpha", "beta"):
        yield Entry(getattr(snake, path), f"{name}.{path}", f"{gguf}.{path}")
