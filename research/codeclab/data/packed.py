"""Batches in which several sequences share a row, for language models."""

from __future__ import annotations  # or `help` spells out ArrayLike

import contextlib
import itertools
import zlib
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import grain
import jax
import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import whole_number
from codeclab.data.loader import Batch, Batches, LoaderOptions, ResumableLoader
from codeclab.data.order import permutation, random_bits
from codeclab.data.state import Position, State, digest_samples
from codeclab.errors import CodeclabError

Row = Mapping[str, Any]
ToSequence = Callable[[Row], Mapping[str, ArrayLike]]
Arrays = dict[str, np.ndarray]  # that share their first axis

_POOL = 64  # packed rows' worth of sequences are packed together; a stored state depends on it
_CHUNK = 256  # rows that a thread reads at a time
_ADDED = "segment_ids", "positions"


def packed_loader(
    corpus: Sequence[Row],
    to_sequence: ToSequence,
    batch_size: int,
    length: int,
    *,
    skip_long: bool = False,
    seed: int | None = None,
    shuffle: bool = True,
    num_workers: int = 1,
    host_index: int = 0,
    host_count: int = 1,
    mesh: jax.sharding.Mesh | None = None,
    prefetch: int = 2,
) -> PackedLoader:
    """A loader whose rows each hold several whole sequences. A pass yields every sequence once.

    A batch has the keys of `to_sequence` as [batch_size, length, ...], with zeros as padding.
    `segment_ids` numbers a row's sequences from 1, and is 0 on padding. `positions` counts from 0
    in each sequence. The last batch of a pass is filled with rows of padding. The arguments from
    `seed` on are those of `build_dataloader`, but `prefetch` counts groups of 256 corpus rows.

    About 64 rows' worth of sequences are packed at a time, longest first. Every host reads and
    packs all of them, and keeps its own rows.

    Args:
        corpus: A corpus from `codeclab.open_corpus`, a view of one, or any sequence of rows.
        to_sequence: From a row to a dict of arrays with one first axis. It runs on threads, and
            must give the same for the same row.
        batch_size: Packed rows in each batch delivered.
        length: Positions in each packed row.
        skip_long: Leave out the sequences that are longer than that, rather than refuse them.

    Raises:
        CodeclabError: If the corpus is empty, or the sequences differ in keys, axes or types.
    """
    if isinstance(corpus, str) or not hasattr(corpus, "__getitem__") or not len(corpus):
        raise CodeclabError("corpus: holds no rows; give the result of codeclab.open_corpus")
    options = LoaderOptions(
        batch_size, seed, shuffle, num_workers, host_index, host_count, mesh, prefetch
    )
    return PackedLoader(corpus, to_sequence, whole_number("length", length), skip_long, options)


class PackedLoader(ResumableLoader):
    """Packed batches, an epoch for each pass. Make one with `packed_loader`.

    Passes and states work as those of `Loader`, and a state holds at any batch size. It has no
    `len`, which depends on the packing.
    """

    _batching = "pack"

    def __init__(
        self,
        corpus: Sequence[Row],
        to_sequence: ToSequence,
        length: int,
        skip_long: bool,
        options: LoaderOptions,
    ) -> None:
        super().__init__(options)
        self._corpus = corpus
        self._to_sequence = to_sequence
        self._length = length
        self._skip_long = bool(skip_long)
        self._layout = _layout(_checked("row 0", to_sequence(corpus[0])))
        column = getattr(corpus, "column", None)  # of other rows, only the count is known
        self._frames = np.array(column("num_frames")) if column else np.zeros(len(corpus))
        self._settings["length"] = length
        self._digests["samples_digest"] = digest_samples(self._frames)
        self._digests["corpus_digest"] = getattr(corpus, "digest", "")

    def __repr__(self) -> str:
        shape = f"{self._placement.global_batch_size} x {self._length}"
        return f"PackedLoader({len(self._corpus):,} rows in batches of {shape})"

    def _take_up(self, state: State, seed: int, position: Position) -> bool:
        if not super()._take_up(state, seed, position):
            return False
        # Packed anew from other sequences, the open pool would repeat some rows and miss others.
        if position.checksum:
            with contextlib.closing(self._pools(seed, position, skip_long=True)) as pools:
                if _checksum(next(pools, (0, []))[1]) != position.checksum:
                    return False
        self._skip_long = self._skip_long or bool(state["skip_long"])
        return True

    def _batches(self, start: Position, endless: bool) -> Batches:
        if not self._skip_long:  # the longest clip should be refused now, and not hours later
            self._fits(row := int(self._frames.argmax()), self._sequence(row), skip_long=False)
        size = self._placement.global_batch_size
        while True:
            end = Position(start.epoch + 1)
            with contextlib.closing(self._packed_rows(start)) as rows:
                groups = iter(lambda: list(itertools.islice(rows, size)), [])
                for group, later in itertools.pairwise(itertools.chain(groups, [[]])):
                    yield self._stack([row for _, row in group]), later[0][0] if later else end
            if not endless:
                return
            start = end

    def _stack(self, rows: list[Arrays]) -> Batch:
        padding = {key: np.zeros_like(value) for key, value in rows[0].items()}
        ours = [rows[i] if i < len(rows) else padding for i in self._placement.rows]
        return self._placement({key: np.stack([row[key] for row in ours]) for key in padding})

    def _packed_rows(self, start: Position) -> Generator[tuple[Position, Arrays], None, None]:
        """The rest of an epoch. Every host packs all rows, so hosts need not communicate."""
        found = False
        with contextlib.closing(self._pools(self._seed, start, self._skip_long)) as pools:
            for first, sequences in pools:
                rows, checksum = _pack(sequences, self._length), _checksum(sequences)
                bits = random_bits(self._seed, start.epoch, first) if self._shuffle else None
                order = permutation(len(rows), bits)
                for number in range(start.delivered if first == start.group else 0, len(rows)):
                    found = True
                    yield Position(start.epoch, first, number, checksum), rows[order[number]]
        if not found:
            raise CodeclabError(
                f"every sequence is empty or has over {self._length} positions; raise length"
            )

    def _pools(
        self, seed: int, start: Position, skip_long: bool
    ) -> Generator[tuple[int, list[Arrays]], None, None]:
        """Sequences to pack together, and the place of their first row in the epoch's order."""
        count = len(self._corpus)
        order = permutation(count, random_bits(seed, start.epoch) if self._shuffle else None)

        def read(at: int) -> list[Arrays]:
            return [self._sequence(row) for row in order[at : at + _CHUNK].tolist()]

        first, pool, positions = start.group, [], 0
        with contextlib.closing(self._read_ahead(read, range(first, count, _CHUNK))) as chunks:
            for at, sequence in enumerate(itertools.chain.from_iterable(chunks), first):
                if self._fits(order[at], sequence, skip_long):
                    pool.append(sequence)
                    positions += _length(sequence)
                if pool and (positions >= _POOL * self._length or at == count - 1):
                    yield first, pool
                    first, pool, positions = at + 1, [], 0

    def _sequence(self, row: int) -> Arrays:
        arrays = _checked(f"row {row}", self._to_sequence(self._corpus[row]))
        if (layout := _layout(arrays)) != self._layout:
            raise CodeclabError(
                f"row {row}: to_sequence gave the types and trailing axes {layout}, but for row 0 "
                f"{self._layout}; give every row the same"
            )
        return arrays

    def _fits(self, row: int, sequence: Arrays, skip_long: bool) -> bool:
        if _length(sequence) > self._length and not skip_long:
            raise CodeclabError(
                f"row {row}: has {_length(sequence):,} positions, and length is {self._length:,}; "
                "raise length, or give skip_long=True to leave such rows out"
            )
        return 0 < _length(sequence) <= self._length


def _checked(name: str, sequence: Mapping[str, ArrayLike]) -> Arrays:
    """What `to_sequence` gave for the row `name`, as arrays."""
    if not isinstance(sequence, Mapping) or not sequence:
        raise CodeclabError(f"{name}: to_sequence gave no dict of arrays; return one")
    arrays = {key: np.asarray(value) for key, value in sequence.items()}
    for key, value in arrays.items():
        if key in _ADDED:
            raise CodeclabError(f"{name}: the loader adds {key} itself; use another key")
        if not value.ndim or value.dtype.kind in "OSU":
            raise CodeclabError(
                f"{name}: {key} is {value.dtype} {list(value.shape)}; give numbers, with a value "
                "for each position"
            )
    lengths = {key: len(value) for key, value in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise CodeclabError(
            f"{name}: its arrays have the lengths {lengths}; give them all the same length"
        )
    return arrays


def _layout(arrays: Arrays) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
    return {key: (value.dtype, value.shape[1:]) for key, value in arrays.items()}


def _length(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _checksum(sequences: Sequence[Arrays]) -> int:
    """Of the lengths and the integers. Floats may be rounded otherwise on another machine."""
    parts = [np.array([_length(arrays) for arrays in sequences], np.int64)]
    parts += [x for arrays in sequences for x in arrays.values() if x.dtype.kind in "iu"]
    return zlib.crc32(b"".join(part.tobytes() for part in parts)) >> 1  # fits an int32


def _pack(sequences: Sequence[Arrays], length: int) -> list[Arrays]:
    """First fit, longest first. Changing the result needs a new version of the loader's state."""
    keys = list(sequences[0])
    # Grain numbers the segments of each key that is not "meta", and one key will do.
    marked = [
        arrays | {"": np.zeros(_length(arrays), bool)}
        for arrays in sorted(sequences, key=_length, reverse=True)
    ]
    packed = grain.experimental.FirstFitPackIterDataset(
        grain.MapDataset.source(marked).to_iter_dataset(grain.ReadOptions(0, 0)),
        length_struct=dict.fromkeys([*keys, ""], length),
        # Enough, since first fit leaves at most one row half empty.
        num_packing_bins=2 * sum(map(_length, sequences)) // length + 1,
        shuffle_bins=False,
        meta_features=keys,
    )
    return [{key: row[key] for key in keys} | {k: row[f"_{k}"] for k in _ADDED} for row in packed]
