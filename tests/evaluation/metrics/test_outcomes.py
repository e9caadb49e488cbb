"""A system's failures count against it. Only a clip's own faults leave it out of the means."""

import numpy as np
import pytest

from codeclab import CodeclabError
from codeclab.evaluation import (
    Decoded,
    Metric,
    UnscorableError,
    evaluate,
    mel_distance,
    pesq,
    speaker_similarity,
    word_error_rate,
)
from tests.evaluation.helpers import clips_in, noisy, speech, write

FAILURES = {
    "zeros": lambda wave: 0 * wave,
    "dither": lambda wave: np.random.default_rng(0).integers(-1, 2, len(wave)) / 32768,
    "an offset": lambda wave: 0 * wave + 0.01,
    "nothing": lambda wave: wave[:0],
    "one NaN": lambda wave: np.r_[wave[1:], np.nan],
}


def rows(*waves):
    return [{"audio": {"array": wave, "sampling_rate": 16000}, "text": "a b"} for wave in waves]


def failing(failure, clips):
    """As `noisy(0.003)`, but for the clips with these numbers."""
    numbers = iter(range(99))
    return lambda x, rate: failure(x) if next(numbers) in clips else noisy(0.003)(x, rate)


WAVES = [speech(1)[start:][:16000] for start in (5000, 21000)]


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failed_clip_gets_the_worst_score(kind):
    worst = {"si_sdr": -100, "stoi": 0} | (
        {"pesq": 1, "f0_correlation": -1} if kind == "dither" else {}
    )
    worst["mel_distance"] = mel_distance(WAVES[1], 0 * WAVES[1], 16000)
    systems = {"good": noisy(0.003), "bad": failing(FAILURES[kind], [1])}
    report = evaluate(rows(*WAVES), systems, metrics=list(worst))
    good, bad = report.results
    for name, value in worst.items():
        first = good.scores[name].values[0]
        assert bad.scores[name].values == [first, value]
        assert bad.scores[name].mean == pytest.approx((first + value) / 2)
        assert (good.scores[name].scored, good.scores[name].failed) == (2, 0)
    assert report.summary()[1]["stoi_failed"] == 1
    assert "bad gave silent or unusable audio for 1 clip" in str(report)


def test_networks_are_not_asked_what_they_make_of_silence():
    metrics = [
        word_error_rate(lambda wave, rate: "a b"),
        speaker_similarity(lambda wave, rate: [1, 1]),
    ]
    report = evaluate(rows(*WAVES), failing(FAILURES["zeros"], [0]), metrics=metrics)
    wer, similarity = report.results[-1].scores.values()
    assert (wer.values, wer.weights) == ([1, 0], [2, 2])
    assert similarity.values == pytest.approx([-1, 1])


def test_a_clip_that_the_metric_cannot_score_is_no_failure():
    report = evaluate(rows(WAVES[0], WAVES[1][:3000]), lambda x, rate: 0 * x, metrics="stoi")
    score = report.results[0].scores["stoi"]
    assert (score.values, score.unscored) == ([0, None], {"the clip is too short": 1})


def test_audio_that_is_faint_and_faithful_is_no_failure():
    faint = WAVES[0] * 1.5e-4 / np.abs(WAVES[0] - WAVES[0].mean()).max()
    report = evaluate(rows(faint), lambda wave, rate: wave / 2, metrics="si_sdr")
    assert report.summary()[0]["si_sdr"] == 100


def test_a_clip_that_comes_back_unchanged_stays_in_the_means():
    report = evaluate(rows(*WAVES), [noisy(0.003), failing(np.copy, [1])], metrics="si_sdr")
    noise, mixed = (result.scores["si_sdr"] for result in report.results)
    assert (noise.scored, mixed.values) == (2, [noise.values[0], 100])


def snr_of_the_fit(reference, decoded, rate):
    """NaN for silence, and infinite for a perfect copy."""
    with np.errstate(all="ignore"):
        scaled = decoded * (reference @ decoded) / (decoded @ decoded)
        return 10 * np.log10(reference.var() / (reference - scaled).var())


def test_a_metric_of_ones_own_needs_a_worst_score_to_give_a_failing_system_a_mean():
    metrics = [Metric("without", snr_of_the_fit), Metric("with", snr_of_the_fit, worst=0)]
    systems = {"good": noisy(0.003), "bad": failing(FAILURES["zeros"], [1])}
    report = evaluate(rows(*WAVES), systems, metrics=metrics)
    good, bad = report.summary()
    assert (good["without"], good["without_scored"]) == (good["with"], 2)
    assert bad["without"] is None
    assert bad["with"] == report.results[0].scores["with"].values[0] / 2
    assert "states no worst score: without" in str(report)
    with pytest.raises(CodeclabError, match="give a finite number"):
        Metric("m", max, worst=-np.inf)


def test_audio_that_a_metric_refuses_only_from_the_system_is_a_failure():
    def quiet_only(reference, decoded, rate):
        if decoded.std() > 2 * reference.std():
            raise UnscorableError("too loud")
        return 1

    system = failing(lambda wave: 3 * wave, [0])
    report = evaluate(rows(*WAVES), system, metrics=Metric("m", quiet_only, worst=0))
    assert report.results[0].scores["m"].values == [0, 1]


@pytest.mark.slow
def test_pesq_counts_a_part_of_a_long_clip_that_was_decoded_to_silence():
    part = np.resize(speech(), 150_000)
    dither = FAILURES["dither"](part)
    assert pesq(np.r_[part, part], np.r_[part, 0 * part], 16000) == pytest.approx(2.822, abs=1e-3)
    assert pesq(np.r_[part, dither], np.r_[part, 0 * part], 16000) == pytest.approx(4.644, abs=1e-3)


def test_saved_failures_fail_again(tmp_path):
    systems = {"f": failing(FAILURES["one NaN"], [0]), "g": failing(FAILURES["nothing"], [1])}
    evaluate(rows(*WAVES), systems, metrics="si_sdr", save_audio=tmp_path)
    again = evaluate(rows(*WAVES), [Decoded(tmp_path / x) for x in systems], metrics="si_sdr")
    failed = [[x == -100 for x in result.scores["si_sdr"].values] for result in again.results]
    assert failed == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "no file for 1 of 2 clips, such as b.wav"), (b"", "b.wav: "), (np.nan, "non-finite")],
)
def test_a_clip_with_no_usable_file_is_refused_until_the_user_says_how_it_counts(
    tmp_path, content, words
):
    clips_in(tmp_path / "in", ["a.wav", "b.wav"])
    clips_in(tmp_path / "out", ["a.wav"])
    if content == b"":
        (tmp_path / "out/b.wav").touch()
    elif content:
        write(tmp_path / "out/b.wav", np.full(16000, content))

    def mean(**options):
        report = evaluate(tmp_path / "in", Decoded(tmp_path / "out", **options), metrics="si_sdr")
        return report.summary()[0]["si_sdr"]

    with pytest.raises(CodeclabError, match=f"{words}.*missing=worst.*missing=skip"):
        mean()
    assert (mean(missing="worst"), mean(missing="skip")) == (0, 100)


def test_a_clip_that_cannot_be_read_needs_no_file(tmp_path):
    for folder in ("in", "out"):
        clips_in(tmp_path / folder, ["a.wav"])
    write(tmp_path / "in/b.wav", np.full(16000, np.nan))
    failures = []
    evaluate(tmp_path / "in", Decoded(tmp_path / "out"), metrics="stoi", on_failure=failures.append)
    assert len(failures) == 1
