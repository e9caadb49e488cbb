"""Experiments, sweeps and the training loop. Names are imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from codeclab.models.lewm.config import PredictorSizes
    from codeclab.models.nano.config import NanoConfig
    from codeclab.training.curves import plot_curves, plot_results
    from codeclab.training.generation import generate
    from codeclab.training.loop import global_mesh, train
    from codeclab.training.objective import Loss, Objective
    from codeclab.training.predictor import train_predictor
    from codeclab.training.reports import history, report
    from codeclab.training.runs import Run
    from codeclab.training.settings import (
        LoopConfig,
        PredictorConfig,
        QuantizerConfig,
        TokenizerConfig,
    )
    from codeclab.training.sweeps import run, sweep
    from codeclab.training.tokenizer import train_tokenizer

__all__ = [
    "LoopConfig",
    "Loss",
    "NanoConfig",
    "Objective",
    "PredictorConfig",
    "PredictorSizes",
    "QuantizerConfig",
    "Run",
    "TokenizerConfig",
    "generate",
    "global_mesh",
    "history",
    "plot_curves",
    "plot_results",
    "report",
    "run",
    "sweep",
    "train",
    "train_predictor",
    "train_tokenizer",
]

_HOMES = {
    "curves": ("plot_curves", "plot_results"),
    "generation": ("generate",),
    "predictor": ("train_predictor",),
    "loop": ("global_mesh", "train"),
    "objective": ("Loss", "Objective"),
    "reports": ("history", "report"),
    "runs": ("Run",),
    "settings": (
        "LoopConfig",
        "NanoConfig",
        "PredictorConfig",
        "PredictorSizes",
        "QuantizerConfig",
        "TokenizerConfig",
    ),
    "sweeps": ("run", "sweep"),
    "tokenizer": ("train_tokenizer",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
