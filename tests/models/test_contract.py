"""Every model passes the contract test, and the test knows a model that should not."""

import functools
import os

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import layers, models, testing
from codeclab.models.registry import BUILT_IN
from codeclab.weights.checkpoint import open_checkpoint
from experiments import own_model
from tests import support


@functools.cache
def loaded(name):
    return codeclab.load(support.small_model(name), mesh=1)


@pytest.mark.parametrize(
    "name",
    [
        "own",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("qwen", "snac", "s3")),
        *(pytest.param(name, marks=pytest.mark.exhaustive) for name in ("mimi", "dac", "nano")),
    ],
)
@pytest.mark.quick_compiles
def test_the_contract(name):
    testing.check_model(loaded(name))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", support.MODELS)
@settings(max_examples=10)
@given(frames=st.lists(st.floats(0, 3) | st.floats(0, 600), min_size=1, max_size=5))
def test_a_clip_is_the_same_in_any_batch(name, speech, frames):
    tok = loaded(name)
    hop = tok.model.cfg.hop
    clips = [speech[1000 * i :][: 1 + int(n * min(hop, 480))] for i, n in enumerate(frames)]
    batch = tok.encode_batch(clips, tok.sample_rate)
    if tok.has_decoder:
        for clip, codes, wave in zip(clips, batch, tok.decode_batch(batch), strict=True):
            assert wave.shape == clip.shape
            np.testing.assert_allclose(wave, tok.decode(codes), atol=1e-5)
    for clip, codes in zip(clips, batch, strict=True):
        assert codes.num_samples == len(clip)
        if name in ("dac", "snac", "s3", "higgs", "own"):  # these seeded clips meet no near-tie
            np.testing.assert_array_equal(codes, tok.encode(clip, tok.sample_rate))
        else:
            support.assert_same_as_alone(tok, codes, clip, tok.sample_rate)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in support.MODELS if name != "s3"])
@pytest.mark.quick_compiles
def test_the_decoder_network_takes_the_first_codebooks_alone(name):
    tok = loaded(name)
    shape = 6, tok.num_codebooks // 2
    codes = np.random.default_rng(0).integers(tok.model.cfg.codebook_size, size=shape)
    wave = jax.jit(lambda decoder: decoder(codes[None]))(tok.decoder)
    np.testing.assert_allclose(wave[0], tok.decode(codes), atol=1e-5)


class NoGap(own_model.Encoder):
    def gap(self):
        return 0


class Forgets(own_model.Encoder):
    def through(self, state, x):
        return state, super().through(state, x)[1]


class Misshapen(own_model.Encoder):
    def __init__(self, cfg, **options):
        super().__init__(cfg, **options)
        self.quantizer = own_model.Fsq(cfg.levels, cfg.digits // 2)


class NoAxis(layers.ResidualQuantizer):
    def quantize(self, latents, axis=None):
        return super().quantize(latents)


class SearchesOneShard(own_model.Encoder):
    def __init__(self, cfg, *, precision, rngs):
        super().__init__(cfg, precision=precision, rngs=rngs)
        self.quantizer = NoAxis(cfg.hidden_size, 4, cfg.codebook_size, 2, rngs=rngs)


class UnsavedGain(own_model.Encoder):
    gain = 1.0

    def through(self, state, x):
        return super().through(state, x.map(lambda wave: self.gain * wave))


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize(
    ("encoder", "check"),
    [
        (Misshapen, "shapes"),
        (Forgets, "chunk"),
        (NoGap, "batch"),
        (Forgets, "stream"),
        (SearchesOneShard, "mesh"),
        (UnsavedGain, "save"),
    ],
)
def test_each_check_catches_its_fault(encoder, check):
    class Config(own_model.FsqConfig):
        pass

    models.register("faulty", Config, encoder, own_model.Decoder)
    networks = models.build(Config(width=16, num_quantizers=2, levels=4))
    networks[0].gain = 2.0
    with pytest.raises(AssertionError, match=f"^{check}: "):
        testing.check_model(codeclab.Tokenizer.from_modules(*networks, mesh=1), [check])


@pytest.mark.parametrize("name", ["qwen", "dac"])
def test_the_presets_are_the_sizes_of_the_reference_layouts(name):
    config = {"qwen": models.QwenConfig, "dac": models.DacConfig}[name]
    full = {"qwen": "qwen-full", "dac": "dac-24khz"}[name]
    for preset, layout in ((config.tiny(), f"{name}-tiny"), (config.published(), full)):
        checkpoint = open_checkpoint(support.REFERENCE / layout)
        family = next(family for family in BUILT_IN if family.config is config)
        found = [side.read_config(checkpoint) for side in (family.encoder, family.decoder)]
        assert found == ([preset.encoder, preset.decoder] if name == "qwen" else [preset] * 2)
    encoder, decoder = nnx.eval_shape(lambda: models.build(config.tiny()))
    assert (type(encoder), type(decoder)) == (family.encoder.network, family.decoder.network)


X64 = """
import sys, jax, numpy as np, codeclab
from codeclab.formats import audio

clip = codeclab.sample_speech() / "austen-2.flac"
found = {}
for i, folder in enumerate(sys.argv[2:]):
    tok = codeclab.load(folder)
    wave = np.concatenate(list(audio.read_file(clip, tok.sample_rate)))[:9000]
    found[f"codes {i}"] = codes = np.asarray(tok.encode(wave, tok.sample_rate))
    found[f"called {i}"] = jax.jit(lambda m: m(wave[None].astype(float)))(tok.model)["codes"][0]
    if tok.has_decoder:
        found[f"wave {i}"] = tok.decode(codes, layout="frames_first")
np.savez(sys.argv[1], **found)
"""


@pytest.mark.exhaustive
@pytest.mark.quick_compiles
def test_64_bit_mode_changes_nothing(tmp_path):
    folders = [support.small_model(name) for name in support.MODELS if name != "own"]
    for mode in "01":
        environment = os.environ | {"JAX_ENABLE_X64": mode}
        result = support.python(
            "-W", "error::FutureWarning", "-c", X64, tmp_path / mode, *folders, env=environment
        )
        assert result.status == 0, result.err
    with np.load(tmp_path / "0.npz") as usual, np.load(tmp_path / "1.npz") as wide:
        for name in usual:
            np.testing.assert_allclose(wide[name], usual[name], atol=1e-6, strict=True)
