"""Evaluation reports that earlier releases wrote."""

import dataclasses
import json
from pathlib import Path

from codeclab.evaluation import Report


def holds(new, old):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_version_2_report_opens_whole_and_gives_every_format(tmp_path):
    path = Path(__file__).with_name("v2") / "evaluation.json"
    report = Report.load(path)
    for suffix in (".tex", ".md", ".csv", ".html", ".json"):
        report.save(tmp_path / f"new{suffix}")
    stored = json.loads(path.read_text())
    del stored["format_version"]
    assert holds(json.loads((tmp_path / "new.json").read_text()), stored)
    assert "21.47 \u00b11.33 (3)" in str(report)
    assert "late was 20 ms late; that was removed" in str(report)


def test_a_version_3_report_keeps_its_pairs_and_intervals():
    path = Path(__file__).with_name("v3") / "evaluation.json"
    report, stored = Report.load(path), json.loads(path.read_text())
    assert holds(dataclasses.asdict(report)["results"], stored["results"])
    assert {score.failed for result in report.results for score in result.scores.values()} == {0}
    assert "<table" in report._repr_html_()


def test_a_version_4_report_with_failed_clips_opens_whole(tmp_path):
    path = Path(__file__).with_name("v4") / "evaluation.json"
    report = Report.load(path)
    report.save(tmp_path / "new.json")
    stored = json.loads(path.read_text())
    del stored["format_version"]
    assert holds(json.loads((tmp_path / "new.json").read_text()), stored)
    assert "mute gave silent or unusable audio for 1 clip" in str(report)
