import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from codeclab.evaluation import evaluate
from codeclab.evaluation.metrics import lag
from tests.evaluation.helpers import clips_in, late, noisy, speech, write

WAVE = speech()[8000:32000]


@settings(max_examples=15)
@given(st.integers(-2000, 4000), st.sampled_from([-1, 0.3]))
def test_a_waveform_is_placed_to_the_sample(samples, gain):
    decoded = gain * noisy(0.01)(late(WAVE, samples), 16000)
    assert lag.measure(WAVE, decoded, 16000) == samples / 16000


@pytest.mark.parametrize("samples", [0, 320, -800])
def test_a_vocoder_is_placed_by_its_envelope(samples):
    spectra = signal.stft(WAVE, nperseg=128)[2]
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(spectra.shape))
    whispered = signal.istft(np.abs(spectra) * phases)[1]
    found = lag.measure(WAVE, late(whispered, samples), 16000)
    assert found == pytest.approx(samples / 16000, abs=0.004 if samples else 0)


def test_what_is_unlike_the_clip_has_no_lag():
    for decoded in (noisy(1)(0 * WAVE, 16000), 0 * WAVE, WAVE[:0], speech(1)[: len(WAVE)]):
        assert lag.measure(WAVE, decoded, 16000) is None


def test_a_steady_lag_is_removed_unless_it_is_to_count(tmp_path):
    clips_in(tmp_path, ["a.wav", "b.wav"])
    systems = {"prompt": noisy(0.001), "slow": lambda x, rate: late(noisy(0.001)(x, rate), 320)}
    report = evaluate(tmp_path, systems, metrics="stoi", align=False)
    prompt, slow = report.results
    assert "slow is 20 ms late; that was not removed" in str(report)
    assert (prompt.lag.median, slow.lag.median, slow.lag.removed) == (0, 0.02, 0)
    assert slow.scores["stoi"].difference.mean < -0.1

    report = evaluate(tmp_path, systems, metrics="stoi")
    assert [result.lag.removed for result in report.results] == [0, 0.02]
    assert report.results[1].scores["stoi"].values == prompt.scores["stoi"].values
    assert "slow was 20 ms late; that was removed" in str(report)


def test_an_early_codec_is_moved_at_its_own_rate(tmp_path):
    """8 samples at 24 kHz, as DAC has, are not a whole number at 16 kHz."""
    write(tmp_path / "a.wav", WAVE * signal.windows.tukey(len(WAVE), 0.1))

    def codec(samples):
        return lambda x, rate: (late(soxr.resample(x, rate, 24000), samples), 24000)

    exact, early = evaluate(tmp_path, [codec(0), codec(-8)], metrics="si_sdr").results
    assert early.lag.removed == -8 / 24000
    assert early.scores["si_sdr"].mean == pytest.approx(exact.scores["si_sdr"].mean, abs=0.1)


def test_a_lag_that_varies_is_reported_and_left(tmp_path):
    clips_in(tmp_path, ["a.wav", "b.wav", "c.wav", "d.wav"])
    lags = iter([100, 900, -400, 2000])
    report = evaluate(tmp_path, lambda x, rate: late(x, next(lags)), metrics="si_sdr")
    found = report.results[0].lag
    assert (found.steady, found.removed) == (False, 0)
    assert found.values == [100 / 16000, 900 / 16000, -400 / 16000, 2000 / 16000]
    assert "varies by clip" in str(report)
