"""How much information codes carry, and how much of that is about phones.

Each measure is defined on counts over all clips. It is also a ratio of two sums over frames, so
each clip gets its own part of the two sums, and intervals come as for any pooled metric.
"""

from collections.abc import Callable, Sequence

import numpy as np

from codeclab.evaluation.metrics.base import EncodedClip, UnscorableError

FRAMES_PER_CODE = 10  # with fewer, entropy comes out far too low and PNMI far too high
_LABELS_PER_SECOND = 100  # so that all frame rates are judged against the same labels

Parts = list[tuple[float, float]]  # each clip's numerator and denominator


def entropy_bitrate(clips: Sequence[EncodedClip]) -> Parts:
    """The frame rate times the sum of the codebooks' entropies, in bit/s."""
    lengths = np.array([len(clip.codes) for clip in clips])
    bits = np.zeros(lengths.sum())  # of each frame
    for book in range(clips[0].codes.shape[1]):
        codes, entries, counts = _code_counts(clips, book)
        bits -= np.log2(counts / len(codes))[entries.searchsorted(codes)]
    totals = np.add.reduceat(bits, lengths.cumsum() - lengths)
    return list(zip(totals, lengths / clips[0].frame_rate, strict=True))


def pnmi(clips: Sequence[EncodedClip]) -> Parts:
    """The mutual information of the first codebook and the phones, over the phones' entropy."""
    joint, totals = _joint_shares(clips)
    of_phone = joint.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):  # of pairs that never occur
        return totals(np.log(joint / of_phone / joint.sum(axis=0)), -np.log(of_phone))


def phone_purity(clips: Sequence[EncodedClip]) -> Parts:
    """The share of the time at which the phone is the most frequent one of its code."""
    joint, totals = _joint_shares(clips)
    return totals(np.arange(len(joint))[:, None] == joint.argmax(axis=0), np.ones(1))


def cluster_purity(clips: Sequence[EncodedClip]) -> Parts:
    """The share of the time at which the code is the most frequent one of its phone."""
    joint, totals = _joint_shares(clips)
    return totals(np.arange(joint.shape[1]) == joint.argmax(axis=1)[:, None], np.ones(1))


def _code_counts(clips: Sequence[EncodedClip], book: int) -> tuple[np.ndarray, ...]:
    """A codebook's codes, the entries that occur, and their counts. Raises for too few frames."""
    codes = np.concatenate([clip.codes[:, book] for clip in clips])
    entries, counts = np.unique(codes, return_counts=True)
    if len(codes) < FRAMES_PER_CODE * len(entries):
        raise UnscorableError(
            f"there are too few frames (under {FRAMES_PER_CODE} for each code that occurs)"
        )
    return codes, entries, counts


def _joint_shares(
    clips: Sequence[EncodedClip],
) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray], Parts]]:
    """The joint distribution of phones and the first codebook's entries. A pause counts as a phone.

    Returns:
        The distribution, [phones, entries]. Also a function that takes a table of numerators and
        one of denominators, of that shape, and sums each over the moments of each clip.
    """
    names = sorted({label.name for clip in clips for label in clip.labels})
    numbers = {name: number for number, name in enumerate(names, 1)}
    _, entries, _ = _code_counts(clips, 0)

    def pairs(clip: EncodedClip) -> tuple[np.ndarray, np.ndarray]:
        times = np.arange(0.5, clip.seconds * _LABELS_PER_SECOND) / _LABELS_PER_SECOND
        starts, ends, spoken = zip(*clip.labels, strict=True)
        at = np.searchsorted(starts, times, side="right") - 1
        inside = (at >= 0) & (times < np.take(ends, at))
        phones = np.take([numbers[name] for name in spoken], at) * inside
        codes = clip.codes[:, 0].take((times * clip.frame_rate).astype(int), mode="clip")
        return phones, entries.searchsorted(codes)

    joint = np.zeros((len(names) + 1, len(entries)))
    for clip in clips:
        np.add.at(joint, pairs(clip), 1)

    def totals(numerators: np.ndarray, denominators: np.ndarray) -> Parts:
        above, below = (np.broadcast_to(table, joint.shape) for table in (numerators, denominators))
        return [(above[at].sum(), below[at].sum()) for at in map(pairs, clips)]

    return joint / joint.sum(), totals
