import jax
import numpy as np
import pytest

from codeclab.layers import winograd


@pytest.mark.parametrize("form", [winograd.F_4_4, winograd.F_2_7])
@pytest.mark.parametrize(("dilation", "span"), [(1, 1), (3, 48), (9, 101)])
def test_it_gives_the_convolution(form, dilation, span):
    random = np.random.default_rng(span)
    values = random.standard_normal((2, span + 6 * dilation, 16), np.float32)
    kernel = random.standard_normal((7, 16, 5), np.float32) / np.float32(7 * 16) ** 0.5
    exact = sum(values[:, i * dilation :][:, :span].astype(float) @ kernel[i] for i in range(7))
    found = jax.jit(winograd.convolve, static_argnums=(2, 3))(values, kernel, dilation, form)
    assert found.shape == exact.shape
    np.testing.assert_allclose(found, exact, rtol=0, atol=2e-5)
