import datetime
import json
import pickle
import shutil

import grain
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from codeclab.data import build_dataloader
from codeclab.storage.locations import Location
from tests import support

MANIFESTS, CLEAN = support.FIXTURES / "manifests", support.AUDIO / "clean.wav"


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in (folder / "data").iterdir()}


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "data").iterdir()}


@pytest.mark.parametrize(
    "devices", ["1", *(pytest.param(d, marks=pytest.mark.slow) for d in ("8x1", "4x2", "1x8"))]
)
def test_every_mesh_gives_the_codes_of_encode(tokenize, tiny, sixty, tmp_path, devices):
    result = tokenize(sixty, tmp_path, "--devices", devices, "--shard-rows", 30)
    assert result.status == 3
    assert f"2 rows failed; they are listed in {tmp_path}/failures" in result.err
    corpus = codeclab.open_corpus(tmp_path)
    assert corpus.column("source_row") == [i for i in range(60) if i not in (7, 41)]
    for row in corpus:
        assert row["text"] == f"clip {row['source_row']}"
        support.assert_same_as_alone(tiny, row["audio_codes"], sixty.with_name(row["audio"]))


def test_the_corpus_opens_everywhere(tokenize, cli, tiny, sixty, tmp_path):
    tokenize(sixty, tmp_path / "out", "--shard-rows", 30, "--codebooks", 4)
    corpus = codeclab.open_corpus(shutil.move(tmp_path / "out", tmp_path / "moved"))
    last = corpus[-1]["audio_codes"]
    assert (len(corpus), last.dtype, last.shape[1]) == (58, np.int32, 4)
    assert last.provenance == tiny.provenance
    assert last.num_samples == soundfile.info(sixty.with_name("59.wav")).frames
    assert pq.read_table(tmp_path / "moved" / "data")["audio_codes"][57].as_py() == last.tolist()
    shuffled = grain.MapDataset.source(pickle.loads(pickle.dumps(corpus))).shuffle(seed=0)
    assert sorted(row["text"] for row in shuffled) == sorted(corpus.column("text"))
    with pytest.raises(IndexError):
        corpus[58]

    batch = next(iter(build_dataloader(corpus, batch_size=4, shuffle=False)[0]))
    for row, codes, mask in zip(corpus[:4], batch["audio_codes"], batch["audio_mask"], strict=True):
        np.testing.assert_array_equal(codes[~mask], row["audio_codes"])

    used = len(np.unique(np.concatenate(corpus.column("audio_codes"))[:, 2])) / 128
    described = cli("info", tmp_path / "moved").out
    assert f"codebook 2 {used:.1%} used" in " ".join(described.split())
    assert "line 8: " in described


def test_fields_are_kept_as_typed(tokenize, tmp_path):
    rows = [
        {"audio": str(CLEAN), "n": 1, "mixed": "007", "tags": {"a": [1]}, "num_frames": "theirs"},
        {"audio": str(CLEAN), "n": 2**60, "mixed": 7, "late": True, "audio_codes": [[0]]},
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert tokenize(tmp_path / "a.json", tmp_path / "out", "--shard-rows", 1).status == 0
    corpus = codeclab.open_corpus(tmp_path / "out")
    for name in ("n", "mixed", "tags", "late"):
        assert corpus.column(name) == [row.get(name) for row in rows]
    assert corpus.column("num_frames_in_source") == ["theirs", None]
    assert corpus.column("num_frames") == [15, 15]


def test_parquet_columns_keep_their_types(tokenize, tmp_path):
    audio = [{"bytes": CLEAN.read_bytes(), "path": "a.wav"}]
    kept = {"day": [datetime.date(2020, 1, 2)], "xs": pa.array([[0.5]], pa.list_(pa.float32()))}
    pq.write_table(pa.table({"audio": audio, "sentence": ["Hi"], **kept}), tmp_path / "a.parquet")
    assert tokenize(tmp_path / "a.parquet", tmp_path / "out").status == 0
    assert pq.read_table(tmp_path / "out" / "data").select(list(kept)) == pa.table(kept)
    row = codeclab.open_corpus(tmp_path / "out")[0]
    assert (row["audio"], row["text"], row["num_frames"]) == ("a.wav", "Hi", 15)


def test_segments_equal_their_slices(tokenize, tiny, tmp_path):
    assert tokenize(MANIFESTS / "nemo-segments.jsonl", tmp_path).status == 0
    corpus, slices = (
        codeclab.open_corpus(tmp_path),
        np.split(soundfile.read(CLEAN)[0], [9600, 21600]),
    )
    assert corpus.column("num_frames") == [5, 7, 4]
    for row, wave in zip(corpus, slices, strict=True):
        support.assert_same_as_alone(tiny, row["audio_codes"], wave)


@pytest.mark.slow
def test_long_files_and_one_that_fails_late(tokenize, tiny, speech, tmp_path):
    (source := tmp_path / "in").mkdir()
    wave = np.tile(speech, 2)[: 24000 * 36]
    soundfile.write(source / "a.wav", np.r_[wave, np.nan], 24000, "FLOAT")
    soundfile.write(source / "b.flac", wave, 24000)
    shutil.copy(CLEAN, source / "c.wav")
    assert tokenize(source, tmp_path / "out").status == 3
    corpus = codeclab.open_corpus(tmp_path / "out")
    assert "a.wav: has non-finite samples, starting at 36.000 s" in corpus.failures[0]["cause"]
    for row, name in zip(corpus, ("b.flac", "c.wav"), strict=True):
        support.assert_same_as_alone(tiny, row["audio_codes"], source / name)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("bad-missing-file.jsonl", ["../audio/absent.wav", "does not exist", f"in {MANIFESTS}"]),
        ("bad-broken-line.jsonl", ["invalid JSON"]),
    ],
)
def test_a_bad_row_is_listed_and_the_rest_go_on(tokenize, tmp_path, name, words):
    result = tokenize(MANIFESTS / name, tmp_path)
    [failure] = read_lines(tmp_path / "failures" / "part-000000.jsonl")
    assert (result.status, failure["line"]) == (3, 2)
    for word in (f"{name}, line 2", *words):
        assert word in failure["cause"]
        assert word in result.err
    assert codeclab.open_corpus(tmp_path).column("text") == [
        "A plain first line.",
        "Café, naïve, 语音.",
    ]


def test_a_repeated_id_stops_everything(tokenize, tmp_path):
    result = tokenize(MANIFESTS / "bad-duplicate-id.jsonl", tmp_path / "out")
    result.assert_refused("'utt1'", "line 1 and line 3")
    assert not (tmp_path / "out").exists()


def test_a_retry_rewrites_only_the_shards_that_were_mended(tokenize, sixty, tmp_path):
    source = shutil.copytree(sixty.parent, tmp_path / "in") / sixty.name
    out = tmp_path / "out"
    tokenize(source, out, "--shard-rows", 20)
    before = stamps(out)
    assert tokenize(source, out).status == 3
    assert stamps(out) == before

    shutil.copy(CLEAN, source.with_name("7.wav"))
    assert tokenize(source, out).status == 3
    assert [name for name, at in stamps(out).items() if at != before[name]] == [
        "part-000000.parquet"
    ]
    shutil.copy(CLEAN, source.with_name("99.wav"))
    source.write_text(source.read_text().replace("41.wav", "99.wav"))  # a failed row may change
    assert tokenize(source, out).status == 0
    assert stamps(out)["part-000001.parquet"] == before["part-000001.parquet"]
    assert not list((out / "failures").iterdir())
    tokenize(source, tmp_path / "fresh", "--shard-rows", 20)
    assert shard_bytes(out) == shard_bytes(tmp_path / "fresh")


def test_another_run_in_the_same_folder_is_refused(tokenize, sixty, tmp_path):
    source = shutil.copytree(sixty.parent, tmp_path / "in") / sixty.name
    out, text = tmp_path / "out", source.read_text()
    tokenize(source, out, "--shard-rows", 30)
    before = shard_bytes(out)
    for options, difference in [
        (("--model", support.stand_in("qwen-tiny", salt="b")), "weights"),
        (("--window", 250), "window 8000 against 250"),
        (("--codebooks", 2), "num_codebooks 6 against 2"),
        (("--shard-rows", 5), "shard_rows 30 against 5"),
    ]:
        tokenize(source, out, *options).assert_refused(difference)
    for changed, difference in [
        (text.replace("clip 50", "clip L"), "changed within rows 31 to 60"),
        (text + '{"audio": "0.wav"}', "rows 60 against 61"),
        (text.replace('"clip 3"', '"clip 3", "x": 1'), "columns: x (int64)"),
    ]:
        source.write_text(changed)
        tokenize(source, out).assert_refused(difference)
    source.write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-16"))  # the same rows
    assert "wrote 0 of 2 shards" in tokenize(source, out).out
    assert shard_bytes(out) == before


def test_an_unfinished_or_damaged_corpus_says_so(tokenize, sixty, tmp_path):
    assert "1 of other parts" in tokenize(sixty, tmp_path, "--shard-rows", 30, "--part", "1/2").out
    with pytest.raises(CodeclabError, match=r"unfinished, with 1 of 2 shards.*unfinished=True"):
        codeclab.open_corpus(tmp_path)
    assert codeclab.open_corpus(tmp_path, unfinished=True)[0]["source_row"] == 30
    (shard := tmp_path / "data" / "part-000001.parquet").write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(CodeclabError, match=r"part-000001.parquet: the shard is damaged"):
        codeclab.open_corpus(tmp_path)
    (tmp_path / "corpus.json").unlink()
    tokenize(sixty, tmp_path).assert_refused("belongs to no corpus")


def test_a_dry_run(tokenize, sixty, tmp_path):
    result = tokenize(sixty, tmp_path / "out", "--dry-run")
    assert result.status == 3
    assert "60, of which 2 are bad" in result.out
    assert "about 0.007" in tokenize(support.SPEECH, tmp_path / "out", "--dry-run").out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", [list, iter])
def test_no_folder_is_listed_for_each_shard(tiny, tmp_path, monkeypatch, kind):
    """That would cost the square of the number of shards."""
    listed, names = [], Location.names
    monkeypatch.setattr(Location, "names", lambda self: listed.append(self) or names(self))

    def listings(shards):
        listed.clear()
        rows = [{"audio": support.AUDIO / "edge-one-sample.wav"}] * shards
        codeclab.tokenize(kind(rows), tmp_path / str(shards), tiny, shard_rows=1)
        return len(listed)

    assert listings(12) == listings(3)
