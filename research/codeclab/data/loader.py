"""What every loader does: passes and epochs, a resumable position, and reading ahead on Grain."""

from __future__ import annotations  # or `help` spells out ArrayLike

import abc
import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import grain
import jax

from codeclab.checks import whole_number
from codeclab.data.placement import Placement
from codeclab.data.state import VERSION, Position, State, read_state
from codeclab.errors import CodeclabError
from codeclab.hosts import usable_cores

Batch = dict[str, Any]
Batches = Generator[tuple[Batch, Position], None, None]  # each with the position after it
T = TypeVar("T")

ENDLESS = 1 << 60  # a step that no run reaches


@dataclasses.dataclass(frozen=True)
class LoaderOptions:
    """The arguments that all loaders take, as `build_dataloader` describes them."""

    batch_size: int
    seed: int | None
    shuffle: bool = True
    num_workers: int = 4
    host_index: int = 0
    host_count: int = 1
    mesh: jax.sharding.Mesh | None = None
    prefetch: int = 2


class ResumableLoader(abc.ABC):
    """The base of the loaders that pad, pack and crop. A subclass gives `_batches`."""

    _batching: ClassVar[str]  # its name in a state

    def __init__(self, options: LoaderOptions) -> None:
        self._placement = Placement(
            options.batch_size, options.host_index, options.host_count, options.mesh
        )
        self._shuffle = bool(options.shuffle)
        self._adopts_seed = options.seed is None or not self._shuffle
        if options.seed is not None:
            self._seed = whole_number("seed", options.seed, least=0)
        elif self._shuffle and self._placement.several_hosts:
            raise CodeclabError(
                "hosts must shuffle in the same order to share the data; give them all the same "
                "seed"
            )
        else:
            self._seed = secrets.randbits(31) if self._shuffle else 0
        # More threads than cores only evict each other's data and queue for the GIL.
        self._threads = min(whole_number("num_workers", options.num_workers, 0), usable_cores())
        self._prefetch = whole_number("prefetch", options.prefetch, least=0)
        # A state must agree in these, which a subclass fills in.
        self._settings: State = {}  # the other arguments that decide the order of the samples
        self._digests: State = {}  # of the data, with `samples_digest` among them
        self._skip_long = False  # whether rows over a limit are left out
        self._position = Position()  # after the last batch delivered
        self._next_pass = Position()
        self._restores = 0

    @abc.abstractmethod
    def _batches(self, start: Position, endless: bool) -> Batches:
        """The rest of the epoch of `start`, or of all epochs, on this host."""

    def __iter__(self) -> Iterator[Batch]:
        return self._pass(endless=False)

    @property
    def epoch(self) -> int:
        """The epoch, from 0, that the next pass will read or finish."""
        return self._next_pass.epoch

    def repeat(self) -> Iterator[Batch]:
        """One epoch after another without end."""
        return self._pass(endless=True)

    def get_state(self) -> dict[str, Any]:
        """The position after the last batch delivered: fit for JSON, and equal on all hosts."""
        state = {"version": VERSION, "batching": self._batching, **self._position._asdict()}
        state |= {"seed": self._seed, "shuffle": self._shuffle, "skip_long": self._skip_long}
        return state | self._settings | self._digests

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a position that `get_state` gave.

        Raises:
            CodeclabError: If the state is of other data, or of other settings for their order.
        """
        stored, own = read_state(state), self.get_state()
        for key in ("batching", "shuffle", *self._settings, "seed"):
            if stored.get(key, own[key]) != own[key] and not (key == "seed" and self._adopts_seed):
                raise CodeclabError(
                    f"the loader state has {key} {stored[key]!r} and this loader has "
                    f"{own[key]!r}; build the loader as before, or start without the state"
                )
        seed, *numbers = (
            whole_number(f"the loader state's {key}", stored.get(key, own[key]), least=0)
            for key in ("seed", *Position._fields)
        )
        position = Position(*numbers)
        if not self._take_up(stored, seed, position):
            raise CodeclabError(
                "the loader state is for other data: rows have been added, removed, reordered or "
                "changed since it was saved; restore that data, or start anew without the state"
            )
        self._seed = seed
        self._position = self._next_pass = position
        self._restores += 1

    def _take_up(self, state: State, seed: int, position: Position) -> bool:
        """Get ready to go on from `state`. If its data is not ours, change nothing and say so."""
        return all(state.get(key, digest) == digest for key, digest in self._digests.items())

    def _pass(self, *, endless: bool) -> Iterator[Batch]:
        restores, position = self._restores, self._next_pass
        with contextlib.closing(self._batches(position, endless)) as batches:
            for batch, after in batches:
                self._next_pass = Position(position.epoch + 1)
                self._position = position = after
                yield batch
                if restores != self._restores:
                    raise CodeclabError("set_state was called during this pass; start a new one")

    def _read_ahead(self, read: Callable[[int], T], steps: range) -> Generator[T, None, None]:
        """`read(step)` for each step in order, by Grain's threads. Closing this stops them.

        Threads, not processes: reading and copying release the GIL, a batch needs no second copy
        to arrive, and nothing is forked from a process that holds an accelerator.
        """

        def attempt(step: int) -> T | CodeclabError:
            try:
                return read(step)
            except CodeclabError as error:
                return error  # raised through Grain, it would gain lines about Grain

        buffered = max(self._threads + 1, self._prefetch) if self._threads else 0
        options = grain.ReadOptions(self._threads, prefetch_buffer_size=buffered)
        pipeline = grain.MapDataset.source(steps).map(attempt).to_iter_dataset(options)
        with contextlib.closing(iter(pipeline)) as results:
            for result in results:
                if isinstance(result, CodeclabError):
                    raise result
                yield result
