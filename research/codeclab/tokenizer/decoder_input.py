"""Codes and latents as people hand them in, checked and made ready for a decoder."""

from __future__ import annotations  # or `help` spells out ArrayLike

import dataclasses
import typing
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import whole_number
from codeclab.errors import CodeclabError, refuse_if
from codeclab.formats.arrays import as_array
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance
from codeclab.models.base import OwnsCodebooks
from codeclab.tokenizer.codec import Codec, DecoderInput
from codeclab.tokenizer.flax_codec import FlaxCodec

CodesLayout = Literal["frames_first", "codebooks_first"]
Shape = tuple[int, ...]
_SPECIAL_TOKENS = 8  # how far past a codebook's end language models put theirs


def check_layout(layout: CodesLayout) -> None:
    if layout not in typing.get_args(CodesLayout):
        raise CodeclabError(f"layout: {layout!r} is unknown; give frames_first or codebooks_first")


def doubtful_shapes(shapes: Iterable[Shape], most: int) -> set[Shape]:
    """Of the shapes of a batch's or a folder's clips, those that must not be read frames first.

    A clip with up to `most` frames fits a model of `most` codebooks either way round. It is in
    doubt if the clips as a whole look like [codebooks, frames].
    """
    tables = {shape for shape in shapes if len(shape) == 2 and min(shape)}
    firsts, seconds = ({shape[axis] for shape in tables} for axis in (0, 1))
    one_fits_only_transposed = any(first <= most < second for first, second in tables)
    only_the_second_axis_varies = len(firsts) == 1 and len(seconds) > 1
    all_are_wide = all(first < second < most for first, second in tables)
    if one_fits_only_transposed or only_the_second_axis_varies or all_are_wide:
        return {shape for shape in tables if max(shape) <= most}
    return set()


def layout_needed(name: object, shape: Shape) -> CodeclabError:
    return CodeclabError(
        f"{name}: in the shape {list(shape)} either axis could be the codebooks; give the layout "
        "(--layout), frames_first or codebooks_first"
    )


def default_layout(codec: Codec, clips: Sequence[ArrayLike], name: str) -> CodesLayout:
    """Frames first, unless the clips' shapes put that in doubt, which is refused."""
    # Codes that know their provenance are frames first, and so are their companions.
    if not any(getattr(clip, "provenance", None) for clip in clips):
        shapes = [_as_numbers(clip, name).shape for clip in clips]
        if doubtful := doubtful_shapes(shapes, codec.num_codebooks):
            raise layout_needed(name, min(doubtful))
    return "frames_first"


def own_copy(given: ArrayLike, name: str) -> np.ndarray:
    """Of one clip's codes, from an iterator that may fill the same buffer with the next."""
    return (given if isinstance(given, Codes) else _as_numbers(given, name)).copy()


def _as_numbers(given: ArrayLike, name: str) -> np.ndarray:
    try:
        stored = as_array(given)
        # pandas gives a Parquet cell as an array of arrays.
        return np.array(stored.tolist()) if stored.dtype == object else stored
    except CodeclabError:
        raise
    except ValueError:
        raise CodeclabError(f"{name}: its rows differ in length; give one clip's codes") from None


def from_codes(
    codec: Codec,
    given: ArrayLike,
    name: str,
    layout: CodesLayout = "frames_first",
    *,
    frames: int | None = None,
    keep: int | None = None,
) -> DecoderInput:
    """Only the first `frames` frames count, and of them the first `keep` codebooks."""
    codec.check_decoder()
    _check_provenance(codec, getattr(given, "provenance", None), name, layout)
    codes, ours = as_frames(given, name, layout, codec.num_codebooks), codec.provenance
    if frames is not None:
        codes = codes[: whole_number(f"the length of {name}", frames, least=0, most=len(codes))]
    count = codec.codebooks_kept(codes.shape[1])
    _check_range(codes, name, ours.sizes(count))
    whole = len(codes) * ours.hop
    samples = min(getattr(given, "num_samples", None) or whole, whole)
    return DecoderInput(ours.keep(codes, keep or count), codec.output_samples(samples))


def as_frames(given: ArrayLike, name: str, layout: CodesLayout, most: int) -> np.ndarray:
    """Integers [frames, 1 to `most` codebooks]."""
    check_layout(layout)
    stored = _as_numbers(given, name)
    codes = stored if layout == "frames_first" else stored.T
    if codes.ndim == 2 and codes.dtype.kind in "iu" and 1 <= codes.shape[1] <= most:
        return codes
    axes = ["frames", f"up to {most} codebooks"][:: 1 if layout == "frames_first" else -1]
    flipped = codes.ndim == 2 and len(codes) <= most < codes.shape[1]
    raise CodeclabError(
        f"{name}: is {stored.dtype} {list(stored.shape)}; expected integers [{', '.join(axes)}]"
        + (", so transpose it, name its layout or choose its model" if flipped else "")
    )


def _check_range(codes: np.ndarray, name: str, sizes: Sequence[int]) -> None:
    outside = np.argwhere((codes < 0) | (codes >= sizes))
    if not len(outside):
        return
    frame, book = outside[0]
    value, size = codes[frame, book], sizes[book]
    cure = (
        "which is likely an end or padding token; cut off the padding, or give decode_batch lengths"
    )
    if value >= size + _SPECIAL_TOKENS:
        cure = (
            "which may be an end or padding token, or carry a vocabulary's offset; remove that, "
            "or choose the model that made the codes"
        )
    raise CodeclabError(
        f"{name}: has the code {value} at frame {frame}, codebook {book}, outside 0 to "
        f"{size - 1}, {cure}"
    )


def _check_provenance(
    codec: Codec, theirs: Provenance | None, name: str, layout: CodesLayout
) -> None:
    if theirs is None:
        return
    ours = codec.provenance
    if layout == "codebooks_first":
        raise CodeclabError(
            f"{name}: came from codeclab, so it is [frames, codebooks]; leave the layout out"
        )
    if theirs.architecture != ours.architecture:
        raise CodeclabError(
            f"{name}: was made by a {theirs.architecture} model, not {ours.architecture}; choose "
            "the model that made it"
        )
    if ours.levels and theirs.levels != ours.levels:
        raise CodeclabError(
            f"{name}: its columns are not this model's first levels; keep fewer codebooks with "
            "num_codebooks or provenance.keep, not by slicing"
        )
    # A code stands for the same sound whatever window and precision chose it.
    theirs = dataclasses.replace(theirs, window=ours.window, precision=ours.precision)
    if differences := theirs.differences(ours):
        refuse_if(
            codec.strict,
            f"{name}: was made by another model ({', '.join(differences)}), so it sounds right "
            "only if this model is a version of that one",
            "choose the model that made it",
        )


def from_latents(codec: FlaxCodec, given: ArrayLike, quantized: bool) -> DecoderInput:
    codec.check_decoder()
    quantizer, latents = codec.quantizer, as_array(given)
    cfg, decoder = codec.loaded.model.cfg, codec.loaded.decoder
    is_float = "float" in latents.dtype.name  # bfloat16 is not of NumPy's float kind
    if not is_float or latents.shape[1:] != (cfg.hidden_size,) or not len(latents):
        raise CodeclabError(
            f"latents: are {latents.dtype} {list(latents.shape)}; expected floats "
            f"[frames, {cfg.hidden_size}]"
        )
    if not np.isfinite(latents).all():
        raise CodeclabError("latents: have non-finite values; check what made them")
    values = latents.astype(np.float32)
    if not quantized:
        values = codec.quantize(values)
    elif isinstance(decoder, OwnsCodebooks):
        values = decoder.convert_latents(quantizer, values)
    return DecoderInput(values, codec.output_samples(len(values) * cfg.hop))
