"""Codes to a language model's ids, and whole frames from whatever it samples."""

import itertools
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError, Codes
from codeclab.data import Dropped, Vocabulary, flatten_codes
from tests import support

START, END, TEXT = 8, 9, 3


def codec(*sizes, name="zeros"):
    def encode(wave):
        return np.zeros((-(len(wave) // -160), len(sizes)), np.int32)

    shape = {"num_codebooks": len(sizes), "codebook_size": sizes}
    return codeclab.Tokenizer.from_functions(
        encode, name=name, sample_rate=16000, hop=160, digest="1", **shape
    )


TOK = codec(10, 10, 10)
VOCAB = Vocabulary(TOK, offset=10, start=START, end=END)  # codes are 10-19, 20-29 and 30-39
SIZES = st.lists(st.sampled_from([1, 2, 5, 6561, 2**16]), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def snac():
    return codeclab.load(support.small_model("snac"), mesh=1)


def test_worked_values():
    codes = [[1, 2, 3], [4, 5, 6]]
    assert VOCAB.ids(codes).tolist() == [11, 22, 33, 14, 25, 36]
    assert VOCAB.size == 40
    assert VOCAB.prompt([1, 2], codes[:1]) == [1, 2, START, 11, 22, 33]
    assert VOCAB.row([1, 2], codes[:1]) == {
        "input_ids": [1, 2, START, 11, 22, 33, END],
        "labels": [-100, -100, -100, 11, 22, 33, END],
        "attention_mask": [1] * 7,
    }
    assert Vocabulary(codec(2, 5, 3), offset=1).ids([[1, 4, 2]]).tolist() == [2, 7, 10]


def test_a_template_surrounds_the_text_and_the_speech():
    template = {"before_text": [50], "after_text": [51, 52], "after_end": [60]}
    vocab = Vocabulary(TOK, 1, offset=10, start=START, end=END, **template)
    row = vocab.row([1], [[4]], learn_text=True)
    assert row["input_ids"] == row["labels"] == [50, 1, 51, 52, START, 14, END, 60]
    assert vocab.size == len(vocab.allowed(0)) == 61
    assert vocab.codes(row["input_ids"]).tolist() == [[4]]


@settings(max_examples=30)
@given(sizes=SIZES, frames=st.integers(0, 4), offset=st.sampled_from([0, 7, 2**30]))
def test_codes_come_back_from_their_ids(sizes, frames, offset):
    tok = codec(*sizes)
    vocab = Vocabulary(tok, offset=offset)
    codes = np.random.default_rng(0).integers(sizes, size=(frames, len(sizes)), dtype=np.int32)
    codes[:1] = np.subtract(sizes, 1)
    back = vocab.codes(vocab.ids(codes))
    np.testing.assert_array_equal(np.asarray(back), codes, strict=True)
    assert back.provenance == tok.provenance
    assert vocab.size == offset + sum(sizes)


def test_codes_are_taken_as_each_library_holds_them():
    codes = np.array([[[1, 2, 3], [4, 5, 6]], [[9, 9, 9], [0, 0, 0]]], np.uint8)
    wanted = flatten_codes(codes, 10, offset=10)
    np.testing.assert_array_equal(VOCAB.ids(codes), wanted, strict=True)
    np.testing.assert_array_equal(jax.jit(VOCAB.ids)(codes), wanted, strict=True)
    parquet_cell = pandas.Series(list(codes[0])).to_numpy()
    np.testing.assert_array_equal(VOCAB.ids(parquet_cell), wanted[0], strict=True)
    for ids in (jnp.asarray(wanted[0]), wanted[:1], iter(wanted[0]), tuple(wanted[0])):
        assert VOCAB.codes(ids).tolist() == codes[0].tolist()


def test_snac_keeps_whole_levels_and_not_its_first_columns(snac):
    codes = Codes([[10, 11, 12, 13, 14, 15, 16]], snac.provenance)
    assert Vocabulary(snac, 1).ids(codes).tolist() == [10]
    two_levels = Vocabulary(snac, 3)
    for given_codes in (codes, codes.tolist(), [[10, 11, 14]]):
        assert two_levels.ids(given_codes).tolist() == [10, 64 + 11, 128 + 14]
    with pytest.raises(CodeclabError, match="levels"):
        two_levels.ids(codes[:, :3])
    with pytest.raises(CodeclabError, match="choose from 1, 3, 7"):
        Vocabulary(snac, 4)
    with pytest.raises(CodeclabError, match="7 codebooks of 64; Orpheus takes"):
        Vocabulary.orpheus(snac)


@pytest.mark.parametrize(
    ("ids", "frames", "dropped"),
    [
        ([END, END, TEXT, START, 11, 22, 33, END, END], [123], Dropped(outside=6)),
        ([11, 22, TEXT, 33, TEXT, 14, 25, 36], [123, 456], Dropped(text=2)),
        ([11, 33, 14, 25, 36], [456], Dropped(slipped=2)),
        ([11, 22, 22, 33, 14, 25, 36], [456], Dropped(slipped=4)),
        ([11, 22, 14, 25, 36], [456], Dropped(slipped=2)),
        ([11, 33, 25, 36, 17, 28, 39], [789], Dropped(slipped=4)),  # and no frame 156
        ([11, 22, 33, 14, 25], [123], Dropped(partial=2)),
        ([11, 22, 33, 14, END, 25, 36], [123], Dropped(partial=1, after_end=2, outside=1)),
        ([11, 22, 33, END, TEXT, START, 14, 25, 36], [123, 456], Dropped(outside=3)),
        ([11, 22, START, 33], [], Dropped(partial=2, slipped=1, outside=1)),
        ([11, 22, 33, 40, -100], [123], Dropped(text=2)),
    ],
)
def test_whole_frames_are_recovered_and_the_rest_is_counted(ids, frames, dropped):
    codes, counted = VOCAB.recover(ids)
    assert (codes @ [100, 10, 1]).tolist() == frames
    assert counted == dropped
    assert VOCAB.codes(ids, invalid="drop").tolist() == codes.tolist()
    if dropped.faults:
        with pytest.raises(CodeclabError, match=r"at position \d.*invalid='drop'"):
            VOCAB.codes(ids)
    else:
        assert VOCAB.codes(ids).tolist() == codes.tolist()


@st.composite
def sampled(draw):
    """Sizes, a vocabulary of them, and ids: whole frames among codes, special ids and nonsense."""
    sizes = draw(SIZES)
    special = {"start": draw(st.sampled_from([None, 0])), "end": draw(st.sampled_from([None, 1]))}
    vocab = Vocabulary(codec(*sizes), offset=3, **special)
    bounds = np.cumsum([3, *sizes]).tolist()
    by_codebook = [st.integers(low, high - 1) for low, high in itertools.pairwise(bounds)]
    single = st.one_of(*by_codebook, st.sampled_from([0, 1, 2, bounds[-1]]), st.integers())
    runs = draw(st.lists(st.tuples(*by_codebook) | st.tuples(single), max_size=25))
    return sizes, vocab, list(itertools.chain(*runs))


@settings(max_examples=150)
@given(case=sampled(), cuts=st.lists(st.integers(0, 60), max_size=6))
@example(case=([10] * 3, VOCAB, []), cuts=[0])
@example(case=([10] * 3, VOCAB, [11, -1, 2**63, 22, 2**32 + 33, -(10**30), 33]), cuts=[2])
def test_any_ids_give_valid_codes_however_they_are_divided(case, cuts):
    sizes, vocab, ids = case
    codes = vocab.codes(ids, invalid="drop")
    assert codes.shape[1:] == (len(sizes),)
    assert ((codes >= 0) & (codes < sizes)).all()

    reader = vocab.reader()
    pieces = [reader.push(ids[a:b]) for a, b in itertools.pairwise([0, *sorted(cuts), None])]
    reader.flush()
    np.testing.assert_array_equal(np.concatenate(pieces), codes, strict=True)
    assert reader.dropped == vocab.recover(ids)[1]
    assert codes.size + sum(reader.dropped) == len(ids)


@settings(max_examples=100)
@given(letters=st.lists(st.sampled_from(["abc", "a", "b", "c", "t", "S", "E"]), max_size=20))
def test_the_frames_are_those_that_a_regular_expression_finds(letters):
    text = "".join(letters)
    bases = {"a": 10, "b": 20, "c": 30}
    others = {"t": TEXT, "S": START, "E": END}
    ids = [bases[x] + at % 10 if x in bases else others[x] for at, x in enumerate(text)]
    wanted = [
        [frame.start(group) % 10 for group in (1, 2, 3)]
        for speech in re.finditer("(?:^[tE]*|S)([^SE]*)", text)
        for frame in re.compile("(a)t*(b)t*(c)").finditer(text, *speech.span(1))
    ]
    assert VOCAB.codes(ids, invalid="drop").tolist() == wanted


def test_each_step_allows_its_codebook_and_a_whole_frame_allows_the_end():
    first, second, third = (list(range(low, low + 10)) for low in (10, 20, 30))
    found = [np.flatnonzero(VOCAB.allowed(step)).tolist() for step in range(7)]
    assert found == [first, second, third, [END, *first], second, third, [END, *first]]
    assert not Vocabulary(TOK, offset=10).allowed(3)[:10].any()

    by_row = jax.jit(lambda steps: VOCAB.allowed(steps, 64))(jnp.arange(7))
    assert isinstance(by_row, jax.Array)
    assert by_row.shape == (7, 64)
    assert [np.flatnonzero(row).tolist() for row in by_row] == found


@pytest.mark.parametrize("sizes", [(3, 2, 4), pytest.param((6561,), marks=pytest.mark.slow)])
def test_a_jax_loop_that_samples_what_is_allowed_gives_only_whole_frames(sizes):
    vocab = Vocabulary(codec(*sizes), offset=5, end=2)
    logits = jnp.zeros(vocab.size).at[vocab.end].set(np.log(sizes[0]))

    def sample(step, key):
        masked = jnp.where(vocab.allowed(step), logits, -jnp.inf)
        return step + 1, jax.random.categorical(key, masked)

    keys = jax.random.split(jax.random.key(0), (8, 60))
    for ids in jax.vmap(lambda keys: jax.lax.scan(sample, 0, keys)[1])(keys).tolist():
        clip = ids[: ids.index(vocab.end) + 1]
        assert vocab.codes(clip).size == len(clip) - 1 > 0


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_two_streams_give_each_the_audio_of_its_own_recovered_frames():
    tok = codeclab.load(support.small_model("nano"), mesh=1)
    vocab = pickle.loads(pickle.dumps(Vocabulary(tok, 3, offset=10, end=END)))
    ids = vocab.ids(np.random.default_rng(0).integers(tok.codebook_size, size=(20, 3))).tolist()
    sequences = [[TEXT, *ids[:10], TEXT, *ids[10:20], *ids[21:32], END, 10], ids[30:-1]]
    streams, heard = [vocab.decode_stream() for _ in sequences], [[], []]
    for at in range(40):
        heard[0].append(streams[0].push(sequences[0][at : at + 1]))
        heard[1].append(streams[1].push(sequences[1][7 * at : 7 * at + 7]))
    assert [stream.ended for stream in streams] == [True, False]
    for stream, pieces, sequence in zip(streams, heard, sequences, strict=True):
        wave = np.concatenate([*pieces, stream.flush()])
        codes, dropped = vocab.recover(sequence)
        assert len(codes) == 9
        np.testing.assert_allclose(wave, tok.decode(codes), atol=1e-5, strict=True)
        assert stream.dropped == dropped
    assert len(tok.decode(vocab.codes([TEXT], invalid="drop"))) == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Vocabulary("mimi"), "give what codeclab.load gives"),
        (lambda: Vocabulary(TOK, 4), "num_codebooks is 4"),
        (lambda: Vocabulary(TOK, offset=10, end=39), "end: 39 is also the id of a code"),
        (lambda: Vocabulary(TOK, offset=10, start=1, end=1), "an id of its own"),
        (lambda: Vocabulary(TOK, offset=2**31 - 20), "offset is"),
        (lambda: Vocabulary(codec(2**30, 2**30)), "too many for one vocabulary"),
        (lambda: Vocabulary.orpheus(TOK), "Orpheus takes"),
        (lambda: VOCAB.row([1, 12], [[1, 2, 3]]), "text_ids: 12 is also the id of a code"),
        (lambda: VOCAB.prompt("Hello"), "text_ids: is 'Hello'"),
        (lambda: VOCAB.ids([[1, 2, 10]]), r"10 at \[0, 2\] is outside"),
        (lambda: Vocabulary(codec(2, 5)).ids([[2, 2]]), "outside a codebook of 2"),
        (lambda: VOCAB.ids([[1, 2]]), r"give \[frames, 3\]"),
        (lambda: VOCAB.ids(np.zeros((3, 20), int)), "frames first"),
        (lambda: VOCAB.ids(Codes([[1, 2, 3]], codec(10, name="b").provenance)), "architecture b"),
        (lambda: VOCAB.codes([11, 22, 33, 24]), "position 3, 24 is of codebook 1, not 0"),
        (lambda: VOCAB.codes([TEXT, TEXT]), "none is the id of a code"),
        (lambda: VOCAB.codes(np.ones((2, 3), int), invalid="drop"), "one at a time"),
        (lambda: VOCAB.codes([11], invalid="skip"), "give raise or drop"),
        (lambda: VOCAB.allowed(0, 39), "resize_token_embeddings"),
        (lambda: VOCAB.allowed(-1), "step: is negative"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(CodeclabError, match=cause):
        call()
