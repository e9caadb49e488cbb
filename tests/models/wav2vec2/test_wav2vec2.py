"""`reference/` is transformers' work; `make_reference.py` wrote it."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import soundfile
from flax import nnx

from codeclab import CodeclabError, CodeclabWarning
from codeclab.evaluation import Recogniser, evaluate
from codeclab.models.wav2vec2 import network
from codeclab.models.wav2vec2.config import Wav2Vec2Config
from codeclab.storage.hub import HubUnreachableError
from tests import support

pytestmark = pytest.mark.quick_compiles
REFERENCE = Path(__file__).with_name("reference")
WAVE = soundfile.read(support.SPEECH / "austen-1.wav", dtype="float32")[0]
LENGTHS = (6477, 11000)
forward = jax.jit(lambda model, *inputs: model(*inputs))


@pytest.fixture(scope="module")
def base():
    return Recogniser(REFERENCE / "base", mesh=1)


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=5e-5, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["base", "large-pretrained", "hubert-base", "hubert-large"])
def test_each_variant_matches_transformers_in_a_batch_padded_with_anything(variant):
    waves = np.full((3, 24000), np.nan, np.float32)
    for row, length in enumerate(LENGTHS):
        waves[row, :length] = WAVE[:length]
    model = Recogniser(REFERENCE / variant, mesh=1).model
    outputs = forward(model, waves, np.array([*LENGTHS, 0]))
    expected = np.load(REFERENCE / variant / "expected.npz")
    assert outputs.frames.tolist() == [19, 34, 0]
    assert (outputs.logits is not None) == (variant in ("base", "hubert-large"))
    states = np.stack(outputs.hidden_states)
    assert np.isfinite(states).all()
    for row, (length, frames) in enumerate(zip(LENGTHS, (19, 34), strict=True)):
        assert_close(states[:, row, :frames], expected[f"hidden_states {length}"])
        if outputs.logits is not None:
            assert_close(np.asarray(outputs.logits)[row, :frames], expected[f"logits {length}"])


@pytest.mark.slow
def test_a_clip_gives_the_same_bits_in_any_company(base):
    clips = [WAVE[:11000], WAVE[:399], WAVE[:20879], WAVE[:6477], WAVE[:20880]]
    together = base.logits(clips, 16000)
    assert [len(logits) for logits in together] == [34, 0, 64, 19, 65]
    for clip, logits in zip(clips, together, strict=True):
        np.testing.assert_array_equal(base.logits([clip], 16000)[0], logits)
    assert_close(together[3], np.load(REFERENCE / "base/expected.npz")["logits 6477"])
    assert base.transcribe([WAVE[:399]], 16000) == [""]


def test_a_mesh_gives_the_same_hidden_states():
    model = Recogniser(REFERENCE / "base", mesh=(2, 2))
    expected = np.load(REFERENCE / "base/expected.npz")
    lengths = [*LENGTHS, LENGTHS[0]]
    found = model.hidden_states([WAVE[:length] for length in lengths], 16000, layer=1)
    for length, states in zip(lengths, found, strict=True):
        assert_close(states, expected[f"hidden_states {length}"][1])


@pytest.mark.slow
def test_attention_in_blocks_changes_nothing(base, monkeypatch):
    monkeypatch.setattr(network, "_QUERY_BLOCK", 12)
    logits = jax.jit(lambda model, waves: model(waves).logits)(base.model, WAVE[None, :11000])
    assert_close(np.asarray(logits)[0], np.load(REFERENCE / "base/expected.npz")["logits 11000"])


def test_decoding_merges_repeats_but_not_across_a_blank(base):
    tokens = json.loads((REFERENCE / "base/vocab.json").read_text())
    path = ["|", "S", "S", "E", "<pad>", "E", "|", "<pad>", "|", "<unk>", "I", "'", "D", "|"]
    assert base._letters().decode(np.eye(32)[[tokens[token] for token in path]]) == "SEE I'D"
    assert base.alphabet == " 'ABCDEFGHIJKLMNOPQRSTUVWXYZ"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "millions"),
    [(Wav2Vec2Config.base(), 94.4), (Wav2Vec2Config.large(), 315.5), (Wav2Vec2Config.tiny(), 0)],
)
def test_the_presets_have_the_published_sizes(config, millions):
    model = nnx.eval_shape(lambda: network.Wav2Vec2(config, rngs=nnx.Rngs(0)))
    assert round(sum(weight.size for weight in jax.tree.leaves(model)) / 1e6, 1) == millions
    assert (config.hop, config.receptive_field) == (320, 400)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "whisper"}, "a function that transcribes"),
        ({"add_adapter": True}, "only False is implemented"),
        ({"conv_bias": "no"}, "conv_bias is 'no'"),
        ({"feat_extract_norm": "batch"}, "not group or layer"),
        ({"num_attention_heads": 5}, "does not divide"),
        ({"num_hidden_layers": 3}, "16 missing"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, settings, words):
    edited = support.edited_model(
        REFERENCE / "base", tmp_path / "m", config=lambda c: c.update(settings)
    )
    with pytest.raises(CodeclabError, match=words):
        Recogniser(edited, mesh=1)


def test_an_unknown_setting_is_named(tmp_path):
    edited = support.edited_model(
        REFERENCE / "base", tmp_path / "m", config=lambda c: c.update(new=1)
    )
    with pytest.warns(CodeclabWarning, match=r"unknown settings.*\(new\)$"):
        Recogniser(edited, mesh=1)


def test_misuse_is_refused(base, tmp_path):
    with pytest.raises(CodeclabError, match="no CTC head"):
        evaluate(support.SPEECH, max, metrics="wer", asr=REFERENCE / "hubert-base")
    with pytest.raises(CodeclabError, match=r"has no config\.json"):
        Recogniser(tmp_path)
    with pytest.raises(CodeclabError, match="list of clips"):
        base.transcribe(WAVE, 16000)
    with pytest.raises(CodeclabError, match="from -3 to 2"):
        base.hidden_states([WAVE], 16000, layer=3)


@pytest.mark.published
def test_the_published_model_matches_transformers():
    try:
        model = Recogniser(mesh=1)
    except HubUnreachableError as error:
        pytest.skip(str(error))
    texts = json.loads((REFERENCE / "published-texts.json").read_text())
    files = [support.SPEECH / name for name in texts]
    assert model.transcribe(files) == list(texts.values())
    expected = np.load(REFERENCE / "published-logits.npz")
    for name, logits in zip(texts, model.logits(files), strict=True):
        np.testing.assert_allclose(logits, expected[name], rtol=0, atol=1e-3)
