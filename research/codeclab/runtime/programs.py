"""A task's step, compiled for a mesh, and the weights that it takes."""

import functools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import DTypeLike

from codeclab.layers.linear import KernelLayer
from codeclab.layers.signal import Signal
from codeclab.layers.task import GrowsState, Outputs, State, Streams, Task
from codeclab.runtime.mesh import DATA, MODEL, on_cpu, place, spec_of

SMALL_CAPACITY = 512  # frames of attention state, until a clip outgrows them
Weights = tuple[jax.Array, ...]
Output = TypeVar("Output")


class Programs(NamedTuple):
    step: jax.stages.Wrapped
    halves: tuple[Callable[..., tuple[State, Signal]], Callable[..., tuple[State, Outputs]]] | None
    init: Callable[..., State]
    grow: Callable[..., State]


def _by_rows(state: State) -> State:
    return jax.tree.map(lambda x: PartitionSpec(DATA) if x.ndim else PartitionSpec(), state)


def compiler_options(mesh: Mesh) -> dict[str, int] | None:
    # XLA's own choice leaves half of AVX-512's width unused in activations.
    return {"xla_cpu_prefer_vector_width": 512} if on_cpu(mesh) else None


@functools.lru_cache(maxsize=32)
def _programs(
    structure: jax.tree_util.PyTreeDef, specs: tuple[PartitionSpec, ...], task: Task, mesh: Mesh
) -> Programs:
    """Jitted functions for every module of one structure. The weights are their first argument.

    A step takes a chunk's `values` and `filled`, from which the device makes the live mask.
    """
    axis = MODEL if mesh.shape[MODEL] > 1 else None
    options = compiler_options(mesh)
    by_rows = NamedSharding(mesh, PartitionSpec(DATA))

    def compiled(function: Callable[..., tuple[State, Output]]) -> jax.stages.Wrapped:
        def on_device(
            weights: Weights, state: State, values: jax.Array, filled: jax.Array
        ) -> tuple[State, Output]:
            hop = values.shape[1] // filled.shape[1]
            live = (jnp.arange(hop) < filled[..., None]).reshape(values.shape[:2])
            return function(structure.unflatten(weights), state, Signal(values, live), axis)

        def step(weights: Weights, state: State, *chunk: jax.Array) -> tuple[State, Output]:
            # Each device runs its own rows to the end, so the data axis needs no collective.
            return jax.shard_map(
                on_device,
                mesh=mesh,
                in_specs=(specs, _by_rows(state), by_rows.spec, by_rows.spec),
                out_specs=(_by_rows(state), by_rows.spec),
                check_vma=False,
            )(weights, state, *chunk)

        # Given NumPy arrays, the call itself sends them, which is quicker than `device_put`.
        shardings = None, None, by_rows, by_rows
        return jax.jit(step, in_shardings=shardings, donate_argnums=1, compiler_options=options)

    def spread(state: State) -> State:
        shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), _by_rows(state))
        return jax.lax.with_sharding_constraint(state, shardings)

    def init(weights: Weights, rows: int, frames: int) -> State:
        return spread(structure.unflatten(weights).init_state(rows, frames))

    def grow(weights: Weights, state: State, frames: int) -> State:
        return spread(structure.unflatten(weights).grow_state(state, frames))

    return Programs(
        compiled(task.step),
        task.halves and (compiled(task.halves[0]), compiled(task.halves[1])),
        jax.jit(init, static_argnums=(1, 2)),
        jax.jit(grow, static_argnums=2),
    )


class _Weight(NamedTuple):
    variable: nnx.Variable
    value: np.ndarray | jax.Array
    rounded: bool  # to bfloat16, once, since every step would otherwise do so again


def _weights_of(module: object) -> list[_Weight]:
    variables = jax.tree.leaves(module, is_leaf=lambda x: isinstance(x, nnx.Variable))
    parts = jax.tree.leaves(module, is_leaf=lambda x: isinstance(x, KernelLayer))
    rounded = {id(x.kernel) for x in parts if isinstance(x, KernelLayer) and x.rounds_kernel}
    return [
        _Weight(variable, value, id(variable) in rounded)
        for variable, value in zip(variables, jax.tree.leaves(module), strict=True)
    ]


def _take_apart(module: object, task: Task, mesh: Mesh) -> tuple[Programs, list[_Weight]]:
    weights = _weights_of(module)
    specs = tuple(spec_of(weight.variable) for weight in weights)
    return _programs(jax.tree.structure(module), specs, task, mesh), weights


def full_capacity(task: Task) -> int:
    """Frames of attention state that hold the largest chunk and all the past that it sees."""
    return task.past + task.sizes[-1]


def first_capacity(module: object, task: Task) -> int:
    starts_small = isinstance(module, GrowsState) and task.sizes[-1] < SMALL_CAPACITY
    return min(SMALL_CAPACITY, full_capacity(task)) if starts_small else full_capacity(task)


def lower_step(
    module: object, task: Task, mesh: Mesh, rows: int, block: np.ndarray
) -> jax.stages.Lowered:
    """The program that starts a run with the largest chunks, for clips of blocks like `block`.

    It needs only shapes, so the mesh may describe devices that this host does not have.
    """
    programs, weights = _take_apart(module, task, mesh)

    def outline(shape: tuple[int, ...], dtype: DTypeLike, spec: PartitionSpec) -> object:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))

    outlines = tuple(
        outline(value.shape, jnp.bfloat16 if rounded else value.dtype, spec_of(variable))
        for variable, value, rounded in weights
    )
    state = None
    if isinstance(module, Streams):
        state = jax.eval_shape(
            lambda x: programs.init(x, rows, first_capacity(module, task)), outlines
        )
        state = jax.tree.map(
            lambda x, spec: outline(x.shape, x.dtype, spec), state, _by_rows(state)
        )
    frames = task.sizes[-1] + 2 * task.margin
    values = jax.ShapeDtypeStruct((rows, frames * task.hop, block.shape[1]), block.dtype)
    filled = jax.ShapeDtypeStruct((rows, frames), np.int32)
    return programs.step.lower(outlines, state, values, filled)


def bytes_needed(module: object, task: Task, mesh: Mesh, rows: int, block: np.ndarray) -> int:
    """The most memory that a run takes on each device, by XLA's plan for `lower_step`."""
    plan = lower_step(module, task, mesh, rows, block).compile().memory_analysis()
    if plan is None:
        return 0
    state, needed = plan.alias_size_in_bytes, plan.argument_size_in_bytes + plan.temp_size_in_bytes
    needed += 3 * (plan.output_size_in_bytes - state)  # of the steps that wait to be read
    if (first := first_capacity(module, task)) < full_capacity(task):
        needed += state * full_capacity(task) // first  # the grown state, beside the small one
    return needed


_copies: dict[tuple[int, Hashable], jax.Array] = {}  # by the id of the original, and their kind
# JAX lists an array's shards on first use, and lists them twice if two threads ask at once.
_COPYING = threading.Lock()


def _kept_copy(
    value: np.ndarray | jax.Array, kind: Hashable, make: Callable[[], jax.Array]
) -> jax.Array:
    """`make()`, which is kept for as long as `value` lives."""
    key = id(value), kind
    if (copy := _copies.get(key)) is not None:
        return copy
    copy = make()
    if copy is not value and isinstance(value, jax.Array):  # NumPy's can be changed in place
        _copies[key] = copy
        weakref.finalize(value, _copies.pop, key, None)
    return copy


def _weight(
    mesh: Mesh, variable: nnx.Variable, value: np.ndarray | jax.Array, rounded: bool
) -> jax.Array:
    """`value` as a step takes it."""

    def placed() -> jax.Array:
        return place(mesh, variable, value.astype(jnp.bfloat16) if rounded else value)

    return _kept_copy(value, (mesh, rounded), placed)


@functools.partial(jax.jit, static_argnums=1)
def _transpose(kernel: jax.Array, inputs: int) -> jax.Array:
    return kernel.reshape(inputs, -1).T


def transposed(kernel: jax.Array, inputs: int) -> jax.Array:
    """The kernel as a matrix [outputs, inputs]. All pools of live streams share one copy."""
    with _COPYING:
        return _kept_copy(kernel, "transposed", lambda: _transpose(kernel, inputs))


def weights_on(module: object, mesh: Mesh) -> Weights:
    """The module's present weights on the mesh, in the order of its leaves."""
    with _COPYING:
        return tuple(_weight(mesh, *weight) for weight in _weights_of(module))


def programs_and_weights(module: object, task: Task, mesh: Mesh) -> tuple[Programs, Weights]:
    """The module's programs, and its present weights on the mesh."""
    programs, weights = _take_apart(module, task, mesh)
    with _COPYING:
        return programs, tuple(_weight(mesh, *weight) for weight in weights)
