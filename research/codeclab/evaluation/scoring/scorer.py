"""One pass over the clips: each batch goes through every system and metric, into the table."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.clips import LoadedClip
from codeclab.evaluation.inputs.labels import Labeller
from codeclab.evaluation.inputs.systems import BatchOutputs, OperatingPoint, System
from codeclab.evaluation.metrics import lag
from codeclab.evaluation.metrics.base import EncodedClip, Metric, define
from codeclab.evaluation.metrics.outcomes import Outcome, Pair, Value, score_codes
from codeclab.evaluation.metrics.waves import fit, playable
from codeclab.evaluation.records import Clip
from codeclab.evaluation.scoring.pairs import make_pairs, measure_lags
from codeclab.evaluation.scoring.table import ScoreTable
from codeclab.evaluation.scoring.workers import Workers
from codeclab.formats.audio.wave_file import write_audio

_EXAMPLE_SECONDS = 15


@dataclasses.dataclass
class Scorer:
    """Adds batches of clips to a table."""

    metrics: Sequence[Metric]
    rate: int  # at which audio is compared
    cache: ScoreCache
    workers: Workers
    example_positions: Sequence[int]  # each example is the first readable clip from there on
    audio_folders: Mapping[OperatingPoint, Path]  # empty if no audio is saved
    audio_names: Mapping[int, str]  # by position
    labeller: Labeller | None
    saved: set[Path] = dataclasses.field(default_factory=set)  # the audio that was written

    def add(self, table: ScoreTable, clips: Sequence[LoadedClip]) -> None:
        for clip in clips:
            wave = clip.waves[self.rate]
            table.clips[clip.position] = Clip(clip.name, clip.text, len(wave) / self.rate)
            if sum(at <= clip.position for at in self.example_positions) > len(table.examples):
                table.examples[clip.position] = {None: wave[: _EXAMPLE_SECONDS * self.rate].copy()}
        if self.labeller:
            labels = self.labeller.of(clips, self.rate, self.cache)
            clips = [clip._replace(labels=x) for clip, x in zip(clips, labels, strict=True)]
        for system in table.systems:
            outputs = system.process(clips, self.rate, self.cache)
            if outputs.codes:
                self._add_codes(table, system, outputs)
            is_saved = system.operating_points[0] in self.audio_folders
            if is_saved or self._metrics_of(system, of_codes=False):
                self._add_audio(table, system, outputs)

    def finish(self, table: ScoreTable) -> None:
        """Wait for the workers, and run the metrics that need all clips at once."""
        self.workers.collect()
        for system, clips in table.encoded.items():
            for metric in (metric for metric in self.metrics if metric.batched == "all"):
                for point in system.operating_points:
                    self._score_codes(table, point, metric, list(table.clips), clips)

    def _metrics_of(self, system: System, of_codes: bool) -> list[Metric]:
        return [x for x in self.metrics if bool(x.needs_codes) == of_codes and system.takes(x)]

    def _add_codes(self, table: ScoreTable, system: System, outputs: BatchOutputs) -> None:
        table.code_counters[system].add(outputs.codes)
        positions = [clip.position for clip in outputs.clips]
        metrics = self._metrics_of(system, of_codes=True)
        if deferred := [metric for metric in metrics if metric.batched == "all"]:
            table.encoded[system] += outputs.encoded(deferred[0], None)
        for metric in (metric for metric in metrics if metric not in deferred):
            for point in system.operating_points:
                clips = outputs.encoded(metric, point.codebooks)
                self._score_codes(table, point, metric, positions, clips)

    def _score_codes(
        self,
        table: ScoreTable,
        point: OperatingPoint,
        metric: Metric,
        positions: Sequence[int],
        clips: Sequence[EncodedClip | str],
    ) -> None:
        """These scores are not cached, since they are quick to compute from the cached codes."""

        def outcomes(pick: Callable[[np.ndarray], np.ndarray]) -> list[Outcome]:
            picked = [
                clip
                if isinstance(clip, str)
                else clip._replace(codes=pick(clip.codes), perturbed=pick(clip.perturbed))
                for clip in clips
            ]
            return score_codes(metric, picked)

        key = point, metric.name
        table.outcomes[key].update(zip(positions, outcomes(point.keep), strict=True))
        if point.codebooks and point == point.system.operating_points[-1]:
            totals = table.codebook_totals.setdefault(key, np.zeros((point.codebooks, 2)))
            for book, total in enumerate(totals):
                alone = outcomes(operator.itemgetter(np.s_[:, book : book + 1]))
                values = [(x.numerator, x.denominator) for x in alone if isinstance(x, Value)]
                total += np.sum(values, axis=0)

    def _add_audio(self, table: ScoreTable, system: System, outputs: BatchOutputs) -> None:
        if not system.is_original:
            most = system.codebook_counts[-1]
            key = digest(outputs.digest(most), "lags")
            table.lags[system] += self.cache.fetch(key, lambda: measure_lags(outputs, most))
        removed = table.removed_lags.setdefault(system, lag.steady(table.lags[system]))
        for point in system.operating_points:
            # A tokenizer need not decode if the cache has every score and no audio is kept.
            pairs = functools.cache(
                functools.partial(make_pairs, outputs, point.codebooks, removed)
            )
            positions = [clip.position for clip in outputs.clips]
            key = digest(outputs.digest(point.codebooks), removed)
            for metric in self._metrics_of(system, of_codes=False):
                self._score_audio(table, point, metric, positions, pairs, key)
            self._keep_audio(table, point, positions, pairs)

    def _score_audio(
        self,
        table: ScoreTable,
        point: OperatingPoint,
        metric: Metric,
        positions: Sequence[int],
        pairs: Callable[[], list[Pair]],
        pairs_digest: str,
    ) -> None:
        definition = dataclasses.astuple(define(metric, self.rate))
        key = metric.digest and digest(pairs_digest, metric.name, metric.digest, definition)
        by_position = table.outcomes[point, metric.name]

        def receive(outcomes: list[Outcome]) -> None:
            if key:
                self.cache.put(key, outcomes)
            by_position.update(zip(positions, outcomes, strict=True))

        if key and (cached := self.cache.get(key)):
            outcomes = [x if isinstance(x, str) else Value(*x) for x in cached]
            by_position.update(zip(positions, outcomes, strict=True))
        else:
            self.workers.score(metric, pairs(), self.rate, receive)

    def _keep_audio(
        self,
        table: ScoreTable,
        point: OperatingPoint,
        positions: Sequence[int],
        pairs: Callable[[], list[Pair]],
    ) -> None:
        """Save the audio if the user asked for that, and keep the examples' for the page."""
        folder = self.audio_folders.get(point)
        for index, position in enumerate(positions):
            if not (folder or position in table.examples) or not len(pairs()[index].decoded):
                continue
            pair = pairs()[index]
            wave = playable(fit(pair.decoded, len(pair.reference)))
            if folder:
                write_audio(folder / self.audio_names[position], [wave], self.rate, len(wave))
                self.saved.add(folder / self.audio_names[position])
            if position in table.examples:
                table.examples[position][point] = wave[: _EXAMPLE_SECONDS * self.rate].copy()
