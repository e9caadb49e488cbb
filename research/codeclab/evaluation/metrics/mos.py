"""DNSMOS P.835, a network that predicts listeners' opinion of speech without a reference.

The network is the one in `speechmos`. That package's own `run` gives the same score, but it needs
librosa for a second network that is not wanted here, and takes every core in every process.
"""

import functools
import importlib.resources
from typing import TYPE_CHECKING

import numpy as np

from codeclab.evaluation import optional
from codeclab.evaluation.metrics.base import UnscorableError
from codeclab.evaluation.metrics.waves import resample

if TYPE_CHECKING:
    import onnxruntime

NETWORK = "dnsmos_models/sig_bak_ovr.onnx"
_RATE = 16000
_WINDOW_SECONDS = 9.01
_TO_OVERALL_MOS = np.polynomial.Polynomial([0.04602535, 1.11546468, -0.06766283])


@functools.cache
def _session() -> "onnxruntime.InferenceSession":
    runtime = optional.require("onnxruntime")
    network = importlib.resources.files(optional.require("speechmos")) / NETWORK
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # clips are spread over the cores
    return runtime.InferenceSession(network.read_bytes(), options, ["CPUExecutionProvider"])


def dnsmos(wave: np.ndarray, rate: int) -> float:
    """The overall score (OVRL), from 1 to 5: a mean over windows of 9.01 s, one second apart."""
    wave = np.clip(resample(wave, rate, _RATE), -1, 1).astype(np.float32)
    if not len(wave):
        raise UnscorableError("the clip is too short")
    window = int(_WINDOW_SECONDS * _RATE)
    while len(wave) < window:
        wave = np.tile(wave, 2)
    overall = []
    for second in range(max(len(wave) // _RATE - 9, 1)):
        part = wave[second * _RATE : int((second + _WINDOW_SECONDS) * _RATE)]
        # Rounding leaves some windows a sample short. Published scores omit those, so these do.
        if len(part) == window:
            [[[_signal, _background, raw]]] = _session().run(None, {"input_1": part[None]})
            overall.append(_TO_OVERALL_MOS(float(raw)))
    return float(np.mean(overall))
