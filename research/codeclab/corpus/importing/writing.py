"""Checking a source's rows, and writing them as a corpus's shards."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import xxhash

from codeclab.ahead import default_workers, started_ahead
from codeclab.corpus.format import columns, layout, shards
from codeclab.corpus.format.own_columns import CODES, FRAMES, ROW, SAMPLES
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import FIRST_HASH, RECORD, RowAudio
from codeclab.corpus.format.shards import Failure, Footer
from codeclab.corpus.importing import cells, clips
from codeclab.corpus.importing.base import Batch, CodesRow, CodesSource, regrouped
from codeclab.corpus.importing.clips import ClipReader
from codeclab.display import bars
from codeclab.errors import CodeclabError
from codeclab.sources.options import SourceOptions
from codeclab.storage.locations import Location

_MOST_THREADS = 4  # each holds a shard, and more would wait for the one thread that reads
_NAME_OF_LENGTH = re.compile(
    r"(.*_)?(frames|(code|token)s?_?len(gth)?s?)(_in_source)?|(seq_)?len(gth)?s?", re.I
)


@dataclasses.dataclass(frozen=True)
class Importer:
    source: CodesSource
    reader: ClipReader
    plan: Plan  # whose `digests` are not known yet
    skip_bad: bool

    def write(self, folder: Location, show_progress: bool) -> None:
        """The plan comes last, so the folder is no corpus until it is whole."""
        batches = enumerate(regrouped(self.source.batches(), self.plan.shard_rows))
        threads, footers = min(default_workers(), _MOST_THREADS), []
        with (
            ThreadPoolExecutor(threads) as pool,
            bars.Bar(show_progress, desc="importing", unit=" rows", total=self.plan.rows) as bar,
        ):
            started = started_ahead(pool, lambda item: self._shard(folder, *item), batches, threads)
            for _, result in started:
                footers.append(result.result())
                bar.update(footers[-1].covered)
        if not any(footer.num_rows for footer in footers):
            raise CodeclabError(footers[0].failures[0]["cause"])
        layout.describe_to_datasets(folder)
        digests = [str(footer.listed_digest) for footer in footers]
        dataclasses.replace(self.plan, digests=digests).save(folder)

    def _shard(self, folder: Location, number: int, batch: Batch) -> Footer:
        first = number * self.plan.shard_rows
        fields = batch.fields.rename_columns(
            [self.plan.renamed.get(name, name) for name in batch.fields.column_names]
        )
        found, faults = self._clips(batch.rows, fields)
        if faults and not self.skip_bad:
            row = batch.rows[at := min(faults)]
            raise CodeclabError(
                f"{self.source.where(row)}: {faults[at]}, or leave out such rows with skip_bad "
                "(--skip-bad)"
            )
        failures = [self._failure(first + at, batch.rows[at], faults[at]) for at in sorted(faults)]
        good = np.array(list(found), np.int64)
        rows, codes = [batch.rows[at] for at in found], list(found.values())
        fields = fields.take(good) if faults and fields.num_columns else fields

        table = self._table(fields, rows, codes, first + good)
        records = np.zeros(len(rows), RECORD)
        records["row"], records["pieces"] = first + good, 1
        known = [row.identity for row in rows if row.identity]
        row_audio: list[RowAudio] | None = None
        if known and len(known) == len(rows):
            records[["audio", "key", "tie"]] = [identity[:3] for identity in known]
            row_audio = [identity.audio for identity in known]
        else:
            records["key"] = np.fromiter(_split_keys(fields, codes), np.uint64, len(rows))
        content = shards.Content(number, _digest(table), (), records, failures, row_audio)
        data, footer = shards.serialize_table(self.plan, content, table)
        # There are no stamps, since no audio was read.
        layout.shard_file(folder, number).write(data)
        if failures:
            shards.list_failures(folder, number, failures)
        return footer

    def _clips(
        self, rows: Sequence[CodesRow], fields: pa.Table
    ) -> tuple[dict[int, np.ndarray], dict[int, CodeclabError]]:
        """By their place in the batch: the good rows' codes, and the other rows' faults."""
        found, faults = _checked(self.reader, [row.cell for row in rows], _stated_lengths(fields))
        for field in filter(columns.holds_codes, fields.schema):  # an export's further codes
            made_by, count, _ = columns.maker_of(
                field, self.plan.provenance, self.plan.num_codebooks
            )
            reader = ClipReader(made_by, count, "frames_first", codebooks=count)
            faults = (
                _checked(reader, cells.from_arrow(fields[field.name].combine_chunks()))[1] | faults
            )
        return {at: clip for at, clip in found.items() if at not in faults}, faults

    def _failure(self, number: int, row: CodesRow, fault: CodeclabError) -> Failure:
        cause = f"{self.source.where(row)}: {fault}"
        return {ROW: number, "file": row.file, "line": row.line, "cause": cause}

    def _table(
        self,
        fields: pa.Table,
        rows: Sequence[CodesRow],
        codes: Sequence[np.ndarray],
        numbers: np.ndarray,
    ) -> pa.Table:
        """The source's columns, and those of our own that it lacks."""
        frames = np.array([len(clip) for clip in codes], np.int64)
        recorded = np.array([getattr(row.cell, "num_samples", None) or 0 for row in rows], np.int64)
        ours = {
            CODES: columns.codes_to_arrow(codes),
            FRAMES: pa.array(frames),
            SAMPLES: pa.array(np.where(recorded, recorded, frames * self.plan.provenance.hop)),
            ROW: pa.array(numbers),
        }
        if SAMPLES in fields.column_names:  # an export, which another program may have cut
            stated = fields[SAMPLES].to_numpy()
            is_cut = frames != fields[FRAMES].to_numpy()
            ours[SAMPLES] = pa.array(np.where(is_cut, ours[SAMPLES].to_numpy(), stated))
            del ours[ROW]
        arrays = [ours[name] if name in ours else fields[name] for name in self.plan.schema.names]
        return pa.Table.from_arrays(arrays, schema=self.plan.schema).combine_chunks()


def _stated_lengths(fields: pa.Table) -> list[list[int | None]]:
    """The columns that may count each row's frames, as a batch's padded codes come with."""
    return [
        fields[field.name].to_pylist()
        for field in fields.schema
        if pa.types.is_integer(field.type) and _NAME_OF_LENGTH.fullmatch(field.name)
    ]


def _checked(
    reader: ClipReader, given: Sequence[cells.Cell], lengths: Sequence[Sequence[int | None]] = ()
) -> tuple[dict[int, np.ndarray], dict[int, CodeclabError]]:
    found, faults = {}, {}
    for at, cell in enumerate(given):
        try:
            found[at] = reader.clip(cell)
            is_ours = reader.is_own_export or getattr(cell, "provenance", None)  # and so not padded
            for column in () if is_ours else lengths:
                found[at] = clips.without_padding(found[at], column[at])
        except CodeclabError as error:
            faults[at] = error
    sizes = reader.provenance.sizes(reader.codebooks)
    # Row by row only if some id is wrong, since that is several times slower.
    if found and not clips.is_in_range(np.concatenate(list(found.values())), sizes):
        for at, clip in found.items():
            try:
                clips.check_range(clip, sizes)
            except CodeclabError as error:
                faults[at] = error
    return found, faults


def _split_keys(fields: pa.Table, codes: Sequence[np.ndarray]) -> Iterator[int]:
    """What decides each row's side of a split, where the recording's own bytes are unknown.

    Rows that name one recording share a key. Names come before codes, so that the same clips
    split the same way under any tokenizer.
    """
    roles = SourceOptions().roles(fields.column_names)
    columns_of_names = ("recording_id", roles.get("audio"), roles.get("id"))
    names = [fields[name].to_pylist() for name in columns_of_names if name in fields.column_names]
    for clip, *values in zip(codes, *names, strict=True):
        name = next((value for value in values if value not in (None, "")), None)
        data = clip.astype(np.int32).tobytes() if name is None else ascii(str(name)).encode()
        yield xxhash.xxh3_64_intdigest(data) | FIRST_HASH


def _digest(table: pa.Table) -> str:
    """Of a shard's values. Parquet's bytes are hashed, since Arrow's differ for equal values."""
    hashed = xxhash.xxh3_64(shards.to_parquet(table.drop_columns(CODES), {}))
    hashed.update(table[CODES].combine_chunks().flatten().flatten().to_numpy())
    return hashed.hexdigest()
