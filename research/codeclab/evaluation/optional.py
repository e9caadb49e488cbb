"""Packages that an extra installs."""

import importlib
import os
from types import ModuleType

from codeclab.errors import CodeclabError, install_extra, one_line

_EXTRAS = {"matplotlib": "plots", "torch": "torch", "transformers": "torch"}


def require(package: str, otherwise: str = "") -> ModuleType:
    """Import the package. If that fails, the error names its extra, and the cure `otherwise`."""
    if package == "onnxruntime":  # which would report its use over the network
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(package)
    except ImportError as error:
        extra = _EXTRAS.get(package, "metrics")
        raise CodeclabError(
            f"{package}: cannot be imported ({one_line(error)}); {install_extra(extra)}"
            f"{otherwise and ', or '}{otherwise}"
        ) from None
