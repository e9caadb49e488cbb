"""Codes as a language model takes them: delayed by codebook, or flat in one vocabulary.

All but `drop_repeats` keep leading axes, and give JAX arrays for JAX arrays, also under `jit`.
"""

from __future__ import annotations  # or `help` spells out ArrayLike

from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import whole_number
from codeclab.errors import CodeclabError
from codeclab.formats.arrays import as_array
from codeclab.formats.codes import Codes

if TYPE_CHECKING:
    import jax

    Array = np.ndarray | jax.Array


def delay(codes: ArrayLike, delays: ArrayLike, fill: int) -> Array:
    """Move each codebook later by its delay: [..., T, K] -> [..., T + max(delays), K].

    With delays 0, 1 and 2, the frames a, b and c become these steps, where a dot is `fill`:

        codebook 0   a b c . .
        codebook 1   . a b c .
        codebook 2   . . a b c

    A prompt of P frames fixes the first P steps. In the steps after those, keep the prompt's codes,
    and sample where its delayed copy has `fill`.

    Args:
        codes: One clip, or clips of one length. In a padded batch a shorter clip would be
            followed by its padding and not by `fill`, so delay each clip before padding.
        delays: Frames, for each codebook. Under `jit` they must be static.
        fill: The id of the places before and after a codebook's codes.
    """
    xp, values = as_integers("codes", codes, axes=2)
    shifts = _shifts(delays, values.shape[-1])
    limits = np.iinfo(values.dtype)
    fill = whole_number("fill", fill, least=limits.min, most=limits.max)
    leading = [(0, 0)] * (values.ndim - 2)
    moved = [
        xp.pad(values[..., k], [*leading, (shift, max(shifts) - shift)], constant_values=fill)
        for k, shift in enumerate(shifts)
    ]
    return xp.stack(moved, axis=-1)


def undelay(codes: ArrayLike, delays: ArrayLike) -> Array:
    """The inverse of `delay`: [..., S, K] -> [..., S - max(delays), K].

    While a model is still sampling, this gives the frames that are complete so far, which can go
    to `Tokenizer.decode_stream`. At first there are none.
    """
    xp, values = as_integers("codes", codes, axes=2)
    shifts = _shifts(delays, values.shape[-1])
    frames = max(values.shape[-2] - max(shifts), 0)
    return xp.stack([values[..., s : s + frames, k] for k, s in enumerate(shifts)], axis=-1)


def flatten_codes(codes: ArrayLike, codebook_size: int, *, offset: int = 0) -> Array:
    """Frame after frame as int32 ids of one vocabulary: [..., T, K] -> [..., T * K].

    Code `c` of codebook `k` becomes `offset + k * codebook_size + c`.

    Raises:
        CodeclabError: If a code of a NumPy array is outside its codebook, since its id would be
            that of another code. JAX arrays are not checked.
    """
    xp, values = as_integers("codes", codes, axes=2)
    *leading, frames, codebooks = values.shape
    starts = _starts(codebooks, codebook_size, offset)
    if xp is np and (place := first_outside(values, codebook_size)):
        raise CodeclabError(
            f"codes: {values[place]} at {list(place)} is outside a codebook of {codebook_size}; "
            "flatten before adding end or padding tokens, or give a codebook_size that holds them"
        )
    return (values.astype(np.int32) + starts).reshape(*leading, frames * codebooks)


def unflatten_codes(
    tokens: ArrayLike, num_codebooks: int, codebook_size: int, *, offset: int = 0
) -> Array:
    """The inverse of `flatten_codes`: [..., T * K] -> int32 [..., T, K].

    Raises:
        CodeclabError: If the last frame is not whole, or if an id of a NumPy array is not of the
            codebook whose turn it is. JAX arrays are not checked for that. For what a model has
            sampled, use `Vocabulary.codes`, which can drop such ids.
    """
    xp, values = as_integers("tokens", tokens, axes=1)
    codebooks = whole_number("num_codebooks", num_codebooks)
    frames, spare = divmod(values.shape[-1], codebooks)
    if spare:
        raise CodeclabError(
            f"tokens: {values.shape[-1]} are not whole frames of {codebooks} codebooks; drop the "
            f"last {spare}, or use Vocabulary.codes(ids, invalid='drop')"
        )
    by_frame = values.reshape(*values.shape[:-1], frames, codebooks)
    codes = by_frame - _starts(codebooks, codebook_size, offset)
    if xp is np and (place := first_outside(codes, codebook_size)):
        raise CodeclabError(
            f"tokens: {by_frame[place]} in frame {place[-2]} is not of codebook {place[-1]}; use "
            "Vocabulary.codes(ids, invalid='drop'), or sample within Vocabulary.allowed"
        )
    return codes.astype(np.int32)


def drop_repeats(codes: ArrayLike) -> np.ndarray:
    """One clip's codes [T, K] without the frames whose first code repeats the frame before's.

    Orpheus's data is prepared so. It shortens pauses and held sounds, and with them the clip.
    The result's length depends on the values, so it is always NumPy.
    """
    _, values = as_integers("codes", as_array(codes), axes=2)
    if values.ndim != 2:
        raise CodeclabError(f"codes: have the shape {list(values.shape)}; give one clip's")
    is_new = np.ones(len(values), bool)
    is_new[1:] = values[1:, 0] != values[:-1, 0]
    return Codes(values[is_new], getattr(codes, "provenance", None))


def as_integers(name: str, given: ArrayLike, axes: int) -> tuple[ModuleType, Array]:
    """The array's library and the array, which must be integers with at least `axes` axes."""
    xp = getattr(given, "__array_namespace__", lambda: np)()
    values = as_array(given) if xp is np else xp.asarray(given)
    if values.dtype == object:  # pandas gives a Parquet cell as an array of arrays
        values = np.array(values.tolist())
    if values.ndim < axes or not np.issubdtype(values.dtype, np.integer):
        shape = ("", " [..., steps]", " [..., frames, codebooks]")[axes]
        raise CodeclabError(f"{name}: is {values.dtype} {list(values.shape)}; give integers{shape}")
    return xp, values


def _shifts(delays: ArrayLike, codebooks: int) -> list[int]:
    shifts = [whole_number("a delay", shift, least=0) for shift in np.ravel(delays).tolist()]
    if len(shifts) != codebooks or not codebooks:
        raise CodeclabError(
            f"delays: has {len(shifts)} values for {codebooks} codebooks; give one for each, and "
            "codes as [..., frames, codebooks]"
        )
    return shifts


def _starts(codebooks: int, codebook_size: int, offset: int) -> np.ndarray:
    """The first id of each codebook."""
    size = whole_number("codebook_size", codebook_size)
    first = whole_number("offset", offset, least=0, most=2**31 - codebooks * size)
    return first + size * np.arange(codebooks, dtype=np.int32)


def first_outside(codes: Array, size: int | np.ndarray) -> tuple[int, ...] | None:
    """The index of the first code that is outside its codebook. `size` may be one for each."""
    places = np.argwhere((codes < 0) | (codes >= size))
    return tuple(places[0].tolist()) if len(places) else None
