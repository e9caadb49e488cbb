"""Models that need each clip whole: plain Flax ones, and those with a norm over the clip."""

import dataclasses
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError, Tokenizer, models, testing
from codeclab.layers.task import WHOLE_SIZES, Task
from codeclab.runtime import engine, whole
from codeclab.runtime.mesh import make_mesh
from experiments import own_model, plain_model
from tests import support


@given(st.integers(1, 100_000))
def test_padding_adds_at_most_a_half(frames):
    assert frames <= whole.row_frames(frames, WHOLE_SIZES) <= max(64, 1.5 * frames)


def test_clips_of_up_to_2000_frames_take_eleven_shapes():
    assert len({whole.row_frames(frames, WHOLE_SIZES) for frames in range(1, 2001)}) == 11


def overlapping(clip):
    """Windows of 8 frames, of which all but the first begin 2 frames early."""
    for start in range(0, len(clip), 12):
        before = min(start, 4)
        window = clip[start - before : start + 12]
        yield window, slice(before // 2, -(len(window) // -2))


def test_a_long_clip_that_the_disk_cannot_hold_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    task = Task(None, (8,), hop=2, whole=True, windows=overlapping)
    with pytest.raises(CodeclabError, match="gone: cannot hold a long clip"):
        next(whole.pack([[np.zeros((1 << 20, 1))]], task, lambda _: 1))


@given(st.lists(st.integers(0, 70), max_size=12), st.integers(1, 4), st.booleans())
def test_every_clip_comes_back_in_its_own_order(lengths, rows, in_windows):
    task = Task(None, (2, 5, 8), hop=2, whole=True, windows=overlapping if in_windows else None)
    clips = [100 * i + 1 + np.arange(length)[:, None] for i, length in enumerate(lengths)]
    pieces = []
    for chunk in whole.pack((np.array_split(clip, 3) for clip in clips), task, lambda _: rows):
        assert len(chunk.values) == rows
        by_frame = chunk.values.reshape(rows, -1, 2)
        np.testing.assert_array_equal((by_frame > 0).sum(-1), chunk.filled)
        pieces += engine.split(chunk, {"same": by_frame}, ["same"])
    found = {clip: (n, arrays["same"].ravel()) for clip, n, arrays in engine.whole_clips(pieces)}
    assert sorted(found) == [i for i, length in enumerate(lengths) if length]
    for index, (length, values) in found.items():
        np.testing.assert_array_equal(values, np.pad(clips[index][:, 0], (0, length % 2)))


def test_a_rare_length_does_not_wait_for_ever():
    task = Task(None, (1, 9), whole=True)
    clips = ([np.ones((9 if i == 0 else 1, 1))] for i in range(2000))
    order = [span.clip for chunk in whole.pack(clips, task, lambda _: 4) for span in chunk.spans]
    assert order.index(0) < 300


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_plain_model_passes_the_contract():
    tok = Tokenizer.from_modules(*models.build(plain_model.Config(hidden_size=8)), mesh=1)
    testing.check_model(tok)
    with pytest.raises(CodeclabError, match="not causal"):
        tok.stream()


class Normed(own_model.Encoder):
    def through(self, state, x):
        power = jnp.square(x.masked()).sum(1, keepdims=True) / x.live.sum(1)[:, None, None]
        return super().through(state, x.map(lambda wave: wave * jax.lax.rsqrt(power)))


class NormedWhole(Normed):
    encoding = models.BaseEncoder.encoding


def registered(encoder, decoder=None, base=own_model.FsqConfig, **fields):
    config = dataclasses.dataclass(frozen=True)(type("Config", (base,), fields))
    models.register("trial", config, encoder, decoder)
    return Tokenizer.from_modules(*models.build(config(width=8, num_quantizers=3)), mesh=1)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_norm_over_the_clip_is_refused_on_tapes_and_right_whole(tmp_path, speech):
    clips = [speech[:3000], 0.1 * speech[3000:9000], speech[9000:11000]]
    tok = registered(Normed)
    with pytest.raises(CodeclabError, match="depend on its neighbours"):
        tok.encode_batch(clips, 16000)
    with pytest.raises(CodeclabError, match="depend on its neighbours"):
        codeclab.tokenize(support.SPEECH, tmp_path / "out", tok)
    assert not (tmp_path / "out").exists()

    tok = registered(NormedWhole)
    for clip, codes in zip(clips, tok.encode_batch(clips, 16000), strict=True):
        np.testing.assert_array_equal(codes, tok.encode(clip, 16000))
    tok.save(tmp_path / "model")
    loaded = codeclab.load(tmp_path / "model", mesh=1)
    assert (loaded.provenance, loaded.has_decoder) == (tok.provenance, False)
    with pytest.raises(CodeclabError, match="has no decoder"):
        loaded.decode(codes)


class Noisy(models.RandomDecoder):
    """Each frame's summed latents, and noise, at twice the rate."""

    def __init__(self, cfg, *, precision, rngs):
        self.cfg = cfg

    def render_with(self, state, latents, keys):
        noise = jax.vmap(jax.vmap(lambda key: jax.random.normal(key, (2 * self.cfg.hop,))))(keys)
        return state, latents.values.sum(-1, keepdims=True) + noise

    @property
    def decoding(self):
        return Task(Noisy.step, (4,))


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_random_decoder_at_another_rate_with_levels(speech, tmp_path):
    tok = registered(own_model.Encoder, Noisy, output_rate=32000, codebook_levels=(0, 1, 0))
    codes = tok.encode(speech[:3000], 16000)
    wave = tok.decode(codes, seed=7)
    assert wave.shape == (6000,)
    assert np.abs(wave - tok.decode(codes)).mean() > 0.5
    np.testing.assert_array_equal(tok.decode_batch([codes[:3], codes[2:], codes], seed=7)[2], wave)
    called = tok.decoder(np.asarray(codes)[None], seed=7)
    np.testing.assert_allclose(called[0, :6000], wave, atol=1e-5)

    assert tok.codebook_counts == (2, 3)
    coarse = tok.encode(speech[:3000], 16000, num_codebooks=2)
    np.testing.assert_array_equal(coarse, np.asarray(codes)[:, [0, 2]])
    np.testing.assert_array_equal(coarse, tok.provenance.keep(codes, 2))
    without_fine = np.where([True, False, True], codes, -1)
    for given_codes in (coarse, without_fine):
        called = tok.decoder(np.asarray(given_codes)[None])
        np.testing.assert_allclose(called[0, :6000], tok.decode(coarse), atol=1e-5)
    coarse.save(tmp_path / "codes.npz")
    assert codeclab.Codes.load(tmp_path / "codes.npz").provenance.levels == (0, 1, 0)
    with pytest.raises(CodeclabError, match="whole levels"):
        tok.encode(speech[:3000], 16000, num_codebooks=1)
    with pytest.raises(CodeclabError, match="not by slicing"):
        tok.decode(codes[:, :2])


class WholeWithAState(own_model.Encoder):
    encoding = models.BaseEncoder.encoding


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_causal_model_that_runs_whole_starts_each_clip_afresh(speech):
    tok = registered(WholeWithAState)
    full_row, long = speech[9000:][: 64 * 320], np.resize(speech, 800 * 320)
    alone = tok.encode(full_row, 16000)
    for codes in tok.encode_batch([full_row] * 3, 16000):
        np.testing.assert_array_equal(codes, alone)
    assert len(tok.encode(long, 16000)) == 800


@pytest.mark.parametrize("on_accelerator", [False, True])
def test_a_clip_that_does_not_fit_the_memory_fails_alone(monkeypatch, on_accelerator):
    """A row of 8 frames fits beside others, one of 12 only alone, and one of 16 not at all."""
    task, step = Task(same, (8,), whole=True), engine.Runner.step

    def limited(self, chunk):
        if chunk.size > 8 and chunk.filled.size > 12:
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory")
        return step(self, chunk)

    monkeypatch.setattr(engine.Runner, "step", limited)
    if on_accelerator:
        monkeypatch.setattr(engine, "layout", lambda task, *_: engine.BatchShape(2, task.sizes))
    clips = [np.full((n, 1), i, np.float32) for i, n in enumerate([3, 12, 16, 11, 5])]
    failed = []
    pieces = engine.run_clips(
        nnx.Module(), task, make_mesh(1), [[x] for x in clips], 5, ["same"], failed.append
    )
    found = {index: arrays["same"] for index, _, arrays in engine.whole_clips(pieces)}
    assert [span.clip for span in failed] == [2]
    assert sorted(found) == [0, 1, 3, 4]
    for index, values in found.items():
        np.testing.assert_array_equal(values, clips[index])


def same(module, state, x, axis):
    return state, {"same": x.values}
