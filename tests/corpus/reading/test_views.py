import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError
from codeclab.corpus.format import columns, index
from codeclab.data import build_dataloader
from tests.corpus.making import plain
from tests.corpus.synthetic import write_corpus


def make(path, rows, first=0, codebooks=2, fields=None, **options):
    """Row n has 1 + n % 7 frames, all of the code n."""
    numbers = range(first, first + rows)
    fields = fields or [{"text": f"row {n}", "speaker": n % 10} for n in numbers]
    clips = [np.full((1 + n % 7, codebooks), n, np.int32) for n in numbers]
    return codeclab.open_corpus(write_corpus(path, fields, clips, shard_rows=30, **options))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return make(tmp_path_factory.mktemp("corpus"), 100)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return make(tmp_path_factory.mktemp("other"), 40, first=100)


@settings(max_examples=25)
@given(st.data())
def test_views_behave_as_lists_do(corpus, other, data):
    view, rows = corpus, plain(corpus)
    for step in data.draw(
        st.lists(st.sampled_from(["select", "filter", "before", "after"]), max_size=4)
    ):
        if step == "select" and rows:
            chosen = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), max_size=30))
            view, rows = view.select(chosen), [rows[i] for i in chosen]
        elif step == "filter":
            view = view.filter(lambda row: row["num_frames"] % 3)
            rows = [row for row in rows if row["num_frames"] % 3]
        elif step == "before":
            view, rows = other.select([39, 0]) + view, plain([other[39], other[0]]) + rows
        else:
            view, rows = view + other, rows + plain(other)
    assert plain(view) == plain(pickle.loads(pickle.dumps(view))[:]) == rows
    assert view.column("text") == view.to_pandas()["text"].tolist() == [row["text"] for row in rows]
    assert view.hours == pytest.approx(sum(row["num_samples"] for row in rows) / 16000 / 3600)
    firsts = [frame[0] for row in rows for frame in row["audio_codes"]]
    assert view.code_counts()[0].tolist() == np.bincount(np.int64(firsts), minlength=2048).tolist()


def test_no_codes_are_read_unless_asked(corpus, other, monkeypatch):
    assert corpus.filter(lambda row: row["audio_codes"][0, 0] == 42).column("text") == ["row 42"]
    monkeypatch.delattr(columns, "codes_from_arrow")
    monkeypatch.delattr(index, "index_of")
    view = (corpus.select([7, 2]) + other).filter(lambda row: row.get("speaker") == 2)
    frame = view.split(0.5)[0].to_pandas()
    assert list(frame) == [name for name in corpus.columns if name != "audio_codes"]
    assert "a view of" in repr(view)
    assert len(view.filter(lambda row: "audio_codes" in row)) == 5


def test_select_takes_what_pandas_gives(corpus):
    frame = corpus.to_pandas()
    mask = frame["speaker"] == 3
    for chosen in (mask, frame[mask].index, range(3, 100, 10)):
        assert corpus.select(chosen).column("source_row") == list(range(3, 100, 10))
    with pytest.raises(IndexError):
        corpus.select([100])
    for wrong in (3, [1.5], [True], "ab"):
        with pytest.raises(CodeclabError, match="give a list of row numbers"):
            corpus.select(wrong)


@pytest.mark.parametrize(
    ("size", "by", "rows"),
    [
        (0.05, None, 5),
        (7, None, 7),
        (0.27, "speaker", 30),
        (0.01, "speaker", 10),
        (0.99, "speaker", 90),
    ],
)
def test_a_split(corpus, size, by, rows):
    train, valid = corpus.split(size, by=by, seed=0)
    numbers = [part.column("source_row") for part in (train, valid)]
    assert (len(valid), sorted(numbers[0] + numbers[1])) == (rows, list(range(100)))
    assert numbers == [sorted(part) for part in numbers]
    assert not by or set(train.column(by)).isdisjoint(valid.column(by))
    assert corpus.split(size, by=by, seed=1)[1].column("source_row") != numbers[1]


def test_a_split_is_the_same_everywhere_and_as_a_corpus_grows(corpus, other):
    for view in (corpus, other + corpus):
        assert set(view.split(0.2, by="speaker")[1].column("speaker")) == {5, 7}


def test_splits_that_cannot_be_made(corpus):
    for size in (0, 1.0, 100, True, "0.1"):
        with pytest.raises(CodeclabError, match="size is"):
            corpus.split(size)
    with pytest.raises(CodeclabError, match="has no column 'spk'"):
        corpus.split(0.1, by="spk")
    with pytest.raises(CodeclabError, match="fewer than two values of speaker"):
        corpus.select([0, 10]).split(0.5, by="speaker")


def test_corpora_join_only_if_their_codes_are_alike(corpus, tmp_path):
    with pytest.raises(CodeclabError, match="weights a against b"):
        corpus + make(tmp_path / "a", 1, weights="b")
    with pytest.raises(CodeclabError, match="num_codebooks 2 against 3"):
        corpus + make(tmp_path / "b", 1, codebooks=3)

    unlike = make(tmp_path / "c", 1, fields=[{"sentence": "Hi", "id": 2**60 + 1}])
    both = corpus.select([0]) + unlike
    assert [(row["text"], row["speaker"]) for row in both] == [("row 0", 0), ("Hi", None)]
    assert both.to_pandas()["id"][1] == 2**60 + 1


def test_a_view_feeds_the_loader(corpus, other):
    view = corpus.select([7, 2]) + other.filter(lambda row: row["speaker"] == 1)
    loader, _ = build_dataloader(view, 3, seed=0)
    found = {
        bytes(text[~padding].tolist()).decode(): codes[0, 0]
        for batch in loader
        for codes, text, padding in zip(
            batch["audio_codes"], batch["text_tokens"], batch["text_mask"], strict=True
        )
    }
    assert found == {f"row {n}": n for n in (7, 2, 101, 111, 121, 131)}
