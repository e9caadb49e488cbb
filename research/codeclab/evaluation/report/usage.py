"""How evenly a set of codes uses its codebooks, and how far two versions of a model agree."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from codeclab.evaluation.records import Agreement, Model
from codeclab.formats.provenance import Provenance


def codebook_use(counts: Iterable[np.ndarray], sizes: Iterable[int]) -> list[tuple[float, float]]:
    """How often each codebook's entries occur -> the share of them in use, and the perplexity."""
    found = []
    for book, size in zip(counts, sizes, strict=True):
        shares = book[book > 0] / book.sum()
        found.append((len(shares) / size, float(np.exp(-shares @ np.log(shares)))))
    return found


class CodeCounter:
    """Counts a tokenizer's codes, and how many equal those of another version of the model.

    That version is the first of the `earlier` counters whose codes have the same format.
    """

    def __init__(
        self, name: str, facts: Provenance, codebooks: int, earlier: Sequence["CodeCounter"]
    ) -> None:
        self._name = name
        self._facts = facts
        # The weights' digest is left out, since a version with rounded weights has another.
        sizes = facts.codebook_size, facts.codebook_sizes, facts.levels
        self._code_format = facts.architecture, facts.sample_rate, facts.hop, sizes
        alike = (other for other in earlier if other._code_format == self._code_format)
        self._baseline = next(alike, None)
        # Not arrays, since a binary quantizer's codebook may have billions of entries.
        self._uses = [collections.Counter[int]() for _ in range(codebooks)]
        self._shared = min(codebooks, len(self._baseline._uses)) if self._baseline else 0
        self._equal = np.zeros(self._shared, np.int64)
        self._latest: Sequence[np.ndarray] = []

    def add(self, clips: Sequence[np.ndarray]) -> None:
        """Count a batch's codes. The earlier counters must have had the same batch already."""
        self._latest = clips
        for uses, book in zip(self._uses, np.concatenate(clips).T, strict=True):
            uses.update(book.tolist())
        for pair in zip(clips, self._baseline._latest if self._baseline else [], strict=False):
            frames = min(map(len, pair))
            ours, theirs = (self._facts.keep(codes[:frames], self._shared) for codes in pair)
            self._equal += (ours == theirs).sum(axis=0)

    def model(self) -> Model:
        counts = (np.array(list(uses.values())) for uses in self._uses)
        found = codebook_use(counts, self._facts.sizes(len(self._uses)))
        used, perplexity = map(list, zip(*found, strict=True))
        return Model(self._name, self._facts, self._uses[0].total(), used, perplexity)

    def agreement(self) -> Agreement | None:
        shares = (self._equal / max(self._uses[0].total(), 1)).tolist()
        return Agreement(self._name, self._baseline._name, shares) if self._baseline else None
