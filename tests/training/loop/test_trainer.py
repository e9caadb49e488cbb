import itertools
import json
import os
import shutil
import signal

import numpy as np
import orbax.checkpoint as ocp
import pytest

import codeclab
from codeclab import training
from codeclab.layers.signal import Signal, in_tiles
from codeclab.training.loop import checksums
from codeclab.training.loop.checkpoints import Checkpoints
from codeclab.training.loop.learner import Learner
from tests import support
from tests.training import toy
from tests.training.events import read_events

TOY = support.ROOT / "tests" / "training" / "toy.py"
pytestmark = pytest.mark.quick_compiles


def logged(run):
    return [{k: v for k, v in row.items() if k != "steps_per_second"} for row in run.metrics]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return training.run(TOY, out=tmp_path_factory.mktemp("toy"))


def test_it_learns_and_fills_its_folder(unbroken):
    assert unbroken.result["loss"] < unbroken.metrics[0]["loss"] / 3
    assert [row["step"] for row in unbroken.metrics] == [3, 6, 9, 12, 15, 18, 20]
    facts = json.loads((unbroken.folder / "run.json").read_text())
    assert (facts["status"], facts["seed"], facts["config"]["loop.steps"]) == ("finished", 0, 20)
    assert "revision" in facts
    assert (unbroken.folder / "experiment.py").read_bytes() == TOY.read_bytes()
    assert {path.name for path in (unbroken.folder / "checkpoints").iterdir()} == {"15", "20"}


def events(run):
    return [(step, v.simple_value) for step, v in read_events(run.folder / "tensorboard", "loss")]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "step"), [(signal.SIGKILL, 14), (signal.SIGTERM, 7)])
def test_a_signalled_run_resumes_to_the_same_end(unbroken, tmp_path, number, step):
    env = os.environ | {"TOY_SIGNAL": f"{step}:{number.value}"}
    first = support.python("-m", "codeclab", "run", TOY, "-o", tmp_path, env=env)
    if number == signal.SIGTERM:
        first.assert_refused("stopped at step 8", status=143)
        assert (tmp_path / "checkpoints" / "8").is_dir()
    else:
        assert (first.status, training.Run(tmp_path).metrics[-1]["step"]) == (-9, 12)
        with (tmp_path / "metrics.jsonl").open("a") as file:
            file.write('{"step": 15, "lo')
    resumed = training.run(TOY, out=tmp_path)
    assert (resumed.result, logged(resumed)) == (unbroken.result, logged(unbroken))
    expected = [(row["step"], pytest.approx(row["loss"])) for row in unbroken.metrics]
    assert events(resumed) == events(unbroken) == expected


def test_a_run_resumes_on_other_devices(unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", f"4:{signal.SIGINT.value}")
    with pytest.raises(KeyboardInterrupt, match="stopped at step 5"):
        training.run(TOY, out=tmp_path)
    assert training.Run(tmp_path).status == "stopped"
    monkeypatch.delenv("TOY_SIGNAL")
    resumed = training.run(TOY, {"devices": "4"}, out=tmp_path)
    np.testing.assert_allclose(resumed.result["slope"], unbroken.result["slope"], atol=1e-5)


def test_accumulating_equals_the_whole_batch(unbroken, tmp_path):
    parts = training.run(TOY, {"accumulate": 4, "devices": "2"}, out=tmp_path)
    np.testing.assert_allclose(parts.result["slope"], unbroken.result["slope"], atol=1e-5)
    assert parts.result["loss"] == pytest.approx(unbroken.result["loss"], rel=1e-4)
    assert parts.result["last_rows"] == list(range(8))


def test_a_non_finite_loss_keeps_the_last_good_state(cli, tmp_path):
    import orbax.checkpoint as ocp

    for _ in range(2):
        result = cli("run", TOY, "-o", tmp_path, "--poisoned-step", 7)
        result.assert_refused("not finite at step 8", "step 7")
    saved = ocp.StandardCheckpointer().restore(tmp_path / "checkpoints/7/arrays")
    # The steps that were started after the bad one have not been applied either.
    assert [int(value) for name, value in saved.items() if name.endswith("count")] == [7]
    assert all(np.isfinite(array).all() for array in saved.values())
    assert np.abs(saved["learned:slope"]).min() > 0.1
    assert training.Run(tmp_path).status == "failed"


def test_a_frozen_part_stays(tmp_path):
    result = training.run(TOY, {"freeze": ["slope"]}, out=tmp_path).result
    assert result["slope"] == [0, 0, 0]
    assert result["offset"] > 0.3


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"freeze": "slop"}, "did you mean slope"),
        ({"freeze": ["slope", "offset"]}, "nothing to train"),
        ({"devices": "3"}, "multiple of 3"),
    ],
)
def test_what_cannot_train_is_refused(tmp_path, fields, words):
    with pytest.raises(codeclab.CodeclabError, match=words):
        training.run(TOY, fields, out=tmp_path)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """The folder of a run with the checkpoints of steps 5 and 7."""
    folder = tmp_path_factory.mktemp("stopped")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOY_SIGNAL", f"6:{signal.SIGINT.value}")
        with pytest.raises(KeyboardInterrupt):
            training.run(TOY, out=folder)
    return folder


def flip(path, bit=0):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1 << bit
    path.write_bytes(data)


def test_a_changed_bit_in_any_file_of_a_checkpoint_shows(stopped, tmp_path):
    folder = shutil.copytree(stopped / "checkpoints/7", tmp_path / "7")
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 8
    for path, bit in itertools.product(files, range(8)):
        assert checksums.changed_file(folder) is None
        flip(path, bit)
        assert checksums.changed_file(folder), path
        flip(path, bit)


def test_a_damaged_checkpoint_gives_way_to_the_older_one(cli, stopped, unbroken, tmp_path):
    folder = shutil.copytree(stopped, tmp_path / "run")
    newer, older = (next(folder.glob(f"checkpoints/{n}/arrays/ocdbt*/d/*")) for n in (7, 5))
    flip(newer)
    flip(older)
    cli("run", TOY, "-o", folder).assert_refused("checkpoints/7: is damaged", "no older")
    flip(older)
    with pytest.warns(codeclab.CodeclabWarning, match="checkpoints/7: is damaged.*from step 5"):
        resumed = training.run(TOY, out=folder)
    assert (resumed.result, logged(resumed)) == (unbroken.result, logged(unbroken))


def test_a_damaged_checkpoint_without_sums_is_named(cli, tmp_path):
    folder = shutil.copytree(support.ROOT / "tests/compatibility/v1/run", tmp_path / "run")
    (folder / "checkpoints/7/progress/metadata").write_text("{")
    cli("run", TOY, "-o", folder).assert_refused("checkpoints/7: is damaged")


def test_running_out_of_memory_gives_one_line_and_loses_nothing(
    cli, stopped, tmp_path, monkeypatch
):
    def run_out(*_, **__):
        raise ValueError("RESOURCE_EXHAUSTED: Out of memory while\ntrying to allocate 9 GiB")

    folder = shutil.copytree(stopped, tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", run_out)
        cli("run", TOY, "-o", folder).assert_refused("ran out of memory", "--accumulate")
    # Without its sums, a checkpoint that cannot be restored would otherwise count as damaged.
    (folder / "checkpoints/7" / checksums.FILE).unlink()
    monkeypatch.setattr(ocp.checkpoint_utils, "construct_restore_args", run_out)
    with pytest.raises(codeclab.CodeclabError, match=r"^training: ran out of memory[^\n]*$"):
        training.run(TOY, out=folder)
    assert Checkpoints(folder).steps == [5, 7]


LIMITED = """
import resource, sys
from codeclab.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), -1))
sys.exit(main(sys.argv[2:]))
"""
BALLAST = """
import asyncio
import numpy as np
from flax import nnx
from tests.training.toy import *

UNSTARTED = asyncio.sleep(0)  # by chance, one of Orbax's writes lasts like this until the exit

def run(config, run):
    line = Line()
    rows = np.random.default_rng(0).random((150, 100), np.float32)
    line.ballast = nnx.List(map(nnx.Variable, rows))  # many, so that writes are under way
    return training.train(run, line, Points(-1), config.loop)
"""


@pytest.mark.slow
def test_a_checkpoint_that_does_not_fit_fails_the_run_in_one_line(tmp_path):
    (tmp_path / "big.py").write_text(BALLAST)
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    words = "-c", LIMITED, 20_000, "run", tmp_path / "big.py", "-o", tmp_path / "run"
    result = support.python(*words, env=env, cwd=support.ROOT, timeout=100)
    result.assert_refused("checkpoints: cannot be written (File too large)")
    assert training.Run(tmp_path / "run").status == "failed"
    assert list((tmp_path / "run/checkpoints").iterdir()) == []


def terminate(*_):
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    """A file whose `run` is the given function."""

    def make(run):
        monkeypatch.setattr(toy, "run", run)
        path = tmp_path / "custom.py"
        path.write_text("from tests.training.toy import Config, run")
        return path

    return make


def fit(config, run, line=None, **options):
    points = toy.Points(config.poisoned_step)
    return training.train(run, line or toy.Line(), points, config.loop, **options)


def test_a_stopped_run_ends_as_an_unbroken_one(unbroken, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_SIGNAL", f"7:{signal.SIGTERM.value}")
    with pytest.raises(KeyboardInterrupt, match="stopped at step 8"):
        training.run(TOY, out=tmp_path)
    resumed = training.run(TOY, out=tmp_path)
    assert (resumed.result, logged(resumed)) == (unbroken.result, logged(unbroken))
    assert events(resumed) == events(unbroken)


@pytest.mark.parametrize("moment", ["last step", "last checkpoint", "last hook", "failing step"])
def test_no_sigterm_is_swallowed(cli, experiment, tmp_path, monkeypatch, moment):
    hooks = {1: terminate} if moment == "last hook" else {}
    file = experiment(lambda config, run: fit(config, run, hooks=hooks))
    if moment != "last hook":
        owner, name = (Checkpoints, "save") if moment == "last checkpoint" else (Learner, "step")
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: terminate() or original(*args))
    poisoned = 0 if moment == "failing step" else -1
    options = "--steps", 1, "--poisoned-step", poisoned, "--grid", "learning_rate=0.1,0.2"
    result = cli("sweep", file, "-o", tmp_path / "out", *options)
    assert result.status == 143, result.err
    assert list(training.report(tmp_path / "out")["status"]) == ["stopped"]


def test_a_hook_follows_the_last_step_once_however_the_run_ends(experiment, tmp_path):
    stops = [terminate]

    def last(objective, step):
        objective.offset.set_value(objective.offset[...] + 100)
        if stops:
            stops.pop()()

    def run(config, run):
        line = toy.Line()
        fit(config, run, line, hooks={2: last})
        return {"offset": line.offset[...]}

    file = experiment(run)
    with pytest.raises(KeyboardInterrupt, match="stopped at step 2"):
        training.run(file, {"steps": 2}, out=tmp_path / "out")
    assert 99 < training.run(file, {"steps": 2}, out=tmp_path / "out").result["offset"] < 101


def test_the_seed_is_the_configs_unless_one_is_given(experiment, tmp_path):
    def loss(name, fields, **options):
        file = experiment(lambda config, run: fit(config, run, **options))
        return training.run(file, {"steps": 1} | fields, out=tmp_path / name).result["loss"]

    assert (
        loss("config", {"seed": 3}) == loss("given", {}, seed=3) != loss("0", {"seed": 3}, seed=0)
    )
    with pytest.raises(codeclab.CodeclabError, match="step 2 is never reached"):
        loss("hook", {}, hooks={2: terminate})


def test_a_run_does_not_resume_once_an_input_has_changed(experiment, tmp_path, monkeypatch):
    digests = {"held_out": "a"}
    file = experiment(lambda config, run: fit(config, run, digests=digests))
    monkeypatch.setenv("TOY_SIGNAL", f"0:{signal.SIGINT.value}")
    with pytest.raises(KeyboardInterrupt):
        training.run(file, {"steps": 2}, out=tmp_path / "out")
    digests["held_out"] = "b"
    with pytest.raises(codeclab.CodeclabError, match="held_out: has changed"):
        training.run(file, {"steps": 2}, out=tmp_path / "out")
    digests["held_out"] = "a"
    assert training.run(file, {"steps": 2}, out=tmp_path / "out").status == "finished"


def test_what_the_experiment_logs_itself_is_kept(experiment, tmp_path, monkeypatch):
    from tensorboardX import SummaryWriter

    written = {}

    def run(config, run):
        with SummaryWriter(run.folder / "tensorboard" / ("audio" if written else "")) as writer:
            writer.add_scalar("mine", 1.0, 0)
        files = (run.folder / "tensorboard").rglob("events.*")
        written.update({path: path.read_bytes() for path in files if path.suffix != ".codeclab"})
        run.log(100, baseline=2.0)
        return fit(config, run)

    file = experiment(run)
    monkeypatch.setenv("TOY_SIGNAL", f"3:{signal.SIGINT.value}")
    with pytest.raises(KeyboardInterrupt, match="stopped at step 4"):
        training.run(file, {"steps": 6}, out=tmp_path / "out")
    resumed = training.run(file, {"steps": 6}, out=tmp_path / "out")
    assert [row["step"] for row in resumed.metrics] == [100, 3, 6]
    assert len(written) == 2
    assert {path: path.read_bytes() for path in written} == written


def test_steps_start_before_earlier_ones_are_read(experiment, unbroken, tmp_path):
    behind = []

    class Refilled(toy.Points):
        """Keeps one batch and one state, and notes how many steps the log is behind."""

        def __init__(self, run):
            super().__init__(-1)
            self.run, self.state = run, {}

        def get_state(self):
            self.state["step"] = self.step
            return self.state

        def repeat(self):
            kept = {}
            for batch in super().repeat():
                behind.append(self.step - 1 - len(self.run.metrics))
                for name, value in batch.items():
                    kept.setdefault(name, value)[...] = value
                yield kept

    def run(config, run):
        return training.train(run, toy.Line(), Refilled(run), config.loop)

    fields = {"log_every": 1, "checkpoint_every": 10}
    found = training.run(experiment(run), fields, out=tmp_path / "out")
    assert behind == [0, 1, 2, 2, 2, 2, 2, 2, 2, 2] * 2
    assert np.mean([row["loss"] for row in found.metrics[:3]]) == unbroken.metrics[0]["loss"]


def test_a_run_starts_with_the_state_and_the_position_of_another(experiment, stopped, tmp_path):
    import orbax.checkpoint as ocp

    def continued(name, source, **fields):
        file = experiment(lambda config, run: fit(config, run, start_from=source))
        folder = training.run(file, {"steps": 1} | fields, out=tmp_path / name).folder
        return folder / "checkpoints/1"

    last = continued("same", stopped, learning_rate=0)
    before, after = (
        ocp.StandardCheckpointer().restore(path / "arrays")
        for path in (stopped / "checkpoints/7", last)
    )
    np.testing.assert_array_equal(after["learned:slope"], before["learned:slope"])
    assert [int(value) for name, value in after.items() if name.endswith("count")] == [8]
    assert json.loads((last / "progress/metadata").read_text())["loader"] == {"step": 8}
    with pytest.raises(codeclab.CodeclabError, match="holds other variables"):
        continued("frozen", stopped, freeze=["slope"])
    with pytest.raises(codeclab.CodeclabError, match="has no checkpoint"):
        continued("absent", tmp_path)


def test_a_gradient_is_taken_without_tiles(experiment, tmp_path):
    lengths = set()

    def layer(x):
        lengths.add(x.length)
        return x

    class Tiled(toy.Line):
        def loss(self, batch, key, step):
            in_tiles(layer, Signal.silence(1, 8, 1), context=0, tile=2)
            return super().loss(batch, key, step)

    in_tiles(layer, Signal.silence(1, 8, 1), context=0, tile=2)
    assert 2 in lengths
    lengths.clear()
    file = experiment(lambda config, run: fit(config, run, Tiled()))
    training.run(file, {"steps": 1}, out=tmp_path / "out")
    assert lengths == {8}
