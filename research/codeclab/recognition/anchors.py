"""Places where a recording surely says a word of its text, found in nearly linear time.

Alignment is quadratic, so a long recording is aligned in short pieces between these places.
"""

import bisect
import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codeclab.recognition.emissions import Emissions
from codeclab.recognition.spelling import ANY

_MOST_CANDIDATES = 24  # places in the text that are tried for one run of heard letters
_NEIGHBOURS = 4  # matches on each side that may support a match
_LEAST_SUPPORT = 3


class Anchors(NamedTuple):
    """Words of the text with the frames at which they start. Both rise."""

    words: np.ndarray
    frames: np.ndarray
    support: np.ndarray  # how many matches nearby agree with each


def find_anchors(emissions: Emissions, words: Sequence[Sequence[int]], letters: int) -> Anchors:
    """Match the greedy transcript to the `words`' labels. The alphabet has that many `letters`."""
    # A run must be long enough to be rare. One Chinese character says as much as three letters.
    run = 8 if letters < 200 else 3
    starts = np.cumsum([0, *map(len, words)])[:-1]
    written = "".join(chr(0 if label == ANY else label) for word in words for label in word)
    heard = "".join(map(chr, emissions.heard[emissions.onsets].tolist()))
    in_text, in_audio = _longest_chain(written, starts.tolist(), heard, run)

    # Matches by chance are far apart, or are shifted against their neighbours.
    support = np.zeros(len(in_text), int)
    for step in range(1, _NEIGHBOURS + 1):
        text_gap, audio_gap = in_text[step:] - in_text[:-step], in_audio[step:] - in_audio[:-step]
        agree = (text_gap <= 16 * run) & (abs(text_gap - audio_gap) <= run)
        support[step:] += agree
        support[:-step] += agree
    sure = support >= _LEAST_SUPPORT
    numbers = np.searchsorted(starts, in_text[sure], side="right") - 1
    return Anchors(numbers, emissions.onsets[in_audio[sure]], support[sure])


def _longest_chain(
    written: str, starts: list[int], heard: str, run: int
) -> tuple[np.ndarray, np.ndarray]:
    """The most matches of `run` letters that lie in the same order in both strings.

    This is Hunt and Szymanski's method: a longest rising subsequence of the matches. Only the
    `starts` of words are matched.
    """
    places = collections.defaultdict(list)
    for start in dict.fromkeys(starts):
        places[written[start : start + run]].append(start)
    ends: list[int] = []  # the least place in the text at which a chain of each length can end
    chains: list[tuple] = []  # each a linked list: (place in the text, in the audio, the rest)
    for at in range(len(heard) - run + 1):
        candidates = places.get(heard[at : at + run], [])
        if len(candidates) > _MOST_CANDIDATES:
            middle = bisect.bisect(candidates, at * len(written) // len(heard))
            first = max(middle - _MOST_CANDIDATES // 2, 0)
            candidates = candidates[first : first + _MOST_CANDIDATES]
        for place in reversed(candidates):  # so that a chain takes only one of them
            length = bisect.bisect_left(ends, place)
            if length == len(ends) or place < ends[length]:
                ends[length : length + 1] = [place]
                chains[length : length + 1] = [(place, at, chains[length - 1] if length else ())]
    found, link = [], chains[-1] if chains else ()
    while link:
        found.append(link[:2])
        link = link[2]
    in_text, in_audio = np.array(found[::-1], int).reshape(-1, 2).T
    return in_text, in_audio
