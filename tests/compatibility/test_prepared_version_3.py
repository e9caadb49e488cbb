"""Corpora of version 3 that were cut, levelled or transformed, and that hold lists as JSON."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from tests.compatibility.prepared import OPTIONS, codec, halve
from tests.corpus.making import contents, plain

SAMPLES = Path(__file__).parent / "v3-prepared"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "v3"))


def run(name, out=None, **options):
    options = {"shard_rows": 2, "progress": False} | OPTIONS[name] | options
    return codeclab.tokenize("rows.jsonl", out or name, codec(), **options)


def held_out(corpus):
    return [[row["source_row"], row.get("piece_offset")] for row in corpus.split(0.4, seed=2)[1]]


@pytest.mark.parametrize("name", OPTIONS)
def test_it_opens_whole_with_its_digest_and_its_split(name):
    corpus, expected = codeclab.open_corpus(name), EXPECTED[name]
    assert plain(corpus, ["audio_codes"]) == plain(corpus[:], ["audio_codes"]) == expected["rows"]
    assert (corpus.digest, held_out(corpus)) == (expected["digest"], expected["held_out"])


def test_json_text_is_exported_as_lists_and_records():
    table = pq.read_table(codeclab.export(codeclab.open_corpus("plain"), "hub") / "data")
    assert table["tags"].to_pylist() == [[], ["a"], ["a", "b"], ["a", "b"]]
    assert table["meta"].to_pylist() == [{"age": age} for age in range(4)]


@pytest.mark.parametrize("name", ["plain", "levelled"])
def test_a_rerun_writes_no_shard_and_a_resume_adds_one(name):
    before = contents(Path(name, "data"))
    assert run(name).summary.written == 0
    assert contents(Path(name, "data")) == before
    Path(name, "data", "part-000001.parquet").unlink()
    resumed = run(name)
    assert (resumed.summary.encoded, plain(resumed, ["audio_codes"])) == (2, EXPECTED[name]["rows"])
    assert json.loads(Path(name, "corpus.json").read_text())["format_version"] == 4


@pytest.mark.parametrize("name", ["plain", "levelled"])
def test_an_update_gives_a_fresh_runs_rows_with_no_encoding_and_the_old_split(name):
    updated, fresh = run(name, update=True), run(name, "fresh")
    assert (updated.summary.encoded, plain(updated)) == (0, plain(fresh))
    assert updated.schema() == fresh.schema()
    assert held_out(updated) == EXPECTED[name]["held_out"]


@pytest.mark.parametrize(("name", "cause"), [("cut", "earlier rules"), ("transformed", "no hash")])
def test_what_cannot_be_shown_to_be_the_same_is_refused_until_it_is_updated(name, cause):
    before = contents(Path(name, "data"))
    with pytest.raises(CodeclabError, match=f"{cause}.*--update"):
        run(name)
    assert contents(Path(name, "data")) == before
    assert plain(run(name, update=True)) == plain(run(name, "fresh"))
    assert run(name).summary.written == 0


def test_a_transform_that_is_vouched_for_is_not_run():
    def never(audio, row):
        raise AssertionError

    vouched = run("transformed", transform=never, transform_version="v1")
    assert plain(vouched, ["audio_codes"]) == EXPECTED["transformed"]["rows"]
    with pytest.raises(CodeclabError, match="transform_version='v1'"):
        run("transformed", transform=halve, transform_version="v2")


@pytest.mark.parametrize("name", ["plain", "levelled", "cut"])
def test_its_rows_lead_back_to_the_audio_that_was_encoded_and_to_no_other(name):
    corpus, options = codeclab.open_corpus(name), {"audio_root": ".", "progress": False}
    again = codeclab.tokenize(corpus, "again", codec(), **options)
    for ours, theirs in zip(again, corpus, strict=True):
        # A piece of version 3 was resampled with its whole recording, which rounds differently.
        assert np.abs(np.asarray(ours["audio_codes"] - theirs["audio_codes"])).max() <= (
            name == "cut"
        )
    assert again.split(0.4, seed=2)[1].column("id") == corpus.split(0.4, seed=2)[1].column("id")

    samples, rate = soundfile.read("0.flac")
    soundfile.write("0.flac", -samples, rate)
    changed = codeclab.tokenize(corpus, "changed", codec(), on_failure=lambda _: None, **options)
    assert "r0" not in changed.column("id")
    assert "0.flac: is not the audio that was encoded" in changed.failures[0]["cause"]


def test_its_pieces_get_their_own_times_and_ids_when_they_are_cut_again():
    options = {"audio_root": ".", "max_seconds": 1, "progress": False}
    again = codeclab.tokenize(codeclab.open_corpus("cut"), "again", codec(), **options)
    assert len(set(again.column("id"))) == len(again)
    assert again.column("offset") == pytest.approx(again.column("piece_offset"))
