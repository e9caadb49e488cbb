"""Every notebook runs in a real kernel, offline on nano, and is stored with its pictures."""

import re

import nbclient
import nbformat
import pytest

from codeclab import evaluation
from tests import support

PATHS = sorted(support.ROOT.glob("notebooks/*.ipynb"))
MARKS = {"6-image-budgets": [], "7-sentences": [pytest.mark.published]}
NOTEBOOKS = [
    pytest.param(path, id=path.stem, marks=MARKS.get(path.stem, [pytest.mark.slow]))
    for path in PATHS
]


def check_outputs(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    printed = "".join(output.get("text", "") for output in outputs)
    assert "error" not in printed.lower()
    assert "Warning" not in printed


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_as_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    check_outputs(notebook)
    assert not re.search(r"/research/codeclab|/site-packages/|/tmp/", path.read_text("utf-8"))


def test_the_notebooks_are_small():
    assert sum(path.stat().st_size for path in PATHS) < 3_000_000


@pytest.mark.quick_compiles
@pytest.mark.parametrize("path", NOTEBOOKS)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    if "image" in path.name:
        pytest.importorskip("mlx.core", exc_type=ImportError)
    if "sentences" in path.name:
        evaluation.Recogniser()  # downloads the aligner
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('MODEL = "mimi"', 'MODEL = "nano"')
        cell.source = re.sub(r"STEPS = \d+", "STEPS = 30", cell.source)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    check_outputs(notebook)
