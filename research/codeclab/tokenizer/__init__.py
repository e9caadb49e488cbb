"""What `load` returns: a model on a mesh, with audio brought to its rate."""

from codeclab.runtime.collector import collecting_seldom

# This imports JAX and Flax, whose objects the collector would otherwise go through many times.
with collecting_seldom(100_000):
    from codeclab.tokenizer.api import Tokenizer, load

__all__ = ["Tokenizer", "load"]
