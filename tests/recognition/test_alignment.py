import itertools

import numpy as np
import pytest

from codeclab.recognition import alignment, emissions, viterbi
from codeclab.recognition.recogniser import Aligner, Recogniser
from codeclab.recognition.spelling import ANY, Speller
from tests.recognition import tones

ALPHABET = emissions.Alphabet(["", " ", "'", *tones.LATIN.upper()])


def heard_as(text, error_rate=0.0):
    """The emissions of a model that hears `text`, a letter in every other frame."""
    rng = np.random.default_rng(0)
    outputs = np.zeros(2 * len(text), int)
    outputs[::2] = [3 + tones.LATIN.index(c) if c in tones.LATIN else 1 for c in text]
    wrong = (rng.random(len(outputs)) < error_rate) & (outputs > 2)
    outputs[wrong] = rng.integers(3, 29, wrong.sum())
    whole = emissions.Window(range(len(outputs)), range(len(outputs)))
    logits = 9 * np.eye(29, dtype=np.float32)[outputs]
    return emissions.gather([(whole, logits)], len(outputs), ALPHABET, 0.02)


def align(written, heard):
    words = [word for sentence in written for word in sentence.split()]
    breaks = [at == 0 for sentence in written for at in range(len(sentence.split()))]
    labels = list(map(Speller(ALPHABET), words))
    return alignment.align(heard, alignment.Words(labels, np.array([*breaks, True])), ALPHABET)


def test_the_best_path_is_the_best_of_all_paths():
    rng = np.random.default_rng(0)
    for _ in range(30):
        columns = np.array([0, *(c for _ in range(3) for c in (rng.integers(1, 3), 0))])
        repeats = np.r_[False, False, columns[2:] == columns[:-2]]
        boundaries, costs = np.array([0, 2, 6]), rng.uniform(0, 2, 3)
        table = np.log(rng.dirichlet(np.ones(3), 4))
        moves = np.full((7, 7), -np.inf)
        for to, back in itertools.product(range(7), range(3)):
            if to >= back and (back < 2 or (to % 2 and not repeats[to])):
                moves[to - back, to] = 0
        for i, j in itertools.combinations(range(3), 2):
            by_skip = np.where(moves[:, boundaries[i]] == 0, -costs[i] - costs[j], -np.inf)
            moves[:, boundaries[j]] = np.maximum(moves[:, boundaries[j]], by_skip)

        paths = np.array(list(itertools.product(range(7), repeat=4)))
        whole = np.pad(paths, ((0, 0), (1, 1)), constant_values=(0, 6))
        scores = moves[whole[:, :-1], whole[:, 1:]].sum(1) + table[range(4), columns[paths]].sum(1)
        found = viterbi.best_path(table, viterbi.Trellis(columns, repeats, boundaries, costs))
        assert scores[(paths == found).all(1)] == pytest.approx(scores.max(), abs=1e-5)


def test_a_long_text_is_placed_though_it_repeats_and_both_sides_have_more(monkeypatch):
    said = [text.lower() for text in tones.sentences(20)] * 4
    unsaid = ["zq " + text[::-1] for text in tones.sentences(400, 1)]
    opening = " ".join(tones.sentences(10, 2)).lower()[::-1] + " " * 20
    spoken = opening + "  ".join(said)
    cells = []
    best_path = alignment.best_path
    monkeypatch.setattr(
        alignment,
        "best_path",
        lambda t, s: cells.append(len(t) * len(s.columns)) or best_path(t, s),
    )
    found = align([*said[:30], *unsaid, *said[30:]], heard_as(spoken, error_rate=0.08))

    starts = [
        2 * at for at in range(len(opening), len(spoken)) if spoken[at - 1] == " " != spoken[at]
    ]
    first_unsaid, count = len(" ".join(said[:30]).split()), len(" ".join(unsaid).split())
    assert (found.first[first_unsaid : first_unsaid + count] == -1).all()
    placed = np.delete(found.first, np.s_[first_unsaid : first_unsaid + count])
    assert np.mean(abs(placed - starts) <= 2) > 0.98
    assert max(cells) < 4e6  # the whole would have 2e8


def test_a_number_takes_what_is_said_for_it_and_stops_at_a_pause():
    spoken = "dial nineteen ninety" + " " * 20 + "other words" + " " * 20 + "two hundred came"
    found = align(["dial 1990", "200 came"], heard_as(spoken))
    words = [spoken[a // 2 : b // 2 + 1] for a, b in zip(found.first, found.last, strict=True)]
    assert words == ["dial", "nineteen ninety", "two hundred", "came"]


@pytest.mark.parametrize(
    ("outputs", "word", "spelled"),
    [
        (tones.LATIN, "Don\u2019t!", "dont"),
        (tones.LATIN, "Cafe\u0301\u00adstraße", "cafestrasse"),
        (tones.LATIN + "é", "Cafe\u0301", "café"),
        (tones.LATIN, "$1,250.75", "*"),
        (tones.LATIN, "B2B's", "b*bs"),
        (tones.LATIN, "21st", "*"),
        (tones.LATIN, "Москва", "moskva"),
        (tones.LATIN, "—", ""),
        (["ch", "a", "t"], "chat", "chat"),
        ("好天", "好雨天", "好*天"),
        ("\u1112\u1161\u11ab", "한", "\u1112\u1161\u11ab"),
    ],
)
def test_spelling(outputs, word, spelled):
    alphabet = emissions.Alphabet(["", *outputs])
    labels = Speller(alphabet)(word)
    assert "".join("*" if label == ANY else alphabet.letters[label] for label in labels) == spelled


def test_windows_give_the_letters_of_one_pass():
    wave, _ = tones.speak(tones.sentences(13))
    recogniser = Recogniser(tones.aligner(), mesh=1)
    aligner, seconds = Aligner(recogniser), []
    found = aligner.emissions(wave, seconds.append)
    assert len(seconds) == 3
    assert sum(seconds) == pytest.approx(len(wave) / 16000)
    heard = "".join(aligner.alphabet.letters[label] for label in found.heard[found.onsets])
    assert heard == "".join(filter(str.isalpha, "".join(tones.sentences(13)).lower()))
    [logits] = recogniser.logits([wave], 16000)
    np.testing.assert_array_equal(found.heard, logits.argmax(axis=1))
    assert len(aligner.emissions(wave[:10])) == 0
