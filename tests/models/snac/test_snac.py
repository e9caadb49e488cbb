"""SNAC against what the `snac` package made of the same weights; see tests/models/oracles.py."""

import functools
import json

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import codeclab
from codeclab import CodeclabError, testing
from codeclab.layers.signal import Signal
from codeclab.layers.task import whole_clips_input
from codeclab.models import SnacConfig
from tests import support
from tests.models import oracles

pytestmark = pytest.mark.quick_compiles
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@functools.cache
def loaded(layout="snac-tiny"):
    return codeclab.load(support.stand_in(layout), mesh=1)


@jax.jit
def decode_with(decoder, codes, noise):
    task = decoder.decoding
    _, latents = whole_clips_input(
        decoder, task, Signal.from_lengths(decoder.dequantize(codes), None)
    )
    margins = (task.margin * x.shape[1] // codes.shape[1] for x in noise)
    padded = [jax.numpy.pad(x, ((0, 0), (n, n))) for x, n in zip(noise, margins, strict=True)]
    return decoder.synthesize(latents, padded).ravel()


@pytest.mark.parametrize("layout", ["snac-tiny", slow("snac-tiny-attention"), slow("snac-24khz")])
def test_the_packages_codes_and_samples(layout, speech, monkeypatch):
    monkeypatch.setattr("codeclab.models.snac.network.SIZES", (8,))  # so the clip spans chunks
    tok, expected = loaded(layout), support.expected(layout)
    wave, rate, cfg = oracles.clip(oracles.SNAC_SAMPLES), tok.sample_rate, tok.model.cfg

    latents = tok.latents(wave, rate, quantized=False)
    np.testing.assert_allclose(latents.ravel()[:: oracles.EVERY], expected["latents"], atol=2e-4)
    batch = tok.encode_batch([speech[:41_000], speech[:40_000], wave, speech[:1]], rate)
    for codes in (tok.encode(wave, rate), batch[2]):
        support.assert_same_codes(codes, expected["codes"], expected["margin"], groups=())
        assert codes.num_samples == len(wave)
    assert len(batch[3]) == cfg.block

    count = len(expected["codes"]) * cfg.latents_in_frame
    noise = oracles.seeded_noise(count * np.cumprod(cfg.decoder_rates))
    decoded = decode_with(tok.decoder, expected["codes"][None], noise)
    np.testing.assert_allclose(decoded[:: oracles.EVERY], expected["decoded"], atol=1e-4)


@pytest.mark.exhaustive
def test_the_model_with_attention_fits_the_contract():
    testing.check_model(loaded("snac-tiny-attention"), ["shapes", "chunk", "batch"])


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["snac-tiny", "snac-tiny-attention"])
def test_a_seed_gives_the_same_audio_in_any_batch_and_chunking(layout, monkeypatch):
    monkeypatch.setattr("codeclab.models.snac.network.SIZES", (8,))
    tok, codes = loaded(layout), support.expected(layout)["codes"][:15]
    whole = jax.jit(lambda decoder: decoder(codes[None], seed=5))(tok.decoder)[0]
    in_batch = tok.decode_batch([np.tile(codes, (2, 1))[:n] for n in (18, 17, 15)], seed=5)[2]
    for wave in (tok.decode(codes, seed=5, layout="frames_first"), in_batch):
        np.testing.assert_allclose(wave, whole, atol=2e-5)
    assert np.abs(tok.decode(codes, seed=6, layout="frames_first") - whole).max() > 0.01


def test_the_noise_is_standard_and_no_two_blocks_share_it():
    noise = loaded().decoder.noise(jax.random.split(jax.random.key(0), (1, 40)))
    assert [x.shape for x in noise] == [(1, 40 * n) for n in (32, 256, 1024, 2048)]
    for x in noise:
        assert (x.mean(), x.std()) == pytest.approx((0, 1), abs=0.1)
    assert len({float(x[0, 0]) for x in noise}) == 4


def test_frames_are_in_orpheuss_order_and_go_to_levels_and_back():
    cfg = SnacConfig.published()
    levels = [np.arange(2), 10 + np.arange(4), 20 + np.arange(8)]
    codes = cfg.from_levels(levels)
    assert codes.tolist() == [[0, 10, 20, 21, 11, 22, 23], [1, 12, 24, 25, 13, 26, 27]]
    assert cfg.from_levels(levels[:2]).tolist() == [[0, 10, 11], [1, 12, 13]]
    for given in (levels, levels[:2], levels[:1], [np.stack([x, x + 1]) for x in levels]):
        found = cfg.to_levels(cfg.from_levels(given))
        assert [x.tolist() for x in found] == [x.tolist() for x in given]
    with pytest.raises(CodeclabError, match="with 1 or 3 or 7 codebooks"):
        cfg.to_levels(codes[:, :4])
    for wrong in ([], levels[::-1], [*levels, levels[2]]):
        with pytest.raises(CodeclabError, match="ratios 1:2:4"):
            cfg.from_levels(wrong)


@pytest.mark.slow
def test_only_whole_levels_are_kept(speech):
    tok, wave = loaded(), speech[24_000:40_000]
    codes, two = tok.encode(wave, 24000), tok.encode(wave, 24000, num_codebooks=3)
    np.testing.assert_array_equal(two, np.asarray(codes)[:, [0, 1, 4]])
    assert [tok.bitrate(n) for n in tok.codebook_counts] == [
        6 * n * 24000 / 2048 for n in (1, 3, 7)
    ]
    without_finest = np.where(np.equal(tok.model.cfg.codebook_levels, 2), -1, codes)
    expected = jax.jit(lambda decoder: decoder(without_finest[None]))(tok.decoder)[0]
    np.testing.assert_allclose(tok.decode(two), expected[: len(wave)], atol=2e-5)
    with pytest.raises(CodeclabError, match="choose from 1, 3, 7"):
        tok.encode(wave, 24000, num_codebooks=2)


def test_the_former_spelling_of_weight_norm(tmp_path):
    def respell(tensors):
        for name in list(tensors):
            former = name.replace("parametrizations.weight.original0", "weight_g")
            former = former.replace("parametrizations.weight.original1", "weight_v")
            tensors[former] = tensors.pop(name)

    folder = support.edited_model(support.stand_in("snac-tiny"), tmp_path / "m", respell)
    assert "encoder.block.0.weight_g" in load_file(folder / "model.safetensors")
    assert codeclab.load(folder, mesh=1).provenance == loaded().provenance


@pytest.mark.slow
def test_the_published_files_and_their_alias(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    source = support.stand_in("snac-tiny")
    tensors = {k: torch.tensor(x) for k, x in load_file(source / "model.safetensors").items()}
    torch.save(tensors, tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text(json.dumps(oracles.SNAC["snac-tiny"]))
    monkeypatch.setattr(
        "codeclab.storage.hub.fetch", support.hub_of("hubertsiuzdak/snac_24khz", tmp_path)
    )
    assert codeclab.load("snac", mesh=1).provenance == loaded().provenance


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.pop("attn_window_size"), "has no attn_window_size"),
        (lambda config: config.update(noise=False), "noise is False"),
        (lambda config: config.update(vq_strides=[4, 3, 1]), "each must divide the first"),
        (lambda config: config.update(decoder_rates=[8, 8, 4, 4]), "different products"),
        (lambda config: config.update(attn_window_size=32), "missing"),
    ],
)
def test_a_config_that_would_give_other_codes_is_refused(change, message, tmp_path):
    folder = support.edited_model(support.stand_in("snac-tiny"), tmp_path / "m", config=change)
    with pytest.raises(CodeclabError, match=message):
        codeclab.load(folder, mesh=1)
