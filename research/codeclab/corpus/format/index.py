"""A shard as a memory-mapped Arrow file, from which any row comes at once.

It is made when the shard is first read out of order, and can always be made again.
"""

import contextlib
import functools
import json
import os
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from codeclab.corpus.format import columns, layout
from codeclab.corpus.format.names import CODE_COLUMNS, FRAMES
from codeclab.corpus.format.shards import Shard, StoredRow, digest
from codeclab.errors import CodeclabError
from codeclab.storage import files

_NAMES = b"plain columns, version 1"  # an index without this key is made again
_MOST_MAPPED = 30_000  # Linux lets a process hold 65,530 mappings


class ShardIndex:
    """Reads what `_by_rows` gives."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._names: list[str] = json.loads(batch.schema.metadata[_NAMES])
        self._ends, self._packed = _offsets_and_values(batch.column(0))
        self._others: list[tuple[str, pa.Array, bool]] = []
        self._codes: list[tuple[str, np.ndarray, np.ndarray]] = []
        for field, column in list(zip(batch.schema, batch.columns, strict=True))[1:]:
            if field.name in CODE_COLUMNS and pa.types.is_large_list(field.type):
                self._codes.append((field.name, *_offsets_and_values(column)))
            else:
                self._others.append((field.name, column, columns.holds_json(field)))

    def row(self, position: int) -> StoredRow:
        """Its codes are its own copy."""
        packed = self._packed[self._ends[position] : self._ends[position + 1]]
        row = dict(zip(self._names, msgspec.msgpack.decode(packed.data), strict=True))
        for name, column, is_json in self._others:
            value = column[position].as_py()
            row[name] = json.loads(value or "null") if is_json else value
        for name, offsets, values in self._codes:
            flat = values[offsets[position] : offsets[position + 1]]
            row[name] = flat.astype(np.int32).reshape(row[FRAMES], -1)
        return row


def _offsets_and_values(lists: pa.LargeListArray) -> tuple[np.ndarray, np.ndarray]:
    return lists.offsets.to_numpy(), lists.values.to_numpy()


@functools.lru_cache(_MOST_MAPPED)
def index_of(shard: Shard) -> ShardIndex:
    """Kept in the corpus, or in the user's cache if the corpus is remote or read-only."""
    name = layout.shard_file(shard.home, shard.number, layout.INDEX, identity(shard)).name
    folders = [Path(shard.home.path, layout.INDEX)] if shard.home.local else []
    with contextlib.suppress(RuntimeError):  # there is no home folder
        folders.append(files.cache_dir() / "indexes" / digest(ascii(shard.home.path).encode()))
    for folder in folders:
        if batch := _mapped(folder / name):
            return ShardIndex(batch)
    batch = _by_rows(shard.table())
    for folder in folders:
        with (
            contextlib.suppress(CodeclabError),
            files.atomic_write(folder / name) as file,
            pa.ipc.new_file(file, batch.schema) as writer,
        ):
            writer.write_batch(batch)
        if mapped := _mapped(folder / name):
            pa.default_memory_pool().release_unused()  # it would keep what the shard took
            return ShardIndex(mapped)
    raise CodeclabError(
        f"{shard.home}: shuffled reads need an index, and neither this folder nor the cache can be "
        "written to; set CODECLAB_CACHE to a folder with room for a copy of the codes"
    )


def identity(shard: Shard) -> str:
    """Differs whenever the shard's content does."""
    if shard.footer.codes:
        return str(shard.footer.content_id)
    # An older footer does not cover a text that came from a sidecar.
    return digest(ascii((shard.footer, shard.columns(["text"]))).encode())


def _mapped(path: Path) -> pa.RecordBatch | None:
    """None if the file is missing, damaged or of another version. The mapping stays open."""
    try:
        with pa.memory_map(os.fspath(path)) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
            batch.validate()
            return batch if _NAMES in (batch.schema.metadata or {}) else None
    except (OSError, ValueError, pa.ArrowException):
        return None


def _by_rows(table: pa.Table) -> pa.RecordBatch:
    """The first column has each row's plain values in one piece, and its codes are one list.

    A random read takes as long as the number of places in memory that it touches.
    """
    names = [field.name for field in table.schema if columns.holds_plain_values(field)]
    values = zip(*table.select(names).to_pydict().values(), strict=True)
    packed = [np.frombuffer(msgspec.msgpack.encode(row), np.uint8) for row in values]
    table = table.drop_columns(names).add_column(0, "plain", _narrow_lists(packed))
    for place, field in enumerate(table.schema):
        if columns.holds_codes(field):
            clips = columns.codes_from_arrow(table[field.name])
            table = table.set_column(place, field.name, _narrow_lists(clips))
    metadata = {_NAMES: json.dumps(names)}
    return table.replace_schema_metadata(metadata).combine_chunks().to_batches()[0]


def _narrow_lists(arrays: list[np.ndarray]) -> pa.LargeListArray:
    """Each array as a flat list, of the narrowest type that holds them all."""
    flat = np.concatenate(arrays).ravel()
    narrow = flat.astype(np.result_type(*map(np.min_scalar_type, (flat.min(), flat.max()))))
    return pa.LargeListArray.from_arrays(np.cumsum([0, *(x.size for x in arrays)]), narrow)
