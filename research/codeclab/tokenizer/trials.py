"""Quick trials of a user's Flax network, before it makes codes or audio.

They compare a few short clips through the bare network with what the runtime would give for them,
and with what a saved copy would. `codeclab.testing.check_model` is slower, and says more.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from codeclab.errors import CodeclabError, refuse_if
from codeclab.formats import audio
from codeclab.formats.provenance import Provenance
from codeclab.layers.task import Outputs, Task
from codeclab.models.base import Decoder, Encoder
from codeclab.models.family import Family
from codeclab.models.networks import (
    BaseDecoder,
    RandomDecoder,
    set_to_inference,
    with_noise_columns,
)
from codeclab.runtime import engine
from codeclab.storage.files import sample_speech
from codeclab.tokenizer.codec import Arrays, check_codes_in_range
from codeclab.weights.table import by_path

_CLIPS = 4
_LEAST_FRAMES = 8  # of a clip
_FLIPPED_SHARE = 0.02  # of the frames: far more than have a near-tie
_INSIST = "strict=False in load or from_modules"
UserNetwork = Encoder | Decoder


@functools.partial(jax.jit, static_argnames="is_encoder")
def _call(
    network: Callable[..., object], rows: jax.Array, lengths: jax.Array, is_encoder: bool
) -> Outputs:
    """Input as the runtime has it, [B, positions, C] -> the outputs that the runtime reads."""
    with jax.default_matmul_precision("highest"):
        found = network(rows[..., 0] if is_encoder else rows, lengths)
    if not is_encoder:
        return {"wave": jnp.reshape(cast(jax.Array, found), (len(rows), -1))}
    found = found if isinstance(found, dict) else {}
    return {name: found[name] for name in ("codes", "latents") if name in found}


class Trial:
    """One network on a few clips. Each `check_` method raises `CodeclabError` if it fails.

    Args:
        network: An encoder or a decoder.
        task: How the runtime calls it.
        made_by: The model's provenance.
        output_rate: Of decoded audio, in Hz.
        strict: False makes warnings of the faults that a user may choose to accept.
    """

    _side: str  # "encoder" or "decoder"

    def __init__(
        self, network: UserNetwork, task: Task, made_by: Provenance, output_rate: int, strict: bool
    ) -> None:
        self._network, self._task, self._made_by = network, task, made_by
        self._output_rate, self._strict = output_rate, strict
        self._name = made_by.architecture
        self._size = next((size for size in task.sizes if size >= _LEAST_FRAMES), task.sizes[-1])
        # A whole clip fills its row, and so has no padding. One on a tape crosses a chunk's end.
        self._frames = self._size if task.whole else self._size + 3 * task.block
        self._clips = self._make_clips()

    def _make_clips(self) -> np.ndarray:
        """[clips, positions, C]"""
        raise NotImplementedError

    def _neighbour(self, frames: int) -> np.ndarray:
        """A clip [positions, C] that is unlike the others."""
        raise NotImplementedError

    def _check_shapes(self, outputs: Arrays) -> None:
        """Of one clip in a batch of its own."""
        raise NotImplementedError

    def _run(self, network: UserNetwork, rows: np.ndarray, lengths: Sequence[int]) -> Arrays:
        found = _call(network, rows, np.array(lengths, np.int32), self._side == "encoder")
        return jax.device_get(found)

    def _each_alone(self, network: UserNetwork) -> list[Arrays]:
        batches = [self._run(network, clip[None], [len(clip)]) for clip in self._clips]
        for outputs in batches:
            self._check_shapes(outputs)
        return [{name: values[0] for name, values in outputs.items()} for outputs in batches]

    @functools.cached_property
    def _alone(self) -> list[Arrays]:
        return self._each_alone(self._network)

    def _agrees(self, others: Sequence[Arrays]) -> bool:
        """Whether each clip's outputs begin as they do alone, but for rounding."""
        is_exact = self._made_by.precision == "float32"
        changed_frames = np.zeros(self._frames, int)
        for alone, other in zip(self._alone, others, strict=True):
            for name, wanted in alone.items():
                if name == "codes":
                    changed_frames += (other[name][: len(wanted)] != wanted).any(axis=1)
                    continue
                tolerance = (
                    1e-3 if is_exact and wanted.itemsize >= 4 else 5e-2
                )  # far above rounding
                ours, theirs = (np.float32(x).ravel()[: wanted.size] for x in (wanted, other[name]))
                if not np.abs(theirs - ours).max() <= tolerance * np.abs(ours).max():
                    return False
        # Rounding in float32 flips a rare code, but not many, nor the same frame's in most clips.
        are_few = changed_frames.sum() <= max(_CLIPS, _FLIPPED_SHARE * _CLIPS * self._frames)
        return not is_exact or (are_few and changed_frames.max() <= _CLIPS // 2)

    def check(self, mesh: Mesh, family: Family) -> None:
        """Make all the checks of this trial."""
        self.check_batching(mesh)
        self.check_saved_copy(family)

    def check_batching(self, mesh: Mesh) -> None:
        """Try the outputs' shapes, and that a clip's outputs are the same among other clips.

        `mesh` must have one row of devices, so that the clips of a tape do meet.
        """
        if not all(np.isfinite(x).all() for outputs in self._alone for x in outputs.values()):
            raise CodeclabError(
                f"{self._name}: its {self._side} gives non-finite values; check its weights, and "
                "its divisions and logarithms"
            )
        if not self._task.whole:
            if not self._agrees(self._on_a_tape(mesh)):
                made, method = (
                    ("codes", "encoding") if self._side == "encoder" else ("samples", "decoding")
                )
                raise CodeclabError(
                    f"{self._name}: a clip's {made} depend on its neighbours or on where chunks "
                    f"end, so its Task is wrong; remove `{method}` to run each clip whole, or find "
                    "the fault with codeclab.testing.check_model"
                )
        elif not self._agrees([self._padded(clip) for clip in self._clips]):
            refuse_if(
                self._strict,
                f"{self._name}: what its {self._side} gives for a clip depends on the padding or "
                "on the other clips of a batch",
                "call .eval() on it if it has a BatchNorm, and mask the padding by `lengths` in "
                "every layer that mixes frames",
                _INSIST,
            )

    def _padded(self, clip: np.ndarray) -> Arrays:
        """The clip's outputs in a longer row, beside another clip."""
        longer = next((size for size in self._task.sizes if size >= 2 * self._size), 2 * self._size)
        neighbour = self._neighbour(longer)
        rows = np.stack([np.pad(clip, ((0, len(neighbour) - len(clip)), (0, 0))), neighbour])
        outputs = self._run(self._network, rows, [len(clip), len(neighbour)])
        return {name: values[0] for name, values in outputs.items()}

    def _on_a_tape(self, mesh: Mesh) -> list[Arrays]:
        """Each clip's outputs, when it lies between two others and across chunks."""
        task = dataclasses.replace(self._task, sizes=(self._size,), halves=None)
        neighbour = self._neighbour(self._size // 2 + 1)
        tape = [neighbour, *(x for clip in self._clips for x in (clip, neighbour))]
        if isinstance(self._network, RandomDecoder):
            tape = [with_noise_columns(clip, 0) for clip in tape]
        clips, names = ([clip] for clip in tape), list(self._alone[0])
        pieces = engine.run_clips(self._network, task, mesh, clips, 1, names)
        found = {index: outputs for index, _, outputs in engine.whole_clips(pieces)}
        return [found[index] for index in range(1, len(tape), 2)]

    def check_saved_copy(self, family: Family) -> None:
        """Try that the config and the weights, which are all that codes record, make this network.

        One with other variables than its config builds has a digest of its own, and is not saved.
        """
        options: dict[str, object] = {"precision": self._made_by.precision}
        if self._side == "encoder" and self._made_by.window is not None:
            options["window"] = self._made_by.window
        component = family.encoder if self._side == "encoder" else family.decoder
        assert component is not None
        copy = component.outline(self._network.cfg, **options)
        set_to_inference(copy)
        if isinstance(copy, BaseDecoder) and hasattr(self._network, "quantizer"):
            copy.use_quantizer(nnx.clone(self._network.quantizer))
        ours, theirs = by_path(self._network), by_path(copy)
        if {p: v.shape for p, v in ours.items()} != {p: v.shape for p, v in theirs.items()}:
            return
        for path, variable in theirs.items():
            variable.set_value(ours[path].get_value())
        # Equal structures include equal attributes, so the two need not be run.
        structure: object = jax.tree.structure(copy)
        is_same = structure == jax.tree.structure(self._network)
        if not is_same and not self._agrees(self._each_alone(copy)):
            refuse_if(
                self._strict,
                f"{self._name}: a saved copy of its {self._side} would give other results, with "
                "the same config and weights",
                "call .eval() on it, and keep every setting in its config and every random number "
                "in a variable",
                _INSIST,
            )


class EncoderTrial(Trial):
    _side = "encoder"

    def _make_clips(self) -> np.ndarray:
        rate = self._made_by.sample_rate
        speech = np.concatenate(list(audio.read_file(sample_speech() / "austen-1.flac", rate)))
        shape = self._frames * self._task.hop, 1
        return np.stack([np.resize(speech[rate * (1 + i) :], shape) for i in range(_CLIPS)])

    def _neighbour(self, frames: int) -> np.ndarray:
        shape = frames * self._task.hop, 1
        return 0.5 * np.random.default_rng(0).standard_normal(shape, np.float32)

    def _check_shapes(self, outputs: Arrays) -> None:
        cfg = cast(Encoder, self._network).cfg
        if "codes" not in outputs:
            raise CodeclabError(
                f"{self._name}: its encoder gave no codes; return a dict with `codes`"
            )
        for name, values in outputs.items():
            is_codes = name == "codes"
            shape = 1, self._frames, cfg.num_quantizers if is_codes else cfg.hidden_size
            kind = jnp.integer if is_codes else jnp.floating
            if values.shape != shape or not jnp.issubdtype(values.dtype, kind):
                width = "num_quantizers" if is_codes else "hidden_size"
                raise CodeclabError(
                    f"{self._name}: its encoder gave {name} as {values.dtype} {list(values.shape)} "
                    f"for one clip of {self._frames} frames; return {kind.__name__} values [batch, "
                    f"frames, {width}], here {list(shape)}, or correct hop or {width}"
                )
        check_codes_in_range(outputs["codes"][0], self._made_by)


class DecoderTrial(Trial):
    _side = "decoder"

    def _make_clips(self) -> np.ndarray:
        return self._random_codes(_CLIPS, self._frames)

    def _neighbour(self, frames: int) -> np.ndarray:
        return self._random_codes(1, frames)[0, ::-1]

    def _random_codes(self, clips: int, frames: int) -> np.ndarray:
        sizes = self._made_by.sizes(self._network.cfg.num_quantizers)
        codes = np.random.default_rng(0).integers(sizes, size=(clips, frames, len(sizes)))
        return codes.astype(np.int32)

    def _check_shapes(self, outputs: Arrays) -> None:
        wave, made_by = outputs["wave"], self._made_by
        samples = round(self._frames * made_by.hop * self._output_rate / made_by.sample_rate)
        if wave.size != samples or not jnp.issubdtype(wave.dtype, jnp.floating):
            raise CodeclabError(
                f"{self._name}: its decoder gave {wave.size:,} {wave.dtype} values for "
                f"{self._frames} frames; return {samples:,} floats, or correct hop or output_rate"
            )


class FewerCodebooksTrial(DecoderTrial):
    """For a decoder that is to get only the first codebooks, and -1 in place of the others."""

    def check(self, mesh: Mesh, family: Family) -> None:
        """Try that -1 is not used as an index, to which JAX answers with another code's entry."""
        *_, size_before, size = self._made_by.sizes(self._network.cfg.num_quantizers)
        *_, before, last = self._clips[0].T

        def decoded(before: np.ndarray | int, last: np.ndarray | int) -> np.ndarray:
            """The first clip's audio, with these codes in its last two codebooks."""
            codes = self._clips[:1].copy()
            codes[..., -2], codes[..., -1] = before, last
            return self._run(self._network, codes, [self._frames])["wave"].astype(np.float32)

        def same(ours: np.ndarray, theirs: np.ndarray) -> bool:
            tolerance = 1e-4 if self._made_by.precision == "float32" else 1e-2
            return bool(np.abs(theirs - ours).max() <= tolerance * np.abs(ours).max())

        left_out, whole = decoded(before, -1), decoded(before, last)
        # With a table for each codebook, a negative index counts from that table's end.
        wraps = (
            same(left_out, decoded(before, size - 1))
            and same(whole, decoded(before, last - np.int64(size)))
            and not same(left_out, whole)
        )
        # With one table for all, it reaches into the codebook before, so the two can trade places.
        spills = same(
            left_out, decoded(size_before - 1, before - np.int64(size_before))
        ) and not same(left_out, decoded(size_before - 1, -1))
        if wraps or spills or not np.isfinite(left_out).all():
            refuse_if(
                self._strict,
                f"{self._name}: its decoder takes the code -1, which marks a codebook that is left "
                "out, as an index",
                "decode all the codebooks, or mask it, as by jnp.where(codes[..., None] < 0, 0, x)",
                _INSIST,
            )
