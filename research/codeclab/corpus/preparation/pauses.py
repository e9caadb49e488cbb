"""Finding silence: where to cut a long recording, and what to trim from a clip's ends."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.corpus.preparation import levels
from codeclab.corpus.preparation.levels import SILENT_DB, Profile, power_of
from codeclab.sources.words.timed_text import Gap

# Lengths in hops of about 10 ms.
_CUT_WINDOW = np.bartlett(41)  # so that a longer pause is quieter than a shorter one
_SHORTEST_PAUSE = 13  # the silence in a stop consonant is shorter
_LEAST_NOISE = 15  # at the lowest level; a dip in speech is narrower
_LEAST_SPEECH = 20  # before a cut that comes early
_SHORTEST_SOUND = 8  # anything shorter that stands alone is a click
_ALONE = 20  # the silence around a sound that stands alone

_PAUSE_BELOW_SPEECH_DB = 30
_LEAST_SNR_DB = 10
_ABOVE_NOISE_DB = 1.5
_SILENCE_BELOW_PEAK_DB = 40
_MARGIN_SECONDS = 0.1  # of silence are kept, so that a soft onset is not lost


class Piece(NamedTuple):
    first: int  # the number of its first sample
    audio: np.ndarray
    ends_in_speech: bool = False
    is_last: bool = False


def cut_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, max_seconds: float, gaps: Sequence[Gap]
) -> Iterator[Piece]:
    """Pieces of at most `max_seconds`, which join up to the whole.

    `gaps` are the times between words, or empty if those are unknown.
    """
    most = int(max_seconds * rate)
    least = min(rate, most // 4)
    first, waiting, count = 0, list[np.ndarray](), 0

    def take_piece() -> Piece:
        nonlocal first, waiting, count
        audio = waiting[0] if len(waiting) == 1 else np.concatenate(waiting)
        allowed = range(least, min(most, count - least) + 1)
        length, is_pause = _best_cut(audio, allowed, most // 2, rate, first / rate, gaps)
        first, waiting, count = first + length, [audio[length:]], count - length
        return Piece(first - length, audio[:length], ends_in_speech=not is_pause)

    for block in blocks:
        waiting.append(block)
        count += len(block)
        while count >= most + least:
            yield take_piece()
    if count > most:
        yield take_piece()
    yield Piece(first, np.concatenate(waiting), is_last=True)


def _best_cut(
    audio: np.ndarray, allowed: range, half: int, rate: int, zero: float, gaps: Sequence[Gap]
) -> tuple[int, bool]:
    """The length of the next piece, and whether it ends in a pause.

    The cut is the quietest place of the best kind. A piece shorter than `half` is made only to
    get a better kind of place. `zero` is the time of the audio's first sample.
    """
    hop, reach = levels.hop_at(rate), len(_CUT_WINDOW) // 2
    powers = levels.profile_of([audio[: allowed.stop + reach * hop]], rate).powers
    places = np.arange((allowed.stop - 1) // hop, allowed.start // hop, -1)  # the latest wins a tie
    in_pause = _in_pause(powers)
    pause = in_pause[places]
    in_gap, near_gap, near_sentence_end = _between_words(
        zero + places * hop / rate, hop / rate, gaps
    )
    late = places * hop > half
    after_speech = np.cumsum(~in_pause)[places] >= _LEAST_SPEECH
    kinds = [
        pause & near_sentence_end & late,
        pause & near_sentence_end & after_speech,
        pause & near_gap & late,
        pause & near_gap & after_speech,
        in_gap & near_sentence_end & late,
        in_gap & late,
        in_gap,
        late,
    ]
    candidates = places[next(kind for kind in kinds if kind.any())]
    loudness = levels.smoothed(powers, _CUT_WINDOW)
    best = candidates[np.argmin(loudness[candidates])]
    return int(best) * hop, bool(in_pause[best])


def _in_pause(powers: np.ndarray) -> np.ndarray:
    """For each hop, whether it is in the middle of a silence that is long enough for a pause."""
    if levels.is_room_tone(powers):
        return np.ones(len(powers), bool)
    local = levels.smoothed(powers, np.ones(_SHORTEST_PAUSE))
    speech = levels.without_clicks(local, _SHORTEST_PAUSE).max()
    is_faint = local <= speech / power_of(_PAUSE_BELOW_SPEECH_DB)
    # In a noisy recording a pause is not faint, but the level stays flat at the noise's.
    is_lowest = local <= local.min() * power_of(_ABOVE_NOISE_DB)
    is_noisy = is_lowest.sum() >= _LEAST_NOISE and speech >= local.min() * power_of(_LEAST_SNR_DB)
    return is_faint | (is_lowest & is_noisy)


def _between_words(
    seconds: np.ndarray, step: float, gaps: Sequence[Gap]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the falling times: whether it is in a gap, near one, and near a sentence's end.

    A gap that is shorter than the error of its times is widened to that, for "near".
    """
    in_gap, near_gap = np.full((2, len(seconds)), not gaps)
    near_sentence_end = np.zeros(len(seconds), bool)
    rising = seconds[::-1]

    def mark(mask: np.ndarray, gap: Gap, least_width: float) -> None:
        extra = max(least_width - (gap.end - gap.start), 0) / 2
        first, stop = np.searchsorted(rising, [gap.start - extra, gap.end + extra])
        mask[::-1][first:stop] = True

    first = bisect.bisect_left(gaps, rising[0] - 1, key=lambda gap: gap.end)
    stop = bisect.bisect_right(gaps, rising[-1] + 1, key=lambda gap: gap.start)
    for gap in gaps[first:stop]:
        mark(in_gap, gap, 1.01 * step)
        mark(near_gap, gap, 2 * gap.error)
        if gap.ends_sentence:
            mark(near_sentence_end, gap, 2 * gap.error)
    return in_gap, near_gap, near_sentence_end


def without_silence(profile: Profile, rate: int, words: Sequence[tuple[float, float]]) -> range:
    """The samples to keep, which include the spans of `words`. Empty if all is silence."""
    powers, hop = profile.powers, levels.hop_at(rate)
    if powers.max() < power_of(SILENT_DB):
        return range(0)
    peak = levels.without_clicks(powers).max()
    peak = peak if peak >= power_of(SILENT_DB) else powers.max()  # there are only clicks
    loud = np.flatnonzero(powers >= peak / power_of(_SILENCE_BELOW_PEAK_DB))
    starts = np.r_[0, np.flatnonzero(np.diff(loud) > _ALONE) + 1]  # of each sound, within `loud`
    lengths = np.diff(starts, append=len(loud))
    if lengths.max() >= _SHORTEST_SOUND:
        loud = loud[np.repeat(lengths >= _SHORTEST_SOUND, lengths)]
    spans = [(loud[0] * hop / rate, (loud[-1] + 1) * hop / rate), *words]
    start = min(first for first, _ in spans) - _MARGIN_SECONDS
    stop = max(last for _, last in spans) + _MARGIN_SECONDS
    return range(max(round(start * rate), 0), min(round(stop * rate), profile.samples))
