import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codeclab.recognition.emissions import Alphabet
from codeclab.recognition.spelling import Speller
from codeclab.segmenting.script import Mark, Script
from tests.recognition import tones

SPELL = Speller(Alphabet(["", *tones.LATIN]))


def sentences(text, language=None):
    script = Script(text, SPELL, language)
    parts = np.split(np.arange(len(script)), np.flatnonzero(script.marks == Mark.END)[1:-1])
    return [script.text_of(part) for part in parts]


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        (None, ["Mr. Smith paid $3.50, i.e. a lot.", "J. K. Rowling left."]),
        (
            None,
            ['"It rains.', 'Come in."', '"Really?" she asked.', "(She knew.)", "So 😀.", "End."],
        ),
        ("de", ["Am 3. Mai kam Dr. Müller.", "„Gut.“", "»Ja.«"]),
        ("fr", ["« Il pleut ! »", "— Vraiment ?", "Oui."]),
        ("es", ["¿Qué hora es?", "¡Tarde!"]),
        ("hi", ["यह एक वाक्य है।", "यह दूसरा है।"]),
        ("no such", ["One.", "Two."]),
    ],
)
def test_sentences(language, expected):
    assert sentences(" ".join(expected), language) == expected


def test_scripts_with_no_spaces():
    assert sentences("これはペンです。「はい。」MacBookを3台。") == [
        "これはペンです。",
        "「はい。」",
        "MacBookを3台。",
    ]
    assert sentences("สวัสดีครับ\nยินดี") == ["สวัสดีครับยินดี"]


@settings(max_examples=150)
@given(
    st.text(
        st.sampled_from("aB1 .\n\r\t\"'«»[]-—…。中ーก้$😀\u0301\u200b\u2028")
        | st.characters(codec="utf-8")
    )
)
def test_the_words_have_every_letter_once_and_in_order(text):
    script = Script(text, SPELL)
    assert (np.diff(script.spans.ravel()) >= 0).all()
    written = "".join(script.word(number) for number in range(len(script)))
    assert [c for c in written if c.isascii() and c.isalnum()] == [
        c for c in text if c.isascii() and c.isalnum()
    ]
    assert all(script.words.labels)
    assert script.marks[0] == script.marks[-1] == Mark.END
