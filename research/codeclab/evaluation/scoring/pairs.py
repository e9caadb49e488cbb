"""A system's audio beside the clips, aligned and at one rate, as the metrics take it."""

import math

import numpy as np

from codeclab.evaluation.inputs.systems import BatchOutputs, Output, Waveform
from codeclab.evaluation.metrics import lag
from codeclab.evaluation.metrics.outcomes import Pair, reference_fault
from codeclab.evaluation.metrics.waves import is_mute, resample


def measure_lags(outputs: BatchOutputs, codebooks: int | None) -> list[float | None]:
    """Each clip's lag, as `lag.summarise` takes it. The system's own rate gives whole samples."""

    def measure(reference: np.ndarray, output: Output) -> float | None:
        if isinstance(output, str) or reference_fault(reference) or _failed(reference, output):
            return None
        found = lag.measure(resample(reference, outputs.rate, output.rate), *output)
        return math.nan if found is None else found

    references = [clip.waves[outputs.rate] for clip in outputs.clips]
    return list(map(measure, references, outputs.audio(codebooks)))


def make_pairs(outputs: BatchOutputs, codebooks: int | None, lag_seconds: float) -> list[Pair]:
    """Each clip with the system's audio, from which a lag of `lag_seconds` is removed."""
    rate = outputs.rate

    def pair(reference: np.ndarray, text: str | None, output: Output) -> Pair:
        fault, whole = reference_fault(reference), slice(None)
        if isinstance(output, str):
            return Pair(reference, reference[:0], whole, text, fault or output)
        decoded = resample(lag.remove(*output, lag_seconds), output.rate, rate)
        if not len(decoded) or not np.isfinite(decoded).all() or _failed(reference, output):
            return Pair(reference, np.zeros_like(reference), whole, text, fault, not fault)
        overlap = lag.overlap(len(reference), len(decoded), rate, lag_seconds)
        return Pair(reference, decoded, overlap, text, fault)

    clips = zip(outputs.clips, outputs.audio(codebooks), strict=True)
    return [pair(clip.waves[rate], clip.text, output) for clip, output in clips]


def _failed(reference: np.ndarray, output: Waveform) -> bool:
    return not np.isfinite(output.samples).all() or is_mute(reference, output.samples)
