"""Corpora that versions 1 and 2 stored open, resume and update. The samples are never rewritten.

All were made from `v1-corpora/sources` with the model in `v1/model`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import codeclab
from codeclab import CodeclabError, CodeclabWarning
from codeclab.data import TTSDataset
from tests import support
from tests.corpus.making import contents, plain

HERE = Path(__file__).parent
SOURCES = {
    "v1-corpora/manifest": "rows.jsonl",
    "v1-corpora/folder": "clips",
    "v1-corpora/tar": "shard.tar.gz",
    "v1-corpora/parquet": "shard.parquet",
    "v1-corpora/stopped": "clips",
    "v1-corpora/segments": "segments.jsonl",
    "v1-corpora/times": "times.csv",
    "v2/corpus": "rows.jsonl",
    "v2/updating": "spans.jsonl",  # one of two hosts has done its part of an update
}
MANIFESTS = "v1-corpora/manifest", "v2/corpus"
NEW_COLUMNS = "latent_path", "audio_peak", "audio_level_db", "audio_clipped"
WORDS = ["zero", "one", "två", "three", "four"]


@pytest.fixture(scope="module")
def tok():
    return codeclab.load(HERE / "v1" / "model", mesh=1)


class Copy:
    """A stored corpus and the sources, where a test may change them."""

    def __init__(self, tok, name, folder):
        self.sources = shutil.copytree(HERE / "v1-corpora" / "sources", folder / "sources")
        self.source = self.sources / SOURCES[name]
        self.out = shutil.copytree(HERE / name, folder / "out")
        self._options = {"model": tok, "latents": name in MANIFESTS, "on_failure": lambda _: None}
        self._options["trust_version_1"] = name.startswith("v1")

    def run(self, **options):
        return codeclab.tokenize(self.source, self.out, **self._options | options)


@pytest.fixture
def copy(tok, tmp_path):
    return lambda name: Copy(tok, name, tmp_path)


def test_version_2_holds_what_version_1_did(copy):
    expected = plain(codeclab.open_corpus(HERE / "v1-corpora" / "manifest"), leaving_out=())
    assert [row["text"] for row in expected] == WORDS
    corpus = codeclab.open_corpus(copy("v2/corpus").out)
    assert (plain(corpus, leaving_out=()), corpus.failures[0]["line"]) == (expected, 4)
    assert plain(corpus[:], leaving_out=()) == expected


@pytest.mark.parametrize("name", [*list(SOURCES)[:4], "v2/corpus"])
def test_a_finished_corpus_migrates_with_no_encoding(copy, name):
    stored = copy(name)
    expected = plain(codeclab.open_corpus(stored.out))
    migrated = stored.run()
    assert (migrated.summary.encoded, migrated.summary.removed) == (0, 0)
    assert plain(migrated, NEW_COLUMNS) == expected
    assert all(0 < peak < 1 for peak in migrated.column("audio_peak"))
    assert json.loads((stored.out / "corpus.json").read_text())["format_version"] == 4
    assert stored.run(trust_version_1=False).summary.written == 0


def test_version_1_is_added_to_only_if_the_user_vouches_for_it(copy):
    stored = copy("v1-corpora/folder")
    before = contents(stored.out)
    with pytest.raises(CodeclabError, match="--trust-version-1"):
        stored.run(update=True, trust_version_1=False)
    assert contents(stored.out) == before


def test_the_split_that_users_trained_on_outlives_an_update(copy):
    def held_out(corpus):
        view = corpus.filter(lambda row: row["text"] != "new" and int(row["text"][4:]) % 3)
        splits = {"whole": corpus.split(5), "view": view.split(0.3, seed=1)}
        return {name: second.column("text") for name, (_, second) in splits.items()}

    expected, stored = json.loads((HERE / "v2" / "splits.json").read_text()), copy("v2/updating")
    assert held_out(codeclab.open_corpus(stored.out)) == expected
    updated = stored.run(update=True)
    assert (updated[0]["text"], updated.summary.encoded) == ("new", 0)
    assert held_out(updated)["view"] == expected["view"]
    assert set(held_out(updated)["whole"]) <= {*expected["whole"], "new"}


def test_a_view_of_version_2_finds_its_audio(copy, tok, tmp_path, monkeypatch):
    stored = copy("v2/updating")
    monkeypatch.chdir(stored.sources)
    view = codeclab.open_corpus(stored.out).select([7, 2])
    again = codeclab.tokenize(view, tmp_path / "again", tok)
    assert plain(again, [*NEW_COLUMNS, "source_row"]) == plain(view, ["source_row"])


def test_a_stopped_corpus_resumes_from_its_saved_row(copy):
    resumed = copy("v1-corpora/stopped").run()
    assert resumed.summary.encoded == 1
    assert plain(resumed, NEW_COLUMNS) == plain(
        codeclab.open_corpus(HERE / "v1-corpora" / "folder")
    )


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize("mended_in", ["the file", "the manifest"])
def test_a_failed_row_is_mended(copy, name, mended_in):
    stored = copy(name)
    if mended_in == "the file":
        shutil.copy(support.AUDIO / "rate-16k.wav", stored.sources / "bad.flac")
    else:
        shutil.copy(support.AUDIO / "rate-16k.wav", stored.sources / "good.wav")
        stored.source.write_bytes(stored.source.read_bytes().replace(b"bad.flac", b"good.wav"))
    (stored.sources / "clips" / "4.flac").unlink()
    with pytest.warns(CodeclabWarning, match="their codes are kept"):
        mended = stored.run(update=name.startswith("v1"))
    assert (len(mended), mended.summary.encoded, mended.failures) == (6, 1, [])
    assert len(pq.read_table(stored.out / "data")) == len(list(TTSDataset(stored.out))) == 6


@pytest.mark.parametrize("name", MANIFESTS)
def test_an_update_keeps_codes_and_latents(copy, name):
    stored = copy(name)
    before = plain(codeclab.open_corpus(stored.out))
    latents = [item["latent"] for item in TTSDataset(stored.out)]
    rows = [json.loads(line) for line in stored.source.read_bytes().splitlines()]
    rows = [{"audio": "long.mp3", "text": "new"}, rows[5], rows[0] | {"text": "nought"}]
    stored.source.write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(CodeclabError, match="pass --update"):
        stored.run()

    updated = stored.run(update=True)
    assert (updated.column("text"), updated.summary.encoded) == (["new", "four", "nought"], 1)
    for now, then in ((1, 4), (2, 0)):
        assert updated[now]["audio_codes"].tolist() == before[then]["audio_codes"]
        np.testing.assert_array_equal(TTSDataset(stored.out)[now]["latent"], latents[then])

    shutil.copy(stored.sources / "clips" / "1.flac", stored.sources / "clips" / "0.flac")
    with pytest.raises(CodeclabError, match="has other audio now"):  # it has a record by now
        stored.run()


def test_version_1_refuses_a_shard_of_another_corpus(copy):
    stored = copy("v1-corpora/folder")
    shutil.copy(
        stored.out / "data" / "part-000000.parquet", stored.out / "data/part-000001.parquet"
    )
    with pytest.raises(CodeclabError, match="belongs to another corpus"):
        codeclab.open_corpus(stored.out)


def test_a_source_that_version_1_misread_is_warned_of(copy, tok, tmp_path):
    stored = copy("v1-corpora/segments")
    with pytest.warns(CodeclabWarning, match="wrong place.*into a new folder"):
        assert len(codeclab.open_corpus(stored.out)) == 2
    codeclab.tokenize(stored.source, tmp_path / "new", tok)
    assert len(codeclab.open_corpus(tmp_path / "new")) == 2


def test_ignored_times_are_warned_of_and_an_update_cuts_them(copy):
    stored = copy("v1-corpora/times")
    with pytest.warns(CodeclabWarning, match="whole recording"):
        assert codeclab.open_corpus(stored.out).column("num_samples") == [24000, 24000]
    assert stored.run(update=True).column("num_samples") == [4000, 8000]
