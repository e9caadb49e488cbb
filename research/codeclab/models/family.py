"""How one kind of model is built, read from a checkpoint and written to a folder."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from codeclab.checks import whole_number
from codeclab.errors import CodeclabError, warn
from codeclab.layers.linear import Precision
from codeclab.models.base import Decoder, Encoder, Windowed
from codeclab.storage.files import read_json_object
from codeclab.weights import table
from codeclab.weights.checkpoint import CONFIG, Checkpoint
from codeclab.weights.outline import outline
from codeclab.weights.settings import WINDOW
from codeclab.weights.table import Count, Entry, Place
from codeclab.weights.writing import FileType, write_json

Network = TypeVar("Network", Encoder, Decoder)
OwnConfig = Any  # each model has its own class, which only that model's functions are given
LONGEST_WINDOW = 100_000


@dataclasses.dataclass(frozen=True)
class Component(Generic[Network]):
    """An encoder or a decoder, which is loaded as a whole."""

    network: Callable[..., Network]  # the class
    read_config: Callable[[Checkpoint], OwnConfig]
    table: Callable[..., list[Entry]]  # of such a network
    unused_tensors: str  # a pattern for the names of those that it is known not to need
    counts: Callable[[OwnConfig], Iterable[Count]] = lambda _: ()
    # Is given the loaded network, its checkpoint, and the hashes of its tensors by name.
    after_load: Callable[[Any, Checkpoint, Mapping[str, bytes]], None] | None = None

    def outline(self, cfg: OwnConfig, **options: object) -> Network:
        """The network with shapes for weights."""
        return outline(lambda rngs: self.network(cfg, **options, rngs=rngs))

    def load(self, checkpoint: Checkpoint, place: Place, **options: object) -> tuple[Network, str]:
        """The network, and the digest of its weights."""
        cfg = self.read_config(checkpoint)
        table.check_counts(self.counts(cfg), checkpoint.tensors)
        network = self.outline(cfg, **options)
        entries = self.table(network)
        unknown = table.check(entries, checkpoint.tensors, re.compile(self.unused_tensors).match)
        checkpoint.ignore("tensors", unknown)
        hashes = table.fill(entries, checkpoint.tensors, place)
        if self.after_load:
            self.after_load(network, checkpoint, hashes)
        return network, table.combine(hashes.values())


def config_json(config: object) -> bytes:
    """A value that JSON cannot hold, such as a function or a dtype, is given by its name."""

    def describe(value: object) -> str:
        return getattr(value, "__qualname__", None) or repr(value)

    return msgspec.json.encode(config, enc_hook=describe, order="sorted")


Writer = Callable[..., None]  # (encoder, decoder, a path that does not exist, FileType)


@dataclasses.dataclass(frozen=True)
class Family:
    name: str  # as codes record it
    architectures: tuple[str, ...]  # as checkpoints name it
    config: type
    encoder: Component[Encoder]
    decoder: Component[Decoder] | None
    write_folder: Writer
    to_gguf: Writer | None = None
    has_reference: bool = False  # another program's float32 codes, which ours must match
    # Config fields that provenance leaves out: they change no code, or only set the window.
    unrecorded_fields: tuple[str, ...] = ()
    # For a model with several layouts: a checkpoint in the layout of the tables, or None if it is
    # another model's. Without this, the checkpoint's architecture decides.
    adapt: Callable[[Checkpoint], Checkpoint | None] | None = None
    own_record: Callable[..., tuple[str, str]] | None = None  # replaces `record`

    def claim(self, checkpoint: Checkpoint) -> Checkpoint | None:
        """The checkpoint as this family reads it, or None if it holds another model."""
        if self.adapt:
            return self.adapt(checkpoint)
        return checkpoint if checkpoint.architecture in self.architectures else None

    @property
    def takes_window(self) -> bool:
        # The signature of a Flax class itself is that of its metaclass.
        constructor = inspect.getattr_static(self.encoder.network, "__init__")
        return "window" in inspect.signature(constructor).parameters

    def record(self, encoder: Encoder, digest: str) -> tuple[str, str]:
        """An encoder and the digest of its weights -> `Provenance.weights` and `.config`."""
        if self.own_record:
            return self.own_record(encoder, digest)
        cfg: OwnConfig = encoder.cfg
        fields = {
            # Six digits are what is sure to survive GGUF, which stores settings as float32.
            name: float(f"{value:.6g}") if isinstance(value, float) else value
            for name, value in ((f.name, getattr(cfg, f.name)) for f in dataclasses.fields(cfg))
            if name not in self.unrecorded_fields
        }
        return digest, config_json(fields).decode()

    def load_encoder(
        self, checkpoint: Checkpoint, place: Place, window: int | None, precision: Precision
    ) -> tuple[Encoder, str]:
        """The encoder, and the digest of its weights."""
        if window is None and WINDOW in checkpoint.settings:
            name = f"{checkpoint.source}: {WINDOW}"
            window = whole_number(name, checkpoint.settings[WINDOW], most=LONGEST_WINDOW)
        if window and not self.takes_window:
            raise CodeclabError(f"window: {self.name} has no attention; leave the window out")
        options = {"window": window} if window else {}
        encoder, digest = self.encoder.load(checkpoint, place, precision=precision, **options)
        types = table.stored_types(self.encoder.table(encoder), checkpoint.tensors)
        rounded = [name for name in types if name not in ("F32", "F64")]
        if rounded and self.has_reference:
            warn(
                f"{checkpoint.tensors.path}: weights stored as {', '.join(rounded)} give partly "
                "different codes from the float32 model; load the float32 model to get the "
                "reference's codes"
            )
        return encoder, digest

    def to_folder(
        self, encoder: Encoder, decoder: Decoder | None, folder: Path, kind: FileType
    ) -> None:
        """Write a new model folder, with the encoder's window if that is not its config's."""
        self.write_folder(encoder, decoder, folder, kind)
        if self.takes_window and isinstance(encoder, Windowed):
            plain = self.encoder.outline(encoder.cfg, precision="float32")
            if isinstance(plain, Windowed) and plain.window != encoder.window:
                config = folder / CONFIG
                write_json(config, read_json_object(config) | {WINDOW: encoder.window})
