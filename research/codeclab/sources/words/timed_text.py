"""A transcript with times: where it can be cut, and what is said between two cuts."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codeclab.sources.words.entries import Word
from codeclab.sources.words.intervals import Intervals
from codeclab.sources.words.spelling import (
    Match,
    ends_sentence,
    is_unspaced,
    join_words,
    written_words,
)
from codeclab.sources.words.timeline import FEW_WORDS, WORD_SECONDS

CUE_ERROR_SECONDS = 0.3  # subtitles are timed for reading
_WORD_ERROR_SECONDS = 0.1


class Gap(NamedTuple):
    """A time between two words, at which the transcript can be divided. It may have no length."""

    start: float
    end: float
    error: float  # by how many seconds its times may be wrong
    ends_sentence: bool  # or a speaker's turn


class _Passage(NamedTuple):
    """A part of the text that goes to one piece: usually a word. It runs up to the next one."""

    first: int  # its first character
    start: float
    end: float
    anchor: float  # the moment that decides which piece has it
    is_cue: bool = False
    speaker: str | None = None


def is_cut_through(start: float, end: float, cut: float) -> bool:
    """Whether a cut is so far inside a word or cue that its text belongs to both sides."""
    margin = CUE_ERROR_SECONDS + 0.01  # cuts lie on a grid
    return start + margin < cut < end - margin


class TimedText:
    """A transcript, divided into passages that each have a time.

    Every character is in one passage, so the pieces' texts join up to the whole.
    """

    def __init__(
        self, text: str, words: Sequence[Word], anchors: Sequence[float], matches: Sequence[Match]
    ) -> None:
        """The sequences have an item for each word, as in `WordTimes`."""
        self._text = text
        self._passages = _passages(text, words, anchors, matches)
        self._stops = [*(passage.first for passage in self._passages[1:]), len(text)]
        self._index = Intervals(
            (min(each.start, each.anchor), max(each.end, each.anchor)) for each in self._passages
        )

    def between(self, start: float, stop: float) -> str | None:
        """What is said between two cuts; "" if nothing is. None if the times do not tell."""
        near = {number: self._passages[number] for number in self._index.touching(start, stop)}
        for cut, each in itertools.product((start, stop), near.values()):
            if is_cut_through(each.start, each.end, cut):
                return None
        own = [number for number, each in near.items() if start <= each.anchor < stop]
        # Where speakers overlap, a piece's passages need not be neighbours in the text.
        runs = [list(run) for _, run in itertools.groupby(enumerate(own), lambda p: p[1] - p[0])]
        parts = (self._text[near[run[0][1]].first : self._stops[run[-1][1]]] for run in runs)
        text = join_words(part.strip() for part in parts)
        return None if own and not text else text  # words that the transcript lacks

    def gaps(self) -> list[Gap]:
        """The times between passages in order, from before the first to after the last."""
        gaps, end, last, ended = [], -math.inf, None, True
        for each, stop in sorted(zip(self._passages, self._stops, strict=True), key=_by_start):
            is_rough = each.is_cue or (last is not None and last.is_cue)
            error = CUE_ERROR_SECONDS if is_rough else _WORD_ERROR_SECONDS
            is_new_turn = last is not None and last.speaker != each.speaker
            if each.start >= end:
                gaps.append(Gap(end, each.start, error, ended or is_new_turn))
            elif each.start >= end - error and each.end > end:  # their times overlap a little
                middle = (end + each.start) / 2
                gaps.append(Gap(middle, middle, error / 2, ended or is_new_turn))
            if each.end >= end:
                end, last = each.end, each
                ended = ends_sentence(self._text[each.first : stop])
        return [*gaps, Gap(end, math.inf, _WORD_ERROR_SECONDS, True)]


def _by_start(pair: tuple[_Passage, int]) -> float:
    return pair[0].start


def _passages(
    text: str, words: Sequence[Word], anchors: Sequence[float], matches: Sequence[Match]
) -> list[_Passage]:
    passages: list[_Passage] = []
    done, was_spelled = 0, True
    for word, anchor, match in zip(words, anchors, matches, strict=True):
        passage = _Passage(match.start, word.start, word.end, anchor, word.is_cue, word.speaker)
        last = passages.pop() if passages else None
        # Of words such as "eighteen eleven" for "1811", only the run as a whole has a place.
        is_spelled = (match.is_spelled and word.is_timed) or not written_words(word.text)
        is_guessed = not (is_spelled or was_spelled)
        if match.start > done and written_words(untimed := text[done : match.start]):
            passages += _around_untimed(text, last, untimed, passage)
        elif last and (is_guessed or _continues(text, word, match)):
            passages.append(_joined(last, passage))
        else:
            passages += filter(None, (last, passage))
        done, was_spelled = match.stop, is_spelled
    last, count = passages.pop(), len(written_words(text[done:]))
    if count > FEW_WORDS:
        passages += [last, _Passage(done, last.end, math.inf, last.end + WORD_SECONDS, True)]
    else:
        passages.append(last._replace(end=last.end + WORD_SECONDS * count))
    return [passages[0]._replace(first=0), *passages[1:]]


def _continues(text: str, word: Word, match: Match) -> bool:
    """Whether a timed word is a later part of a written one, or only punctuation."""
    if match.start == match.stop:
        return not written_words(word.text)
    seam = text[max(match.start - 1, 0) : match.start + 1]
    return not any(char.isspace() or char in "—…" or is_unspaced(char) for char in seam)


def _joined(a: _Passage, b: _Passage) -> _Passage:
    return a._replace(
        start=min(a.start, b.start), end=max(a.end, b.end), is_cue=a.is_cue or b.is_cue
    )


def _around_untimed(
    text: str, before: _Passage | None, untimed: str, after: _Passage
) -> Iterator[_Passage]:
    """Give a time to text that has no timed word. It is said between its neighbours, if at all."""
    count, first = len(written_words(untimed)), after.first - len(untimed)
    earliest = min(before.end if before else 0.0, after.start)
    seconds = after.start - earliest
    if count > FEW_WORDS:
        yield from [before] if before else []
        yield _Passage(first, earliest, after.start, earliest + seconds / 2, is_cue=True)
        yield after
    elif before is None or (
        ends_sentence(text[before.first : first]) and not ends_sentence(untimed)
    ):
        yield from [before] if before else []
        yield after._replace(first=first, start=after.start - min(seconds, WORD_SECONDS * count))
    elif ends_sentence(untimed):
        yield before._replace(end=before.end + min(seconds, WORD_SECONDS * count))
        yield after
    else:
        yield _joined(before, after)
