"""What a shard records beside its rows: where each came from, and exactly what was encoded.

`docs/architecture.md` says which of these hashes decides what.
"""

from typing import NamedTuple

import msgspec
import numpy as np

# One for each source row that did not fail.
RECORD = np.dtype(
    [
        ("row", "<u8"),  # its number in the source
        ("listed", "<u8"),  # hash of what a scan gives; finds the row again
        ("fields", "<u8"),  # hash of all its fields, with a sidecar's text
        ("audio", "<u8"),  # hash of its samples before any preparation; decides if codes are kept
        ("key", "<u8"),  # hash of its recording; decides its side of a split
        ("pieces", "<u8"),  # the shard's rows that came from it: one, unless it was cut or dropped
        ("tie", "<u8"),  # 0, or for a key from before version 4, what orders rows of equal keys
    ]
)
# An `audio` or `key` below this is a row's number, standing in for what an older format lacked.
FIRST_HASH = 2**32

# While a file has the `stamp` (a hash of its size and times), its row has the `audio` hash.
STAMP = np.dtype([("stamp", "<u8"), ("audio", "<u8")])


class Span(NamedTuple):
    """A part of a source row's audio, in samples at `rate`."""

    start: int
    samples: int
    rate: int  # the file's own, so the span is the same for every tokenizer
    # Before version 4, a row was resampled whole and then cut, and `rate` is the model's.
    cut_after_resampling: bool = False


class RowAudio(msgspec.Struct, frozen=True, array_like=True):
    """What a corpus row's audio is. Every way back to that audio goes by this record.

    It names a row of the original source, also in a corpus that was made from another corpus.
    """

    listed: int  # that source row's `listed` hash; 0 if it is to be found by its path alone
    number: int  # its number in the source, which tells apart rows that are listed alike
    span: Span | None = None  # None for all of the source row's audio
    channels: tuple[int, ...] | None = None  # None for those that the source row takes
    gain_db: float = 0.0
    hash: int = 0  # of the samples that were encoded; 0 if only the source row's hash is known
    is_transformed: bool = False  # a user's transform changed the samples, which were not kept


def first_positions(records: np.ndarray) -> np.ndarray:
    """For each record, the place in its shard of its first piece."""
    return (np.cumsum(records["pieces"]) - records["pieces"]).astype(np.int64)


def joined(records: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, RECORD), *records])
