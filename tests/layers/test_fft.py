"""Our FFTs give `jnp.fft`'s numbers, in pieces too small to be handed to a CPU's thread pool."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from codeclab.layers import fft
from tests import support


def through_ours(x, gains, size):
    real, imag = fft.rfft(x, size)
    return real, imag, fft.irfft(real * gains, imag + gains, size)


def through_jax(x, gains, size):
    z = jnp.fft.rfft(x, size)
    return z.real, z.imag, jnp.fft.irfft(jax.lax.complex(z.real * gains, z.imag + gains), size)


@pytest.mark.parametrize(
    ("shape", "size"), [((3, 67, 320), 384), pytest.param((5, 9), 9, marks=pytest.mark.slow)]
)
def test_values_and_derivatives(shape, size):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    gains = rng.standard_normal((2, size // 2 + 1), np.float32)

    def everything(function):
        def total(x, gains):
            return sum((part**2).mean() for part in function(x, gains, size))

        gradients = jax.vmap(jax.grad(total, (0, 1)), (None, 0))(x, gains)
        tangents = jax.jvp(lambda x: function(x, gains[0], size), (x,), (x[::-1],))
        return jax.tree.leaves((gradients, tangents))

    ours, theirs = (jax.jit(everything, static_argnums=0)(f) for f in (through_ours, through_jax))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(b).max())


def test_it_runs_outside_jit():
    x = np.random.default_rng(0).standard_normal((300, 128), np.float32)
    np.testing.assert_allclose(fft.irfft(*fft.rfft(x), 128), x, atol=1e-5)


def test_every_fft_is_small_on_a_cpu_even_under_grad_and_vmap():
    waves = jax.ShapeDtypeStruct((6, 50, 512), np.float32)
    by_clip = jax.jit(jax.vmap(jax.grad(lambda x: (fft.rfft(x)[0] ** 2).sum())))

    def sizes(platform):
        text = by_clip.trace(waves).lower(lowering_platforms=(platform,)).as_text()
        lines = "\n".join(line for line in text.splitlines() if "stablehlo.fft" in line)
        shapes = re.findall(r"tensor<([\dx]+)xf32>", lines)
        return [math.prod(map(int, shape.split("x"))) for shape in shapes]

    assert max(sizes("cpu")) <= fft.MOST_VALUES < min(sizes("cuda"))


def test_no_other_file_calls_jaxs_fft():
    files = (support.ROOT / "research").rglob("*.py")
    calls = re.compile(r"(jnp|jax\.numpy|lax)\.fft|jax\.scipy\.(fft|signal)")
    assert [path.name for path in files if calls.search(path.read_text("utf-8"))] == ["fft.py"]


# With `jnp.fft`, JAX 0.11.2 hangs in the first of these steps on two cores.
_STEPS = """
import faulthandler, os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
faulthandler.dump_traceback_later(300, exit=True)
import jax, numpy as np
from codeclab.training import mel_loss

waves = np.random.default_rng(0).normal(0, 0.1, (2, 8, 3200)).astype("f4")
step = jax.jit(jax.grad(lambda a, b: mel_loss(a, b, 16000)))
for _ in range(20):
    step(*waves).block_until_ready()
"""


@pytest.mark.slow
def test_the_ffts_of_a_loss_do_not_wait_for_each_other():
    result = support.python("-c", _STEPS)
    assert result.status == 0, result.err
