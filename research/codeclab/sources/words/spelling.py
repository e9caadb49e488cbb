"""Finding timed words in a transcript by their spelling.

Only letters and digits are compared, without case or accents. So it does not matter how either
side is punctuated, or where it puts its spaces.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from codeclab.sources.words.diff import Block, shared_blocks

# Scripts that put no spaces between words. Each of their letters counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_TOKEN = regex.compile(
    rf"[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*"
    rf"|(?:[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]\p{{M}}*)+",
    regex.VERSION1,
)
_TAKES_NO_SPACE = regex.compile(rf"[{_UNSPACED}\u3000-\u303f\uff00-\uff65]")
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}\p{Sc}¿¡#]")
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{P}\s]*$")
_ABBREVIATION = regex.compile(r"\b(Mrs?|Ms|Dr|Prof|St|Mme|Sra?|vs|e\.g|i\.e|[A-HJ-Z])\.\s*$")
_LEAST_SHARE = 0.5  # of letters, that must agree
_TOKENS_FOR_A_WORD = 4  # at most, as in "1,250.75" for a single <unk>
_NOBODY = -1


class Match(NamedTuple):
    """Where a word is written: `text[start:stop]`, with the punctuation that belongs to it."""

    start: int
    stop: int  # equal to `start` if the transcript lacks the word
    is_spelled: bool  # False if only its neighbours place it, as for "twenty" and "20"


class _Letters(NamedTuple):
    """A text's letters and digits, and for each one where it came from."""

    letters: str
    tokens: list[int]  # the number of its written word
    starts: list[int]  # of its character in the text
    stops: list[int]  # the same, after any accents and vowel marks


def match_spelling(text: str, words: Sequence[str]) -> list[Match] | None:
    """Find each of `words` in `text`, in time proportional to their length.

    Args:
        text: A transcript, as the user wrote it.
        words: What a recogniser or aligner timed, in order: words, parts of words, or whole cues.

    Returns:
        A match for each word. They rise and do not overlap, and text that no word has lies between
        them. None if the words are not those of this text: under half of the shorter side agrees.
    """
    written = _letters_of(text)
    spellings = ["".join(map(_folded, word)) for word in words]
    word_of = [number for number, letters in enumerate(spellings) for _ in letters]
    blocks = shared_blocks(written.letters, "".join(spellings))
    shared = sum(block.size for block in blocks)
    if not shared or shared < _LEAST_SHARE * min(len(written.letters), len(word_of)):
        return None

    owners = [_NOBODY] * len(written.letters)  # the word that each written letter belongs to
    agreeing = [0] * len(words)
    for block in _slid_to_word_ends(blocks, text, written, "".join(spellings), word_of):
        owners[block.a : block.a + block.size] = word_of[block.b : block.b + block.size]
        for number in word_of[block.b : block.b + block.size]:
            agreeing[number] += 1
    _complete_tokens(owners, written.tokens)
    _share_out_gaps(owners, written.tokens, spellings)
    spans = _with_punctuation(text, written, owners)

    matches, at = [], 0
    for number, letters in enumerate(spellings):
        start, at = spans.get(number, (at, at))
        matches.append(Match(start, at, agreeing[number] > _LEAST_SHARE * len(letters)))
    return matches


def join_words(words: Iterable[str]) -> str:
    """A transcript made of words or cues, with spaces only where their script has them."""
    words = [word for word in words if word.strip()]
    if 2 * sum(word.startswith(" ") for word in words) > len(words):  # as Whisper writes them
        return "".join(words).strip()
    parts: list[str] = []
    for word in map(str.strip, words):
        if parts and not (is_unspaced(parts[-1][-1]) and is_unspaced(word[0])):
            parts.append(" ")
        parts.append(word)
    return "".join(parts)


def is_unspaced(character: str) -> bool:
    """Whether it is a letter or a mark of a script with no spaces between words."""
    return bool(_TAKES_NO_SPACE.match(character))


def written_words(text: str) -> list[str]:
    """The runs of letters and digits. Each letter of a script without spaces is one."""
    return _TOKEN.findall(text)


def ends_sentence(text: str) -> bool:
    tail = text[-24:]
    return bool(_SENTENCE_END.search(tail)) and not _ABBREVIATION.search(tail)


@functools.lru_cache(maxsize=1 << 14)
def _folded(character: str) -> str:
    """A character's plain letters: "É" gives "e", "ß" gives "ss", and punctuation gives none."""
    if not character.isalnum():
        return ""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", character).casefold()))


def _letters_of(text: str) -> _Letters:
    letters, tokens, starts, stops = list[str](), list[int](), list[int](), list[int]()
    for number, token in enumerate(_TOKEN.finditer(text)):
        for place in range(*token.span()):
            folded = _folded(text[place])
            for letter in folded:
                letters.append(letter)
                tokens.append(number)
                starts.append(place)
                stops.append(place + 1)
            if not folded and tokens[-1:] == [number]:
                stops[-1] = place + 1
    return _Letters("".join(letters), tokens, starts, stops)


def _slid_to_word_ends(
    blocks: list[Block], text: str, written: _Letters, spoken: str, word_of: list[int]
) -> list[Block]:
    """Move the edge between two blocks to the end of a word, where the letters allow both.

    If "They left" follows an unspoken "The end.", its first three letters fit in either place.
    """

    def text_break(i: int) -> int:
        if not 0 < i < len(written.tokens):
            return 2
        between = text[written.stops[i - 1] : written.starts[i]]
        return (written.tokens[i - 1] != written.tokens[i]) + bool(between.strip())

    def word_break(j: int) -> int:
        return not 0 < j < len(word_of) or word_of[j - 1] != word_of[j]

    def agrees(i: int, j: int) -> bool:
        return written.letters[i] == spoken[j]

    slid = [Block(0, 0, 0)]
    for right in [*blocks, Block(len(written.letters), len(spoken), 0)]:
        left = slid.pop()
        i, j = left.a + left.size, left.b + left.size
        back = ahead = 0  # how far the edge can move
        while back < min(left.size, 40) and agrees(right.a - back - 1, right.b - back - 1):
            back += 1
        while ahead < min(right.size, 40) and agrees(i + ahead, j + ahead):
            ahead += 1
        scores = {
            step: text_break(i + step)
            + text_break(right.a + step)
            + word_break(j + step)
            + word_break(right.b + step)
            for step in sorted(range(-back, ahead + 1), key=abs)
        }
        step = max(scores, key=scores.__getitem__)
        slid.append(left._replace(size=left.size + step))
        slid.append(Block(right.a + step, right.b + step, right.size - step))
    return slid


def _runs(values: Sequence[int]) -> Iterable[tuple[int, range]]:
    """Each run of equal values, and its places."""
    at = 0
    for value, run in itertools.groupby(values):
        start, at = at, at + sum(1 for _ in run)
        yield value, range(start, at)


def _complete_tokens(owners: list[int], tokens: list[int]) -> None:
    """Give a written word's unmatched letters to the word that matched its other letters."""
    for _, places in _runs(tokens):
        owner = next((owners[i] for i in places if owners[i] != _NOBODY), _NOBODY)
        for i in places:
            owner = owners[i] = max(owners[i], owner)


def _share_out_gaps(owners: list[int], tokens: list[int], spellings: list[str]) -> None:
    """Give unmatched written words to the unmatched timed words between the same neighbours."""
    for owner, places in list(_runs(owners)):
        if owner != _NOBODY:
            continue
        before = owners[places.start - 1] if places.start else -1
        after = owners[places.stop] if places.stop < len(owners) else len(spellings)
        takers = [number for number in range(before + 1, after) if spellings[number]]
        first = tokens[places.start]
        count = tokens[places[-1]] - first + 1
        if count <= _TOKENS_FOR_A_WORD * len(takers):
            for i in places:
                owners[i] = takers[(tokens[i] - first) * len(takers) // count]


def _with_punctuation(
    text: str, written: _Letters, owners: list[int]
) -> dict[int, tuple[int, int]]:
    """Each word's characters, with those marks on either side that belong to it."""
    spans: dict[int, tuple[int, int]] = {}
    start = 0
    for owner, places in _runs(owners):
        stop = len(text)
        if places.stop < len(owners):
            following = written.starts[places.stop]
            stop = min(written.stops[places[-1]], following)  # a ligature may hold both letters
            stop += _closing_length(text[stop:following])
        part = text[start:stop]
        first = spans[owner][0] if owner in spans else stop - len(part.lstrip())
        spans[owner] = first, max(start + len(part.rstrip()), first)
        start = stop
    return spans


def _closing_length(between: str) -> int:
    """How much of the punctuation between two words belongs to the first."""
    marks = list(regex.finditer(r"\s+", between))
    if not marks:
        opening = _OPENING.search(between)
        return opening.start() if opening else len(between)
    for space, following in itertools.pairwise(marks):
        mark = between[space.end() : following.start()]  # it has spaces on both sides
        starts_speech = mark in "-–—" and ends_sentence(between[: space.start()])  # noqa: RUF001
        if starts_speech or _OPENING.match(mark):
            return space.start()
    return marks[-1].start()
