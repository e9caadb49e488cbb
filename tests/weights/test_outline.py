import jax
import pytest
from flax import nnx

from codeclab.weights.outline import outline


@pytest.mark.parametrize(
    "make",
    [
        lambda rngs: nnx.Linear(2, 3, rngs=rngs),
        lambda rngs: nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)),
    ],
)
def test_it_is_the_outline_that_flax_gives_with_real_streams(make):
    ours, theirs = outline(make), nnx.eval_shape(lambda: make(nnx.Rngs(0)))
    assert jax.tree.flatten(ours) == jax.tree.flatten(theirs)
