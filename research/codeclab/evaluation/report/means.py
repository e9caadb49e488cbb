"""Means over clips, with 95% intervals from resampling the clips (the bootstrap).

All results' means of a metric cover the same clips, so that any two can be compared. Results with
one name are seeds. They are merged into one, whose intervals also cover the spread between seeds.
"""

import collections
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from codeclab.evaluation.records import Difference, Result, Score

_RESAMPLES = 2000
_FEW_CLIPS = 50  # below this, the bootstrap's percentiles lie too close together
_DRAWS_AT_ONCE = 1 << 18  # which bounds the memory, whatever the number of clips

Statistic = Callable[[np.ndarray], np.ndarray]  # clips' indices [..., N] -> its value [...]


def summarise(results: Sequence[Result]) -> list[Result]:
    """The results with their means and intervals, and their differences from the first system."""
    shared: dict[str, np.ndarray] = {}
    for result in results:
        for name, score in result.scores.items():
            # A system with no score at all must not empty the other systems' means.
            if len(clips := _scored(score)):
                shared[name] = np.intersect1d(shared.get(name, clips), clips)
    groups = collections.defaultdict(list)
    for result in results:
        groups[result.model, result.codebooks, result.bitrate].append(result)
    results = [_of_seeds(group, shared) if group[1:] else group[0] for group in groups.values()]
    completed = []
    for index, result in enumerate(results):
        baseline = _baseline(results, index)
        theirs = {} if baseline is None else results[baseline].scores
        scores = {
            name: _with_mean(score, theirs.get(name), shared.get(name, _scored(score)))
            for name, score in result.scores.items()
        }
        completed.append(dataclasses.replace(result, scores=scores, baseline=baseline))
    return completed


def _of_seeds(results: Sequence[Result], shared: dict[str, np.ndarray]) -> Result:
    """Merge seeds. A clip's value is the mean of theirs, or None if any seed has none."""

    def merged(name: str) -> Score:
        scores = [result.scores[name] for result in results]
        values = np.array([score.values for score in scores], float)
        weights = np.array([score.weights or [1.0] * len(score.values) for score in scores])
        with np.errstate(invalid="ignore"):
            means = (values * weights).sum(axis=0) / weights.sum(axis=0)
        books = [score.by_codebook for score in scores if score.by_codebook]
        clips = shared[name] if np.isfinite(means).any() else ()
        causes = functools.reduce(operator.or_, (collections.Counter(s.unscored) for s in scores))
        return Score(
            None,
            0,
            dict(causes),
            _with_none(means),
            scores[0].weights and weights.mean(axis=0).tolist(),
            seeds=[float(_mean_of(score)(shared[name])) for score in scores]
            if len(clips)
            else None,
            by_codebook=_with_none(np.array(books, float).mean(axis=0)) if books else None,
            failed=max(score.failed for score in scores),
        )

    scores = {name: merged(name) for name in results[0].scores}
    return dataclasses.replace(results[0], scores=scores, seeds=len(results))


def _with_none(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _baseline(results: Sequence[Result], index: int) -> int | None:
    """The index of the result that this one is compared with, which is one of the first system's.

    Another system gets the one at the nearest bitrate, by ratio. The first system's own results,
    and those with no bitrate, get the one with the most codebooks.
    """
    first = next(result.model for result in results if not result.is_original)
    candidates = [i for i, result in enumerate(results) if result.model == first]
    bitrate = results[index].bitrate
    if index in candidates or not bitrate:
        return None if index == candidates[-1] else candidates[-1]

    def ratio(candidate: int) -> float:
        theirs = results[candidate].bitrate
        return max(theirs, bitrate) / min(theirs, bitrate) if theirs else math.inf

    return min(reversed(candidates), key=ratio)  # a tie goes to the higher bitrate


def _scored(score: Score) -> np.ndarray:
    return np.flatnonzero([value is not None for value in score.values])


def _with_mean(score: Score, baseline: Score | None, clips: np.ndarray) -> Score:
    if not len(clips) or not len(_scored(score)):
        return score
    ours = _mean_of(score)
    difference = None
    if baseline and len(_scored(baseline)):
        theirs = _mean_of(baseline)
        # Both sides get the same draw of clips, so what the clips have in common cancels.
        gap = _estimate(lambda at: ours(at) - theirs(at), clips, [score, baseline])
        difference = Difference(*gap, len(clips))
    mean, interval = _estimate(ours, clips, [score])
    return dataclasses.replace(
        score, mean=mean, scored=len(clips), interval=interval, difference=difference
    )


def _mean_of(score: Score) -> Statistic:
    weights = np.array(score.weights or [1.0] * len(score.values))
    totals = weights * [value or 0.0 for value in score.values]
    return lambda clips: totals[clips].sum(axis=-1) / weights[clips].sum(axis=-1)


def _estimate(
    statistic: Statistic, clips: np.ndarray, scores: Sequence[Score]
) -> tuple[float, list[float] | None]:
    """The statistic over `clips`, and its 95% interval if there are two clips or more."""
    value = float(statistic(clips))
    if len(clips) < 2:
        return value, None
    from scipy import stats  # which is slow to import

    found = stats.bootstrap(
        (clips,),
        lambda drawn, axis: statistic(drawn.astype(int)),
        n_resamples=_RESAMPLES,
        batch=max(_DRAWS_AT_ONCE // len(clips), 1),
        method="percentile",
        rng=0,
    )
    low, high = map(float, found.confidence_interval)
    if (count := len(clips)) < _FEW_CLIPS:
        # For a plain mean, this is Student's interval. The bootstrap's variance is biased low.
        error = float(found.standard_error) * math.sqrt(count / (count - 1))
        margin = float(stats.t.ppf(0.975, count - 1)) * error
        low, high = value - margin, value + margin
    for seeds in (score.seeds for score in scores if score.seeds):
        # Student's interval of the seeds' mean adds in squares, as independent errors do.
        margin = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(seeds)
        low, high = (
            value - math.hypot(value - low, margin),
            value + math.hypot(high - value, margin),
        )
    return value, [low, high]
