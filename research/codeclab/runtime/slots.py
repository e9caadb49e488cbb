"""The states of a pool's live streams, on the devices, and the compiled steps that advance them.

Each stream has a slot. A step takes some slots' states, runs a chunk of each through the model, and
puts the new states back. It comes in a few shapes, which are all compiled at the start.
"""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from codeclab.layers.signal import Signal
from codeclab.layers.task import LiveForm, State, Task
from codeclab.layers.transformer import TransformerState
from codeclab.layers.transposed import with_transposed_kernels
from codeclab.runtime import programs
from codeclab.runtime.mesh import DATA, MODEL, arrange, on_cpu
from codeclab.runtime.programs import Weights

LONG_STEPS_ALONE = 2, 8, 32  # frames, for a single stream on a CPU
_BY_ROWS = PartitionSpec(DATA)


class StepShape(NamedTuple):
    rows: int  # on each device
    frames: int


def step_shapes(slots: int, task: Task, mesh: Mesh) -> tuple[StepShape, ...]:
    """The steps to compile for that many slots on a device. Each takes some seconds.

    The narrow ones spare a CPU the idle rows, which cost an accelerator little. The long ones are
    for a stream that is given many frames at once.
    """
    if not on_cpu(mesh):
        rows, lengths = [slots], [16]
    elif slots == 1:
        rows, lengths = [1], list(LONG_STEPS_ALONE)
    else:
        powers = (4**i for i in itertools.count())
        rows, lengths = [*itertools.takewhile(lambda n: 2 * n <= slots, powers), slots], [8]
    longer = (n * task.block for n in lengths if n * task.block <= task.sizes[-1])
    return (*(StepShape(n, task.block) for n in rows), *(StepShape(1, n) for n in longer))


class _Plan(NamedTuple):
    """All that a pool's programs depend on."""

    structure: jax.tree_util.PyTreeDef  # of the module
    weights: tuple[jax.ShapeDtypeStruct, ...]
    form: LiveForm
    hop: int
    capacity: int  # frames of attention state
    position: jax.ShapeDtypeStruct  # of the input, [C]
    output: str
    mesh: Mesh
    slots: int  # on each device
    shapes: tuple[StepShape, ...]

    def values_shape(self, shape: StepShape) -> tuple[int, ...]:
        positions = (self.form.overlap + shape.frames) * self.hop
        return shape.rows * self.mesh.shape[DATA], positions, *self.position.shape


class _Programs(NamedTuple):
    init: jax.stages.Compiled
    clear: jax.stages.Compiled
    steps: dict[StepShape, jax.stages.Compiled]


class Slots:
    """At least `count` slots, spread evenly over the devices. One thread may use it at a time.

    Args:
        module: The network. Later changes to it are not seen.
        task: Its pass.
        form: That pass for live streams.
        mesh: The devices, of which a small pool takes only the first few.
        count: The streams to hold.
        block: Input [positions, C] of the type and the width that steps will get.
        output: The name of the one output that steps give.
    """

    def __init__(
        self,
        module: object,
        task: Task,
        form: LiveForm,
        mesh: Mesh,
        count: int,
        block: np.ndarray,
        output: str,
    ) -> None:
        mesh = arrange(list(mesh.devices[:count].flat), mesh.shape[MODEL])
        self.devices: int = mesh.shape[DATA]
        self.per_device = -(count // -self.devices)
        self.shapes = step_shapes(self.per_device, task, mesh)
        if on_cpu(mesh):
            module = with_transposed_kernels(module, programs.transposed)
        self._weights = programs.weights_on(module, mesh)
        self._plan = _Plan(
            jax.tree.structure(module),
            tuple(_outline(x, x.sharding) for x in self._weights),
            form,
            task.hop,
            task.past + max(shape.frames for shape in self.shapes),
            jax.ShapeDtypeStruct(block.shape[1:], block.dtype),
            output,
            mesh,
            self.per_device,
            self.shapes,
        )
        self._programs = _compile(self._plan)
        self._state = self._programs.init(self._weights)
        # A program's first run is slow, and may find that there is no memory for it.
        self.clear(0, 0)
        for shape in self.shapes:
            self.step(shape, *self.idle_input(shape))

    def idle_input(self, shape: StepShape) -> tuple[np.ndarray, np.ndarray]:
        """The `values` and the `table` of a step that serves no stream."""
        values = np.zeros(self._plan.values_shape(shape), self._plan.position.dtype)
        table = np.zeros((len(values), 3), np.int32)
        table[:, 0] = self.per_device
        return values, table

    def step(self, shape: StepShape, values: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Advance some slots by a chunk each, and give the output [rows, frames, ...].

        Args:
            shape: One of `shapes`. If it has a row for every slot, row i is for slot i.
            values: [rows, positions, C], with the first device's rows first.
            table: For each row, its slot on its device, and where its live positions start and
                stop. A slot of `per_device` marks an idle row.
        """
        self._state, output = self._programs.steps[shape](self._weights, self._state, values, table)
        return np.asarray(output)

    def clear(self, device: int, slot: int) -> None:
        """Give a slot the state before any input."""
        slots = np.where(np.arange(self.devices) == device, slot, self.per_device).astype(np.int32)
        self._state = self._programs.clear(self._weights, self._state, slots)


def _outline(x: jax.Array, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)


def _is_transformer(part: object) -> bool:
    return isinstance(part, TransformerState)


class _OnDevice:
    """What each device runs on its own slots."""

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan
        self._axis = MODEL if plan.mesh.shape[MODEL] > 1 else None
        state = jax.eval_shape(functools.partial(self._init, rows=1), plan.weights)
        # Rows share a state's scalars, so a model with any gets a state of one row in each slot.
        parts = jax.tree.leaves(state, is_leaf=_is_transformer)
        self._has_scalars = any(not _is_transformer(part) and not part.ndim for part in parts)

    def _init(self, weights: Weights, rows: int) -> State:
        plan = self._plan
        return plan.form.init(plan.structure.unflatten(weights), rows, plan.capacity)

    def fresh(self, weights: Weights, slots: int) -> State:
        """The state of that many slots before any input. Each array has the slots first."""
        if self._has_scalars:
            return jax.vmap(lambda: self._init(weights, 1), axis_size=slots)()

        def with_own_heads(part: State) -> State:
            return part._replace(head=jnp.full(slots, part.head)) if _is_transformer(part) else part

        return jax.tree.map(with_own_heads, self._init(weights, slots), is_leaf=_is_transformer)

    def clear(self, weights: Weights, state: State, slots: jax.Array) -> State:
        def put_back(pooled: jax.Array, fresh: jax.Array) -> jax.Array:
            held = jax.lax.dynamic_slice_in_dim(pooled, slots[0], 1)
            row = jnp.where(slots[0] < len(pooled), fresh, held)
            return jax.lax.dynamic_update_slice_in_dim(pooled, row, slots[0], 0)

        return jax.tree.map(put_back, state, self.fresh(weights, 1))

    def step(
        self, weights: Weights, state: State, values: jax.Array, table: jax.Array
    ) -> tuple[State, jax.Array]:
        plan = self._plan
        slots, positions = table[:, 0], jnp.arange(values.shape[1])
        x = Signal(values, (table[:, 1:2] <= positions) & (positions < table[:, 2:]))
        has_every_slot = len(slots) == plan.slots

        def keeps_rings_in_place(part: object) -> bool:
            return _is_transformer(part) and not self._has_scalars

        def take(pooled: State) -> State:
            if keeps_rings_in_place(pooled):
                position, head = take(pooled.position), take(pooled.head)
                return TransformerState(position, head, pooled.kv_caches, slots)
            return pooled if has_every_slot else jnp.take(pooled, slots, axis=0, mode="clip")

        def put(pooled: State, new: State) -> State:
            if keeps_rings_in_place(pooled):
                position, head = put(pooled.position, new.position), put(pooled.head, new.head)
                return TransformerState(position, head, new.kv_caches)
            if has_every_slot:
                is_served = jnp.expand_dims(slots < plan.slots, range(1, new.ndim))
                return jnp.where(is_served, new, pooled).astype(pooled.dtype)
            return pooled.at[slots].set(new, mode="drop")

        def run(state: State, x: Signal) -> tuple[State, jax.Array]:
            state, outputs = plan.form.step(plan.structure.unflatten(weights), state, x, self._axis)
            return state, outputs[plan.output]

        taken = jax.tree.map(take, state, is_leaf=keeps_rings_in_place)
        if self._has_scalars:
            new, output = jax.vmap(run)(taken, jax.tree.map(lambda part: part[:, None], x))
            output = output[:, 0]
        else:
            new, output = run(taken, x)
        return jax.tree.map(put, state, new, is_leaf=keeps_rings_in_place), output


@functools.lru_cache(maxsize=32)
def _compile(plan: _Plan) -> _Programs:
    """Ahead of time, since `jit` compiles again if its cache is cleared or a setting changes."""
    on_device, mesh = _OnDevice(plan), plan.mesh
    by_rows = NamedSharding(mesh, _BY_ROWS)
    weight_specs = tuple(weight.sharding.spec for weight in plan.weights)

    def lowered(function: Callable[..., State], *arguments: object) -> jax.stages.Lowered:
        # Each device runs its own slots, so the data axis needs no collective.
        specs = weight_specs, *[_BY_ROWS] * len(arguments)
        spread = jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=_BY_ROWS, check_vma=False
        )
        jitted = jax.jit(
            spread,
            out_shardings=by_rows,
            donate_argnums=1 if arguments else (),
            compiler_options=programs.compiler_options(mesh),
        )
        return jitted.lower(plan.weights, *arguments)

    def rows(shape: tuple[int, ...], dtype: np.dtype) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=by_rows)

    def step(shape: StepShape) -> jax.stages.Lowered:
        values = rows(plan.values_shape(shape), plan.position.dtype)
        return lowered(on_device.step, state, values, rows((values.shape[0], 3), int32))

    int32 = np.dtype(np.int32)
    init = lowered(functools.partial(on_device.fresh, slots=plan.slots))
    state = jax.tree.map(lambda x: rows(x.shape, x.dtype), init.out_info)
    clear = lowered(on_device.clear, state, rows((mesh.shape[DATA],), int32))
    # XLA compiles without the interpreter's lock, so the next program is traced meanwhile.
    with ThreadPoolExecutor() as threads:
        everything = itertools.chain([init, clear], map(step, plan.shapes))
        first, second, *steps = threads.map(lambda program: program.compile(), everything)
    return _Programs(first, second, dict(zip(plan.shapes, steps, strict=True)))
