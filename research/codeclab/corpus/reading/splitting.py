"""Which rows of a corpus go to the second side of a split.

Rows are ranked by a hash and not drawn, so that they stay on their side when the corpus changes.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from codeclab.corpus.format.shards import FIRST_HASH


def second_by_group(values: Sequence[object], wanted: float, seed: int) -> np.ndarray | None:
    """A mask of whole groups, as near to `wanted` rows as they come. None if there is one group."""
    ranks = _ranks(values, seed)
    groups, counts = np.unique(ranks, return_counts=True)
    if len(groups) < 2:
        return None
    return ranks <= groups[np.abs(np.cumsum(counts[:-1]) - wanted).argmin()]


def second_by_row(
    records: np.ndarray, is_view: bool, wanted: float, seed: int
) -> np.ndarray | None:
    """A mask of the `wanted` rows, by the key in each one's record. None if there is one row.

    Before format version 3 a row's key was its position in the view that was split. Such a row
    keeps that rank, so that nobody's validation set comes to hold what they trained on.
    """
    if len(records) < 2:
        return None
    keys = records["key"].copy()
    if is_view:
        by_position = keys < FIRST_HASH
        keys[by_position] = np.arange(by_position.sum())
    # Rows that no path tells apart have equal keys, and go by their audio.
    order = np.lexsort((_ranks(records["audio"].tolist(), seed), _ranks(keys.tolist(), seed)))
    count = np.abs(np.arange(1, len(keys)) - wanted).argmin() + 1
    mask = np.zeros(len(keys), bool)
    mask[order[:count]] = True
    return mask


def _ranks(keys: Iterable[object], seed: int) -> np.ndarray:
    return np.fromiter((_rank(key, seed) for key in keys), np.uint64)


def _rank(key: object, seed: int) -> int:
    """By the value's text: speaker 19 of a JSON manifest is speaker "19" of a CSV."""
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    text = f"{seed} {key}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
