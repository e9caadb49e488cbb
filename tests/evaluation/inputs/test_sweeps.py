"""Seeds as one row, and a sweep's folder as systems."""

import json
import statistics

import numpy as np
import pytest
from scipy import stats

from codeclab import CodeclabError
from codeclab.evaluation import Metric, Report, evaluate
from tests import support
from tests.evaluation.helpers import GAIN, Digits, clips_in


def scaled(gain):
    return lambda wave, rate: gain * wave


def test_seeds_give_one_row_whose_interval_covers_their_spread(tmp_path):
    clips_in(tmp_path, ["a.wav", "b.wav"])
    gains = [0.5, 0.6, 0.85]
    diverged = [scaled(1), scaled(np.nan)]
    systems = {"baseline": scaled(0.4), "ours": list(map(scaled, gains)), "diverged": diverged}
    pooled = Metric("pooled", lambda a, b, rate: (b.std(), a.std()), pooled=True)
    report = evaluate(tmp_path, systems, metrics=[GAIN, pooled], examples=1)
    assert [(result.model, result.seeds) for result in report.results] == [
        ("baseline", 1),
        ("ours", 3),
        ("diverged", 2),
    ]
    interval = stats.t.interval(0.95, 2, 0.65, stats.sem(gains))  # the clips all agree
    for score in report.results[1].scores.values():
        assert (score.mean, score.seeds) == (pytest.approx(0.65), pytest.approx(gains))
        assert score.interval == pytest.approx(interval)
        assert score.difference.interval == pytest.approx(np.subtract(interval, 0.4))
    assert "0.650 \u00b10.448 (sd 0.180)" in str(report)
    assert [row["gain_sd"] for row in report.summary()][:2] == [None, pytest.approx(0.18, abs=1e-3)]
    assert (report.summary()[2]["gain"], report.summary()[2]["gain_failed"]) == (0.5, 2)
    assert len(report.examples[0].decoded) == 3


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Each run's model is a `Digits` whose gain is `model.gain` plus its seed / 100."""

    def load(folder, **_):
        config = json.loads((folder / "run.json").read_text())["config"]
        return Digits(num_codebooks=4, gain=config["model.gain"] + config["seed"] / 100)

    monkeypatch.setattr("codeclab.tokenizer.load", load)
    clips_in(tmp_path / "in", ["a.wav"])
    for number, (gain, seed) in enumerate([(2, 0), (0.5, 1), (0.5, 0), (2, 1)]):
        config = {"model.gain": gain, "loop.steps": 9, "seed": seed}
        (folder := tmp_path / "sweep" / str(number)).mkdir(parents=True)
        (folder / "run.json").write_text(json.dumps({"status": "finished", "config": config}))
    return tmp_path / "sweep"


def test_a_sweeps_runs_are_named_by_the_fields_that_differ(sweep):
    report = evaluate(sweep.parent / "in", [sweep, Digits()], metrics=GAIN)
    assert [result.model for result in report.results] == ["gain=0.5", "gain=2", "digits"]
    assert report.results[0].scores["gain"].seeds == pytest.approx([0.5, 0.51], abs=3e-3)
    assert [model.name for model in report.models][:2] == ["gain=0.5 #1", "gain=0.5 #2"]
    assert report.agreements == []
    named = evaluate(sweep.parent / "in", {"mine": sweep}, metrics=GAIN, codebooks={"mine": 3})
    assert [(r.model, r.codebooks) for r in named.results] == [
        ("mine gain=0.5", 3),
        ("mine gain=2", 3),
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("finished", "failed", "status 'failed'"), ('"seed": 1', '"seed": 0', "repeats another run")],
)
def test_a_sweep_that_would_mislead_is_refused(sweep, old, new, words):
    (sweep / "3/run.json").write_text((sweep / "3/run.json").read_text().replace(old, new))
    with pytest.raises(CodeclabError, match=words):
        evaluate(sweep.parent / "in", sweep, metrics=GAIN)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_study_of_quantizers_reaches_its_table(cli, tmp_path):
    study = support.ROOT / "experiments/quantizer_kinds.py"
    grid = "--grid", "quantizer.kind=fsq", "--grid", "seed=0,1"
    swept = cli("sweep", study, "--quick", *grid, "-o", tmp_path / "runs")
    assert swept.status == 0, swept.err
    clip = support.ROOT / "research/codeclab/assets/speech/austen-2.flac"
    models = "--model", f"{tmp_path}/runs,name=FSQ", "--model", "nano", "--devices", 1
    options = "--metrics", "mel_distance", "--no-align", "--no-page", "-o", tmp_path / "t.tex"
    assert cli("evaluate", clip, *models, *options).status == 0
    trained = [json.loads(x.read_text())["result"] for x in tmp_path.glob("runs/*/run.json")]
    distances = [result["mel_distance"] for result in trained]
    score = Report.load(tmp_path / "t.json").results[0].scores["mel_distance"]
    assert sorted(score.seeds) == pytest.approx(sorted(distances), abs=1e-3)
    cell = rf"{score.mean:.3f} {{\scriptsize (sd {statistics.stdev(score.seeds):.3f})}}"
    assert cell in (tmp_path / "t.tex").read_text()
