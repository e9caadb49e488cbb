"""Counting a corpus's codes, in little memory even if its codebooks are huge."""

import itertools
from collections.abc import Iterable

import numpy as np

from codeclab.corpus.format.own_columns import CODES
from codeclab.corpus.reading.corpus import Corpus

_MOST_ENTRIES = 1 << 22  # in a table with a count for every code, which is the quicker way
_ROWS_AT_ONCE = 4096


def code_counts(corpus: Corpus) -> Iterable[np.ndarray]:
    """For each codebook, how often its codes occur. Those that never do may be left out."""
    books, size = corpus.num_codebooks, corpus.provenance.codebook_size
    if books * size <= _MOST_ENTRIES:
        return corpus.code_counts()
    # A key is a code, plus `size` for each codebook before its own.
    keys, counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
    clips = (np.asarray(row[CODES]) for row in corpus)
    while batch := list(itertools.islice(clips, _ROWS_AT_ONCE)):
        found = np.concatenate(batch) + np.arange(books, dtype=np.int64) * size
        new_keys, new_counts = np.unique(found, return_counts=True)
        places = np.searchsorted(keys, new_keys)
        is_known = np.append(keys, -1)[places] == new_keys
        counts[places[is_known]] += new_counts[is_known]
        keys = np.insert(keys, places[~is_known], new_keys[~is_known])
        counts = np.insert(counts, places[~is_known], new_counts[~is_known])
    return np.split(counts, np.searchsorted(keys, np.arange(1, books, dtype=np.int64) * size))
