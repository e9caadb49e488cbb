"""Timed words are found in a transcript by their spelling."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codeclab.sources.words import diff, join_words, match_spelling


def written(text, words):
    return [text[match.start : match.stop] for match in match_spelling(text, words)]


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("An ill-disposed man.", "an ill disposed man", "An|ill-|disposed|man."),
        ("Made amiable himself!", "made <unk> himself", "Made|amiable|himself!"),
        ("He might — even — go.", "HE MIGHT EVEN GO", "He|might —|even —|go."),
        ("Mr. Smith paid $20 then", "mister smith paid twenty then", "Mr.|Smith|paid|$20|then"),
        ("In 1811 he left", "in eighteen eleven he left", "In|1811||he|left"),
        ("Well, he left", "well um he left", "Well,||he|left"),
        ('He said, "Go." (Then left.)', "he said go then left", 'He|said,|"Go."|(Then|left.)'),
        ("Oui ! « Été » fini. — Non.", "oui ete fini non", "Oui !|« Été »|fini.|— Non."),
        ("Große ﬁsche. ¿Qué?", "grosse fische que", "Große|ﬁsche.|¿Qué?"),
        ("我用 iPad 看。「好」", "我 用 i P a d 看 好", "我|用|i|P|a|d|看。|「好」"),
        ("वह घर गया। ठीक है।", "वह घर गया ठीक है", "वह|घर|गया।|ठीक|है।"),
        ("ไปไหนดี", "ไป ไหน ดี", "ไป|ไหน|ดี"),
        ("안녕 하세요. 네!", "안녕하세요 네", "안녕 하세요.|네!"),
        ("He left. The end came. They ran.", "he left they ran", "He|left.|They|ran."),
        ("He left. The end came. The cat ran.", "he left the cat ran", "He|left.|The|cat|ran."),
        ("Chapter one. He was there. Finis", "he was there", "He|was|there."),
    ],
)
def test_each_word_gets_the_transcripts_own_characters(text, words, expected):
    assert written(text, words.split()) == expected.split("|")


def test_a_word_that_only_its_neighbours_place_is_marked():
    matches = match_spelling("He paid 20 pounds.", ["he", "paid", "twenty", "pounds"])
    assert [match.is_spelled for match in matches] == [True, True, False, True]


@pytest.mark.parametrize("text", ["Il n'était pas méchant du tout.", "他不是坏人。", "", "..."])
def test_another_text_does_not_match(text):
    assert match_spelling(text, ["he", "was", "not", "an", "ill", "disposed", "man"]) is None


@given(st.text("ab É.—「我ि한ﬁ'\n", max_size=30), st.lists(st.text("abe 我f한.", max_size=4)))
def test_matches_rise_within_any_text(text, words):
    matches = match_spelling(text, words)
    edges = [edge for match in matches or () for edge in match[:2]]
    assert [0, *edges, len(text)] == sorted([0, *edges, len(text)])
    assert matches is None or len(matches) == len(words)


def vocabulary(count, seed):
    chance = random.Random(seed)
    return ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(count)]


@pytest.mark.parametrize("repeats", [1, 12])
def test_a_long_text_with_errors_is_compared_a_window_at_a_time(monkeypatch, repeats):
    """With a preface that nobody reads, or with so many repeats that no passage is unique."""
    compared, sizes = diff._compared, []
    monkeypatch.setattr(
        diff,
        "_compared",
        lambda a, b, *parts: sizes.extend(map(len, parts)) or compared(a, b, *parts),
    )
    words = vocabulary(6000 // repeats, 0) * repeats
    preface = vocabulary(2000 if repeats == 1 else 20, 1)
    heard = ["<xyz>" if number % 25 == 7 else word for number, word in enumerate(words)]
    assert written(" ".join(preface + words), heard) == words
    assert 0 < max(sizes) <= diff._WINDOW


def test_words_are_joined_as_their_script_has_it():
    assert join_words([" Il", " n", "'était", " pas"]) == "Il n'était pas"
    assert join_words(["he", "", "left."]) == "he left."
    assert join_words(["我", "用", "iPad", "看", "。", "好"]) == "我用 iPad 看。好"
