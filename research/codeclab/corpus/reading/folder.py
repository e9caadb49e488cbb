"""The rows that one corpus folder holds."""

import bisect
import copy
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from codeclab.corpus.format import columns, index
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import RECORD, RowAudio
from codeclab.corpus.format.shards import (
    Shard,
    StoredRow,
    digest,
    has_schema,
    open_shards,
    settled_schema,
)
from codeclab.errors import CodeclabError
from codeclab.formats.codes import Codes
from codeclab.sources.base import Source
from codeclab.storage.locations import Location

Columns = dict[str, list[Any]]


class _Contents(NamedTuple):
    plan: Plan
    schema: pa.Schema
    shards: list[Shard]
    starts: list[int]  # of each shard's rows, and then their total
    stored_as: dict[str, str]  # the column behind each name that a row has
    code_columns: dict[str, columns.Maker]


class CorpusFolder:
    """Nothing is read until it is asked for. Then it holds the footers, and nothing for a row."""

    def __init__(
        self, location: Location, *, unfinished: bool = False, sources: Sequence[Source] = ()
    ) -> None:
        """With `unfinished`, it gives the rows that are there even if shards are missing.

        `sources` are those that this process has just tokenized, which may hold their audio.
        """
        self.location = location
        self.sources = sources
        self._may_be_unfinished = unfinished

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"sources": ()}

    @functools.cached_property
    def _contents(self) -> _Contents:
        plan = Plan.load(self.location)
        numbers = set(range(plan.num_shards))
        found = open_shards(plan, plan.staging(self.location), numbers) if plan.moving else {}
        found |= open_shards(plan, self.location, numbers - found.keys())
        shards = [found[number] for number in sorted(found)]
        starts = [0, *itertools.accumulate(shard.footer.num_rows for shard in shards)]
        schema = settled_schema(plan, (shard.footer for shard in shards))
        stored_as = {name: name for name in schema.names}
        if plan.text_column:
            stored_as.setdefault("text", plan.text_column)
        code_columns = {
            field.name: columns.maker_of(field, plan.provenance, plan.num_codebooks)
            for field in filter(columns.holds_codes, schema)
        }
        return _Contents(plan, schema, shards, starts, stored_as, code_columns)

    @property
    def plan(self) -> Plan:
        return self._contents.plan

    @property
    def shards(self) -> list[Shard]:
        """Those that are written."""
        return self._contents.shards

    @property
    def schema(self) -> pa.Schema:
        return self._contents.schema

    @property
    def text_copied_from(self) -> str | None:
        """The source's column of transcripts, if `text` is another name for it."""
        column = self._contents.stored_as.get("text")
        return self.plan.text_copied_from if column == "text" else column

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether every shard is written, and has the columns of the whole corpus."""
        plan, schema, shards = self._contents[:3]
        if len(shards) < plan.num_shards:
            return False
        kinds = {shard.footer.schema: shard for shard in shards}.values()
        return not plan.changes_columns or all(has_schema(shard, plan, schema) for shard in kinds)

    @property
    def names(self) -> list[str]:
        return list(self._contents.stored_as)

    @functools.cached_property
    def digest(self) -> str:
        return digest("".join(map(index.identity, self.shards)).encode())

    def __len__(self) -> int:
        """Every way to the rows comes through here, so this refuses an unfinished corpus."""
        if not self.is_complete and not self._may_be_unfinished:
            raise CodeclabError(
                f"{self.location}: the corpus is unfinished, with {len(self.shards)} of "
                f"{self.plan.num_shards} shards; run the same `codeclab tokenize` command to "
                "finish it, or use open_corpus(path, unfinished=True) for the rows that are there"
            )
        return self._contents.starts[-1]

    def row(self, number: int) -> StoredRow:
        shards, starts = self._contents.shards, self._contents.starts
        place = bisect.bisect_right(starts, number) - 1
        return self._finished(index.index_of(shards[place]).row(number - starts[place]))

    def _finished(self, stored: StoredRow) -> StoredRow:
        stored_as, code_columns = self._contents.stored_as, self._contents.code_columns
        row = {name: stored.get(column) for name, column in stored_as.items()}
        for name, (provenance, _, samples) in code_columns.items():
            row[name] = Codes(self._shaped(name, stored[name]), provenance, stored.get(samples))
        return row

    def _shaped(self, column: str, codes: np.ndarray) -> np.ndarray:
        """A row of no frames does not show how many codebooks it has."""
        codebooks = self._contents.code_columns[column].num_codebooks
        return codes if len(codes) else np.zeros((0, codebooks), np.int32)

    def rows(self, numbers: np.ndarray) -> Iterator[StoredRow]:
        """Rows in rising order, shard by shard, which needs no index."""
        for shard, _, positions in self._by_shard(numbers):
            stored = shard.rows()
            for position, following in itertools.pairwise([*positions.tolist(), -1]):
                # A row that is chosen twice must not share its lists, which a caller may edit.
                row = copy.deepcopy(stored[position]) if position == following else stored[position]
                copies = {name: row[name].copy() for name in self._contents.code_columns}
                yield self._finished(row | copies)

    def columns(
        self, names: Sequence[str], numbers: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Columns]]:
        """Shard by shard: the places in `numbers` of its rows, and those rows' values by name.

        A column that this folder lacks is all None.
        """
        stored_as = self._contents.stored_as
        stored = list(dict.fromkeys(stored_as[name] for name in names if name in stored_as))
        for shard, places, positions in self._by_shard(numbers):
            read = shard.columns(stored)
            values: Columns = {name: [None] * len(places) for name in names}
            for name in (name for name in names if stored_as.get(name) in read):
                values[name] = [read[stored_as[name]][position] for position in positions.tolist()]
                if name in self._contents.code_columns:
                    values[name] = [self._shaped(name, codes) for codes in values[name]]
            yield places, values

    def records(self, numbers: np.ndarray) -> np.ndarray:
        """For each of those rows, the record of the source row that it came from."""
        found = np.zeros(len(numbers), RECORD)
        for shard, places, positions in self._by_shard(numbers):
            records = shard.records()
            found[places] = records.repeat(records["pieces"].astype(np.int64))[positions]
        if self.plan.format_version < 3:
            found["key"] = numbers
        return found

    def row_audio(self, numbers: np.ndarray) -> list[RowAudio]:
        """For each of those rows, the record of what its audio is."""
        found: dict[int, RowAudio] = {}
        for shard, places, positions in self._by_shard(numbers):
            stored = shard.row_audio(self.plan)
            found.update(
                zip(places.tolist(), (stored[at] for at in positions.tolist()), strict=True)
            )
        return [found[place] for place in range(len(numbers))]

    def stamps(self, numbers: np.ndarray) -> dict[int, list[int]]:
        """The stamps that are recorded in those rows' shards, by their audio hash."""
        found: dict[int, list[int]] = {}
        for shard, _, _ in self._by_shard(numbers):
            for stamp, audio in dict.fromkeys(shard.stamps().tolist()):
                found.setdefault(audio, []).append(stamp)
        return found

    def _by_shard(self, numbers: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        """Each shard that has some of the rows, their places in `numbers`, and theirs in it."""
        shards, starts = self._contents.shards, self._contents.starts
        order = np.argsort(numbers, kind="stable")
        by_shard = np.split(order, np.searchsorted(numbers[order], starts[1:-1]))
        for shard, start, places in zip(shards, starts, by_shard, strict=False):
            if len(places):
                yield shard, places, numbers[places] - start
