import math
import sys

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.evaluation import UnscorableError, mel_distance, pesq, si_sdr, stoi
from codeclab.evaluation.metrics.registry import BUILT_IN, DEFAULT, choose
from codeclab.formats import spectra
from tests import support
from tests.evaluation import oracle

CLEAN, DEGRADED, RATE = oracle.clean(), oracle.degraded(), 16000
EXPECTED = dict(np.load(oracle.EXPECTED))
seeds = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("rate", oracle.RATES)
def test_mel_filters_are_librosas(rate):
    for window, bands in oracle.SCALES:
        filters = spectra.mel_filters(rate, window, bands)
        np.testing.assert_allclose(filters, EXPECTED[f"filters {rate} {window}"], 1e-6, 1e-12)
        assert filters.any(axis=1).all()


@pytest.mark.parametrize("name", DEGRADED)
def test_mel_distance_and_si_sdr_match_other_libraries(name):
    assert si_sdr(CLEAN, DEGRADED[name]) == pytest.approx(EXPECTED[f"si_sdr {name}"], abs=1e-9)
    for rate in oracle.RATES:
        found = mel_distance(CLEAN, DEGRADED[name], rate)
        assert found == pytest.approx(EXPECTED[f"mel {name} {rate}"], abs=1e-6)


@settings(max_examples=15)
@given(seeds, st.integers(1025, 70000), st.floats(-1, 1))
def test_a_gain_moves_each_of_seven_scales_by_its_logarithm(seed, length, decades):
    wave = 100 * np.random.default_rng(seed).standard_normal(length)  # far above the floor
    assert mel_distance(wave, wave * 10**decades, RATE) == pytest.approx(7 * abs(decades), abs=1e-9)


@given(seeds, st.floats(-40, 60), st.floats(0.01, 100), st.floats(-1, 1))
def test_si_sdr_is_the_ratio_put_in_whatever_the_gain_and_offset(seed, decibels, gain, offset):
    columns = np.c_[np.ones(200), np.random.default_rng(seed).standard_normal((200, 2))]
    _, wave, noise = np.linalg.qr(columns)[0].T  # unit length, orthogonal, mean 0
    decoded = gain * (wave + 10 ** (-decibels / 20) * noise) + offset
    assert si_sdr(wave - offset, decoded) == pytest.approx(decibels, abs=1e-6)


def stoi_by_definition(clean, decoded):
    """Taal, Hendriks, Heusdens and Jensen (2011), for 10 kHz audio with no pauses."""
    centres, hertz = 150 * 2 ** (np.arange(15) / 3), np.arange(257) * 10000 / 512
    edges = [[np.abs(hertz - c * 2**side).argmin() for side in (-1 / 6, 1 / 6)] for c in centres]

    def envelopes(wave):
        frames = np.lib.stride_tricks.sliding_window_view(wave, 256)[::128] * np.hanning(258)[1:-1]
        power = np.abs(np.fft.rfft(frames, 512)) ** 2
        bands = np.sqrt([power[:, low:high].sum(axis=1) for low, high in edges])
        return np.lib.stride_tricks.sliding_window_view(bands, 30, axis=1).reshape(-1, 30)

    scores = []
    for x, y in zip(envelopes(clean), envelopes(decoded), strict=True):
        y = np.minimum(y * np.linalg.norm(x) / np.linalg.norm(y), x * (1 + 10 ** (15 / 20)))
        scores.append(np.corrcoef(x, y)[0, 1])
    return np.mean(scores)


def test_stoi_follows_its_definition_at_any_rate():
    hiss = np.random.default_rng(0).standard_normal((2, len(CLEAN))) * CLEAN.std()
    clean = CLEAN + 0.1 * hiss[0]  # so that no frame is dropped as silent
    pair = clean, clean + hiss[1]
    wanted = stoi_by_definition(*(soxr.resample(wave, RATE, 10000) for wave in pair))
    assert 0.5 < wanted < 0.9
    # pystoi has a resampler of its own, and frames the ends differently.
    for rate in (10000, 24000):
        found = stoi(*(soxr.resample(wave, RATE, rate) for wave in pair), rate)
        assert found == pytest.approx(wanted, abs=5e-3)


def test_perfect_audio_gets_the_best_scores():
    assert mel_distance(CLEAN, CLEAN, RATE) == 0
    assert si_sdr(CLEAN, CLEAN) == math.inf
    assert stoi(CLEAN, -0.5 * CLEAN, RATE) == pytest.approx(1)
    best = 0.999 + 4 / (1 + math.exp(-1.3669 * 4.5 + 3.8224))  # P.862.2's mapping of a raw 4.5
    assert pesq(CLEAN, CLEAN, RATE) == pytest.approx(best, abs=1e-5)


def test_pesq_is_wide_band_with_the_reference_first_at_any_rate():
    import pesq as library

    # With nothing near 8 kHz, where a change of rate would filter it out.
    pair = [
        soxr.resample(soxr.resample(x, RATE, 14000), 14000, RATE)
        for x in (CLEAN, DEGRADED["noisy"])
    ]
    wanted = library.pesq(RATE, *pair, "wb")
    assert abs(library.pesq(RATE, *pair[::-1], "wb") - wanted) > 0.03
    assert pesq(*pair, RATE) == wanted
    found = pesq(*(soxr.resample(wave, RATE, 24000) for wave in pair), 24000)
    assert found == pytest.approx(wanted, abs=0.01)


def test_pesq_takes_more_utterances_than_its_c_code_has_room_for():
    word = np.r_[np.random.default_rng(0).standard_normal(3600), np.zeros(3600)] / 10
    wave = np.r_[np.tile(word, 70), np.zeros(24 * RATE)]
    assert pesq(wave, wave, RATE) == pytest.approx(4.644, abs=1e-3)


def test_integer_pcm_is_scaled():
    assert mel_distance(np.int16(CLEAN * 32768), CLEAN, RATE) == 0


BLIP = np.r_[np.zeros(RATE), CLEAN[8000:8800], np.zeros(RATE)]


@pytest.mark.parametrize(
    ("names", "reference", "decoded", "cause"),
    [
        (DEFAULT, [0.1], [0.2], "too short"),
        (["mel_distance", "stoi", "pesq"], CLEAN[:1024], CLEAN[1:1025], "too short"),
        (["stoi", "pesq"], BLIP, BLIP, "too little speech"),
        (["si_sdr", "stoi", "pesq"], 0 * CLEAN + 0.1, CLEAN, "reference audio is silent"),
        (["si_sdr", "stoi", "pesq"], CLEAN, 0 * CLEAN, "decoded audio is silent"),
        (DEFAULT, CLEAN, np.r_[CLEAN[1:], np.nan], "non-finite"),
    ],
)
def test_what_cannot_be_scored_gets_no_number(names, reference, decoded, cause):
    for name in names:
        with pytest.raises(UnscorableError, match=cause):
            BUILT_IN[name].metric.score(reference, decoded, RATE)


@settings(max_examples=25)
@given(st.integers(0, 9000), st.sampled_from([8000, 16000, 22050]))
def test_any_short_clip_gives_a_real_score_or_none(length, rate):
    for name, least in {"mel_distance": 0, "stoi": 0.1, "pesq": 1}.items():
        pair = (wave[8000:][:length] for wave in (CLEAN, DEGRADED["noisy"]))
        try:
            assert least < BUILT_IN[name].metric.score(*pair, rate) < 20
        except UnscorableError:
            assert length < 0.6 * rate


@pytest.mark.parametrize(
    ("decoded", "words"), [(CLEAN[1:], "one rate and length"), (CLEAN[None], "1-D")]
)
def test_misuse_is_not_taken_for_an_unscorable_clip(decoded, words):
    with pytest.raises(CodeclabError, match=words) as caught:
        si_sdr(CLEAN, decoded)
    assert not isinstance(caught.value, UnscorableError)


def test_a_missing_package_is_named_only_where_it_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "pesq", None)
    assert [x.name for x in choose(["stoi", "si_sdr", "stoi"])] == ["stoi", "si_sdr"]
    with pytest.raises(CodeclabError, match=r"install '\.\[metrics\]'.*without pesq"):
        choose(DEFAULT)


def test_only_the_recogniser_imports_a_heavy_package():
    code = (
        "import sys, codeclab.evaluation as e;"
        "[getattr(e, n) for n in dir(e) if n != 'Recogniser'];"
        "print({'jax', 'matplotlib', 'pesq', 'pystoi', 'onnxruntime'} & set(sys.modules))"
    )
    result = support.python("-c", code)
    assert result.out == "set()\n", result.err
