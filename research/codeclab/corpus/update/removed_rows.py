"""Which stored rows an update removes. Codes that cannot be made again go only with `--prune`.

| a stored row                                                   | is         |
|----------------------------------------------------------------|------------|
| whose audio a new row has (each new row stands for one of them) | kept       |
| whose place and unique fields a row with new audio has         | exchanged  |
| whose audio can still be read, or that another row shares      | removed    |
| otherwise                                                      | lost       |
"""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from codeclab.corpus.format.own_columns import OFFSET
from codeclab.corpus.format.records import FIRST_HASH, first_positions, joined
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.reading.as_source import CorpusSource
from codeclab.corpus.reading.corpus import Corpus
from codeclab.corpus.reading.folder import CorpusFolder
from codeclab.corpus.update.existing import ShardRecords, stored_fields
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources.base import Row, Source, SourceOptions
from codeclab.sources.options import TIME_ROLES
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
    # Fields that several rows share, as unnamed arrays do, identify none of them.
    fields, counts = np.unique(before["fields"], return_counts=True)
    in_same_place &= np.isin(before["fields"], fields[counts == 1])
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
        places = np.flatnonzero(mask & (file.records["pieces"] > 0))
        if isinstance(source, CorpusSource):
            faults = _faults_by_record(file, places, source, folder)
        else:
            fields, are_pieces = stored_fields(file), OFFSET in file.shard.own_columns
            check = functools.partial(_why_unreadable, source, are_pieces)
            faults = pool.map(check, [fields[place][-1] for place in places])
        for place, fault in zip(places, faults, strict=True):
            if fault:
                lost_rows += int(file.records["pieces"][place])
                first_fault = first_fault or f"{file.shard.file.name}: {fault}"
    if first_fault:
        raise CodeclabError(
            f"{folder}: the update would drop {lost_rows:,} rows whose audio cannot be read now, "
            f"so their codes could not be made again ({first_fault}); restore the audio, or pass "
            "--prune to drop them"
        )


def _why_unreadable(source: Source, is_piece: bool, fields: Fields) -> str | None:
    roles = source.options.roles(fields)
    # An offset counts within the file. A piece's other times may be those of a longer recording
    # that the file was cut from, so then the whole file is read.
    if is_piece and fields.get(roles.get("offset", "")) is None:
        times = [roles.get(role) for role in (*TIME_ROLES, "duration")]
        fields = {name: value for name, value in fields.items() if name not in times}
    return _fault_of(source, source.row_for(fields))


def _faults_by_record(
    file: ShardRecords, places: np.ndarray, view: CorpusSource, folder: Location
) -> Iterator[str | None]:
    """A row that has left a view is not named by its fields, but its record still leads to it."""
    stored = CorpusFolder(folder, unfinished=True, sources=view.open_sources)
    start = sum(s.footer.num_rows for s in stored.shards if s.number < file.shard.number)
    with unless_bad_input() as caught:
        rows = Corpus([stored]).select(start + first_positions(file.records)[places])
        source = rows.as_source(SourceOptions(audio_root=view.options.audio_root))
        return iter([_fault_of(source, row) for row in source.scan()])
    return iter([str(caught.error).partition(";")[0]] * len(places))


def _fault_of(source: Source, row: Row) -> str | None:
    """All the audio is decoded, since a file can be damaged behind a sound header."""
    with unless_bad_input() as caught:
        for _ in source.reader.read(row, 16000):
            pass
    return str(caught.error).partition(";")[0] if caught.error else None
