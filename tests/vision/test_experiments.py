import csv

import numpy as np
import pytest
from PIL import Image

from codeclab.vision import Processor
from experiments import image_token_budget as budget
from experiments.benchmarks import image_processor as benchmark
from tests.vision.helpers import noise, python, refusal


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_sweep_tabulates_and_plots(mx, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "photos/out"
    out.mkdir(parents=True)
    Image.fromarray(noise(112, 168)).save(photos / "=1+1,$é$.PNG")
    Image.new("L", (1, 1), 90).save(out / "dot.png")
    for name in ("notes.txt", "._resource-fork.jpg", "out/sweep.png"):
        (photos / name).write_text("not an image")

    options = "--budgets", 24, 1, 6, "--repeats", 1
    result = python(budget.__file__, "--images", photos, "--out", out, *options)
    assert result.returncode == 0, result.stderr
    assert "not images: .txt" in result.stderr

    rows = table(out / "images.csv")
    assert [row["image"] for row in rows] == ["'=1+1,$é$.PNG"] * 3 + ["out/dot.png"] * 3
    column = {key: [float(row[key]) for row in rows] for key in budget.METRICS}
    assert column["tokens"] == [1, 6, 24, 1, 1, 1]
    assert column["distortion_percent"] == [50, 0, 0, 0, 0, 0]
    worst, middle, *lossless = column["detail_lost_percent"]
    assert 100 > worst > middle > 50
    assert lossless == [0, 0, 0, 0]
    assert min(column["milliseconds"]) > 0
    assert [row["tokens"] for row in table(out / "summary.csv")] == ["1", "3.50", "12.50"]
    with Image.open(out / "sweep.png") as plot:
        assert plot.format == "PNG"


def test_a_checkerboard_shrunk_to_grey_loses_all_detail(mx):
    board = Image.fromarray(np.uint8(np.indices((448, 448)).sum(axis=0) % 2 * 200)).convert("RGB")
    row = budget.measure(board, Processor(max_num_image_tokens=1, image_std=(1, 2, 3)), repeats=1)
    assert row["detail_lost_percent"] == pytest.approx(100, abs=0.01)
    assert row["rms_error"] == pytest.approx(100, abs=0.01)


def test_a_bad_image_stops_the_sweep_with_one_line(mx, tmp_path):
    Image.fromarray(noise(30, 30)).save(tmp_path / "a.png")
    (tmp_path / "b.jpg").write_text("not an image")
    result = python(budget.__file__, "--images", tmp_path, "--out", tmp_path / "out")
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "b.jpg: not an image" in line
    assert not (tmp_path / "out").exists()


def test_bad_sweeps_are_refused(tmp_path):
    assert "holds no images" in refusal(budget.run, budget.Config(tmp_path))
    assert "not a folder" in refusal(budget.run, budget.Config(tmp_path / "absent"))
    assert "--budgets" in refusal(budget.run, budget.Config(tmp_path, budgets=(0,)))


def test_the_benchmark_runs_and_notices_different_output(mx, monkeypatch, capsys):
    config = benchmark.Config(rounds=1, shrink=20)
    benchmark.run(config)
    assert "eight 200x150 JPEG files" in capsys.readouterr().out
    monkeypatch.setattr(benchmark, "Processor", lambda: Processor(image_std=(0.5, 0.5, 0.5000001)))
    with pytest.raises(SystemExit, match="differ"):
        benchmark.run(config)
