"""Where a codec's codes lie among a language model's ids."""

from __future__ import annotations  # or `help` spells out ArrayLike

import bisect
import dataclasses
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import whole_number
from codeclab.data.patterns import as_integers
from codeclab.errors import CodeclabError

if TYPE_CHECKING:
    from codeclab.data.patterns import Array

LARGEST_ID = 2**31 - 2  # so that ids, and the number of them, fit in JAX's int32


@dataclasses.dataclass(frozen=True)
class IdLayout:
    """Each codebook has a range of ids of its own, right after the range of the one before."""

    bounds: tuple[int, ...]  # codebook k has the ids from bounds[k] up to bounds[k + 1]
    start: int | None  # the id before a clip's first frame
    end: int | None  # the id after its last frame

    @classmethod
    def of(cls, sizes: Sequence[int], offset: int, start: int | None, end: int | None) -> IdLayout:
        """The layout for a user's arguments, which are checked."""
        if sum(sizes) > LARGEST_ID:
            raise CodeclabError(
                f"num_codebooks: {sum(sizes):,} codes are too many for one vocabulary; keep fewer "
                "codebooks, or split each code into digits"
            )
        offset = whole_number("offset", offset, least=0, most=LARGEST_ID + 1 - sum(sizes))
        plain = cls(tuple(itertools.accumulate(sizes, initial=offset)), None, None)
        start = None if start is None else plain.special("start", start)
        end = None if end is None else plain.special("end", end)
        if start is not None and start == end:
            raise CodeclabError(f"start and end: are both {end}; give each an id of its own")
        return cls(plain.bounds, start, end)

    @property
    def num_codebooks(self) -> int:
        return len(self.bounds) - 1

    @property
    def size(self) -> int:
        """One more than the largest id."""
        return max(self.bounds[-1] - 1, self.start or 0, self.end or 0) + 1

    def codebook_of(self, token: int) -> int | None:
        """The codebook that has this id, or None if the id is no code."""
        if self.bounds[0] <= token < self.bounds[-1]:
            return bisect.bisect_right(self.bounds, token) - 1
        return None

    def special(self, name: str, token: object) -> int:
        """A user's id of text or of a special token, which must not be a code's id as well."""
        number = whole_number(name, token, least=0, most=LARGEST_ID)
        if self.codebook_of(number) is not None:
            raise CodeclabError(
                f"{name}: {number} is also the id of a code, as all from {self.bounds[0]} to "
                f"{self.bounds[-1] - 1} are; give the vocabulary an offset past the model's text "
                "and special ids"
            )
        return number

    def allowed(self, step: ArrayLike, vocab_size: int | None) -> Array:
        """As `Vocabulary.allowed`."""
        width = self.size if vocab_size is None else whole_number("vocab_size", vocab_size)
        if width < self.size:
            raise CodeclabError(
                f"vocab_size: the model has {width:,} ids, and this vocabulary needs "
                f"{self.size:,}; call model.resize_token_embeddings(vocab.size) before training"
            )
        xp, steps = as_integers("step", step, axes=0)
        if xp is np and (steps < 0).any():
            raise CodeclabError("step: is negative; count the clip's ids of codes from 0")
        steps = steps[..., None]
        codebook = steps % self.num_codebooks
        bounds, tokens = xp.asarray(self.bounds), xp.arange(width)
        mask = (bounds[:-1][codebook] <= tokens) & (tokens < bounds[1:][codebook])
        if self.end is None:
            return mask
        return mask | ((tokens == self.end) & (codebook == 0) & (steps > 0))
