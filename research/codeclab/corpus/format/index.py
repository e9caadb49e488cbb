"""A shard as a memory-mapped Arrow file, from which any row comes at once.

It is made when the shard is first read out of order. Each row carries a checksum, and an index
that is damaged, or was made from another file, is made again. So it cannot change a result.
"""

import contextlib
import functools
import json
import os
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from codeclab.corpus.format import column_types, columns, layout
from codeclab.corpus.format.shards import Shard, StoredRow, digest
from codeclab.errors import CodeclabError
from codeclab.storage import files

_HEADER_KEY = b"codeclab index, version 2"  # an index without this key is made again
_MOST_MAPPED = 30_000  # Linux lets a process hold 65,530 mappings
_CHECKSUM_BYTES = 8
_unpack = msgspec.msgpack.Decoder(tuple[list, list[memoryview]]).decode  # copies no codes


class _Header(msgspec.Struct):
    packed: list[str]  # the columns whose values lie in each row's bytes
    json: list[str]  # those of them that hold JSON text
    codes: list[tuple[str, str, int]]  # each column of codes: its name, NumPy type and codebooks
    others: int  # a checksum of the remaining columns, such as dates, which stay Arrow's


class _DamagedError(Exception):
    """The index does not hold what was written."""


class _MappedIndex:
    """Reads what `_packed` gives. A row's bytes are a checksum, and then its values."""

    def __init__(self, path: Path, identity: str) -> None:
        try:
            with pa.memory_map(os.fspath(path)) as file:  # the mapping stays open
                batch = pa.ipc.open_file(file).get_batch(0)
            batch.validate()
            text = batch.schema.metadata[_HEADER_KEY]
            self._header = msgspec.json.decode(text, type=_Header)
            self._seed = _seed(identity, text)
            self._ends = batch.column(0).offsets.to_numpy().data  # quicker to index than an array
            self._bytes = batch.column(0).values.to_numpy().data
            self._others = batch.select(range(1, batch.num_columns))
            self._has_others = batch.num_columns > 1
            is_whole = _checksum_of(self._others) == self._header.others
        except (OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException):
            raise _DamagedError from None
        if not is_whole:
            raise _DamagedError

    def row(self, position: int) -> StoredRow:
        if position + 1 >= len(self._ends):
            raise _DamagedError
        data = self._bytes[self._ends[position] : self._ends[position + 1]]
        checksum, packed = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if xxhash.xxh3_64_digest(packed, self._seed + position) != checksum:
            raise _DamagedError
        values, codes = _unpack(packed)
        row = dict(zip(self._header.packed, values, strict=True))
        for name in self._header.json:
            row[name] = json.loads(row[name] or "null")
        for (name, kind, codebooks), flat in zip(self._header.codes, codes, strict=True):
            clip = np.frombuffer(flat, kind).astype(np.int32)
            row[name] = clip.reshape(-1 if flat else 0, codebooks)
        if self._has_others:
            row |= self._others.slice(position, 1).to_pylist()[0]
        return row


class ShardIndex:
    """Kept in the corpus, or in the user's cache if the corpus is remote or read-only."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._identity = digest(
            ascii((identity(shard), shard.footer.schema, shard.file_digest)).encode()
        )
        name = layout.shard_file(shard.home, shard.number, layout.INDEX, self._identity).name
        self._paths = [Path(shard.home.path, layout.INDEX, name)] if shard.home.local else []
        with contextlib.suppress(RuntimeError):  # there is no home folder
            folder = digest(ascii(shard.home.path).encode())
            self._paths.append(files.cache_dir() / "indexes" / folder / name)
        self._mapped = self._first_that_opens() or self._made()

    def row(self, position: int) -> StoredRow:
        """The row at that place in the shard. Its values are its own copies."""
        try:
            return self._mapped.row(position)
        except _DamagedError:
            self._mapped = self._made()
            return self._mapped.row(position)

    def _first_that_opens(self) -> _MappedIndex | None:
        for path in self._paths:
            with contextlib.suppress(_DamagedError):
                return _MappedIndex(path, self._identity)
        return None

    def _made(self) -> _MappedIndex:
        batch = _packed(self._shard.table(), self._identity)
        for path in self._paths:
            with contextlib.suppress(CodeclabError, _DamagedError):
                with files.atomic_write(path) as file, pa.ipc.new_file(file, batch.schema) as out:
                    out.write_batch(batch)
                pa.default_memory_pool().release_unused()  # it would keep what the shard took
                return _MappedIndex(path, self._identity)
        raise CodeclabError(
            f"{self._shard.home}: shuffled reads need an index, and neither this folder nor the "
            "cache can be written to; set CODECLAB_CACHE to a folder with room for a copy of the "
            "codes"
        )


index_of = functools.lru_cache(_MOST_MAPPED)(ShardIndex)


def identity(shard: Shard) -> str:
    """Differs whenever the shard's codes or values do."""
    if shard.footer.codes:
        return str(shard.footer.content_id)
    # Before version 3, a footer did not cover a text that came from a sidecar. Stored loader
    # states hold this digest, so it is of the footer as it was printed then.
    stored = ascii(shard.footer).rpartition(", schema=")[0] + ")"
    return digest(f"({stored}, {shard.columns(['text'])!a})".encode())


def _seed(identity: str, header: bytes) -> int:
    """Ties each row's checksum to its shard and to the header. The row's place is added to it."""
    return xxhash.xxh3_64_intdigest(identity.encode() + header) >> 1


def _checksum_of(batch: pa.RecordBatch) -> int:
    if not batch.num_columns:
        return 0
    batch.validate(full=True)
    return xxhash.xxh3_64_intdigest(ascii(batch.to_pydict()).encode())


def _packed(table: pa.Table, identity: str) -> pa.RecordBatch:
    """Each row's values in one piece: a random read costs a page for each place that it touches."""
    schema = table.schema
    code_names = [field.name for field in schema if columns.holds_codes(field)]
    plain = [f for f in schema if f.name not in code_names and column_types.is_like_json(f.type)]
    names = [field.name for field in plain]
    clips = {name: _narrowed(columns.codes_from_arrow(table[name])) for name in code_names}
    others = table.drop_columns(names + code_names).combine_chunks()
    header = _Header(
        packed=names,
        json=[field.name for field in plain if column_types.holds_json(field)],
        codes=[(name, first.dtype.str, first.shape[1]) for name, (first, *_) in clips.items()],
        others=_checksum_of(others.to_batches()[0]) if others.num_columns else 0,
    )
    seed, rows = _seed(identity, text := msgspec.json.encode(header)), []
    for position, values in enumerate(zip(*table.select(names).to_pydict().values(), strict=True)):
        codes = [column[position].tobytes() for column in clips.values()]
        packed = msgspec.msgpack.encode((values, codes))
        rows.append(xxhash.xxh3_64_digest(packed, seed + position) + packed)
    ends = np.cumsum([0, *map(len, rows)])
    first = pa.LargeListArray.from_arrays(ends, np.frombuffer(b"".join(rows), np.uint8))
    arrays = [first, *(column.chunk(0) for column in others.columns)]
    names = ["rows", *others.schema.names]
    return pa.RecordBatch.from_arrays(arrays, names, metadata={_HEADER_KEY: text})


def _narrowed(clips: list[np.ndarray]) -> list[np.ndarray]:
    """In the narrowest type that holds them all."""
    flat = np.concatenate(clips)
    kind = np.result_type(*map(np.min_scalar_type, (flat.min(initial=0), flat.max(initial=0))))
    return [clip.astype(kind) for clip in clips]
