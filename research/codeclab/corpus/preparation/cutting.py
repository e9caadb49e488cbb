"""Cutting a row's audio at its pauses, and trimming the silence from each part."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from codeclab.corpus.preparation import pauses
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.preparation.words import Transcript

# Gives blocks [samples], or [samples, 2] for two channels, from the start each time it is called.
# So a long recording is never held whole.
ReadBlocks = Callable[[], Iterable[np.ndarray]]


class Cut(NamedTuple):
    """A part of a row's audio that is kept."""

    first: int  # its first sample, counted from the row's start
    samples: int
    audio: ReadBlocks
    fields: Fields  # the row's texts and timed lists, as they are for this part
    is_divided: bool  # whether the row was cut into several parts
    lost_text: bool = False  # the row has a transcript, which could not be divided
    ends_in_speech: bool = False  # no pause was found for the cut at its end


def held(samples: np.ndarray) -> ReadBlocks:
    return lambda: [samples]


def cut_and_trim(
    audio: ReadBlocks, rate: int, transcript: Transcript, max_seconds: float | None, *, trim: bool
) -> Iterator[Cut]:
    """The parts in order. With `trim`, one that is all silence is left out."""
    for first, part, stop in _cut(audio, rate, transcript, max_seconds):
        start, samples = first / rate, sum(map(len, part()))
        if trim:
            kept = pauses.without_silence(part(), rate, transcript.spans(start, stop))
            if not (kept := range(samples)[kept.start : kept.stop]):
                continue
            first, samples, part = first + kept.start, len(kept), _sliced(part, kept)
        fields = transcript.of_piece(start, stop, first / rate)
        yield Cut(first, samples, part, fields, is_divided=(start, stop) != (0, math.inf))


def _cut(
    audio: ReadBlocks, rate: int, transcript: Transcript, max_seconds: float | None
) -> Iterator[tuple[int, ReadBlocks, float]]:
    """Each part's first sample, its audio, and the second at which the next part starts."""

    def checked() -> Iterator[np.ndarray]:
        samples = 0
        for block in audio():
            samples += len(block)
            yield block
        transcript.check_length(samples / rate)

    if max_seconds is None:
        yield 0, checked, math.inf
        return
    pieces = pauses.cut_at_pauses(checked(), rate, max_seconds, transcript.spans())
    first, samples = next(pieces)
    for following, following_samples in pieces:
        yield first, held(samples), following / rate
        first, samples = following, following_samples
    yield first, held(samples), math.inf


def _sliced(audio: ReadBlocks, kept: range) -> ReadBlocks:
    def blocks() -> Iterator[np.ndarray]:
        at = 0
        for block in audio():
            yield block[max(kept.start - at, 0) : max(kept.stop - at, 0)]
            at += len(block)

    return blocks
