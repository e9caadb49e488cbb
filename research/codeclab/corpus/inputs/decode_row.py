"""One source row, read and prepared. Reader processes import this, so it stays light."""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from codeclab.ahead import HEAD_SECONDS, continued, take
from codeclab.corpus.format.records import RowAudio
from codeclab.corpus.inputs.stored_audio import CorpusReader, hash_of, stored_audio
from codeclab.corpus.preparation.options import Fields, TransformError
from codeclab.corpus.preparation.pieces import Piece, Recorded, Rules, prepare
from codeclab.corpus.preparation.samples import AudioHash
from codeclab.corpus.preparation.words import Transcript
from codeclab.errors import CodeclabError, StoreError
from codeclab.formats.audio.reading import WHOLE
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Row

ENDS_THE_RUN = StoreError, TransformError  # any other CodeclabError fails only its row


class Request(NamedTuple):
    """How a run reads its rows."""

    rules: Rules
    text_column: str | None
    started: float  # when the run began, as `time.time` gives it
    first_version: int  # of the corpus's format, which fixes the kind of its audio hashes
    only_hash: bool = False


class Seen(NamedTuple):
    """What a row shows without its audio being decoded."""

    listed: int
    fields_hash: int
    fields: Fields | None = None  # if there are more than a scan gave
    stamp: int = 0  # of the file's size and times; 0 if nothing tells whether it has changed
    fault: str | None = None


class DecodedRow(NamedTuple):
    """A row that has been opened. A long one is read on as its pieces are, and may still fail."""

    seen: Seen
    split_key: tuple[int, int] = (0, 0)  # the `key` and `tie` of its record
    hashed: AudioHash | None = None  # complete once the pieces have been read
    gain_db: float = 0.0  # that the row has as a row of another corpus
    seconds: float = 0.0
    pieces: Iterable[Piece] = ()

    @property
    def audio(self) -> int:
        """The `audio` hash of its record."""
        value = self.hashed.value if self.hashed else 0
        return hash_of(value, self.gain_db) if self.gain_db else value


def row_hash(row: Row) -> int:
    """Of what a scan says of the row, not of how its manifest is encoded or laid out."""
    digest = hashlib.blake2b(ascii((row.fields, row.stamp)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def is_prepared(reader: Reader, request: Request) -> bool:
    """Whether a row's codes may be of anything but its source row's audio as it is."""
    how = request.rules.preparation
    return bool(how.rules(reader.options) or how.transform) or isinstance(reader, CorpusReader)


def depends_on_fields(reader: Reader, request: Request) -> bool:
    """Whether a source row whose fields have changed must be prepared again."""
    return request.rules.preparation.uses_fields or isinstance(reader, CorpusReader)


def look(reader: Reader, row: Row, request: Request) -> Seen:
    listed, fields, stamp, fault = row_hash(row), row.fields, 0, row.fault
    try:
        if not fault:
            fields = reader.complete(row)
            key = reader.audio_key(row, request.started)
            stamp = 0 if key is None else hash_of(key)
    except ENDS_THE_RUN:
        raise
    except CodeclabError as error:
        fault = str(error)
    return Seen(listed, hash_of(fields), None if fields == row.fields else fields, stamp, fault)


def decode(reader: Reader, row: Row, request: Request, pool: Executor | None) -> DecodedRow | None:
    """Read and prepare a row. A long one is read on by `pool`, and without one gives None."""
    seen = look(reader, row, request)
    try:
        return DecodedRow(seen) if seen.fault else _decode(reader, row, seen, request, pool)
    except ENDS_THE_RUN:
        raise
    except CodeclabError as error:
        return DecodedRow(seen._replace(fault=str(error)))


def _decode(
    reader: Reader, row: Row, seen: Seen, request: Request, pool: Executor | None
) -> DecodedRow | None:
    rules, how = request.rules, request.rules.preparation
    rate = reader.file_rate(row) if how.shortens else rules.rate
    read_raw = reader.read_without_gain if isinstance(reader, CorpusReader) else reader.read

    def read(at: int = rate) -> Iterator[np.ndarray]:
        return _checked_sides(read_raw(row, at, mix=how.channels == "mix"))

    sha256, hashed = request.first_version < 3, AudioHash()
    if rate != rules.rate and request.first_version < 4:  # then the hash is at the model's rate
        hashed, blocks = AudioHash.of(read(rules.rate), sha256=sha256), read()
    else:
        blocks = hashed.through(read(), sha256=sha256)
    head = take(blocks, HEAD_SECONDS * rate)
    is_short = sum(map(len, head)) < HEAD_SECONDS * rate
    if not (is_short or pool or request.only_hash):
        return None

    audio, split_key = _audio_and_key(reader, row, seen, request)
    seconds = sum(map(len, head)) / rate if is_short else max(reader.seconds(row), HEAD_SECONDS)
    decoded = DecodedRow(seen, split_key, hashed, audio.gain_db if audio else 0.0, seconds)
    if request.only_hash:
        for _ in blocks if not hashed.value else ():
            pass
        return decoded

    fields, transcript = seen.fields or row.fields, None
    if how.shortens:
        # The words of another corpus's piece count from that piece's start already.
        segment = WHOLE if audio and audio.span else reader.segment(row)
        transcript = Transcript(fields, request.text_column, segment, reader.options)
    # The first pass over a long row goes on from its head, and later passes open it again.
    begun: list[Iterable[np.ndarray]] = [] if is_short else [itertools.chain(head, blocks)]
    passes = (lambda: head) if is_short else (lambda: begun.pop() if begun else read())
    pieces = prepare(Recorded(passes, rate, fields, reader.options, audio, transcript), rules)
    if is_short:
        return decoded._replace(pieces=[_read_whole(piece, rules.rate) for piece in pieces])
    assert pool is not None
    following = functools.partial(_begin_next, pieces, seconds, rules.rate, pool)
    return decoded._replace(pieces=_one_ahead(following(), following, pool))


def _audio_and_key(
    reader: Reader, row: Row, seen: Seen, request: Request
) -> tuple[RowAudio | None, tuple[int, int]]:
    """The record of the row's audio before this run prepares it, and its key for `split`."""
    if isinstance(reader, CorpusReader):
        stored, channels = stored_audio(row), reader.channels(row)
        audio = replace(stored.record, channels=tuple(channels) if channels else None, hash=0)
        return audio, stored.split_key
    # The writer knows the row's number, and fills it in.
    audio_record = RowAudio(seen.listed, 0) if is_prepared(reader, request) else None
    return audio_record, (reader.recording_key(row), 0)


def _checked_sides(blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    for block in blocks:
        if block.ndim == 2 and block.shape[1] != 2:
            raise CodeclabError(
                f"has {block.shape[1]} channels, and --channels separate needs the two sides of "
                "a dialogue; remove the row, or tokenize it without that flag"
            )
        yield block


def _read_whole(piece: Piece, rate: int) -> Piece:
    channels: list[Iterable[np.ndarray]] = [list(blocks) for blocks in piece.channels]
    return piece._replace(channels=channels, seconds=piece.meter.samples / rate)


def _begin_next(pieces: Iterator[Piece], seconds: float, rate: int, pool: Executor) -> Piece | None:
    if (piece := next(pieces, None)) is None:
        return None
    most, channels = HEAD_SECONDS * rate, list[Iterable[np.ndarray]]()
    for blocks in map(iter, piece.channels):
        head = take(blocks, most)
        channels.append(continued(head, blocks, most, pool))
    samples = sum(map(len, head))
    return piece._replace(channels=channels, seconds=samples / rate if samples < most else seconds)


def _one_ahead(
    piece: Piece | None, following: Callable[[], Piece | None], pool: Executor
) -> Iterator[Piece]:
    while piece is not None:
        started = pool.submit(following)
        yield piece
        piece = started.result()
