"""Speech tokenizers in JAX.

    import codeclab

    tok = codeclab.load("qwen")
    codes = tok.encode("speech.flac")

Names are imported on first use, so importing the package is quick and starts no JAX back end.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codeclab.errors import CodeclabError, CodeclabWarning
from codeclab.files import ASSETS

if TYPE_CHECKING:
    from codeclab.formats.codes import Codes
    from codeclab.formats.corpus import open_corpus
    from codeclab.tokenizer import Tokenizer, load

__version__ = "0.1.0"
__all__ = [
    "CodeclabError",
    "CodeclabWarning",
    "Codes",
    "Tokenizer",
    "load",
    "open_corpus",
    "sample_speech",
]

_HOMES = {
    "Codes": "formats.codes",
    "Tokenizer": "tokenizer",
    "load": "tokenizer",
    "open_corpus": "formats.corpus",
}


def sample_speech() -> Path:
    """The bundled folder of five clips, `austen-1.flac` and so on, with a `metadata.csv`."""
    return ASSETS / "speech"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'codeclab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"codeclab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
