"""A CTC model's probabilities of letters over a long recording, in little memory."""

import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

BLANK = 0  # the label of a frame with no letter
FLOOR = -8.0  # the least log probability: a model that is sure may still be wrong
_KEPT = 8  # letters for each frame. A Chinese model has thousands, nearly all at the floor.
_WINDOW_FRAMES = 767  # their samples just fit the runtime's longest usual row, of 15.36 s
_CONTEXT_FRAMES = 32  # on each side of a window, computed and dropped


class Alphabet:
    """The letters of a CTC model, numbered from 1, without case.

    Spaces, punctuation and marks count as the blank. So "voicemail" aligns with "VOICE MAIL", and
    scripts with no spaces need no special handling.
    """

    def __init__(self, spellings: Sequence[str]) -> None:
        folded = [_letters_of(spelling) for spelling in spellings]
        self.letters = ("", *sorted(set(folded) - {""}))
        self.labels = {letter: label for label, letter in enumerate(self.letters)}
        label_of_output = np.array([self.labels[letter] for letter in folded])
        self._order = np.argsort(label_of_output, kind="stable")
        self._starts = np.searchsorted(label_of_output[self._order], range(len(self.letters)))

    def log_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """The head's logits [F, outputs] -> [F, labels]."""
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        merged = np.add.reduceat(weights[:, self._order], self._starts, axis=1)
        return np.log(np.maximum(merged / merged.sum(axis=1, keepdims=True), np.exp(FLOOR)))


def _letters_of(spelling: str) -> str:
    lower = unicodedata.normalize("NFKC", spelling).lower()
    return "".join(c for c in lower if unicodedata.category(c)[0] in "LMN")


@dataclasses.dataclass(frozen=True)
class Emissions:
    """Log probabilities for each of F frames. A letter that is not listed is at `FLOOR`."""

    blank: np.ndarray  # [F]
    labels: np.ndarray  # [F, K]: the likeliest letters, best first
    scores: np.ndarray  # [F, K]
    frame_seconds: float

    def __len__(self) -> int:
        return len(self.blank)

    @functools.cached_property
    def heard(self) -> np.ndarray:
        """Each frame's likeliest label [F]."""
        return np.where(self.scores[:, 0] > self.blank, self.labels[:, 0], BLANK)

    @functools.cached_property
    def onsets(self) -> np.ndarray:
        """The frames at which a heard letter starts."""
        return np.flatnonzero((self.heard != BLANK) & (np.diff(self.heard, prepend=BLANK) != 0))

    def of_labels(self, frames: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[frames, labels], for rising `labels` of letters."""
        table = np.full((len(frames), len(labels)), FLOOR, np.float32)
        listed = self.labels[frames]
        rows, ranks = np.nonzero(np.isin(listed, labels))
        table[rows, np.searchsorted(labels, listed[rows, ranks])] = self.scores[frames[rows], ranks]
        return table


class Window(NamedTuple):
    """Frames of a recording: those that the model sees, and those of its output that are kept."""

    seen: range
    kept: range


def windows(frames: int) -> Iterator[Window]:
    start = 0
    while start < frames:
        first = max(start - _CONTEXT_FRAMES, 0)
        end = min(first + _WINDOW_FRAMES, frames)
        stop = end if end == frames else end - _CONTEXT_FRAMES
        yield Window(range(first, end), range(start, stop))
        start = stop


def gather(
    logits: Iterable[tuple[Window, np.ndarray]], frames: int, alphabet: Alphabet, seconds: float
) -> Emissions:
    """Join the windows' logits, which may come in any order. A frame lasts `seconds`."""
    count = min(_KEPT, len(alphabet.letters) - 1)
    found = Emissions(
        blank=np.empty(frames, np.float32),
        labels=np.empty((frames, count), np.uint16),
        scores=np.empty((frames, count), np.float16),
        frame_seconds=seconds,
    )
    for (seen, kept), values in logits:
        values = values[kept.start - seen.start : kept.stop - seen.start]
        scores, place = alphabet.log_probabilities(values), slice(kept.start, kept.stop)
        costs = -scores[:, 1:]
        best = np.argpartition(costs, count - 1, axis=1)[:, :count]
        best = 1 + np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(1), 1)
        found.blank[place] = scores[:, BLANK]
        found.labels[place], found.scores[place] = best, np.take_along_axis(scores, best, 1)
    return found
