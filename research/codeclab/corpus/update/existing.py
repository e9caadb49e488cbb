"""Codes that a corpus has already, and the ways to find those that belong to a row."""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.corpus.format.names import OWN_COLUMNS, SAMPLES
from codeclab.corpus.format.shards import RECORD, Shard
from codeclab.corpus.preparation.options import Fields
from codeclab.sources.base import Source

STAMPS = np.dtype([("stamp", "<u8"), ("audio", "<u8")])
_MOST_COMPARED = 64  # a source may repeat one file a million times
_ENTRY = np.dtype([*RECORD.descr, ("shard", "<u4"), ("position", "<u4")])


class Stored(NamedTuple):
    """A source row's `RECORD`, and where its codes lie."""

    row: int
    listed: int
    fields: int
    audio: int
    key: int
    pieces: int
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
    """The rows of some shard files, each given with its records. The earliest file wins a tie."""

    def __init__(self, files: Sequence[tuple[Shard, np.ndarray]]) -> None:
        self.files = files
        entries = (_entries(place, records) for place, (_, records) in enumerate(files))
        self._entries = np.concatenate([np.zeros(0, _ENTRY), *entries])
        stamps = (_read_stamps(shard) for shard, _ in files if shard.footer.codes)
        self._stamps = np.concatenate([np.zeros(0, STAMPS), *stamps])
        self._by_stamp = _SortedKeys(self._stamps["stamp"])
        self._by = {name: _SortedKeys(self._entries[name]) for name in ("row", "listed", "audio")}
        self.samples_of = functools.lru_cache(8)(lambda shard: shard.columns([SAMPLES])[SAMPLES])

    def __len__(self) -> int:
        return len(self._entries)

    def audio_of(self, stamp: int) -> int:
        """The audio hash that went with a stamp, or 0."""
        found = self._by_stamp.find(stamp)
        return int(self._stamps["audio"][found[0]]) if len(found) else 0

    def listed_as(self, listed: int, number: int) -> Stored | None:
        """The row that a scan gave just so: the one in that place, or else the only one."""
        in_place = self._entries[self._by["row"].find(number)]
        if len(same := in_place[in_place["listed"] == listed]):
            return self._stored(same[0])
        return self._if_alike(self._by["listed"].find(listed))

    def with_audio(self, audio: int, fields: int | None) -> Stored | None:
        """A row of that audio, and of those fields if they are given."""
        found = self._entries[self._by["audio"].find(audio)[:_MOST_COMPARED]]
        found = found if fields is None else found[found["fields"] == fields]
        return self._stored(found[0]) if len(found) else None

    def with_address(self, source: Source, fields: Fields) -> Stored | None:
        """The row that named the same file and times, unless rows of other audio did too."""
        if (address := source.address(fields)) is None:
            return None
        if "address" not in self._by:
            stored = (row for shard, records in self.files for row in source_fields(shard, records))
            keys = np.fromiter((_key(source.address(row)) for row in stored), np.uint64)
            self._by["address"] = _SortedKeys(keys)
        return self._if_alike(self._by["address"].find(_key(address)))

    def _if_alike(self, places: np.ndarray) -> Stored | None:
        found = self._entries[places[:_MOST_COMPARED]]
        return self._stored(found[0]) if len(set(found["audio"].tolist())) == 1 else None

    def _stored(self, entry: np.void) -> Stored:
        *record, shard, position = entry.item()
        return Stored(*record, self.files[shard][0], position)  # type: ignore[call-arg]


def _key(address: Hashable) -> int:
    return hash(ascii(address)) % 2**64


def _entries(place: int, records: np.ndarray) -> np.ndarray:
    entries = np.zeros(len(records), _ENTRY)
    for name in RECORD.names or ():
        entries[name] = records[name]
    entries["shard"], entries["position"] = place, first_positions(records)
    return entries


def first_positions(records: np.ndarray) -> np.ndarray:
    return (np.cumsum(records["pieces"]) - records["pieces"]).astype(np.int64)


def source_fields(shard: Shard, records: np.ndarray) -> list[Fields]:
    """For each record, what the shard keeps of its source's fields; nothing if it was dropped."""
    rows = shard.rows(leaving_out=OWN_COLUMNS)
    places = zip(first_positions(records).tolist(), records["pieces"].tolist(), strict=True)
    return [rows[position] if pieces else {} for position, pieces in places]


def _read_stamps(shard: Shard) -> np.ndarray:
    """The file only saves time, so a lost or cut one is no fault."""
    data = shard.stamps_file.read() if shard.stamps_file.is_file() else b""
    return np.frombuffer(data, STAMPS, len(data) // STAMPS.itemsize)
