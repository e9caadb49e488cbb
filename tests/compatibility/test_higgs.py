"""What release 3e6af8e made with Higgs, which it ran through transformers, on `higgs-tiny`.

`corpus` has the rows of `rows.jsonl` in shards of one, and `stopped` only its first part of three.
`provenances.json` is what that release recorded for each of `VARIANTS`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import codeclab
from tests import support

STORED = Path(__file__).with_name("higgs-3e6af8e")
CLIPS = "clean.wav", "rate-16k.wav", "rate-44k1-stereo.wav", "rate-8k-mulaw.wav"


def _as_older_torch_saved_it(tensors):
    conv = "semantic_model.encoder.pos_conv_embed.conv"
    for i, name in enumerate(("weight_g", "weight_v")):
        tensors[f"{conv}.{name}"] = tensors.pop(f"{conv}.parametrizations.weight.original{i}")


def _with_mask_vector(tensors):
    tensors["semantic_model.masked_spec_embed"] = np.ones(16, np.float32)


def _with_masking(config):
    config["semantic_model_config"]["mask_time_prob"] = 0.05


def _with_other_bookkeeping(config):
    config |= {"return_dict": True, "dtype": "float32", "initializer_range": 0.01}


VARIANTS = {
    "as it is": (None, None),
    "old names": (_as_older_torch_saved_it, _with_other_bookkeeping),
    "unused mask vector": (_with_mask_vector, None),
    "mask vector": (_with_mask_vector, _with_masking),
}


@pytest.fixture(scope="module")
def higgs():
    return codeclab.load(support.stand_in("higgs-tiny"), mesh=1)


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    for name in CLIPS:
        shutil.copy(support.AUDIO / name, name)


def codes_of(corpus):
    return [row["audio_codes"].tolist() for row in corpus]


@pytest.mark.parametrize(
    "variant", ["as it is", *(pytest.param(x, marks=pytest.mark.slow) for x in list(VARIANTS)[1:])]
)
def test_a_checkpoint_has_the_very_record_that_it_had(variant):
    """To the letter, since shards are known by a hash of it."""
    folder = support.edited_model(support.stand_in("higgs-tiny"), Path("m"), *VARIANTS[variant])
    recorded = json.loads(Path("provenances.json").read_text())[variant]
    assert codeclab.load(folder, mesh=1).provenance.to_json() == recorded


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("is_copy", [False, True])
def test_a_corpus_resumes_updates_and_joins(higgs, is_copy):
    if is_copy:
        higgs.save("model")
        higgs = codeclab.load("model", mesh=1)
    stored = codes_of(codeclab.open_corpus("corpus"))
    assert codeclab.tokenize("rows.jsonl", "corpus", higgs).summary.encoded == 0
    resumed = codeclab.tokenize("rows.jsonl", "stopped", higgs)
    assert (resumed.summary.encoded, codes_of(resumed)) == (2, stored)

    with open("rows.jsonl", "a") as rows:
        print(json.dumps({"audio": CLIPS[-1], "text": "New."}), file=rows)
    updated = codeclab.tokenize("rows.jsonl", "corpus", higgs, update=True)
    fresh = codeclab.tokenize("rows.jsonl", "fresh", higgs)
    assert (updated.summary.encoded, codes_of(updated)) == (1, codes_of(fresh))
    assert codes_of(codeclab.open_corpus(STORED / "corpus") + fresh) == stored + codes_of(fresh)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_its_codes_decode_to_its_audio(higgs, cli, monkeypatch):
    fetch = support.hub_of("eustlb/higgs-audio-v2-tokenizer", support.stand_in("higgs-tiny"))
    monkeypatch.setattr("codeclab.storage.hub.fetch", fetch)
    audio = np.load("decoded.npy")
    wave = higgs.decode(codeclab.open_corpus("corpus")[0]["audio_codes"])
    np.testing.assert_allclose(wave[::7], audio, atol=2e-5)
    assert cli("decode", "clean.npz", "-o", "a.wav", "--devices", 1).status == 0
    np.testing.assert_allclose(soundfile.read("a.wav")[0][::7], audio.clip(-1, 1), atol=1e-4)
