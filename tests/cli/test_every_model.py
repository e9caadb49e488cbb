"""Every command that takes a model works on each, or says in a line why it does not apply."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.cli import COMMANDS
from codeclab.weights import checkpoint
from tests import support

CLIP = support.AUDIO / "clean.wav"


@pytest.mark.slow
@pytest.mark.parametrize("name", support.MODELS)
@pytest.mark.quick_compiles
def test_every_command(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.local_devices", lambda **_: jax.devices()[:1])
    folder = support.small_model(name)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"audio": str(CLIP), "text": "Hello."}))
    jsonl = "--input_jsonl", "rows.jsonl", "--output_jsonl", "out.jsonl", "--any-references"
    commands = {
        "encode": (CLIP, "-o", "a.npz", "--model", folder),
        "decode": ("a.npz", "-o", "a.wav", "--model", folder),
        "tokenize": ("rows.jsonl", "-o", "corpus", "--latents", "--model", folder),
        "prepare-data": (*jsonl, "--tokenizer_model_path", folder),
        "evaluate": ("rows.jsonl", "--metrics", "si_sdr", "--model", folder),
        "export": ("corpus", "-o", "hub"),
        "import": ("hub", "-o", "imported"),
        "info": (folder,),
        "verify": (folder,),
        "convert": (folder, "copy"),
    }
    assert commands.keys() == COMMANDS.keys() - {"run", "sweep", "report", "segment"}
    for command, words in commands.items():
        result = cli(command, *words)
        if command == "verify" and name not in ("qwen", "mimi", "nano"):
            result.assert_refused("the check is for Qwen's kind of quantizer")
        elif command in ("decode", "evaluate") and name == "s3":
            result.assert_refused("s3", ": has no decoder")
        else:
            assert result.status == 0, (command, result.err)
    assert name == "s3" or soundfile.info("a.wav").duration == 1.2
    assert codeclab.load("copy").provenance == codeclab.Codes.load("a.npz").provenance


def test_nano_is_verified(cli):
    result = cli("verify", "nano")
    assert (result.status, result.out.count("mismatches=0")) == (0, 2)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_decode_takes_each_files_model_from_the_file(cli, tiny, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_from_hub", lambda _: checkpoint.open_checkpoint(tiny_folder))
    nano = codeclab.load("nano", mesh=1)
    nano.encode(CLIP).save(tmp_path / "nano.npz")
    tiny.encode(CLIP)[:4].save(tmp_path / "qwen.npz")
    np.save(tmp_path / "plain.npy", np.zeros((4, 6), int))
    tuned = dataclasses.replace(nano.provenance, weights="abc123")
    codeclab.Codes(np.zeros((4, 2), int), tuned).save(tmp_path / "tuned.npz")
    result = cli("decode", tmp_path, "--devices", 1)
    assert result.status == 3
    assert "tuned.npz: was made by a nano model whose weights have the digest abc123" in result.err
    rates = {path.name[:4]: soundfile.info(path).samplerate for path in tmp_path.glob("*.wav")}
    assert rates == {"nano": 16000, "qwen": 24000}
    assert "plain.npy: does not record what made it; give that model with --model" in result.err


def test_decode_is_told_a_layout(cli, tiny_folder, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((6, 4), int))
    options = "--model", tiny_folder, "--devices", 1, "--layout", "codebooks_first"
    assert cli("decode", tmp_path / "a.npy", *options).status == 0
    assert soundfile.info(tmp_path / "a.npy.wav").frames == 4 * 1920
