"""Recordings whose words are tones at known times, and a codec that costs nothing."""

import numpy as np

import codeclab

RATE = 8000
FIRST, SECOND = "He was not ill-disposed.", "Then 20 men came!"
TEXT = f"{FIRST} {SECOND}"
SPOKEN = "he was not ill disposed then twenty men came"
# Two sentences, from 0.5 to 2.5 s and from 3.1 to 4.7 s, of a recording of 5.2 s.
STARTS = [0.5, 0.9, 1.3, 1.7, 2.1, 3.1, 3.5, 3.9, 4.3]
TIMES = [(w, start, round(start + 0.4, 1)) for w, start in zip(SPOKEN.split(), STARTS, strict=True)]


def recording(spans, seconds, rate=RATE):
    audio = np.zeros(round(seconds * rate), np.float32)
    for *_, start, end in spans:
        time = np.arange(round(start * rate), round(end * rate))
        audio[time] = 0.1 * np.sin(2 * np.pi * 310 * time / rate)
    return audio


TALK = recording(TIMES, 5.2)


def words(times=TIMES, shift=0):
    return [{"word": word, "start": a + shift, "end": b + shift} for word, a, b in times]


def row(audio=TALK, rate=RATE, **fields):
    return {"audio": {"array": np.float32(audio), "sampling_rate": rate}} | fields


def free_codec(rate=RATE):
    sizes = {"sample_rate": rate, "hop": 160, "num_codebooks": 1, "codebook_size": 2}
    return codeclab.Tokenizer.from_functions(
        lambda wave: np.zeros((-(len(wave) // -160), 1), int), name="free", **sizes
    )


def tokenize(source, out, rate=RATE, **options):
    tok = free_codec(rate)
    return codeclab.tokenize(source, out, tok, progress=False, on_failure=lambda _: None, **options)
