"""What a row keeps on its way through a second corpus, and rows that a program makes."""

import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from tests.corpus.laws.world import revealed
from tests.corpus.making import RATE, plain, wave
from tests.corpus.reading.test_rows import run, spoken


class MadeRows:
    """As a torch data set, which makes each row when it is asked for."""

    def __init__(self, make):
        self._make = make

    def __len__(self):
        return 3

    def __getitem__(self, number):
        return self._make(number)


def test_a_data_set_may_fill_one_buffer_for_each_row(tmp_path):
    buffer = np.zeros(2000, np.float32)

    def make(number):
        buffer[:] = wave(number)[:2000]
        return {"audio": {"array": buffer, "sampling_rate": 4000}}

    for number, row in enumerate(run(MadeRows(make), tmp_path / "out")):
        np.testing.assert_array_equal(revealed(row), wave(number)[:2000].astype(np.float32))


@pytest.mark.parametrize("rows", [MadeRows, lambda make: map(make, range(3))])
def test_rows_may_not_share_a_scratch_file(tmp_path, rows):
    def make(number):
        soundfile.write(path := tmp_path / "scratch.wav", wave(0)[number:], RATE)
        return {"audio": {"path": str(path), "bytes": None}}

    with pytest.raises(CodeclabError, match="has been written again"):
        run(rows(make), tmp_path / "out")


def test_map_keeps_an_assignment_whatever_it_returns(tmp_path):
    def redact(row):
        row["text"] = "redacted"
        del row["email"]
        row["tags"].pop()  # on a copy, which is not returned
        return {"tags_left": len(row["tags"])}

    fields = {"audio": spoken(tmp_path), "text": "secret", "email": "a@b.org", "tags": [1, 2]}
    corpus = run([fields], tmp_path / "out")
    expected = {"text": "redacted", "email": None, "tags": [1, 2], "tags_left": 1}
    assert corpus.map(redact)[0].items() >= expected.items()
    assert corpus.map(lambda row: row.clear() or {"text": "x"})[0]["email"] is None


def test_text_follows_its_column_in_later_corpora(tmp_path):
    first = run([{"audio": spoken(tmp_path), "sentence": "secret"}], tmp_path / "a")
    other = run([{"audio": spoken(tmp_path, "b.wav"), "text": "other"}], tmp_path / "b")
    for later in run(first, tmp_path / "second"), (first + other).save(tmp_path / "joined"):
        assert later.map(lambda row: {"sentence": "redacted"})[0]["text"] == "redacted"


@pytest.mark.parametrize(
    "flags",
    [
        {"audio_column": "reference"},
        {"start_column": "first", "end_column": "last"},
        {"channel_column": "first"},
        {"time_unit": "milliseconds", "trim": True},
    ],
)
def test_flags_that_would_choose_other_audio_of_a_corpus_are_refused(tmp_path, flags):
    row = {"audio": spoken(tmp_path), "offset": 0.25, "reference": "b.wav", "first": 1, "last": 2}
    corpus = run([row], tmp_path / "out")
    with pytest.raises(CodeclabError, match="leave out --"):
        run(tmp_path / "out", tmp_path / "again", **flags)
    as_before = {"audio_column": "audio", "offset_column": "offset", "time_unit": "seconds"}
    assert plain(run(tmp_path / "out", tmp_path / "again", **as_before)) == plain(corpus)


def test_a_second_corpus_keeps_the_types(tmp_path):
    table = pa.table(
        {
            "audio": [spoken(tmp_path)],
            "hash": pa.array([2**63 + 5], pa.uint64()),
            "votes": pa.array([[("up", 1)]], pa.map_(pa.string(), pa.int32())),
            "age": pa.array([None], pa.int8()),
        }
    )
    pq.write_table(table, tmp_path / "rows.parquet")
    first = run(tmp_path / "rows.parquet", tmp_path / "a")
    second = run(tmp_path / "a", tmp_path / "b")
    assert (second.schema(), plain(second)) == (first.schema(), plain(first))
    assert run(tmp_path / "a", tmp_path / "b").summary.written == 0


def test_a_corpus_is_cut_as_its_source_would_be(tmp_path):
    words = [{"word": "a", "start": 0.4, "end": 0.9}, {"word": "b", "start": 1.4, "end": 1.5}]
    row = {"audio": spoken(tmp_path), "offset": 0.1, "name": "n", "text": "a b", "words": words}
    run([row], tmp_path / "a", word_times_from="segment")
    run(tmp_path / "a", tmp_path / "b", id_column="name")
    flags = {"word_times_from": "segment", "id_column": "name", "max_seconds": 1.5}
    cut = run(tmp_path / "b", tmp_path / "c", max_seconds=1.5)
    assert plain(cut) == plain(run([row], tmp_path / "fresh", **flags))
    assert cut.column("text") == ["a", "b"]


def test_a_corpus_of_moved_shards_is_a_source_in_turn(tmp_path):
    (old := tmp_path / "old").mkdir()
    with tarfile.open(old / "0.tar", "w") as tar:
        tar.add(spoken(tmp_path), "packed.wav")
    first = run(old, tmp_path / "a", trim=True)
    old.rename(tmp_path / "new")
    run(tmp_path / "a", tmp_path / "b", audio_root=tmp_path / "new")
    assert plain(run(tmp_path / "b", tmp_path / "c")) == plain(first)


def test_a_clip_that_was_saved_under_its_own_name_does_not_hide_a_corpus(tmp_path):
    (folder := tmp_path / "in").mkdir()
    first, _ = spoken(folder, "a.wav"), spoken(folder, "b.wav")
    run(folder, tmp_path / "out")
    shutil.copy(first, tmp_path / "out")
    assert len(run(tmp_path / "out", tmp_path / "again")) == 2


def test_relative_paths_are_exported_as_they_are(tmp_path):
    for name in ("Ann (2)", "José"):
        (folder := tmp_path / "in" / name).mkdir(parents=True)
        spoken(folder)
    hub = codeclab.export(run(tmp_path / "in", tmp_path / "out"), tmp_path / "hub")
    assert pq.read_table(hub / "data")["audio"].to_pylist() == ["Ann (2)/talk.wav", "José/talk.wav"]


def test_a_row_with_no_offset_among_offsets_is_found_by_its_path(tmp_path):
    rows = [{"audio": spoken(tmp_path), "offset": at, "duration": 1.0} for at in (None, 1.0)]
    corpus = run(rows, tmp_path / "out")
    assert plain(run(tmp_path / "out", tmp_path / "again")) == plain(corpus)


def test_arrays_inside_a_generators_values_are_its_rows_own(tmp_path):
    path, buffer, day = spoken(tmp_path), np.zeros(1), np.array(["2020-01-02"], "M8[ns]")
    records = np.array([{"n": np.int64(1)}])  # as `datasets` gives them in its NumPy format

    def rows():
        for number in range(2):
            buffer[:] = number
            yield {"audio": path, "pair": ("x", buffer), "days": day, "records": records}

    corpus = run(rows(), tmp_path / "out")
    assert corpus.column("pair") == [["x", [0]], ["x", [1]]]
    assert (corpus[0]["days"][0].day, corpus[0]["records"]) == (2, [{"n": 1}])
