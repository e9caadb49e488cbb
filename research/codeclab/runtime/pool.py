"""Live streams that share steps: their waiting input, and the choice of whom a step serves."""

import collections
import contextlib
import itertools
import math
import threading
from collections.abc import Collection, Iterator

import numpy as np
from jax.sharding import Mesh

from codeclab.errors import CodeclabError
from codeclab.layers.task import LiveForm, Task
from codeclab.runtime.forks import refuse_if_forked
from codeclab.runtime.memory import explained_on
from codeclab.runtime.mesh import on_cpu
from codeclab.runtime.slots import Slots, StepShape

# A step reads all the weights and launches every kernel, which takes as long as this many frames.
_CPU_OVERHEAD, _ACCELERATOR_OVERHEAD = 4, 100


class LiveClip:
    """One stream's input that has not been run, and its output that has not been read.

    Positions count from the clip's start, so those of a form's lead are negative.
    """

    def __init__(
        self, task: Task, form: LiveForm, block: np.ndarray, device: int, slot: int
    ) -> None:
        self.device, self.slot = device, slot
        self._task, self._form = task, form
        self._held = block[:0]  # the input that a later chunk needs
        self._received = 0
        self._next = -form.lead  # where the next chunk's new positions start
        self._clip_frames: int | None = None  # known once it has ended
        self._frames_run = 0
        self._frames_ready = 0  # that could have been run by now
        self.unread: list[np.ndarray] = []

    @property
    def waiting(self) -> int:
        """Frames that a step could take now."""
        return self._frames_ready - self._frames_run

    def add(self, values: np.ndarray) -> None:
        self._held = np.concatenate([self._held, values])
        self._received += len(values)
        blocks = (self._form.lead + self._received) // (self._task.hop * self._task.block)
        self._frames_ready = blocks * self._task.block

    def end(self) -> None:
        """Dead positions follow, until all of the clip's output has come."""
        block = self._task.block
        self._clip_frames = -(self._received // -(self._task.hop * block)) * block
        if self._received:
            self._frames_ready = math.ceil((self._clip_frames + self._form.delay) / block) * block

    def take_chunk(self, frames: int, row: np.ndarray) -> tuple[int, int]:
        """Copy the next frames into a row of zeros. Returns the bounds of its live part."""
        hop, overlap = self._task.hop, self._form.overlap * self._task.hop
        low, first_held = self._next - overlap, self._received - len(self._held)
        start = min(max(-low, 0), len(row))
        part = self._held[: len(row) - start]
        row[start : start + len(part)] = part
        self._next += frames * hop
        self._held = self._held[max(self._next - overlap - first_held, 0) :]
        stop = self._received
        if self._clip_frames is not None and self._form.pads_with_audio:
            stop = self._clip_frames * hop
        return start, min(max(stop - low, 0), len(row))

    def give_output(self, output: np.ndarray, frames: int) -> None:
        """Keep the part of a chunk's output, in frames or in samples, that is the clip's own."""
        per_frame = len(output) // frames
        first = self._frames_run * per_frame - int(self._form.delay * per_frame)
        stop = len(output) if self._clip_frames is None else self._clip_frames * per_frame - first
        self.unread.append(output[max(-first, 0) : max(stop, 0)])
        self._frames_run += frames


class LivePool:
    """Any thread may call any method. Input that waits at the same time shares a step.

    The arguments are as for `Slots`. The output "wave" is given as samples, and others as frames.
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
        refuse_if_forked()
        with explained_on(mesh):
            self._slots = Slots(module, task, form, mesh, count, block, output)
        self._task, self._form, self._mesh, self._block = task, form, mesh, block
        self._gives_samples = output == "wave"
        self._overhead = _CPU_OVERHEAD if on_cpu(mesh) else _ACCELERATOR_OVERHEAD
        self._free = [list(range(self._slots.per_device))[::-1] for _ in range(self._slots.devices)]
        self._queue: dict[LiveClip, None] = {}  # those with frames waiting, in their turns' order
        self._changed = threading.Condition()  # guards the clips, and these attributes
        self._is_stepping = False
        self._has_failed = False

    def open(self) -> LiveClip:
        """On the device with the most free slots. The caller must see that there is one."""
        with self._changed:
            self._check_usable()
            device = max(range(len(self._free)), key=lambda i: len(self._free[i]))
            return LiveClip(self._task, self._form, self._block, device, self._free[device].pop())

    def add(self, inputs: Collection[tuple[LiveClip, np.ndarray]]) -> None:
        """Queue a copy of each clip's next input [positions, C]."""
        with self._changed:
            self._check_usable()
            for clip, values in inputs:
                clip.add(values)
                if clip.waiting:
                    self._queue[clip] = None

    def end(self, clip: LiveClip) -> None:
        """The clip has no more input, so the rest of it can be run."""
        with self._changed:
            clip.end()
            if clip.waiting:
                self._queue[clip] = None

    def run(self, clips: Collection[LiveClip]) -> None:
        """Return when these clips have no frames waiting."""
        with self._changed:
            while any(clip in self._queue for clip in clips):
                if self._is_stepping:  # that step may serve these clips too
                    self._changed.wait()
                else:
                    self._step()

    def read(self, clip: LiveClip) -> list[np.ndarray]:
        """The pieces of the clip's output that are new since the last call."""
        with self._changed:
            pieces, clip.unread = clip.unread, []
            return pieces

    def release(self, clip: LiveClip) -> None:
        """Drop the clip and wipe its slot, for another to use."""
        with self._changed:
            self._changed.wait_for(lambda: not self._is_stepping)
            self._queue.pop(clip, None)
            if not self._has_failed:
                with self._using_devices():
                    self._slots.clear(clip.device, clip.slot)
            self._free[clip.device].append(clip.slot)

    def _step(self) -> None:
        self._check_usable()
        shape, served = self._choose()
        values, table = self._slots.idle_input(shape)
        with self._losing_state_on_failure():
            rows = []
            for device, clips in served.items():
                for i, clip in enumerate(clips):
                    place = clip.slot if shape.rows == self._slots.per_device else i
                    row = device * shape.rows + place
                    table[row] = clip.slot, *clip.take_chunk(shape.frames, values[row])
                    rows.append((clip, row))
            with self._using_devices():
                output = self._slots.step(shape, values, table)
            for clip, row in rows:
                own = output[row].ravel() if self._gives_samples else output[row]
                clip.give_output(own, shape.frames)
                del self._queue[clip]
                if clip.waiting:
                    self._queue[clip] = None

    def _choose(self) -> tuple[StepShape, dict[int, list[LiveClip]]]:
        """The step that does the most for its time, among those that serve the next in turn."""
        by_device = collections.defaultdict(list)
        for clip in self._queue:
            by_device[clip.device].append((clip, clip.waiting))

        def served_by(shape: StepShape) -> dict[int, list[LiveClip]]:
            def among(clips: list[tuple[LiveClip, int]]) -> list[LiveClip]:
                enough = (clip for clip, waiting in clips if waiting >= shape.frames)
                return list(itertools.islice(enough, shape.rows))

            return {device: among(clips) for device, clips in by_device.items()}

        def frames_for_the_time(option: tuple[StepShape, dict[int, list[LiveClip]]]) -> float:
            shape, served = option
            cost = self._overhead + shape.rows * (self._form.overlap + shape.frames)
            return shape.frames * sum(map(len, served.values())) / cost

        most = next(iter(self._queue)).waiting
        options = [
            (shape, served_by(shape)) for shape in self._slots.shapes if shape.frames <= most
        ]
        return max(options, key=frames_for_the_time)

    @contextlib.contextmanager
    def _using_devices(self) -> Iterator[None]:
        """Other threads may add input meanwhile, but not step."""
        self._check_usable()
        with self._losing_state_on_failure():
            self._is_stepping = True
            self._changed.release()
            try:
                with explained_on(self._mesh):
                    yield
            finally:
                self._changed.acquire()
                self._is_stepping = False
                self._changed.notify_all()

    @contextlib.contextmanager
    def _losing_state_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # such as an interrupt
            self._has_failed = True
            raise

    def _check_usable(self) -> None:
        refuse_if_forked()
        if self._has_failed:
            raise CodeclabError(
                "streams: an earlier step failed or was interrupted, so their state is lost; start "
                "again with new ones"
            )
