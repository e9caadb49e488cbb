"""ZeroSpeech's triphone ABX error, on codes.

A and X are two tokens of one triphone, and B differs from them in its middle phone. A and B have
one speaker, and X has the same speaker or, across speakers, another. It is an error if X's codes
are nearer to B's than to A's, and half an error if they are equally near. Errors are averaged over
contexts, then over speakers, then over pairs of phones.
"""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from codeclab.evaluation.metrics.base import EncodedClip, UnscorableError

if TYPE_CHECKING:
    import pandas

TRIPLES = 50_000
FEWEST_TRIPLES = 500
_LONGEST_GAP_SECONDS = 0.011  # between the phones of a triphone; aligners round to 10 ms
_CELLS_AT_ONCE = 1 << 22  # of the warping lattices, which bounds the memory
_TOO_FEW = f"the clips have too few ABX triples (under {FEWEST_TRIPLES})"
_IN_NO_TRIPLE = "the clip is in no ABX triple"


def abx(clips: Sequence[EncodedClip], across: bool) -> list[object]:
    """The ABX error as a numerator and a denominator for each clip, whose totals give the rate."""
    if all(clip.speaker is None for clip in clips):
        raise UnscorableError("the source has no speaker column")
    items = _triphones(clips)
    a, b, x = triples = _draw_triples(items, across)
    if len(set(zip(*triples.tolist(), strict=True))) < FEWEST_TRIPLES:
        raise UnscorableError(_TOO_FEW)
    frames = np.concatenate([clip.codes for clip in clips])
    spans = items[["first", "length"]].to_numpy()
    pairs, places = np.unique(x * len(items) + [a, b], return_inverse=True)  # many pairs recur
    to_a, to_b = warped_distances(frames, *spans[[*np.divmod(pairs, len(items))]])[places]
    errors = (np.sign(to_a - to_b) + 1) / 2

    owners = np.sort(items["clip"].to_numpy()[triples], axis=0)
    shares = np.bincount(owners.ravel(), minlength=len(clips)) / 3
    departures = _departures(owners, errors - errors.mean(), shares)
    return [
        (share * errors.mean() + departure, share) if share else UnscorableError(_IN_NO_TRIPLE)
        for share, departure in zip(shares, departures, strict=True)
    ]


def _departures(owners: np.ndarray, errors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """How far each clip pulls the error from its mean, scaled so that the bootstrap is right.

    `owners` [3, TRIPLES] has each triple's clips, sorted, and `errors` are centred. A triple's
    error counts for each of its clips. The variance that two or three clips share is then counted
    more than once, so the result is scaled to the variance that inclusion and exclusion give.
    """
    is_new = np.diff(owners, axis=0, prepend=-1) > 0

    def squares(size: int) -> float:
        """Sum the errors over each set of `size` clips, and add up the squares of those sums."""
        keys, values = [], []
        for places in map(list, itertools.combinations(range(3), size)):
            kept = is_new[places].all(axis=0)
            keys.append(np.ravel_multi_index(tuple(owners[places][:, kept]), [len(shares)] * size))
            values.append(errors[kept])
        _, sets = np.unique(np.concatenate(keys), return_inverse=True)
        return float(np.square(np.bincount(sets, np.concatenate(values))).sum())

    parts = np.bincount(owners[is_new], np.broadcast_to(errors, owners.shape)[is_new], len(shares))
    parts -= shares * parts.sum() / shares.sum()
    kept = 1 - (squares(2) - squares(3)) / (squares(1) or 1)
    return parts * np.sqrt(np.clip(kept, 1 / 3, 1))


def _triphones(clips: Sequence[EncodedClip]) -> "pandas.DataFrame":
    """Every triphone, sorted by context, phone and speaker, with the frames centred inside it."""
    import pandas

    rows = []
    start = 0  # of the clip, among all frames
    for index, clip in enumerate(clips):
        labels = clip.labels if clip.speaker is not None else []
        for before, phone, after in zip(labels, labels[1:], labels[2:], strict=False):
            if max(phone.start - before.end, after.start - phone.end) <= _LONGEST_GAP_SECONDS:
                last = min(int(after.end * clip.frame_rate - 0.5 + 1e-6), len(clip.codes) - 1)
                first = min(-int((0.5 + 1e-6 - before.start * clip.frame_rate) // 1), last)
                names = f"{before.name} {after.name}", phone.name, clip.speaker
                rows.append((*names, index, start + first, last + 1 - first))
        start += len(clip.codes)
    columns = ["context", "phone", "speaker", "clip", "first", "length"]
    return pandas.DataFrame(rows, columns=columns).sort_values(columns, ignore_index=True)


def _draw_triples(items: "pandas.DataFrame", across: bool) -> np.ndarray:
    """Indices of A, B and X, [3, TRIPLES], drawn in proportion to their weight in the average."""
    groups = items.groupby(["context", "phone", "speaker"]).size().reset_index(name="tokens")
    groups["start"] = groups["tokens"].cumsum() - groups["tokens"]
    by_triphone = groups.groupby(["context", "phone"])["tokens"]
    groups["speakers"], groups["rank"] = by_triphone.transform("size"), by_triphone.cumcount()
    # How many groups can give X: the triphone's other speakers, or the other tokens of A's group.
    groups["choices"] = groups["speakers"] - 1 if across else (groups["tokens"] > 1).astype(int)

    usable = groups[groups["choices"] > 0].reset_index(names="group")
    cells = usable.merge(groups, on=["context", "speaker"], suffixes=("", "_b"))
    cells = cells[cells["phone"] != cells["phone_b"]]
    if cells.empty:
        raise UnscorableError("the source has one speaker" if across and usable.empty else _TOO_FEW)
    pair = ["phone", "phone_b"]
    weights = cells["choices"] / cells.groupby([*pair, "speaker"])["choices"].transform("sum")
    weights /= cells.groupby(pair)["speaker"].transform("nunique")

    rng = np.random.default_rng(0)
    drawn = cells.iloc[rng.choice(len(cells), TRIPLES, p=weights / weights.sum())]
    a = rng.integers(drawn["tokens"])
    b = drawn["start_b"] + rng.integers(drawn["tokens_b"])
    if across:
        rank = (drawn["rank"] + rng.integers(1, drawn["speakers"])) % drawn["speakers"]
        other = groups.iloc[drawn["group"] - drawn["rank"] + rank]
        x = other["start"] + rng.integers(other["tokens"])
    else:
        x = drawn["start"] + (a + rng.integers(1, drawn["tokens"])) % drawn["tokens"]
    return np.stack([drawn["start"] + a, b, x])


def warped_distances(frames: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Codes [F, K], and pairs of spans [P, 2] of a first frame and a length -> distances [P].

    Two frames are as far apart as the number of codebooks in which they differ. Two spans are as
    far apart as the mean along the cheapest path of dynamic time warping.
    """
    distances = np.empty(len(ours))
    sizes = np.maximum(ours[:, 1], theirs[:, 1])
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for at in np.array_split(alike, 1 + len(alike) * size**2 // _CELLS_AT_ONCE):
            steps = np.arange(size)[:, None]
            x, y = (frames.take(s[at, 0] + steps, axis=0, mode="clip") for s in (ours, theirs))
            costs = np.stack([np.count_nonzero(frame != y, axis=-1) for frame in x])
            total, length = _warp(costs)
            ends = ours[at, 1], theirs[at, 1], np.arange(len(at))
            distances[at] = total[ends] / length[ends]
    return distances


def _warp(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Costs [N, N, P] -> the cost and the length of the best path to each cell, counted from 1."""
    size = len(costs)
    total = np.full((size + 1, size + 1, costs.shape[2]), 1 << 30, np.int32)
    total[0, 0] = 0
    length = np.zeros_like(total)
    for diagonal in range(2, 2 * size + 1):
        i = np.arange(max(diagonal - size, 1), min(diagonal, size + 1))
        j = diagonal - i
        best, steps = total[i - 1, j - 1], length[i - 1, j - 1]
        for way in ((i, j - 1), (i - 1, j)):  # ties are broken in this order, as in fastabx
            steps = np.where(total[way] < best, length[way], steps)
            best = np.minimum(best, total[way])
        total[i, j], length[i, j] = best + costs[i - 1, j - 1], steps + 1
    return total, length
