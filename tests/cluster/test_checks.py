"""What is decided without a cluster."""

import os
import sys
from pathlib import Path

import pytest

from codeclab import cluster
from codeclab.cluster import visibility
from codeclab.cluster.nodes import Node, Share, next_share
from codeclab.errors import CodeclabError


@pytest.mark.parametrize(
    "address", ["local", "", "host", "ray://host:10001", "http://host:8265", "host:99999", True]
)
def test_only_the_address_of_a_running_cluster_is_taken(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CodeclabError, match="not the address of a running"), cluster.join(address):
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CodeclabError, match=r"pip install .*\[ray\]"), cluster.join("auto"):
        pass


@pytest.mark.parametrize(
    ("free", "cpus"), [([64, 2], 4), ([3, 1], 3), ([1, 0], 1), ([0, 0], 4), ([], 1)]
)
def test_a_share_of_cpus_fits_what_is_free(free, cpus):
    nodes = [Node("id", "name", 64, 0, count, 0) for count in free]
    assert next_share(nodes, gpus=0) == Share(cpus=cpus)


def test_a_gpu_comes_with_its_part_of_the_cores():
    node = Node("id", "name", cpus=96, gpus=8, free_cpus=0, free_gpus=5)
    assert (node.cores_of(Share(gpus=2)), node.room_for(Share(gpus=2))) == (24, 2)


def test_files_of_the_same_name_elsewhere_are_told_apart(tmp_path, monkeypatch):
    for machine in ("driver", "same", "other", "empty"):
        (tmp_path / machine / "clips" / "deep").mkdir(parents=True)
        if machine != "empty":
            (tmp_path / machine / "clips/deep/a.wav").write_text("xy"[machine == "other"])

    def fault(machine, inputs=(), tokens=()):
        monkeypatch.chdir(tmp_path / machine)
        return visibility.Checks(inputs, tokens).fault()

    for path in ("clips", Path("clips/deep/a.wav")):
        monkeypatch.chdir(tmp_path / "driver")
        inputs = visibility.look_at([path, "owner/model"])
        assert fault("same", inputs) is None
        assert fault("other", inputs).startswith(f"has another {path} than")
        assert fault("empty", inputs).startswith(f"cannot see {path}")

    monkeypatch.chdir(tmp_path / "driver")
    with visibility.tokens_in(["clips/new/out"]) as tokens:
        assert fault("same", tokens=tokens).startswith("does not share clips/new/out")
        assert fault("driver", tokens=tokens) is None
    assert os.listdir(tmp_path / "driver/clips") == ["deep"]
