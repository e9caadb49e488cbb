"""Calling a metric on clips, and deciding what each clip's result counts as.

A clip that a metric cannot score, such as one that is too short, is left out of every system's
mean. A clip on which a system fails must not be left out, since that would hide the failure.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.evaluation.metrics import waves
from codeclab.evaluation.metrics.base import EncodedClip, Metric, UnscorableError

TOO_SHORT = "the clip is too short"
NO_WORST_SCORE = "the system failed on some clips, and the metric states no worst score"


class Value(NamedTuple):
    """One clip's score. The denominator is 1 unless the metric is pooled."""

    numerator: float
    denominator: float
    system_failed: bool = False


Outcome = Value | str  # a string is the reason why the clip has no score


class Pair(NamedTuple):
    """A clip before and after a system."""

    reference: np.ndarray
    decoded: np.ndarray  # of any length; zeros if the system failed
    overlap: slice  # the samples to compare
    text: str | None
    fault: str | None = None  # why no metric can score the clip
    system_failed: bool = False  # its output was silent or not finite


def reference_fault(reference: np.ndarray) -> str | None:
    """Why no metric can score this clip for any system, or None."""
    if len(reference) < 2:
        return TOO_SHORT
    return "the reference audio is silent" if waves.peak(reference) <= waves.SILENCE else None


def score_codes(metric: Metric, clips: Sequence[EncodedClip | str]) -> list[Outcome]:
    """Apply a metric of codes. A string in place of a clip is why it cannot be scored."""

    def arguments(clip: EncodedClip | str) -> list[object] | str:
        if isinstance(clip, str):
            return clip
        if metric.needs_labels and not clip.labels:
            return "the clip has no labels"
        return _text_fault(metric, clip.text) or [clip]

    return list(map(_finite, _call(metric, None, list(map(arguments, clips)))))


def score_audio(metric: Metric, rate: int, pairs: Sequence[Pair]) -> list[Outcome]:
    """Apply a metric of audio, and give the metric's worst score where the system failed."""
    has_worst = metric.worst is not None

    def arguments(pair: Pair) -> list[object] | str:
        if pair.system_failed and has_worst:  # some metrics would give silence a fair score
            return "the decoded audio is silent"
        return _audio_arguments(metric, pair)

    def counted(pair: Pair, outcome: Outcome) -> Outcome:
        if isinstance(outcome, str):
            is_failure = has_worst or pair.system_failed
            return _without_score(metric, rate, pair) if is_failure else outcome
        if math.isfinite(outcome.numerator):
            return outcome._replace(system_failed=pair.system_failed)
        # As a perfect copy's signal-to-noise ratio is. No mean can hold it, but it is no failure.
        is_perfect = outcome.numerator == (math.inf if metric.higher_is_better else -math.inf)
        if is_perfect and not pair.system_failed:
            return _finite(outcome)
        return _without_score(metric, rate, pair)

    return list(map(counted, pairs, _call(metric, rate, list(map(arguments, pairs)))))


def _without_score(metric: Metric, rate: int, pair: Pair) -> Outcome:
    """The outcome of a pair that got no score.

    If the metric can score a perfect copy of the clip, the system is at fault and not the clip.
    """
    perfect = pair._replace(decoded=pair.reference)
    [outcome] = _call(metric, rate, [_audio_arguments(metric, perfect)])
    if isinstance(outcome, str) or math.isnan(outcome.numerator):
        return _finite(outcome)
    if metric.worst is None:
        return NO_WORST_SCORE
    return Value(float(metric.worst) * outcome.denominator, outcome.denominator, True)


def _text_fault(metric: Metric, text: str | None) -> str | None:
    return "the clip has no transcript" if metric.needs_text and not text else None


def _audio_arguments(metric: Metric, pair: Pair) -> list[object] | str:
    """The metric's arguments without the rate. It gets copies, which it is free to change."""
    if fault := pair.fault or _text_fault(metric, pair.text):
        return fault
    audio = [pair.decoded]
    if metric.needs_reference:
        length = len(pair.reference)
        audio = [waves.fit(wave, length)[pair.overlap] for wave in (pair.reference, pair.decoded)]
    return [*(wave.copy() for wave in audio), *([pair.text] if metric.needs_text else [])]


def _call(metric: Metric, rate: int | None, clips: Sequence[list[object] | str]) -> list[Outcome]:
    """Call the metric with each clip's arguments. Strings are passed through as outcomes."""
    usable = [clip for clip in clips if not isinstance(clip, str)]

    def call(arguments: list[object]) -> object:
        if rate is not None:
            arguments.insert(1 + metric.needs_reference, rate)
        try:
            return metric.score(*arguments)
        except UnscorableError as error:
            return [error] * len(usable) if metric.batched else error

    if metric.batched and usable:
        returned = call(list(map(list, zip(*usable, strict=True))))
        values = list(returned) if np.iterable(returned) else []
        if len(values) != len(usable):
            raise CodeclabError(
                f"{metric.name}: gave {brief(returned)} for {len(usable)} clips; a batched metric "
                "gives a list with a value for each"
            )
    else:
        values = list(map(call, usable))
    outcomes = (_as_outcome(metric, value) for value in values)
    return [clip if isinstance(clip, str) else next(outcomes) for clip in clips]


def _as_outcome(metric: Metric, returned: object) -> Outcome:
    if isinstance(returned, UnscorableError):
        return returned.cause
    numbers = np.asarray(returned).ravel()
    if numbers.dtype.kind not in "fiub" or len(numbers) != (2 if metric.pooled else 1):
        wanted = "(numerator, denominator)" if metric.pooled else "one number"
        raise CodeclabError(
            f"{metric.name}: gave {brief(returned)}; return {wanted}, or raise UnscorableError"
        )
    value = Value(float(numbers[0]), float(numbers[1]) if metric.pooled else 1.0)
    if not 0 < value.denominator < math.inf:
        return f"the denominator is {value.denominator:g}"
    return value


def _finite(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Value) and not math.isfinite(outcome.numerator):
        return f"the value is {outcome.numerator}"
    return outcome
