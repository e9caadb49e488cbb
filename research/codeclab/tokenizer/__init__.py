"""What `load` returns: a model on a mesh, with audio brought to its rate."""

from codeclab.tokenizer.api import Tokenizer, load

__all__ = ["Tokenizer", "load"]
