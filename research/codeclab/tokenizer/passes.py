"""Passes of any codec over many clips, piece by piece."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from codeclab.ahead import read_ahead, reader_threads
from codeclab.display.bars import Bar
from codeclab.errors import CodeclabError
from codeclab.formats.codes import Codes
from codeclab.tokenizer.codec import Blocks, Codec, DecoderInput, OnFailure, Progress


def encode_clips(
    codec: Codec,
    clips: Iterable[Blocks],
    count: int,
    num_codebooks: int | None,
    bar: Progress,
    failed: OnFailure | None = None,
) -> Iterator[tuple[int, Codes]]:
    """Each clip's index and codes as it ends. The arguments are as for `Codec.encode_clips`."""
    provenance, kept = codec.provenance, codec.codebooks_kept(num_codebooks)
    for index, samples, outputs in codec.encode_clips(clips, count, kept, bar, failed):
        yield index, Codes(outputs["codes"], provenance, samples)


def encode_in_order(
    codec: Codec, clips: Iterable[Iterator[np.ndarray]], count: int, num_codebooks: int | None
) -> Iterator[Codes]:
    """Each clip's codes in turn. A clip that cannot be read raises its error in its turn."""
    failures: dict[int, CodeclabError] = {}
    early: dict[int, Codes] = {}
    due = 0
    with reader_threads() as pool:
        read = read_ahead(clips, codec.provenance.sample_rate, pool)
        until_failure = itertools.takewhile(lambda _: not failures, read)
        for index, codes in encode_clips(
            codec, until_failure, count, num_codebooks, Bar(False), failures.__setitem__
        ):
            early[index] = codes
            while due in early:
                yield early.pop(due)
                due += 1
    if failures:
        raise failures[due]


def decode_pieces(
    codec: Codec, clips: Sequence[DecoderInput], bar: Progress, seed: int = 0
) -> Iterator[tuple[int, np.ndarray]]:
    """Each clip's index with the next piece of its audio, up to its `samples`."""
    owed = [clip.samples for clip in clips]
    for index, piece in codec.decode_clips(clips, seed):
        wave = piece[: owed[index]]
        owed[index] -= len(wave)
        bar.update(len(wave) / codec.output_rate)
        yield index, wave
