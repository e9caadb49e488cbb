"""One recording to its clips: align or transcribe, cut, name the speakers, and score."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.recognition.alignment import Piece, align
from codeclab.recognition.emissions import Emissions
from codeclab.recognition.spelling import Speller
from codeclab.segmenting import speech, transcribing, turns, voices
from codeclab.segmenting.causes import BadAlignmentError, Cause
from codeclab.segmenting.clips import Clip, Cutter
from codeclab.segmenting.models import Models, score
from codeclab.segmenting.pauses import Pauses
from codeclab.segmenting.records import KeptClip, LeftOut, Segmented, Word
from codeclab.segmenting.script import Script
from codeclab.segmenting.sound import Sound
from codeclab.segmenting.speech import Span
from codeclab.segmenting.timing import time_words
from codeclab.segmenting.transcribing import Stretch
from codeclab.segmenting.turns import Turn

# A recording aligns badly throughout if too small a share of it aligns well. Another language
# passes `min_confidence` here and there, so "well" is somewhat more than that.
_LEAST_SHARE, _WELL_ABOVE = 0.25, 1.25
# With less speech than this, a recording with no text has only music that sounds like letters.
_LEAST_SPEECH_SECONDS, _LEAST_SPEECH_SHARE = 3.0, 0.1
_MISSED_SECONDS = 1.0  # of speech that a transcript lacks, for which its stretch is tried again
_CLIPS_A_BATCH = 32  # for metrics


class Label(NamedTuple):
    """The speaker of a text from one character on."""

    character: int
    speaker: str | None


class Given(NamedTuple):
    """What the user has for a recording, beside its audio."""

    text: str = ""
    labels: Sequence[Label] = ()
    turns: Sequence[Turn] = ()


def segment_recording(
    sound: Sound, given: Given, models: Models, on_progress: Callable[[float], object]
) -> Segmented:
    """`on_progress` hears of seconds of audio, which add up to no more than the recording's.

    Raises:
        BadAlignmentError: If the recording does not say its text.
    """
    share = 1.0 if given.text else 0.5
    emissions = models.aligner.emissions(sound, lambda seconds: on_progress(share * seconds))
    work = _Work(sound, emissions, Pauses(sound.powers), models)
    phrases = speech.find_speech(emissions, emissions.onsets)
    if given.text:
        cutter = work.cutter(work.script(given.text))
    else:
        cutter = work.transcribed(phrases, lambda seconds: on_progress(share * seconds))
    clips = [cutter.judged(clip) for clip in cutter.sentences()]
    _check_throughout(work, cutter, clips, phrases)

    if given.turns:
        clips = list(turns.by_turns(cutter, clips, given.turns))
    elif models.embed:
        distance = models.options.speaker_distance
        clips = voices.by_voices(cutter, clips, sound, models.embed, distance)
    elif given.labels:
        starts = [label.character for label in given.labels]
        found = np.searchsorted(starts, cutter.script.spans[:, 1]) - 1
        speakers = [given.labels[at].speaker if at >= 0 else None for at in found]
        clips = list(turns.by_labels(cutter, clips, speakers))
    clips = cutter.finished([cutter.judged(clip) for clip in clips])

    left_out = [
        LeftOut(*_rounded(cutter.span(clip.words)), clip.cause, cutter.text(clip.words))
        for clip in clips
        if clip.cause
    ]
    missed = work.speech_outside([cutter.span(clip.words) for clip in clips])
    left_out += [LeftOut(*_rounded(span), Cause.NOT_IN_TEXT) for span in missed]
    return Segmented(
        seconds=sound.seconds,
        clips=work.kept(cutter, [clip for clip in clips if not clip.cause]),
        left_out=sorted(left_out, key=lambda each: each.start),
        unsaid_words=len(cutter.script) - len(cutter.timing) if given.text else 0,
    )


@dataclasses.dataclass(frozen=True)
class _Work:
    sound: Sound
    emissions: Emissions
    pauses: Pauses
    models: Models

    def script(self, text: str) -> Script:
        return Script(text, Speller(self.models.aligner.alphabet), self.models.options.language)

    def cutter(self, script: Script, pieces: Sequence[Piece] | None = None) -> Cutter:
        """`pieces` are those of a recogniser's text, whose times are roughly known."""
        found = align(self.emissions, script.words, self.models.aligner.alphabet, pieces)
        options = self.models.options
        return Cutter(
            script,
            time_words(found, self.emissions, self.pauses, self.sound.seconds),
            found.agreement,
            options.min_seconds,
            options.max_seconds,
            options.min_confidence,
            is_transcribed=pieces is not None,
        )

    def transcribed(self, phrases: list[Span], on_progress: Callable[[float], object]) -> Cutter:
        """Whisper may skip or repeat sentences of a long stretch, which is then tried in parts."""
        longest = transcribing.LONGEST_SECONDS
        spans = speech.stretches(phrases, self.emissions, self.pauses, longest, self.sound.seconds)
        model = self.models.transcriber.transcribe
        first = transcribing.transcribe(model, self.sound, spans, on_progress)
        cutter = self._aligned(first)
        missed = self._missed_seconds(cutter, spans)

        parts = {
            at: speech.divided(spans[at], self.emissions, longest / 2)
            for at in np.flatnonzero(missed >= _MISSED_SECONDS).tolist()
        }
        parts = {at: own for at, own in parts.items() if len(own) > 1}
        if not parts:
            return cutter
        every_part = [span for own in parts.values() for span in own]
        texts = iter(transcribing.transcribe(model, self.sound, every_part, lambda seconds: None))
        again = {at: [next(texts) for _ in own] for at, own in parts.items()}
        second = self._aligned([stretch for own in again.values() for stretch in own])
        is_better = self._missed_seconds(second, spans) < missed - _MISSED_SECONDS / 2
        chosen = (
            again[at] if at in again and is_better[at] else [first[at]] for at in range(len(spans))
        )
        return self._aligned([stretch for own in chosen for stretch in own])

    def _missed_seconds(self, cutter: Cutter, spans: list[Span]) -> np.ndarray:
        """How much of each span's speech is in no good clip."""
        good = [clip for clip in map(cutter.judged, cutter.sentences()) if not clip.cause]
        missed = np.reshape(self.speech_outside([cutter.span(c.words) for c in good]), (-1, 2))
        return np.array([np.ptp(missed.clip(*span), axis=1).sum() for span in spans])

    def _aligned(self, stretches: Sequence[Stretch]) -> Cutter:
        script = self.script("".join(f"{stretch.text}\n" for stretch in stretches))
        characters = np.cumsum([0, *(len(stretch.text) + 1 for stretch in stretches)])
        words = np.searchsorted(script.spans[:, 0], characters)
        times = np.reshape([stretch.span for stretch in stretches], (-1, 2))
        frames = np.minimum(times / self.emissions.frame_seconds, len(self.emissions)).astype(int)
        pieces = [
            Piece(np.arange(words[at], words[at + 1]), np.arange(*frames[at]))
            for at in range(len(stretches))
        ]
        return self.cutter(script, pieces)

    def speech_outside(self, spans: Sequence[tuple[float, float]]) -> list[Span]:
        """The speech that lies in none of the rising `spans`."""
        onsets = self.emissions.onsets
        place = np.searchsorted(np.ravel(spans), onsets * self.emissions.frame_seconds, "right")
        between = np.split(onsets, np.flatnonzero(np.diff(place)) + 1)
        outside = (
            letters for letters, at in zip(between, np.unique(place), strict=False) if at % 2 == 0
        )
        return [span for letters in outside for span in speech.find_speech(self.emissions, letters)]

    def kept(self, cutter: Cutter, clips: list[Clip]) -> list[KeptClip]:
        timing, found = cutter.timing, []
        for at in range(0, len(clips), _CLIPS_A_BATCH):
            batch = clips[at : at + _CLIPS_A_BATCH]
            spans = [_rounded(cutter.span(clip.words)) for clip in batch]
            texts = [cutter.text(clip.words) for clip in batch]
            scores = {
                metric.name: score(metric, [self.sound.between(*span) for span in spans], texts)
                for metric in self.models.metrics
            }
            for row, clip in enumerate(batch):
                words = [
                    Word(
                        cutter.script.word(timing.number[word]),
                        *_rounded((timing.start[word], timing.end[word])),
                    )
                    for word in clip.words
                ]
                confidence = round(cutter.confidence(clip.words), 3)
                own = {name: values[row] for name, values in scores.items()}
                found.append(
                    KeptClip(*spans[row], texts[row], words, confidence, clip.speaker, own)
                )
        return found


def _rounded(span: tuple[float, float]) -> tuple[float, float]:
    """To whole milliseconds, and never past the recording's end."""
    start, end = (int(time * 1000 + 1e-6) / 1000 for time in span)
    return start, end


def _check_throughout(work: _Work, cutter: Cutter, clips: list[Clip], phrases: list[Span]) -> None:
    """A text may cover a part of its recording, or the reverse, but the shorter must align."""
    script, timing = cutter.script, cutter.timing
    lengths = np.array(list(map(len, script.words.labels)), int)
    heard = work.emissions.onsets * work.emissions.frame_seconds
    spoken = np.count_nonzero(np.searchsorted(np.ravel(phrases), heard, "right") % 2)
    if cutter.is_transcribed:
        seconds = sum(end - start for start, end in phrases)
        if seconds < max(_LEAST_SPEECH_SECONDS, _LEAST_SPEECH_SHARE * work.sound.seconds):
            return
    well = min(_WELL_ABOVE * cutter.min_confidence, max(cutter.min_confidence, 0.8))
    good = (clip.words for clip in clips if cutter.confidence(clip.words) >= well)
    aligned = sum(lengths[timing.number[words.start : words.stop]].sum() for words in good)
    share = aligned / max(spoken if cutter.is_transcribed else min(spoken, lengths.sum()), 1)
    if share >= _LEAST_SHARE or not cutter.min_confidence:
        return
    if not (len(script) or cutter.is_transcribed):
        raise BadAlignmentError(
            "its text has no words; correct it, or empty it to have it transcribed"
        )
    if not spoken:
        raise BadAlignmentError(
            "has a text, but no speech is heard; check the audio and its channel"
        )
    what = "--asr" if cutter.is_transcribed else "that the text is this recording's,"
    raise BadAlignmentError(
        f"aligns badly throughout (only {share:.0%} aligns well); check {what} and that --aligner "
        "knows its language, or accept it with a lower --min-confidence"
    )
