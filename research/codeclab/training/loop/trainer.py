"""The one training loop: steps on the global mesh, metrics, checkpoints and signals."""

import collections
import contextlib
import copy
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np

from codeclab.checks import whole_number
from codeclab.display.bars import Bar
from codeclab.errors import CodeclabError
from codeclab.runs import cluster
from codeclab.runs.folder import Run, Stopped
from codeclab.runs.reports import is_seed
from codeclab.runtime import out_of_memory
from codeclab.runtime.compile_cache import enable_compile_cache
from codeclab.storage.files import PathLike
from codeclab.training.loop.checkpoints import Checkpoints, Restored
from codeclab.training.loop.config import LoopConfig
from codeclab.training.loop.learner import Learner, Outcome, global_mesh
from codeclab.training.loop.objective import Batch, Hook, Trained
from codeclab.training.loop.signals import DeferredSignals
from codeclab.training.loop.step import State
from codeclab.training.loop.validation import Export, Validate, Validator, export_into

__all__ = ["global_mesh", "train"]

_STEPS_AHEAD = 2  # that the devices have in hand while the host reads an earlier one's metrics
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Batches(Protocol):
    """What the loop needs of a loader. Those of `codeclab.data` have it."""

    def repeat(self) -> Iterator[Batch]: ...
    def get_state(self) -> dict[str, Any]: ...
    def set_state(self, state: Mapping[str, Any]) -> None: ...


def explained_out_of_memory(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator that turns a lack of memory anywhere in a training into an error of one line."""
    cure = (
        "raise --accumulate or lower --batch_size, give --shard_state True on several devices, or "
        "end other programs that use the memory"
    )
    return out_of_memory.explained("training", "on the host or a device", cure)(function)


@explained_out_of_memory
def train(
    run: Run,
    objective: Trained,
    loader: Batches,
    cfg: LoopConfig,
    *,
    seed: int | None = None,
    hooks: Mapping[int, Hook] | None = None,
    validate: Validate[Trained] | None = None,
    export: Export[Trained] | None = None,
    start_from: PathLike | None = None,
    digests: Mapping[str, str] | None = None,
) -> dict[str, float]:
    """Train `objective` in place, from the run's last checkpoint if it has one.

    Args:
        run: Gets the metrics and the checkpoints.
        objective: The model with its loss.
        loader: Has `repeat`, `get_state` and `set_state`, as those of `codeclab.data` do.
        cfg: The steps, the optimiser and the devices.
        seed: Seeds the keys that the objective gets. By default it is the config's `seed`, or 0.
        hooks: `hooks[n](objective, n)` is called after `n` steps, from 0 to `cfg.steps`, on every
            host. It may change the objective.
        validate: `validate(objective, step)` gives scores by name, which go to `run.validation`.
            The first host calls it at step 0, every `cfg.validate_every` steps and at the end.
        export: `export(objective, folder)` writes the model into an empty folder. Each checkpoint
            then holds it, and the run's `best/` holds the one whose first score is the lowest.
        start_from: The folder of another run, whose last checkpoint this one starts with: every
            variable, the optimiser's state, and the loader's position if the loader takes it. The
            steps and the learning rate's schedule start anew.
        digests: Strings that identify other inputs, such as the held-out set, by name. A run does
            not resume if one of them has changed.

    Returns:
        The last metrics that were logged. Each is the mean since the log line before.

    Raises:
        CodeclabError: If the loss or its gradient is not finite, memory runs out, a checkpoint is
            unusable, or the data has changed since the checkpoint.
        KeyboardInterrupt: After SIGTERM or Ctrl-C, once a checkpoint is saved.
    """
    hooks = hooks or {}
    if unreached := [step for step in hooks if step not in range(cfg.steps + 1)]:
        raise CodeclabError(f"hooks: step {unreached[0]} is never reached; give 0 to {cfg.steps}")
    enable_compile_cache()
    loop = _Loop(run, Learner(objective, cfg), loader, cfg, hooks, validate, export)
    loop.start(seed, start_from, dict(digests or {}))
    signals = DeferredSignals()
    try:
        with signals:
            loop.take_steps(signals)
    except Exception as error:
        if signals.caught:  # or a sweep would take it for a failure, and go on
            raise loop.stopped(signals.caught) from error
        raise
    # A signal during the last step, its checkpoint or its hook has had no step to act on it.
    if late_signal := cluster.largest(signals.caught):
        raise loop.stopped(late_signal)
    loop.learner.update_objective()
    return loop.progress.logged


def _seed_of_config(config: Mapping[str, object]) -> int:
    """The field `seed`, or else the value that all nested fields of that name have."""
    seeds = {name: value for name, value in config.items() if is_seed(name) and value is not None}
    if "seed" not in seeds and len(set(map(repr, seeds.values()))) > 1:
        raise CodeclabError(
            f"{', '.join(seeds)}: these seeds differ; choose one with train(..., seed=...)"
        )
    return whole_number("seed", seeds.get("seed", next(iter(seeds.values()), 0)), least=0)


@dataclasses.dataclass
class _Progress:
    """What a checkpoint holds besides arrays, under these names."""

    loader: dict[str, Any]  # its state after the last step that counted
    # The values since the last log line, so that the next line is the same after a stop.
    recent: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    logged: dict[str, float] = dataclasses.field(default_factory=dict)  # the last line
    hooked: int = -1  # the step of the last hook that was called
    seed: int = 0  # checkpoints of version 1 have none: `train` then used 0 unless given one
    digests: dict[str, str] = dataclasses.field(default_factory=dict)


class _Started(NamedTuple):
    outcome: Outcome
    loader: dict[str, Any]  # its state after the step's batch


@dataclasses.dataclass
class _Loop(Generic[Trained]):
    """Starts steps ahead of the devices, and lets them catch up only where it needs the state."""

    run: Run
    learner: Learner[Trained]
    loader: Batches
    cfg: LoopConfig
    hooks: Mapping[int, Hook]
    validate: Validate[Trained] | None
    export: Export[Trained] | None

    def start(self, seed: int | None, start_from: PathLike | None, digests: dict[str, str]) -> None:
        """From the run's newest checkpoint, or else from that of `start_from`, or else afresh."""
        self._checkpoints = Checkpoints(self.run.folder)
        self._step = 0  # how many are done
        if restored := self._checkpoints.resume(self.learner.state):
            self._resume(restored, digests)
        else:
            if start_from is not None:
                self._take_over(Path(start_from).expanduser())
            self.progress = _Progress(copy.deepcopy(self.loader.get_state()))
            seed = _seed_of_config(self.run.config) if seed is None else seed
        self.progress.digests = digests
        if seed is not None:
            self.progress.seed = int(seed)
        self._validator = None
        if self.run._may_write():
            self.run._log.resume(self._step if restored else -1)
            if self.validate:
                self._validator = Validator(self.run, self.validate, self.export, bool(restored))
        self._timed_from = (self._step, time.monotonic())
        self._started = collections.deque[_Started]()  # the steps after those that are done
        self._stop_signal = 0

    def _resume(self, restored: Restored[State], digests: Mapping[str, str]) -> None:
        self._step, self.learner.state, stored = restored
        self.progress = _Progress(**stored)
        for name, digest in digests.items():
            if self.progress.digests.get(name, digest) != digest:
                raise CodeclabError(
                    f"{name}: has changed since the checkpoint in {self.run.folder}; restore it, "
                    "or start a new run in another folder"
                )
        self.loader.set_state(self.progress.loader)

    def _take_over(self, folder: Path) -> None:
        restored = Checkpoints(folder).restore(self.learner.state)
        if restored is None:
            raise CodeclabError(f"{folder}: has no checkpoint to start from; give another run")
        self.learner.state = restored.state
        with contextlib.suppress(CodeclabError):  # other data, which is read from its start
            self.loader.set_state(restored.progress["loader"])

    def take_steps(self, signals: DeferredSignals) -> None:
        cfg = self.cfg
        with contextlib.ExitStack() as stack:
            batches = self.loader.repeat()
            if hasattr(batches, "close"):
                stack.callback(batches.close)
            bar = Bar(cluster.is_first(), total=cfg.steps, initial=self._step, unit="step")
            stack.enter_context(bar)

            self._call_hook()
            self._call_validator()
            while self._step < cfg.steps:
                self._advance(batches, signals, bar)
                if self._stop_signal or self._is_due(cfg.checkpoint_every, self._step):
                    self._save()
                if self._stop_signal:
                    raise self.stopped(self._stop_signal)
                self._call_hook()
                self._call_validator()

    def stopped(self, signal: int) -> Stopped:
        message = f"{self.run.folder}: stopped at step {self._step}; run it again to resume"
        return Stopped(message, signal)

    def _call_hook(self) -> None:
        if self._step in self.hooks and self.progress.hooked != self._step:
            self.progress.hooked = self._step
            self.learner.call_hook(self.hooks[self._step], self._step)

    def _call_validator(self) -> None:
        if self._is_validated(self._step):
            start = time.monotonic()
            objective = self.learner.update_objective()
            if self._validator:
                self._validator(objective, self._step)
            cluster.barrier("the validation is done")
            step, since = self._timed_from
            self._timed_from = (step, since + time.monotonic() - start)

    def _is_validated(self, step: int) -> bool:
        return self.validate is not None and self._is_due(self.cfg.validate_every, step)

    def _is_due(self, period: int, step: int) -> bool:
        return step % period == 0 or step == self.cfg.steps

    def _advance(self, batches: Iterator[Batch], signals: DeferredSignals, bar: Bar) -> None:
        """Take steps as far as the next that a checkpoint, a callback or a stop follows."""
        for step in range(self._step, self.cfg.steps):
            batch = next(batches)
            signal = signals.caught
            outcome = self.learner.step(batch, step, signal, self.progress.seed)
            self._started.append(_Started(outcome, copy.deepcopy(self.loader.get_state())))
            if len(self._started) > _STEPS_AHEAD:
                self._finish_step(bar)
            # Hosts must start the same steps, so they act only on what a finished one tells all.
            stops = self._stop_signal or (signal and not cluster.is_multi_host())
            saves = self._is_due(self.cfg.checkpoint_every, step + 1)
            if stops or saves or step + 1 in self.hooks or self._is_validated(step + 1):
                break
        while self._started:
            self._finish_step(bar)

    def _finish_step(self, bar: Bar) -> None:
        """Wait for the oldest step that was started, and count it."""
        outcome, loader_state = self._started.popleft()
        if not outcome.applied:
            self._save()
            raise CodeclabError(
                f"{self.run.folder}: the loss or its gradient is not finite at step "
                f"{self._step + 1}; the checkpoint of step {self._step} is the last good state; "
                "lower the learning rate or check the data"
            )
        self._step += 1
        self._stop_signal = self._stop_signal or int(outcome.signal)
        self.progress.loader = loader_state
        for name, value in outcome.metrics.items():
            self.progress.recent.setdefault(name, []).append(float(value))
        if self._is_due(self.cfg.log_every, self._step):
            self._log()
            bar.set_postfix(loss=self.progress.logged["loss"], refresh=False)
        bar.update()

    def _log(self) -> None:
        progress = self.progress
        progress.logged = {name: float(np.mean(x)) for name, x in progress.recent.items()}
        progress.recent = {}
        first_step, start = self._timed_from
        speed = (self._step - first_step) / (time.monotonic() - start)
        self.run.log(self._step, **progress.logged, steps_per_second=speed)
        self._timed_from = (self._step, time.monotonic())

    def _save(self) -> None:
        self.run._may_write()  # raises if another process has taken the run over
        add_model = None
        if self.export:
            objective = self.learner.update_objective()
            add_model = functools.partial(export_into, export=self.export, objective=objective)
        self._checkpoints.save(self._step, self.learner.state, vars(self.progress), add_model)
