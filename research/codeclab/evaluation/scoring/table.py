"""An evaluation's one table, of an outcome for each clip, row and metric. The report groups it."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codeclab.evaluation.inputs.systems import System, TokenizerSystem, title
from codeclab.evaluation.metrics.base import EncodedClip, Metric, Outcome, define
from codeclab.evaluation.records import Clip, Example, Result, Score
from codeclab.evaluation.report.means import summarise
from codeclab.evaluation.report.report import Report
from codeclab.evaluation.report.usage import CodeCounter
from codeclab.evaluation.scoring import lag


class Row(NamedTuple):
    """A system, which if it is a tokenizer keeps that many codebooks."""

    system: System
    codebooks: int | None

    @property
    def title(self) -> str:
        return title(self.system) + ("" if self.codebooks is None else f"-{self.codebooks}")


class ScoreTable:
    """All that is known of each clip, by the clip's position in the source.

    A system that is not in `removed_lags` is to have the steady lag of its first batch removed.
    """

    def __init__(self, systems: Sequence[System], removed_lags: dict[System, float]) -> None:
        self.systems = systems
        self.removed_lags = removed_lags
        self.clips: dict[int, Clip] = {}
        self.failures: list[str] = []
        self.outcomes = collections.defaultdict[tuple[Row, str], dict[int, Outcome]](dict)
        # Of a metric of codes, the numerator and denominator of each codebook alone.
        self.codebook_totals: dict[tuple[Row, str], np.ndarray] = {}
        # Kept only if a metric takes all clips at once.
        self.encoded = collections.defaultdict[System, list[EncodedClip | str]](list)
        self.lags = collections.defaultdict[System, list[float | None]](list)
        self.missing = collections.Counter[System]()
        self.examples: dict[int, dict[Row | None, np.ndarray]] = {}  # None has the reference
        self.code_counters: dict[System, CodeCounter] = {}
        for system in systems:
            if isinstance(system, TokenizerSystem):
                # Seeds were trained apart, so their codes could agree only by chance.
                earlier = [c for s, c in self.code_counters.items() if not (s.seed or system.seed)]
                self.code_counters[system] = CodeCounter(
                    title(system), system.provenance, system.counts[-1], earlier
                )

    def missed_lags(self) -> dict[System, float]:
        """The steady lag of each system that has had another lag removed."""
        found = {system: lag.steady(lags) for system, lags in self.lags.items() if lags}
        return {s: late for s, late in found.items() if not lag.agrees(self.removed_lags[s], late)}

    def report(self, source: str, rate: int, metrics: Sequence[Metric]) -> Report:
        rows = [Row(system, count) for system in self.systems for count in system.counts]
        results = {row: found for row in rows if (found := self._result(row, metrics)).scores}
        shown: dict[object, Row] = {}  # the first seed of each
        for row, result in results.items():
            shown.setdefault((result.model, result.codebooks, result.bitrate), row)
        counters = self.code_counters.values()
        return Report(
            source=source,
            sample_rate=rate,
            metrics=[metric.name for metric in metrics],
            models=[counter.model() for counter in counters],
            results=summarise(list(results.values())),
            agreements=list(filter(None, (counter.agreement() for counter in counters))),
            clips=list(self.clips.values()),
            failures=self.failures,
            examples=[
                Example(
                    list(self.clips).index(at), waves[None], list(map(waves.get, shown.values()))
                )
                for at, waves in self.examples.items()
            ],
            definitions={metric.name: define(metric, rate) for metric in metrics},
        )

    def _result(self, row: Row, metrics: Sequence[Metric]) -> Result:
        """The row with each clip's values. `summarise` adds what depends on the other rows."""
        system = row.system
        scores = {
            metric.name: self._score(row, metric) for metric in metrics if system.takes(metric)
        }
        return Result(
            system.name,
            row.codebooks,
            system.bitrate(row.codebooks),
            scores,
            lag.summarise(self.lags[system], self.removed_lags.get(system, 0.0)),
            self.missing[system],
            is_original=system.is_original,
        )

    def _score(self, row: Row, metric: Metric) -> Score:
        outcomes = [self.outcomes[row, metric.name][position] for position in self.clips]
        totals = self.codebook_totals.get((row, metric.name), ())
        return Score(
            mean=None,
            scored=0,
            unscored=dict(collections.Counter(x for x in outcomes if isinstance(x, str))),
            values=[None if isinstance(x, str) else x[0] / x[1] for x in outcomes],
            weights=[0.0 if isinstance(x, str) else x[1] for x in outcomes]
            if metric.pooled
            else None,
            by_codebook=[float(above / below) if below else None for above, below in totals]
            or None,
        )
