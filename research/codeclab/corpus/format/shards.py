"""A corpus's Parquet shards. Each one's footer says which source rows it covers, and how."""

import base64
import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from codeclab.corpus.format import column_types, columns, layout
from codeclab.corpus.format.layout import DATA, STAMPS, UNFINISHED
from codeclab.corpus.format.own_columns import (
    CODE_COLUMNS,
    GAIN,
    LATENT_PATH,
    OFFSET,
    OWN_COLUMNS,
    ROW,
    SAMPLES,
)
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import RECORD, STAMP, RowAudio, Span
from codeclab.errors import CodeclabError, one_line, unless_bad_input
from codeclab.storage.locations import Location

Failure = dict[str, Any]  # a bad row: its `source_row`, `file`, `line` and `cause`
StoredRow = dict[str, Any]

_FOOTER_KEY = b"codeclab"
_RECORDS_KEY, _AUDIO_KEY = b"codeclab.source_rows", b"codeclab.row_audio"
_VERSION_3_KEY, _VERSION_2_KEY = b"codeclab.records", b"codeclab.hashes"
_VERSION_3_RECORD = np.dtype(RECORD.descr[:-1])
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
    # From version 4:
    schema: str | None = None  # the `schema_digest` of the file's columns
    needed: str | None = None  # the fields that its prepared rows need, as `schema_to_text` gives
    rules: str = ""  # by which its rows were cut, trimmed and levelled; see `Preparation.rules`
    transform_version: str | None = None

    @property
    def num_rows(self) -> int:
        return self.covered - len(self.failures) if self.rows is None else self.rows

    def has_same_content(self, other: "Footer") -> bool:
        """Equal, but that one file may have been given the whole corpus's columns."""
        return dataclasses.replace(other, schema=self.schema) == self

    @property
    def failed_rows(self) -> list[int]:
        return [failure[ROW] for failure in self.failures]


class Shard:
    """One file of a corpus, as it was when its footer was read. Threads may read it at once."""

    def __init__(self, home: Location, number: int, kind: str = DATA, name: str = "") -> None:
        """`name` is needed for saved work, of which a shard may have several files."""
        self.home = home
        self.number = number
        self.kind = kind
        self.file = home / kind / name if name else layout.shard_file(home, number, kind)
        with _opened(self.file) as parquet:
            self.footer = _footer(parquet)
            self.file_digest = _file_digest(parquet)
            self.own_columns = _own_among(tuple(parquet.schema_arrow.names))

    @property
    def stamps_file(self) -> Location:
        if self.is_finished:
            return layout.shard_file(self.home, self.number, STAMPS, self.footer.content_id or "")
        return _saved_stamps_file(self.file)

    def stamps(self) -> np.ndarray:
        """`STAMP`s. They only save time, so a lost or damaged file counts as empty."""
        has_file = self.footer.codes and self.stamps_file.is_file()
        data = self.stamps_file.read() if has_file else b""
        entries = data[: len(data) - len(data) % STAMP.itemsize]
        is_of_version_3 = self.footer.schema is None and data == entries  # which has no checksum
        return np.frombuffer(entries if is_of_version_3 or data == _signed(entries) else b"", STAMP)

    def has_stamps(self, stamps: bytes) -> bool:
        return self.stamps_file.is_file() and self.stamps().tobytes() == stamps

    def write_stamps(self, stamps: bytes) -> None:
        self.stamps_file.write(_signed(stamps))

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
        stored = self.metadata()
        if _RECORDS_KEY in stored:
            return np.frombuffer(base64.b64decode(stored[_RECORDS_KEY]), RECORD).copy()
        if _VERSION_3_KEY in stored:
            old = np.frombuffer(base64.b64decode(stored[_VERSION_3_KEY]), _VERSION_3_RECORD)
            records = np.zeros(len(old), RECORD)
            records[list(old.dtype.names or ())] = old
        else:
            records = np.zeros(self.footer.num_rows, RECORD)
            records["row"], records["pieces"] = self.columns([ROW])[ROW], 1
            if _VERSION_2_KEY in stored:
                pairs = np.frombuffer(base64.b64decode(stored[_VERSION_2_KEY]), "<u8")
                records["listed"], records["audio"] = pairs.reshape(-1, 2).T
            records["audio"] = np.where(records["audio"], records["audio"], records["row"] + 1)
        records["tie"] = records["audio"]
        return records

    def row_audio(self, plan: Plan) -> list[RowAudio]:
        """What the audio of each of the file's rows is.

        Rows that were not prepared need no stored record, and before version 4 none had one. For
        those, the columns say it.
        """
        if stored := self.metadata().get(_AUDIO_KEY):
            return msgspec.msgpack.decode(base64.b64decode(stored), type=list[RowAudio])
        records, rate = self.records(), plan.provenance.sample_rate
        listed = records["listed"].repeat(records["pieces"].astype(np.int64)).tolist()
        names = [name for name in (ROW, SAMPLES, OFFSET, GAIN) if name in plan.own_columns]
        found = []
        for hashed, row in zip(listed, self.rows(names), strict=True):
            offset, gain = row.get(OFFSET), row.get(GAIN) or 0.0
            span = None if offset is None else Span(round(offset * rate), row[SAMPLES], rate, True)
            found.append(RowAudio(hashed, row[ROW], span, None, gain, 0, plan.has_transform))
        return found

    def metadata(self) -> dict[bytes, bytes]:
        with self._reopened() as parquet:
            return dict(parquet.metadata.metadata)

    @contextlib.contextmanager
    def _reopened(self) -> Iterator[pq.ParquetFile]:
        with _opened(self.file) as parquet:
            if not self.footer.has_same_content(_footer(parquet)):
                raise CodeclabError(
                    f"{self.file}: has been rewritten since its corpus was opened; open it again"
                )
            yield parquet


def _signed(stamps: bytes) -> bytes:
    """With a checksum, since a wrong stamp would give a row another's codes."""
    return stamps + xxhash.xxh3_64_digest(stamps)


def _saved_stamps_file(saved_work: Location) -> Location:
    return saved_work.parent / f"{saved_work.name.removesuffix('.parquet')}.stamps"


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


@functools.lru_cache(64)  # so that a corpus's shards share one set
def _own_among(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(names).intersection(OWN_COLUMNS)


def _file_digest(parquet: pq.ParquetFile) -> str:
    """Changes with the file's columns and their sizes, as when another program has edited it."""
    metadata = parquet.metadata
    sizes = [metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)]
    return digest(ascii((parquet.schema_arrow.names, metadata.serialized_size, sizes)).encode())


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
    """Detect a shard copied from another corpus: its content id must match the stamps file."""
    name = shard.stamps_file.name
    if name in stamps.get(shard.number, [name]):
        return True
    # Another host may have rewritten the shard since that listing.
    return name in layout.files_of(shard.home, STAMPS).get(shard.number, [name])


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def schema_digest(schema: pa.Schema) -> str:
    return digest(ascii(columns.described(schema)).encode())


def settled_schema(plan: Plan, footers: Iterable[Footer]) -> pa.Schema:
    """The columns of a corpus: those of its plan, and those that its prepared rows need."""
    texts = dict.fromkeys(footer.needed for footer in footers if footer.needed)
    needed = [columns.schema_from_text(text) for text in texts]
    return column_types.settled(plan.schema, needed, "the prepared rows")


def has_schema(shard: Shard, plan: Plan, schema: pa.Schema) -> bool:
    return (shard.footer.schema or schema_digest(plan.schema)) == schema_digest(schema)


class Content(NamedTuple):
    """All that goes into a shard's file."""

    number: int
    listed_digest: str  # of all the shard's source rows, as in its plan
    rows: Sequence[StoredRow]
    records: np.ndarray
    failures: Sequence[Failure] = ()
    row_audio: Sequence[RowAudio] | None = None  # None if the rows were not prepared
    rules: str = ""
    transform_version: str | None = None


def serialize(plan: Plan, content: Content) -> tuple[bytes, Footer]:
    """A shard's file, and its footer."""
    rows, schema, needed = content.rows, plan.schema, None
    if plan.changes_columns:
        needed = column_types.needed_fields(rows, plan.schema)
        schema = column_types.settled(plan.schema, [needed], "the prepared rows")
    return serialize_table(plan, content, columns.to_table(rows, schema), needed)


def serialize_table(
    plan: Plan, content: Content, table: pa.Table, needed: pa.Schema | None = None
) -> tuple[bytes, Footer]:
    """As `serialize`, for rows that are a table of one chunk. `content.rows` is not read."""
    records, schema = content.records, table.schema
    metadata: dict[bytes, str | bytes] = {_RECORDS_KEY: base64.b64encode(records.tobytes())}
    if content.row_audio is not None:
        metadata[_AUDIO_KEY] = base64.b64encode(msgspec.msgpack.encode(content.row_audio))
    footer = Footer(
        settings=plan.settings_digest,
        covered=len(records) + len(content.failures),
        good_digest=digest(records["listed"].tobytes()),
        samples=sum(table[SAMPLES].to_pylist()),
        failures=list(content.failures),
        number=content.number,
        listed_digest=content.listed_digest,
        content_id=_content_id(plan, content, table, needed),
        codes=plan.codes_digest,
        rows=len(table),
        dropped=int((records["pieces"] == 0).sum()),
        schema=schema_digest(schema),
        needed=None if needed is None else columns.schema_to_text(needed),
        rules=content.rules,
        transform_version=content.transform_version,
    )
    return to_parquet(table, {_FOOTER_KEY: json.dumps(vars(footer))} | metadata), footer


def _content_id(plan: Plan, content: Content, table: pa.Table, needed: pa.Schema | None) -> str:
    """A hash that changes whenever a code or a value does. The records cover a source's fields."""
    place = plan.settings_digest, content.number, content.listed_digest
    hashed = xxhash.xxh3_64(ascii(place).encode())
    hashed.update(content.records.tobytes())
    for name in CODE_COLUMNS:
        if name in plan.own_columns:
            hashed.update(table[name].chunk(0).flatten().flatten().to_numpy())
    hashed.update(ascii(plan.own_columns).encode())
    hashed.update(msgspec.msgpack.encode(content.row_audio))
    named = sorted(needed.names) if needed else []
    for name in named + ([LATENT_PATH] if plan.latents else []):
        hashed.update(ascii((name, _untyped(table[name].to_pylist()))).encode())
    return hashed.hexdigest()


def _untyped(value: object) -> object:
    """Without what other rows add to a value: a record's empty keys, and a number's point."""
    if isinstance(value, dict):
        return sorted((key, _untyped(item)) for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return list(map(_untyped, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def rewrite_in(shard: Shard, schema: pa.Schema) -> None:
    """Give a finished shard the columns of the whole corpus, which other programs expect."""
    footer = dataclasses.replace(shard.footer, schema=schema_digest(schema))
    ours = {key: value for key, value in shard.metadata().items() if key.startswith(_FOOTER_KEY)}
    metadata = ours | {_FOOTER_KEY: json.dumps(vars(footer)).encode()}
    shard.file.write(to_parquet(columns.to_table(shard.rows(), schema), metadata))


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
    stamps_file = layout.shard_file(home, footer.number, STAMPS, footer.content_id or "")
    writes = [(stamps_file, _signed(stamps)), (file, data)]
    # A new shard comes last, since other hosts take it for done. One that replaces another comes
    # first, so that no shard ever lies beside stamps other than its own.
    if replaced:
        replaced.stamps_file.remove()
        writes.reverse()
    if footer.failures or replaced:
        list_failures(home, footer.number, footer.failures)
    for target, content in writes:
        target.write(content)


def save_work(home: Location, data: bytes, footer: Footer, stamps: bytes) -> str:
    """Keep what `serialize` gave for a part of a shard's rows. Returns the file's name.

    The name holds a hash of the bytes, so a file that another task is reading never changes.
    """
    assert footer.number is not None
    file = layout.shard_file(home, footer.number, UNFINISHED, digest(data))
    _saved_stamps_file(file).write(_signed(stamps))
    file.write(data)
    return file.name


def saved_work(plan: Plan, home: Location, numbers: Iterable[int] | None = None) -> list[Shard]:
    """The unfinished files of those shards, or of all. One that cannot be used is left out."""
    found, files = [], layout.files_of(home, UNFINISHED)
    for number in sorted(files if numbers is None else files.keys() & set(numbers)):
        for name in (name for name in files[number] if name.endswith(".parquet")):
            with unless_bad_input():
                shard = Shard(home, number, UNFINISHED, name)
                footer = shard.footer
                if plan.codes_digest == footer.codes or plan.settings_digest == footer.settings:
                    found.append(shard)
    return found


def remove_saved_work(home: Location, name: str) -> None:
    file = home / UNFINISHED / name
    file.remove()
    _saved_stamps_file(file).remove()


def list_failures(home: Location, number: int, failures: Sequence[Failure]) -> None:
    """A copy of the footer's list for people to read."""
    file = layout.shard_file(home, number, layout.FAILURES)
    if failures:
        file.write("".join(f"{columns.to_json(failure)}\n" for failure in failures).encode())
    else:
        file.remove()
