"""Higgs against what transformers gave for each clip alone; see oracle.py."""

import json
import pickle
import shutil

import jax
import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError, models, testing
from codeclab.display import bars
from codeclab.models.higgs.settings import read_config
from codeclab.weights.checkpoint import open_checkpoint
from tests import support
from tests.models.higgs import oracle

LATENT_TOLERANCE, WAVE_TOLERANCE = 2e-4, 5e-5  # as for DAC


@pytest.fixture(scope="module")
def higgs():
    return codeclab.load(support.stand_in("higgs-tiny"), mesh=1)


def edited(tmp_path, tensors=None, config=None):
    return support.edited_model(support.stand_in("higgs-tiny"), tmp_path / "model", tensors, config)


def latents_and_codes(tok, clips):
    names, bar = ["latents", "codes"], bars.Bar(False)
    found = tok.codec.encode_clips(([c] for c in clips), len(clips), 8, bar, None, names)
    return [(x["latents"], x["codes"]) for _, _, x in sorted(found, key=lambda item: item[0])]


def assert_close(ours, theirs, tolerance):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "layout", ["higgs-tiny", pytest.param("higgs-full", marks=pytest.mark.slow)]
)
def test_the_reference_numbers_in_a_batch(layout, monkeypatch):
    # With this one size the longest clip's frames cross a chunk's boundary.
    monkeypatch.setattr("codeclab.models.higgs.network.CHUNK_SIZES", (16, 16))
    tok, expected = codeclab.load(support.stand_in(layout), mesh=1), support.expected(layout)
    theirs = [expected[f"codes {samples}"] for samples in oracle.SAMPLES]
    encoded = latents_and_codes(tok, list(map(oracle.clip, oracle.SAMPLES)))
    decoded = tok.decode_batch(theirs, layout="frames_first")
    assert len(np.unique(theirs[-1][:, 0])) > 10
    for n, (latents, codes), wave in zip(oracle.SAMPLES, encoded, decoded, strict=True):
        assert_close(latents.ravel()[:: oracle.EVERY], expected[f"latents {n}"], LATENT_TOLERANCE)
        support.assert_same_codes(codes, expected[f"codes {n}"], expected[f"margin {n}"], groups=())
        assert_close(wave[:: oracle.EVERY], expected[f"decoded {n}"], WAVE_TOLERANCE)


@pytest.mark.parametrize(
    ("layout", "seconds"),
    [
        pytest.param(
            "higgs-tiny", [0.3, 12.001], marks=[pytest.mark.slow, pytest.mark.quick_compiles]
        ),
        pytest.param("higgs-tiny", [0.05, 1.28, 1.29, 31, 125], marks=pytest.mark.exhaustive),
        pytest.param("higgs-full", [0.05, 2.56, 6.3, 21.7], marks=pytest.mark.exhaustive),
    ],
)
def test_beside_transformers_alone_and_on_a_mesh(layout, seconds):
    pytest.importorskip("torchaudio")
    folder = support.stand_in(layout)
    tok, spread = (codeclab.load(folder, mesh=mesh) for mesh in (1, "2x2"))
    clips = [oracle.clip(round(24000 * length)) for length in seconds]
    for clip, in_batch in zip(clips, latents_and_codes(spread, clips), strict=True):
        latents, codes, margins = oracle.encode(folder, clip)
        for ours, our_codes in (in_batch, *latents_and_codes(tok, [clip])):
            assert_close(ours, latents, LATENT_TOLERANCE)
            support.assert_same_codes(our_codes, codes, margins, groups=())
        for kept in (codes, codes[:, :2]):
            wave, theirs = tok.decode(kept, layout="frames_first"), oracle.decode(folder, kept)
            assert_close(wave, theirs, WAVE_TOLERANCE)
        print(
            f"{layout}: {(our_codes != codes).sum()} of {codes.size} codes differ; latents "
            f"{np.abs(ours - latents).max():.1e}, samples {np.abs(wave - theirs).max():.1e}"
        )


@pytest.mark.slow
def test_transformers_loads_what_we_save(higgs, tmp_path):
    pytest.importorskip("torchaudio")
    higgs.save(tmp_path / "copy")
    expected = support.expected("higgs-tiny")
    _, codes, _ = oracle.encode(tmp_path / "copy", oracle.clip(9000))
    np.testing.assert_array_equal(codes, expected["codes 9000"])
    wave = oracle.decode(tmp_path / "copy", codes)
    assert_close(wave[:: oracle.EVERY], expected["decoded 9000"], WAVE_TOLERANCE)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_contract(higgs):
    testing.check_model(higgs)


def test_the_presets_are_the_sizes_of_the_reference_layouts():
    for preset, layout in (("tiny", "higgs-tiny"), ("published", "higgs-full")):
        found = read_config(open_checkpoint(support.REFERENCE / layout))
        assert found == getattr(models.HiggsConfig, preset)()


@pytest.mark.slow
def test_codes_follow_the_encoder_and_outlast_a_tuned_decoder(tmp_path):
    tok = codeclab.load(support.stand_in("higgs-tiny"), mesh=1)
    published = tok.provenance
    assert codeclab.Tokenizer.from_modules(tok.model, tok.decoder, mesh=1).provenance == published
    tok.decoder.fc2.bias[...] += 1
    tok.save(tmp_path / "decoder")
    for same in (pickle.loads(pickle.dumps(tok)), codeclab.load(tmp_path / "decoder", mesh=1)):
        assert same.provenance.to_json() == published.to_json()

    tok.model.fc.bias[...] += 1
    assert tok.provenance != published
    tok.save(tmp_path / "encoder")
    assert codeclab.load(tmp_path / "encoder", mesh=1).provenance == tok.provenance

    def nudge(tensors):
        tensors["fc.bias"] += 1

    by_hand = support.edited_model(tmp_path / "decoder", tmp_path / "by hand", nudge)
    assert codeclab.load(by_hand, mesh=1).provenance != published


@pytest.mark.slow
def test_a_fresh_model_of_other_sizes_is_saved_whole(tmp_path):
    config = models.HiggsConfig.tiny()
    config = type(config)(config.acoustic, config.semantic, num_quantizers=7, codebook_size=100)
    outline = jax.eval_shape(lambda: models.build(config))
    networks = jax.tree.map(lambda x: np.ones(x.shape, np.float32), outline)
    tok = codeclab.Tokenizer.from_modules(*networks, mesh=1)
    tok.save(tmp_path / "fresh")
    loaded = codeclab.load(tmp_path / "fresh", mesh=1)
    assert (loaded.model.cfg, loaded.provenance) == (config, tok.provenance)


@pytest.mark.parametrize(
    ("name", "repository", "inside"),
    [
        ("higgs", "eustlb/higgs-audio-v2-tokenizer", ""),
        pytest.param(
            "k2-fsa/OmniVoice", "k2-fsa/OmniVoice", "audio_tokenizer", marks=pytest.mark.slow
        ),
        pytest.param("repository", None, "audio_tokenizer", marks=pytest.mark.slow),
    ],
)
def test_its_names(higgs, name, repository, inside, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "repository"
    shutil.copytree(support.stand_in("higgs-tiny"), folder / inside)
    if inside:
        (folder / "config.json").write_text('{"model_type": "omnivoice"}')
        (folder / "model.safetensors").write_text("several gigabytes")
    monkeypatch.setattr("codeclab.storage.hub.fetch", support.hub_of(repository, folder))
    assert codeclab.load(name, mesh=1).provenance == higgs.provenance


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        (None, {"block_dilations": [1, 3]}, "block_dilations is .* only"),
        (None, {"target_bandwidths": [0.01]}, "a rate of 0 codebooks"),
        (None, {"target_bandwidths": [2]}, "target_bandwidths needs 13 such parts"),
        (None, {"semantic_model_config": None}, "not the config of a hubert model"),
        (None, {"gain": 2}, "unknown settings"),
        ("semantic_model_config", {"model_type": "wavlm"}, "not the config of a hubert model"),
        ("semantic_model_config", {"conv_stride": [5, 2, 2, 2, 2, 2, 1]}, "conv_stride is"),
        ("acoustic_model_config", {"downsampling_ratios": [8, 5, 4, 2]}, "is not 960"),
    ],
)
def test_a_config_that_we_would_run_wrongly_is_refused(part, change, words, tmp_path):
    folder = edited(tmp_path, config=lambda config: config.get(part, config).update(change))
    with pytest.raises(CodeclabError, match=words):
        codeclab.load(folder, mesh=1)


@pytest.mark.slow
def test_other_padding_and_a_damaged_identity_are_refused(tmp_path):
    folder = edited(tmp_path, config=lambda config: config.update(codeclab_identity={"a": 1}))
    with pytest.raises(CodeclabError, match="codeclab_identity is damaged"):
        codeclab.load(folder, mesh=1)
    (folder / "preprocessor_config.json").write_text(json.dumps({"hop_length": 320}))
    with pytest.raises(CodeclabError, match="hop_length is 320, but only 960"):
        codeclab.load(folder, mesh=1)
