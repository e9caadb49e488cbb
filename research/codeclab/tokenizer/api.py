"""`load`, and the methods of what it returns."""

from __future__ import annotations  # or `help` spells out ArrayLike

import math
import operator
import os
import sys
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from codeclab import levels
from codeclab.ahead import read_ahead, reader_threads
from codeclab.checks import whole_number
from codeclab.display import bars, pages
from codeclab.errors import CodeclabError
from codeclab.formats import audio as audio_io
from codeclab.formats.arrays import as_array
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance
from codeclab.layers.linear import Precision
from codeclab.layers.quantizers.base import Projects
from codeclab.layers.task import Task, frames_ahead
from codeclab.models import convert
from codeclab.models.base import Decoder, Encoder
from codeclab.models.family import LONGEST_WINDOW
from codeclab.models.networks import LARGEST_SEED
from codeclab.models.registry import UnknownModelError
from codeclab.runtime import engine
from codeclab.runtime.collector import collecting_seldom
from codeclab.runtime.mesh import MeshLike
from codeclab.storage.files import PathLike
from codeclab.tokenizer import decoder_input, passes
from codeclab.tokenizer.codec import Codec, DecoderInput, check_sizes
from codeclab.tokenizer.decoder_input import CodesLayout
from codeclab.tokenizer.flax_codec import FlaxCodec
from codeclab.tokenizer.functions import Function, FunctionCodec
from codeclab.tokenizer.loaded import LoadedModel, Origin, precision_of
from codeclab.tokenizer.pools import DecodeStreamPool, StreamPool
from codeclab.tokenizer.quantizing import QUANTIZING_PROJECTED
from codeclab.tokenizer.streams import DecodeStream, Stream
from codeclab.tokenizer.transformers_codecs import KINDS, TransformersCodec
from codeclab.weights.settings import MOST_LAYERS

AudioInput = PathLike | ArrayLike
_OBJECTS_A_COLLECTION = 100_000  # tracing a model makes very many, nearly all free of cycles


@collecting_seldom(_OBJECTS_A_COLLECTION)
def load(
    model: PathLike = "qwen",
    *,
    window: int | None = None,
    precision: Precision = "float32",
    mesh: MeshLike = None,
    strict: bool = True,
) -> Tokenizer:
    """Load a tokenizer from an alias, a hub id, a folder or a weight file.

    Args:
        model: "qwen", "mimi", "snac", "s3", "higgs", "nano", `owner/name[@revision]`, or a path.
            EnCodec, X-Codec 2 and the other codecs of transformers need the `torch` extra.
        window: the attention span in positions. Qwen and Mimi have two to a frame. The default
            gives the official codes; for Qwen, 250 gives those of transformers 5.
        precision: "tensorfloat32" and "bfloat16" are faster on accelerators and change codes.
        mesh: the devices, all of this host's by default. A count, `(data, model)`, "4x2", a
            platform, one device such as "cuda:0", or a `jax.sharding.Mesh`.
        strict: False accepts, with a warning, what may give a wrong result: unknown settings or
            tensors, encoding with a GGUF file of qwen3-tts.cpp, decoding the codes of other
            weights or of another config, and a model of your own that hears its padding.

    Raises:
        CodeclabError: If the model cannot be found or fetched, a tensor is missing or misshapen,
            a setting does not apply to it, or the device is unusable or has too little memory.
    """
    if precision not in typing.get_args(Precision):
        choices = ", ".join(typing.get_args(Precision))
        raise CodeclabError(f"precision: {precision!r} is unknown; choose from {choices}")
    if window is not None:
        window = whole_number("window", window, most=LONGEST_WINDOW)
    origin = Origin(mesh, model, window, precision, strict=strict)
    try:
        return Tokenizer(FlaxCodec(LoadedModel(origin)))
    except UnknownModelError as error:
        if (checkpoint := error.checkpoint).architecture not in KINDS:
            raise
    if window or precision != "float32":
        raise CodeclabError(
            f"{model}: runs through transformers, in float32 and with its own attention; leave "
            "out the window and the precision"
        )
    return Tokenizer(TransformersCodec(model, checkpoint, mesh))


class Tokenizer:
    """Turns audio into codes and back. Make one with `load`, `from_functions` or `from_modules`.

    Audio is a path, or an array with its `sample_rate`. An array is [samples], [samples, channels]
    or [channels, samples], as floats or integer PCM. Every method raises `CodeclabError` for audio
    that is unreadable, empty or not finite, and for codes that are not the model's.

    It can be pickled for spawned workers. Weights that have changed since loading travel with it,
    and the others are loaded again.

    Only a Flax model has `model`, `decoder`, `mesh`, latents, streams and `save`.
    """

    def __init__(self, codec: Codec) -> None:
        self.codec = codec

    @classmethod
    def from_functions(
        cls,
        encode: Function,
        decode: Function | None = None,
        *,
        name: str,
        sample_rate: int,
        hop: int,
        num_codebooks: int,
        codebook_size: int | Sequence[int],
        output_rate: int | None = None,
        digest: str | None = None,
    ) -> Tokenizer:
        """A tokenizer of a codec in any framework. The functions get one clip at a time.

        Args:
            encode: Takes float32 [samples] to integers [frames, codebooks]. It may return anything
                that NumPy can read, or a torch tensor.
            decode: Takes int32 [frames, the first few codebooks] to floats [samples], if given.
            name: What the codes record as their model.
            sample_rate: Of `encode`'s input, in Hz.
            hop: Samples in a frame, at that rate.
            num_codebooks: Codes in a frame.
            codebook_size: One for all codebooks, or one for each.
            output_rate: Of `decode`'s result, if it is not `sample_rate`.
            digest: A text that changes with the weights, such as a checkpoint's hash. Codes with
                different digests are not mixed. By default it is made of the codes of a test
                sound, which is encoded again at each call, and can differ between devices.

        Raises:
            CodeclabError: If a size is past its limit, a function's result does not fit the sizes,
                or `encode` is random and there is no `digest`.
        """
        count = whole_number("num_codebooks", num_codebooks, most=MOST_LAYERS)
        listed = np.ravel(codebook_size).tolist() * (1 if np.ndim(codebook_size) else count)
        sizes = tuple(whole_number("codebook_size", size, most=2**31) for size in listed)
        if len(sizes) != count:
            raise CodeclabError(
                f"codebook_size: has {len(sizes)} sizes for {count} codebooks; give one size, or "
                "one for each codebook"
            )
        rate = whole_number("sample_rate", sample_rate)
        made_by = Provenance(
            architecture=str(name),
            weights=str(digest or ""),
            window=None,
            precision="float32",
            sample_rate=rate,
            hop=whole_number("hop", hop),
            codebook_size=max(sizes),
            codebook_sizes=sizes if len(set(sizes)) > 1 else None,
        )
        output_rate = rate if output_rate is None else whole_number("output_rate", output_rate)
        check_sizes(made_by, count, output_rate)
        return cls(FunctionCodec(encode, decode, made_by, count, output_rate))

    @classmethod
    def from_modules(
        cls,
        encoder: Encoder,
        decoder: Decoder | None = None,
        *,
        mesh: MeshLike = None,
        strict: bool = True,
    ) -> Tokenizer:
        """A tokenizer of Flax networks in memory, which become its `model` and `decoder`.

        Args:
            encoder: Of a built-in or a registered model, as from `codeclab.models.build`.
            decoder: Of the same model, if it has one.
            mesh: As for `load`.
            strict: As for `load`.

        Raises:
            CodeclabError: If their model is not registered, or they disagree on the codes' sizes.
        """
        origin = Origin(
            mesh, precision=precision_of(encoder), encoder=encoder, decoder=decoder, strict=strict
        )
        return cls(FlaxCodec(LoadedModel(origin)))

    @property
    def provenance(self) -> Provenance:
        """What this tokenizer's codes record. The digest follows changes to the weights."""
        self.codec.refresh()
        return self.codec.provenance

    @property
    def sample_rate(self) -> int:
        """Of the audio that the model takes, in Hz."""
        return self.codec.provenance.sample_rate

    @property
    def output_rate(self) -> int:
        """Of decoded audio, in Hz. For most models it is `sample_rate`."""
        return self.codec.output_rate

    @property
    def frame_rate(self) -> float:
        """Frames of codes in a second."""
        return self.codec.provenance.frame_rate

    @property
    def num_codebooks(self) -> int:
        """Codes in a frame."""
        return self.codec.num_codebooks

    @property
    def codebook_counts(self) -> tuple[int, ...]:
        """The values that a method's `num_codebooks` may take. SNAC keeps only whole levels."""
        return levels.counts(self.codec.provenance.levels, self.num_codebooks)

    @property
    def codebook_size(self) -> int:
        """Each code is below this."""
        return self.codec.provenance.codebook_size

    @property
    def codebook_sizes(self) -> tuple[int, ...]:
        """The size of each column's codebook."""
        return self.codec.provenance.sizes(self.num_codebooks)

    @property
    def has_decoder(self) -> bool:
        """Whether it can turn codes into audio."""
        return self.codec.has_decoder

    @property
    def latency(self) -> float:
        """The encoder's look-ahead: seconds of audio that a stream needs after a frame's end.

        It is 0 for a causal model, and infinite for one that cannot stream. The frame's own length,
        a resampler's delay and the time to compute come on top.
        """
        if not isinstance(self.codec, FlaxCodec):
            return math.inf
        return self._seconds_ahead(self.codec.encoding)

    @property
    def decode_latency(self) -> float:
        """The decoder's look-ahead: the most seconds of audio that a stream holds back."""
        if not (isinstance(self.codec, FlaxCodec) and self.has_decoder):
            return math.inf
        return self._seconds_ahead(self.codec.decoding)

    def bitrate(self, num_codebooks: int | None = None) -> float:
        """Bits a second, with all codebooks or the first few."""
        return self.codec.provenance.bitrate(self.codec.codebooks_kept(num_codebooks))

    @property
    def model(self) -> Encoder:
        """The Flax encoder, for use under `jit`. Changes to it take effect at the next call."""
        return self._flax("model").loaded.model

    @model.setter
    def model(self, encoder: Encoder) -> None:
        self._flax("model").loaded.replace_encoder(encoder)

    @property
    def decoder(self) -> Decoder:
        """The Flax decoder, likewise. It is loaded when it is first needed."""
        self.codec.require_decoder()
        return self._flax("decoder").loaded.decoder

    @decoder.setter
    def decoder(self, decoder: Decoder) -> None:
        self._flax("decoder").loaded.decoder = decoder

    @property
    def mesh(self) -> Mesh:
        """The devices that it runs on."""
        return self._flax("mesh").mesh

    def save(self, path: PathLike) -> None:
        """Write the present weights as a new folder, which `load` opens.

        A built-in model is written in its published layout, and Qwen's also to a `.gguf` file.
        The window is stored, and the precision is chosen anew by each `load`.

        Raises:
            CodeclabError: If the path is taken, the model has no such format, or `load` would not
                give this model back.
        """
        codec = self._flax("save")
        codec.loaded.check_encoder()
        codec.check_saved_copy()
        loaded = codec.loaded
        decoder = self.decoder if self.has_decoder else None
        convert.save(loaded.family, self.model, decoder, Path(path).expanduser())

    def __repr__(self) -> str:
        devices = ""
        if isinstance(self.codec, FlaxCodec):
            devices = f", {self.mesh.size} x {self.mesh.devices.flat[0].platform}"
        return (
            f"Tokenizer({self._name}, {self.sample_rate} Hz, {self.frame_rate:g} "
            f"frames/s, {self.num_codebooks} codebooks of {self.codebook_size}{devices})"
        )

    def _repr_html_(self) -> str:
        made_by = self.codec.provenance
        facts = {
            "audio": f"{self.sample_rate} Hz, mono",
            "codes": f"{self.frame_rate:g} frames/s, {self.num_codebooks} codebooks of "
            f"{self.codebook_size}: {self.bitrate():g} bit/s",
            "encoder": f"{made_by.precision}, sha256 {made_by.weights[:12]}",
        }
        if isinstance(self.codec, FlaxCodec):
            size = sum(x.size for x in jax.tree.leaves(self.model))
            facts["encoder"] = f"{size:,} numbers, {facts['encoder']}"
            shape = " x ".join(map(str, self.mesh.devices.shape))
            facts["devices"] = f"{shape} {self.mesh.devices.flat[0].platform}"
        return pages.facts_html(f"Tokenizer {made_by.architecture}", facts)

    @collecting_seldom(_OBJECTS_A_COLLECTION)
    def encode(
        self,
        audio: AudioInput,
        sample_rate: int | None = None,
        *,
        num_codebooks: int | None = None,
        progress: bool = True,
    ) -> Codes:
        """One clip of any length -> codes [frames, codebooks].

        Args:
            audio: A path, or an array.
            sample_rate: Of an array, in Hz. A file has its own.
            num_codebooks: Keep the first few. By default, all.
            progress: Whether long work shows a bar.
        """
        clip = audio_io.read(audio, sample_rate, self.sample_rate)
        name = _name_of(audio, "audio")
        with bars.audio_bar(progress, audio_io.seconds(audio, sample_rate)) as bar:
            [(_, codes)] = passes.encode_clips(
                self.codec, [clip], 1, num_codebooks, bar, lambda _: name
            )
        return codes

    def encode_batch(
        self,
        audios: Iterable[AudioInput],
        sample_rate: int | Sequence[int | None] | None = None,
        *,
        num_codebooks: int | None = None,
        progress: bool = True,
    ) -> list[Codes]:
        """Clips of any lengths -> their codes, in order, as from `encode` but faster.

        Args:
            audios: Paths or arrays.
            sample_rate: Of the arrays: one for all, or one for each clip.
            num_codebooks: Keep the first few. By default, all.
            progress: Whether long work shows a bar.
        """
        _check_several(audios)
        audios = list(audios if isinstance(audios, Sequence) else map(_own_copy, audios))
        given = np.array(sample_rate, object)
        rates = given.tolist() if given.ndim else [sample_rate] * len(audios)
        if len(rates) != len(audios):
            raise CodeclabError(
                f"sample_rate: {len(rates)} rates for {len(audios)} clips; give one rate, or one "
                "for each clip"
            )
        clips = [
            audio_io.read(audio, rate, self.sample_rate, f"audios[{i}]")
            for i, (audio, rate) in enumerate(zip(audios, rates, strict=True))
        ]
        # Long clips go first, so that the rows of a batch run out at about the same time.
        seconds = list(map(audio_io.seconds, audios, rates))
        order = sorted(range(len(clips)), key=lambda i: -seconds[i])

        def name_of(at: int) -> object:
            return _name_of(audios[order[at]], f"audios[{order[at]}]")

        with bars.audio_bar(progress, sum(seconds)) as bar, reader_threads() as pool:
            read = read_ahead((clips[i] for i in order), self.sample_rate, pool)
            found = passes.encode_clips(self.codec, read, len(clips), num_codebooks, bar, name_of)
            by_index = {order[at]: codes for at, codes in found}
        return [by_index[i] for i in range(len(clips))]

    def encode_iter(
        self,
        audios: Iterable[AudioInput],
        sample_rate: int | None = None,
        *,
        num_codebooks: int | None = None,
    ) -> Iterator[Codes]:
        """Each clip's codes, in order, from an iterable that may be endless.

        Clips are taken only as the next batch needs them, so memory stays flat. A bad clip raises
        its error after the codes of all the clips before it. The arguments are as for `encode`.
        """
        _check_several(audios)
        keep = self.codec.codebooks_kept(num_codebooks)

        def read(audio: AudioInput, name: str) -> Iterator[np.ndarray]:
            yield from audio_io.read(audio, sample_rate, self.sample_rate, name)

        clips = (read(_own_copy(audio), f"audios[{i}]") for i, audio in enumerate(audios))
        count = operator.length_hint(audios, sys.maxsize)
        return passes.encode_in_order(self.codec, clips, count, keep)

    def project(self, audio: AudioInput, sample_rate: int | None = None) -> tuple[np.ndarray, ...]:
        """The semantic and the acoustic projection that the codebooks see, [frames, D] each.

        Raises:
            CodeclabError: If the model's quantizer is not split in two, as DAC's is not.
        """
        self._needs_projections("project")
        return self._activations(audio, sample_rate, "semantic", "acoustic")

    def quantize_projected(
        self, semantic: ArrayLike, acoustic: ArrayLike, *, num_codebooks: int | None = None
    ) -> Codes:
        """The two results of `project` -> codes [frames, codebooks]."""
        quantizer = self._needs_projections("quantize_projected")
        keep = self.codec.codebooks_kept(num_codebooks)
        width = quantizer.projection_width
        pair = [as_array(part).astype(np.float32) for part in (semantic, acoustic)]
        if pair[0].shape != pair[1].shape or pair[0].shape[1:] != (width,):
            raise CodeclabError(
                f"projections: the shapes are {pair[0].shape} and {pair[1].shape}; expected "
                f"(frames, {width}) for both"
            )
        joined = np.concatenate(pair, axis=1)
        if not np.isfinite(joined).all():
            raise CodeclabError("projections: have non-finite values; check what made them")
        if not len(joined):
            return Codes(np.zeros((0, keep), np.int32), self.codec.provenance)
        self._flax("quantize_projected").loaded.check_encoder()
        found = engine.run_one(quantizer, QUANTIZING_PROJECTED, self.mesh, [joined], ["codes"])
        return Codes(found["codes"][:, :keep], self.codec.provenance)

    def stream(self, sample_rate: int | None = None, *, num_codebooks: int | None = None) -> Stream:
        """Encode one clip as it arrives. The arguments and the errors are as for `streams`."""
        pool = self._encoding_pool("stream", 1, sample_rate, num_codebooks)
        return Stream(pool, pool.open(name="stream"))

    def streams(
        self, slots: int, sample_rate: int | None = None, *, num_codebooks: int | None = None
    ) -> StreamPool:
        """Encode many callers' audio as it arrives, in shared steps.

        The pool is compiled when it is returned, and keeps the weights that the model has then.

        Args:
            slots: The most callers that it holds at a time. Their memory is taken now.
            sample_rate: Of the samples that will be pushed. By default, the model's.
            num_codebooks: Keep the first few. By default, all.

        Raises:
            CodeclabError: If the encoder needs the whole clip, as S3Tokenizer's does, or the
                devices have too little memory.
        """
        return self._encoding_pool("streams", slots, sample_rate, num_codebooks)

    def latents(
        self,
        audio: AudioInput,
        sample_rate: int | None = None,
        *,
        quantized: bool = True,
        num_codebooks: int | None = None,
    ) -> np.ndarray:
        """One clip -> a vector for each frame, float32 [frames, width].

        Args:
            audio: A path, or an array.
            sample_rate: Of an array, in Hz.
            quantized: True gives what the codes stand for, and False the quantizer's input.
            num_codebooks: Use the first few only, if `quantized`.
        """
        self.codec.check_encoder(latents=True)
        if quantized:
            codes = self.encode(audio, sample_rate, num_codebooks=num_codebooks)
            return self.codec.dequantize(codes)
        if num_codebooks is not None:
            raise CodeclabError("num_codebooks: applies after the quantizer; pass quantized=True")
        return self._activations(audio, sample_rate, "latents")[0]

    def decode(
        self,
        codes: ArrayLike,
        *,
        layout: CodesLayout | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> np.ndarray:
        """Codes -> float32 [samples] at `output_rate`, cut to the length that they record, if any.

        Args:
            codes: Integers [frames, up to all codebooks].
            layout: "codebooks_first" for [codebooks, frames], as transformers gives them. By
                default "frames_first", unless a short clip looks transposed, which is refused.
            seed: Of the noise, for a Flax decoder that draws some, as SNAC's does.
            progress: Whether long work shows a bar.
        """
        self.codec.refresh()
        layout = layout or decoder_input.default_layout(self.codec, [codes], "codes")
        clip = decoder_input.from_codes(self.codec, codes, "codes", layout)
        return passes.finite(self.codec, self._decode([clip], progress, seed)[0], "codes")

    def decode_batch(
        self,
        codes: Iterable[ArrayLike],
        *,
        lengths: ArrayLike | None = None,
        layout: CodesLayout | None = None,
        seed: int = 0,
        progress: bool = True,
        check_finite: bool = True,
    ) -> list[np.ndarray]:
        """Several clips' codes -> their audio, as from `decode`.

        Args:
            codes: A list of [frames, codebooks], or a padded batch [clips, frames, codebooks].
            lengths: Each clip's frames. What follows them is ignored, whatever its values.
            layout: Of each clip, as for `decode`.
            seed: As for `decode`.
            progress: Whether long work shows a bar.
            check_finite: Whether audio with NaN or infinity in it is refused, as `decode` does.
        """
        self.codec.refresh()
        clips = [decoder_input.own_copy(clip, f"codes[{i}]") for i, clip in enumerate(codes)]
        layout = layout or decoder_input.default_layout(self.codec, clips, "codes")
        frames = [None] * len(clips) if lengths is None else as_array(lengths).ravel().tolist()
        if len(frames) != len(clips):
            raise CodeclabError(
                f"lengths: has {len(frames)} values for {len(clips)} clips; give one for each clip"
            )
        checked = [
            decoder_input.from_codes(self.codec, clip, f"codes[{i}]", layout, frames=frames[i])
            for i, clip in enumerate(clips)
        ]
        waves = self._decode(checked, progress, seed)
        if check_finite:
            return [passes.finite(self.codec, x, f"codes[{i}]") for i, x in enumerate(waves)]
        return waves

    def decode_latents(self, latents: ArrayLike, *, quantized: bool = True) -> np.ndarray:
        """[frames, width], as `latents` gives with the same `quantized` -> float32 [samples]."""
        clip = decoder_input.from_latents(self._flax("decode_latents"), latents, quantized)
        return passes.finite(self.codec, self._decode([clip], progress=True, seed=0)[0], "latents")

    def decode_stream(self, *, layout: CodesLayout | None = None, seed: int = 0) -> DecodeStream:
        """Decode one clip as its frames arrive. The arguments are as for `decode`.

        Raises:
            CodeclabError: As for `decode_streams`.
        """
        seed = whole_number("seed", seed, least=0, most=LARGEST_SEED)
        pool = self._decoding_pool("decode_stream", 1, layout)
        return DecodeStream(pool, pool.open(seed=seed, name="stream"))

    def decode_streams(self, slots: int, *, layout: CodesLayout | None = None) -> DecodeStreamPool:
        """Decode many callers' frames as they arrive, in shared steps.

        The pool is compiled when it is returned, and keeps the weights that the decoder has then.

        Args:
            slots: The most callers that it holds at a time. Their memory is taken now.
            layout: Of each push. By default frames first, but a caller whose first push could be
                one frame as [codebooks, 1] is refused.

        Raises:
            CodeclabError: If there is no decoder, it needs the whole clip, or the devices have too
                little memory.
        """
        return self._decoding_pool("decode_streams", slots, layout)

    @property
    def _name(self) -> str:
        return self.codec.provenance.architecture

    def _decode(self, clips: list[DecoderInput], progress: bool, seed: int) -> list[np.ndarray]:
        seed = whole_number("seed", seed, least=0, most=LARGEST_SEED)
        waves = [np.zeros(clip.samples, np.float32) for clip in clips]
        filled = [0] * len(clips)
        self.codec.check_decoder()
        with bars.audio_bar(progress, sum(map(len, waves)) / self.output_rate) as bar:
            for index, piece in passes.decode_pieces(self.codec, clips, bar, seed):
                waves[index][filled[index] :][: len(piece)] = piece
                filled[index] += len(piece)
        return waves

    def _activations(
        self, audio: AudioInput, rate: int | None, *names: str
    ) -> tuple[np.ndarray, ...]:
        clip = audio_io.read(audio, rate, self.sample_rate)
        with bars.audio_bar(True, audio_io.seconds(audio, rate)) as bar:
            [(_, _, found)] = self.codec.encode_clips(
                [clip], 1, self.num_codebooks, bar, None, names
            )
        return tuple(found[name] for name in names)

    def _flax(self, what: str) -> FlaxCodec:
        if not isinstance(self.codec, FlaxCodec):
            raise CodeclabError(f"{what}: {self._name} is not a Flax model; use encode and decode")
        return self.codec

    def _encoding_pool(
        self, what: str, slots: int, sample_rate: int | None, num_codebooks: int | None
    ) -> StreamPool:
        codec = self._flax(what)
        if math.isinf(self.latency):
            raise CodeclabError(
                f"{what}: {self._name} is not causal, and its encoder needs the whole clip; use "
                "encode"
            )
        rate = self.sample_rate if sample_rate is None else sample_rate
        return StreamPool(codec, slots, rate, codec.codebooks_kept(num_codebooks))

    def _decoding_pool(self, what: str, slots: int, layout: CodesLayout | None) -> DecodeStreamPool:
        codec = self._flax(what)
        codec.require_decoder()
        if math.isinf(self.decode_latency):
            raise CodeclabError(
                f"{what}: {self._name} is not causal, and its decoder needs the whole clip; use "
                "decode"
            )
        return DecodeStreamPool(codec, slots, layout)

    def _seconds_ahead(self, task: Task) -> float:
        frames = frames_ahead(task)
        return math.inf if frames is None else float(frames) / self.frame_rate

    def _needs_projections(self, what: str) -> Projects:
        if not isinstance(quantizer := self._flax(what).quantizer, Projects):
            name = self._name
            raise CodeclabError(f"{what}: {name} has no split quantizer; use latents")
        return quantizer


def _name_of(audio: AudioInput, otherwise: str) -> object:
    return audio if isinstance(audio, str | os.PathLike) else otherwise


def _own_copy(audio: AudioInput) -> AudioInput:
    """An iterator may fill the same buffer with its next clip before this one has been read."""
    try:
        samples = as_array(audio)
    except (TypeError, ValueError, RuntimeError):  # reading it will say what is wrong, in its turn
        return audio
    return audio if samples.dtype.kind in "OSU" else samples.copy()


def _check_several(audios: Iterable[AudioInput]) -> None:
    samples = isinstance(audios, np.ndarray | jax.Array) and audios.dtype.kind not in "OU"
    if samples or hasattr(audios, "detach") or isinstance(audios, str | os.PathLike):
        raise CodeclabError(
            "audios: expected a list of clips; call encode for one clip, or pass list(array) "
            "if each row is a clip"
        )
