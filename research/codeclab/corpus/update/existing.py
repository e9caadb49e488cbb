"""Codes that a corpus has already, and the ways to find those that belong to a source row."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.corpus.format.own_columns import OWN_COLUMNS
from codeclab.corpus.format.records import RECORD, STAMP, first_positions
from codeclab.corpus.format.shards import Shard
from codeclab.corpus.preparation.options import Fields
from codeclab.sources.base import Source

_MOST_COMPARED = 64  # a source may repeat one file a million times
_ENTRY = np.dtype([*RECORD.descr, ("file", "<u4"), ("position", "<u4")])


class ShardRecords(NamedTuple):
    """A shard's file with its `RECORD`s, in which a migration may have filled gaps."""

    shard: Shard
    records: np.ndarray

    @classmethod
    def of(cls, shard: Shard) -> "ShardRecords":
        return cls(shard, shard.records())


class Stored(NamedTuple):
    """A source row's `RECORD`, and where its codes lie."""

    row: int
    listed: int
    fields: int
    audio: int
    key: int
    pieces: int
    tie: int
    shard: Shard
    position: int  # of its first piece


class _SortedKeys:
    """A sorted array in place of a dict, since a corpus may hold many millions of rows."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def find(self, key: int) -> np.ndarray:
        """The places of `key`, in order."""
        wanted = np.uint64(key)
        start, stop = self._keys.searchsorted(wanted), self._keys.searchsorted(wanted, "right")
        return self._order[start:stop]


class ExistingCodes:
    """The source rows of some shard files. Where several fit, the earliest file wins."""

    def __init__(self, files: Sequence[ShardRecords]) -> None:
        self._files = files
        entries = (_entries(place, file.records) for place, file in enumerate(files))
        self._entries = np.concatenate([np.zeros(0, _ENTRY), *entries])
        self._stamps = np.concatenate([np.zeros(0, STAMP), *(f.shard.stamps() for f in files)])
        self._by_stamp = _SortedKeys(self._stamps["stamp"])
        self._by = {name: _SortedKeys(self._entries[name]) for name in ("row", "listed", "audio")}

    def __len__(self) -> int:
        return len(self._entries)

    def audio_of(self, stamp: int) -> int:
        """The audio hash that was recorded with this stamp, or 0."""
        found = self._by_stamp.find(stamp)
        return int(self._stamps["audio"][found[0]]) if len(found) else 0

    def listed_as(self, listed: int, number: int) -> Stored | None:
        """The stored row with this listing hash. Prefers the same row number."""
        in_place = self._entries[self._by["row"].find(number)]
        if len(same := in_place[in_place["listed"] == listed]):
            return self._stored(same[0])
        return self._if_one_audio(self._by["listed"].find(listed))

    def with_audio(self, audio: int, fields: int) -> Stored | None:
        """A stored row with this audio hash. Prefers one with the same fields."""
        found = self._entries[self._by["audio"].find(audio)[:_MOST_COMPARED]]
        same_fields = found[found["fields"] == fields]
        return self._stored((same_fields if len(same_fields) else found)[0]) if len(found) else None

    def with_address(self, source: Source, fields: Fields) -> Stored | None:
        """The stored row that named the same file, times and channels."""
        if (address := source.address(fields)) is None:
            return None
        if "address" not in self._by:
            stored = (
                pieces[0] if pieces else {} for f in self._files for pieces in stored_fields(f)
            )
            keys = np.fromiter((_key(source.address(row)) for row in stored), np.uint64)
            self._by["address"] = _SortedKeys(keys)
        return self._if_one_audio(self._by["address"].find(_key(address)))

    def _if_one_audio(self, places: np.ndarray) -> Stored | None:
        """The first of those rows, unless they differ in their audio, which leaves it in doubt."""
        found = self._entries[places[:_MOST_COMPARED]]
        return self._stored(found[0]) if len(set(found["audio"].tolist())) == 1 else None

    def _stored(self, entry: np.void) -> Stored:
        *record, file, position = entry.item()
        return Stored(*record, self._files[file].shard, position)  # type: ignore[call-arg]


def _key(address: Hashable) -> int:
    return hash(ascii(address)) % 2**64


def _entries(place: int, records: np.ndarray) -> np.ndarray:
    entries = np.zeros(len(records), _ENTRY)
    for name in RECORD.names or ():
        entries[name] = records[name]
    entries["file"], entries["position"] = place, first_positions(records)
    return entries


def stored_fields(file: ShardRecords) -> list[list[Fields]]:
    """For each record, the fields of its pieces, without our own columns."""
    rows = file.shard.rows(leaving_out=OWN_COLUMNS)
    places = zip(
        first_positions(file.records).tolist(), file.records["pieces"].tolist(), strict=True
    )
    return [rows[position : position + pieces] for position, pieces in places]
