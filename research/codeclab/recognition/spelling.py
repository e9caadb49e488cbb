"""A written word in the letters that an aligner has."""

import itertools
import unicodedata

import regex
from anyascii import anyascii

from codeclab.recognition.emissions import Alphabet

ANY = -1  # the label of a number or a symbol, which matches whatever is said in its place
_UNSPELLED = regex.compile(r"[\p{N}\p{Sc}\p{Sm}%&@#°§]+(?:[.,:/]\p{N}+)*(?:st|nd|rd|th|s)?")
_LETTER = regex.compile(r"[\p{L}\p{M}]")


class Speller:
    """Gives a word's labels. Case and punctuation are dropped.

    A letter that the alphabet lacks is tried without its accents, and then in Latin letters, as
    aligners for many languages expect. Numbers are not spelled out, since the text does not show
    whether 1990 is read as a year, as a count or digit by digit.
    """

    def __init__(self, alphabet: Alphabet) -> None:
        self._labels = alphabet.labels
        self._longest = max(map(len, alphabet.letters))  # some models write pairs, such as "ch"
        self._known: dict[str, tuple[int, ...]] = {}

    def __call__(self, word: str) -> tuple[int, ...]:
        if word not in self._known:
            labels: list[int] = []
            parts = _UNSPELLED.split(unicodedata.normalize("NFKC", word).lower())
            for index, part in enumerate(parts):
                labels += [ANY] * (index > 0) + self._spell("".join(_LETTER.findall(part)))
            runs = itertools.groupby(labels)
            self._known[word] = tuple(
                label for key, run in runs for label in ([ANY] if key == ANY else run)
            )
        return self._known[word]

    def _spell(self, letters: str) -> list[int]:
        labels, at = [], 0
        while at < len(letters):
            tries = (letters[at : at + length] for length in range(self._longest, 0, -1))
            piece = next((piece for piece in tries if piece in self._labels), letters[at])
            labels += [self._labels[piece]] if piece in self._labels else self._stand_in(piece)
            at += len(piece)
        return labels

    def _stand_in(self, letter: str) -> list[int]:
        for spelling in (unicodedata.normalize("NFD", letter), anyascii(letter).lower()):
            if spelling[:1] in self._labels and spelling:
                return [self._labels[part] for part in spelling if part in self._labels]
        return [ANY] if letter.isalpha() and anyascii(letter).isalpha() else []
