"""Folders, archives and shards as public corpora lay them out, and what goes unused."""

import io
import json
import os
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.sources.shards import members as members
from codeclab.sources.shards import tar as tar_module
from tests.formats.audio.making import LONG, saved
from tests.sources.making import (
    CALL,
    TALK,
    WAV_A,
    WAV_B,
    A,
    B,
    assert_rows,
    opened,
    samples,
    tar,
    write,
)

BOTH = [("one", A), ("two", B)]
CLIPS = {"x/a.wav": WAV_A, "y/b.wav": WAV_B}


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


@pytest.mark.parametrize(
    "files",
    [
        {"transcripts.txt": "a\tone\nb two\n"},
        {"transcripts.tsv": "path\ttext\nx/a.wav\tone\ny/b\ttwo\n"},
        {"x/a.json": '{"text": "one", "start": 9}', "y/b.JSON": '{"Transcript": "two"}'},
        {"x/a.txt": "one", "x/a.original.txt": "1", "y/b.lab": "two", "README.txt": "Hello."},
        {
            "x/metadata.csv": "file_name,text\na.wav,one",
            "y/metadata.csv": "path,sentence\nb.wav,two",
        },
        {"x/metadata.jsonl": [{"audio": "a.wav", "sentence": "one"}], "y/b.txt": "two"},
        {"data/wav.scp": "a ../x/a.wav\nb ../y/b.wav", "data/text": "a one\nb two"},
    ],
    ids=range(7),
)
def test_transcripts_wherever_they_lie(tmp_path, files):
    first, second = assert_rows(write(tmp_path, CLIPS | files), BOTH)
    assert {name for name in second if second[name] == "two"} <= first.keys()


@pytest.mark.parametrize(
    ("files", "left"),
    [
        ({"validated.tsv": "path\tsentence\n"}, "no text, and an unread table.*validated.tsv"),
        ({"x/metadata.csv": "speaker,age\n1,2"}, "table, such as x/metadata.csv"),
        ({"txt/a.txt": "x"}, "transcripts, such as txt/a.txt"),
        ({"x/a.TextGrid": "x"}, "transcripts, such as x/a.TextGrid"),
        ({"x/a.json": "{}"}, "transcripts, such as x/a.json"),
        ({"transcripts.txt": "c x\nd y"}, "such as transcripts.txt"),
        ({"transcripts.tsv": "a\t7\tone"}, "such as transcripts.tsv"),
        ({"d.pcm": WAV_A, "e.png": "x"}, "audio in a format that cannot be read, such as d.pcm"),
        ({"data/train.parquet": "x"}, "both .* shards, such as data/train.parquet"),
    ],
    ids=range(9),
)
def test_a_folder_with_unused_files_is_refused(tmp_path, files, left):
    with pytest.raises(CodeclabError, match=f"{left}.*--allow unused-files"):
        opened(write(tmp_path, CLIPS | files))
    assert_rows(tmp_path, [(None, A), (None, B)], allow="unused-files")


def test_other_tables_are_no_loss_if_no_text_is_missing(tmp_path):
    assert_rows(
        write(tmp_path, CLIPS | {"scores.csv": "x"}), [(None, A), (None, B)], text_column=""
    )
    assert_rows(write(tmp_path, {"x/a.txt": "one", "y/b.txt": "two"}), BOTH)


def test_audio_is_known_by_its_content(tmp_path):
    files = {
        "LICENSE": "x",
        "0.dat": "x",
        "a.dat": WAV_A,
        "a.wav.bak": WAV_A,
        "about": "x",
        "b": WAV_B,
    }
    assert_rows(write(tmp_path, files), [(None, A), (None, B)])


def test_a_listed_name_that_two_clips_share(tmp_path):
    write(tmp_path, {"x/a.wav": WAV_A, "y/a.wav": WAV_B, "transcripts.txt": "a one"})
    with pytest.raises(CodeclabError, match=r"'a' in transcripts\.txt may mean x/a or y/a"):
        opened(tmp_path)
    assert_rows(write(tmp_path, {"a.wav": WAV_B}), [("one", B), (None, A), (None, B)])


@pytest.mark.parametrize("inner", ["", "train/"])
def test_a_manifest_chooses_among_its_folders_files(tmp_path, inner):
    files = {"metadata.csv": "audio,text\nx/a.wav,one", "x/a.txt": "1", "dev.csv": ""}
    write(tmp_path, {inner + name: content for name, content in (CLIPS | files).items()})
    assert_rows(tmp_path, BOTH[:1])


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("out", ["", "out"])
def test_a_corpus_inside_its_source_is_no_part_of_it(cli, tiny_folder, tmp_path, out):
    write(tmp_path, CLIPS | {"x/bad.wav": ""})
    cli("tokenize", tmp_path, "-o", tmp_path / out, "--model", tiny_folder, "--latents")
    assert (tmp_path / out / "manifest.json").exists()
    assert len(opened(tmp_path)[1]) == 3


def test_a_pipe_fails_its_row(tmp_path):
    os.mkfifo(write(tmp_path, CLIPS) / "pipe.wav")
    os.mkfifo(tmp_path / "x/a.json")
    source, [pipe, first, _] = opened(tmp_path, text_column="")
    with pytest.raises(CodeclabError, match=r"pipe\.wav: is a pipe"):
        samples(source, pipe)
    np.testing.assert_array_equal(samples(source, first), A)


def test_a_link_to_itself_fails_its_row(tmp_path):
    (write(tmp_path, CLIPS) / "loop.wav").symlink_to("loop.wav")
    source, [loop, first, _] = opened(tmp_path)
    with pytest.raises(CodeclabError, match=r"loop\.wav: cannot be read"):
        samples(source, loop)
    np.testing.assert_array_equal(samples(source, first), A)


def test_kaldi_archives(tmp_path):
    flac = saved(B, "FLAC")
    ark = b"a " + WAV_A + b"b AUDIO\x02" + len(flac).to_bytes(2, "little") + flac + b"c \0BFM "
    second = 4 + len(WAV_A)
    scp = f"a all.ark:2\nb all.ark:{second}\n"
    assert_rows(write(tmp_path, {"all.ark": ark, "wav.scp": scp, "text": "a one\nb two"}), BOTH)
    write(tmp_path, {"segments": "a a 0.1 0.2\nb b 0.1 0.2"})
    assert_rows(tmp_path, [("one", A[2400:4800]), ("two", B[2400:4800])])
    source, rows = opened(write(tmp_path, {"wav.scp": f"a all.ark:2\nb all.ark:{len(ark) - 5}"}))
    with pytest.raises(CodeclabError, match="the archive has no audio file at that place"):
        samples(source, rows[1])


def test_kaldi_channels_empty_segments_and_leftovers(tmp_path):
    files = {"call.wav": CALL, "wav.scp": "call call.wav\nspare call.wav", "text": "a x\nz y"}
    files["segments"] = "a call 0.5 1 0\nb\tcall\t0.5\t1\tB\nc call 0.7 0.7\nd call 0 0\n"
    source, rows = opened(write(tmp_path, files))
    np.testing.assert_array_equal(samples(source, rows[0]), LONG[12_000:24_000])
    np.testing.assert_array_equal(samples(source, rows[1]), LONG[60_000:72_000])
    assert ["is empty" in row.fault for row in rows[2:]] == [True, True]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
@pytest.mark.parametrize(
    "names",
    [
        "a_0.50.flac a_0.50.txt b_1.25.flac b_1.25.txt",
        "a_0.50.flac a_0.50.txt a_0.75.flac a_0.75.txt",
        "a.wav a.txt a.1.wav a.1.txt",
        "a.audio.wav a.txt b.audio.wav b.txt",
        "a.wav a.txt a.wav a.txt",
    ],
)
def test_dots_in_the_names_of_members(tmp_path, names, suffix):
    listed = zip(names.split(), (WAV_A, b"one", WAV_B, b"two"), strict=True)
    assert_rows(tar(tmp_path / f"s.{suffix}", [("__meta__/x.json", b"{}"), *listed]), BOTH)


@given(st.permutations(["a.wav", "a.txt", "b.5.wav", "b.5.txt", "b.7.wav", "b.7.json", "__meta__"]))
def test_members_belong_together_in_any_order(names):
    found = members.group((members.Member(n, range(i, i), b"") for i, n in enumerate(names)), None)
    assert [sample.key for sample in found] == [n[:-4] for n in names if n.endswith(".wav")]
    for sample in found:
        assert [name.rpartition(".")[0] for name in sample.members] == [sample.key] * 2


def test_members_out_of_order_and_a_huge_text(tmp_path, monkeypatch):
    listed = [("a.wav", WAV_A), ("b.wav", WAV_B), ("b.json", b'{"text": "two"}'), ("a.txt", b"one")]
    assert_rows(path := tar(tmp_path / "s.tar.gz", listed), BOTH)
    monkeypatch.setattr(tar_module, "LONGEST_ROW", 10)
    assert [row.fault and row.fault[:34] for row in opened(path)[1]] == [
        None,
        "b.json: has 15 bytes, too many for",
    ]


@pytest.mark.parametrize("name", ["", "audio_{0..0}.tar", "tarred_audio_manifest.json"])
def test_the_manifest_beside_nemos_tars(tmp_path, name):
    tar(tmp_path / "audio_0.tar", [("a.wav", WAV_A), ("t.wav", TALK), ("spare.wav", WAV_B)])
    rows = [
        {"audio_filepath": "t.wav", "offset": 1, "duration": 0.5, "text": "two"},
        {"audio_filepath": "t-sub1.wav", "offset": 0.5, "duration": 0.5, "text": "three"},
        {"audio_filepath": "a.wav", "duration": 0.5, "text": "one"},
        {"audio_filepath": "gone.wav", "text": "four"},
    ]
    write(tmp_path, {"tarred_audio_manifest.json": rows})
    assert_rows(tmp_path / name, [("one", A), ("two", A), ("three", LONG[12_000:24_000])])


@pytest.mark.parametrize("name", ["train.tsv", "t.parquet"])
def test_what_lies_beside_shards(tmp_path, name):
    tar(tmp_path / "s.tar", [("a.wav", WAV_A)])
    with pytest.raises(CodeclabError, match=f"such as .*{name}"):
        opened(write(tmp_path, {name: "x", "dataset_info.json": "{}"}))


def test_a_link_in_a_tar_file(tmp_path):
    os.link(write(tmp_path / "in", {"a.wav": WAV_A}) / "a.wav", tmp_path / "in/b.wav")
    (tmp_path / "in/c.wav").symlink_to("a.wav")
    with tarfile.open(tmp_path / "s.tar", "w") as archive:
        archive.add(tmp_path / "in", "in")
    assert_rows(tmp_path / "s.tar", [(None, A)] * 3)


def test_times_beside_embedded_audio_cut_only_when_named(tmp_path):
    times = json.dumps({"start": 1, "end": 1.5}).encode()
    path = tar(tmp_path / "s.tar", [("a.wav", TALK), ("a.json", times)])
    with pytest.raises(CodeclabError, match="pass --start-column start to cut"):
        assert_rows(path, [(None, LONG[:48_000])])
    assert_rows(path, [(None, LONG[:48_000])], start_column="")
    assert_rows(path, [(None, A)], start_column="start")


@pytest.mark.parametrize("form", ["struct", "stereo", "column"])
def test_parquet_arrays(tmp_path, form):
    waves = [[wave.tolist()] * 2 if form == "stereo" else wave.tolist() for wave in (A, B)]
    cells = [{"array": wave, "path": "talk.wav", "sampling_rate": 24000} for wave in waves]
    columns = {"audio": cells}
    if form == "column":
        columns = {"audio": [(w * 2**15).astype(np.int16) for w in (A, B)], "sr": [24000] * 2}
    write(tmp_path, {"t.parquet": parquet(**columns, text=["one", "two"]), "talk.wav": TALK})
    fields = assert_rows(tmp_path / "t.parquet", BOTH)
    source = opened(tmp_path / "t.parquet")[0]
    assert [row.fields for row in source.scan()] == fields
    assert {row.audio.home.file().place.name for row in source.scan()} == {"t.parquet"}


def test_parquet_rows_that_point_to_a_file_are_its_segments(tmp_path):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    audio = pa.array([{"bytes": None, "path": "talk.wav"}], kind)
    write(tmp_path, {"t.parquet": parquet(audio=audio, start=[1.0], end=[1.5]), "talk.wav": TALK})
    assert_rows(tmp_path / "t.parquet", [(None, A)])
    source = opened(tmp_path / "t.parquet")[0]
    audio = next(source.scan()).audio
    assert audio.home.file(audio.name).place.name == "talk.wav"
