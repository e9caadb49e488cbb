"""From timed words to clips: sentences, divided where they are long and joined where short."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from codeclab.segmenting.causes import Cause
from codeclab.segmenting.script import Mark, Script
from codeclab.segmenting.timing import Timing

LONG_GAP_SECONDS = 2.0  # no clip has a longer one
_END_SECONDS = 0.25  # of pause confirm a doubtful end of a sentence
_GUESSED_END_SECONDS = 0.2  # and a recogniser's full stop
_UNPUNCTUATED_END_SECONDS = 0.4  # of pause end a sentence in a text with no full stops
_UNPUNCTUATED_WORDS = 60  # in a row with no full stop show such a text
_EXTRA_LETTERS = 5  # heard between two words of a clip are speech that its text lacks
_UNHEARD = 0.15  # a word with less confidence may really be somewhere else
_SHORTEST_PART_SECONDS = 1.0  # of a divided sentence, if there is a choice
_MARK_SECONDS = 0.2  # of pause that a comma is worth, when a sentence is divided


@dataclasses.dataclass(frozen=True)
class Clip:
    """Words that are said one after another."""

    words: range  # of the `Timing`
    starts_well: bool = True  # False if it is a scrap of a sentence, or starts in no pause
    ends_well: bool = True
    speaker: str | None = None
    cause: Cause | None = None  # why it is left out


@dataclasses.dataclass(frozen=True)
class Cutter:
    """Makes and judges the clips of one recording."""

    script: Script
    timing: Timing
    agreement: np.ndarray  # see `Alignment`
    min_seconds: float
    max_seconds: float
    min_confidence: float
    is_transcribed: bool = False  # the text is a recogniser's

    def span(self, words: range) -> tuple[float, float]:
        return float(self.timing.cut_before[words[0]]), float(self.timing.cut_after[words[-1]])

    def seconds(self, words: range) -> float:
        start, end = self.span(words)
        return end - start

    def text(self, words: range) -> str:
        return self.script.text_of(self.timing.number[words.start : words.stop])

    def confidence(self, words: range) -> float:
        """The mean probability of the text's letters. A clip with only numbers has none."""
        frames = self.agreement[self.timing.first[words[0]] : self.timing.last[words[-1]] + 1]
        judged = frames[~np.isnan(frames)]
        return float(judged.mean()) if len(judged) else 0.0

    def sentences(self) -> list[Clip]:
        """Every word that is said, in clips of at most `max_seconds` where that can be."""
        timing, found = self.timing, list[Clip]()
        for words in _between(range(len(timing)), np.flatnonzero(self._sentence_starts())):
            first, last = timing.number[words[0]], timing.number[words[-1]]
            whole = Clip(words, self._may_start(words[0], first), self._may_end(words[-1], last))
            found += self._divided(whole)
        return found

    def split(self, clip: Clip, starts: Iterable[int]) -> list[Clip]:
        """The clip in parts. A new one starts with each of the rising words `starts`."""
        return [
            dataclasses.replace(
                clip,
                words=words,
                starts_well=clip.starts_well or words.start > clip.words.start,
                ends_well=clip.ends_well or words.stop < clip.words.stop,
            )
            for words in _between(clip.words, starts)
        ]

    def judged(self, clip: Clip) -> Clip:
        """The clip, with a cause if its text and its sound disagree."""
        words, timing = clip.words, self.timing
        is_bad = (
            self.confidence(words) < self.min_confidence
            or not (clip.starts_well and clip.ends_well)
            or self._faults(words[1:]).any()
            or any(map(self._is_doubtful_seam, (words.start, words.stop)))
            # A number matches any sound, so it may hide speech that the text lacks.
            or any(timing.letters[i] > self.script.most_letters(timing.number[i]) for i in words)
        )
        if is_bad and self.min_confidence > 0:
            return dataclasses.replace(clip, cause=clip.cause or Cause.ALIGNED_BADLY)
        return clip

    def finished(self, clips: list[Clip]) -> list[Clip]:
        """Join clips with no pause between, then short ones. Judge the lengths and the cuts."""
        timing = self.timing

        def lack_a_pause(left: Clip, right: Clip) -> bool:
            last = left.words[-1]
            # A recogniser often writes a full stop where the speaker only went on to a new clause.
            is_guess = self.is_transcribed and self.script.word(timing.number[last]).endswith(".")
            if is_guess and timing.pause_before(right.words[:1])[0] < _GUESSED_END_SECONDS:
                return True
            return not (timing.quiet_after[last] and timing.quiet_before[last + 1])

        def one_is_short(left: Clip, right: Clip) -> bool:
            return min(self.seconds(left.words), self.seconds(right.words)) < self.min_seconds

        for wanted in (lack_a_pause, one_is_short):
            joined = clips[:1]
            for clip in clips[1:]:
                if wanted(joined[-1], clip) and self._can_join(joined[-1], clip):
                    words = range(joined[-1].words.start, clip.words.stop)
                    joined[-1] = dataclasses.replace(clip, words=words)
                else:
                    joined.append(clip)
            clips = joined
        return [dataclasses.replace(clip, cause=clip.cause or self._misfit(clip)) for clip in clips]

    def _is_doubtful_seam(self, word: int) -> bool:
        """Whether a phrase is divided before `word`, and a word may lie on the wrong side."""
        if not 0 < word < len(self.timing):
            return False
        if self.script.marks[self.timing.number[word]] > Mark.NONE:
            return False
        beside = range(word - 1, word), range(word, word + 1)
        return any(0 < self.confidence(words) < _UNHEARD for words in beside)

    def _misfit(self, clip: Clip) -> Cause | None:
        seconds, timing = self.seconds(clip.words), self.timing
        if seconds > self.max_seconds:
            return Cause.TOO_LONG
        if not (timing.quiet_before[clip.words[0]] and timing.quiet_after[clip.words[-1]]):
            return Cause.NO_PAUSE
        return Cause.TOO_SHORT if seconds < self.min_seconds else None

    def _can_join(self, left: Clip, right: Clip) -> bool:
        seam = range(right.words.start, right.words.start + 1)
        return (
            not (left.cause or right.cause)
            and left.speaker == right.speaker
            and self.timing.pause_before(seam)[0] < LONG_GAP_SECONDS
            and self.timing.extra_before[seam.start] < _EXTRA_LETTERS
            and self.seconds(range(left.words.start, right.words.stop)) <= self.max_seconds
        )

    def _sentence_starts(self) -> np.ndarray:
        """Whether a sentence starts at each word that is said, but the first."""
        timing, script = self.timing, self.script
        starts = np.zeros(len(timing), bool)
        if len(timing) > 1:
            # The strongest mark since the word before, which the text may have skipped to.
            marks = np.maximum.reduceat(
                script.marks[: timing.number[-1] + 1], timing.number[:-1] + 1
            )
            pauses = timing.pause_before(range(1, len(timing)))
            starts[1:] = (
                (marks == Mark.END)
                | ((marks == Mark.MAYBE_END) & (pauses >= _END_SECONDS))
                | (self._unpunctuated()[timing.number[1:]] & (pauses >= _UNPUNCTUATED_END_SECONDS))
                | (pauses >= LONG_GAP_SECONDS)
            )
        return starts

    def _unpunctuated(self) -> np.ndarray:
        """Whether each of the script's words lies in a long stretch with no end of a sentence."""
        ends = self.script.has_full_stop
        stretch = np.cumsum(ends) - ends
        return (np.bincount(stretch)[stretch] > _UNPUNCTUATED_WORDS) | (not ends.any())

    def _may_start(self, word: int, number: int) -> bool:
        """False if the words just before it are not said, and are no heading, name or note."""
        skipped = word == 0 or self.timing.number[word - 1] < number - 1
        if number and skipped and self.script.optional[number - 1]:
            return True
        return not skipped or bool(self.script.marks[number] >= Mark.BREAK)

    def _may_end(self, word: int, number: int) -> bool:
        skipped = word == len(self.timing) - 1 or self.timing.number[word + 1] > number + 1
        return not skipped or bool(self.script.marks[number + 1] >= Mark.BREAK)

    def _faults(self, words: range) -> np.ndarray:
        """Whether speech is missing from the text, or text from the speech, before each word."""
        numbers = self.timing.number[words.start - 1 : words.stop]
        unsaid = np.zeros(len(words), bool)
        for at in np.flatnonzero(np.diff(numbers) > 1):
            unsaid[at] = not self.script.optional[numbers[at] + 1 : numbers[at + 1]].all()
        return unsaid | (self.timing.extra_before[words.start : words.stop] >= _EXTRA_LETTERS)

    def _divided(self, clip: Clip) -> Iterator[Clip]:
        waiting = [clip]
        while waiting:
            clip = waiting.pop()
            if len(clip.words) == 1 or self.seconds(clip.words) <= self.max_seconds:
                yield clip
            else:
                waiting += reversed(self.split(clip, [self._best_pause(clip.words)]))

    def _best_pause(self, words: range) -> int:
        """The word to start the second part with."""
        timing, inner = self.timing, np.arange(words.start + 1, words.stop)
        start, end = self.span(words)
        shorter = np.minimum(timing.cut_after[inner - 1] - start, end - timing.cut_before[inner])
        score = timing.pause_before(words[1:]) + self._faults(words[1:])
        score += _MARK_SECONDS * (self.script.marks[timing.number[inner]] > Mark.NONE)
        score += _MARK_SECONDS * shorter / (end - start)  # among equal pauses, the middle one
        is_long_enough = shorter >= max(self.min_seconds, _SHORTEST_PART_SECONDS)
        is_quiet = timing.quiet_after[inner - 1] & timing.quiet_before[inner]
        return int(inner[np.lexsort((score, is_long_enough, is_quiet))[-1]])


def _between(words: range, starts: Iterable[int]) -> list[range]:
    edges = [words.start, *map(int, starts), words.stop]
    return [range(*pair) for pair in itertools.pairwise(edges) if pair[0] < pair[1]]
