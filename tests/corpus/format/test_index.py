"""A row through the index is the row that Parquet's own reader gives."""

import datetime
import tempfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError
from tests.corpus.making import plain
from tests.corpus.synthetic import write_corpus


def through_the_index(path):
    corpus = codeclab.open_corpus(path)
    return [corpus[i] for i in range(len(corpus))]


@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([1, 17, 130]),
    codebooks=st.sampled_from([1, 3, 16]),
    size=st.sampled_from([1, 2, 300, 2048, 2**31 - 1]),
    longest_repeat=st.sampled_from([1, 20, 900]),
)
def test_codes_of_any_width_with_any_repeats(seed, rows, codebooks, size, longest_repeat):
    random, clips = np.random.default_rng(seed), []
    for frames in random.integers(1, 200, rows):
        values = random.integers(0, size, frames * codebooks, np.int32)
        repeats = np.where(random.random(len(values)) < 0.05, longest_repeat, 1)
        clips.append(values.repeat(repeats)[: len(values)].reshape(frames, codebooks))
    with tempfile.TemporaryDirectory() as folder:
        found = through_the_index(write_corpus(folder, rows * [{}], clips))
    for row, codes in zip(found, clips, strict=True):
        np.testing.assert_array_equal(np.asarray(row["audio_codes"]), codes, strict=True)


def test_long_recordings(tmp_path):
    clips = list(np.random.default_rng(0).integers(0, 2048, (3, 45_000, 16), np.int32))
    found = through_the_index(write_corpus(tmp_path, 3 * [{}], clips))
    np.testing.assert_array_equal([row["audio_codes"] for row in found], clips)


@pytest.fixture
def folder(tmp_path):
    fields = [
        {"sentence": f"№{i}", "mixed": [0, "a", None, {"b": [1]}][i % 4], "day": day}
        for i, day in enumerate(20 * [datetime.date(2020, 1, 2), None])
    ]
    clips = list(np.random.default_rng(0).integers(0, 2048, (40, 50, 4), np.int32))
    return write_corpus(tmp_path, fields, clips)


def test_fields(folder):
    found = plain(through_the_index(folder))
    assert found == plain(codeclab.open_corpus(folder))
    assert (found[3]["text"], found[3]["mixed"], found[4]["mixed"]) == ("№3", {"b": [1]}, 0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:100],
        lambda data: data[::-1],
        lambda data: data.replace(b"version 1", b"version 9"),
    ],
)
def test_a_damaged_index_or_one_of_another_version_changes_no_row(folder, damage):
    expected = plain(through_the_index(folder))
    [index] = (folder / "_index").iterdir()
    (changed := index.with_name("changed")).write_bytes(damage(index.read_bytes()))
    changed.replace(index)
    assert plain(through_the_index(folder)) == expected


def test_a_corpus_that_cannot_be_written_to_is_indexed_in_the_cache(
    folder, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("CODECLAB_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
    (folder / "_index").touch()  # unlike a mode, this stops root too
    assert plain(through_the_index(folder)) == plain(codeclab.open_corpus(folder))
    assert len(list(cache.rglob("*.arrow"))) == 1


def test_a_flipped_bit_in_the_codes_is_reported(folder):
    [file] = (folder / "data").iterdir()
    group = pq.read_metadata(file).row_group(0)
    [chunk] = (
        c for c in map(group.column, range(group.num_columns)) if "codes" in c.path_in_schema
    )
    data = bytearray(file.read_bytes())
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 20] ^= 1
    file.write_bytes(data)
    with pytest.raises(CodeclabError, match="the shard is damaged"):
        codeclab.open_corpus(folder)[39]
