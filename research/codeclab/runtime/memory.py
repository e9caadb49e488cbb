"""How many rows an accelerator has the memory for.

XLA's plan for the step says how many fit the device. Other programs may hold some of its memory,
so a run that finds too little in its first steps starts again with half the rows.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from codeclab.layers.task import Task
from codeclab.runtime import out_of_memory
from codeclab.runtime.mesh import DATA
from codeclab.runtime.programs import bytes_needed
from codeclab.runtime.tape import Clip

_USABLE = 0.85  # of a device's memory; the allocator cannot fill the gaps between arrays
Piece = TypeVar("Piece")


def device_bytes(mesh: Mesh) -> int | None:
    """What JAX may take of each device. A CPU does not say."""
    return (mesh.devices.flat[0].memory_stats() or {}).get("bytes_limit")


def explained_on(mesh: Mesh) -> AbstractContextManager[None]:
    """A block that gives an error of one line if the mesh runs out of memory."""
    device = mesh.devices.flat[0]
    name = f"{device.platform}:{device.id}"
    return out_of_memory.explained(name, "while running the model", out_of_memory.FREE_THE_DEVICE)


class _Replay:
    """Clips that can be read from the start again, until `forget` is called."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self._unread = map(iter, clips)
        # Each clip's blocks so far, and the rest of them.
        self._begun: list[tuple[list[np.ndarray], Iterator[np.ndarray]]] = []
        self._is_recording = True

    def __iter__(self) -> Iterator[Clip]:
        yield from [self._blocks(*clip) for clip in self._begun]
        for rest in self._unread:
            read: list[np.ndarray] = []
            if self._is_recording:
                self._begun.append((read, rest))
            yield self._blocks(read, rest)

    def _blocks(self, read: list[np.ndarray], rest: Iterator[np.ndarray]) -> Clip:
        yield from read
        for block in rest:
            if self._is_recording:
                read.append(block)
            yield block

    def forget(self) -> None:
        self._is_recording = False
        self._begun = []


@functools.lru_cache(maxsize=256)
def _found(structure: jax.tree_util.PyTreeDef, task: Task, mesh: Mesh) -> dict[int, int]:
    """For one program: the rows that fitted, by the rows that were wanted."""
    return {}


def in_rows_that_fit(
    run: Callable[[int, Iterable[Clip]], Iterator[Piece]],
    clips: Iterable[Clip],
    wanted: int,
    module: object,
    task: Task,
    mesh: Mesh,
) -> Iterator[Piece]:
    """`run(rows, clips)`, with as many of the `wanted` rows as the mesh has the memory for."""
    replay, fewest = _Replay(clips), mesh.shape[DATA]
    found = _found(jax.tree.structure(module), task, mesh)
    if (block := next((block for clip in replay for block in clip), None)) is None:
        return
    # A whole task's batches are limited in frames, and not in rows.
    limit = None if wanted in found or task.whole else device_bytes(mesh)
    for rows in _halves(found.get(wanted, wanted), fewest):
        try:
            needed = bytes_needed(module, task, mesh, rows, block) if limit else 0
            if limit and rows > fewest and needed > _USABLE * limit:
                continue
            pieces = run(rows, replay)
            first = list(itertools.islice(pieces, 1))
            break
        except Exception as error:
            if rows == fewest or not out_of_memory.ran_out(error):
                raise
    found[wanted] = rows
    replay.forget()
    yield from itertools.chain(first, pieces)


def _halves(rows: int, fewest: int) -> Iterator[int]:
    while rows > fewest:
        yield rows
        rows //= 2
    yield fewest
