"""The same weights under another config make other codes."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError, Codes, models
from tests import support
from tests.compatibility import test_own_model as own


def edited(name, folder, **fields):
    def change(config):
        config.get("encoder_config", config).update(fields)

    model = support.edited_model(support.small_model(name), folder, config=change)
    return codeclab.load(model, mesh=1)


def codes_of(tok):
    return Codes(np.zeros((2, 2), int), tok.provenance)


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("nano", "attention_heads", 1), ("qwen", "rope_theta", 500.0), ("mimi", "norm_eps", 1e-3)],
)
def test_codes_of_another_config_are_not_joined(tmp_path, name, field, value):
    first = codeclab.load(support.small_model(name), mesh=1)
    second = edited(name, tmp_path / "m", **{field: value})
    codes_of(second).save(tmp_path / "a.npz")
    assert first.provenance != second.provenance
    for codes in (Codes.load(tmp_path / "a.npz"), pickle.loads(pickle.dumps(codes_of(second)))):
        with pytest.raises(CodeclabError, match=f"{field} .* against {value}"):
            np.concatenate([codes_of(first), codes])


def test_a_corpus_is_not_resumed_under_another_config(tmp_path):
    rows = [{"audio": str(support.AUDIO / "clean.wav"), "text": "a"}]
    codeclab.tokenize(rows, tmp_path / "out", edited("nano", tmp_path / "first"))
    with pytest.raises(CodeclabError, match="attention_heads 2 against 1"):
        codeclab.tokenize(rows, tmp_path / "out", edited("nano", tmp_path / "m", attention_heads=1))


def test_a_field_that_changes_no_code_does_not_count(tiny, tmp_path):
    assert edited("qwen", tmp_path / "m", layer_scale_initial_scale=1).provenance == tiny.provenance


def test_ones_own_config_may_gain_a_field_but_not_change_a_default():
    def provenance(*fields):
        config = dataclasses.make_dataclass("Mine", fields, bases=(own.Config,), frozen=True)
        models.register("mine", config, Encoder, own.Decoder)
        return codeclab.Tokenizer.from_modules(*models.build(config()), mesh=1).provenance

    class Encoder(own.Encoder):
        pass

    first = provenance(("gain", float, 1.0))
    assert first.differences(provenance(("gain", float, 2.0))) == ["gain 1.0 against 2.0"]
    assert first == provenance(("gain", float, 1.0), ("dtype", type, np.float32))


def test_codes_that_record_no_config_match(tiny):
    older = dataclasses.replace(tiny.provenance, config=None)
    assert "config" not in older.to_json()
    assert len({older, tiny.provenance}) == 1


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize(
    ("name", "target"), [("qwen", "m"), ("qwen", "m.gguf"), ("mimi", "m"), ("nano", "m")]
)
def test_a_saved_tokenizer_keeps_its_window(cli, tmp_path, name, target):
    tok = codeclab.load(support.small_model(name), window=9, mesh=1)
    tok.save(tmp_path / target)
    assert cli("convert", tmp_path / target, tmp_path / "converted").status == 0
    saved = codeclab.load(tmp_path / "converted", mesh=1)
    assert (saved.provenance.window, saved.provenance) == (9, tok.provenance)
    assert saved.decoder.decoding.past == tok.decoder.decoding.past
    assert codeclab.load(tmp_path / target, window=5, mesh=1).provenance.window == 5


def test_it_follows_another_encoders_precision_and_numpy_weights_changed_in_place(tiny_folder):
    tok = codeclab.load(tiny_folder, mesh=1)
    rounded = codeclab.load(tiny_folder, mesh=1, precision="bfloat16")
    tok.model = jax.tree.map(np.array, rounded.model)
    assert tok.provenance == rounded.provenance
    jax.tree.leaves(tok.model)[0][...] += 1
    assert tok.provenance.weights != rounded.provenance.weights
