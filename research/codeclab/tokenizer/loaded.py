"""A model on a mesh: its two networks, its sizes, and what its codes record."""

import functools
import hashlib
import operator
import weakref
from typing import NamedTuple

import jax
import numpy as np
import xxhash
from flax import nnx
from jax.sharding import Mesh

from codeclab.errors import CodeclabError
from codeclab.formats.provenance import Provenance
from codeclab.layers.linear import Precision
from codeclab.models.base import Decoder, Encoder, Windowed
from codeclab.models.family import config_json
from codeclab.models.networks import BaseDecoder, set_to_inference
from codeclab.models.registry import family_of_modules, open_model
from codeclab.runtime import out_of_memory
from codeclab.runtime.compile_cache import enable_compile_cache
from codeclab.runtime.mesh import MeshLike, make_mesh, place
from codeclab.storage.files import PathLike
from codeclab.weights import table
from codeclab.weights.checkpoint import Checkpoint, lasting_name


class Origin(NamedTuple):
    """Where a loaded model comes from. A given network replaces the checkpoint's."""

    mesh: MeshLike
    name: PathLike | None = None  # of the checkpoint
    window: int | None = None
    precision: Precision = "float32"
    encoder: Encoder | None = None
    decoder: Decoder | None = None
    strict: bool = True


class Snapshot:
    """Tells whether a network has changed, without keeping its old weights alive."""

    def __init__(self, network: Encoder | Decoder) -> None:
        self._structure: object = jax.tree.structure(network)
        self._weights = [weakref.ref(weight) for weight in jax.tree.leaves(network)]
        self._contents = _mutable_contents(jax.tree.leaves(network))

    def matches(self, network: Encoder | Decoder) -> bool:
        weights, structure = jax.tree.flatten(network)
        before = (weight() for weight in self._weights)
        same_arrays = self._structure == structure and all(map(operator.is_, weights, before))
        return same_arrays and self._contents == _mutable_contents(weights)


def _mutable_contents(weights: list[object]) -> list[int]:
    """Hashes of the NumPy arrays, which unlike JAX's can be changed in place."""
    return [xxhash.xxh3_64_intdigest(x.tobytes()) for x in weights if isinstance(x, np.ndarray)]


class LoadedModel:
    """An encoder and its decoder on a mesh. The decoder is loaded when it is first needed."""

    def __init__(self, origin: Origin) -> None:
        self.strict = origin.strict
        self._origin = origin._replace(encoder=None, decoder=None)
        self._as_loaded: dict[str, Snapshot] = {}
        self._digested: Snapshot | None = None
        self._checkpoint: Checkpoint | None = None
        self._decoder_digest: str | None = None  # of the checkpoint's decoder, once it is known
        if origin.name is None:
            assert origin.encoder is not None
            self.family = family_of_modules(origin.encoder, origin.decoder)
        else:
            self.family, self._checkpoint = open_model(origin.name, strict=origin.strict)
            self._origin = self._origin._replace(name=lasting_name(origin.name))
        # Only now, since a model that runs in torch has other devices than JAX's.
        self.mesh = make_mesh(origin.mesh)
        self._place = functools.partial(place, self.mesh)
        enable_compile_cache()
        with out_of_memory.while_loading(origin.name or self.family.name):
            self.model = self._load_encoder() if origin.encoder is None else origin.encoder
            for network in (origin.encoder, origin.decoder):
                for variable in table.by_path(network).values():
                    variable.set_value(self._place(variable, variable.get_value()))
        self._decoder = origin.decoder
        if origin.decoder is not None:
            self._check_agreement(origin.decoder, "decoder")

    def _load_encoder(self) -> Encoder:
        assert self._checkpoint is not None
        encoder, self._digest = self.family.load_encoder(
            self._checkpoint, self._place, self._origin.window, self._origin.precision
        )
        set_to_inference(encoder)
        self._digested = self._as_loaded["encoder"] = Snapshot(encoder)
        return encoder

    def _read_decoder(self, place: table.Place) -> tuple[Decoder, str]:
        """The checkpoint's decoder, and a digest of its weights and its config."""
        assert self._checkpoint is not None
        assert self.family.decoder is not None
        precision = self._origin.precision
        with out_of_memory.while_loading(self._origin.name):
            decoder, weights = self.family.decoder.load(
                self._checkpoint, place, precision=precision
            )
        set_to_inference(decoder)
        self._check_agreement(decoder, str(self._checkpoint.source))
        return decoder, hashlib.sha256(weights.encode() + config_json(decoder.cfg)).hexdigest()

    def _load_decoder(self) -> Decoder:
        decoder, digest = self._read_decoder(self._place)
        if self._decoder_digest not in (None, digest):
            raise _changed_since_pickling(self._origin)
        self._decoder_digest = digest
        self._lend_quantizer(decoder)
        self._as_loaded["decoder"] = Snapshot(decoder)
        return decoder

    def _check_agreement(self, decoder: Decoder, source: str) -> None:
        for name in ("hop", "num_quantizers", "codebook_size"):
            if getattr(decoder.cfg, name) != getattr(self.model.cfg, name):
                raise CodeclabError(
                    f"{source}: the decoder's {name} is not the encoder's; give both the config "
                    "of one model"
                )

    def _lend_quantizer(self, decoder: Decoder) -> None:
        if isinstance(decoder, BaseDecoder):
            decoder.use_quantizer(getattr(self.model, "quantizer", None))

    def replace_encoder(self, encoder: Encoder) -> None:
        """Codes record the new one's precision from now on."""
        self.model = encoder
        self._origin = self._origin._replace(precision=precision_of(encoder))

    def check_encoder(self) -> None:
        """Call before codes are made or weights written. Refuses an encoder that may be wrong."""
        if self._checkpoint:
            self._checkpoint.check_encoder()

    @property
    def decoder(self) -> Decoder:
        if self._decoder is None:
            self._decoder = self._load_decoder()
        self._lend_quantizer(self._decoder)
        return self._decoder

    @decoder.setter
    def decoder(self, decoder: Decoder) -> None:
        self._decoder = decoder

    @property
    def provenance(self) -> Provenance:
        """What this tokenizer's codes record. The digest follows changes to `model`."""
        if self._digested is None or not self._digested.matches(self.model):
            self._digest = table.digest(self.family.encoder.table(self.model))
            self._digested = Snapshot(self.model)
        window = None
        if self.family.takes_window and isinstance(self.model, Windowed):
            window = self.model.window
        cfg = self.model.cfg
        sizes = tuple(getattr(cfg, "codebook_sizes", ()))
        weights, config = self.family.record(self.model, self._digest)
        return Provenance(
            self.family.name,
            weights,
            window,
            self._origin.precision,
            cfg.sampling_rate,
            cfg.hop,
            cfg.codebook_size,
            config,
            sizes if len(set(sizes)) > 1 else None,
            tuple(getattr(cfg, "codebook_levels", ())) or None,
        )

    def __reduce__(self) -> tuple[object, ...]:
        """Weights that are as their checkpoint has them are left there; others travel."""
        networks = {"encoder": self.model, "decoder": self._decoder}
        changed = {
            side: jax.device_get(network)
            for side, network in networks.items()
            if network and not (side in self._as_loaded and self._as_loaded[side].matches(network))
        }
        origin = self._origin._replace(**changed)
        if len(changed) == (2 if self.family.decoder else 1):
            origin = origin._replace(name=None)
        if isinstance(origin.mesh, Mesh):  # devices belong to their process
            origin = origin._replace(mesh=self.mesh.devices.shape)
        if self.family.decoder and self._decoder is None and self._decoder_digest is None:
            try:
                _, self._decoder_digest = self._read_decoder(lambda *_: np.empty(0))
            except CodeclabError:  # a checkpoint without a sound decoder can still encode
                self._decoder_digest = ""
        # Unpickling the encoder's class imports its module, which registers a user's model.
        return _unpickle, (type(self.model), origin, self.provenance, self._decoder_digest)


def precision_of(network: Encoder) -> Precision:
    """The lowest among its layers."""
    used = {getattr(node, "precision", None) for _, node in nnx.iter_graph(network)}
    lower: tuple[Precision, ...] = ("bfloat16", "tensorfloat32")
    return next((precision for precision in lower if precision in used), "float32")


def _unpickle(_: type, origin: Origin, made_by: Provenance, decoder: str | None) -> LoadedModel:
    tok = LoadedModel(origin)
    if tok.provenance != made_by:
        raise _changed_since_pickling(origin)
    tok._decoder_digest = decoder
    return tok


def _changed_since_pickling(origin: Origin) -> CodeclabError:
    return CodeclabError(
        f"{origin.name}: its config or weights have changed since the tokenizer was pickled; "
        "restore them, or load the model anew"
    )
