import dataclasses
import json
import re

import numpy as np
import pytest
from scipy import stats

from codeclab.evaluation import Report, evaluate
from codeclab.evaluation.records import Result, Score
from codeclab.evaluation.report.means import summarise
from tests import support
from tests.evaluation.helpers import Digits, clips_in


def row(values, name="a", codebooks=None, weights=None):
    return Result(name, codebooks, None, {"m": Score(None, 0, {}, list(values), weights)})


def scores(*rows):
    return [result.scores["m"] for result in summarise(rows)]


def test_the_interval_of_many_clips_is_the_normal_one():
    values = np.random.default_rng(0).normal(3, 2, 400)
    margin = 1.96 * values.std() / 20
    [score] = scores(row([None, *values]))
    wanted = [values.mean() - margin, values.mean() + margin]
    assert score.interval == pytest.approx(wanted, abs=0.1 * margin)


def test_a_pooled_interval_weighs_clips_by_their_denominators():
    rng = np.random.default_rng(0)
    words = np.tile([1, 50], 200)
    errors = rng.binomial(words, np.tile([0.9, 0.1], 200))
    rate = errors.sum() / words.sum()
    margin = 1.96 * np.linalg.norm(errors - rate * words) / words.sum()  # by the delta method
    [score] = scores(row(errors / words, weights=words.tolist()))
    assert score.interval == pytest.approx([rate - margin, rate + margin], abs=0.1 * margin)


def test_a_difference_is_paired_over_the_clips_that_both_have():
    rng = np.random.default_rng(0)
    first = rng.normal(0, 1, 400)
    gaps = rng.normal(0.05, 0.01, 400)
    ours, theirs = scores(row([*first, 99, None]), row([*(first + gaps), None, 99], "b"))
    assert ours.difference is None
    assert (theirs.difference.mean, theirs.difference.clips) == (pytest.approx(gaps.mean()), 400)
    assert np.ptp(theirs.difference.interval) == pytest.approx(2 * 1.96 * gaps.std() / 20, rel=0.1)


@pytest.mark.filterwarnings("error")
def test_one_clip_has_no_interval_and_equal_values_have_an_empty_one():
    assert [scores(row(values))[0].interval for values in ([1, None], [2, 2])] == [None, [2, 2]]


@pytest.mark.parametrize("clips", [2, 3, 10, 49])
def test_the_interval_of_few_clips_is_students(clips):
    """The bootstrap's percentiles would show a difference by chance half the time with two."""
    values = np.random.default_rng(0).normal(size=clips)
    wanted = stats.t.interval(0.95, clips - 1, values.mean(), stats.sem(values))
    assert scores(row(values))[0].interval == pytest.approx(wanted, abs=0.02 * np.ptp(wanted))


def test_other_systems_are_paired_by_the_nearest_bitrate():
    points = [("a", 2, 275), ("a", 8, 1100), ("a", 32, 4400)]
    points += [("b", 1, 400), ("b", 2, 800), ("b", 8, 2200), ("c", None, 300), ("d", None, None)]
    results = summarise([dataclasses.replace(row([1], n, k), bitrate=x) for n, k, x in points])
    assert [result.baseline for result in results] == [2, 2, None, 0, 1, 2, 0, 2]


def test_a_difference_shows_both_bitrates(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    systems = {"wide": Digits(), "narrow": Digits(8000, 4)}
    report = evaluate(tmp_path, systems, codebooks=[2, 4], metrics="si_sdr")
    assert [(x["bitrate"], x["baseline"], x["baseline_bitrate"]) for x in report.summary()[2:]] == [
        (32000, "wide, 2 codebooks", 64000),
        (64000, "wide, 2 codebooks", 64000),
    ]
    assert re.search(r"narrow, 2 codebooks +32,000 +wide, 2 codebooks +64,000", str(report))


def test_a_version_1_report_gains_intervals_and_every_format(tmp_path):
    stored = json.loads((support.ROOT / "tests/compatibility/v1/evaluation.json").read_text())
    stored["clips"] *= 2
    stored["results"][0]["scores"]["mel_distance"] |= {"mean": 2, "scored": 2, "values": [1, 3]}
    (tmp_path / "old.json").write_text(json.dumps(stored))
    report = Report.load(tmp_path / "old.json")
    assert report.results[0].scores["mel_distance"].interval == pytest.approx(
        [-10.7, 14.7], abs=0.3
    )
    assert report.definitions["mel_distance"].version is None
    for suffix in (".tex", ".md", ".csv", ".html", ".json"):
        report.save(tmp_path / f"new{suffix}")
    assert Report.load(tmp_path / "new.json") == report
    assert "2.000 \u00b112." in str(report)
