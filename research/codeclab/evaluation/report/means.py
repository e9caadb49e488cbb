"""Means over clips, with 95% intervals from resampling the clips (the percentile bootstrap).

All rows' means of a metric are of the same clips, so that any two can be compared. Rows of one
name are seeds. They become one row, whose intervals also cover the spread between the seeds.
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
    """A clip's value is the mean of the seeds' values. If one seed has none, the row has none."""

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
        )

    scores = {name: merged(name) for name in results[0].scores}
    return dataclasses.replace(results[0], scores=scores, seeds=len(results))


def _with_none(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]


def _baseline(results: Sequence[Result], index: int) -> int | None:
    """The first system at the same number of codebooks, or else at its most."""
    first = next(result.model for result in results if not result.is_original)
    rows = [i for i, result in enumerate(results) if result.model == first]
    alike = [i for i in rows if i != index and results[i].codebooks == results[index].codebooks]
    baseline = alike[0] if alike else rows[-1]
    return None if baseline == index else baseline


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
    """The statistic of `scores`, and from two clips on its 95% interval."""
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
    for seeds in (score.seeds for score in scores if score.seeds):
        # Student's interval of the seeds' mean adds in squares, as independent errors do.
        margin = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(seeds)
        low, high = (
            value - math.hypot(value - low, margin),
            value + math.hypot(high - value, margin),
        )
    return value, [low, high]
