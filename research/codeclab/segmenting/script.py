"""A recording's text as words, with how strongly each is parted from the one before."""

import enum
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex
import sentencex

from codeclab.recognition.alignment import Words
from codeclab.recognition.spelling import ANY, Speller

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]"  # the last has Thai and Khmer
_DASH = r"(?:[\u2013\u2014]|--)"
_OPENING = r"[\p{Ps}\p{Pi}¿¡]"
# In a script with no spaces, each character stands for a word.
_TOKEN = regex.compile(
    rf"{_OPENING}*(?={_UNSPACED})\X(?:(?!{_OPENING})\p{{P}})*"
    rf"|(?:(?!{_OPENING}*{_UNSPACED}|{_DASH})\S)+{_DASH}*|\S"
)
_STARTS_A_PHRASE = regex.compile(rf"{_OPENING}|[\"'#*_>]")
_TAG = regex.compile(r"\[[^\[\]\n]{0,80}\]|\([^()\n]{0,80}\)|\{[^{}\n]{0,80}\}|<[^<>\n]{0,80}>")
_QUOTES = regex.compile(r"[\p{Pi}\p{Pf}\p{Ps}\p{Pe}\"']")
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]")
_AFTER = r"[^\p{L}\p{N}]*$"
_TERMINAL = regex.compile(rf"[\p{{Sentence_Terminal}}…]{_AFTER}")
_CLAUSE = regex.compile(rf"(?:\p{{Terminal_Punctuation}}|{_DASH}){_AFTER}")
_DIGIT_OR_SYMBOL = regex.compile(r"[%&@#§]|[^\p{Latin}\p{P}\s]|(?<=\d)[.:/](?=\d)")
_LETTERS_A_DIGIT = 9  # 7777 is read with 40
_LINE_BREAK_IN_UNSPACED = regex.compile(rf"(?<={_UNSPACED}\p{{P}}*)\s*\n\s*(?=\p{{P}}*{_UNSPACED})")


class Mark(enum.IntEnum):
    """What lies between two words."""

    NONE = 0
    CLAUSE = 1  # a comma or a dash
    BREAK = 2  # a colon, a bracket or a new line: where a heading, a name or a note may end
    MAYBE_END = 3  # a full stop that may be an abbreviation's, or a line that may be a heading
    END = 4


class Script:
    """The words of `text`. Punctuation belongs to the word beside it.

    Attributes:
        spans: Each word's first character and the one after its last.
        marks: [words + 1]: the `Mark` before each word, and at the end.
        optional: Whether a word is often written and not said, as `[music]` or a verse's number.
        has_full_stop: Whether each word ends in a mark that ends a sentence.
    """

    def __init__(self, text: str, spell: Speller, language: str | None = None) -> None:
        self.text = text
        found = list(_words(text, spell))
        self.spans = np.array([span for span, _ in found], int).reshape(-1, 2)
        labels = [spelled for _, spelled in found]
        tags = np.array([tag.span() for tag in _TAG.finditer(text)], int).reshape(-1, 2)
        tag_of_word = np.searchsorted(tags[:, 1], self.spans[:, 0], side="right")
        in_tag = np.append(tags[:, 0], len(text))[tag_of_word] <= self.spans[:, 0]
        self.optional = in_tag | np.array([spelled == (ANY,) for spelled in labels], bool)

        self.marks = np.full(len(found) + 1, Mark.END)
        self.marks[1:-1] = [self._mark_before(word) for word in range(1, len(found))]
        tag_edges = np.flatnonzero(np.diff(np.where(in_tag, tag_of_word, -1))) + 1
        self.marks[tag_edges] = np.maximum(self.marks[tag_edges], Mark.BREAK)
        self.marks[self._first_words(language)] = Mark.END
        self.words = Words(labels, self.marks >= Mark.BREAK)
        self.has_full_stop = np.array(
            [bool(_TERMINAL.search(self.word(i))) for i in range(len(self))], bool
        )

    def __len__(self) -> int:
        return len(self.spans)

    def word(self, number: int) -> str:
        return " ".join(self.text[slice(*self.spans[number])].split())

    def most_letters(self, number: int) -> float:
        """How many letters may be heard for a word that has a number or a symbol, or else inf."""
        labels = self.words.labels[number]
        if ANY not in labels:
            return math.inf
        return len(labels) + _LETTERS_A_DIGIT * len(_DIGIT_OR_SYMBOL.findall(self.word(number))) + 2

    def text_of(self, numbers: Sequence[int] | np.ndarray) -> str:
        """The text's own characters for the rising word `numbers`, on one line."""
        spans = self.spans[numbers]
        following = self.spans[np.asarray(numbers[:-1], int) + 1, 0]
        stops = [*following, spans[-1, 1]]
        text = "".join(
            self.text[start:stop] for start, stop in zip(spans[:, 0], stops, strict=True)
        )
        return regex.sub(r"\s*[\n\t]\s*| {2,}", " ", _LINE_BREAK_IN_UNSPACED.sub("", text))

    def _first_words(self, language: str | None) -> list[int]:
        """Of the sentences, apart from any that would start within a word, as in a web address."""
        found = []
        for start in _sentence_starts(self.text, language):
            if letter := _LETTER_OR_DIGIT.search(self.text, start):
                word = int(np.searchsorted(self.spans[:, 1], letter.start(), "right"))
                if word < len(self) and not _LETTER_OR_DIGIT.search(
                    self.text, self.spans[word, 0], start
                ):
                    found.append(word)
        return found

    def _mark_before(self, number: int) -> Mark:
        before, word = self.word(number - 1), self.word(number)
        is_new_line = "\n" in self.text[self.spans[number - 1, 1] : self.spans[number, 0]]
        ends_clause = _CLAUSE.search(before)
        if _TERMINAL.search(before) or (is_new_line and not ends_clause and word[0].isupper()):
            return Mark.MAYBE_END
        if is_new_line or before.endswith((":", "\uff1a")):
            return Mark.BREAK
        return Mark.CLAUSE if ends_clause else Mark.NONE


def _words(text: str, spell: Speller) -> Iterator[tuple[tuple[int, int], tuple[int, ...]]]:
    """Each word's span and labels. A token with no letters joins a neighbour on its line."""
    word: tuple[tuple[int, int], tuple[int, ...]] | None = None
    start = None  # of tokens that wait for the next word
    previous_end = 0
    for token in _TOKEN.finditer(text):
        if "\n" in text[previous_end : token.start()]:
            yield from [word] if word else []
            word = start = None
        is_apart, previous_end = token.start() > previous_end, token.end()
        if labels := spell(token[0]):
            yield from [word] if word else []
            word, start = ((token.start() if start is None else start, token.end()), labels), None
        elif start is None and word and not (is_apart and _opens(token[0], text[slice(*word[0])])):
            word = (word[0][0], token.end()), word[1]
        elif start is None:
            start = token.start()
    yield from [word] if word else []


def _opens(token: str, word_before: str) -> bool:
    """Whether punctuation that stands alone belongs to the next word, as a dialogue's dash does."""
    is_dash = regex.match(f"{_DASH}|-", token)
    return bool(_TERMINAL.search(word_before) if is_dash else _STARTS_A_PHRASE.match(token))


def _sentence_starts(text: str, language: str | None) -> list[int]:
    # sentencex keeps a quotation in one piece, and a novel's may run for a page.
    plain = _QUOTES.sub(" ", text)
    found: Iterable[dict] = sentencex.get_sentence_boundaries(language or "en", plain)
    starts = [sentence["start_index"] for sentence in found]
    return [at for at in starts if not _goes_on(text, at)]


def _goes_on(text: str, at: int) -> bool:
    """Whether a quotation ends here and its sentence does not, as in `"Really?" she asked.`"""
    return bool(regex.match(r"\W{0,4}\p{Ll}", text, pos=at)) and bool(
        _QUOTES.search(text, max(at - 3, 0), at + 1)
    )
