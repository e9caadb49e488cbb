"""Runs and sweeps, on an experiment that needs no JAX."""

import errno
import fcntl
import os
import resource
import signal
import socket
from pathlib import Path

import pytest

import codeclab
from codeclab import training
from tests import support


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def test_a_run_is_done_once(cli, file):
    for _ in range(2):
        result = cli("run", file, "--learning-rate", "2", "--inner.size=4")
        assert result.status == 0, result.err
        assert "score  8" in result.out
    assert (calls(), "finished already" in result.err) == (["4"], True)
    same = training.run(file, {"inner": {"size": 4, "learning_rate": 2.0}})
    assert (calls(), same.result) == (["4"], {"score": 8, "odd": None})
    assert training.run(file, quick=True).config["inner.size"] == 1
    assert "Any text." in cli("run", file, "--list-fields").out


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--lerning_rate", "1"], "did you mean inner.learning_rate?"),
        (["--inner", "1"], "inner.learning_rate, inner.size"),
        (["--size", "big"], "expected int"),
        (["--size"], "is empty"),
        (["size=3"], "--FIELD VALUE"),
        (["--part", "0/2"], "--coordinator"),
    ],
)
def test_bad_fields_are_refused_before_anything_is_written(cli, file, words, expected):
    cli("run", file, *words).assert_refused(expected)
    assert not Path("runs").exists()


def test_bad_files_and_folders_are_refused(cli, file):
    cli("run", "absent.py").assert_refused("does not exist")
    for text, words in (
        ("x = (", "line 1: SyntaxError"),
        ("\nimport absent_", "line 2"),
        ("x = 1", "Config"),
    ):
        Path("bad.py").write_text(text)
        cli("run", "bad.py").assert_refused("bad.py", words)
    cli("run", file, "-o", ".").assert_refused("holds other files")
    assert cli("run", file, "-o", "one").status == 0
    cli("run", file, "-o", "one", "--size", 5).assert_refused("inner.size 2 there, 5 here")
    cli("report", "absent").assert_refused("holds no runs")


def test_a_run_that_failed_at_once_leaves_its_folder_free(cli, file):
    file.write_text(file.read_text().replace("    here = ", "    1 / config.inner.size; here = "))
    cli("run", file, "-o", "one", "--size", 0).assert_refused("ZeroDivisionError")
    assert cli("run", file, "-o", "one").status == 0
    assert not Path("one/traceback.txt").exists()


def test_a_file_from_windows_runs(file):
    file.write_bytes(b"\xef\xbb\xbf" + file.read_text().replace("\n", "\r\n").encode())
    assert training.run(file).result["score"] == 0.2


def test_a_sweep_outlives_a_failure_and_retries_only_that(cli, file):
    Path("broken").touch()
    result = cli("sweep", file)
    assert (result.status, result.err.count("line 27: ZeroDivisionError")) == (3, 2), result.err
    table = training.report("runs/study")
    assert list(table["status"]) == ["finished", "failed", "finished"] * 2
    assert "1 / 0" in Path(table["folder"][1], "traceback.txt").read_text()

    Path("broken").unlink()
    table = training.sweep(file)
    assert calls()[6:] == ["3", "3"]
    assert list(table["score"]) == [1, 1.5, 5, 2, 3, 10]
    assert list(training.history("runs/study")["loss"]) == [0.5, 0.25] * 3 + [1, 0.5] * 3


def test_a_job_array_covers_the_sweep_once(cli, file, monkeypatch):
    for name, value in {"COUNT": 4, "MIN": 1, "MAX": 4}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    for task, total in zip((1, 2, 3, 4), (2, 4, 5, 6), strict=True):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        assert (cli("sweep", file, "--part", "slurm").status, len(calls())) == (0, total)
    assert set(training.report("runs")["status"]) == {"finished"}


def test_a_sweep_is_checked_before_it_starts(cli, file):
    cli("sweep", file, "--grid", "size=1,x").assert_refused("inner.size", "'x'")
    cli("sweep", file, "--grid", "size=1,2", "--size", 3).assert_refused("both set and swept")
    with pytest.raises(codeclab.CodeclabError, match="needs a list"):
        training.sweep(file, grid={"note": "abc"})
    assert not calls()


def test_a_run_in_progress_is_left_to_its_process(cli, file):
    Path("busy").mkdir()
    with open("busy/.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cli("run", file, "-o", "busy").assert_refused("another process")
    assert cli("run", file, "-o", "busy").status == 0


def test_a_file_system_without_locks_is_no_obstacle(file, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    Path("killed").mkdir()
    Path("killed/.lock").write_text("1\nanother-host\n")
    assert training.run(file, out="killed").status == "finished"

    # A second process cannot tell the first from a killed one, so the first must give way.
    second = "    if (here / 'calls').stat().st_size == 4: training.run(__file__, out='two')\n"
    source = file.read_text().replace("    for step", second + "    for step")
    file.write_text("from codeclab import training" + source)
    with pytest.raises(codeclab.CodeclabError, match="taken it over"):
        training.run(file, out="two")
    assert (training.Run("two").status, len(training.Run("two").metrics)) == ("finished", 2)


def test_a_failure_is_a_warning_unless_the_caller_takes_it(file):
    Path("broken").touch()
    with pytest.warns(codeclab.CodeclabWarning, match="size=3.*ZeroDivisionError"):
        training.sweep(file, grid={"size": [2, 3]})
    failures = []
    table = training.sweep(file, grid={"size": [2, 3]}, on_failure=failures.append)
    assert list(table["status"]) == ["finished", "failed"]
    assert ["ZeroDivisionError" in line for line in failures] == [True]


def test_a_share_with_no_points_is_no_fault(cli, file):
    assert cli("sweep", file, "--grid", "size=1", "--part", "1/2") == (0, "", "")


def test_a_new_attempt_starts_its_metrics_anew_but_a_reader_adds_to_them(file):
    Path("broken").touch()
    with pytest.raises(codeclab.CodeclabError, match="ZeroDivisionError"):
        training.run(file, {"size": 3}, out="one")
    Path("broken").unlink()
    logged = training.run(file, {"size": 3}, out="one").metrics
    assert [row["step"] for row in logged] == [1, 2]
    training.Run("one").log(2, wer=0.5)
    assert training.Run("one").metrics == [*logged, {"step": 2, "wer": 0.5}]


def test_an_attempt_that_fails_before_it_resumes_loses_no_metrics(file):
    Path("broken").touch()
    for _ in range(2):
        with pytest.raises(codeclab.CodeclabError, match="ZeroDivisionError"):
            training.run(file, {"size": 3}, out="one")
        Path("one/checkpoints").mkdir(exist_ok=True)
    assert [row["step"] for row in training.Run("one").metrics] == [1, 2, 1, 2]


def test_rewinding_drops_the_later_rows(file):
    run = training.run(file)
    run.log(3, loss=0.0)
    run.rewind(1)
    assert run.metrics == [{"step": 1, "loss": 0.1}]


def test_a_point_that_another_process_has_is_no_failure(cli, file):
    Path("broken").touch()
    [folder] = training.sweep(file, grid={"size": [3]}, on_failure=print)["folder"]
    with open(Path(folder, ".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        result = cli("sweep", file, "--grid", "size=2,3")
    assert (result.status, calls()) == (0, ["3", "2"])
    assert ("skipped, since" in result.err, "error" in result.err) == (True, False)


def test_no_bad_record_stops_a_sweep_or_slips_out_of_a_report(cli, file):
    cut, newer = map(Path, training.sweep(file, grid={"size": [1, 2]})["folder"])
    (cut / "run.json").write_text('{"format_version": 1, "exp')
    (newer / "run.json").write_text('{"format_version": 99}')
    result = cli("sweep", file, "--grid", "size=1,2,4,5,6")
    assert (result.status, calls()[2:]) == (3, ["4", "5", "6"])
    assert ("invalid JSON" in result.err, "upgrade" in result.err) == (True, True)
    cli("report", "runs").assert_refused(cut / "run.json")


def test_a_file_named_like_a_record_is_left_alone(cli, file):
    Path("mine").mkdir()
    Path("mine/run.json").write_text("[1")
    cli("run", file, "-o", "mine").assert_refused("run.json: invalid JSON")
    assert Path("mine/run.json").read_text() == "[1"


def test_a_log_that_cannot_grow_fails_the_run_in_one_line(cli, file):
    source = file.read_text().replace("in (1, 2)", "in range(1, 10_000)")
    file.write_text(source.replace("loss=", "a=1, b=1, loss="))  # so the events are the larger
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        result = cli("run", file, "-o", "one")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    result.assert_refused("tensorboard", "cannot be written")
    assert training.Run("one").status == "failed"


def test_a_run_that_fills_the_disk_gives_that_error_and_keeps_its_record(cli, file, monkeypatch):
    def fsync(_):
        if calls():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        cli("run", file, "-o", "one").assert_refused("metrics.jsonl", "No space")
    assert training.Run("one").status == "running"  # as after a kill
    assert cli("run", file, "-o", "one").status == 0


def test_points_that_would_share_a_folder_are_refused(cli, file):
    source = file.read_text().replace('note: str = "plain"', 'note: str = free_field("plain")')
    file.write_text("from codeclab.runs.configs import free_field" + source)
    cli("sweep", file, "--grid", "note=a,b").assert_refused("note", "one run")
    cli("sweep", file, "--grid", "size=1", "--grid", "size=2").assert_refused("given twice")
    cli("sweep", file, "--ray", "auto", "--part", "0/2").assert_refused("give one of them")
    assert not calls()


@pytest.mark.slow
def test_sigterm_ends_a_run_that_has_joined_its_hosts_and_not_yet_trained(file):
    ends_itself = "    os.kill(os.getpid(), 15); time.sleep(2)\n    here = "
    file.write_text("import os, time" + file.read_text().replace("    here = ", ends_itself))
    with socket.create_server(("127.0.0.1", 0)) as free:
        joining = "--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--part", "0/1"
    result = support.python("-m", "codeclab", "run", file, *joining)
    assert (result.status, calls()) == (-signal.SIGTERM, []), result.err
