"""Sweeps on a sealed Ray cluster."""

import dataclasses
import os
import signal
from pathlib import Path

import pytest

import codeclab
from codeclab import training
from codeclab.runs import on_ray
from tests import support
from tests.cluster.sealed import ray_cluster, wait_until  # noqa: F401

# While the file `hold` exists, the run of seed 1 waits after step 12, and says on which node.
HELD = """
import pathlib, time
from tests.training.toy import *
import helper

class SlowPoints(Points):
    def repeat(self):
        for batch in super().repeat():
            if self.step > 12 and self.seed == 1 and pathlib.Path("hold").exists():
                pathlib.Path("held").write_text(os.environ["TEST_NODE"])
                while pathlib.Path("hold").exists():
                    time.sleep(0.05)
            yield batch

def run(config, run):
    print("from seed", config.seed)
    points, line = SlowPoints(config.poisoned_step), Line()
    points.seed = config.seed
    last = training.train(run, line, points, config.loop, seed=config.seed)
    return last | {"slope": line.slope[...], "factor": helper.FACTOR}
"""


def outcomes(folder):
    runs = map(training.Run, training.report(folder, group_seeds=False)["folder"])
    return {
        run.folder.name: (run.status, run.result, [row["loss"] for row in run.metrics])
        for run in runs
    }


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_run_whose_node_dies_resumes_and_all_end_as_on_one_host(ray_cluster, file):  # noqa: F811
    file.write_text(HELD)
    Path("helper.py").write_text("FACTOR = 1")
    words = "sweep", file, "--grid", "seed=0,1"
    local = support.python("-m", "codeclab", *words, "-o", "local", env=with_tests())
    assert local.status == 0, local.err

    Path("hold").touch()
    sweep = ray_cluster.start("-m", "codeclab", *words, "-o", "shared", "--ray", "auto")
    node = wait_until(lambda: Path("held").exists() and Path("held").read_text())
    wait_until(lambda: "finished (1/2)" in ray_cluster.errors(sweep))  # so they run side by side
    Path("helper.py").write_text("FACTOR = 2")  # an edit must not reach a sweep that is under way
    ray_cluster.kill_node(node)
    Path("hold").unlink()
    result = ray_cluster.wait(sweep)

    assert result.status == 0, result.err
    assert outcomes("shared") == outcomes("local")
    assert result.out == local.out.replace("from seed 0\nfrom seed 1\n", "")
    said = [line.partition(": ")[2] for line in result.err.splitlines() if "seed=1" in line]
    assert said == [
        f"running on node {node}",
        f"its process on node {node} has died; it will resume",
        f"running on node {'ab'.replace(node, '')}",
        "finished (2/2)",
    ]
    assert len(result.err.splitlines()) == 6
    [output] = Path("shared").glob("seed=1*/output.txt")
    assert output.read_text().count("from seed 1") == 2


def with_tests():
    paths = [str(support.ROOT), *filter(None, [os.getenv("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


DEVICES = """
import dataclasses, os, pathlib, time

@dataclasses.dataclass(frozen=True)
class Config:
    devices: str = "all"
    then: str = "end"

def sweep():
    ends = [{"devices": devices} for devices in ("2", "all", "cpu")]
    return [*ends, {"devices": "cpu", "then": "fail"}, {"devices": "cpu", "then": "wait"}]

def run(config, run):
    assert config.then != "fail"
    if config.then == "wait":
        try:
            pathlib.Path("waiting").touch()
            time.sleep(1000)
        finally:
            time.sleep(0.5)  # as a checkpoint takes its time
            (run.folder / "saved").touch()
    return {"gpus": os.environ["CUDA_VISIBLE_DEVICES"]}
"""


@pytest.mark.slow
def test_each_run_gets_its_devices_and_a_signal_lets_it_save(ray_cluster, file):  # noqa: F811
    file.write_text(DEVICES)
    ray_cluster.add_node("large", cpus=0, gpus=2)
    sweep = ray_cluster.start("-m", "codeclab", "sweep", file, "--ray", ray_cluster.address)

    def have_ended():
        said = ray_cluster.errors(sweep)
        return said.count(": finished") == 3 and "AssertionError" in said

    wait_until(lambda: have_ended() and Path("waiting").exists())
    ray_cluster.send_signal(sweep, signal.SIGTERM)
    result = ray_cluster.wait(sweep)
    assert result.status == 143, result.err
    assert result.err.endswith("runs/study: stopped; run the sweep again to resume\n")

    table = training.report("runs").set_index(["devices", "then"])
    assert [len(table["gpus"][name, "end"]) for name in ("2", "all", "cpu")] == [3, 1, 0]
    assert [table["status"]["cpu", then] for then in ("fail", "wait")] == ["failed", "stopped"]
    assert Path(table["folder"]["cpu", "wait"], "saved").exists()
    wait_until(lambda: not ray_cluster.actors())


@dataclasses.dataclass
class Config:
    loop: training.LoopConfig


def gpus_for(devices, most_gpus):
    return on_ray._gpus_for(Config(training.LoopConfig(devices=devices)), most_gpus)


@pytest.mark.parametrize(
    ("devices", "gpus"), [("all", None), ("1", None), ("CPU", 0), ("cuda:0", 1), ("4x2", 8)]
)
def test_a_config_says_how_many_gpus_it_needs(devices, gpus):
    assert gpus_for(devices, most_gpus=8) == gpus


@pytest.mark.parametrize(
    ("devices", "most_gpus", "words"),
    [("4", 2, "needs 4 GPU"), ("cuda", 0, "largest node has 0"), ("cuda:3", 8, "Ray that chooses")],
)
def test_devices_that_no_node_has_are_refused(devices, most_gpus, words):
    with pytest.raises(codeclab.CodeclabError, match=f"^loop.devices: .*{words}"):
        gpus_for(devices, most_gpus)
