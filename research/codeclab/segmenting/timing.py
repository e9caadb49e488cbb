"""The words that are said, each with its times and with what lies between it and the next."""

import dataclasses

import numpy as np

from codeclab.recognition.alignment import Alignment
from codeclab.recognition.emissions import Emissions
from codeclab.segmenting.pauses import Pauses

_STRAY_LETTERS = 4  # or fewer, heard right beside a word, are taken for a part of it
_STRAY_SECONDS = 0.16  # between letters that belong together
_BEYOND_LETTERS_SECONDS = 0.35  # that two words seldom sound for, between their outer letters


@dataclasses.dataclass(frozen=True)
class Timing:
    """Arrays with a value for each word that is said, in order. Times are in seconds."""

    number: np.ndarray  # in the script
    first: np.ndarray  # the frame of its first letter
    last: np.ndarray
    start: np.ndarray  # of its sound
    end: np.ndarray
    cut_before: np.ndarray  # where a clip that starts with it starts
    cut_after: np.ndarray
    quiet_before: np.ndarray  # whether that cut lies in a pause
    quiet_after: np.ndarray
    pause: np.ndarray  # since the word before, with any breath in it
    letters: np.ndarray  # how many are heard within it
    extra_before: np.ndarray  # letters that the text lacks, heard since the word before

    def __len__(self) -> int:
        return len(self.number)

    def pause_before(self, words: range) -> np.ndarray:
        return self.pause[words.start : words.stop].copy()


def time_words(found: Alignment, emissions: Emissions, pauses: Pauses, seconds: float) -> Timing:
    """Move each word's times outwards to the quiet, in a recording that lasts `seconds`."""
    number = np.flatnonzero(found.first >= 0)
    first, last, frame = found.first[number], found.last[number], emissions.frame_seconds
    onsets, near = emissions.onsets, _STRAY_SECONDS / frame
    # The gaps: before the first word, between the words, and after the last.
    gaps = list(
        zip(
            np.searchsorted(onsets, [-1, *last], "right"),
            np.searchsorted(onsets, [*first, len(emissions)]),
            strict=True,
        )
    )
    before, after, extra_before = [], [], []
    for word, (low, high) in enumerate(gaps):
        extra, has_previous, has_next = onsets[low:high], word > 0, word < len(number)
        if has_previous and (count := _strays(last[word - 1], extra, near)):
            last[word - 1], extra = extra[count - 1], extra[count:]
        if has_next and (count := _strays(first[word], extra[::-1], near)):
            first[word], extra = extra[-count], extra[:-count]
        if has_previous:
            later = [*extra[:1], *first[word : word + 1]]
            limit = later[0] * frame if later else seconds
            after.append(pauses.after((last[word - 1] + 1) * frame, limit, not later))
        if has_next:
            earlier = [*last[:word][-1:], *extra[-1:]]
            limit = (earlier[-1] + 1) * frame if earlier else 0.0
            before.append(pauses.before(first[word] * frame, limit, not earlier))
            extra_before.append(len(extra))

    start, cut_before, quiet_before = np.array(before, float).reshape(-1, 3).T
    end, cut_after, quiet_after = np.array(after, float).reshape(-1, 3).T
    for ends, starts in (end, start), (cut_after, cut_before):  # neighbours must not overlap
        middles = (ends[:-1] + starts[1:]) / 2
        ends[:-1], starts[1:] = np.minimum(ends[:-1], middles), np.maximum(starts[1:], middles)
    pause = np.zeros(len(number))
    between_letters = (first[1:] - last[:-1]) * frame - _BEYOND_LETTERS_SECONDS
    pause[1:] = np.maximum(start[1:] - end[:-1], between_letters)
    return Timing(
        number=number,
        first=first,
        last=last,
        start=np.maximum(start, cut_before),
        end=np.minimum(end, cut_after),
        cut_before=cut_before,
        cut_after=cut_after,
        quiet_before=quiet_before > 0,
        quiet_after=quiet_after > 0,
        pause=pause,
        letters=np.searchsorted(onsets, last, "right") - np.searchsorted(onsets, first),
        extra_before=np.array(extra_before, int),
    )


def _strays(edge: int, outwards: np.ndarray, near: float) -> int:
    """How many of the letters beyond a word's `edge` are the recogniser's misspelling of it."""
    if not len(outwards):
        return 0
    apart = abs(np.diff(outwards[: _STRAY_LETTERS + 1], prepend=edge)) > near
    count = int(np.argmax(np.append(apart, True)))
    return count if count <= _STRAY_LETTERS else 0
