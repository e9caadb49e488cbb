"""One pass over the clips: each batch goes through every system and metric, into the table."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from codeclab.errors import CodeclabError
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.clips import Recording
from codeclab.evaluation.inputs.labels import FileLabels, ModelLabels
from codeclab.evaluation.inputs.systems import MISSING, Audio, Output, System, TokenizerSystem
from codeclab.evaluation.metrics.base import (
    EncodedClip,
    Metric,
    Outcome,
    Pair,
    apply,
    define,
    fit,
    playable,
    resample,
)
from codeclab.evaluation.records import Clip
from codeclab.evaluation.scoring import lag
from codeclab.evaluation.scoring.table import Row, ScoreTable
from codeclab.evaluation.scoring.workers import Workers
from codeclab.formats.audio.wave_file import write_audio

_SILENCE = 1e-4  # -80 dB, or three steps of 16-bit audio, which covers dither
_EXAMPLE_SECONDS = 15
_TOO_SHORT = "the clip is too short"


class SystemBatch:
    """What one system makes of one batch. A tokenizer runs only for what the cache lacks."""

    def __init__(
        self, system: System, clips: Sequence[Recording], rate: int, cache: ScoreCache
    ) -> None:
        self.system = system
        self.clips = clips
        self._rate = rate
        self._cache = cache
        self._audio: dict[int | None, Sequence[Output]] = {}
        self._clips_digest = digest(rate, [(clip.waves[rate], clip.text) for clip in clips])
        if isinstance(system, TokenizerSystem):
            self._waves = [clip.waves[system.sample_rate] for clip in clips]
            self._codes_digest = digest(system.digest, self._waves)
            self.codes = self._encode(self._codes_digest, lambda: self._waves)

    def digest(self, count: int | None) -> str:
        """Changes with the clips and with the system's audio from that many codebooks."""
        # Nothing shows whether a function or a folder has changed, except its audio.
        made_by = self._codes_digest if self.system.has_digest else self.audio(count)
        return digest(self._clips_digest, made_by, count)

    def _encode(self, key: str, waves: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        system = self.system
        assert isinstance(system, TokenizerSystem)
        kept = self._cache.fetch(key, lambda: [x.tobytes() for x in system.encode(waves())])
        return [np.frombuffer(x, np.int32).reshape(-1, system.counts[-1]) for x in kept]

    def _perturbed(
        self, system: TokenizerSystem, metric: Metric, count: int | None
    ) -> list[np.ndarray]:
        if metric.perturb is None:
            return self.codes
        rate = system.sample_rate

        def decoded() -> list[np.ndarray]:
            outputs = [resample(*x, rate) for x in self.audio(count) if isinstance(x, Audio)]
            return list(map(fit, map(playable, outputs), map(len, self._waves)))

        if metric.perturb == "decode":
            return self._encode(digest(self._codes_digest, "decoded", count), decoded)
        hop = system.provenance.hop
        changed = [np.asarray(metric.perturb(x.copy(), rate, hop), np.float32) for x in self._waves]
        for new, old in zip(changed, self._waves, strict=True):
            if new.ndim != 1 or len(new) < len(old) or not np.isfinite(new).all():
                raise CodeclabError(
                    f"{metric.name}: its perturb gave {list(new.shape)} for {len(old)} samples; "
                    "return finite mono audio that is at least as long"
                )
        return self._encode(digest(system.digest, changed), lambda: changed)

    def encoded(self, metric: Metric, count: int | None) -> list[EncodedClip | str]:
        """Each clip as a metric of codes gets it, or why none is to score it."""
        assert isinstance(self.system, TokenizerSystem)
        perturbed = self._perturbed(self.system, metric, count)
        return [
            _fault(clip.waves[self._rate])
            or ("" if 0 < len(codes) <= len(again) else _TOO_SHORT)
            or EncodedClip(
                codes,
                again[-len(codes) :],
                self.system.provenance.frame_rate,
                len(clip.waves[self._rate]) / self._rate,
                clip.text,
                clip.speaker,
                clip.labels,
            )
            for clip, codes, again in zip(self.clips, self.codes, perturbed, strict=True)
        ]

    def audio(self, count: int | None) -> Sequence[Output]:
        """Each clip as the system gives it back, from that many codebooks."""
        system = self.system
        if count not in self._audio:
            if isinstance(system, TokenizerSystem):
                kept = [system.provenance.keep(codes, count or 0) for codes in self.codes]
                self._audio[count] = system.decode(kept, map(len, self._waves))
            else:
                self._audio[count] = [system.run(clip, self._rate) for clip in self.clips]
        return self._audio[count]

    def lags(self) -> list[float | None]:
        """From the most codebooks, and at the system's own rate, where a lag is whole samples."""

        def measure(clip: Recording, output: Output) -> float | None:
            reference = clip.waves[self._rate]
            if isinstance(output, str) or _fault(reference, output):
                return None
            return lag.measure(resample(reference, self._rate, output.rate), *output)

        return list(map(measure, self.clips, self.audio(self.system.counts[-1])))

    def pairs(self, count: int | None, late: float) -> list[Pair]:
        """The audio as the metrics get it, less a lag of `late` seconds."""
        pairs = []
        for clip, output in zip(self.clips, self.audio(count), strict=True):
            reference = clip.waves[self._rate]
            decoded = reference[:0]
            if not isinstance(output, str):
                decoded = resample(lag.remove(*output, late), output.rate, self._rate)
            overlap = lag.overlap(len(reference), len(decoded), self._rate, late)
            pairs.append(Pair(reference, decoded, overlap, clip.text, _fault(reference, output)))
        return pairs


def _fault(reference: np.ndarray, output: Output | None = None) -> str | None:
    """Why no metric is to score this clip."""
    if len(reference) < 2:
        return _TOO_SHORT
    if np.abs(reference - reference.mean()).max() <= _SILENCE:
        return "the reference audio is silent"
    if not isinstance(output, Audio):
        return output
    return None if np.isfinite(output.wave).all() else "the decoded audio has non-finite samples"


@dataclasses.dataclass
class Scorer:
    """Adds batches of clips to a table."""

    metrics: Sequence[Metric]
    rate: int
    cache: ScoreCache
    workers: Workers
    example_positions: Sequence[int]  # each example is the first readable clip from there on
    audio_folders: Mapping[Row, Path]  # empty if no audio is saved
    audio_names: Mapping[int, str]  # by position
    labels: FileLabels | ModelLabels | None

    def add(self, table: ScoreTable, clips: Sequence[Recording]) -> None:
        for clip in clips:
            wave = clip.waves[self.rate]
            table.clips[clip.position] = Clip(clip.name, clip.text, len(wave) / self.rate)
            if sum(at <= clip.position for at in self.example_positions) > len(table.examples):
                table.examples[clip.position] = {None: wave[: _EXAMPLE_SECONDS * self.rate].copy()}
        if self.labels:
            found = self.labels.of(clips, self.rate, self.cache)
            clips = [clip._replace(labels=x) for clip, x in zip(clips, found, strict=True)]
        for system in table.systems:
            batch = SystemBatch(system, clips, self.rate, self.cache)
            if isinstance(system, TokenizerSystem):
                self._add_codes(table, batch)
            heard = any(system.takes(m) and not m.needs_codes for m in self.metrics)
            if heard or Row(system, system.counts[0]) in self.audio_folders:
                self._add_audio(table, batch)

    def finish(self, table: ScoreTable) -> None:
        """Wait for the workers, and run the metrics that need all clips at once."""
        self.workers.collect()
        for system, clips in table.encoded.items():
            for metric in (metric for metric in self.metrics if metric.batched == "all"):
                for count in system.counts:
                    self._score_codes(table, Row(system, count), metric, list(table.clips), clips)

    def _add_codes(self, table: ScoreTable, batch: SystemBatch) -> None:
        system = batch.system
        table.code_counters[system].add(batch.codes)
        positions = [clip.position for clip in batch.clips]
        metrics = [metric for metric in self.metrics if metric.needs_codes and system.takes(metric)]
        if of_all := [metric for metric in metrics if metric.batched == "all"]:
            table.encoded[system] += batch.encoded(of_all[0], None)
        for metric in (metric for metric in metrics if metric not in of_all):
            for count in system.counts:
                clips = batch.encoded(metric, count)
                self._score_codes(table, Row(system, count), metric, positions, clips)

    def _score_codes(
        self,
        table: ScoreTable,
        row: Row,
        metric: Metric,
        positions: Sequence[int],
        clips: Sequence[EncodedClip | str],
    ) -> None:
        """These scores are not cached, since they are quick to compute from the cached codes."""

        assert isinstance(row.system, TokenizerSystem)
        keep = functools.partial(row.system.provenance.keep, num_codebooks=row.codebooks or 0)

        def outcomes(pick: Callable[[np.ndarray], np.ndarray]) -> list[Outcome]:
            kept = [
                x
                if isinstance(x, str)
                else x._replace(codes=pick(x.codes), perturbed=pick(x.perturbed))
                for x in clips
            ]
            return apply(metric, self.rate, kept)

        key = row, metric.name
        table.outcomes[key].update(zip(positions, outcomes(keep), strict=True))
        if row.codebooks and row.codebooks == row.system.counts[-1]:
            totals = table.codebook_totals.setdefault(key, np.zeros((row.codebooks, 2)))
            for book, total in enumerate(totals):
                alone = outcomes(operator.itemgetter(np.s_[:, book : book + 1]))
                scores = [x for x in alone if not isinstance(x, str)]
                total += np.sum(scores, axis=0)

    def _add_audio(self, table: ScoreTable, batch: SystemBatch) -> None:
        system = batch.system
        if not isinstance(system, TokenizerSystem):
            table.missing[system] += batch.audio(None).count(MISSING)
        if not system.is_original:
            key = digest(batch.digest(system.counts[-1]), "lags")
            table.lags[system] += self.cache.fetch(key, batch.lags)
        late = table.removed_lags.setdefault(system, lag.steady(table.lags[system]))
        for count in system.counts:
            self._add_row(table, batch, Row(system, count), late)

    def _add_row(self, table: ScoreTable, batch: SystemBatch, row: Row, late: float) -> None:
        pairs = functools.cache(lambda: batch.pairs(row.codebooks, late))
        positions = [clip.position for clip in batch.clips]
        heard = batch.digest(row.codebooks)

        def receive(metric: Metric, key: str | None, outcomes: list[Outcome]) -> None:
            self.cache.put(key, outcomes)
            table.outcomes[row, metric.name].update(zip(positions, outcomes, strict=True))

        for metric in self.metrics:
            if metric.needs_codes or not row.system.takes(metric):
                continue
            facts = metric.name, metric.digest, dataclasses.astuple(define(metric, self.rate))
            key = digest(heard, late, facts) if metric.digest else None
            if kept := self.cache.get(key):
                receive(metric, None, kept)
            else:
                self.workers.score(
                    metric, pairs(), self.rate, functools.partial(receive, metric, key)
                )

        folder = self.audio_folders.get(row)
        for index, position in enumerate(positions):
            if not (folder or position in table.examples) or not len(pairs()[index].decoded):
                continue
            pair = pairs()[index]
            wave = playable(fit(pair.decoded, len(pair.reference)))
            if folder:
                write_audio(folder / self.audio_names[position], [wave], self.rate, len(wave))
            if position in table.examples:
                table.examples[position][row] = wave[: _EXAMPLE_SECONDS * self.rate].copy()
