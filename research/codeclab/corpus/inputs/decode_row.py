"""One source row, read and prepared. Reader processes import this, so it stays light."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import xxhash

from codeclab.ahead import HEAD_SECONDS, continued, take
from codeclab.corpus.preparation.levels import Levels
from codeclab.corpus.preparation.options import Fields, Preparation, TransformError
from codeclab.corpus.preparation.pieces import Piece, prepare
from codeclab.corpus.preparation.words import Transcript
from codeclab.errors import CodeclabError, StoreError
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Row

ENDS_THE_RUN = StoreError, TransformError  # any other CodeclabError fails only its row
_KEY_ROLES = ("audio", "offset", "start", "end", "channel")


class Request(NamedTuple):
    """How a run reads its rows."""

    rate: int
    preparation: Preparation
    text_column: str | None
    started: float  # when the run began, as `time.time` gives it
    sha256: bool  # the audio hash of corpora begun before version 3, which is slower
    only_hash: bool = False


@dataclasses.dataclass
class Loaded:
    """What reading a row found. A long row's `audio` is known once its pieces have been read."""

    fields: Fields | None = None  # if there are more than a scan gave
    listed: int = 0
    fields_hash: int = 0
    key: int = 0
    stamp: int = 0  # of the file's size and times; while it stays the same, so does `audio`
    fault: str | None = None
    audio: int = 0
    samples: int = 0
    levels: tuple[float, float, float] | None = None  # only of a row that is not to be encoded
    seconds: float = 0.0
    pieces: Iterable[Piece] = ()  # those of a long row may still raise


def row_hash(row: Row) -> int:
    """Of what a scan says of the row, not of how its manifest is encoded or laid out."""
    digest = hashlib.blake2b(ascii((row.fields, row.stamp)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _hash(*values: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(values).encode())


def look(reader: Reader, row: Row, request: Request) -> Loaded:
    """What a row shows without its audio being decoded."""
    loaded = Loaded(listed=row_hash(row), fields_hash=_hash(row.fields), fault=row.fault)
    loaded.key = _hash(*map(reader.options.cells(row.fields).get, _KEY_ROLES))
    try:
        if not row.fault:
            if (fields := reader.complete(row)) != row.fields:
                loaded.fields, loaded.fields_hash = fields, _hash(fields)
            key = reader.audio_key(row, request.started)
            loaded.stamp = 0 if key is None else _hash(key)
    except ENDS_THE_RUN:
        raise
    except CodeclabError as error:
        loaded.fault = str(error)
    return loaded


def load(reader: Reader, row: Row, request: Request, pool: Executor | None) -> Loaded | None:
    """A long row goes on being read on `pool`. Without one, it gives None."""
    loaded = look(reader, row, request)
    mix = request.preparation.channels == "mix"
    read = functools.partial(reader.read, row, request.rate, mix=mix)
    blocks = _hashed(read(), loaded, request.sha256)
    try:
        if loaded.fault:
            return loaded
        if request.only_hash:
            meter = Levels()
            loaded.seconds = sum(map(len, meter.through(blocks))) / request.rate
            loaded.levels = meter.values
            return loaded
        return _with_pieces(loaded, reader, row, blocks, read, request, pool)
    except ENDS_THE_RUN:
        raise
    except CodeclabError as error:
        return dataclasses.replace(loaded, fault=str(error))


def _hashed(blocks: Iterator[np.ndarray], loaded: Loaded, sha256: bool) -> Iterator[np.ndarray]:
    audio = hashlib.sha256() if sha256 else xxhash.xxh3_64()
    for block in blocks:
        if block.ndim == 2 and block.shape[1] != 2:
            raise CodeclabError(
                f"has {block.shape[1]} channels, and --channels separate needs the two sides of "
                "a dialogue; remove the row, or tokenize it without that flag"
            )
        if len(block):
            audio.update(np.ascontiguousarray(block, np.float32).data)
            loaded.samples += len(block)
            yield block
    loaded.audio = int.from_bytes(audio.digest()[:8])


def _with_pieces(
    loaded: Loaded,
    reader: Reader,
    row: Row,
    blocks: Iterator[np.ndarray],
    read: "functools.partial[Iterator[np.ndarray]]",
    request: Request,
    pool: Executor | None,
) -> Loaded | None:
    rate, how, fields = request.rate, request.preparation, loaded.fields or row.fields
    transcript = None
    if how.shortens:
        transcript = Transcript(fields, request.text_column, reader.segment(row))
    head = take(blocks, HEAD_SECONDS * rate)
    if loaded.samples < HEAD_SECONDS * rate:
        loaded.seconds = loaded.samples / rate
        pieces = prepare(lambda: head, rate, fields, transcript, how)
        loaded.pieces = [_read_whole(piece, rate) for piece in pieces]
        return loaded
    if pool is None:
        return None
    loaded.seconds = max(reader.seconds(row), HEAD_SECONDS)
    begun: list[Iterable[np.ndarray]] = [itertools.chain(head, blocks)]
    pieces = prepare(lambda: begun.pop() if begun else read(), rate, fields, transcript, how)
    following = functools.partial(_begin_next, pieces, loaded.seconds, rate, pool)
    loaded.pieces = _one_ahead(following(), following, pool)
    return loaded


def _read_whole(piece: Piece, rate: int) -> Piece:
    channels = [list(blocks) for blocks in piece.channels]
    return Piece([*channels], piece.columns, sum(map(len, channels[0])) / rate)


def _begin_next(pieces: Iterator[Piece], seconds: float, rate: int, pool: Executor) -> Piece | None:
    if (piece := next(pieces, None)) is None:
        return None
    most, channels = HEAD_SECONDS * rate, list[Iterable[np.ndarray]]()
    for blocks in map(iter, piece.channels):
        head = take(blocks, most)
        channels.append(continued(head, blocks, most, pool))
    samples = sum(map(len, head))
    return Piece(channels, piece.columns, samples / rate if samples < most else seconds)


def _one_ahead(
    piece: Piece | None, following: "functools.partial[Piece | None]", pool: Executor
) -> Iterator[Piece]:
    while piece is not None:
        started = pool.submit(following)
        yield piece
        piece = started.result()
