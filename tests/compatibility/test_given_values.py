"""Runs that an earlier release stopped, whose configs hold values that it stored only in part."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import codeclab
from codeclab import training

STORED = Path(__file__).with_name("given-values-3e6af8e")
CASES = {
    "view": lambda: {"data": codeclab.open_corpus("corpus").select([0, 1])},
    "rows": lambda: {"data": [{"audio": codeclab.sample_speech() / "austen-1.flac", "text": "a"}]},
    "array": lambda: {"extra": [np.arange(5000)]},
}


@pytest.fixture(autouse=True)
def _copy(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


@pytest.mark.parametrize("case", CASES)
def test_it_resumes_in_its_folder_and_is_then_known_by_its_content(case):
    for _ in range(2):
        assert training.run("count.py", CASES[case]()).result == {"attempts": 2}
    assert len(training.report("runs")) == len(CASES)


def test_a_finished_one_opens_but_is_not_given_for_what_may_be_other_data():
    for file in Path("runs").rglob("run.json"):
        ended = {"status": "finished", "result": {"attempts": 7}}
        file.write_text(json.dumps(json.loads(file.read_text()) | ended))
    table = training.report("runs")
    assert list(table["attempts"]) == [7] * len(CASES)
    other = {"extra": [np.arange(5000)]}
    other["extra"][0][2500] = 0  # which NumPy does not print
    with pytest.raises(codeclab.CodeclabError, match="stored too little of extra"):
        training.run("count.py", other, out=table["folder"][table["data"] == ""].item())
    with pytest.raises(KeyboardInterrupt):  # the first attempt, in a new folder
        training.run("count.py", other)
