"""Joining a source's rows to the codes at hand. Resuming, mending and updating are all this.

A first look goes by stamps, and reads no audio. Rows that it leaves in doubt are then decoded, and
known by their audio hash. So neither a new modification time nor a new name costs an encoding.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import Executor

from codeclab.corpus.format.shards import FIRST_HASH
from codeclab.corpus.inputs import decode_row
from codeclab.corpus.inputs.decode_row import Loaded
from codeclab.corpus.inputs.prefetch import Readers, Rows, batches
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.update.existing import ExistingCodes, Stored
from codeclab.corpus.update.shard_task import PendingShard
from codeclab.errors import CodeclabError, warn
from codeclab.sources.base import Row, Source
from codeclab.sources.paths import Folder
from codeclab.storage.locations import Location

_ROWS_A_TASK = 16


class Matcher:
    """Settles which rows of a shard keep their codes. Raises at a change, unless it is an update.

    `moved` has the shards that this run replaces, from which rows may have moved to any other.
    """

    def __init__(
        self,
        folder: Location,
        moved: ExistingCodes,
        settings: Settings,
        readers: Readers,
        pool: Executor,
    ) -> None:
        self._folder = folder
        self._moved = moved
        self._settings = settings
        self._readers = readers
        self._pool = pool
        self.trusted: list[int] = []  # the stand-in audio hashes of version 1 rows that were kept
        self._unreadable = 0
        self._first_unreadable = ""

    def has_codes_for(self, shard: PendingShard) -> bool:
        return bool(shard.earlier or (shard.may_have_moved and len(self._moved)))

    def match(self, shard: PendingShard, rows: Sequence[Row]) -> None:
        own = ExistingCodes([(file, file.records()) for file in shard.earlier])
        existing = [own, self._moved] if shard.may_have_moved and len(self._moved) else [own]
        failed = {number for file in shard.earlier for number in file.footer.failed_rows}
        doubts = []
        for number, row, seen in zip(shard.numbers, rows, self._look(shard, rows), strict=True):
            before = self._before(shard.source, existing, number, row, seen)
            seen.audio = max(codes.audio_of(seen.stamp) for codes in existing)
            if seen.audio or (before and seen.fault):
                self._settle(shard, existing, number, row, seen)
            elif before or number in failed or len(existing) > 1:
                doubts.append((number, row))

        request = shard.request._replace(only_hash=True)
        heard = self._readers.load(Rows(shard.source, [row for _, row in doubts], request))
        for (number, row), seen in zip(doubts, heard, strict=True):
            self._settle(shard, existing, number, row, seen)

    def warn_of_unreadable(self) -> None:
        if self._unreadable:
            warn(
                f"the audio of {self._unreadable:,} rows is gone or unreadable, as at "
                f"{self._first_unreadable}; their codes are kept, unless you pass --prune"
            )

    def _look(self, shard: PendingShard, rows: Sequence[Row]) -> list[Loaded]:
        look = functools.partial(decode_row.look, shard.source.reader, request=shard.request)
        done = self._pool.map(lambda task: list(map(look, task)), batches(rows, _ROWS_A_TASK))
        return [seen for task in done for seen in task]

    def _before(
        self, source: Source, existing: list[ExistingCodes], number: int, row: Row, seen: Loaded
    ) -> Stored | None:
        """What the corpus holds for this row, as far as its fields tell."""
        found = next(
            filter(None, (codes.listed_as(seen.listed, number) for codes in existing)), None
        )
        needs_address = seen.fault or self._settings.trust_version_1
        if found or not needs_address or self._settings.preparation.uses_fields:
            return found
        return next(filter(None, (c.with_address(source, row.fields) for c in existing)), None)

    def _settle(
        self,
        shard: PendingShard,
        existing: list[ExistingCodes],
        number: int,
        row: Row,
        seen: Loaded,
    ) -> None:
        before = self._before(shard.source, existing, number, row, seen)
        if seen.fault:
            self._settle_unreadable(shard, number, row, seen, before)
            return
        if before and self._is_trusted(before, seen):
            self.trusted.append(before.audio)
            before = before._replace(audio=seen.audio)
        if before and before.audio != seen.audio:
            self._changed(shard, row, before, "has other audio now")
        elif before and before.fields not in (0, seen.fields_hash):
            self._changed(shard, row, before, "has another transcript now")

        fields = seen.fields_hash if self._settings.preparation.uses_fields else None
        found = before if before and before.audio == seen.audio else None
        if not (found and fields in (None, found.fields)):
            found = next(filter(None, (c.with_audio(seen.audio, fields) for c in existing)), None)
        if earlier := before or found:
            seen.key = earlier.key
        shard.record(number, seen)
        if found and not shard.lacks_continuous_latents(found):
            shard.keep(number, found, seen.levels)

    def _is_trusted(self, before: Stored, seen: Loaded) -> bool:
        """Version 1 kept no audio hash, so there is only the length to go by."""
        if before.audio >= FIRST_HASH:
            return False
        return self._moved.samples_of(before.shard)[before.position] == seen.samples

    def _settle_unreadable(
        self, shard: PendingShard, number: int, row: Row, seen: Loaded, before: Stored | None
    ) -> None:
        # The name of audio that lies in a shard or in memory is a mere label, and proves nothing.
        names_a_file = isinstance(row.audio.home, Folder) if row.audio else bool(row.fault)
        if not before or self._settings.prune or not names_a_file:
            if before:
                self._changed(shard, row, before, "can no longer be read")
            shard.fail(number, row, seen.fault)
            return
        seen.audio, seen.key, seen.stamp = before.audio, before.key, 0
        if before.listed == seen.listed:
            seen.fields_hash = before.fields  # a sidecar may have gone with the audio
        shard.record(number, seen)
        shard.keep(number, before, None)
        self._unreadable += 1
        self._first_unreadable = self._first_unreadable or shard.source.where(row)

    def _changed(self, shard: PendingShard, row: Row, before: Stored, how: str) -> None:
        # Saved work on a shard that never was finished is simply done again.
        if not self._settings.update and before.shard.is_finished:
            audio = shard.source.value(row, "audio")
            named = f" ({audio})" if isinstance(audio, str) else ""
            raise CodeclabError(
                f"{self._folder}: the source has changed: {shard.source.where(row)}{named} {how}; "
                "pass --update to follow it, or choose another output"
            )
