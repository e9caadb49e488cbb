"""A Flax model on the runtime, as a `Codec`."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from flax import nnx
from jax.sharding import Mesh

from codeclab import levels
from codeclab.errors import CodeclabError
from codeclab.formats.provenance import Provenance
from codeclab.layers.quantizers.base import Quantizer
from codeclab.layers.task import Task, first_codebooks, with_exact_products
from codeclab.models.networks import (
    RandomDecoder,
    decoding_of,
    encoding_of,
    set_to_inference,
    with_noise_columns,
)
from codeclab.models.registry import BUILT_IN
from codeclab.runtime import engine, memory
from codeclab.runtime.mesh import MODEL, arrange, on_cpu
from codeclab.runtime.tape import Span
from codeclab.tokenizer.codec import (
    Arrays,
    Blocks,
    Codec,
    DecoderInput,
    OnFailure,
    Progress,
    check_codes_in_range,
    check_sizes,
    no_memory_for_clip,
)
from codeclab.tokenizer.loaded import LoadedModel, Snapshot
from codeclab.tokenizer.quantizing import DEQUANTIZING, QUANTIZING
from codeclab.tokenizer.trials import (
    DecoderTrial,
    EncoderTrial,
    FewerCodebooksTrial,
    Trial,
    UserNetwork,
)


class FlaxCodec(Codec):
    """It follows changes to the networks. A `mesh` replaces the one that they were loaded on.

    A user's networks are tried before their first use and after each change, unless `trusted`.
    """

    def __init__(
        self, loaded: LoadedModel, mesh: Mesh | None = None, *, trusted: bool = False
    ) -> None:
        self.loaded = loaded
        self.mesh = loaded.mesh if mesh is None else mesh
        self.strict = loaded.strict
        self.on_accelerator = not on_cpu(self.mesh)
        self._trusted = trusted or loaded.family in BUILT_IN
        self._tried: dict[type[Trial], Snapshot] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return FlaxCodec, (self.loaded,)  # devices belong to their process

    @property
    def provenance(self) -> Provenance:
        return self.loaded.provenance

    @property
    def num_codebooks(self) -> int:
        return self.loaded.model.cfg.num_quantizers

    @property
    def output_rate(self) -> int:
        cfg = self.loaded.model.cfg
        return getattr(cfg, "output_rate", cfg.sampling_rate)

    @property
    def has_decoder(self) -> bool:
        return self.loaded.family.decoder is not None

    @property
    def latent_width(self) -> int:
        return self.loaded.model.cfg.hidden_size

    @property
    def quantizer(self) -> Quantizer:
        if not isinstance(quantizer := getattr(self.loaded.model, "quantizer", None), Quantizer):
            raise self.lacks("`quantizer` to give latents", "use its codes")
        return quantizer

    @property
    def draws_noise(self) -> bool:
        return isinstance(self.loaded.decoder, RandomDecoder)

    @property
    def encoding(self) -> Task:
        return self._exact(encoding_of(self.loaded.model))

    @property
    def decoding(self) -> Task:
        return self._exact(decoding_of(self.loaded.decoder))

    def _exact(self, task: Task) -> Task:
        """The layers of the built-in models name their precision themselves."""
        return task if self.loaded.family in BUILT_IN else with_exact_products(task)

    def check_encoder(self, *, latents: bool = False) -> None:
        if latents:
            _ = self.quantizer
        self.loaded.check_encoder()
        self._try(EncoderTrial, self.loaded.model)

    def check_decoder(self) -> None:
        super().check_decoder()
        self._try(DecoderTrial, self.loaded.decoder)  # which is loaded now

    def check_saved_copy(self) -> None:
        """Refuse networks that `load` would not give back. They may be in training mode."""
        if self._trusted:
            return
        networks: dict[type[Trial], UserNetwork] = {EncoderTrial: self.loaded.model}
        if self.has_decoder:
            networks[DecoderTrial] = self.loaded.decoder
        for kind, network in networks.items():
            set_to_inference(copy := nnx.clone(network))
            self._trial(kind, copy).check_saved_copy(self.loaded.family)

    def _try(self, kind: type[Trial], network: UserNetwork) -> None:
        if self._trusted or (kind in self._tried and self._tried[kind].matches(network)):
            return
        with memory.explained_on(self.mesh):
            self._trial(kind, network).check(self._rows()[0], self.loaded.family)
        self._tried[kind] = Snapshot(network)

    def _trial(self, kind: type[Trial], network: UserNetwork) -> Trial:
        made_by = self.provenance
        check_sizes(made_by, self.num_codebooks, self.output_rate)
        task = self.encoding if kind is EncoderTrial else self.decoding
        return kind(network, task, made_by, self.output_rate, self.strict)

    def as_it_is_now(self) -> "FlaxCodec":
        """A copy for live streams, which keep their weights and so need not look for changes."""
        return _Pinned(self)

    def lanes(self) -> list["FlaxCodec"]:
        self.check_encoder()
        return [FlaxCodec(self.loaded, mesh, trusted=True) for mesh in self._rows()]

    def _rows(self) -> list[Mesh]:
        return [arrange(list(row), self.mesh.shape[MODEL]) for row in self.mesh.devices]

    def clips_at_once(self, count: int) -> int:
        return engine.layout(self.encoding, self.mesh, count).rows

    def encode_clips(
        self,
        clips: Iterable[Blocks],
        count: int,
        num_codebooks: int,
        progress: Progress,
        failed: OnFailure | None = None,
        names: Sequence[str] = ("codes",),
    ) -> Iterator[tuple[int, int, Arrays]]:
        self.check_encoder()
        model, made_by = self.loaded.model, self.provenance
        task = first_codebooks(self.encoding, num_codebooks, made_by.levels)
        broken = set()

        def guarded(index: int, clip: Blocks) -> Blocks:
            try:
                for block in clip:
                    yield block[:, None]
            except CodeclabError as error:
                if failed is None:
                    raise
                broken.add(index)
                failed(index, error)

        def too_long(span: Span) -> None:
            error = no_memory_for_clip(made_by.architecture, span.positions / made_by.sample_rate)
            if failed is None:
                raise error
            if span.clip not in broken:
                broken.add(span.clip)
                failed(span.clip, error)

        def pieces() -> Iterator[tuple[Span, Arrays]]:
            read = itertools.starmap(guarded, enumerate(clips))
            for span, arrays in engine.run_clips(
                model, task, self.mesh, read, count, names, too_long
            ):
                if "codes" in arrays:
                    check_codes_in_range(arrays["codes"], made_by)
                progress.update(span.positions / made_by.sample_rate)
                yield span, arrays

        return (clip for clip in engine.whole_clips(pieces()) if clip[0] not in broken)

    def decode_clips(
        self, clips: Sequence[DecoderInput], seed: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        decoder = self.loaded.decoder
        # Long clips go first, so that the rows of a batch run out at about the same time.
        order = sorted(range(len(clips)), key=lambda i: -clips[i].samples)
        blocks = ([self.decoder_block(clips[i].values, seed)] for i in order)
        for span, arrays in engine.run_clips(
            decoder, self.decoding, self.mesh, blocks, len(clips), ["wave"]
        ):
            yield order[span.clip], arrays["wave"].ravel()

    def decoder_block(self, values: np.ndarray, seed: int = 0, start: int = 0) -> np.ndarray:
        """A clip's codes or latents from the frame `start` on, as the decoder's step takes them."""
        if values.dtype.kind in "iu":
            if values.shape[1] < self.num_codebooks:
                self._try(FewerCodebooksTrial, self.loaded.decoder)
            values = self._all_codebooks(values)
        if self.draws_noise:
            values = with_noise_columns(values, seed, start)
        return values

    def quantize(self, latents: np.ndarray) -> np.ndarray:
        """Latents [frames, width] -> codes [frames, codebooks]."""
        self.loaded.check_encoder()
        return engine.run_one(self.quantizer, QUANTIZING, self.mesh, [latents], ["codes"])["codes"]

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        clip = [self._all_codebooks(codes)]
        return engine.run_one(self.quantizer, DEQUANTIZING, self.mesh, clip, ["latents"])["latents"]

    def _all_codebooks(self, codes: np.ndarray) -> np.ndarray:
        """With -1 for the codebooks that are left out."""
        whole = np.full((len(codes), self.num_codebooks), -1, np.int32)
        of_columns = getattr(self.loaded.model.cfg, "codebook_levels", None)
        whole[:, levels.columns(of_columns, codes.shape[1])] = codes
        return whole


class _Pinned(FlaxCodec):
    def __init__(self, codec: FlaxCodec) -> None:
        super().__init__(codec.loaded, codec.mesh, trusted=True)
        self._provenance = codec.provenance

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    @functools.cached_property
    def draws_noise(self) -> bool:
        return super().draws_noise

    def check_decoder(self) -> None:
        """The streams have checked it, at their start."""
