"""Packages that an extra installs."""

import importlib
from typing import Any

from codeclab.errors import CodeclabError, one_line

_EXTRAS = {"matplotlib": "plots", "pesq": "metrics", "pystoi": "metrics"}


def require(package: str, otherwise: str = "") -> Any:
    """The package, or an error that says what to install and what can be done `otherwise`."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise CodeclabError(
            f"{package}: cannot be imported ({one_line(error)}); run "
            f"`pip install 'codeclab[{_EXTRAS[package]}]'`{otherwise and ', or '}{otherwise}"
        ) from None
