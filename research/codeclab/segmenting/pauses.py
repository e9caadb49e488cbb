"""The quiet beside each word. A CTC model's letters lie inside the word, where no cut may."""

from typing import NamedTuple

import numpy as np

from codeclab.segmenting.sound import HOP_SECONDS

_SMOOTHING = np.bartlett(7) / 3  # over hops
_REACH_SECONDS = 0.7  # from a word's outer letter, within which its pause is sought
_SPEECH_SECONDS = 1.0  # of speech that the pause's level is compared with
_ABOVE_FLOOR_DB = 4  # a level is surely quiet this near the least one,
_BELOW_SPEECH_DB = 32  # or this far below the speech
_QUIET_SHARE, _SOFT_SPEECH_DB = 0.35, 16  # see `_quiet_level`
_LEAST_DEPTH_DB = 9  # below the speech, of a pause that a clip may end in
_SURE_SECONDS = 0.45  # with no letter make a pause even over music or loud noise
_MARGIN_SECONDS = 0.2  # of quiet are kept beside a word
_MARGIN_IN_NOISE_SECONDS = 0.4  # since noise hides a word's soft ends
_CLEARANCE_SECONDS = 0.15  # from the next sound, if the pause is long enough


class Edge(NamedTuple):
    """One side of a word, in seconds."""

    sound: float  # where the word's sound starts or ends
    cut: float  # where a clip may
    is_quiet: bool


class Pauses:
    """Finds the edges of words from a recording's `Sound.powers`."""

    def __init__(self, powers: np.ndarray) -> None:
        self._powers = powers
        smooth = np.convolve(np.pad(powers, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
        self.levels = (10 * np.log10(smooth + 1e-12)).astype(np.float32)  # in dB, for each hop

    def after(self, letter: float, limit: float, is_end: bool = False) -> Edge:
        """For a word whose last letter ends at `letter`, where the next is at `limit`.

        With `is_end`, the limit is the recording's end instead, so the word may keep all the quiet.
        """
        return self._edge(letter, limit, is_end, 1)

    def before(self, letter: float, limit: float, is_end: bool = False) -> Edge:
        """As `after`, backwards in time."""
        return self._edge(letter, limit, is_end, -1)

    def _edge(self, letter: float, limit: float, is_end: bool, direction: int) -> Edge:
        room = max((limit - letter) * direction, 0)
        at, count = round(letter / HOP_SECONDS), round(min(room, _REACH_SECONDS) / HOP_SECONDS)
        levels = _hops(self.levels, at, count * direction)
        if not len(levels):
            return Edge(letter, letter, is_end)
        speech = _hops(self._powers, at, -round(_SPEECH_SECONDS / HOP_SECONDS) * direction)
        speech_level = 10 * np.log10(np.mean(speech[speech >= np.median(speech)]) + 1e-12)
        floor = levels.min()
        is_deep = floor <= speech_level - _LEAST_DEPTH_DB
        if is_end and not is_deep and room <= _REACH_SECONDS:
            return Edge(limit, limit, True)

        depths = _quiet_level(floor, speech_level) - levels
        starts, stops = _runs(depths >= 0)
        # A stop consonant's closure is shorter than a pause, and the lull after a breath is louder.
        best = np.add.reduceat(np.maximum(depths, 0), starts).argmax()
        start, stop = starts[best] * HOP_SECONDS, stops[best] * HOP_SECONDS
        goes_on = stops[best] == len(levels) and (is_end or room > _REACH_SECONDS)
        is_noisy = floor > speech_level - _BELOW_SPEECH_DB
        wanted = start + (_MARGIN_IN_NOISE_SECONDS if is_noisy else _MARGIN_SECONDS)
        cut = min(wanted, room if goes_on else max((start + stop) / 2, stop - _CLEARANCE_SECONDS))
        is_quiet = bool(is_deep or is_end or room >= _SURE_SECONDS)
        return Edge(letter + start * direction, letter + cut * direction, is_quiet)


def _quiet_level(floor: float, speech: float) -> float:
    """No room is still, so the quiet reaches a part of the way up from the least level."""
    part_way = min(floor + _QUIET_SHARE * (speech - floor), speech - _SOFT_SPEECH_DB)
    return max(part_way, floor + _ABOVE_FLOOR_DB, speech - _BELOW_SPEECH_DB)


def _hops(values: np.ndarray, at: int, count: int) -> np.ndarray:
    """That many values from `at`, going backwards if `count` is negative."""
    return values[at : at + count] if count >= 0 else values[max(at + count, 0) : at][::-1]


def _runs(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and the stops of the runs of True."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return changes[::2], changes[1::2]
