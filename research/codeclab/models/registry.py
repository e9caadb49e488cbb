"""Which model a checkpoint holds, and loading it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flax import nnx

from codeclab.errors import CodeclabError, warn
from codeclab.layers.linear import Precision
from codeclab.models.dac import names as dac_names
from codeclab.models.dac import network as dac
from codeclab.models.nano import names as nano_names
from codeclab.models.nano import network as nano
from codeclab.models.qwen import export as qwen_export
from codeclab.models.qwen import names as qwen_names
from codeclab.models.qwen import settings as qwen_settings
from codeclab.models.qwen.decoder import Decoder as QwenDecoder
from codeclab.models.qwen.encoder import Encoder as QwenEncoder
from codeclab.weights import table
from codeclab.weights.checkpoint import Checkpoint
from codeclab.weights.table import Entry, Place
from codeclab.weights.writing import FileType


@dataclasses.dataclass(frozen=True)
class Part:
    """A module that is loaded as a whole, such as an encoder."""

    config: Callable[[Checkpoint], Any]
    module: Callable[..., Any]
    table: Callable[[Any], list[Entry]]
    spare: Callable[[str], bool]  # whether a tensor is one that this part is known not to use

    def outline(self, checkpoint: Checkpoint, **options: Any) -> Any:
        """The module with shapes for weights, once the checkpoint is known to fit it."""
        cfg = self.config(checkpoint)
        module = nnx.eval_shape(lambda: self.module(cfg, **options, rngs=nnx.Rngs(0)))
        table.check(self.table(module), checkpoint.tensors, self.spare)
        return module

    def load(self, checkpoint: Checkpoint, place: Place, **options: Any) -> tuple[Any, str]:
        """The module, and the digest of its weights."""
        module = self.outline(checkpoint, **options)
        return module, table.fill(self.table(module), checkpoint.tensors, place)


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    architectures: tuple[str, ...]
    encoder: Part
    decoder: Part
    causal: bool  # so it has a window, and can stream
    to_folder: Callable[[Any, Any, Path, FileType], None] | None = None
    has_reference: bool = True  # another program's float32 codes, which ours must match

    def load_encoder(
        self, checkpoint: Checkpoint, place: Place, window: int | None, precision: Precision
    ) -> tuple[Any, str]:
        if window and not self.causal:
            raise CodeclabError(f"window: {self.name} has no attention; leave the window out")
        options = {"window": window} if self.causal else {}
        module, digest = self.encoder.load(checkpoint, place, precision=precision, **options)
        types = table.stored_types(self.encoder.table(module), checkpoint.tensors)
        rounded = [name for name in types if name not in ("F32", "F64")]
        if rounded and self.has_reference:
            warn(
                f"{checkpoint.tensors.path}: weights stored as {', '.join(rounded)} give partly "
                "different codes from the float32 model; use that one for the reference's codes"
            )
        return module, digest


QWEN = Family(
    "qwen3-tts-12hz",
    (qwen_settings.MODEL_TYPE, qwen_settings.GGUF_ARCHITECTURE),
    Part(
        qwen_settings.encoder_config,
        QwenEncoder,
        qwen_names.encoder_table,
        qwen_names.spare_for_encoder,
    ),
    Part(
        qwen_settings.decoder_config,
        QwenDecoder,
        qwen_names.decoder_table,
        qwen_names.spare_for_decoder,
    ),
    causal=True,
    to_folder=qwen_export.to_folder,
)
DAC = Family(
    "dac",
    (dac_names.MODEL_TYPE,),
    Part(dac_names.config, dac.Encoder, dac_names.encoder_table, dac_names.spare_for_encoder),
    Part(dac_names.config, dac.Decoder, dac_names.decoder_table, dac_names.spare_for_decoder),
    causal=False,
)
NANO = Family(
    "nano",
    (nano_names.MODEL_TYPE,),
    Part(nano_names.config, nano.Encoder, nano_names.table, nano_names.spare_for_encoder),
    Part(nano_names.config, nano.Decoder, nano_names.table, nano_names.spare_for_decoder),
    causal=True,
    to_folder=nano_names.to_folder,
    has_reference=False,
)
FAMILIES = QWEN, DAC, NANO


def family_of(checkpoint: Checkpoint) -> Family:
    for family in FAMILIES:
        if checkpoint.architecture in family.architectures:
            return family
    known = ", ".join(name for family in FAMILIES for name in family.architectures)
    raise CodeclabError(
        f"{checkpoint.source}: the architecture is {checkpoint.architecture!r}; give a speech "
        f"tokenizer, one of {known}"
    )
