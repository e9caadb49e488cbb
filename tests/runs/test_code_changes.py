"""A result is never passed off as that of code which has been edited since."""

import importlib
import sys
from pathlib import Path

import pytest

import codeclab
from codeclab import training


@pytest.fixture
def study(file, monkeypatch):
    """Its result comes from a neighbour, which takes it from a module of its own package."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lab").mkdir()
    Path("lab/model.py").write_text("from .sizes import FACTOR")
    Path("lab/sizes.py").write_text("FACTOR = 1")
    source = file.read_text().replace('"odd": float("nan")', '"factor": model.FACTOR')
    file.write_text("from lab import model" + source)
    yield file
    for name in ("lab", "lab.model", "lab.sizes"):
        sys.modules.pop(name, None)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def test_a_finished_run_of_other_code_is_refused(cli, file):
    assert cli("run", file, "-o", "one").status == cli("sweep", file).status == 0
    edit(file, "size * config", "size + config")
    cli("run", file, "-o", "one").assert_refused("experiment.py", "--allow-code-change")
    cli("sweep", file).assert_refused("--allow-code-change")
    assert "score  0.2" in cli("run", file, "-o", "one", "--allow-code-change").out
    assert cli("sweep", file, "--allow-code-change").status == 0
    assert "score  2.1" in cli("run", file, "-o", "two").out


def test_the_modules_that_it_imports_count_and_are_imported_anew(study):
    training.run(study, out="one")
    edit("lab/sizes.py", "1", "10")
    with pytest.raises(codeclab.CodeclabError, match=r"compare its code/lab/sizes\.py"):
        training.run(study, out="one")
    assert training.run(study, out="two").result["factor"] == 10


def test_comments_layout_and_a_wider_sweep_are_no_change(study):
    training.sweep(study)
    edit(study, "[10, 2, 3]", "[10, 2, 3, 4]")
    edit(study, '{"size": 1}', '{"size": 2}')
    edit(study, "Any text.", "A note.")
    edit(study, "(1, 2):", "(1,\n 2):  # two steps")
    study.write_bytes(study.read_bytes().replace(b"\n", b"\r\n"))
    assert len(training.sweep(study)) == len(Path("calls").read_text().split()) == 8


@pytest.mark.parametrize("saved", [True, False])
def test_a_mended_run_goes_on_only_if_it_has_saved_nothing(cli, file, saved):
    Path("broken").touch()
    words = "run", file, "-o", "one", "--size", 3
    cli(*words).assert_refused("ZeroDivisionError")
    edit(file, "1 / 0", "{}")
    if saved:
        Path("one/checkpoints").mkdir()
        cli(*words).assert_refused("--allow-code-change")
        assert cli(*words, "--allow-code-change").status == 0
    assert cli(*words).status == 0


def test_an_edit_during_a_sweep_is_not_recorded_as_what_ran(cli, file):
    edit(
        file,
        "    for step",
        "    print('X = 1', file=open(__file__, 'a'), flush=True)\n    for step",
    )
    source = file.read_bytes()
    folders = training.sweep(file, grid={"size": [1, 2]})["folder"]
    assert {Path(folder, "experiment.py").read_bytes() for folder in folders} == {source}


def test_a_function_named_sweep_counts_unless_it_only_lists_configs(study):
    edit("lab/sizes.py", "FACTOR = 1", "def sweep():\n    return 1\nFACTOR = sweep()")
    edit(study, '"factor"', '"quick": QUICK["size"], "factor"')
    training.run(study, out="one")
    edit("lab/sizes.py", "return 1", "return 20")
    with pytest.raises(codeclab.CodeclabError, match=r"compare its code/lab/sizes\.py"):
        training.run(study, out="one")
    training.run(study, out="two")
    edit(study, '{"size": 1}', '{"size": 2}')
    with pytest.raises(codeclab.CodeclabError, match=r"compare its experiment\.py"):
        training.run(study, out="two")


def test_a_module_that_a_notebook_imported_before_an_edit_is_imported_anew(study, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(study.parent)
    importlib.import_module("lab.model")
    edit("lab/sizes.py", "1", "10")
    assert training.run(study).result["factor"] == 10


def test_a_module_on_the_python_path_counts(study, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("library")
    Path("lab").rename(elsewhere / "lab")
    monkeypatch.setenv("PYTHONPATH", str(elsewhere))
    monkeypatch.syspath_prepend(elsewhere)
    training.run(study, out="one")
    edit(elsewhere / "lab/sizes.py", "1", "10")
    with pytest.raises(codeclab.CodeclabError, match="has been edited"):
        training.run(study, out="one")
