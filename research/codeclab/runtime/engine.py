"""A task's step, driven over the chunks of many clips."""

import collections
import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from codeclab.layers.task import Outputs, State, Streams, Task
from codeclab.runtime import memory, whole
from codeclab.runtime.forks import refuse_if_forked
from codeclab.runtime.mesh import DATA, on_cpu
from codeclab.runtime.out_of_memory import ran_out
from codeclab.runtime.programs import first_capacity, full_capacity, programs_and_weights
from codeclab.runtime.tape import Chunk, Clip, Span, pack, row_of

ACCELERATOR_ROWS = 32, 8  # tapes on each accelerator: the first that there are the clips to fill
_CLIPS_A_TAPE = 4  # with fewer, much of a batch would be the padding at the tapes' end
WHOLE_FRAMES = 4096  # that an accelerator takes at a time, of a task that needs whole clips
_STEPS_AHEAD = 2  # of the one being read, so that no device waits for the host
Arrays = dict[str, np.ndarray]


class Runner:
    """One pass over a set of tapes: the module's present weights, and the state between chunks.

    The state starts small and grows once, to all that the task can remember. With a `helper`, the
    second half of each of the largest chunks starts from its thread, and so runs beside the next
    chunk's first.
    """

    def __init__(
        self, module: object, task: Task, mesh: Mesh, *, helper: Executor | None = None
    ) -> None:
        refuse_if_forked()
        self.programs, self.weights = programs_and_weights(module, task, mesh)
        self._task = task
        self._helper = helper
        self._has_state = isinstance(module, Streams)
        self._first_capacity = first_capacity(module, task)
        self.state: State = None
        self._capacity = 0

    def step(self, chunk: Chunk) -> Outputs:
        """Start work on a chunk. The outputs are ready when they are read."""
        self._make_room(chunk)
        inputs = chunk.values, chunk.filled
        if not (self._helper and self.programs.halves and chunk.size == self._task.sizes[-1]):
            self.state, outputs = self.programs.step(self.weights, self.state, *inputs)
            return outputs
        first, second = self.programs.halves
        early, between = first(self.weights, self.state[0], *inputs)
        late, outputs = self._helper.submit(second, self.weights, self.state[1:], *between).result()
        self.state = type(self.state)(early, *late)
        return outputs

    def _make_room(self, chunk: Chunk) -> None:
        if self._has_state and self._task.whole:  # each chunk holds other clips, from their start
            self.state = self.programs.init(self.weights, len(chunk.values), 0)
            return
        needed = min(chunk.past, self._task.past) + chunk.size
        if not self._has_state or needed <= self._capacity:
            return
        if self.state is None:
            self._capacity = self._first_capacity
            self.state = self.programs.init(self.weights, len(chunk.values), self._capacity)
        if needed > self._capacity:
            self._capacity = full_capacity(self._task)
            self.state = self.programs.grow(self.weights, self.state, self._capacity)


def split(chunk: Chunk, outputs: Outputs, names: Sequence[str]) -> Iterator[tuple[Span, Arrays]]:
    """Wait for a chunk's outputs, and give each clip its share."""
    arrays = {name: np.asarray(outputs[name]) for name in names}
    for span in chunk.spans:  # copies, so that a long clip does not hold on to the other rows
        yield span, {name: array[span.row, span.frames].copy() for name, array in arrays.items()}


class BatchShape(NamedTuple):
    """The rows and chunk sizes of a run, and how its steps overlap."""

    rows: int
    sizes: tuple[int, ...]
    apart: bool = False  # each row is a computation of its own
    in_halves: bool = False  # each half of the task's step is


def layout(task: Task, mesh: Mesh, clips: int) -> BatchShape:
    """How to run that many clips, if memory allows.

    A CPU's cores wait for each other between operations, and a second computation fills those
    pauses.
    """
    if not on_cpu(mesh):
        return accelerator_layout(task, mesh, clips)
    if mesh.size > 1:
        return BatchShape(mesh.shape[DATA], task.sizes)
    return (
        BatchShape(2, task.sizes, apart=True)
        if clips > 1
        else BatchShape(1, task.sizes, in_halves=True)
    )


def accelerator_layout(task: Task, mesh: Mesh, clips: int) -> BatchShape:
    """An accelerator needs several rows to be busy, if there are the clips to fill them."""
    devices = mesh.shape[DATA]
    # Each size is a program to compile. One short one keeps the padding at the tapes' end small.
    sizes = tuple(sorted({task.sizes[len(task.sizes) // 2], task.sizes[-1]}))
    for rows in ACCELERATOR_ROWS:
        if clips >= _CLIPS_A_TAPE * rows * devices:
            return BatchShape(rows * devices, sizes)
    return BatchShape(devices, task.sizes)


def _turns(
    clips: Iterable[Clip], task: Task, mesh: Mesh, shape: BatchShape
) -> Iterator[tuple[int, Chunk]]:
    """Each chunk, after the number of the computation that it belongs to."""
    if task.whole:
        devices, turns = mesh.shape[DATA], shape.rows if shape.apart else 1

        def rows_of(frames: int) -> int:
            most = shape.rows // turns // devices
            return devices * min(max(WHOLE_FRAMES // frames, 1), most)

        loads = [0] * turns  # frames. Taking turns could give one of them all the long clips.
        for chunk in whole.pack(clips, task, rows_of):
            turn = loads.index(min(loads))
            loads[turn] += chunk.size
            yield turn, chunk
        return
    for chunk in pack(clips, task, shape.rows, shape.sizes):
        parts = [row_of(chunk, row, task) for row in range(shape.rows)] if shape.apart else [chunk]
        yield from ((turn, part) for turn, part in enumerate(parts) if part.spans)


def run_clips(
    module: object,
    task: Task,
    mesh: Mesh,
    clips: Iterable[Clip],
    count: int,
    names: Sequence[str],
    too_long: Callable[[Span], None] | None = None,
) -> Iterator[tuple[Span, Arrays]]:
    """The named outputs of about `count` clips, piece by piece. Reading overlaps computing.

    If a task must see each clip whole, a long clip may not fit the memory. `too_long` is then told
    of it, and the others go on.
    """
    wanted = layout(task, mesh, count)

    def run(rows: int, clips: Iterable[Clip]) -> Iterator[tuple[Span, Arrays]]:
        return _run(module, task, mesh, clips, wanted._replace(rows=rows), names, too_long)

    with memory.explained_on(mesh):
        if wanted.apart or wanted.rows == mesh.shape[DATA]:
            yield from run(wanted.rows, clips)
        else:
            yield from memory.in_rows_that_fit(run, clips, wanted.rows, module, task, mesh)


def _run(
    module: object,
    task: Task,
    mesh: Mesh,
    clips: Iterable[Clip],
    shape: BatchShape,
    names: Sequence[str],
    too_long: Callable[[Span], None] | None,
) -> Iterator[tuple[Span, Arrays]]:
    @contextlib.contextmanager
    def unless_too_long(chunk: Chunk) -> Iterator[None]:
        """Leave the block if memory runs out, and the length of the chunk's clips may be why."""
        try:
            yield
        except Exception as error:
            is_long = chunk.size > task.sizes[-1] and not task.windows
            if not (too_long and is_long and ran_out(error)):
                raise

    def finish(chunk: Chunk, outputs: Outputs | None) -> Iterable[tuple[Span, Arrays]]:
        if outputs is not None:
            with unless_too_long(chunk):
                return list(split(chunk, outputs, names))
        return singly(chunk)

    def singly(chunk: Chunk) -> Iterator[tuple[Span, Arrays]]:
        """A clip fails only if it does not fit with a device to itself."""
        assert too_long
        for part in whole.in_parts(chunk, mesh.shape[DATA]):
            with unless_too_long(part):
                yield from list(split(part, fresh.step(part), names))
                continue
            for span in part.spans:
                too_long(span)

    started: collections.deque[tuple[Chunk, Outputs | None]] = collections.deque()
    # JAX runs one thread's computations in turn, so a second row's, or a lone clip's second
    # halves, start from another thread.
    with ThreadPoolExecutor(1) as other:
        fresh = Runner(module, task, mesh, helper=other if shape.in_halves else None)
        runners = [copy.copy(fresh) for _ in range(shape.rows if shape.apart else 1)]
        for turn, chunk in _turns(clips, task, mesh, shape):
            step, outputs = runners[turn].step, None
            with unless_too_long(chunk):
                outputs = other.submit(step, chunk).result() if turn else step(chunk)
                for name in names:
                    outputs[name].copy_to_host_async()
            started.append((chunk, outputs))
            while len(started) > _STEPS_AHEAD:
                yield from finish(*started.popleft())
        while started:
            yield from finish(*started.popleft())


def whole_clips(pieces: Iterable[tuple[Span, Arrays]]) -> Iterator[tuple[int, int, Arrays]]:
    """Each clip as it ends: its index, its length in input positions, and its outputs."""
    begun = collections.defaultdict(list)
    for span, arrays in pieces:
        begun[span.clip].append((span.positions, arrays))
        if span.last:
            lengths, parts = zip(*begun.pop(span.clip), strict=True)
            if len(parts) > 1:
                arrays = {name: np.concatenate([part[name] for part in parts]) for name in arrays}
            yield span.clip, sum(lengths), arrays


def run_one(module: object, task: Task, mesh: Mesh, clip: Clip, names: Sequence[str]) -> Arrays:
    [(_, _, outputs)] = whole_clips(run_clips(module, task, mesh, [clip], 1, names))
    return outputs
