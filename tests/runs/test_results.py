"""What an experiment is given and gives back arrives whole, and only like runs are averaged."""

import statistics
from pathlib import Path

import pytest

from codeclab import CodeclabError, training
from codeclab.evaluation import evaluate
from tests import support


@pytest.fixture
def returning(file):
    """Writes an experiment with that result."""

    def write(result):
        file.write_text(
            "import dataclasses, pathlib, typing, numpy as np, pandas\n"
            "@dataclasses.dataclass(frozen=True)\n"
            "class Config:\n"
            "    seed: int = 0\n"
            "    path: str = 'input'\n"
            "    anything: typing.Any = None\n"
            "    weights: dict[str, float] = dataclasses.field(default_factory=lambda: {'a': 1})\n"
            f"def run(config, run):\n    return {result}\n"
        )
        return file

    return write


def test_nested_results_are_stored_whole(returning):
    nested = "{'wer': np.float32(0.5), 'odd': np.nan, 'uses': np.arange(2000)}"
    table = "pandas.DataFrame({'a': range(99)})"
    run = training.run(returning(f"dict(test={nested}, each=(np.int64(3),), table={table})"))
    stored = training.Run(run.folder).result
    assert stored == run.result
    assert stored["test"] == {"wer": 0.5, "odd": None, "uses": list(range(2000))}
    assert (stored["each"], stored["table"]["data"]) == ([3], [[i] for i in range(99)])


def test_a_result_does_not_take_the_place_of_the_spread_over_seeds(returning):
    result = "{'loss': config.seed, 'loss.std': 9, 'test': {'wer': 2 * config.seed}}"
    training.sweep(returning(result), grid={"seed": [0, 1, 5]}, out="out")
    [row] = training.report("out").to_dict("records")
    assert (row["loss.std"], row["result.loss.std"]) == (statistics.stdev([0, 1, 5]), 9)
    assert row["test.wer"] == 4


def test_a_field_may_hold_a_dict(returning):
    file = returning("{'got': [config.anything, config.weights]}")
    for given in ({"b": 2.0}, {}):
        assert (
            training.run(file, {"anything": given, "weights": given}).result["got"] == [given] * 2
        )
    with pytest.raises(CodeclabError, match=r"path: is .*; expected str"):
        training.run(file, {"path": None})


@pytest.mark.parametrize("name", ["model.safetensors", "weights.PT"])
def test_a_finished_run_notices_other_weights_of_the_same_size(returning, name):
    Path("input").mkdir()
    Path("input", name).write_text("aaa")
    training.run(file := returning("{}"))
    Path("input", name).write_text("bbb")
    with pytest.raises(CodeclabError, match="input has changed"):
        training.run(file)


def test_seeds_of_other_data_are_not_averaged(returning):
    file = returning("{'x': len(pathlib.Path(config.path).read_text()) / (config.seed != 3)}")
    for text, seeds in (("a", [0, 1]), ("abcd", [2])):
        Path("input").write_text(text)
        training.sweep(file, grid={"seed": seeds}, out="out")
    table = training.report("out")
    assert (list(table["seeds"]), list(table["x"])) == ([2, 1], [1, 4])
    assert table["inputs"].nunique() == 2
    with pytest.raises(CodeclabError, match=r"had other data than seed=.*--allow-data-change"):
        evaluate(support.SPEECH, "out")

    training.sweep(file, grid={"seed": [0, 1, 2]}, out="out", allow_data_change=True)
    assert list(training.report("out")["x"]) == [2]
    training.sweep(file, grid={"seed": [3]}, out="out", on_failure=lambda _: None)
    assert list(training.report("out")["x"].isna()) == [True]


def test_seeds_of_other_code_are_not_evaluated_as_one_system(returning):
    for seed in (0, 1):
        training.sweep(returning(f"{{'x': {seed}}}"), grid={"seed": [seed]}, out="out")
    with pytest.raises(CodeclabError, match=r"had other code than seed=0.*--allow-code-change"):
        evaluate(support.SPEECH, "out")


def test_tables_leave_out_the_secrets_of_a_config_url(returning):
    urls = [f"https://ann:pw{n}@example.org/a.tar?token=hush{n}" for n in (1, 2)]
    training.sweep(returning("{'wer': 1}"), grid={"path": urls}, out="swept")
    shown = list(training.report("swept")["path"])
    assert [url[:-5] for url in set(shown)] == ["https://example.org/a.tar"] * 2
    assert "hush" not in training.report("swept").to_csv() + training.history("swept").to_csv()


def test_a_number_in_place_of_the_step_is_refused(returning):
    with pytest.raises(CodeclabError, match="whole number"):
        training.run(returning("run.log(3.5)"))
