"""Cutting a row's audio at its pauses, and trimming the silence from each part."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from codeclab.corpus.preparation import levels, pauses
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.preparation.words import Transcript
from codeclab.sources.words import Word
from codeclab.sources.words.slicing import Window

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


class _Part(NamedTuple):
    """The audio between two cuts, before it is trimmed."""

    first: int
    audio: ReadBlocks
    start: float  # the cut before it, in seconds; -inf for the first part
    stop: float  # the cut after it; inf for the last
    ends_in_speech: bool = False

    @property
    def is_divided(self) -> bool:
        return (self.start, self.stop) != (-math.inf, math.inf)


def held(samples: np.ndarray) -> ReadBlocks:
    return lambda: [samples]


def cut_and_trim(
    audio: ReadBlocks, rate: int, transcript: Transcript, max_seconds: float | None, *, trim: bool
) -> Iterator[Cut]:
    """The parts of a row in order. With `trim`, one that is all silence is left out.

    Raises:
        CodeclabError: If the row's word times lie past the end of its audio.
    """
    for part in _parts(audio, rate, transcript, max_seconds):
        if trim:
            kept = _without_silence(part, rate, transcript.words_between(part.start, part.stop))
        else:
            kept = range(sum(map(len, part.audio())))
        if not kept:
            continue
        first = part.first + kept.start
        window = Window(part.start, part.stop, first / rate, (first + len(kept)) / rate)
        fields = transcript.of_piece(window)
        yield Cut(
            first,
            len(kept),
            _sliced(part.audio, kept) if trim else part.audio,
            fields,
            part.is_divided,
            transcript.has_lost_text(fields),
            part.ends_in_speech,
        )


def _parts(
    audio: ReadBlocks, rate: int, transcript: Transcript, max_seconds: float | None
) -> Iterator[_Part]:
    def checked() -> Iterator[np.ndarray]:
        samples = 0
        for block in audio():
            samples += len(block)
            yield block
        transcript.check_length(samples / rate)

    if max_seconds is None:
        yield _Part(0, checked, -math.inf, math.inf)
        return
    for piece in pauses.cut_at_pauses(checked(), rate, max_seconds, transcript.gaps()):
        start = piece.first / rate if piece.first else -math.inf
        stop = math.inf if piece.is_last else (piece.first + len(piece.audio)) / rate
        yield _Part(piece.first, held(piece.audio), start, stop, piece.ends_in_speech)


def _without_silence(part: _Part, rate: int, words: list[Word]) -> range:
    """The part's samples to keep. They include each timed word, however soft it is."""
    profile = levels.profile_of(part.audio(), rate)
    if part.is_divided and not words and levels.is_room_tone(profile.powers):
        return range(0)  # a long pause of the recording
    zero = part.first / rate
    sure = (word for word in words if word.is_timed and not word.is_cue)
    return pauses.without_silence(profile, rate, [(w.start - zero, w.end - zero) for w in sure])


def _sliced(audio: ReadBlocks, kept: range) -> ReadBlocks:
    def blocks() -> Iterator[np.ndarray]:
        at = 0
        for block in audio():
            yield block[max(kept.start - at, 0) : max(kept.stop - at, 0)]
            at += len(block)

    return blocks
