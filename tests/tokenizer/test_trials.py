"""A user's Flax model is tried before it makes codes or audio."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import codeclab
from codeclab import CodeclabError, Tokenizer, models
from codeclab.errors import CodeclabWarning
from codeclab.runtime import engine, programs
from experiments import own_model
from tests import support

CLIP = support.SPEECH / "austen-2.wav"
slow = [pytest.mark.slow, pytest.mark.quick_compiles]


def with_codes(x):
    return {"latents": x, "codes": x.argmax(-1)[..., None]}


def plain(encode=lambda self, x: with_codes(x), decode=lambda self, x: x, **options):
    """`encode` and `decode` finish the networks' work on [batch, frames, width]."""
    sizes = {"sampling_rate": 16000, "hop": 320, "hidden_size": 8, "num_quantizers": 1}
    fields = [(name, int, size) for name, size in (sizes | {"codebook_size": 8}).items()]
    config = dataclasses.make_dataclass("Config", fields, frozen=True)

    class Encoder(nnx.Module):
        def __init__(self, cfg, *, precision, rngs):
            self.cfg, self.embed = cfg, nnx.Linear(320, 8, rngs=rngs)
            self.norm, self.offset = nnx.BatchNorm(8, rngs=rngs), 0.0

        def __call__(self, waves, lengths):
            return encode(self, self.embed(waves.reshape(len(waves), -1, 320) + self.offset))

    class Decoder(nnx.Module):
        def __init__(self, cfg, *, precision, rngs):
            self.cfg, self.frames, self.gain = cfg, nnx.Embed(8, 320, rngs=rngs), 1.0

        def __call__(self, codes, lengths):
            return decode(self, self.gain * self.frames(codes[..., 0])).reshape(len(codes), -1)

    models.register("plain-trial", config, Encoder, Decoder)
    return Tokenizer.from_modules(*models.build(config()), mesh=1, **options)


def centred(x):
    return abs(x) - abs(x).mean(1, keepdims=True)


def next_frame(x):
    return jnp.pad(x[:, 1:], ((0, 0), (0, 1), (0, 0)))


FAULTS = {
    "transposed": (lambda _, x: {"codes": x.argmax(-1)[:, None]}, r"codes as int32 \[1, 1, 64\]"),
    "another hop": (lambda _, x: with_codes(x[:, ::2]), r"\[1, 32, 1\] for one clip of 64"),
    "floats": (lambda _, x: {"codes": x[..., :1]}, "codes as float32"),
    "narrow latents": (lambda _, x: with_codes(x[..., :4]), "correct hop or hidden_size"),
    "no dict": (lambda _, x: x.argmax(-1)[..., None], "gave no codes"),
    "past the end": (lambda _, x: {"codes": 3 * x.argmax(-1)[..., None]}, "outside its codebook"),
    "NaN": (lambda _, x: with_codes(jnp.log(x)), "non-finite"),
    "a norm over the row": (lambda _, x: with_codes(centred(x)), "depends on the padding"),
    "and no latents": (lambda _, x: {"codes": with_codes(centred(x))["codes"]}, "the padding"),
    "a bias past the end": (lambda _, x: with_codes(x + next_frame(x + 1)), "the padding"),
    "a norm over the batch": (lambda _, x: with_codes(x / abs(x).max()), "other clips"),
    "training mode": (lambda self, x: with_codes(self.norm(x)), r"call \.eval\(\)"),
}


@pytest.mark.parametrize(
    "fault", [x if x == "a norm over the row" else pytest.param(x, marks=slow) for x in FAULTS]
)
def test_a_faulty_encoder_makes_no_codes(fault, tmp_path):
    encode, cause = FAULTS[fault]
    tok = plain(encode)
    with pytest.raises(CodeclabError, match=cause):
        tok.encode(CLIP)
    with pytest.raises(CodeclabError, match=cause):
        codeclab.tokenize(support.SPEECH, tmp_path / "out", tok)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.quick_compiles
class TestPlainModels:
    def test_a_code_that_only_loud_audio_gives_is_caught_too(self):
        tok = plain(lambda _, x: {"codes": 8 * (x.max(-1, keepdims=True) > 5).astype(int)})
        assert not tok.encode(CLIP).any()
        tok.model.embed.kernel[...] = jnp.full((320, 8), 0.02)
        assert not tok.encode(CLIP).any()
        with pytest.raises(CodeclabError, match="code 8, which is outside"):
            tok.encode(np.ones(640), 16000)

    def test_hearing_the_padding_can_be_accepted(self):
        tok = plain(lambda _, x: with_codes(centred(x)), strict=False)
        with pytest.warns(CodeclabWarning, match="depends on the padding"):
            codes = tok.encode(CLIP)
        np.testing.assert_array_equal(tok.encode(CLIP), codes)

    def test_batch_norm_is_loaded_in_eval_mode_and_refused_in_training_mode(self, tmp_path):
        tok = plain(lambda self, x: with_codes(self.norm(x)))
        tok.model(np.random.default_rng(0).normal(0, 3, (2, 3200)), None)  # moves the statistics
        tok.save(tmp_path / "model")
        tok.model.eval()
        codes = tok.encode(CLIP)
        loaded = codeclab.load(tmp_path / "model", mesh=1).encode(CLIP)
        np.testing.assert_array_equal(loaded, codes)
        assert loaded.provenance == codes.provenance
        tok.model.train()
        with pytest.raises(CodeclabError, match=r"call \.eval\(\)"):
            tok.encode(CLIP)

    def test_a_setting_that_saving_would_lose(self, tmp_path):
        tok = plain()
        codes = tok.encode(CLIP)
        tok.decoder.gain = 2.0
        for use in (lambda: tok.decode(codes), lambda: tok.save(tmp_path / "model")):
            with pytest.raises(CodeclabError, match="saved copy of its decoder"):
                use()
        tok.decoder.gain, tok.model.offset = 1.0, 0.1
        for use in (lambda: tok.encode(CLIP), lambda: tok.save(tmp_path / "model")):
            with pytest.raises(CodeclabError, match="saved copy of its encoder"):
                use()
        assert not list(tmp_path.iterdir())

    @pytest.mark.parametrize(
        ("decode", "cause"),
        [
            (lambda _, x: x[..., ::2], "gave 10,240 float32 values for 64 frames"),
            (lambda _, x: centred(x), "decoder gives for a clip depends on the padding"),
        ],
    )
    def test_a_faulty_decoder_makes_no_audio(self, decode, cause):
        with pytest.raises(CodeclabError, match=cause):
            plain(decode=decode).decode(np.zeros((9, 1), int))

    def test_products_are_exact_on_any_device(self):
        tok = plain()
        block = np.zeros((1, 1), np.float32)
        lowered = programs.lower_step(tok.model, tok.codec.encoding, tok.mesh, 1, block)
        [product] = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
        assert "HIGHEST" in product

    def test_a_clip_that_is_too_long_for_the_memory_fails_its_row(self, monkeypatch, tmp_path):
        def limited(self, chunk, step=engine.Runner.step):
            if chunk.size > 768:
                raise ValueError("RESOURCE_EXHAUSTED: Out of memory")
            return step(self, chunk)

        monkeypatch.setattr(engine.Runner, "step", limited)
        waves = (np.resize(support.speech(), seconds * 16000) for seconds in (1, 20, 2))
        rows = [{"audio": {"array": wave, "sampling_rate": 16000}} for wave in waves]
        corpus = codeclab.tokenize(rows, tmp_path / "out", plain(), on_failure=lambda _: None)
        assert [len(row["audio_codes"]) for row in corpus] == [50, 100]
        [failure] = corpus.failures
        assert "ran out of memory on this clip of 20.0 s" in failure["cause"]


class NoGap(own_model.Decoder):
    def gap(self):
        return 0


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_decoders_task_is_tried_too():
    class Config(own_model.FsqConfig):
        pass

    models.register("no-gap", Config, own_model.Encoder, NoGap)
    tok = Tokenizer.from_modules(*models.build(Config(width=8, num_quantizers=2)), mesh=1)
    with pytest.raises(CodeclabError, match="samples depend on its neighbours"):
        tok.decode(np.zeros((9, 2), int))


def shared_table(table, codes):
    return table[codes + 8 * jnp.arange(3)]


def own_tables(table, codes):
    return jnp.stack([table[8 * k :][:8][codes[..., k]] for k in range(3)], axis=2)


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize("look_up", [shared_table, own_tables])
def test_a_decoder_that_takes_a_left_out_code_as_an_index_decodes_no_fewer(look_up, masks):
    sizes = {"sampling_rate": 16000, "hop": 320, "hidden_size": 8, "num_quantizers": 3}
    fields = [(name, int, size) for name, size in (sizes | {"codebook_size": 8}).items()]
    config = dataclasses.make_dataclass("Config", fields, frozen=True)

    class Encoder(nnx.Module):
        def __init__(self, cfg, *, precision, rngs):
            self.cfg = cfg

    class Decoder(nnx.Module):
        def __init__(self, cfg, *, precision, rngs):
            self.cfg, self.frames = cfg, nnx.Embed(24, 320, rngs=rngs)

        def __call__(self, codes, lengths):
            parts = look_up(self.frames.embedding[...], codes)
            return (
                jnp.where(masks & (codes[..., None] < 0), 0, parts).sum(2).reshape(len(codes), -1)
            )

    models.register("left-out-trial", config, Encoder, Decoder)
    tok = Tokenizer.from_modules(*models.build(config()), mesh=1)
    codes = np.random.default_rng(0).integers(8, size=(9, 3))
    parts = shared_table(tok.decoder.frames.embedding[...], codes)
    np.testing.assert_allclose(tok.decode(codes), parts.sum(1).ravel(), atol=1e-6)
    if masks:
        np.testing.assert_allclose(tok.decode(codes[:, :1]), parts[:, 0].ravel(), atol=1e-6)
    else:
        with pytest.raises(CodeclabError, match=r"takes the code -1.*as an index"):
            tok.decode(codes[:, :1])
