"""What version 1 of each format stored. These files are never written again: add new ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import codeclab
from codeclab import evaluation, training
from codeclab.data import build_dataloader, packed_loader
from codeclab.models.lewm import files
from tests import support

STORED = Path(__file__).with_name("v1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
CLIP = support.AUDIO / EXPECTED["clip"]


@pytest.mark.parametrize("suffix", ["npz", "npy", "rvq"])
def test_codes(suffix):
    codes = codeclab.Codes.load(STORED / f"codes.{suffix}", num_codebooks=2)
    assert codes.tolist() == EXPECTED["codes"]
    if suffix == "npz":
        assert (codes.provenance.weights, codes.num_samples) == (EXPECTED["weights"], 19200)


def test_a_trained_model():
    tok = codeclab.load(STORED / "model", mesh=1)
    assert tok.provenance.weights == EXPECTED["weights"]
    support.assert_same_as_alone(tok, np.int32(EXPECTED["codes"]), CLIP)
    wave = tok.decode(codeclab.Codes.load(STORED / "codes.npz"))
    np.testing.assert_allclose(wave[::1000], EXPECTED["wave"], atol=1e-5)


def test_a_corpus_with_its_latents_and_a_loaders_state():
    corpus = codeclab.open_corpus(STORED / "corpus")
    assert [row["text"] for row in corpus] == ["one", "två", "three"]
    assert (corpus[0]["audio_codes"].tolist(), corpus.failures[0]["line"]) == (EXPECTED["codes"], 3)
    loader, dataset = build_dataloader(STORED / "corpus", 1)
    assert dataset[0]["latent"].sum() == pytest.approx(EXPECTED["latent_sum"])
    loader.set_state(json.loads((STORED / "loader.json").read_text()))
    texts = [bytes(batch["text_tokens"][0].tolist()).decode() for batch in loader]
    assert texts == EXPECTED["rest_of_epoch"]


def test_a_packed_loaders_state():
    stored = json.loads(STORED.with_name("packed-loader-v1.json").read_text())
    loader = packed_loader(range(400), lambda n: {"n": np.full(1 + n % 7, n)}, 2, 8)
    loader.set_state(stored["state"])
    assert [batch["n"].tolist() for batch in loader][:3] == stored["next"]


def test_a_stopped_run_is_reported_and_resumes(tmp_path):
    assert list(training.history(STORED / "run")["step"]) == [3, 6]
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    resumed = training.run(support.ROOT / "tests/training/toy.py", out=folder)
    assert resumed.metrics[:2] == training.Run(STORED / "run").metrics
    np.testing.assert_allclose(resumed.result["slope"], EXPECTED["slope"], atol=1e-4)


def test_a_predictor():
    model, codec = files.load(STORED)
    assert (model.cfg.width, codec["provenance"]["weights"]) == (4, EXPECTED["weights"])
    latents = model.to_latents(np.ones((1, 1, 4), np.float32))
    np.testing.assert_allclose(latents[0, 0], EXPECTED["readout"], atol=1e-5)


def test_an_evaluation():
    [row] = evaluation.Report.load(STORED / "evaluation.json").summary()
    assert row.items() >= EXPECTED["summary"].items()


@pytest.mark.parametrize(
    ("file", "opener"),
    [
        ("corpus/corpus.json", codeclab.open_corpus),
        ("run/run.json", training.Run),
        ("model/config.json", codeclab.load),
    ],
)
def test_a_later_version_asks_for_an_upgrade(tmp_path, file, opener):
    path = shutil.copytree((STORED / file).parent, tmp_path / "copy") / Path(file).name
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(codeclab.CodeclabError, match="upgrade codeclab"):
        opener(path.parent)
