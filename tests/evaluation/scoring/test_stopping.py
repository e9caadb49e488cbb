"""What was scored is kept, and scoring in several processes changes nothing."""

import dataclasses
import functools
import operator
import os
import signal
import sqlite3
import subprocess
import sys
import time

import jax
import pytest

import codeclab
from codeclab import CodeclabError
from codeclab.evaluation import Decoded, Metric, Report, evaluate
from codeclab.evaluation.cache import ScoreCache
from codeclab.evaluation.inputs import clips
from codeclab.evaluation.scoring import workers
from tests.evaluation.helpers import GAIN, Digits, clips_in, noisy, write

NAMES = [f"{i}.wav" for i in range(8)]


@dataclasses.dataclass
class Counted:
    """A function that counts its calls, and is stopped at one of them."""

    function: object
    stop_at: int = 0
    calls: int = 0

    def __call__(self, *arguments):
        self.calls += 1
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        return self.function(*arguments)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Evaluates eight clips, two to a batch."""
    monkeypatch.setattr(clips, "_BATCH_SECONDS", 2)
    monkeypatch.setenv("CODECLAB_CACHE", str(tmp_path / "cache"))
    clips_in(tmp_path / "in", NAMES)

    def run(systems, score=GAIN.score, digest="1", **options):
        options = {"examples": 0, "page": False} | options
        return evaluate(
            tmp_path / "in", systems, metrics=Metric("gain", score, digest=digest), **options
        )

    return run


@pytest.mark.parametrize("output", [None, "out"])
def test_a_stopped_run_goes_on_where_it_was(run, tmp_path, output):
    options = {"output": output and tmp_path / output, "codebooks": [4, 5]}
    others = {"a": Digits(), "b": Digits(gain=0.9)}
    wanted = run(others | {"f": noisy(0.01)}, **options)
    with pytest.raises(KeyboardInterrupt, match=r"go on from the scores in .*\.sqlite"):
        run(others | {"f": Counted(noisy(0.01), stop_at=7)}, **options)
    system, score = Counted(noisy(0.01)), Counted(GAIN.score)
    assert run(others | {"f": system}, score, **options) == wanted
    assert (system.calls, score.calls) == (8, 2)  # functions run again, and their audio is known
    assert not list(tmp_path.rglob("*.sqlite*"))


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_model_runs_again_only_if_its_decoder_has_changed(run, tiny_folder):
    model = codeclab.load(tiny_folder, mesh=1)
    decode = model.decode_batch
    batches = []
    model.decode_batch = lambda codes, **options: batches.append(1) or decode(codes, **options)
    for factor, wanted in ((1, 1), (0.9, 5)):  # the first is of noise, to recognise the decoder
        with pytest.raises(KeyboardInterrupt):
            run({"a": model, "f": Counted(noisy(0.01), stop_at=7)})
        model.decoder = jax.tree.map(functools.partial(operator.mul, factor), model.decoder)
        batches.clear()
        run({"a": model, "f": noisy(0.01)})
        assert len(batches) == wanted


def test_a_system_or_metric_that_has_changed_is_scored_again(run):
    def twice(*arguments):
        return 2 * GAIN.score(*arguments)

    for level, score, digest in ((0.02, GAIN.score, "1"), (0.01, twice, "2"), (0.01, twice, None)):
        wanted = run({"f": noisy(level)}, score)
        with pytest.raises(KeyboardInterrupt):
            run({"f": Counted(noisy(0.01), stop_at=7)}, digest=digest and "1")
        assert run({"f": noisy(level)}, score, digest) == wanted


def test_a_file_that_has_changed_is_scored_again(run, tmp_path):
    waves = clips_in(tmp_path / "theirs", NAMES)
    with pytest.raises(KeyboardInterrupt):
        run(Decoded(tmp_path / "theirs"), Counted(GAIN.score, stop_at=8))
    write(tmp_path / "theirs/3.wav", waves["3.wav"] / 2)
    write(tmp_path / "in/4.wav", waves["4.wav"] / 2)
    values = run(Decoded(tmp_path / "theirs")).results[0].scores["gain"].values
    assert values == [1, 1, 1, 0.5, 2, 1, 1, 1]


def test_a_resumed_run_still_has_all_its_audio(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run({"f": Counted(noisy(0.01), stop_at=7)}, output=tmp_path / "out")
    report = run({"f": noisy(0.01)}, output=tmp_path / "out", examples=2, save_audio=tmp_path / "a")
    assert [len(example.decoded[0]) for example in report.examples] == [16000] * 2
    assert sorted(path.name for path in tmp_path.glob("a/f/*.wav")) == NAMES


def test_a_cache_that_is_in_use_or_damaged_is_refused(run, tmp_path):
    path = tmp_path / "report.partial.sqlite"
    held = ScoreCache(path)
    with pytest.raises(CodeclabError, match="another evaluation"):
        run(noisy(0.01), output=tmp_path)
    held.close()
    path.write_text("not a database")
    with pytest.raises(CodeclabError, match="delete it"):
        run(noisy(0.01), output=tmp_path)


def test_a_cache_that_cannot_be_written_stops_nothing(run, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert run(noisy(0.01)).results[0].scores["gain"].scored == 8


def test_other_processes_give_the_same_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_BEFORE_PROCESSES", 0)
    clips_in(tmp_path, NAMES)
    metrics = ["si_sdr", Metric("process", lambda *_: os.getpid(), parallel=True)]
    here, there = (evaluate(tmp_path, noisy(0.01), metrics=metrics, workers=n) for n in (1, 2))
    scores = here.results[0].scores, there.results[0].scores
    assert scores[1]["si_sdr"].values == pytest.approx(scores[0]["si_sdr"].values, abs=1e-9)
    assert set(scores[0]["process"].values) == {os.getpid()}
    assert os.getpid() not in scores[1]["process"].values


@pytest.mark.slow
def test_a_process_that_dies_is_one_plain_error(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_BEFORE_PROCESSES", 0)
    clips_in(tmp_path, NAMES)
    fatal = Metric("fatal", lambda *_: os._exit(1), parallel=True)
    with pytest.raises(CodeclabError, match="a scoring process died"):
        evaluate(tmp_path, noisy(0.01), metrics=fatal, workers=2, output=tmp_path / "out")


@pytest.mark.slow
def test_ctrl_c_on_the_command_is_one_line_and_loses_nothing(tmp_path):
    for name, wave in clips_in(tmp_path / "in", NAMES).items():
        write(tmp_path / "theirs" / name, noisy(0.01)(wave, 16000))
    rows = (f"u{i},in/{NAMES[i % 8]}\n" for i in range(400))
    (tmp_path / "m.csv").write_text("id,audio\n" + "".join(rows))
    options = "--decoded=a=theirs", "--metrics=stoi", "--no-page", "--workers=2", "--save-audio=wav"
    command = [sys.executable, "-m", "codeclab", "evaluate", "m.csv", *options]
    # A background job ignores Ctrl-C, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0
    ) as process:
        while not (tmp_path / "wav/a/u200.wav").exists() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        messages = process.communicate()[1]
    assert process.returncode == 130
    assert "Traceback" not in messages
    assert messages.endswith("from the scores in evaluation/report.partial.sqlite\n")
    kept = sqlite3.connect(tmp_path / "evaluation/report.partial.sqlite")
    assert kept.execute("SELECT count(*) FROM cache").fetchone()[0] >= 3
    kept.close()
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    values = Report.load(tmp_path / "evaluation/report.json").results[0].scores["stoi"].values
    assert values == pytest.approx(values[:8] * 50, abs=1e-9)
