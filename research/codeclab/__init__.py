"""Speech tokenizers in JAX."""

from codeclab.errors import CodeclabError, CodeclabWarning

__version__ = "0.1.0"
__all__ = ["CodeclabError", "CodeclabWarning"]
