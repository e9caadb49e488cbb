"""Counting the rows whose audio looks unfit to train on."""

import numpy as np

from codeclab.corpus.format.own_columns import CLIPPED, LEVEL
from codeclab.corpus.preparation.levels import SILENT_DB
from codeclab.corpus.reading.corpus import Corpus

_QUIET_DB = -45.0  # speech is usually recorded at -30 to -15 dB
_CLIPPED_SHARE = 0.001


def count_suspect_rows(corpus: Corpus) -> dict[str, int]:
    """By kind. Nothing for a corpus of an older format, which has no levels."""
    if LEVEL not in corpus.columns:
        return {}
    level, clipped = (np.array(corpus.column(name), float) for name in (LEVEL, CLIPPED))
    return {
        "silent": int((level < SILENT_DB).sum()),
        "very quiet": int(((level >= SILENT_DB) & (level < _QUIET_DB)).sum()),
        "clipped": int((clipped > _CLIPPED_SHARE).sum()),
    }
