"""Passes of any codec over many clips, piece by piece."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from codeclab.ahead import read_ahead, reader_threads
from codeclab.display.bars import Bar
from codeclab.errors import CodeclabError
from codeclab.formats.codes import Codes
from codeclab.tokenizer.codec import Blocks, ClipError, Codec, DecoderInput, OnFailure, Progress


def encode_clips(
    codec: Codec,
    clips: Iterable[Blocks],
    count: int,
    num_codebooks: int | None,
    bar: Progress,
    name_of: Callable[[int], object],
    failed: OnFailure | None = None,
) -> Iterator[tuple[int, Codes]]:
    """Each clip's index and codes as it ends. `name_of` gives a clip's name in errors.

    The other arguments are as for `Codec.encode_clips`.
    """

    def report(index: int, error: CodeclabError) -> None:
        if isinstance(error, ClipError):  # a reader's errors name the clip already
            error.args = (f"{name_of(index)}: {error}",)
        if failed is None:
            raise error
        failed(index, error)

    kept = codec.codebooks_kept(num_codebooks)
    codec.check_encoder()
    provenance = codec.provenance
    for index, samples, outputs in codec.encode_clips(clips, count, kept, bar, report):
        yield index, Codes(outputs["codes"], provenance, samples)


def encode_in_order(
    codec: Codec, clips: Iterable[Iterator[np.ndarray]], count: int, num_codebooks: int | None
) -> Iterator[Codes]:
    """Each clip's codes in turn. A clip that fails raises its error in its turn."""
    failures: dict[int, CodeclabError] = {}
    early: dict[int, Codes] = {}
    due = 0
    with reader_threads() as pool:
        read = read_ahead(clips, codec.provenance.sample_rate, pool)
        until_failure = itertools.takewhile(lambda _: not failures, read)
        for index, codes in encode_clips(
            codec,
            until_failure,
            count,
            num_codebooks,
            Bar(False),
            "audios[{}]".format,
            failures.__setitem__,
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


def finite(codec: Codec, wave: np.ndarray, name: object) -> np.ndarray:
    """`wave`, unless the decoder has put NaN or infinity in it. `name` is that of the codes."""
    if not np.isfinite(wave).all():
        raise CodeclabError(
            f"{name}: {codec.provenance.architecture} decoded non-finite samples; check the "
            "decoder's weights and its precision"
        )
    return wave
