"""The one rule on losing codes: those whose audio cannot be read now go only with `--prune`."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from codeclab.corpus.format.shards import FIRST_HASH, RECORD, Shard
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.update.existing import source_fields
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources.base import Source
from codeclab.storage.locations import Location


def count_removed(
    old: Sequence[tuple[Shard, np.ndarray]],
    new: np.ndarray,
    source: Source,
    folder: Location,
    pool: Executor,
    *,
    prune: bool,
) -> int:
    """How many rows go when shards with the records `new` replace the `old` ones.

    Raises:
        CodeclabError: Without `prune`, if some of their codes could not be made again.
    """
    before = np.concatenate([np.zeros(0, RECORD), *(records for _, records in old)])
    # A row whose audio was exchanged for new audio is not removed, wherever the audio lies.
    exchanged = new[~np.isin(new["audio"], before["audio"])]
    is_exchanged = np.isin(before["row"] ^ before["fields"], exchanged["row"] ^ exchanged["fields"])
    copies_left = _count_in(np.sort(new["audio"]), before["audio"])
    is_removed = ~is_exchanged & (_earlier_copies(before["audio"]) >= copies_left)
    # A stand-in for version 1's audio hash gives way to the real one, in a row that stays.
    is_removed &= ~((before["audio"] < FIRST_HASH) & np.isin(before["listed"], new["listed"]))

    is_lost = is_removed & (copies_left == 0) & (before["pieces"] > 0) & (not prune)
    faults, rows, start = list[str](), 0, 0
    for shard, records in old:
        places = np.flatnonzero(is_lost[start : start + len(records)])
        start += len(records)
        if len(places):
            fields = source_fields(shard, records)
            found = pool.map(lambda row: _why_unreadable(source, row), [fields[i] for i in places])
            for place, fault in zip(places, found, strict=True):
                rows += int(records["pieces"][place]) if fault else 0
                faults += [f"{shard.file.name}: {fault}"] if fault and not faults else []
    if faults:
        raise CodeclabError(
            f"{folder}: the update would drop {rows:,} rows whose audio cannot be read now, so "
            f"their codes could not be made again ({faults[0]}); restore the audio, or pass "
            "--prune to drop them"
        )
    return int(before["pieces"][is_removed].sum())


def _count_in(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return ordered.searchsorted(keys, "right") - ordered.searchsorted(keys)


def _earlier_copies(keys: np.ndarray) -> np.ndarray:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    copies = np.empty(len(keys), np.int64)
    copies[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return copies


def _why_unreadable(source: Source, fields: Fields) -> str | None:
    """The whole audio is decoded, since a file can be damaged behind a sound header."""
    with unless_bad_input() as caught:
        for _ in source.reader.read(source.row_for(fields), 16000):
            pass
    return str(caught.error).partition(";")[0] if caught.error else None
