from .api import evaluate
from .inputs.decoded import Decoded
from .metrics.base import EncodedClip, Metric, UnscorableError
from .metrics.signal import mel_distance, pesq, si_sdr, stoi
from .metrics.speakers import speaker_similarity
from .metrics.words import word_error_rate
from .recogniser import Recogniser
from .report.plots import plot_by_codebook, plot_clip, plot_codebook_use, plot_quality
from .report.report import Report

__all__ = [
    "Decoded",
    "EncodedClip",
    "Metric",
    "Recogniser",
    "Report",
    "UnscorableError",
    "evaluate",
    "mel_distance",
    "pesq",
    "plot_by_codebook",
    "plot_clip",
    "plot_codebook_use",
    "plot_quality",
    "si_sdr",
    "speaker_similarity",
    "stoi",
    "word_error_rate",
]
