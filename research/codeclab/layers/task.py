"""What a model tells the runtime about one of its passes, such as encoding."""

import dataclasses
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from codeclab import levels
from codeclab.layers.signal import Signal

State = Any  # a pytree of the module's own design; each array is a scalar or has rows first
Outputs = dict[str, jax.Array]  # each [B, F, ...]
WHOLE_SIZES = 64, 96, 128, 192, 256, 384, 512, 768  # row lengths that suit most whole tasks


@runtime_checkable
class Streams(Protocol):
    """The ability of a causal module, which carries a state from one chunk to the next."""

    def init_state(self, rows: int, frames: int) -> State:
        """The state before any input. An attention cache in it needs room for `frames`."""


@runtime_checkable
class GrowsState(Protocol):
    """The ability to start with a small attention cache, which saves short clips memory."""

    def grow_state(self, state: State, frames: int) -> State:
        """The same past, with room for `frames`."""


class LongClip(Protocol):
    """A clip [N, C] that may lie on disk. A slice of its positions gives an array."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: slice, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class LiveForm:
    """A task for live streams, where a row holds one clip and a chunk may be a single frame.

    Attributes:
        init: `init(module, rows, frames)` gives the state before any input, as `init_state` does.
        step: As a task's. Its outputs come `delay` frames late.
        delay: In frames. A decoder's may end at any sample.
        lead: Dead input positions before a clip, fewer than a block's. They shift the chunks, so
            that one ends just where the look-ahead of a frame does.
        pads_with_audio: The zeros that complete a clip's last block are live.
        overlap: Frames of earlier input that the step gets again, before each chunk.
    """

    init: Callable[..., State]
    step: Callable[..., tuple[State, Outputs]]
    delay: Fraction = Fraction(0)
    lead: int = 0
    pads_with_audio: bool = False
    overlap: int = 0


@dataclasses.dataclass(frozen=True)
class Task:
    """A pure step over rows of whole frames, and the layout that it needs.

    Unless it is `whole`, a task claims that clips may share a row and be cut into chunks.

    Attributes:
        step: `step(module, state, chunk, axis)` gives the next state and named outputs
            [B, F, ...]. `axis` is the mesh axis that splits the codebooks. The state is None
            unless the module has `init_state`. Give a method or a function, not a new lambda
            each time, since compiled programs are kept by task.
        sizes: The chunk lengths to compile, in frames, rising.
        hop: Input positions in a frame.
        gap: Dead frames that keep neighbouring clips apart; see `gap_frames`.
        past: The most earlier frames that attention sees.
        margin: Frames of context on both sides of a chunk, for a step with no state.
        halves: The same step as two, of which the first gives a signal to the second, so that
            one chunk's second half can run beside the next one's first. The state is then a
            named tuple: its first item is the first half's, and a tuple of the others the second's.
        whole: Each clip gets a row of its own, padded to the first of `sizes` that holds it.
            Global attention and norms over the clip need this.
        windows: For a whole task. It runs on the host, and takes a `LongClip` to the pieces that
            each get a row, each with the frames of its outputs to keep.
        block: On a tape, each clip starts at a multiple of this many frames and has a multiple of
            them, as attention in fixed blocks needs. It must divide `sizes` and `margin`.
        live: A quicker way to run the same layers for live streams. Without it, a stream calls
            `step` with its state, or computes the margins again for each chunk.
    """

    step: Callable[..., tuple[State, Outputs]]
    sizes: tuple[int, ...]
    hop: int = 1
    gap: int = 0
    past: int = 0
    margin: int = 0
    halves: (
        tuple[Callable[..., tuple[State, Signal]], Callable[..., tuple[State, Outputs]]] | None
    ) = None
    whole: bool = False
    windows: Callable[[LongClip], Iterable[tuple[np.ndarray, slice]]] | None = None
    block: int = 1
    live: LiveForm | None = None


def live_form(task: Task) -> LiveForm | None:
    """How a task runs in live streams. One that must see each clip whole cannot."""
    if task.whole:
        return None
    margin = task.margin
    return task.live or LiveForm(_init_state, task.step, Fraction(margin), overlap=2 * margin)


def frames_ahead(task: Task) -> Fraction | None:
    """The most input that a live stream needs after a frame's end, before it gives that frame."""
    if (form := live_form(task)) is None:
        return None
    return form.delay - Fraction(form.lead, task.hop) + task.block - 1


def _init_state(module: object, rows: int, frames: int) -> State:
    return module.init_state(rows, frames) if isinstance(module, Streams) else None


@dataclasses.dataclass(frozen=True)
class _FirstCodebooks:
    """A step that gives fewer codes. Equal ones share their compiled programs."""

    step: Callable[..., tuple[State, Outputs]]
    count: int
    levels: tuple[int, ...] | None

    def __call__(self, *arguments: object) -> tuple[State, Outputs]:
        state, outputs = self.step(*arguments)
        return state, outputs | {"codes": kept_codes(outputs["codes"], self.count, self.levels)}


def kept_codes(codes: jax.Array, count: int, of_columns: levels.Levels) -> jax.Array:
    """`count` of each frame's codes: the first, or those of the first levels."""
    if of_columns is None:
        return codes[..., :count]
    return jnp.stack([codes[..., column] for column in levels.columns(of_columns, count)], -1)


def first_codebooks(task: Task, count: int, of_columns: tuple[int, ...] | None = None) -> Task:
    """`task`, with only `count` of each frame's `codes`, as from `kept_codes`.

    XLA drops the work that only the other codes need, so a quantizer searches just these codebooks
    without being told.
    """
    halves = task.halves and (task.halves[0], _FirstCodebooks(task.halves[1], count, of_columns))
    step = _FirstCodebooks(task.step, count, of_columns)
    live = task.live and dataclasses.replace(
        task.live, step=_FirstCodebooks(task.live.step, count, of_columns)
    )
    return dataclasses.replace(task, step=step, halves=halves, live=live)


@dataclasses.dataclass(frozen=True)
class _ExactProducts:
    """A step whose products are float32 unless they ask for less. Equal ones share programs."""

    step: Callable[..., tuple[State, Any]]

    def __call__(self, *arguments: object) -> tuple[State, Any]:
        with jax.default_matmul_precision("highest"):
            return self.step(*arguments)


def with_exact_products(task: Task) -> Task:
    """`task`, for layers that name no precision, as Flax's do not.

    A GPU would give those TF32, and a TPU bfloat16.
    """
    halves = task.halves and (_ExactProducts(task.halves[0]), _ExactProducts(task.halves[1]))
    live = task.live and dataclasses.replace(task.live, step=_ExactProducts(task.live.step))
    return dataclasses.replace(task, step=_ExactProducts(task.step), halves=halves, live=live)


def whole_clips_input(module: object, task: Task, x: Signal) -> tuple[State, Signal]:
    """The state and the chunk with which one step takes whole clips, and can be differentiated."""
    state = _init_state(module, len(x.live), 0)
    around = (0, 0), (task.margin * task.hop,) * 2
    return state, Signal(jnp.pad(x.values, (*around, (0, 0))), jnp.pad(x.live, around))
