"""Speakers from known turns: those of an RTTM file, or of a row's own words and cues."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.errors import CodeclabError
from codeclab.segmenting.causes import Cause
from codeclab.segmenting.clips import Clip, Cutter
from codeclab.sources import text
from codeclab.sources.times import to_seconds
from codeclab.storage.locations import Location

_COLLAR_SECONDS = 0.25  # by which a diariser's times may be off
_SHORTEST_TURN_SECONDS = 0.3  # of a second speaker within a clip, that counts


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str
    channel: str = "1"


def read_rttm(file: Location, encoding: str | None) -> dict[str, list[Turn]]:
    """The turns of each recording that the file names. Only its SPEAKER lines count."""
    found = collections.defaultdict(list)
    for number, line in enumerate(text.lines(file, encoding), 1):
        cells = line.split()
        if not cells or "SPEAKER" not in cells[0].upper() or line.startswith((";", "#")):
            continue
        # A name with spaces takes several cells, and the times are the last numbers before <NA>.
        stop = next((at for at in range(5, len(cells)) if cells[at].upper() == "<NA>"), 5)
        try:
            channel, start, duration, _, _, speaker = cells[stop - 3 : stop + 3]
            first, length = (to_seconds(cell, "time") or 0.0 for cell in (start, duration))
        except ValueError:
            raise CodeclabError(
                f"{file}, line {number}: is not a turn; write it as "
                "SPEAKER name 1 start duration <NA> <NA> speaker <NA> <NA>"
            ) from None
        found[" ".join(cells[1 : stop - 3])].append(Turn(first, first + length, speaker, channel))
    if not found:
        raise CodeclabError(f"{file}: has no SPEAKER lines; give an RTTM file")
    return dict(found)


def of_channels(turns: Sequence[Turn], channels: Sequence[int] | None) -> Sequence[Turn]:
    """The turns of `channels`, which count from 0. All of them, if they name just one channel."""
    names = sorted({turn.channel for turn in turns})
    if not channels or len(names) < 2:
        return turns
    # NIST counts from 1. Some tools count from 0, and telephone corpora write A and B.
    first = 0 if "0" in names else 1
    wanted = {name for c in channels for name in (str(c + first), chr(ord("A") + c))}
    if found := [turn for turn in turns if turn.channel.upper() in wanted]:
        return found
    raise CodeclabError(
        f"its RTTM file has turns for the channels {', '.join(names)}, and none for its own; "
        f"add them as channel {channels[0] + first}"
    )


def by_turns(cutter: Cutter, clips: Iterable[Clip], turns: Sequence[Turn]) -> Iterator[Clip]:
    """Name each clip's speaker. A clip is divided where its speaker changes."""
    timing = cutter.timing
    names, speakers = np.unique([turn.speaker for turn in turns], return_inverse=True)
    starts, ends = np.array([turn[:2] for turn in turns]).T

    def seconds_of_each(start: float, end: float) -> np.ndarray:
        shared = np.maximum(np.minimum(ends, end) - np.maximum(starts, start), 0)
        return np.bincount(speakers, shared, len(names))

    def talk_in(words: range) -> np.ndarray:
        start, end = timing.start[words[0]], timing.end[words[-1]]
        collar = min(_COLLAR_SECONDS, (end - start) / 4)
        return seconds_of_each(start + collar, end - collar)

    def is_mixed(words: range) -> bool:
        talk = np.sort(talk_in(words))
        return bool(talk[:-1].sum() >= _SHORTEST_TURN_SECONDS)

    def changes(words: range) -> list[int]:
        """The words at which the speaker changes, each moved to the best pause near it."""
        found, current = set(), None
        inner = np.arange(words.start + 1, words.stop)
        for word in words:
            talk = seconds_of_each(timing.start[word], timing.end[word])
            if talk.max() > (0 if current is None else talk[current]):
                if current is not None:
                    at = timing.start[word]
                    is_near = (timing.end[inner - 1] <= at + 2 * _COLLAR_SECONDS) & (
                        timing.start[inner] >= at - 2 * _COLLAR_SECONDS
                    )
                    pauses = np.where(is_near, timing.pause_before(words[1:]), -math.inf)
                    found.add(int(inner[pauses.argmax()]))
                current = int(talk.argmax())
        return sorted(found)

    for whole in clips:
        for clip in cutter.split(whole, changes(whole.words) if is_mixed(whole.words) else ()):
            if not (talk := talk_in(clip.words)).any():
                yield dataclasses.replace(clip, cause=Cause.NO_SPEAKER)
            elif is_mixed(clip.words):
                yield dataclasses.replace(clip, cause=Cause.TWO_SPEAKERS)
            else:
                yield dataclasses.replace(clip, speaker=str(names[talk.argmax()]))


def by_labels(
    cutter: Cutter, clips: Iterable[Clip], labels: Sequence[str | None]
) -> Iterator[Clip]:
    """As `by_turns`, where the text itself gives the speaker of each of the script's words.

    Words before the first label have none, unless their sentence goes on to one.
    """
    said = [labels[number] for number in cutter.timing.number]
    for whole in clips:
        changes = [word for word in whole.words[1:] if said[word - 1] not in (said[word], None)]
        for clip in cutter.split(whole, changes):
            yield dataclasses.replace(clip, speaker=said[clip.words[-1]])
