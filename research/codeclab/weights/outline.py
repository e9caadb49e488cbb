"""A network with shapes for weights, to be filled from a file."""

from collections.abc import Callable
from typing import TypeVar

import jax
from flax import nnx

Network = TypeVar("Network")


class _SameKey(nnx.RngStream):
    """Gives one key for ever, which is enough to find shapes.

    Tracing the count of Flax's own stream takes time that grows with the square of the number of
    weights: a second for Mimi's encoder.
    """

    def __call__(self) -> jax.Array:
        return self.key.get_value()


def outline(make: Callable[[nnx.Rngs], Network]) -> Network:
    """What `make(rngs)` gives, with a `jax.ShapeDtypeStruct` for each array."""

    def with_same_key() -> Network:
        rngs = nnx.Rngs(0)
        rngs.default = _SameKey(0, tag="default")  # type: ignore[attr-defined]
        return make(rngs)

    network = nnx.eval_shape(with_same_key)
    if any(isinstance(node, _SameKey) for _, node in nnx.iter_graph(network)):
        # It keeps a stream, as dropout does, and so needs a real one.
        return nnx.eval_shape(lambda: make(nnx.Rngs(0)))
    return network
