"""The loader over a tokenized corpus."""

import pickle

import numpy as np
import pytest

from codeclab.data import CodesDataset, build_dataloader, collate_fn
from codeclab.errors import CodeclabError
from codeclab.formats.provenance import Provenance
from tests.data.helpers import assert_same


class Corpus:
    """A stand-in for the result of `codeclab.open_corpus`. Code 0 is a real code."""

    num_codebooks = 2
    digest = "made-up"
    provenance = Provenance(
        architecture="made-up",
        weights="",
        window=None,
        precision="float32",
        sample_rate=16000,
        hop=320,
        codebook_size=1024,
    )

    def __init__(self, frames, **columns):
        self.table = {"num_frames": frames, **columns}
        self.columns = list(self.table)
        self.rows_read = []

    def column(self, name):
        return self.table[name]

    def __getitem__(self, row):
        self.rows_read.append(row)
        return {"audio_codes": np.full((self.table["num_frames"][row], 2), row, np.int32)}


def test_batches_of_codes_and_text():
    corpus = Corpus([2, 901, 1, 0, 3], text=["a\0", "long", "é!", "", "left over"])
    loader, dataset = build_dataloader(corpus, 3, shuffle=False, max_latent_frames=900)
    assert (len(loader), dataset.rows, corpus.rows_read) == (1, [0, 2, 3, 4], [])
    expected = {
        "audio_codes": np.array([[[0, 0], [0, 0]], [[2, 2], [0, 0]], [[0, 0], [0, 0]]], np.int32),
        "text_tokens": np.array([[97, 0, 0], [0xC3, 0xA9, 33], [0, 0, 0]], np.int64),
        "audio_mask": np.array([[0, 0], [0, 1], [1, 1]], bool),
        "text_mask": np.array([[0, 0, 1], [0, 0, 0], [1, 1, 1]], bool),
    }
    (batch,) = loader
    assert_same(batch, expected)
    copy = pickle.loads(pickle.dumps(dataset))
    assert_same(collate_fn([copy[0], copy[1], copy[2]]), expected)
    assert (copy[1]["num_frames"], copy[1]["text_len"]) == (1, 3)


def test_a_corpus_keeps_its_long_rows():
    corpus = Corpus([2, 901, 5000], text=["a", "b", "c"])
    [batch] = build_dataloader(corpus, 3, shuffle=False)[0]
    assert (~batch["audio_mask"]).sum(axis=1).tolist() == [2, 901, 5000]
    assert CodesDataset(corpus).rows == [0, 1, 2]


def test_a_new_long_row_is_not_left_out_to_suit_a_state():
    state = build_dataloader(Corpus([2, 3], text=["a", "b"]), 1)[0].get_state()
    loader, dataset = build_dataloader(Corpus([2, 3, 901], text=["a", "b", "c"]), 1)
    with pytest.raises(CodeclabError, match="other data"):
        loader.set_state(state)
    assert len(dataset) == 3


def test_the_options_apply_to_a_corpus():
    corpus = Corpus(list(range(1, 25)), sentence=["x" * (n % 5) for n in range(24)])
    options = {"text_field": "sentence", "group_by_length": True, "shapes": 2, "seed": 0}
    first, _ = build_dataloader(corpus, 4, **options)
    batches = iter(first)
    next(batches)
    second, _ = build_dataloader(corpus, 4, **options)
    second.set_state(first.get_state())
    rest = list(batches)
    for batch, expected in zip(second, rest, strict=True):
        assert_same(batch, expected)
    assert {batch["audio_codes"].shape[1] for batch in rest} == {t for t, _ in first.shapes}


@pytest.mark.parametrize(
    ("corpus", "cause"),
    [
        (Corpus([1], sentence=["a"]), "no column 'text'.*one of num_frames, sentence"),
        (Corpus([1, 1], text=["a", None]), "row 1: text is null"),
        ([{"text": "a"}], "a list is not a source of batches"),
    ],
)
def test_a_corpus_that_cannot_be_used(corpus, cause):
    with pytest.raises(CodeclabError, match=cause):
        CodesDataset(corpus)
