"""What an exported file records beside its rows, so that importing it needs no arguments."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from codeclab.corpus.format.own_columns import ROW, SAMPLES
from codeclab.corpus.format.records import RowAudio
from codeclab.corpus.format.shards import digest
from codeclab.errors import CodeclabError, one_line
from codeclab.formats.provenance import Provenance, check_version

FORMAT_VERSION = 1
DESCRIPTION_KEY, _ROWS_KEY = b"codeclab.export", b"codeclab.export.rows"
ORDER_COLUMNS = [ROW, SAMPLES]


class Description(msgspec.Struct, frozen=True):
    """What all the files of one export share."""

    provenance: dict[str, Any]
    num_codebooks: int
    preparation: dict[str, Any]
    columns: list[str]
    own_columns: list[str]
    text_column: str | None
    text_copied_from: str | None
    readings: list[dict[str, Any]]  # for each source, the options that say which audio a row is


class RowIdentity(NamedTuple):
    """A row's `RECORD` and `RowAudio`, without the hashes of fields that an export hides."""

    source_hash: int
    key: int
    tie: int
    audio: RowAudio


def identities(records: np.ndarray, audio: Sequence[RowAudio]) -> list[RowIdentity]:
    hashes = records[["audio", "key", "tie"]].tolist()
    return [
        RowIdentity(source_hash, key, tie, msgspec.structs.replace(way, listed=0))
        for (source_hash, key, tie), way in zip(hashes, audio, strict=True)
    ]


def to_metadata(
    description: Description, split: str, table: pa.Table, rows: Sequence[RowIdentity]
) -> dict[bytes, str | bytes]:
    stored = {"format_version": FORMAT_VERSION, "split": split, "order": _order_digest(table)}
    return {
        DESCRIPTION_KEY: json.dumps(stored | msgspec.to_builtins(description)),
        _ROWS_KEY: base64.b64encode(msgspec.msgpack.encode(rows)),
    }


def read_description(metadata: Mapping[bytes, bytes], file: object) -> tuple[Description, str]:
    """The export's description, and this file's split."""
    try:
        stored = json.loads(metadata[DESCRIPTION_KEY])
        check_version(stored, FORMAT_VERSION, file)
        Provenance.from_json(stored["provenance"])
        return msgspec.convert(stored, Description), str(stored["split"])
    except CodeclabError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise _damaged(file, error) from None


def read_identities(
    metadata: Mapping[bytes, bytes], order: pa.Table, file: object
) -> list[RowIdentity] | None:
    """`order` has the file's `ORDER_COLUMNS`. None if a program has filtered or sorted the rows."""
    try:
        if json.loads(metadata[DESCRIPTION_KEY])["order"] != _order_digest(order):
            return None
        packed = base64.b64decode(metadata[_ROWS_KEY])
        return msgspec.msgpack.decode(packed, type=list[RowIdentity])
    except (ValueError, LookupError) as error:
        raise _damaged(file, error) from None


def _order_digest(table: pa.Table) -> str:
    return digest(b"".join(table[name].to_numpy().tobytes() for name in ORDER_COLUMNS))


def _damaged(file: object, error: Exception) -> CodeclabError:
    return CodeclabError(
        f"{file}: its record of the export is damaged ({one_line(error):.80}); copy it again"
    )
