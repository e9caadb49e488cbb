"""The models that codeclab knows: the built-in ones, and those that users register."""

import dataclasses
import functools
import re
from collections.abc import Callable

from flax import nnx

from codeclab.cluster.context import repeat_on_workers
from codeclab.errors import CodeclabError
from codeclab.layers.linear import Precision
from codeclab.models.base import Decoder, Encoder
from codeclab.models.dac.names import DAC
from codeclab.models.family import Family
from codeclab.models.higgs.names import HIGGS
from codeclab.models.mimi.names import MIMI
from codeclab.models.nano.names import NANO
from codeclab.models.nano.variant import NANO_VARIANT
from codeclab.models.native import native_family
from codeclab.models.plugins import import_entry_point
from codeclab.models.qwen.config import QwenConfig
from codeclab.models.qwen.family import QWEN
from codeclab.models.s3.names import S3
from codeclab.models.snac.names import SNAC
from codeclab.storage.files import PathLike
from codeclab.weights.checkpoint import CONFIG, Checkpoint, open_checkpoint

BUILT_IN = QWEN, MIMI, DAC, NANO, NANO_VARIANT, SNAC, S3, HIGGS
_registered: dict[str, Family] = {}


class UnknownModelError(CodeclabError):
    """No Flax model reads `checkpoint`, though another library may."""

    checkpoint: Checkpoint


def register(
    name: str,
    config: type,
    encoder: Callable[..., Encoder],
    decoder: Callable[..., Decoder] | None = None,
) -> None:
    """Make a model of your own known, so that it can be built, saved and loaded.

    A model folder holds only numbers and settings, so each process that loads one must register
    its model first. An installed package can leave that to an entry point in the group
    `codeclab.models`, which has the model's name and points to the module that registers it.

    Args:
        name: What its folders and codes record. Registering a name again replaces it.
        config: A dataclass that fits `Config`.
        encoder: A class that fits `Encoder`, made as `encoder(cfg, precision=..., rngs=...)`.
        decoder: A class that fits `Decoder`, made likewise. A model may have none.

    Raises:
        CodeclabError: If the name is a built-in model's, or the config is no dataclass.
    """
    taken = {known for family in BUILT_IN for known in (family.name, *family.architectures)}
    if name in taken or not re.fullmatch(r"\w[\w.-]*", name):
        raise CodeclabError(
            f"{name!r}: cannot name a model; choose letters, digits and hyphens that are not a "
            "built-in model's name"
        )
    if not (isinstance(config, type) and dataclasses.is_dataclass(config)):
        raise CodeclabError(f"{name}: the config is not a dataclass; give the class itself")
    _registered.pop(name, None)  # so that it counts as the latest
    _registered[name] = native_family(name, config, encoder, decoder)
    # So that a model from a notebook loads on Ray's workers too.
    repeat_on_workers(f"model {name}", functools.partial(register, name, config, encoder, decoder))


def build(
    config: object, *, seed: int = 0, precision: Precision = "float32"
) -> tuple[Encoder, Decoder | None]:
    """An encoder and its decoder, if any, with fresh weights, for `Tokenizer.from_modules`.

    Args:
        config: A built-in or a registered model's, such as `MimiConfig.tiny()`.
        seed: Of the weights.
        precision: As for `codeclab.load`.
    """
    family = next((family for family in _families() if type(config) is family.config), None)
    if family is None:
        raise CodeclabError(
            f"{type(config).__name__}: is not the config of a known model; pass its class to "
            "codeclab.models.register first"
        )
    # Only Qwen's two networks have a config each.
    sizes = (config.encoder, config.decoder) if isinstance(config, QwenConfig) else (config, config)
    rngs = nnx.Rngs(seed)
    encoder = family.encoder.network(sizes[0], precision=precision, rngs=rngs)
    if family.decoder is None:
        return encoder, None
    return encoder, family.decoder.network(sizes[1], precision=precision, rngs=rngs)


def _families() -> list[Family]:
    return [*reversed(_registered.values()), *BUILT_IN]


def open_model(model: PathLike, *, strict: bool = True) -> tuple[Family, Checkpoint]:
    """A checkpoint only names its model. The code comes from this process or its packages."""
    checkpoint = open_checkpoint(model)
    checkpoint.strict = strict
    name = checkpoint.architecture
    if not any(name in family.architectures for family in _families()):
        import_entry_point(name)
    for family in _families():
        if claimed := family.claim(checkpoint):
            return family, claimed
    if not checkpoint.settings:
        checkpoint.require(CONFIG)
    known = ", ".join(name for family in _families() for name in family.architectures)
    error = UnknownModelError(
        f"{checkpoint.source}: the architecture is {name!r}; give a speech tokenizer in Flax, one "
        f"of {known}, or for a model of your own, import the file that registers it (--plugin FILE)"
    )
    error.checkpoint = checkpoint
    raise error


def family_of_modules(encoder: Encoder, decoder: Decoder | None) -> Family:
    for family in _families():
        expected = family.decoder.network if family.decoder else type(None)
        if (type(encoder), type(decoder)) == (family.encoder.network, expected):
            return family
    raise CodeclabError(
        f"{type(encoder).__name__} and {type(decoder).__name__}: are not the encoder and decoder "
        "of a known model; pass their classes to codeclab.models.register first"
    )
