import json
import os
import shutil
import subprocess

import jax
import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError
from codeclab.data import build_dataloader
from codeclab.display import bars
from codeclab.formats.latents.reader import read_latent
from codeclab.layers.snake import sin_squared
from tests import support

LATENT_TOLERANCE, WAVE_TOLERANCE = 2e-4, 5e-5


@pytest.fixture(scope="module")
def dac():
    return codeclab.load(support.stand_in("dac-tiny"), mesh=1)


def assert_close(ours, theirs, tolerance):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= tolerance


def continuous(tok, clips):
    found = tok.codec.encode_clips(
        ([c] for c in clips), len(clips), 1, bars.Bar(False), None, ["latents"]
    )
    return [outputs["latents"] for _, _, outputs in sorted(found, key=lambda item: item[0])]


@pytest.mark.parametrize("layout", ["dac-tiny", pytest.param("dac-24khz", marks=pytest.mark.slow)])
def test_the_reference_numbers_alone_in_a_batch_and_across_chunks(layout, speech, monkeypatch):
    # With this one size the clip's 76 frames cross two chunk boundaries.
    monkeypatch.setattr("codeclab.models.dac.network.SIZES", (32, 32))
    tok, expected = codeclab.load(support.stand_in(layout), mesh=1), support.expected(layout)
    wave, codes = speech[24000:48137], expected["codes"]
    batch = [speech[:3001], speech[:5000], wave, speech[:1]]

    for z in (tok.latents(wave, 24000, quantized=False), continuous(tok, batch)[2]):
        assert_close(z, expected["z"], LATENT_TOLERANCE)
    for found in (tok.encode(wave, 24000), tok.encode_batch(batch, 24000)[2]):
        support.assert_same_codes(found, codes, expected["margin"], groups=())
    assert_close(tok.codec.dequantize(codes), expected["z_q"], LATENT_TOLERANCE)
    neighbours = [np.tile(codes, (2, 1))[:80], np.tile(codes, (2, 1))[:77], codes]
    for decoded in (tok.decode(codes), tok.decode_batch(neighbours)[2]):
        assert_close(decoded, np.pad(expected["decoded"], (0, 8)), WAVE_TOLERANCE)


@pytest.mark.exhaustive
def test_the_strides_and_rate_of_the_44_khz_model(speech, tmp_path):
    def widen(tensors):  # stride 5 becomes 8
        for name in ("encoder.block.2.conv1.weight", "decoder.block.1.conv_t1.weight"):
            tensors[name] = np.concatenate([tensors[name], tensors[name][..., :6]], axis=-1)

    def retune(config):
        config |= {"downsampling_ratios": [2, 4, 8, 8], "sampling_rate": 44100, "hidden_size": None}

    folder = support.edited_model(support.stand_in("dac-tiny"), tmp_path / "m", widen, retune)
    tok = codeclab.load(folder, mesh=1)
    codes = tok.encode(speech[24000:32000], 24000)
    assert (len(codes), codes.num_samples, tok.model.encoding.margin) == (29, 14700, 8)
    assert tok.decode(np.asarray(codes))[-8:].all()  # even strides leave nothing short


@pytest.mark.slow
def test_a_mesh_and_fewer_codebooks(dac, speech):
    wave, sharded = speech[24000:32000], codeclab.load(support.stand_in("dac-tiny"), mesh="2x4")
    codes = dac.encode(wave, 24000)
    np.testing.assert_array_equal(sharded.encode_batch([wave[:9], wave], 24000)[1], codes)
    expected = sum(
        level.codebook[...][codes[:, k]] @ level.out_proj.kernel[...] + level.out_proj.bias[...]
        for k, level in enumerate(dac.model.quantizer.levels[:2])
    )
    assert_close(sharded.latents(wave, 24000, num_codebooks=2), expected, 1e-5)


def test_what_dac_cannot_do(dac, cli):
    with pytest.raises(CodeclabError, match="no split quantizer"):
        dac.project(np.zeros(9), 24000)
    with pytest.raises(CodeclabError, match="no attention"):
        codeclab.load(support.stand_in("dac-tiny"), window=9)
    cli("verify", support.stand_in("dac-tiny")).assert_refused("for Qwen")


def test_the_fast_sine():
    x = np.linspace(-300, 300, 100_001, dtype=np.float32)
    assert np.abs(jax.jit(sin_squared)(x) - np.sin(x.astype(np.float64)) ** 2).max() < 5e-7


@pytest.fixture
def with_latents(cli, tmp_path):
    def run(model, *options):
        command = "tokenize", support.SPEECH, "-o", tmp_path / "out", "--devices", 1
        assert cli(*command, "--model", support.stand_in(model), *options).status == 0
        return shutil.move(tmp_path / "out", tmp_path / "moved")

    return run


@pytest.mark.parametrize(
    ("model", "kind"), [("dac-tiny", "quantized"), ("qwen-tiny", "continuous")]
)
@pytest.mark.slow
def test_a_folder_of_speech_becomes_batches_in_a_jitted_step(with_latents, model, kind):
    folder = with_latents(model, "--latents", kind, "--shard-rows", 3)
    tok = codeclab.load(support.stand_in(model), mesh=1)
    entries = json.loads((folder / "manifest.json").read_text())
    assert entries[1]["text"] == "he was not an ill disposed young man"
    expected = tok.latents(support.SPEECH / "austen-2.wav", quantized=kind == "quantized")
    assert_close(read_latent(folder / entries[1]["latent_path"]), expected, LATENT_TOLERANCE)

    loader, _ = build_dataloader(folder / "manifest.json", batch_size=5, shuffle=False)
    frames = jax.jit(lambda batch: (~batch["latent_mask"]).sum(axis=1))(next(iter(loader)))
    assert frames.tolist() == [entry["latent_frames"] for entry in entries]


@pytest.mark.skipif(not os.environ.get("CODECLAB_PEER_PYTHON"), reason="needs CODECLAB_PEER_PYTHON")
def test_torch_opens_the_latents(with_latents):
    folder = with_latents("dac-tiny", "--latents")
    script = (
        "import json, torch\n"
        "for entry in json.load(open('manifest.json')):\n"
        "    assert torch.load(entry['latent_path'], weights_only=True).shape == "
        "(64, entry['latent_frames'])"
    )
    subprocess.run([os.environ["CODECLAB_PEER_PYTHON"], "-c", script], cwd=folder, check=True)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_latents_decode_as_their_codes_do(speech):
    tok, wave = codeclab.load(support.stand_in("dac-tiny"), mesh=1), speech[24_000:30_000]
    expected = tok.decode(tok.encode(wave, tok.sample_rate))
    for quantized in (True, False):
        latents = tok.latents(wave, tok.sample_rate, quantized=quantized)
        found = tok.decode_latents(latents, quantized=quantized)
        np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-5)
