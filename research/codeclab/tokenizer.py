"""What `load` returns: a model on a mesh, with audio brought to its rate."""

import functools
import itertools
import numbers
import operator
import os
import typing
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from codeclab import progress as bars
from codeclab.errors import CodeclabError
from codeclab.files import PathLike
from codeclab.formats import audio as audio_io
from codeclab.formats import pcm
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance
from codeclab.layers.linear import Precision
from codeclab.layers.rvq import QUANTIZING
from codeclab.models.registry import family_of
from codeclab.runtime import engine
from codeclab.runtime.compile_cache import enable_compile_cache
from codeclab.runtime.mesh import MeshLike, make_mesh, place
from codeclab.runtime.stream import LiveClip
from codeclab.weights import table
from codeclab.weights.checkpoint import Checkpoint, open_checkpoint

Audio = PathLike | ArrayLike
Blocks = Iterable[np.ndarray]  # one clip: mono float32 at the model's rate
_LONGEST_WINDOW = 100_000


def load(
    model: PathLike = "qwen",
    *,
    window: int | None = None,
    precision: Precision = "float32",
    mesh: MeshLike = None,
) -> "Tokenizer":
    """Load a tokenizer from an alias, a hub id, a folder or a GGUF file.

    Args:
        model: "qwen", `owner/name[@revision]`, or a path.
        window: the attention span in positions, two to a frame. The default gives the official
            codes; 250 gives those of transformers 5.
        precision: "tensorfloat32" and "bfloat16" are faster on accelerators and change codes.
        mesh: the devices, all of this host's by default. A count, `(data, model)`, "4x2", a
            platform, one device such as "cuda:0", or a `jax.sharding.Mesh`.
    """
    if precision not in typing.get_args(Precision):
        choices = ", ".join(typing.get_args(Precision))
        raise CodeclabError(f"precision: {precision!r} is unknown; choose from {choices}")
    if window is not None:
        window = _count(window, "window", _LONGEST_WINDOW)
    return Tokenizer(open_checkpoint(model), make_mesh(mesh), window, precision)


class Tokenizer:
    """Made by `load`. Audio is a path, or an array with its `sample_rate`.

    Arrays are [samples], [samples, channels] or [channels, samples], as floats or integer PCM.
    `model` is the Flax encoder; changes to it take effect at the next call.
    """

    def __init__(
        self, checkpoint: Checkpoint, mesh: Mesh, window: int | None, precision: Precision
    ) -> None:
        enable_compile_cache()
        self.mesh = mesh
        self._family, self._precision = family_of(checkpoint), precision
        self.model, digest = self._family.load_encoder(
            checkpoint, functools.partial(place, mesh), window, precision
        )
        self._note_digest(digest)

    def __repr__(self) -> str:
        return (
            f"Tokenizer({self._family.name}, {self.sample_rate} Hz, {self.frame_rate:g} frames/s, "
            f"{self.num_codebooks} codebooks of {self.codebook_size}, "
            f"{self.mesh.size} x {self.mesh.devices.flat[0].platform})"
        )

    @property
    def sample_rate(self) -> int:
        return self.model.cfg.sampling_rate

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.model.cfg.hop

    @property
    def num_codebooks(self) -> int:
        return self.model.cfg.num_quantizers

    @property
    def codebook_size(self) -> int:
        return self.model.cfg.codebook_size

    @property
    def provenance(self) -> Provenance:
        """What this tokenizer's codes record. The digest follows changes to `model`."""
        weights, digested = jax.tree.leaves(self.model), [ref() for ref in self._digested]
        if len(weights) != len(digested) or any(map(operator.is_not, weights, digested)):
            self._note_digest(table.digest(self._family.encoder.table(self.model)))
        return Provenance(
            self._family.name,
            self._digest,
            self.model.window,
            self._precision,
            self.sample_rate,
            self.model.cfg.hop,
            self.codebook_size,
        )

    def _note_digest(self, digest: str) -> None:
        self._digest = digest
        self._digested = [weakref.ref(weight) for weight in jax.tree.leaves(self.model)]

    def encode(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        num_codebooks: int | None = None,
        progress: bool = True,
    ) -> Codes:
        """One clip of any length -> codes [frames, codebooks]."""
        clip = audio_io.read(audio, sample_rate, self.sample_rate)
        with bars.audio_bar(progress, audio_io.seconds(audio, sample_rate)) as bar:
            [(_, codes)] = encode_clips(self, [clip], 1, num_codebooks, bar)
        return codes

    def encode_batch(
        self,
        audios: Iterable[Audio],
        sample_rate: int | Sequence[int | None] | None = None,
        *,
        num_codebooks: int | None = None,
        progress: bool = True,
    ) -> list[Codes]:
        """Clips of any lengths -> their codes, in order. Give one rate, or one for each clip."""
        samples = isinstance(audios, np.ndarray | jax.Array) and audios.dtype.kind not in "OU"
        if samples or isinstance(audios, str | os.PathLike):
            raise CodeclabError(
                "audios: expected a list of clips; call encode for one clip, or pass list(array) "
                "if each row is a clip"
            )
        audios = list(audios)
        given: Any = sample_rate
        rates = list(given) if np.ndim(given) else [given] * len(audios)
        if len(rates) != len(audios):
            raise CodeclabError(
                f"sample_rate: {len(rates)} rates for {len(audios)} clips; give one, or one each"
            )
        clips = [
            audio_io.read(audio, rate, self.sample_rate, f"audios[{i}]")
            for i, (audio, rate) in enumerate(zip(audios, rates, strict=True))
        ]
        # Long clips go first, so that the rows of a batch run out at about the same time.
        seconds = list(map(audio_io.seconds, audios, rates))
        order = sorted(range(len(clips)), key=lambda i: -seconds[i])
        with bars.audio_bar(progress, sum(seconds)) as bar:
            found = encode_clips(self, [clips[i] for i in order], len(clips), num_codebooks, bar)
            by_index = {order[at]: codes for at, codes in found}
        return [by_index[i] for i in range(len(clips))]

    def project(self, audio: Audio, sample_rate: int | None = None) -> tuple[np.ndarray, ...]:
        """The semantic and the acoustic projection that the codebooks see, [frames, D] each."""
        names = ("semantic", "acoustic")
        clip = _columns(audio_io.read(audio, sample_rate, self.sample_rate))
        outputs = engine.run_one(self.model, self.model.encoding, self.mesh, clip, names)
        return tuple(outputs[name] for name in names)

    def quantize_projected(
        self, semantic: ArrayLike, acoustic: ArrayLike, *, num_codebooks: int | None = None
    ) -> Codes:
        """The two results of `project` -> codes [frames, codebooks]."""
        keep, width = codebooks_kept(self, num_codebooks), self.model.cfg.codebook_dim
        pair = [np.asarray(semantic, np.float32), np.asarray(acoustic, np.float32)]
        if pair[0].shape != pair[1].shape or pair[0].shape[1:] != (width,):
            raise CodeclabError(
                f"projections: the shapes are {pair[0].shape} and {pair[1].shape}; expected "
                f"(frames, {width}) for both"
            )
        joined = np.concatenate(pair, axis=1)
        if not np.isfinite(joined).all():
            raise CodeclabError("projections: have non-finite values; check what made them")
        if not len(joined):
            return Codes(np.zeros((0, keep), np.int32), self.provenance)
        found = engine.run_one(self.model.quantizer, QUANTIZING, self.mesh, [joined], ["codes"])
        return Codes(found["codes"][:, :keep], self.provenance)

    def stream(
        self, sample_rate: int | None = None, *, num_codebooks: int | None = None
    ) -> "Stream":
        """Encode one clip as it arrives. `sample_rate` defaults to the model's."""
        rate = self.sample_rate if sample_rate is None else sample_rate
        return Stream(self, rate, codebooks_kept(self, num_codebooks))


class Stream:
    """Made by `Tokenizer.stream`. Its results, joined, are the codes of the whole clip."""

    def __init__(self, tokenizer: Tokenizer, sample_rate: int, num_codebooks: int) -> None:
        model = tokenizer.model
        self._conditioner = audio_io.Conditioner("stream", sample_rate, tokenizer.sample_rate)
        self._clip: LiveClip | None = LiveClip(model, model.encoding, tokenizer.mesh, "codes")
        self._provenance = tokenizer.provenance
        self._none = np.zeros((0, num_codebooks), np.int32)

    def push(self, samples: ArrayLike) -> Codes:
        """Add samples. Returns the frames that they complete, which may be none."""
        if self._clip is None:
            raise CodeclabError("stream: it has been flushed; start another with stream()")
        mono = self._conditioner.push(pcm.by_channel(samples, "stream"))
        return self._codes(*self._clip.feed(mono[:, None], last=False))

    def flush(self) -> Codes:
        """End the clip and free its memory. Returns the remaining frames."""
        clip, self._clip = self._clip, None
        if clip is None:
            return self._codes([], 0)
        return self._codes(*clip.feed(self._conditioner.flush()[:, None], last=True))

    def _codes(self, pieces: list[np.ndarray], samples: int) -> Codes:
        kept = [piece[:, : self._none.shape[1]] for piece in pieces]
        return Codes(np.concatenate([self._none, *kept]), self._provenance, samples)


def encode_clips(
    tok: Tokenizer,
    clips: Iterable[Blocks],
    count: int,
    num_codebooks: int | None,
    bar: Any,
    failed: Callable[[int, CodeclabError], None] | None = None,
) -> Iterator[tuple[int, Codes]]:
    """Each clip's index and codes as it ends. `bar` counts the seconds done.

    With `failed`, a clip whose reading fails is reported there and the others go on.
    """
    keep, provenance = codebooks_kept(tok, num_codebooks), tok.provenance
    for index, samples, outputs in run_encoder(tok, clips, count, ["codes"], bar, failed):
        yield index, Codes(np.ascontiguousarray(outputs["codes"][:, :keep]), provenance, samples)


def run_encoder(
    tok: Tokenizer,
    clips: Iterable[Blocks],
    count: int,
    names: Sequence[str],
    bar: Any,
    failed: Callable[[int, CodeclabError], None] | None = None,
) -> Iterator[tuple[int, int, engine.Arrays]]:
    """As `encode_clips`, giving each clip's index, its samples and the named outputs."""
    broken = set()

    def guarded(index: int, clip: Blocks) -> Blocks:
        try:
            yield from _columns(clip)
        except CodeclabError as error:
            if failed is None:
                raise
            broken.add(index)
            failed(index, error)

    def pieces() -> Iterator[Any]:
        task, read = tok.model.encoding, itertools.starmap(guarded, enumerate(clips))
        for span, arrays in engine.run_clips(tok.model, task, tok.mesh, read, count, names):
            bar.update(span.positions / tok.sample_rate)
            yield span, arrays

    return (clip for clip in engine.whole_clips(pieces()) if clip[0] not in broken)


def codebooks_kept(tok: Tokenizer, wanted: int | None) -> int:
    most = tok.num_codebooks
    return most if wanted is None else _count(wanted, "num_codebooks", most)


def _columns(clip: Blocks) -> Blocks:
    return (block[:, None] for block in clip)


def _count(value: Any, name: str, most: int) -> int:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise CodeclabError(f"{name}: is {value!r}; give a whole number from 1 to {most:,}")
    return int(value)
