"""Kills, a full disk, lost hosts and object storage all end in the same shards."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import codeclab
from codeclab import CodeclabError, hosts
from codeclab.corpus.job import destination, encoding, writer
from codeclab.sources.reader import Reader
from codeclab.storage.locations import Location
from tests import support
from tests.corpus.making import contents


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def unbroken(tokenize, sixty, tmp_path):
    tokenize(sixty, tmp_path / "unbroken", "--shard-rows", 10)
    return contents(tmp_path / "unbroken")


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_twenty_kills(sixty, tmp_path):
    options = "tokenize", sixty, "--model", support.small_model("nano"), "--shard-rows", 10
    result = support.python(Path(__file__).with_name("killer.py"), tmp_path, *options)
    assert result.status == 0, result.err
    assert json.loads(result.out.splitlines()[-1]) == {"kills": 20}
    assert len(codeclab.open_corpus(tmp_path / "unbroken")) == 58
    for folder in tmp_path.glob("killed-*"):
        assert contents(folder) == contents(tmp_path / "unbroken")


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_twenty_kills_of_an_update(tokenize, sixty, tmp_path):
    model = support.small_model("nano")  # which starts the soonest
    source = shutil.copytree(sixty.parent, tmp_path / "in") / sixty.name
    tokenize(source, tmp_path / "start", "--shard-rows", 10, "--model", model)
    lines = source.read_text().splitlines(keepends=True)
    shutil.copy(support.AUDIO / "clean.wav", source.with_name("new.wav"))
    source.write_text("".join(['{"audio": "new.wav", "text": "new"}\n', *lines[:2], *lines[14:]]))
    for number in range(20, 60):  # so that codes which are lost cannot be made again
        source.with_name(f"{number}.wav").unlink(missing_ok=True)
    options = "tokenize", source, "--model", model, "--update"
    result = support.python(Path(__file__).with_name("killer.py"), tmp_path, *options)
    assert result.status == 0, result.err
    assert json.loads(result.out.splitlines()[-1]) == {"kills": 20}
    assert len(codeclab.open_corpus(tmp_path / "unbroken")) == 48
    for folder in tmp_path.glob("killed-*"):
        assert contents(folder) == contents(tmp_path / "unbroken")


def test_a_saved_part_of_a_shard_is_not_encoded_again(tokenize, sixty, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "BATCH_SECONDS", 0.3)
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0)
    lines, read, stop_at = [], Reader.read, 30

    def counted(self, row, rate, **options):
        if row.line == stop_at:
            raise CodeclabError("unplugged")
        lines.append(row.line)
        yield from read(self, row, rate, **options)

    def interrupt(self, failure):
        if "unplugged" in failure["cause"]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Reader, "read", counted)
    monkeypatch.setattr("codeclab.corpus.job.progress.Progress.failed", interrupt)
    assert tokenize(sixty, tmp_path).status == 130
    lines, stop_at = [], None
    assert tokenize(sixty, tmp_path).status == 3
    assert min(lines) == 8  # the row that had failed is tried again
    assert 20 < sorted(lines)[1] <= 30
    assert len(codeclab.open_corpus(tmp_path)) == 58


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize("room", [0, 2, 4])
def test_a_full_disk(tokenize, sixty, unbroken, tmp_path, monkeypatch, room):
    writes = iter(range(room))

    def fsync(descriptor):
        if next(writes, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = tokenize(sixty, tmp_path / "out", "--shard-rows", 10)
    assert result.status == 1
    assert "No space left on device" in result.err.splitlines()[-1]
    assert contents(tmp_path / "out").items() <= unbroken.items()
    tokenize(sixty, tmp_path / "out", "--shard-rows", 10)
    assert contents(tmp_path / "out") == unbroken


@pytest.mark.slow
def test_real_processes_outlive_a_lost_rank_0(tokenize, sixty, unbroken, tiny_folder, tmp_path):
    out, command = tmp_path / "out", [sys.executable, "-m", "codeclab", "tokenize", sixty]
    command += ["-o", out, "--model", tiny_folder, "--shard-rows", "10", "--part"]
    hosts = [subprocess.Popen([*command, f"{rank}/3"], stderr=subprocess.PIPE) for rank in range(3)]
    assert any(b"line 8" in line for line in hosts[0].stderr)  # it is inside its first shard
    hosts[0].kill()
    for host in hosts:
        host.communicate()
    assert [host.returncode for host in hosts] == [-9, 3, 0]
    assert {1, 2, 4, 5} <= {int(path.stem[5:]) for path in (out / "data").glob("part-*")}
    for part in ("0/2", "1/2"):
        tokenize(sixty, out, "--part", part)
    assert contents(out) == unbroken


@pytest.mark.slow
def test_ranks_from_jax_on_loopback():
    address = f"127.0.0.1:{free_port()}"

    def ask(rank):
        return hosts.from_jax(
            coordinator_address=address,
            coordinator_bind_address=address,
            num_processes=2,
            process_id=rank,
            cluster_detection_method="deactivate",
        )

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ask, range(2))) == [(0, 2), (1, 2)]


def test_ranks_from_slurm():
    def part(**variables):
        return hosts.from_slurm({f"SLURM_{name}": str(n) for name, n in variables.items()})

    array = {"ARRAY_TASK_MIN": 1, "ARRAY_TASK_MAX": 4, "ARRAY_TASK_COUNT": 4, "ARRAY_TASK_ID": 3}
    assert part(PROCID=2, STEP_NUM_TASKS=8) == (2, 8)
    assert part(PROCID=0, NTASKS=8, **array) == (2, 4)
    assert part(PROCID=1, STEP_NUM_TASKS=2, **array) == (5, 8)
    for wrong in (
        part,
        lambda: part(**array | {"ARRAY_TASK_MAX": 9}),
        lambda: hosts.find_part("2/2"),
    ):
        with pytest.raises(CodeclabError, match="I/N"):
            wrong()


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.parametrize(("first", "second"), [("0/1", "0/1"), ("1/2", "1/2"), ("1/2", "0/3")])
def test_a_second_run_of_the_same_shards_is_refused(tokenize, sixty, tmp_path, first, second):
    folder = Location.of(tmp_path)
    tokenize(sixty, tmp_path, "--shard-rows", 10, "--part", "0/6")
    (scrap := tmp_path / "data" / ".part-000003.parquet.0123.partial").touch()
    with destination.locked(folder, hosts.find_part(first)):
        tokenize(sixty, tmp_path, "--part", second).assert_refused("another `codeclab tokenize`")
        assert scrap.exists()
    assert tokenize(sixty, tmp_path, "--part", second).status in (0, 3)
    assert not scrap.exists()
    assert not list(tmp_path.glob(".part*"))


def test_parts_with_no_shard_in_common_run_side_by_side(tokenize, sixty, tmp_path):
    with destination.locked(Location.of(tmp_path), hosts.Part(0, 2)):
        assert tokenize(sixty, tmp_path, "--shard-rows", 15, "--part", "3/4").status == 0
