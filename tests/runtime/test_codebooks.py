"""Asking for fewer codebooks saves their search, whoever wrote the quantizer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import codeclab
from codeclab import layers, models
from codeclab.runtime import engine
from experiments import own_model

DEPTH, SIZE = 20, 37  # no other axis has that size


class Plain(layers.Quantizer):
    """A user's, which knows nothing of `num_codebooks`."""

    def __init__(self, width, rngs):
        self.books = nnx.List(
            layers.Codebook(jax.random.normal(rngs.params(), (SIZE, width))) for _ in range(DEPTH)
        )

    def quantize(self, latents, axis=None):
        codes = []
        for book in self.books:
            codes.append(layers.nearest(book[...], latents, axis))
            latents -= layers.look_up(book[...], codes[-1], axis)
        return jnp.stack(codes, axis=-1)


QUANTIZERS = {
    "split": lambda width, rngs: layers.SplitQuantizer(width, 4, SIZE, 1, DEPTH, rngs=rngs),
    "cosine": lambda width, rngs: layers.CosineQuantizer(width, 4, SIZE, DEPTH, rngs=rngs),
    "a user's": Plain,
}


def searches_in(program):
    lines = program.as_text().splitlines()
    shapes = [line.partition(" dot(")[0] for line in lines if " dot(" in line]
    return sum(f"{SIZE}]" in shape or f"[{SIZE}," in shape for shape in shapes)


@pytest.mark.parametrize(
    "kind", [k if k == "split" else pytest.param(k, marks=pytest.mark.slow) for k in QUANTIZERS]
)
def test_only_the_codebooks_asked_for_are_searched(kind, speech, monkeypatch):
    config = own_model.FsqConfig(width=8, num_quantizers=DEPTH, digits=1, levels=SIZE)
    encoder, decoder = models.build(config)
    encoder.quantizer = QUANTIZERS[kind](config.hidden_size, nnx.Rngs(0))
    tok = codeclab.Tokenizer.from_modules(encoder, decoder, mesh=1)
    clip = speech[20000:][: 32 * config.hop]
    expected = tok.encode(clip, tok.sample_rate)[:, :3]

    searches, step = [], engine.Runner.step

    def counted(runner, chunk):
        outputs = step(runner, chunk)
        arguments = runner.weights, runner.state, chunk.values, chunk.filled
        searches.append(searches_in(runner.programs.step.lower(*arguments).compile()))
        return outputs

    monkeypatch.setattr(engine.Runner, "step", counted)
    pool = tok.streams(1, num_codebooks=3)
    caller = pool.open()
    for codes in (
        tok.encode(clip, tok.sample_rate, num_codebooks=3),
        *tok.encode_batch([clip], tok.sample_rate, num_codebooks=3),
        *tok.encode_iter([clip], tok.sample_rate, num_codebooks=3),
        pool.push({caller: clip})[caller],
    ):
        np.testing.assert_array_equal(codes, expected)
    assert searches == [3] * 3
    assert set(map(searches_in, pool._pool._slots._programs.steps.values())) == {3}
