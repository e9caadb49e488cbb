"""The codec and the options with which the corpora in `v3-prepared` were made."""

import numpy as np

import codeclab


def encode(wave):
    """Every twentieth sample, to four decimals."""
    return np.round(wave[::20, None] * 10_000).astype(int) + 2**14


def codec():
    sizes = {"sample_rate": 8000, "hop": 20, "num_codebooks": 1, "codebook_size": 2**15}
    return codeclab.Tokenizer.from_functions(encode, name="sampling", digest="fixed", **sizes)


def halve(audio, row):
    return audio / 2, row | {"loudest": [float(audio.max())]}


OPTIONS = {
    "plain": {},
    "levelled": {"loudness": -23},
    "cut": {"max_seconds": 1.5, "trim": True, "loudness": -23},
    "transformed": {"transform": halve},
}
