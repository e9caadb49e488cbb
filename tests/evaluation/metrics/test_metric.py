"""Metrics of one's own, and the built-in ones that need a network."""

import importlib.metadata

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.evaluation import (
    Metric,
    UnscorableError,
    evaluate,
    pesq,
    speaker_similarity,
    word_error_rate,
)
from codeclab.evaluation.metrics import mos
from codeclab.evaluation.metrics.words import normalise_text
from tests import support
from tests.evaluation.helpers import GAIN, clips_in, noisy, speech, write

NAMES = ["a.wav", "b.wav", "c.wav"]
TINY_RECOGNISER = support.ROOT / "tests/models/wav2vec2/reference/base"


def halve(wave, rate):
    return wave / 2


def test_each_form_of_metric_gets_its_arguments(tmp_path):
    waves = list(clips_in(tmp_path, NAMES, ["one", None, "three"]).values())

    def spoil(reference, decoded, rate):
        reference[:] = decoded[:] = 0
        return rate

    def first_left_out(references, decoded, rate):
        return [UnscorableError("it is first"), *range(1, len(decoded))]

    metrics = [
        Metric("spoil", spoil),
        GAIN,
        Metric("peak", lambda wave, rate: wave.max(), needs_reference=False),
        Metric("letters", lambda a, b, rate, text: len(text), needs_text=True),
        Metric("pooled", lambda a, b, rate, text: (1, len(text)), needs_text=True, pooled=True),
        Metric("batched", first_left_out, batched=True),
    ]
    original, result = evaluate(tmp_path, halve, metrics=metrics).results
    peaks = [float(wave.max()) for wave in waves]
    assert (original.model, list(original.scores)) == ("original", ["peak"])
    assert original.scores["peak"].values == peaks
    assert {name: score.values for name, score in result.scores.items()} == {
        "spoil": [16000] * 3,
        "gain": [0.5] * 3,
        "peak": [peak / 2 for peak in peaks],
        "letters": [3, None, 5],
        "pooled": [1 / 3, None, 1 / 5],
        "batched": [None, 1, 2],
    }
    assert result.scores["pooled"].mean == 2 / 8
    assert result.scores["letters"].unscored == {"the clip has no transcript": 1}
    assert result.scores["batched"].unscored == {"it is first": 1}


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        (Metric("m", lambda a, b, rate: None), "m: gave None; return one number"),
        (Metric("m", lambda a, b, rate: a), "return one number"),
        (Metric("m", lambda a, b, rate: 1, pooled=True), "numerator"),
        (Metric("m", lambda a, b, rate: 1, batched=True), "a list"),
        (["si_sdr", Metric("si_sdr", max)], "two columns"),
        (Metric("bitrate", max), "two columns"),
        (max, "evaluation.Metric"),
    ],
)
def test_a_bad_metric_is_refused(tmp_path, metrics, words):
    clips_in(tmp_path, NAMES[:1])
    with pytest.raises(CodeclabError, match=words):
        evaluate(tmp_path, halve, metrics=metrics)


def test_silent_clips_leave_every_mean(tmp_path):
    clips_in(tmp_path, NAMES[:2])
    metrics = ["mel_distance", Metric("one", lambda wave, rate: 1, needs_reference=False)]
    alone = evaluate(tmp_path, noisy(0.01), metrics=metrics).results
    write(tmp_path / "zeros.wav", np.zeros(16000))
    write(tmp_path / "zither.wav", np.random.default_rng(0).integers(-1, 2, 16000) / 32768)
    for before, after in zip(
        alone, evaluate(tmp_path, noisy(0.01), metrics=metrics).results, strict=True
    ):
        for name, score in after.scores.items():
            assert (score.mean, score.interval) == (
                before.scores[name].mean,
                before.scores[name].interval,
            )
            assert score.unscored == {"the reference audio is silent": 2}


def test_the_report_records_how_each_metric_was_computed(tmp_path):
    clips_in(tmp_path, NAMES[:1])
    report = evaluate(tmp_path, noisy(0.01), metrics=["stoi", "mel_distance"], sample_rate=12000)
    stoi, mel = report.definitions.values()
    assert (stoi.band, mel.band) == ([134, 4276], [0, 6000])
    assert (stoi.package, stoi.version) == ("pystoi", importlib.metadata.version("pystoi"))


def test_narrow_band_pesq_is_the_packages_at_16_khz(tmp_path):
    import pesq as library

    [wave] = clips_in(tmp_path, NAMES[:1]).values()
    decoded = np.float32(noisy(0.003)(wave, 16000))
    wanted = library.pesq(16000, np.float64(wave), np.float64(decoded), "nb")
    assert abs(wanted - pesq(wave, decoded, 16000)) > 0.1
    assert evaluate(tmp_path, noisy(0.003), metrics="pesq_nb").summary()[0]["pesq_nb"] == wanted


# From speechmos 0.0.1.1: dnsmos.run(np.resize(speech(), samples), 16000)["ovrl_mos"].
@pytest.mark.parametrize(
    ("samples", "wanted"),
    [(76000, 2.92760), (44000, 2.87967), pytest.param(300000, 3.00562, marks=pytest.mark.slow)],
)
def test_dnsmos_is_that_of_speechmos(samples, wanted):
    assert mos.dnsmos(np.resize(speech(), samples), 16000) == pytest.approx(wanted, abs=1e-4)


def test_dnsmos_scores_the_originals_and_any_rate_or_level(tmp_path):
    write(tmp_path / "a.wav", np.resize(speech(), 76000))
    report = evaluate(tmp_path, noisy(0.5), metrics="dnsmos", sample_rate=24000)
    original, drowned = (row["dnsmos"] for row in report.summary())
    assert original == pytest.approx(2.92760, abs=0.05)
    assert drowned < 1.5


def test_wer_is_total_errors_over_total_words(tmp_path):
    texts = ["It\u2019s one, TWO-three; 'four' five six!", "Seven.", " ... "]
    waves = clips_in(tmp_path, NAMES, texts)

    def asr(wave, rate):
        assert (rate, len(wave)) == (16000, 16000)
        clip = max(NAMES, key=lambda name: waves[name] @ wave)
        if wave.std() > 0.75 * waves[clip].std():
            return {"a.wav": "it's one two three four five six", "b.wav": "SEVEN"}[clip]
        return {"a.wav": "its one three four five six too", "b.wav": ""}[clip]

    report = evaluate(tmp_path, halve, metrics="wer", asr=asr, sample_rate=24000)
    original, halved = (result.scores["wer"] for result in report.results)
    assert (original.mean, halved.mean, halved.values) == (0, 4 / 8, [3 / 7, 1, None])
    assert halved.unscored == {"the clip has no transcript": 1}
    assert original.difference.mean == -4 / 8
    assert (report.definitions["wer"].package, report.definitions["wer"].model) == ("jiwer", "asr")


@given(st.text("aA'\u2019 .-\n\xadéÉ1%", max_size=12))
def test_normalising_twice_changes_nothing(text):
    assert (
        normalise_text(normalise_text(text)) == normalise_text(text) == normalise_text(text.upper())
    )


@pytest.mark.quick_compiles
def test_the_command_leaves_out_what_the_recogniser_cannot_write(cli, tmp_path):
    clips_in(tmp_path / "in", [*NAMES, "d.wav"], ["It's so.", "Dial 5.", "Rock & roll", "Привет"])
    options = "--metrics", "wer", "--asr", TINY_RECOGNISER, "--devices", 1, "--no-page"
    write(tmp_path / "loud/a.wav", 20 * speech(1)[5000:21000])
    decoded = f"--decoded=a={tmp_path}/loud,missing=skip"
    result = cli("evaluate", tmp_path / "in", decoded, *options, "-o", tmp_path)
    assert result.status == 0, result.err
    assert "full scale" not in result.err
    assert "3 clips of original, as the transcript is outside the recogniser's" in result.out


def test_a_recogniser_that_gives_no_text_is_refused():
    with pytest.raises(CodeclabError, match="as a string"):
        word_error_rate(lambda wave, rate: {"text": "a"}).score([speech()], 16000, ["a"])


def test_speaker_similarity_is_a_cosine_and_embeds_each_original_once(tmp_path):
    [wave] = clips_in(tmp_path, NAMES[:1]).values()
    level = soxr.resample(wave, 16000, 8000).std()
    calls = []

    def embed(wave, rate):
        calls.append((len(wave), rate))
        return [[wave.std() / level, 1]]

    systems = [halve, lambda wave, rate: 3 * wave]
    report = evaluate(tmp_path, systems, metrics=speaker_similarity(embed, sample_rate=8000))
    means = [row["speaker_similarity"] for row in report.summary()]
    assert means == pytest.approx([1.5 / 2.5**0.5, 4 / 20**0.5])
    assert calls == [(8000, 8000)] * 3
