"""Which rows of a corpus go to the second side of a split.

Rows are ranked by a hash and not drawn, so that they stay on their side when the corpus changes.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from codeclab.corpus.format.records import FIRST_HASH


def second_by_group(values: Sequence[object], wanted: float, seed: int) -> np.ndarray | None:
    """A mask of whole groups, as near to `wanted` rows as they come. None if there is one group."""
    ranks = _ranks(values, seed)
    groups, counts = np.unique(ranks, return_counts=True)
    if len(groups) < 2:
        return None
    return ranks <= groups[np.abs(np.cumsum(counts[:-1]) - wanted).argmin()]


def with_keys_of_view(records: np.ndarray) -> np.ndarray:
    """The records of a view's rows, with the keys by which that view is split.

    Before format version 3 a row's key was its position in the view that was split. Such a row
    keeps that rank, so that nobody's validation set comes to hold what they trained on.
    """
    records = records.copy()
    by_position = (records["key"] < FIRST_HASH) & (records["tie"] != 0)
    records["key"][by_position] = np.arange(by_position.sum())
    return records


def second_by_recording(records: np.ndarray, wanted: float, seed: int) -> np.ndarray | None:
    """A mask of whole recordings, as near to `wanted` rows as they come. None if there is one.

    Rows from before format version 4 keep the split that they had, which went row by row.
    """
    keys, ties = records["key"], records["tie"]
    order = np.lexsort((_ranks(ties.tolist(), seed), _ranks(keys.tolist(), seed)))
    may_end_here = (keys[order][:-1] != keys[order][1:]) | (ties[order][:-1] != 0)
    if not len(counts := np.flatnonzero(may_end_here) + 1):
        return None
    mask = np.zeros(len(keys), bool)
    mask[order[: counts[np.abs(counts - wanted).argmin()]]] = True
    return mask


def _ranks(keys: Iterable[object], seed: int) -> np.ndarray:
    return np.fromiter((_rank(key, seed) for key in keys), np.uint64)


def _rank(key: object, seed: int) -> int:
    """By the value's text: speaker 19 of a JSON manifest is speaker "19" of a CSV."""
    if isinstance(key, float) and key.is_integer():
        key = int(key)
    text = f"{seed} {key}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
