"""A tokenizer's scores on held-out speech, while it trains and at the end."""

import importlib.util
import math
import warnings

import numpy as np

from codeclab import evaluation
from codeclab.corpus.reading.corpus import open_speech
from codeclab.data.fingerprint import corpus_fingerprint, fingerprint
from codeclab.errors import CodeclabError, CodeclabWarning, warn
from codeclab.evaluation.inputs.clips import Selection
from codeclab.evaluation.records import Result
from codeclab.runs.folder import Run
from codeclab.sources.api import Speech
from codeclab.sources.base import SourceOptions
from codeclab.tokenizer import Tokenizer, load
from codeclab.training.codec.config import TokenizerConfig
from codeclab.training.codec.objective import TokenizerObjective
from codeclab.training.loop.validation import Export, best_row, work_folder
from codeclab.weights.checkpoint import BEST

_HEARD_CLIPS = 2  # in TensorBoard


class HeldOutScorer:
    """Scores a model as `load` gives it, in float32, whatever precision it trains in."""

    def __init__(self, speech: Speech, config: TokenizerConfig, run: Run) -> None:
        self._source = open_speech(speech, SourceOptions())
        self.fingerprint = fingerprint(self._source)
        self.corpus_fingerprint = corpus_fingerprint(self._source)
        self._config = config
        self._run = run
        # A fault in the clips should show before the training, not after.
        Selection(self._source, config.held_out_clips)

    def validate(
        self, export: Export[TokenizerObjective], objective: TokenizerObjective, step: int
    ) -> dict[str, float]:
        """The mel distance comes first, and so decides which model is the best."""
        with work_folder(self._run.folder) as work:
            export(objective, work)
            # The final scoring warns of the clips, once.
            with warnings.catch_warnings(action="ignore", category=CodeclabWarning):
                found = self._evaluate(load(work, mesh=1), _HEARD_CLIPS)
        for index, example in enumerate(found.examples):
            if step == 0:
                self._run.log_audio(step, f"original/{index}", example.reference, found.sample_rate)
            if (decoded := example.decoded[0]) is not None:
                self._run.log_audio(step, f"decoded/{index}", decoded, found.sample_rate)
        return _means(found.results[0]) | _use(found)

    def final_scores(self) -> dict[str, float]:
        """Of the model in the run's folder, beside those of the one that it started from."""
        config = self._config
        folder = self._run.folder
        tuned = load(folder, mesh=1)
        start = None if config.init is None or config.reinitialise else load(config.init, mesh=1)
        found = self._evaluate({"before": start, "after": tuned} if start else tuned, examples=0)
        found.save(folder / "evaluation.json")
        result = found.results[-1]
        scores = _means(result) | {"bitrate": result.bitrate or math.nan} | _use(found)
        if best := best_row(self._run.validation):
            scores["best_step"] = best["step"]
        if start:
            scores |= {f"{name}_before": mean for name, mean in _means(found.results[0]).items()}
            [agreement] = found.agreements
            scores["first_agreement"] = agreement.shares[0]
            scores["mean_agreement"] = float(np.mean(agreement.shares))
            before, after = scores["mel_distance_before"], scores["mel_distance"]
            if after > before:
                warn(
                    f"{folder}: the mel distance has risen from {before:.4g} to {after:.4g}; use "
                    f"{folder / BEST}, or a lower learning rate"
                )
        return scores

    def _evaluate(
        self, models: Tokenizer | dict[str, Tokenizer], examples: int
    ) -> evaluation.Report:
        stoi = ["stoi"] if importlib.util.find_spec("pystoi") else []
        return evaluation.evaluate(
            self._source,
            models,
            codebooks=self._config.quantizer.codebooks or "all",
            metrics=["mel_distance", "si_sdr", *stoi],
            limit=self._config.held_out_clips,
            examples=examples,
            align=False,  # the losses compare moment by moment, so a lag is an error to count
            on_failure=self._on_bad_clip,
        )

    def _on_bad_clip(self, fault: str) -> None:
        if not self._config.skip_bad_rows:
            raise CodeclabError(f"{fault} (to score without it, give --skip_bad_rows True)")


def _means(result: Result) -> dict[str, float]:
    means = {name: score.mean for name, score in result.scores.items()}
    return {name: math.nan if mean is None else mean for name, mean in means.items()}


def _use(found: evaluation.Report) -> dict[str, float]:
    model = found.models[-1]
    return {
        "least_use": min(model.used),
        "mean_use": float(np.mean(model.used)),
        "perplexity": float(np.mean(model.perplexity)),
    }
