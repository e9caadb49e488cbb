"""Going on with a corpus of format version 1 or 2, whose records have gaps.

This fills the gaps in memory. The run is then an ordinary update that replaces every shard.
"""

from collections.abc import Sequence

import numpy as np

from codeclab.ahead import default_workers
from codeclab.corpus.format import shards
from codeclab.corpus.format.own_columns import SAMPLES
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import FIRST_HASH, first_positions
from codeclab.corpus.format.shards import Shard
from codeclab.corpus.inputs.decode_row import Request, row_hash
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import Readers, RowsToRead
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.update.existing import ExistingCodes, ShardRecords
from codeclab.errors import CodeclabError
from codeclab.storage.locations import Location


def is_needed(stored: Plan) -> bool:
    return stored.format_version < 3


def check_allowed(stored: Plan, folder: Location, settings: Settings) -> None:
    if stored.format_version == 1 and not (settings.trust_version_1 and settings.part.hosts == 1):
        raise CodeclabError(
            f"{folder}: has format version 1, which kept no record of the audio and misread some "
            "sources; tokenize into a new folder, or if you know that its codes are right, run "
            "once on one host with --trust-version-1"
        )


def with_whole_records(
    stored: Plan,
    finished: Sequence[Shard],
    others: Sequence[Shard],
    listing: Listing,
    request: Request,
) -> tuple[list[ShardRecords], list[ShardRecords]]:
    """The corpus's `finished` shards, and `others` such as saved work, with the gaps filled."""
    own = [ShardRecords.of(shard) for shard in finished]
    _number_keys(own)
    for file in own:
        _restore_listed(file, stored, listing)
    rest = [ShardRecords.of(shard) for shard in others]
    older = [file for file in rest if not file.shard.footer.codes]
    _hash_audio([*own, *older], listing, request)
    for _, records in older:
        # They are found by their audio alone, so a row's key comes from the corpus if it is there.
        records["listed"], records["key"] = 0, records["audio"]
    return own, rest


def _number_keys(files: Sequence[ShardRecords]) -> None:
    """`split` went by a row's position in the corpus, which therefore becomes its key."""
    position = 0
    for _, records in files:
        records["key"] = np.arange(position, position := position + len(records))


def _restore_listed(file: ShardRecords, stored: Plan, listing: Listing) -> None:
    """Version 1 kept one digest of a shard's `listed` hashes, which the source may confirm."""
    shard, records = file
    numbers = stored.rows_of(shard.number)
    if not shard.footer.content_id and numbers.stop <= len(listing):
        listed = listing.hashes(numbers)[records["row"].astype(np.int64) - numbers.start]
        if shards.digest(listed.tobytes()) == shard.footer.good_digest:
            records["listed"] = listed


def _hash_audio(files: Sequence[ShardRecords], listing: Listing, request: Request) -> None:
    """Version 1 kept no audio hash. A row gets that of its audio now, if the length is the same."""
    files = [file for file in files if (file.records["audio"] < FIRST_HASH).any()]
    if not files or not len(listing):
        return
    existing, source = ExistingCodes(files), listing.source
    pairs = []
    for number, row in enumerate(source.scan()):
        stored = existing.listed_as(row_hash(row), number)
        if (stored := stored or existing.with_address(source, row.fields)) is not None:
            pairs.append((row, stored))
    lengths = {shard: shard.columns([SAMPLES])[SAMPLES] for shard, _ in files}
    records = dict(files)
    to_read = RowsToRead(source.reader, [row for row, _ in pairs], request._replace(only_hash=True))
    with Readers(default_workers()) as readers:
        for (_, stored), decoded in zip(pairs, readers.load(to_read), strict=True):
            samples = decoded.hashed.samples if decoded.hashed else None
            if stored.audio < FIRST_HASH and samples == lengths[stored.shard][stored.position]:
                place = first_positions(records[stored.shard]).searchsorted(stored.position)
                records[stored.shard]["audio"][place] = decoded.audio
