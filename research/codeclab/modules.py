"""Looking into large libraries without the cost of importing them."""

import importlib
import sys
from types import ModuleType


def if_imported(name: str) -> ModuleType | None:
    """The module if the program has imported it; if not, no value can be of one of its types.

    Another thread may be halfway through importing it, in which case this waits.
    """
    return importlib.import_module(name) if sys.modules.get(name) else None
