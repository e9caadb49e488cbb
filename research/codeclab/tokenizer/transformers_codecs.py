"""The codecs that transformers runs and we do not, with the `torch` extra.

Each clip goes through alone, since padding changes the codes of all of them near a clip's end or
throughout.
"""

import hashlib
import importlib
import inspect
import math
import os
from typing import NamedTuple

import numpy as np

from codeclab.errors import CodeclabError, install_extra, one_line
from codeclab.formats.provenance import Provenance
from codeclab.runtime import out_of_memory, torch_devices
from codeclab.runtime.mesh import MeshLike
from codeclab.storage.files import PathLike
from codeclab.tokenizer.functions import FunctionCodec
from codeclab.weights import transformers_record
from codeclab.weights.checkpoint import WEIGHTS, Checkpoint, lasting_name, open_checkpoint


class _Kind(NamedTuple):
    """What a model's config and methods do not say for themselves."""

    needs_torchaudio: bool = False
    in_chunks: bool = False  # its codes have an axis of chunks in front, and scales beside them
    residual: bool = True  # its decoder can do without the last codebooks
    whole_frame: bool = False  # it fails on less, so zeros complete a shorter clip


KINDS = {
    "encodec": _Kind(in_chunks=True),
    "liquid_codec": _Kind(residual=False),
    "neucodec": _Kind(needs_torchaudio=True, whole_frame=True),
    "wavtokenizer": _Kind(),
    "xcodec": _Kind(),
    "xcodec2": _Kind(needs_torchaudio=True),
}


class TransformersCodec(FunctionCodec):
    """A model and its feature extractor on one device, in float32. It pickles as its name."""

    _loudest = np.inf  # the library's scale is known, and an untrained model may be loud

    def __init__(self, name: PathLike, checkpoint: Checkpoint, mesh: MeshLike) -> None:
        self._name, self._kind = lasting_name(name), KINDS[checkpoint.architecture]
        self.strict = checkpoint.strict
        self._check_runnable(checkpoint)
        self._torch = importlib.import_module("torch")
        self._device = torch_devices.choose_device(mesh, self._name)
        self.on_accelerator = self._device != "cpu"
        with out_of_memory.while_loading(self._name):
            self._load(checkpoint)
            self._hop = self._find_hop()
            count = self._encode_wave(np.zeros(8 * self._hop, np.float32)).shape[1]

        cfg, extractor = self._model.config, self._extractor
        made_by = Provenance(
            architecture=checkpoint.architecture,
            weights=self._digest(),
            window=None,
            precision="float32",
            sample_rate=extractor.sampling_rate,
            hop=self._hop,
            codebook_size=getattr(cfg, "codebook_size", 0) or math.prod(cfg.quantization_levels),
            config=transformers_record.config(extractor.to_dict() | checkpoint.settings),
            levels=None if self._kind.residual else (0,) * count,
        )
        output_rate = getattr(cfg, "output_sampling_rate", extractor.sampling_rate)
        super().__init__(self._encode_wave, self._decode_codes, made_by, count, output_rate)

    def _check_runnable(self, checkpoint: Checkpoint) -> None:
        settings = checkpoint.settings
        unfit = [key for key in ("chunk_length_s", "normalize") if settings.get(key)]
        if unfit or settings.get("audio_channels", 1) != 1:
            raise CodeclabError(
                f"{self._name}: takes stereo, or needs a scale beside its codes; give a mono model "
                "without chunks or `normalize`, such as facebook/encodec_24khz"
            )
        if checkpoint.weights not in (None, WEIGHTS):
            raise CodeclabError(f"{self._name}: transformers loads a whole folder; give that")
        for package in ("torch", "transformers", *["torchaudio"] * self._kind.needs_torchaudio):
            try:
                importlib.import_module(package)
            except (ImportError, OSError) as error:
                raise CodeclabError(
                    f"{self._name}: runs through transformers, but {package} cannot be imported "
                    f"({one_line(error)}); {install_extra('torch')}"
                ) from None

    def _load(self, checkpoint: Checkpoint) -> None:
        transformers = importlib.import_module("transformers")
        place, revision = str(checkpoint.source.parent), ""
        if not os.path.exists(self._name):
            place, _, revision = self._name.partition("@")
        options = {"revision": revision or "main", "trust_remote_code": False}
        try:
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(place, **options)
            model, found = transformers.AutoModel.from_pretrained(
                place, dtype=self._torch.float32, output_loading_info=True, **options
            )
        except Exception as error:  # each reader of a file has errors of its own
            if out_of_memory.ran_out(error):
                raise
            raise CodeclabError(
                f"{self._name}: transformers cannot load it ({one_line(error):.300}); give a model "
                "with its config, preprocessor_config.json and weights, or upgrade transformers"
            ) from None
        if missing := sorted(found["missing_keys"]):  # transformers leaves these random
            raise CodeclabError(
                f"{self._name}: lacks {len(missing)} of the model's tensors, such as {missing[0]}; "
                "use the weights and the config of one model"
            )
        checkpoint.ignore("tensors", sorted(found["unexpected_keys"]))
        self._model = model.to(self._device).eval()

    def _find_hop(self) -> int:
        cfg, extractor = self._model.config, self._extractor
        hop = getattr(cfg, "encoder_hop_length", None) or getattr(cfg, "hop_length", None)
        return hop or extractor.hop_length * extractor.subsampling_factor

    def _digest(self) -> str:
        tensors = (x.cpu().contiguous().numpy() for x in self._model.state_dict().values())
        return transformers_record.weights_digest(
            hashlib.sha256(x.tobytes()).digest() for x in tensors
        )

    def _encode_wave(self, wave: np.ndarray) -> np.ndarray:
        if self._kind.whole_frame:
            wave = np.pad(wave, (0, max(self._hop - len(wave), 0)))
        taken = inspect.signature(self._model.encode).parameters
        with torch_devices.exact_float32():
            rate = self._extractor.sampling_rate
            features = self._extractor(wave, sampling_rate=rate, return_tensors="pt")
            inputs = {key: x.to(self._device) for key, x in features.items() if key in taken}
            if "bandwidth" in taken:
                inputs["bandwidth"] = max(self._model.config.target_bandwidths)
            codes = self._model.encode(**inputs).audio_codes.cpu().numpy()
        return (codes[0, 0] if self._kind.in_chunks else codes[0]).T

    def _decode_codes(self, codes: np.ndarray) -> np.ndarray:
        batch = self._torch.tensor(codes.T[None], dtype=self._torch.long, device=self._device)
        inputs = (batch[None], [None]) if self._kind.in_chunks else (batch,)
        try:
            with torch_devices.exact_float32():
                return self._model.decode(*inputs).audio_values.cpu().numpy()
        except RuntimeError as error:
            raise CodeclabError(
                f"{self._name}: cannot decode a clip of {len(codes):,} frames "
                f"({one_line(error):.200}); if it is long, decode it in pieces"
            ) from None

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self._name, self._device, self.strict, self.provenance)


def _unpickle(name: str, device: str, strict: bool, made_by: Provenance) -> TransformersCodec:
    checkpoint = open_checkpoint(name)
    checkpoint.strict = strict
    codec = TransformersCodec(name, checkpoint, device)
    if codec.provenance != made_by:
        raise CodeclabError(
            f"{name}: its config or weights have changed since the tokenizer was pickled; restore "
            "them, or load the model anew"
        )
    return codec
