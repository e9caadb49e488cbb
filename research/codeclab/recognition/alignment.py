"""When each word of a text is said, in a recording of any length.

The text may lack some of the speech, and may have words that nobody says. Costs are in nats.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.recognition.anchors import find_anchors
from codeclab.recognition.emissions import BLANK, Alphabet, Emissions
from codeclab.recognition.spelling import ANY
from codeclab.recognition.viterbi import Trellis, best_path

# For each frame of a letter that the text lacks.
_EXTRA_AT_BREAK, _EXTRA_IN_PHRASE = 3.0, 5.0
_ANY_LETTER = 2.8  # a little less, so that a number takes all that is said for it
# For each end of a run of words that nobody says.
_SKIP_AT_BREAK, _SKIP_IN_PHRASE = 6.0, 16.0
# For each frame of a long silence that a word or a phrase would reach across.
_PAUSE_IN_WORD, _PAUSE_IN_PHRASE = 0.5, 0.1
_PAUSE_SECONDS = 0.2, 4.0  # since the last letter heard, between which those costs apply
_PIECE_SECONDS = 10  # about how far apart the anchors are that a recording is divided at
# Text and audio that lie further than this from any anchor have nothing to match.
_REACH_LETTERS, _REACH_SECONDS = 800, 90

# The first columns of a piece's table of scores. Those of its letters follow.
_IN_WORD, _IN_PHRASE, _AT_BREAK, _ANY, _FIRST_LETTER = range(5)


class Words(NamedTuple):
    """A text as an aligner sees it."""

    labels: Sequence[Sequence[int]]  # of each word; never empty
    breaks: np.ndarray  # [words + 1]: whether a sentence or a line starts at each word, or the end


class Alignment(NamedTuple):
    """Where the words lie among a recording's frames.

    Attributes:
        first, last: The frames of each word's first and last letters; -1 for a word that is not
            said. A CTC model marks a letter with a frame or two, so the word's sound lasts longer.
        agreement: For each frame, the probability of the text's letter there, or 0 where a letter
            is heard that the text lacks. NaN where there is no letter to judge.
    """

    first: np.ndarray
    last: np.ndarray
    agreement: np.ndarray


class Piece(NamedTuple):
    """Words that are said within some frames, if at all. Both are rising numbers."""

    words: np.ndarray
    frames: np.ndarray


def align(
    emissions: Emissions, words: Words, alphabet: Alphabet, pieces: Sequence[Piece] | None = None
) -> Alignment:
    """Align a text. Without `pieces`, nothing need be known of its times."""
    first, last = np.full((2, len(words.labels)), -1)
    agreement = np.where(emissions.heard == BLANK, np.nan, 0).astype(np.float32)
    in_pause = _in_pause(emissions)
    for numbers, frames in _pieces(emissions, words, alphabet) if pieces is None else pieces:
        if not (len(numbers) and len(frames)):
            continue
        labels = np.concatenate([words.labels[number] for number in numbers])
        lengths = [len(words.labels[number]) for number in numbers]
        letters = np.unique(labels[labels != ANY])
        table = _table(emissions, frames, letters, in_pause[frames])
        breaks = words.breaks[np.append(numbers, numbers[-1] + 1)]
        trellis = _trellis(labels, letters, lengths, breaks)
        path = best_path(table, trellis)

        on_letter = np.flatnonzero(path % 2)
        columns = trellis.columns[path[on_letter]]
        probabilities = np.exp(table[on_letter, columns])
        agreement[frames[on_letter]] = np.where(columns == _ANY, np.nan, probabilities)
        # A number's state also holds the silence around what is said for it.
        on_letter = on_letter[(columns != _ANY) | (emissions.heard[frames[on_letter]] != BLANK)]
        word_of_frame = np.repeat(numbers, lengths)[path[on_letter] // 2]
        said, starts, counts = np.unique(word_of_frame, return_index=True, return_counts=True)
        first[said], last[said] = frames[on_letter[starts]], frames[on_letter[starts + counts - 1]]
    return Alignment(first, last, agreement)


def _in_pause(emissions: Emissions) -> np.ndarray:
    frames = np.arange(len(emissions))
    latest_letter = np.maximum.accumulate(np.where(emissions.heard == BLANK, 0, frames))
    seconds = (frames - latest_letter) * emissions.frame_seconds
    return (_PAUSE_SECONDS[0] < seconds) & (seconds < _PAUSE_SECONDS[1])


def _table(
    emissions: Emissions, frames: np.ndarray, letters: np.ndarray, in_pause: np.ndarray
) -> np.ndarray:
    """The score [frames, columns] of each kind of state."""
    blank, any_letter = emissions.blank[frames], emissions.scores[frames, 0].astype(np.float32)
    table = np.empty((len(frames), _FIRST_LETTER + len(letters)), np.float32)
    in_gap = np.maximum(blank, any_letter - _EXTRA_IN_PHRASE)
    table[:, _IN_WORD] = in_gap - _PAUSE_IN_WORD * in_pause
    table[:, _IN_PHRASE] = in_gap - _PAUSE_IN_PHRASE * in_pause
    table[:, _AT_BREAK] = np.maximum(blank, any_letter - _EXTRA_AT_BREAK)
    table[:, _ANY] = np.maximum(blank - _PAUSE_IN_WORD * in_pause, any_letter - _ANY_LETTER)
    table[:, _FIRST_LETTER:] = emissions.of_labels(frames, letters)
    return table


def _trellis(
    labels: np.ndarray, letters: np.ndarray, lengths: list[int], breaks: np.ndarray
) -> Trellis:
    columns = np.full(2 * len(labels) + 1, _IN_WORD)
    columns[1::2] = np.where(labels == ANY, _ANY, _FIRST_LETTER + np.searchsorted(letters, labels))
    boundaries = 2 * np.cumsum([0, *lengths])
    columns[boundaries] = np.where(breaks, _AT_BREAK, _IN_PHRASE)
    repeats = np.zeros(len(columns), bool)
    repeats[3::2] = labels[1:] == labels[:-1]
    return Trellis(columns, repeats, boundaries, np.where(breaks, _SKIP_AT_BREAK, _SKIP_IN_PHRASE))


def _pieces(emissions: Emissions, words: Words, alphabet: Alphabet) -> Iterator[Piece]:
    """Divide the work at the surest anchor of every few seconds. A piece's size is bounded."""
    anchors = find_anchors(emissions, words.labels, len(alphabet.letters))
    periods = anchors.frames * emissions.frame_seconds // _PIECE_SECONDS
    by_period_and_support = np.lexsort((-anchors.support, periods))
    surest = by_period_and_support[np.unique(periods, return_index=True)[1]]
    places = [
        (0, 0),
        *zip(anchors.words[surest], anchors.frames[surest], strict=True),
        (len(words.labels), len(emissions)),
    ]
    letters_before = np.cumsum([0, *map(len, words.labels)])
    reach = _REACH_SECONDS / emissions.frame_seconds
    for (word, frame), (next_word, next_frame) in itertools.pairwise(places):
        numbers, frames = np.arange(word, next_word), np.arange(frame, next_frame)
        letters = letters_before[numbers]
        yield Piece(
            numbers[_near_an_end(letters, _REACH_LETTERS)], frames[_near_an_end(frames, reach)]
        )


def _near_an_end(rising: np.ndarray, reach: float) -> np.ndarray:
    return np.minimum(rising - rising[:1], rising[-1:] - rising) <= reach
