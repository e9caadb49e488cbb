"""Tables and plots of runs."""

import csv
import math
import sys
from pathlib import Path

import numpy as np
import pytest

import codeclab
from codeclab import training

SEEDED = """
import dataclasses

@dataclasses.dataclass(frozen=True)
class Config:
    rate: float = 1.0
    seed: int = 0
    step: int = 0
    run: str = ""
    status: str = ""
    folder: str = ""

def run(config, run):
    for step in (1, 2):
        run.log(step, loss=config.rate / step + config.seed, rate=7, run=8)
    if config.seed == 99:
        raise ValueError
    return {"score": config.rate + config.seed if config.seed >= 0 else float("nan"), "note": "a"}
"""


@pytest.fixture
def seeded(file):
    file.write_text(SEEDED)
    return file


def test_a_report_keeps_text_as_text(cli, file):
    notes = ["=1+1", "$\\bad{ <b>$", "../../up"]
    table = training.sweep(file, grid=[{"note": note} for note in notes], out="out")
    assert {Path(folder).parent for folder in table["folder"]} == {Path("out")}
    result = cli("report", "out")
    assert result.status == 0, result.err
    with open("out/report.csv", encoding="utf-8-sig") as rows:
        assert [row["note"] for row in csv.DictReader(rows)] == [notes[1], notes[2], "'=1+1"]
    assert {path.name for path in Path("out").glob("*.png")} == {"curves.png", "results.png"}
    [axes] = training.plot_curves("out").axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[0.1, 0.05]] * 3
    cli("report", "out", "--metrics", "los").assert_refused("loss")


def test_curves_of_runs_that_logged_nothing_say_so(file):
    file.write_text(SEEDED.replace("in (1, 2)", "in ()"))
    training.run(file, out="one")
    with pytest.raises(codeclab.CodeclabError, match="no numbers to plot yet"):
        training.plot_curves("one", ["loss"])


def test_labels_tell_long_paths_apart(file):
    training.sweep(file, grid={"note": [f"{'folder/' * 4}{name}" for name in "ab"]}, out="out")
    labels = {text.get_text() for text in training.plot_curves("out").legends[0].get_texts()}
    assert labels == {f"note=…/{name}" for name in "ab"}


def test_a_report_without_matplotlib_is_its_table(cli, file, monkeypatch):
    training.run(file, out="one")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = cli("report", "one", "-o", "report")
    assert (result.status, "warning: no plots" in result.err) == (0, True)
    assert [path.name for path in Path("report").iterdir()] == ["report.csv"]


def test_no_field_shares_a_column_with_a_metric_or_a_fact(seeded):
    words = dict.fromkeys(("run", "status", "folder"), "mine")
    training.sweep(seeded, grid=[{}, {"rate": 2, "step": 5} | words], out="out")
    table, steps = training.report("out"), training.history("out")
    for name in words:
        assert list(table[f"config.{name}"]) == ["", "mine"]
    assert list(table["status"]) == ["finished"] * 2
    assert [Path(folder).name for folder in table["folder"]] == list(table["run"])
    assert steps.drop(columns=["status", "folder", "loss"]).to_dict("list") == {
        "run": list(table["run"].repeat(2)),
        "config.rate": [1, 1, 2, 2],
        "config.step": [0, 0, 5, 5],
        "config.run": ["", "", "mine", "mine"],
        "step": [1, 2, 1, 2],
        "rate": [7] * 4,
        "metric.run": [8] * 4,
    }


def test_seeds_become_a_mean_and_a_spread(cli, seeded):
    training.sweep(seeded, grid={"rate": [2, 4], "seed": [0, 3, 6]}, out="out")
    assert len(training.report("out", group_seeds=False)) == 6
    assert training.report("out").to_dict("list") == {
        "rate": [2, 4],
        "seeds": [3, 3],
        "score": [5, 7],
        "score.std": [3, 3],
    }

    figure = training.plot_curves("out", ["loss"])
    [axes] = figure.axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[5, 4], [7, 5]]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {2, 8, 1, 7}
    assert figure.legends[0].get_texts()[1].get_text() == "rate=4.0 (3 seeds)"
    [axes] = training.plot_results("out").axes
    bars = np.array(axes.collections[0].get_segments())
    assert bars[..., 0].tolist() == [[2, 8], [4, 10]]

    assert "5 ± 3" in cli("report", "out", "--metrics", "score").out
    assert Path("out/seeds.csv").read_text("utf-8-sig").splitlines()[1] == "2.0,3,5.0,3.0"
    assert "±" not in cli("report", "out", "--metrics", "score", "--each-seed").out


def test_a_seed_that_failed_or_diverged_is_not_left_out_of_the_mean(seeded):
    points = [(1, 0), (1, 2), (1, 99), (2, 0), (2, -1), (3, 99), (4, 0), (4, 2)]
    grid = [{"rate": rate, "seed": seed} for rate, seed in points]
    training.sweep(seeded, grid=grid, out="out", on_failure=print)
    table = training.report("out", group_seeds=True)
    assert list(table["seeds"]) == [3, 2, 1, 2]
    np.testing.assert_array_equal(table["score"], [math.nan, math.nan, math.nan, 5])


def test_a_mean_curve_covers_the_steps_that_every_seed_has(seeded):
    [folder, _] = training.sweep(seeded, grid={"seed": [0, 4]}, out="out")["folder"]
    training.Run(folder).log(3, loss=0.0)
    [line] = training.plot_curves("out", ["loss"]).axes[0].lines
    assert (list(line.get_xdata()), list(line.get_ydata())) == ([1, 2], [3, 2.5])


def test_other_experiments_and_copies_are_not_seeds(seeded):
    other = seeded.with_name("other.py")
    other.write_text(SEEDED)
    training.run(seeded, out="out/a")
    training.run(seeded, out="out/b")
    training.run(other, {"seed": 1}, out="out/c")
    table = training.report("out", group_seeds=True)
    assert list(table["experiment"]) == ["study", "study", "other"]
    assert training.save_report("out", metrics=["score"]).settings is None


ODD_NAMES = """
import dataclasses

@dataclasses.dataclass(frozen=True)
class Config:
    note: str = ""
    seed: int = 0

def run(config, run):
    run.log(1, **{config.note: 1.0})
    return {config.note: 2.0, "text": config.note, "list": [config.note], (1, 2): 3}
"""


def test_no_name_or_value_breaks_a_report_or_reaches_the_terminal_raw(cli, file):
    file.write_text(ODD_NAMES)
    notes = "caf\udce9", "\x1b[2J"
    out = "out\udce9" if sys.platform == "linux" else "out"
    results = [
        cli("run", file, "--note", notes[1], "-o", "one"),
        cli("sweep", file, "--grid", f"note={','.join(notes)}", "--grid", "seed=0,1", "-o", out),
        cli("report", out, "--metrics", *notes),
    ]
    for result in results:
        assert result.status == 0, result.err
        assert ("\x1b" in result.out + result.err, "\\x1b[2J" in result.out) == (False, True)
    assert set(training.history(out)["note"]) == {"caf\\udce9", notes[1]}
    assert all(
        Path(folder).is_dir() for folder in training.report(out, group_seeds=False)["folder"]
    )


def test_seeds_of_edited_code_are_not_averaged_unless_the_user_vouches_for_it(seeded):
    training.sweep(seeded, grid={"seed": [0, 2]}, out="out")
    seeded.write_text(SEEDED.replace('"score": config.rate', '"score": 100 * config.rate'))
    training.sweep(seeded, grid={"seed": [4]}, out="out")
    table = training.report("out")
    assert (list(table["score"]), table["code"].nunique()) == ([2, 104], 2)
    training.sweep(seeded, grid={"seed": [0, 2, 4]}, out="out", allow_code_change=True)
    assert list(training.report("out")["seeds"]) == [3]


def test_plots_leave_out_what_is_the_same_in_every_run(seeded):
    def titles(figure):
        return [axes.get_title() for axes in figure.axes]

    seeded.write_text(SEEDED.replace('"note": "a"', '"before": 3.5'))
    [folder, _] = training.sweep(seeded, grid={"rate": [2, 4]}, out="out")["folder"]
    assert titles(training.plot_curves("out")) == ["loss"]
    assert titles(training.plot_results("out")) == ["score"]
    assert titles(training.plot_curves("out", ["rate"])) == ["rate"]
    assert titles(training.plot_results(folder)) == ["score", "before"]


def test_labels_tell_all_runs_apart(seeded):
    ending = "/a/long/ending/that/all/share.jsonl"
    same = {"rate": 2, "step": 1, "run": "x", "status": "y"}
    grid = [{"folder": f"/data/{name}{ending}"} | same for name in ("en", "fr")]
    training.sweep(seeded, grid=[*grid, {"folder": f"/data/en{ending}"}], out="out")
    labels = [text.get_text() for text in training.plot_results("out").axes[0].get_yticklabels()]
    assert labels[1:] == [f"rate=2.0, step=1, run=x, status=y, folder=…/{n}…" for n in ("en", "fr")]
