"""The table that scoring fills, with an outcome for each clip, operating point and metric."""

import collections
from collections.abc import Sequence

import numpy as np

from codeclab.corpus.reading.paths import without_secrets
from codeclab.evaluation.inputs.systems import OperatingPoint, System
from codeclab.evaluation.metrics import lag
from codeclab.evaluation.metrics.base import EncodedClip, Metric, define
from codeclab.evaluation.metrics.outcomes import NO_WORST_SCORE, Outcome, Value
from codeclab.evaluation.records import Clip, Example, Result, Score
from codeclab.evaluation.report.means import summarise
from codeclab.evaluation.report.report import Report
from codeclab.evaluation.report.usage import CodeCounter

Cell = tuple[OperatingPoint, str]  # the string is a metric's name


class ScoreTable:
    """What is known so far of each clip, by the clip's position in the source.

    `removed_lags` has the lag to remove from each system's audio, in seconds. A system that is not
    in it gets the steady lag of its first batch.
    """

    def __init__(self, systems: Sequence[System], removed_lags: dict[System, float]) -> None:
        self.systems = systems
        self.removed_lags = removed_lags
        self.clips: dict[int, Clip] = {}
        self.failures: list[str] = []  # the error of each clip that could not be read
        self.outcomes = collections.defaultdict[Cell, dict[int, Outcome]](dict)
        # For a metric of codes, the numerator and denominator of each codebook alone.
        self.codebook_totals: dict[Cell, np.ndarray] = {}
        # Filled only if a metric takes all clips at once.
        self.encoded = collections.defaultdict[System, list[EncodedClip | str]](list)
        self.lags = collections.defaultdict[System, list[float | None]](list)
        # The audio of each example. The key None has the reference.
        self.examples: dict[int, dict[OperatingPoint | None, np.ndarray]] = {}
        self.code_counters: dict[System, CodeCounter] = {}
        for system in systems:
            if system.provenance and (codebooks := system.codebook_counts[-1]):
                # Seeds were trained apart, so their codes could agree only by chance.
                earlier = [c for s, c in self.code_counters.items() if not (s.seed or system.seed)]
                self.code_counters[system] = CodeCounter(
                    system.title, system.provenance, codebooks, earlier
                )

    def missed_lags(self) -> dict[System, float]:
        """The steady lag over all clips, for each system whose first batch showed another."""
        found = {system: lag.steady(lags) for system, lags in self.lags.items() if lags}
        return {s: late for s, late in found.items() if not lag.agrees(self.removed_lags[s], late)}

    def report(self, source: str, rate: int, metrics: Sequence[Metric]) -> Report:
        points = [point for system in self.systems for point in system.operating_points]
        results = {p: result for p in points if (result := self._result(p, metrics)).scores}
        # Seeds become one result, whose examples are those of the first seed.
        shown: dict[object, OperatingPoint] = {}
        for point, result in results.items():
            shown.setdefault((result.model, result.codebooks, result.bitrate), point)
        examples = [
            Example(list(self.clips).index(at), waves[None], list(map(waves.get, shown.values())))
            for at, waves in self.examples.items()
        ]
        counters = self.code_counters.values()
        return Report(
            source=without_secrets(source),
            sample_rate=rate,
            metrics=[metric.name for metric in metrics],
            models=[counter.model() for counter in counters],
            results=summarise(list(results.values())),
            agreements=list(filter(None, (counter.agreement() for counter in counters))),
            clips=list(self.clips.values()),
            failures=list(map(without_secrets, self.failures)),
            examples=examples,
            definitions={metric.name: define(metric, rate) for metric in metrics},
        )

    def _result(self, point: OperatingPoint, metrics: Sequence[Metric]) -> Result:
        """The result with each clip's values. `summarise` adds the means and differences."""
        system = point.system
        return Result(
            model=system.name,
            codebooks=point.codebooks,
            bitrate=system.bitrate(point.codebooks),
            scores={x.name: self._score(point, x) for x in metrics if system.takes(x)},
            lag=lag.summarise(self.lags[system], self.removed_lags.get(system, 0.0)),
            missing=len(system.missing & self.clips.keys()),
            is_original=system.is_original,
        )

    def _score(self, point: OperatingPoint, metric: Metric) -> Score:
        outcomes = [self.outcomes[point, metric.name][position] for position in self.clips]
        if NO_WORST_SCORE in outcomes:  # a mean of the other clips would hide the failures
            outcomes = [NO_WORST_SCORE] * len(outcomes)
        values = [x if isinstance(x, Value) else None for x in outcomes]
        totals = self.codebook_totals.get((point, metric.name), ())
        by_codebook = [float(above / below) if below else None for above, below in totals]
        return Score(
            mean=None,
            scored=0,
            unscored=dict(collections.Counter(x for x in outcomes if isinstance(x, str))),
            values=[x.numerator / x.denominator if x else None for x in values],
            weights=[x.denominator if x else 0.0 for x in values] if metric.pooled else None,
            by_codebook=by_codebook or None,
            failed=sum(x.system_failed for x in values if x),
        )
