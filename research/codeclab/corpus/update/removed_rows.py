"""Which stored rows an update removes. Codes that cannot be made again go only with `--prune`.

| a stored row                                                   | is         |
|----------------------------------------------------------------|------------|
| whose audio a new row has (each new row stands for one of them) | kept       |
| whose place and fields a row with new audio has                | exchanged  |
| whose audio can still be read, or that another row shares      | removed    |
| otherwise                                                      | lost       |
"""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from codeclab.corpus.format.records import FIRST_HASH, joined
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.update.existing import ShardRecords, stored_fields
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources.base import Source
from codeclab.storage.locations import Location


def count_removed(
    old: Sequence[ShardRecords],
    new: np.ndarray,
    source: Source,
    folder: Location,
    pool: Executor,
    *,
    prune: bool,
) -> int:
    """How many rows go when shards with the records `new` replace the `old` ones.

    Raises:
        CodeclabError: Without `prune`, if some of them would be lost.
    """
    before = joined([file.records for file in old])
    is_removed = removed_among(before, new)
    if not prune:
        has_no_copy = ~np.isin(before["audio"], new["audio"])
        _refuse_if_lost(old, is_removed & has_no_copy, source, folder, pool)
    return int(before["pieces"][is_removed].sum())


def removed_among(before: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A mask of the records in `before` that are neither kept nor exchanged."""
    return ~(_is_kept(before, new) | _is_exchanged(before, new))


def _is_kept(before: np.ndarray, new: np.ndarray) -> np.ndarray:
    """If three stored rows have one audio and two new rows have it, the first two are kept."""
    new_audio = np.sort(new["audio"])
    copies_now = new_audio.searchsorted(before["audio"], "right")
    copies_now -= new_audio.searchsorted(before["audio"], "left")
    return _earlier_copies(before["audio"]) < copies_now


def _is_exchanged(before: np.ndarray, new: np.ndarray) -> np.ndarray:
    with_new_audio = new[~np.isin(new["audio"], before["audio"])]
    in_same_place = np.isin(_place_and_fields(before), _place_and_fields(with_new_audio))
    # Version 1 kept no hash of the audio or of the fields, so there the listing has to tell.
    is_unhashed = before["audio"] < FIRST_HASH
    return in_same_place | (is_unhashed & np.isin(before["listed"], new["listed"]))


def _place_and_fields(records: np.ndarray) -> np.ndarray:
    """Each record's row number and hash of fields, as one value that can be compared."""
    pairs = np.stack([records["row"], records["fields"]], axis=1)
    return pairs.view("V16").ravel()


def _earlier_copies(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    first_of_its_kind = keys[order].searchsorted(keys[order])
    copies = np.empty(len(keys), np.int64)
    copies[order] = np.arange(len(keys)) - first_of_its_kind
    return copies


def _refuse_if_lost(
    old: Sequence[ShardRecords],
    is_at_risk: np.ndarray,
    source: Source,
    folder: Location,
    pool: Executor,
) -> None:
    """`is_at_risk` is a mask of all the files' records."""
    lost_rows, first_fault = 0, None
    ends = np.cumsum([len(file.records) for file in old], dtype=np.int64)
    for file, mask in zip(old, np.split(is_at_risk, ends), strict=False):
        if not mask.any():
            continue
        at_risk = [pieces for pieces, risk in zip(stored_fields(file), mask, strict=True) if risk]
        faults = pool.map(lambda pieces: _why_unreadable(source, pieces), at_risk)
        for pieces, fault in zip(at_risk, faults, strict=True):
            if fault:
                lost_rows += len(pieces)
                first_fault = first_fault or f"{file.shard.file.name}: {fault}"
    if first_fault:
        raise CodeclabError(
            f"{folder}: the update would drop {lost_rows:,} rows whose audio cannot be read now, "
            f"so their codes could not be made again ({first_fault}); restore the audio, or pass "
            "--prune to drop them"
        )


def _why_unreadable(source: Source, pieces: Sequence[Fields]) -> str | None:
    """All the audio is decoded, since a file can be damaged behind a sound header."""
    with unless_bad_input() as caught:
        for fields in {ascii(source.address(piece)): piece for piece in pieces}.values():
            for _ in source.reader.read(source.row_for(fields), 16000):
                pass
    return str(caught.error).partition(";")[0] if caught.error else None
