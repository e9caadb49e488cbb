"""Corpora of version 4, made from the source in `v3-prepared`."""

import json
import shutil
from pathlib import Path

import pytest

import codeclab
from tests.compatibility.prepared import codec
from tests.compatibility.test_prepared_version_3 import SAMPLES as SOURCE
from tests.compatibility.test_prepared_version_3 import held_out, run
from tests.corpus.making import plain

SAMPLES = Path(__file__).parent / "v4-prepared"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "v4"))
    for file in [*SOURCE.glob("*.flac"), SOURCE / "rows.jsonl"]:
        shutil.copy(file, ".")


@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_whole_and_reruns_with_no_work(name):
    corpus, expected = codeclab.open_corpus(name), EXPECTED[name]
    assert plain(corpus) == plain(corpus[:]) == expected["rows"]
    assert (corpus.digest, held_out(corpus)) == (expected["digest"], expected["held_out"])
    assert run(name).summary.written == 0


def test_pieces_lead_back_to_the_samples_that_were_encoded():
    again = codeclab.tokenize("cut", "again", codec(), audio_root=".", progress=False)
    codes = [row["audio_codes"] for row in EXPECTED["cut"]["rows"]]
    assert [row["audio_codes"].tolist() for row in again] == codes
