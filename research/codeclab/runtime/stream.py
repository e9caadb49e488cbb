"""One clip whose input arrives bit by bit."""

import numpy as np
from jax.sharding import Mesh

from codeclab.layers.task import Task
from codeclab.runtime.engine import Runner, split
from codeclab.runtime.memory import explained_on
from codeclab.runtime.mesh import DATA
from codeclab.runtime.tape import Tape, cut


class LiveClip:
    """Runs each frame as soon as it is whole.

    Padding would end the clip, so the waiting frames go in chunks whose sizes are powers of two.
    """

    def __init__(self, module: object, task: Task, mesh: Mesh, output: str) -> None:
        with explained_on(mesh):
            self._runner = Runner(module, task, mesh, full=True)
        self._mesh = mesh
        self._task = task
        self._output = output
        self._tapes = [Tape(task) for _ in range(mesh.shape[DATA])]
        self._frames_done = 0

    def feed(self, values: np.ndarray, last: bool) -> tuple[list[np.ndarray], int]:
        """Input [positions, C] -> the new frames' output in pieces, and the positions they hold."""
        task, tape = self._task, self._tapes[0]
        tape.append(0, values.copy())  # the caller may fill its buffer again
        ready = tape.frames if last else tape.end // task.hop
        pieces, positions = [], 0
        while waiting := ready - self._frames_done:
            size = min(task.sizes[-1], 1 << waiting.bit_length() - 1)
            chunk = cut(self._tapes, task, self._frames_done, size)
            with explained_on(self._mesh):
                for span, arrays in split(chunk, self._runner.step(chunk), [self._output]):
                    pieces.append(arrays[self._output])
                    positions += span.positions
            self._frames_done += size
        return pieces, positions
