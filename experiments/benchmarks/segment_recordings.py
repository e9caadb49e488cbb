"""A long recording whose sentences have known times, and a score for the clips cut from it.

The speech is Asterisk's English prompts (Allison Smith, CC BY-SA 3.0), from Debian's
asterisk-core-sounds-en and asterisk-core-sounds-en-g722, with the bundled LibriVox clips as a
second speaker. After about five minutes the sentences repeat.

clean     pauses of 0.15 to 1.2 s
noisy     the same over noise at 15 dB SNR, with 8 s of chords every minute or so
drifting  clean, but the text lacks four sentences and has two that nobody says
"""

import csv
import gzip
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import av
import jiwer
import numpy as np
import soundfile

RATE = 16000
KINDS = "clean", "noisy", "drifting"
PROMPTS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
TEXTS = Path("/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz")
SPEECH = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "speech"
UNSPOKEN = [
    "The harbour was empty when the lamps were lit.",
    "Nobody had thought to bring the second ladder.",
]
SLACK_SECONDS = 0.05

Row = Mapping[str, Any]  # with `offset`, `duration` and `text`


class Sentence(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str


def words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9']+", text.lower()))


def _trimmed(wave: np.ndarray) -> np.ndarray:
    """Without the silence at its ends, so that the true times are those of the speech."""
    power = (wave[: len(wave) // 160 * 160].reshape(-1, 160) ** 2).mean(1)
    loud = np.flatnonzero(power > power.max() * 1e-3)
    wave = wave[loud[0] * 160 : (loud[-1] + 1) * 160]
    return wave * 0.05 / wave.std()


def _sentences(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray, str]]:
    """Single sentences in random order, with the second speaker's among the first 40."""
    found = {}
    with gzip.open(TEXTS, "rt") as lines:
        for line in lines:
            name, _, text = line.strip().partition(": ")
            is_one = re.fullmatch(r"[A-Z][A-Za-z0-9', -]+[.?!]", text)
            if is_one and 4 <= len(text.split()) <= 20 and (PROMPTS / f"{name}.g722").exists():
                found[text] = PROMPTS / f"{name}.g722"
    listed = [(text, found[text], "a") for text in rng.permutation(sorted(found))]
    lines_of_b = (SPEECH / "transcripts.tsv").read_text().splitlines()
    for name, text in csv.reader(lines_of_b, delimiter="\t"):
        listed.insert(rng.integers(4, 40), (text.capitalize() + ".", SPEECH / name, "b"))
    for text, path, speaker in listed:
        with av.open(str(path), "r", format="g722" if speaker == "a" else None) as file:
            wave = np.concatenate([frame.to_ndarray().ravel() for frame in file.decode(audio=0)])
        yield str(text), _trimmed(wave.astype(float) / 32768), speaker


def _chords(rng: np.random.Generator) -> np.ndarray:
    time = np.arange(RATE) / RATE
    notes = (220 * 2 ** ((rng.integers(12) + np.array([0, 4, 7, 12])) / 12) for _ in range(8))
    tones = (np.sin(2 * np.pi * hertz[:, None] * time).sum(0) for hertz in notes)
    return np.concatenate([0.04 * np.exp(-2 * time) * tone for tone in tones])


def make(path: Path, seed: int, minutes: float, kind: str) -> tuple[list[Sentence], str]:
    """Write the audio. Gives its sentences, and its text."""
    rng, parts, truth, at, music = np.random.default_rng(seed), [], [], 0, 30 * RATE
    for text, wave, speaker in itertools.cycle(_sentences(rng)):
        if at > minutes * 60 * RATE:
            break
        pause = np.zeros(int(rng.uniform(0.15, 1.2) * RATE))
        if kind == "noisy" and at > music:
            pause, music = np.concatenate([pause, _chords(rng), pause]), at + 60 * RATE
        parts += [pause, wave]
        at += len(pause) + len(wave)
        truth.append(Sentence((at - len(wave)) / RATE, at / RATE, text, speaker))
    wave = np.concatenate([*parts, np.zeros(RATE)])
    wave += rng.normal(0, 0.05 * 10 ** (-(15 if kind == "noisy" else 50) / 20), len(wave))
    texts = [sentence.text for sentence in truth]
    if kind == "drifting":
        third = len(texts) // 3
        texts = texts[3:third] + texts[third + 1 : 2 * third] + UNSPOKEN + texts[2 * third :]
    soundfile.write(path, wave.clip(-1, 1), RATE)
    return truth, " ".join(texts)


def inside(row: Row, truth: Sequence[Sentence]) -> list[Sentence]:
    """The sentences that a clip has some of."""
    start, end = row["offset"], row["offset"] + row["duration"]
    return [s for s in truth if min(end, s.end) - max(start, s.start) > SLACK_SECONDS]


def score(rows: Sequence[Row], truth: Sequence[Sentence]) -> dict[str, float]:
    """A clean clip holds whole sentences. The word error rate is that of the clean clips."""
    kept, said, written, mixed, idle = set[Sentence](), [], [], 0, 0
    for row in rows:
        if not (held := inside(row, truth)):
            idle += 1
            continue
        mixed += len({sentence.speaker for sentence in held}) > 1
        start, end = row["offset"], row["offset"] + row["duration"]
        if start <= held[0].start + SLACK_SECONDS and end >= held[-1].end - SLACK_SECONDS:
            kept.update(held)
            said.append(words(" ".join(sentence.text for sentence in held)))
            written.append(words(row["text"]))
    count = max(len(rows), 1)
    return {
        "clean": len(said) / count,
        "exact_text": sum(a == b for a, b in zip(said, written, strict=True)) / count,
        "sentences_kept": len(kept) / len(truth),
        "wer": jiwer.wer(said, written) if said else 1.0,
        "two_speakers": mixed / count,
        "without_speech": idle,
    }
