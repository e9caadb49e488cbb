"""What counts as silence: for trimming, and for the gain."""

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.corpus.preparation import levels
from tests.corpus.preparation.speaking import RATE, TALK, recording, row, tokenize


@pytest.fixture(scope="module")
def sentence():
    return soundfile.read(codeclab.sample_speech() / "austen-2.flac", dtype="float32")[0]


def noise(seconds, level_db, slope=0, rate=16000):
    """White, or with a `slope` of 1, pink."""
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=round(seconds * rate)))
    wave = np.fft.irfft(
        spectrum / np.maximum(np.arange(len(spectrum)) / seconds, 20) ** (slope / 2)
    )
    return wave / wave.std() * 10 ** (level_db / 20)


def with_clicks(audio, *seconds, height=0.9):
    audio = audio.copy()
    for second in seconds:
        audio[round(second * RATE) :][:40] += height * np.sin(np.arange(40))
    return audio


PADDED = np.pad(TALK, RATE)  # with sound from 1.5 to 5.7 s


@pytest.mark.parametrize(
    ("audio", "span"),
    [
        (with_clicks(PADDED, 0.1, 0.2, 7.1), (1.4, 5.8)),
        (with_clicks(PADDED / 50, 0.5), (1.4, 5.8)),
        (PADDED - 0.02, (1.4, 5.8)),
        (PADDED + np.linspace(0, 0.05, len(PADDED)), (1.4, 5.8)),
        (with_clicks(PADDED, 5.8), (1.4, 5.91)),
        (with_clicks(np.zeros(2 * RATE), 1), (0.9, 1.11)),
    ],
    ids=[
        "clicks",
        "a click far above the speech",
        "offset",
        "drift",
        "a final stop",
        "only a click",
    ],
)
def test_what_trimming_keeps(tmp_path, audio, span):
    [kept] = tokenize([row(audio)], tmp_path, trim=True)
    first = kept["piece_offset"]
    assert (first, first + kept["num_samples"] / RATE) == pytest.approx(span)


def test_trimming_keeps_a_soft_word_but_not_a_blank_interval(tmp_path):
    words = [[0.0, 1.0, "sil"], [1.0, 1.5, "hush"], [5.7, 7.2, "<eps>"]]
    [kept] = tokenize([row(PADDED, words=words)], tmp_path, trim=True)
    assert (kept["piece_offset"], kept["num_samples"] / RATE) == pytest.approx((0.9, 4.9))


def test_room_tone_is_not_raised_and_quiet_speech_is(tmp_path, sentence):
    hum = 0.003 * np.sin(2 * np.pi * 60 * np.arange(32000) / 16000)
    tones = [
        noise(3, -55),
        noise(8, -46, 1),
        hum + noise(2, -70),
        with_clicks(noise(2, -60), 1, height=0.02),
    ]
    quiet = sentence / 50
    speech = [quiet, quiet + noise(len(quiet) / 16000, -72), np.r_[noise(9, -80), quiet]]
    corpus = tokenize(
        [row(audio, 16000) for audio in tones + speech], tmp_path, 16000, loudness=-23
    )
    assert corpus.column("gain_db")[:4] == [0] * 4
    for audio, gain in zip(speech, corpus.column("gain_db")[4:], strict=True):
        assert levels.loudness([audio], 16000) + gain == pytest.approx(-23, abs=0.01)


def test_a_long_pause_gives_no_rows_but_a_faint_recording_does(tmp_path, sentence):
    talk = np.r_[sentence, np.zeros(10 * 16000), sentence]
    rows = [row(talk + noise(len(talk) / 16000, -58, 1), 16000), row(noise(2, -58), 16000)]
    corpus = tokenize(rows, tmp_path, 16000, max_seconds=4, trim=True)
    assert corpus.column("source_row") == [0, 0, 1]


@pytest.mark.parametrize("rate", [1000, 2000, 4000, 22050, 192000])
def test_loudness_at_any_rate(rate):
    """K-weighting leaves 310 Hz nearly as it is."""
    assert levels.loudness([recording([(0, 1)], 1, rate)], rate) == pytest.approx(-23.8, abs=0.3)
