"""A corpus's Parquet shards. Each one's footer says which source rows it covers, and how."""

import base64
import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from codeclab.corpus.format import columns, layout
from codeclab.corpus.format.layout import DATA, STAMPS, UNFINISHED
from codeclab.corpus.format.names import CODES, ROW, SAMPLES
from codeclab.corpus.format.plan import Plan
from codeclab.errors import CodeclabError, one_line, unless_bad_input
from codeclab.storage.locations import Location

Failure = dict[str, Any]  # a bad row: its `source_row`, `file`, `line` and `cause`
StoredRow = dict[str, Any]

# What a shard records of each source row that did not fail. All but two are hashes.
RECORD = np.dtype(
    [
        ("row", "<u8"),  # its number in the source
        ("listed", "<u8"),  # of what a scan of the source gives
        ("fields", "<u8"),  # of all its fields, a sidecar's text included
        ("audio", "<u8"),  # of its samples at the model's rate, before any preparation
        ("key", "<u8"),  # what `split` goes by; it stays with the row through updates
        ("pieces", "<u8"),  # the shard's rows that came from it: one, unless it was cut or dropped
    ]
)
# An `audio` or `key` below this is a row's number, standing in for what an older format lacked.
FIRST_HASH = 2**32

_FOOTER_KEY, _RECORDS_KEY, _VERSION_2_KEY = b"codeclab", b"codeclab.records", b"codeclab.hashes"
_GROUP_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Footer:
    settings: str  # the plan's `settings_digest`
    covered: int  # source rows, failed ones included
    good_digest: str  # of the `listed` hashes of those that did not fail
    samples: int
    failures: list[Failure]
    # From version 2:
    number: int | None = None
    listed_digest: str | None = None  # of all the shard's source rows, as in its plan
    content_id: str | None = None
    # From version 3:
    codes: str | None = None  # the plan's `codes_digest`
    rows: int | None = None
    dropped: int = 0  # source rows of which the preparation kept nothing

    @property
    def num_rows(self) -> int:
        return self.covered - len(self.failures) if self.rows is None else self.rows

    @property
    def failed_rows(self) -> list[int]:
        return [failure[ROW] for failure in self.failures]


class Shard:
    """One file of a corpus, as it was when its footer was read. Threads may read it at once."""

    def __init__(self, home: Location, number: int, kind: str = DATA) -> None:
        self.home = home
        self.number = number
        self.kind = kind
        self.file = layout.shard_file(home, number, kind)
        with _opened(self.file) as parquet:
            self.footer = _footer(parquet)

    @property
    def stamps_file(self) -> Location:
        return stamps_file(self.home, self.number, self.kind, self.footer.content_id)

    @property
    def is_finished(self) -> bool:
        return self.kind == DATA

    def table(
        self, names: Sequence[str] | None = None, leaving_out: Sequence[str] = ()
    ) -> pa.Table:
        """Those of the columns that it has; by default all."""
        with self._reopened() as parquet:
            held = parquet.schema_arrow.names
            wanted = [
                n for n in (held if names is None else names) if n in held and n not in leaving_out
            ]
            return parquet.read(wanted, use_threads=False)

    def columns(self, names: Sequence[str]) -> dict[str, list[Any]]:
        return columns.to_columns(self.table(names))

    def rows(
        self, names: Sequence[str] | None = None, leaving_out: Sequence[str] = ()
    ) -> list[StoredRow]:
        return columns.to_rows(columns.to_columns(self.table(names, leaving_out)))

    def records(self) -> np.ndarray:
        """A `RECORD` for each good source row. A hash that an older format lacks is 0."""
        with self._reopened() as parquet:
            stored = parquet.metadata.metadata
        if _RECORDS_KEY in stored:
            return np.frombuffer(base64.b64decode(stored[_RECORDS_KEY]), RECORD).copy()
        records = np.zeros(self.footer.num_rows, RECORD)
        records["row"], records["pieces"] = self.columns([ROW])[ROW], 1
        if _VERSION_2_KEY in stored:
            pairs = np.frombuffer(base64.b64decode(stored[_VERSION_2_KEY]), "<u8").reshape(-1, 2)
            records["listed"], records["audio"] = pairs.T
        records["audio"] = np.where(records["audio"], records["audio"], records["row"] + 1)
        return records

    @contextlib.contextmanager
    def _reopened(self) -> Iterator[pq.ParquetFile]:
        with _opened(self.file) as parquet:
            if _footer(parquet) != self.footer:
                raise CodeclabError(
                    f"{self.file}: has been rewritten since its corpus was opened; open it again"
                )
            yield parquet


def stamps_file(home: Location, number: int, kind: str, content_id: str | None = None) -> Location:
    """Its name also shows which shards were written here; see `_was_written_here`."""
    if kind == DATA:
        return layout.shard_file(home, number, STAMPS, content_id or "")
    return home / kind / f"part-{number:06}.stamps"


@contextlib.contextmanager
def _opened(file: Location) -> Iterator[pq.ParquetFile]:
    with file.open() as raw:
        try:
            yield pq.ParquetFile(raw, page_checksum_verification=True)
        except (pa.ArrowException, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
            raise CodeclabError(
                f"{file}: the shard is damaged ({one_line(error):.80}); delete it and run "
                "`codeclab tokenize` again"
            ) from None


def _footer(parquet: pq.ParquetFile) -> Footer:
    return Footer(**json.loads(parquet.metadata.metadata[_FOOTER_KEY]))


def open_shards(plan: Plan, home: Location, numbers: Iterable[int]) -> dict[int, Shard]:
    """Those of the plan's finished shards that lie in `home`, in order. Refuses a stranger."""
    found = sorted(layout.present(home).intersection(numbers))
    stamps = layout.files_of(home, STAMPS) if plan.format_version > 2 else {}
    with ThreadPoolExecutor(16) as pool:
        shards = list(pool.map(functools.partial(Shard, home), found))
    settings = plan.settings_digest
    for shard in shards:
        if shard.footer.settings != settings:
            raise CodeclabError(
                f"{shard.file}: was made with another model or other settings than its corpus; "
                "delete it and run `codeclab tokenize` again"
            )
        if not (_fits(plan, shard) and _was_written_here(shard, stamps)):
            raise CodeclabError(
                f"{shard.file}: belongs to another corpus, or to another place in this one; delete "
                "it and run `codeclab tokenize` again"
            )
    return dict(zip(found, shards, strict=True))


def _fits(plan: Plan, shard: Shard) -> bool:
    footer = shard.footer
    rows, digest = plan.rows_of(shard.number), plan.digests[shard.number]
    if footer.content_id:
        return (footer.number, footer.listed_digest) == (shard.number, digest)
    if plan.first_version > 1 or footer.covered != len(rows):
        return False
    # Version 1 kept a digest of the good rows alone, which only the source can confirm.
    if footer.failures:
        return all(row in rows for row in footer.failed_rows)
    return footer.good_digest == digest


def _was_written_here(shard: Shard, stamps: Mapping[int, list[str]]) -> bool:
    """Two sources may list the same rows for other audio. Their stamps' names tell them apart."""
    name = shard.stamps_file.name
    if name in stamps.get(shard.number, [name]):
        return True
    # Another host may have rewritten the shard since that listing.
    return name in layout.files_of(shard.home, STAMPS).get(shard.number, [name])


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def serialize(
    plan: Plan, number: int, rows: Sequence[StoredRow], records: np.ndarray, failures: list[Failure]
) -> tuple[bytes, Footer]:
    """A shard's file, and its footer."""
    table = columns.to_table(rows, plan.schema)
    content = xxhash.xxh3_64(ascii((plan.settings_digest, number, plan.digests[number])).encode())
    content.update(records.tobytes())
    content.update(table[CODES].chunk(0).flatten().flatten().to_numpy())
    footer = Footer(
        settings=plan.settings_digest,
        covered=len(records) + len(failures),
        good_digest=digest(records["listed"].tobytes()),
        samples=sum(row[SAMPLES] for row in rows),
        failures=failures,
        number=number,
        listed_digest=plan.digests[number],
        content_id=content.hexdigest(),
        codes=plan.codes_digest,
        rows=len(rows),
        dropped=int((records["pieces"] == 0).sum()),
    )
    metadata: dict[bytes, str | bytes] = {
        _FOOTER_KEY: json.dumps(vars(footer)),
        _RECORDS_KEY: base64.b64encode(records.tobytes()),
    }
    return to_parquet(table, metadata), footer


def to_parquet(table: pa.Table, metadata: Mapping[bytes, str | bytes]) -> bytes:
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, table.schema, compression="zstd", write_statistics=False, write_page_checksum=True
    ) as writer:
        writer.write_table(table, _GROUP_ROWS)
        writer.add_key_value_metadata(metadata)
    return sink.getvalue().to_pybytes()


def store(
    home: Location, data: bytes, footer: Footer, stamps: bytes, replaced: Shard | None = None
) -> None:
    """Make what `serialize` gave a shard of the corpus in `home`."""
    assert footer.number is not None
    file = layout.shard_file(home, footer.number)
    writes = [(stamps_file(home, footer.number, DATA, footer.content_id), stamps), (file, data)]
    # A new shard comes last, since other hosts take it for done. One that replaces another comes
    # first, so that no shard ever lies beside stamps other than its own.
    if replaced:
        replaced.stamps_file.remove()
        writes.reverse()
    if footer.failures or replaced:
        list_failures(home, footer.number, footer.failures)
    for target, content in writes:
        target.write(content)


def saved_work(plan: Plan, home: Location, numbers: Iterable[int]) -> list[Shard]:
    """The unfinished files of those shards. One that cannot be used is simply made again."""
    found = []
    for number in sorted(layout.present(home, UNFINISHED).intersection(numbers)):
        with unless_bad_input():
            shard = Shard(home, number, UNFINISHED)
            if (
                plan.codes_digest == shard.footer.codes
                or plan.settings_digest == shard.footer.settings
            ):
                found.append(shard)
    return found


def remove_unfinished(home: Location, number: int) -> None:
    layout.shard_file(home, number, UNFINISHED).remove()
    stamps_file(home, number, UNFINISHED).remove()


def list_failures(home: Location, number: int, failures: Sequence[Failure]) -> None:
    """A copy of the footer's list for people to read."""
    file = layout.shard_file(home, number, layout.FAILURES)
    if failures:
        file.write("".join(f"{columns.to_json(failure)}\n" for failure in failures).encode())
    else:
        file.remove()
