"""One compiled step of training, for any objective."""

from __future__ import annotations  # or `help` spells out ArrayLike

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from codeclab.errors import CodeclabError
from codeclab.layers.signal import untiled
from codeclab.training.loop.config import LoopConfig
from codeclab.training.loop.objective import Batch, Loss, Objective
from codeclab.weights.table import by_path

Arrays = dict[str, jax.Array]


class State(NamedTuple):
    learned: Arrays  # by the gradient
    other: Arrays  # frozen, or changed by the objective's `update`
    optimizer: optax.OptState


class StepInputs(NamedTuple):
    """Arguments of the step, not constants in it, so that runs share their compiled program."""

    seed: np.uint32
    step: np.int32
    learning_rate: np.float32
    healthy: jax.Array  # whether every step before was applied


def is_frozen(path: str, freeze: Collection[str]) -> bool:
    return any(f"{path}.".startswith(f"{part}.") for part in freeze)


class Variables:
    """An objective's variables as flat dicts by path, such as `encoder.norm.scale`."""

    def __init__(self, objective: Objective, freeze: tuple[str, ...]) -> None:
        self._graph, self._state = nnx.split(objective)
        self.by_path = by_path(objective)
        known = {p.rsplit(".", n)[0] for p in self.by_path for n in range(p.count(".") + 1)}
        for name in freeze:
            if name not in known:
                [near] = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0)
                raise CodeclabError(f"freeze: the model has no part {name!r}; did you mean {near}?")
        self.frozen = {path for path in self.by_path if is_frozen(path, freeze)}
        weights = {path for path, v in self.by_path.items() if isinstance(v, nnx.Param)}
        self.learned = weights - self.frozen
        if not self.learned:
            raise CodeclabError("freeze: leaves nothing to train; name fewer parts")

    def read(self, objective: Objective) -> tuple[Arrays, Arrays]:
        values = {path: variable.get_value() for path, variable in by_path(objective).items()}
        learned = {path: value for path, value in values.items() if path in self.learned}
        return learned, {path: value for path, value in values.items() if path not in learned}

    def write(self, objective: Objective, values: Mapping[str, ArrayLike]) -> Objective:
        for path, variable in by_path(objective).items():
            variable.set_value(values[path])
        return objective

    def build(self, values: Mapping[str, jax.Array]) -> Objective:
        """A new objective with these values, which may be tracers."""
        return self.write(nnx.merge(self._graph, self._state, copy=True), values)


def make_step(
    variables: Variables, optimizer: optax.GradientTransformation, cfg: LoopConfig, placed: State
) -> Callable[[State, Batch, StepInputs], tuple[State, Arrays, jax.Array]]:
    """The step gives the next state, its metrics, and whether it was applied.

    One whose loss or gradient is not finite leaves the state as it was. So do those after it,
    which the host has started before it learns of the fault. `placed` holds the state's shardings.
    """

    def whole(values: Arrays) -> Arrays:
        """Left to itself, the compiler might gather the batch in place of the weights."""
        if not cfg.shard_state:
            return values
        mesh = jax.tree.leaves(placed)[0].mesh
        return jax.lax.with_sharding_constraint(values, NamedSharding(mesh, PartitionSpec()))

    def in_shares(gradient: Arrays) -> Arrays:
        return jax.lax.with_sharding_constraint(gradient, placed.learned)

    def step(state: State, batch: Batch, inputs: StepInputs) -> tuple[State, Arrays, jax.Array]:
        key = jax.random.fold_in(jax.random.key(inputs.seed), inputs.step)
        loss_key, update_key = jax.random.split(key)
        number = jnp.asarray(inputs.step)

        def loss_of(learned: Arrays, microbatch: Batch) -> Loss:
            return variables.build(whole(state.other | learned)).loss(microbatch, loss_key, number)

        batch = batch | {"row": jnp.arange(cfg.batch_size)}
        gradient, metrics, rows = _accumulate(
            loss_of, state.learned, batch, cfg.accumulate, in_shares
        )
        metrics["gradient_norm"] = optax.tree.norm(gradient)

        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.learned)
        updates = optax.tree.scale(inputs.learning_rate, updates)
        objective = variables.build(state.other | optax.apply_updates(state.learned, updates))
        metrics |= objective.update(rows, update_key, number)
        learned, other = variables.read(objective)
        other |= {path: state.other[path] for path in variables.frozen}

        applied = inputs.healthy & jnp.isfinite(metrics["loss"] + metrics["gradient_norm"])
        after = State(learned, other, optimizer_state)
        kept = jax.tree.map(lambda new, old: jnp.where(applied, new, old), after, state)
        return kept, metrics, applied

    return step


def _accumulate(
    loss_of: Callable[[Arrays, Batch], Loss],
    learned: Arrays,
    batch: Batch,
    microbatches: int,
    in_shares: Callable[[Arrays], Arrays],
) -> tuple[Arrays, Arrays, object]:
    """The gradient and the metrics, as weighted means over the microbatches, and all their rows."""

    def weighted_loss(learned: Arrays, microbatch: Batch) -> tuple[jax.Array, Loss]:
        with untiled():
            loss = loss_of(learned, microbatch)
        weight = jax.lax.stop_gradient(jnp.asarray(loss.weight, jnp.float32))
        return loss.total * weight, loss._replace(weight=weight)

    def add_gradient(total: Arrays, microbatch: Batch) -> tuple[Arrays, Loss]:
        gradient, loss = jax.grad(weighted_loss, has_aux=True)(learned, microbatch)
        return jax.tree.map(jnp.add, total, in_shares(gradient)), loss

    def split(x: jax.Array) -> jax.Array:
        """A microbatch takes every n-th row, so that each device has its share of it."""
        return x.reshape(-1, microbatches, *x.shape[1:]).swapaxes(0, 1)

    def rejoin(x: jax.Array) -> jax.Array:
        return jax.lax.collapse(x.swapaxes(0, 1), 0, 2)

    total = jax.tree.map(jnp.zeros_like, learned)
    if microbatches == 1:  # a CPU runs a loop's body with less parallelism
        total, loss = add_gradient(total, batch)
        losses = jax.tree.map(lambda x: x[None], loss)
    else:
        total, losses = jax.lax.scan(add_gradient, total, jax.tree.map(split, batch))

    weight = jnp.maximum(jnp.sum(losses.weight), 1e-30)
    gradient = jax.tree.map(lambda x: x / weight, total)
    metrics = {"loss": losses.total, **losses.metrics}
    metrics = {name: jnp.sum(x * losses.weight) / weight for name, x in metrics.items()}
    return gradient, metrics, jax.tree.map(rejoin, losses.rows)
