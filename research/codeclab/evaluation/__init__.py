"""Checks and measures of tokenizers. Names are imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codeclab.evaluation.metrics import UnscorableError, mel_distance, pesq, si_sdr, stoi
    from codeclab.evaluation.plots import plot_clip, plot_codebook_use, plot_quality
    from codeclab.evaluation.report import Report
    from codeclab.evaluation.run import evaluate

__all__ = [
    "Report",
    "UnscorableError",
    "evaluate",
    "mel_distance",
    "pesq",
    "plot_clip",
    "plot_codebook_use",
    "plot_quality",
    "si_sdr",
    "stoi",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    usual = "plots" if name.startswith("plot_") else "metrics"
    home = {"Report": "report", "evaluate": "run"}.get(name, usual)
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return list(__all__)
