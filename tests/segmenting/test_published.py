"""Real speech, with the published models. experiments/benchmarks/segment.py measures far more."""

import numpy as np
import pytest
import soundfile

from codeclab.recognition.recogniser import DEFAULT
from codeclab.storage import hub
from tests import support
from tests.segmenting.helpers import rows_of, segment, texts

pytestmark = pytest.mark.published
TEXTS = {
    2: "He was not an ill-disposed young man.",
    3: "Unless to be rather cold-hearted, and rather selfish, is to be ill disposed.",
    5: "He might even have been made amiable himself!",
}


@pytest.fixture
def spans(tmp_path):
    """Write three sentences, then chords, with noise. Gives the times of each one's loud part."""
    try:
        hub.fetch(DEFAULT, "config.json")
    except hub.HubUnreachableError as error:
        pytest.skip(f"the hub does not serve the published weights: {error}")
    parts, found = [], []
    for number in TEXTS:
        wave = soundfile.read(support.SPEECH / f"austen-{number}.wav")[0]
        loud = np.flatnonzero(abs(wave) > 0.1 * abs(wave).max())
        found.append((sum(map(len, parts)) + loud[[0, -1]]) / 16000)
        parts += [wave, np.zeros(3200)]
    time = np.arange(32000) / 16000
    wave = np.concatenate(
        [*parts, 0.02 * sum(np.sin(2 * np.pi * f * time) for f in (220, 277, 330))]
    )
    soundfile.write(
        tmp_path / "talk.wav", wave + np.random.default_rng(0).normal(0, 0.002, len(wave)), 16000
    )
    return found


def assert_hold(rows, spans):
    for row, (start, end) in zip(rows, spans, strict=True):
        assert start - 0.7 < row["offset"] < start - 0.1
        assert end + 0.1 < row["offset"] + row["duration"] < end + 0.8
        assert row["confidence"] > 0.85


def test_a_text_that_drifts(tmp_path, spans):
    (tmp_path / "talk.txt").write_text(
        f"CHAPTER 1\n\n{TEXTS[2]} Nobody reads this note. {TEXTS[5]}"
    )
    summary = segment(tmp_path / "talk.wav", tmp_path / "out", aligner=DEFAULT)
    assert texts(rows_of(summary)) == [TEXTS[2], TEXTS[5]]
    assert_hold(rows_of(summary), spans[::2])
    assert 3600 * summary.left_out["speech that the text lacks"] == pytest.approx(4.7, abs=0.5)

    (tmp_path / "talk.txt").write_text("Il était un jeune homme. Il avait le cœur un peu froid.")
    [failure] = segment(tmp_path / "talk.wav", tmp_path / "out", aligner=DEFAULT).failures
    assert "aligns badly throughout" in failure["cause"]


def test_whisper_transcribes(tmp_path, spans):
    pytest.importorskip("transformers")
    summary = segment(
        tmp_path / "talk.wav", tmp_path / "out", aligner=DEFAULT, asr="openai/whisper-tiny"
    )
    rows = rows_of(summary)
    assert "young man" in rows[0]["text"]
    assert rows[-1]["text"].endswith("made amiable himself.")
    assert spans[0][0] - 0.7 < rows[0]["offset"] < spans[0][0]
    assert_hold(rows[-1:], spans[-1:])
