"""S3Tokenizer against what its package made of the same weights; see tests/models/oracles.py."""

import tracemalloc

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import codeclab
from codeclab import CodeclabError
from codeclab.formats import spectra
from codeclab.models.s3 import front_end
from codeclab.runtime import whole
from tests import support
from tests.models import oracles

pytestmark = pytest.mark.quick_compiles
SHORT, LONG = oracles.S3_SAMPLES[:4], oracles.S3_SAMPLES[4:]


@pytest.fixture(scope="module")
def s3():
    return codeclab.load(support.stand_in("s3-tiny"), mesh=1)


@pytest.fixture(scope="module")
def tensors():
    return load_file(support.stand_in("s3-tiny") / "model.safetensors")


def assert_as_the_package(samples, codes, latents=None):
    expected, kept = support.expected("s3-tiny"), oracles.s3_kept(samples)
    assert len(codes) == -(samples // 160 // -4)
    theirs = (expected[f"{name} {samples}"][:, None] for name in ("codes", "margin"))
    support.assert_same_codes(np.asarray(codes)[kept], *theirs, groups=())
    if latents is not None:
        ours = latents[kept][:: oracles.EVERY]
        np.testing.assert_allclose(ours, expected[f"latents {samples}"], atol=1e-4)


@pytest.mark.parametrize("lengths", [SHORT, pytest.param(SHORT + LONG, marks=pytest.mark.slow)])
def test_the_packages_codes_alone_and_in_a_batch(s3, lengths):
    clips = [oracles.clip(samples) for samples in lengths]
    for clip, codes in zip(clips, s3.encode_batch(clips, 16000), strict=True):
        assert codes.num_samples == len(clip)
        assert_as_the_package(len(clip), codes, s3.latents(clip, 16000, quantized=False))


@pytest.mark.slow
def test_a_padded_batch_under_jit(s3):
    batch = np.tile(oracles.clip(max(SHORT)), (len(SHORT), 1))
    out = jax.device_get(jax.jit(lambda model: model(batch, np.array(SHORT)))(s3.model))
    for i, (samples, frames) in enumerate(zip(SHORT, out["lengths"], strict=True)):
        assert_as_the_package(samples, out["codes"][i, :frames], out["latents"][i, :frames])
        assert (out["codes"][i, frames:] == -1).all()


@pytest.mark.slow
def test_a_padded_batch_longer_than_a_window_is_refused(s3):
    with pytest.raises(CodeclabError, match="at most 30 s"):
        s3.model(np.zeros((1, 480_640), np.float32))


@pytest.mark.parametrize("frames", [1, 750, 751, 1300, 1301, 1350, 1351, 1400, 1401, 1951])
def test_the_windows_keep_each_frame_once(frames):
    numbered = np.repeat(np.arange(frames, dtype=np.float32), 640)[:, None]
    kept = [piece[200::640, 0][keep] for piece, keep in front_end.windows(numbered, 128)]
    assert np.concatenate(kept).tolist() == list(range(frames))


@pytest.mark.parametrize("samples", [201, 360, 480_000, 480_160, 480_199, 960_039, 960_161])
def test_a_window_is_a_part_of_the_mirrored_clip_with_the_whole_clips_peak(samples):
    wave = np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)
    wave[-100:] *= 50
    mirrored = np.pad(wave, 200, mode="reflect")[: samples // 160 * 160 + 240]
    powers = np.square(np.concatenate(list(spectra.magnitudes(wave, 400, 160)))[:-1])
    peak = (powers @ spectra.mel_filters(16000, 400, 128).T).max() if samples >= 480_160 else 0
    for number, (piece, _) in enumerate(front_end.windows(wave[:, None], 128)):
        np.testing.assert_array_equal(piece[:, 0], mirrored[number * 416_000 :][:480_240])
        np.testing.assert_allclose(piece[:, 1], peak, rtol=1e-6)


def test_ten_minutes_are_never_in_memory_at_once(s3):
    block = np.ones((160_000, 1), np.float32)
    tracemalloc.start()
    try:
        chunks = whole.pack([(block.copy() for _ in range(60))], s3.model.encoding, lambda _: 1)
        assert sum(1 for _ in chunks) == 23
        assert tracemalloc.get_traced_memory()[1] < 60 * block.nbytes
    finally:
        tracemalloc.stop()


def test_a_clip_too_short_for_the_package_is_one_frame(s3, speech):
    clip = speech[30_000:30_001]
    np.testing.assert_array_equal(s3.encode(clip, 16000), s3.encode(np.pad(clip, (0, 200)), 16000))


def test_the_latents_are_the_digits(s3):
    digits = s3.codec.dequantize(np.array([[0], [5], [6560]]))
    assert digits.tolist() == [[-1] * 8, [1, 0] + [-1] * 6, [1] * 8]


def test_chatterboxs_file_by_path_folder_and_alias(s3, tensors, tmp_path, monkeypatch):
    others = ("flow.input_embedding.weight", "tokenizer._mel_filters", "tokenizer.window")
    stored = {f"tokenizer.{name}": x for name, x in tensors.items()}
    save_file(
        stored | dict.fromkeys(others, np.ones(3, np.float32)), tmp_path / "s3gen.safetensors"
    )
    monkeypatch.setattr(
        "codeclab.storage.hub.fetch", support.hub_of("ResembleAI/chatterbox", tmp_path)
    )
    for name in (tmp_path / "s3gen.safetensors", tmp_path, "s3", "ResembleAI/chatterbox"):
        assert codeclab.load(name, mesh=1).provenance == s3.provenance


@pytest.mark.slow
def test_the_packages_state_dict(s3, tensors, tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({name: torch.tensor(x) for name, x in tensors.items()}, tmp_path / "v3.pt")
    assert codeclab.load(tmp_path / "v3.pt", mesh=1).provenance == s3.provenance


def test_what_it_cannot_do_or_read(s3, tensors, tmp_path):
    with pytest.raises(CodeclabError, match="s3: has no decoder"):
        s3.decode(np.zeros((4, 1), int))
    first = {"encoder.conv1.weight": tensors["encoder.conv1.weight"]}
    save_file(first | {"quantizer._codebook.embed": np.ones(3)}, tmp_path / "v1.safetensors")
    with pytest.raises(CodeclabError, match="is S3Tokenizer v1"):
        codeclab.load(tmp_path / "v1.safetensors")
    (tmp_path / "speech_tokenizer_v3.onnx").write_bytes(b"\x08\x08")
    with pytest.raises(CodeclabError, match="state dict"):
        codeclab.load(tmp_path / "speech_tokenizer_v3.onnx")
