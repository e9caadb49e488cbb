"""Speakers from their voices: the clips of one recording, clustered by their embeddings."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from codeclab.evaluation.metrics.base import UnscorableError
from codeclab.segmenting.causes import Cause, SetupError
from codeclab.segmenting.clips import Clip, Cutter
from codeclab.segmenting.sound import RATE, Sound

Embed = Callable[[np.ndarray, int], ArrayLike]

_RELIABLE_SECONDS = 1.5  # a shorter clip joins a speaker, and never makes one
_MOST_CLUSTERED = 3000  # clips, since clustering is quadratic. The others join the nearest speaker.
_HALF_SECONDS = 1.2  # the least of a clip's part that is embedded by itself
_TURN_PAUSE_SECONDS = 0.15  # within a clip, at which the speaker may change
# Models differ in how far apart one speaker's embeddings lie. The halves of sentences show that.
_SENTENCES_HALVED, _LEAST_HALVED = 24, 3
_SPREADS_APART = 1.5  # the distance between speakers, as a multiple of that between halves
_USUAL_DISTANCE = 0.35  # with too few sentences to halve


def by_voices(
    cutter: Cutter, clips: Sequence[Clip], sound: Sound, embed: Embed, distance: float | None
) -> list[Clip]:
    """Number the speakers in the order in which they first speak. Divide a clip that has two.

    Groups of clips are two speakers if their mean cosine distance is over `distance`.
    """
    voices = _Voices(cutter, sound, embed)
    usable = [c.words for c in clips if not c.cause and voices.direction(c.words) is not None]
    if not usable:
        return [dataclasses.replace(clip, cause=clip.cause or Cause.NO_SPEAKER) for clip in clips]
    distance = distance or voices.usual_distance(usable)
    centres = voices.centres(usable, distance)

    def divided(clip: Clip) -> Iterator[Clip]:
        change = None if clip.cause else voices.change_in(clip.words, centres, distance)
        if change is None:
            yield clip
        else:
            for part in cutter.split(clip, [change]):
                yield from divided(part)

    found, numbers = [], dict[int, int]()
    for clip in (part for whole in clips for part in divided(whole)):
        if clip.cause or (direction := voices.direction(clip.words)) is None:
            found.append(dataclasses.replace(clip, cause=clip.cause or Cause.NO_SPEAKER))
        else:
            number = numbers.setdefault(int((centres @ direction).argmax()), len(numbers) + 1)
            found.append(dataclasses.replace(clip, speaker=str(number)))
    return found


def embedding(embed: Embed, wave: np.ndarray) -> np.ndarray:
    """Of unit length. Raises `UnscorableError` if the wave has none."""
    vector = np.asarray(embed(wave, RATE)).squeeze()
    if vector.ndim != 1 or vector.dtype.kind not in "fiu":
        raise SetupError(
            f"speaker_model: gave {vector.dtype} {list(vector.shape)}; return one vector for a clip"
        )
    if not 0 < (length := np.linalg.norm(vector := vector.astype(np.float64))) < np.inf:
        raise UnscorableError("the embedding is zero or not finite")
    return vector / length


class _Voices:
    def __init__(self, cutter: Cutter, sound: Sound, embed: Embed) -> None:
        self._cutter, self._sound, self._embed = cutter, sound, embed
        self.direction = functools.cache(self._direction)

    def _direction(self, words: range) -> np.ndarray | None:
        """The unit embedding of those words, if they have one."""
        try:
            return embedding(self._embed, self._sound.between(*self._cutter.span(words)))
        except UnscorableError:
            return None

    def _halves(self, words: range, start: int) -> tuple[np.ndarray, np.ndarray] | None:
        left, right = range(words.start, start), range(start, words.stop)
        if min(map(self._cutter.seconds, (left, right))) < _HALF_SECONDS:
            return None
        first, second = self.direction(left), self.direction(right)
        return None if first is None or second is None else (first, second)

    def usual_distance(self, clips: Sequence[range]) -> float:
        spreads, cuts = list[float](), self._cutter.timing.cut_before
        # The shortest that can be halved, so that the result hangs little on sentences' lengths.
        for words in sorted(clips, key=self._cutter.seconds):
            if len(words) > 1 and len(spreads) < _SENTENCES_HALVED:
                middle = np.mean(self._cutter.span(words))
                start = words[1 + int(abs(cuts[words.start + 1 : words.stop] - middle).argmin())]
                if halves := self._halves(words, start):
                    spreads.append(1 - halves[0] @ halves[1])
        if len(spreads) < _LEAST_HALVED:
            return _USUAL_DISTANCE
        return max(_SPREADS_APART * float(np.median(spreads)), 1e-6)

    def centres(self, clips: Sequence[range], distance: float) -> np.ndarray:
        """Each speaker's unit embedding [speakers, width]."""
        from scipy.cluster import hierarchy  # slow to import

        reliable = [w for w in clips if self._cutter.seconds(w) >= _RELIABLE_SECONDS] or clips
        step = -(len(reliable) // -_MOST_CLUSTERED)
        directions = np.array([self.direction(words) for words in reliable[::step]])
        if len(directions) == 1:
            return directions
        tree = hierarchy.linkage(directions, "average", "cosine")
        groups = hierarchy.fcluster(tree, distance, "distance")
        sums = np.array([directions[groups == group].sum(axis=0) for group in np.unique(groups)])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def change_in(self, words: range, centres: np.ndarray, distance: float) -> int | None:
        """The word at which another speaker takes over, if one does after a pause."""
        if len(centres) == 1:
            return None
        best, found = distance, None
        pauses = self._cutter.timing.pause_before(words[1:])
        for at in np.argsort(-pauses, kind="stable")[:3]:
            start = words[1 + at]
            if pauses[at] >= _TURN_PAUSE_SECONDS and (halves := self._halves(words, start)):
                first, second = halves
                apart = 1 - first @ second
                if apart > best and (centres @ first).argmax() != (centres @ second).argmax():
                    best, found = apart, start
        return found
