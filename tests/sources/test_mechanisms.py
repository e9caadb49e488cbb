"""The general mechanisms by which layouts that have no reader of their own come out right."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codeclab import CodeclabError
from tests.sources.making import TALK, WAV_A, WAV_B, A, B, assert_rows, opened, tar, write

BOTH = [("one", A), ("two", B)]
CLIPS = {"a.wav": WAV_A, "b.wav": WAV_B}
EMBEDDED = {"audio": [{"bytes": WAV_A, "path": "a.wav"}, {"bytes": WAV_B, "path": None}]}


def table_file(columns, kind="parquet"):
    table, file = pa.table({**columns, "text": ["one", "two"]}), io.BytesIO()
    if kind == "parquet":
        pq.write_table(table, file)
    else:
        with getattr(pa.ipc, kind)(file, table.schema) as writer:
            writer.write_table(table, 1)
    return file.getvalue()


@pytest.mark.parametrize("packing", ["folder", "tar", "tar.gz"])
@pytest.mark.parametrize(
    "files",
    [
        {"c/a.wav": WAV_A, "c/a.normalized.txt": b"one", "c/b.wav": WAV_B, "c/b.lab": b"two"},
        {"1/a.wav": WAV_A, "1/b.wav": WAV_B, "1/1.trans.txt": b"a one\nb two", "README.TXT": b"x"},
        {
            "j/metadata.csv": b"a|one|one\nb|two|two",
            "j/wavs/a.wav": WAV_A,
            "j/wavs/b.wav": WAV_B,
        },
        CLIPS | {"metadata.tsv": b"path\tsentence\na.wav\tone\nb.wav\ttwo"},
        CLIPS | {"metadata.parquet": table_file({"file_name": list(CLIPS)})},
    ],
    ids=range(5),
)
def test_an_archive_reads_as_its_folder(tmp_path, files, packing):
    is_folder = packing == "folder"
    source = write(tmp_path, files) if is_folder else tar(tmp_path / f"s.{packing}", files.items())
    assert_rows(source, BOTH)


def test_an_archive_that_lacks_a_listed_clip_or_has_an_unread_manifest(tmp_path):
    listed = [("metadata.csv", b"audio,text\na.wav,one\nb.wav,two"), ("a.wav", WAV_A)]
    rows = opened(tar(tmp_path / "s.tar", listed))[1]
    assert [row.fault and row.fault[:15] for row in rows] == [None, "b.wav is listed"]
    with pytest.raises(CodeclabError, match=r"unread table, such as validated\.tsv"):
        opened(tar(tmp_path / "s.tar", [("validated.tsv", b"x"), ("a.wav", WAV_A)]))


@pytest.mark.parametrize("kind", ["new_stream", "new_file"])
def test_arrow_as_datasets_saves_it(tmp_path, kind):
    files = {"data-00000-of-00001.arrow": table_file(EMBEDDED, kind), "state.json": "{}"}
    assert_rows(write(tmp_path, files | {"dataset_info.json": "{}"}), BOTH)


def test_files_are_known_by_their_content(tmp_path):
    lines = [{"audio": "a.wav", "text": "one"}, {"audio": "b.wav", "text": "two"}]
    beside_a_path = {"wav": ["/gone/a.wav", "/gone/b.wav"], "audio_data": [WAV_A, WAV_B]}
    files = {"parquet.tar": table_file(beside_a_path), "json.list": lines}
    members = zip(("a.wav", "a.txt", "b.wav", "b.txt"), (WAV_A, b"one", WAV_B, b"two"), strict=True)
    tar(write(tmp_path, CLIPS | files) / "tar.bin", members)
    write(tmp_path, {"shards.list": "parquet.tar\n"})
    for name in (*files, "tar.bin", "shards.list"):
        assert_rows(tmp_path / name, BOTH)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_keyed_by_id(tmp_path, indent):
    rows = {"u0": {"wav": "{data_root}/a.wav", "words": "one"}}
    rows["u1"] = {"wav": "{data_root}/b.wav", "words": "two"}
    write(tmp_path, CLIPS | {"train.json": json.dumps(rows, indent=indent)})
    assert [row["id"] for row in assert_rows(tmp_path / "train.json", BOTH)] == ["u0", "u1"]


@pytest.mark.parametrize("names", [("test-0", "train-0"), ("test/0", "train/0")])
def test_shards_of_several_splits_say_which(tmp_path, names):
    write(tmp_path, {f"{name}.parquet": table_file(EMBEDDED) for name in names})
    splits = [row["split"] for row in assert_rows(tmp_path, BOTH * 2)]
    assert splits == ["test", "test", "train", "train"]
    assert "split" not in assert_rows(tmp_path / f"{names[0]}.parquet", BOTH)[0]


@pytest.mark.parametrize("name", ["", "cuts.000000.jsonl.gz", "recording.000000.tar"])
def test_lhotses_shar(tmp_path, name):
    def cut(key, text, seconds):
        recording = {"id": key, "sources": [{"type": "shar", "channels": [0], "source": ""}]}
        times = {"id": key, "start": 0, "duration": seconds}
        return times | {"supervisions": [times | {"text": text}], "recording": recording}

    cuts = [cut("a", "one", 0.5), cut("b", "two", 0.6)]
    about = json.dumps(cuts[0]["recording"]).encode()
    tar(tmp_path / "recording.000000.tar", [*CLIPS.items(), ("a.json", about), ("b.json", about)])
    tar(tmp_path / "features.000000.tar", [("a.llc", b"x")])
    lines = "\n".join(map(json.dumps, cuts)).encode()
    assert_rows(write(tmp_path, {"cuts.000000.jsonl.gz": gzip.compress(lines)}) / name, BOTH)


@pytest.mark.parametrize("name", ["audio_{0..0}.tar", "sharded_manifests/manifest_0.json"])
def test_nemos_sharded_manifests(tmp_path, name):
    tar(tmp_path / "audio_0.tar", [("t.wav", TALK)])
    rows = [{"audio_filepath": "t.wav", "offset": 1, "duration": 0.5, "text": "one"}]
    assert_rows(write(tmp_path, {"sharded_manifests/manifest_0.json": rows}) / name, BOTH[:1])


@pytest.mark.parametrize("header", ["", "audio | text\n"])
def test_spaces_around_a_separator(tmp_path, header):
    write(tmp_path, CLIPS | {"list.txt": f"{header}a.wav | one\nb.wav | two\n"})
    assert [row["audio"] for row in assert_rows(tmp_path / "list.txt", BOTH)] == list(CLIPS)


def test_fairseqs_list(tmp_path):
    files = {"x/a.wav": WAV_A, "x/b.wav": WAV_B, "train.tsv": "x\na.wav\t12000\nb.wav\t14400\n"}
    assert_rows(write(tmp_path, files | {"train.wrd": "one\ntwo\n"}) / "train.tsv", BOTH)
    for texts in ("one\n", "one\ntwo\nthree\n"):
        with pytest.raises(CodeclabError, match="one line for each row"):
            opened(write(tmp_path, {"train.wrd": texts}) / "train.tsv")
