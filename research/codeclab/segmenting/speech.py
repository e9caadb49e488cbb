"""Where a recording has speech, by the letters that the aligner hears.

In music and noise a CTC model hears few letters, and is unsure of them. In speech it is sure of
many, even in a language that it does not know.
"""

import itertools
from typing import NamedTuple

import numpy as np

from codeclab.recognition.emissions import Emissions
from codeclab.segmenting.pauses import Pauses

_PHRASE_GAP_SECONDS = 0.4  # with no letter end a phrase
_LEAST_LETTERS, _LEAST_PROBABILITY = 4, 0.72  # of a phrase that is surely speech
_MANY_LETTERS_A_SECOND, _PROBABILITY_OF_MANY = 7, 0.55  # or else of one that lasts a second
_NEAR_SECONDS = 1.0  # a doubtful phrase this near to sure speech is taken too
_STRETCH_GAP_SECONDS = 2.0  # with no speech end a stretch, since a recogniser may invent text there
_AFTER_THE_WORD = 0.6  # of the way through a gap: a word outlasts its last letter


class Span(NamedTuple):
    """In seconds."""

    start: float
    end: float


def find_speech(emissions: Emissions, onsets: np.ndarray) -> list[Span]:
    """The phrases among the letters that start at the frames `onsets`, from letter to letter."""
    frame = emissions.frame_seconds
    gaps = np.flatnonzero(np.diff(onsets) * frame > _PHRASE_GAP_SECONDS)
    phrases = np.split(onsets, gaps + 1) if len(onsets) else []
    spans = [Span(letters[0] * frame, (letters[-1] + 1) * frame) for letters in phrases]

    def is_sure(letters: np.ndarray, span: Span) -> bool:
        probability = np.exp(emissions.scores[letters, 0].astype(float)).mean()
        if len(letters) >= _MANY_LETTERS_A_SECOND * max(span.end - span.start, 1):
            return probability >= _PROBABILITY_OF_MANY
        return len(letters) >= _LEAST_LETTERS and probability >= _LEAST_PROBABILITY

    sure = list(map(is_sure, phrases, spans))
    taken = sure.copy()
    for left, right in itertools.pairwise(range(len(spans))):
        if spans[right].start - spans[left].end < _NEAR_SECONDS and (sure[left] or sure[right]):
            taken[left] = taken[right] = True
    return list(itertools.compress(spans, taken))


def stretches(
    phrases: list[Span], emissions: Emissions, pauses: Pauses, longest: float, seconds: float
) -> list[Span]:
    """Join phrases into stretches of at most `longest` seconds, which end in long pauses.

    Each reaches out to the quiet, within a recording that lasts `seconds`.
    """
    joined: list[Span] = []
    for start, end in phrases:
        if joined and start - joined[-1].end < _STRETCH_GAP_SECONDS:
            start = joined.pop().start
        joined.append(Span(start, end))
    letters = emissions.onsets * emissions.frame_seconds
    widened = (_widened(span, letters, pauses, seconds) for span in joined)
    return [part for span in widened for part in _divided(span, letters, longest)]


def divided(span: Span, emissions: Emissions, longest: float) -> list[Span]:
    """The span in parts of at most `longest` seconds."""
    return _divided(span, emissions.onsets * emissions.frame_seconds, longest)


def _divided(span: Span, letters: np.ndarray, longest: float) -> list[Span]:
    """Each part ends in the widest gap between letters that its last two thirds have."""
    found, (start, end) = [], span
    while end - start > longest:
        low, high = start + longest / 3, start + longest
        times = np.r_[low, letters[slice(*np.searchsorted(letters, [low, high]))], high]
        widest = np.diff(times).argmax()
        cut = float(times[widest] + _AFTER_THE_WORD * (times[widest + 1] - times[widest]))
        found.append(Span(start, cut))
        start = cut
    return [*found, Span(start, end)]


def _widened(span: Span, letters: np.ndarray, pauses: Pauses, seconds: float) -> Span:
    first, stop = np.searchsorted(letters, [span.start - 1e-6, span.end - 1e-6])
    is_first, is_last = first == 0, stop == len(letters)
    start = pauses.before(span.start, 0.0 if is_first else letters[first - 1], is_first)
    end = pauses.after(span.end, seconds if is_last else letters[stop], is_last)
    return Span(float(start.cut), float(end.cut))
