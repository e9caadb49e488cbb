"""The networks and functions that one device segments with. Each is loaded when first needed."""

import functools
import os

import numpy as np

from codeclab.errors import CodeclabError
from codeclab.evaluation.metrics import judges, outcomes, registry
from codeclab.evaluation.metrics.base import Metric, UnscorableError
from codeclab.formats import audio
from codeclab.recognition.recogniser import DEFAULT, Aligner, Recogniser
from codeclab.runtime.mesh import MeshLike
from codeclab.segmenting import transcribing, voices
from codeclab.segmenting.causes import SetupError
from codeclab.segmenting.options import Options
from codeclab.segmenting.records import Recipe
from codeclab.segmenting.rows import OWN_COLUMNS
from codeclab.segmenting.sound import RATE
from codeclab.storage.files import sample_speech

_METHOD = 1  # raise it when the same models and options would give other clips
_TEST_TEXT = "he was not an ill disposed young man"


class Models:
    def __init__(self, options: Options, mesh: MeshLike = None) -> None:
        self.options, self._mesh = options, mesh

    @functools.cached_property
    def aligner(self) -> Aligner:
        recogniser = Recogniser(self.options.aligner, mesh=self._mesh)
        if (rate := recogniser.model.cfg.sampling_rate) != RATE:
            raise CodeclabError(
                f"{recogniser.name}: takes {rate} Hz; give an aligner for {RATE} Hz"
            )
        return Aligner(recogniser)

    @functools.cached_property
    def transcriber(self) -> transcribing.Transcriber:
        options = self.options
        language = options.language or ("en" if options.aligner == DEFAULT else None)
        try:
            return transcribing.load_transcriber(options.asr, language, self._mesh)
        except CodeclabError as error:
            raise SetupError(
                f"a recording has no text, and the recogniser (--asr) cannot be used: {error}"
            ) from None

    @functools.cached_property
    def embed(self) -> voices.Embed | None:
        model = self.options.speaker_model
        return judges.XVector(model, self._mesh) if isinstance(model, str | os.PathLike) else model

    @functools.cached_property
    def metrics(self) -> list[Metric]:
        # The error rates are the aligner's, which is a second opinion on any other text.
        settings = registry.MetricOptions(asr=self.aligner.recogniser, mesh=self._mesh)
        return (
            [declared.load(settings) for declared in registry.choose(self.options.metrics)]
            if self.options.metrics
            else []
        )

    def recipe(self, transcribes: bool) -> Recipe:
        """All that decides the clips of a recording, apart from the recording itself."""
        return self._common_recipe | (self._asr_recipe if transcribes else {})

    @functools.cached_property
    def _common_recipe(self) -> Recipe:
        options = self.options
        recipe: Recipe = {
            "method": _METHOD,
            "aligner": self.aligner.recogniser.digest,
            "letters": " ".join(self.aligner.alphabet.letters),
            "language": options.language,
            "min_seconds": float(options.min_seconds),
            "max_seconds": float(options.max_seconds),
            "min_confidence": float(options.min_confidence),
            "speaker_distance": options.speaker_distance and float(options.speaker_distance),
        }
        if isinstance(self.embed, judges.XVector):
            recipe["speaker_model"] = self.embed.digest
        elif self.embed:
            recipe["speaker_model"] = _embedding_of_test_sound(self.embed)
        for metric in self.metrics:
            known = metric.digest or score(metric, [_test_sound()], [_TEST_TEXT])
            recipe[f"metric {metric.name}"] = known
        return recipe

    @functools.cached_property
    def _asr_recipe(self) -> Recipe:
        transcribe, digest = self.transcriber
        return {"asr": digest or transcribe([_test_sound()])[0]}


def check_metrics(options: Options) -> None:
    """Refuse, before any model is loaded, a metric that needs more than a clip."""
    for declared in registry.choose(options.metrics) if options.metrics else ():
        if declared.name in (*OWN_COLUMNS, "speaker", "channel"):
            raise CodeclabError(
                f"metrics: {declared.name!r} names a column of ours; give another name"
            )
        metric = declared.metric
        is_fit = "asr" in declared.options
        if isinstance(metric, Metric):
            is_fit = not (metric.needs_reference or metric.needs_codes)
        if not is_fit:
            raise CodeclabError(
                f"metrics: {declared.name} needs a reference or codes, and a clip has neither; "
                "choose dnsmos, wer, cer, or a Metric with needs_reference=False"
            )


def score(metric: Metric, waves: list[np.ndarray], texts: list[str]) -> list[float | None]:
    """Each clip's value, or None where the metric has none."""
    pairs = [outcomes.Pair(w, w, slice(None), t) for w, t in zip(waves, texts, strict=True)]
    try:
        found = outcomes.score_audio(metric, RATE, pairs)
    except CodeclabError as error:
        raise SetupError(str(error)) from None
    return [None if isinstance(each, str) else each.numerator / each.denominator for each in found]


def _test_sound() -> np.ndarray:
    """A user's function is known by what it gives for this, so that an edit of it is noticed."""
    path = os.path.join(sample_speech(), "austen-2.flac")
    return np.concatenate(list(audio.read(path, None, RATE, path)))


def _embedding_of_test_sound(embed: voices.Embed) -> list[float | None]:
    try:
        vector = voices.embedding(embed, _test_sound())
    except UnscorableError:
        return []
    # A few projections stand for the vector, which every recording's record would repeat.
    return (np.random.default_rng(0).standard_normal((4, len(vector))) @ vector).tolist()
