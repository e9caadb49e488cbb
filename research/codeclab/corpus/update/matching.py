"""Joining a source's rows to the codes at hand. Resuming, mending and updating are all this.

A first look goes by stamps, and reads no audio. Rows that it leaves in doubt are decoded, and known
by their audio hash. So neither a new modification time nor a new name costs an encoding.

"Before" is the stored row that the source listed in the same way. A *change* is refused unless
the run is an update.

| the row's audio                      | what is stored                     | the row is           |
|--------------------------------------|------------------------------------|----------------------|
| cannot be read                       | before, and the row names a file   | kept, unless `prune` |
| cannot be read                       | before, otherwise                  | a change; it fails   |
| cannot be read                       | nothing                            | failed               |
| or its fields differ from before's   | before                             | a change; see below  |
| is new                               |                                    | encoded              |
| is that of a stored row              | prepared as this run would         | kept                 |
| is that of a stored row              | from other fields, or with fewer   | prepared again       |
|                                      | of our columns                     |                      |
| is that of a stored row              | by a transform that nobody vouches | rechecked; an update |
|                                      | for, or by other rules             | prepares it again    |
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

from codeclab.corpus.format import latents
from codeclab.corpus.format.own_columns import LATENT_PATH
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import Failure, Footer, Shard
from codeclab.corpus.inputs import decode_row
from codeclab.corpus.inputs.decode_row import DecodedRow, Seen
from codeclab.corpus.inputs.prefetch import RowsToRead, batches
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.preparation.options import Preparation
from codeclab.corpus.update.existing import ExistingCodes, ShardRecords, Stored
from codeclab.corpus.update.shard_task import Action, Match, Matches, SourceRows, Target
from codeclab.errors import CodeclabError, warn
from codeclab.sources.base import Source
from codeclab.sources.paths import Folder
from codeclab.storage.locations import Location

_ROWS_A_LOOK = 16


class Hashed(NamedTuple):
    """What is known of a row's audio."""

    seen: Seen
    audio: int  # its hash, or 0
    split_key: tuple[int, int] | None = None  # known only if the row was decoded


@dataclasses.dataclass(frozen=True)
class HashTask:
    """The rows of one shard whose audio must be decoded to know it."""

    shard: int
    numbers: Sequence[int]
    rows: RowsToRead

    def to_read(self) -> RowsToRead:
        return self.rows


def hash_rows(
    model: object, task: HashTask, decoded: Iterator[DecodedRow], progress: object
) -> tuple[int, dict[int, Hashed]]:
    """A worker's part of matching. Gives the task's shard, and what it found by row number."""
    found = (Hashed(row.seen, row.audio, row.split_key) for row in decoded)
    return task.shard, dict(zip(task.numbers, found, strict=True))


class FirstLook(NamedTuple):
    """A shard's rows after the look at their stamps."""

    source_rows: SourceRows
    existing: Sequence[ExistingCodes]
    known: Mapping[int, Hashed]
    in_doubt: HashTask


def is_vouched_for(footer: Footer, how: Preparation, *, is_update: bool) -> bool:
    """Whether the user says that the transform, if there is one, is the one that made this file.

    A first version adopts a file that has none, except in an update, which announces a change.
    """
    if not how.transform_version:
        return not how.transform
    is_adopted = footer.transform_version is None and not is_update
    return is_adopted or footer.transform_version == how.transform_version


class Matcher:
    """Decides which rows keep their codes.

    `moved` has the files that this run replaces, from which rows may have moved to any shard.
    `remakes_rows` says that the run is an update which may change how every row is made.
    """

    def __init__(
        self,
        plan: Plan,
        folder: Location,
        moved: ExistingCodes,
        settings: Settings,
        pool: Executor,
        *,
        remakes_rows: bool = False,
    ) -> None:
        self._remakes_rows = remakes_rows
        self._plan = plan
        self._folder = folder
        self._moved = moved
        self._settings = settings
        self._pool = pool
        self._unreadable: list[str] = []  # the place of the first such row
        self._unreadable_count = 0
        self._latent_paths = functools.lru_cache(8)(lambda shard: shard.rows([LATENT_PATH]))

    def has_codes_for(self, target: Target, may_have_moved: bool) -> bool:
        return bool(target.files or (may_have_moved and len(self._moved)))

    def look(
        self, source: Source, rows: SourceRows, target: Target, may_have_moved: bool
    ) -> FirstLook:
        """The first step, which decodes nothing."""
        own = ExistingCodes([ShardRecords.of(file) for file in target.files])
        existing = [own, self._moved] if may_have_moved and len(self._moved) else [own]
        failed = {number for file in target.files for number in file.footer.failed_rows}
        known, in_doubt = {}, []
        for number, seen in zip(rows.numbers, self._seen(rows), strict=True):
            before = self._before(source, existing, rows, number, seen)
            audio = max(codes.audio_of(seen.stamp) for codes in existing)
            if audio or (before and seen.fault):
                known[number] = Hashed(seen, audio)
            elif before or number in failed or len(existing) > 1:
                in_doubt.append(number)
        request = rows.request._replace(only_hash=True)
        to_hash = RowsToRead(rows.reader, [rows.row(number) for number in in_doubt], request)
        return FirstLook(rows, existing, known, HashTask(target.number, in_doubt, to_hash))

    def decide(self, source: Source, look: FirstLook, hashed: Mapping[int, Hashed]) -> Matches:
        """The second step, by the table above.

        Raises:
            CodeclabError: At a change, unless the run is an update.
        """
        rows, matches, failures = look.source_rows, [], dict[int, Failure]()
        for number in rows.numbers:
            if (found := look.known.get(number) or hashed.get(number)) is None:
                matches.append(Match(number))  # nothing stored could be its codes
                continue
            before = self._before(source, look.existing, rows, number, found.seen)
            if found.seen.fault:
                matches.append(self._unreadable_row(source, rows, number, found.seen, before))
            else:
                matches.append(self._readable_row(source, look, number, found, before))
            if matches[-1].action == Action.FAIL:
                failures[number] = rows.failure(number, found.seen.fault)
        return Matches.of(matches, failures)

    def warn_of_unreadable(self) -> None:
        if self._unreadable_count:
            warn(
                f"the audio of {self._unreadable_count:,} rows is gone or unreadable, as at "
                f"{self._unreadable[0]}; their codes are kept, unless you pass --prune"
            )

    def _seen(self, rows: SourceRows) -> list[Seen]:
        look = functools.partial(decode_row.look, rows.reader, request=rows.request)
        done = self._pool.map(lambda some: list(map(look, some)), batches(rows.rows, _ROWS_A_LOOK))
        return [seen for some in done for seen in some]

    def _before(
        self,
        source: Source,
        existing: Sequence[ExistingCodes],
        rows: SourceRows,
        number: int,
        seen: Seen,
    ) -> Stored | None:
        """The stored row that was listed alike. For unreadable audio, one of that file will do."""
        listed = (codes.listed_as(seen.listed, number) for codes in existing)
        found = next(filter(None, listed), None)
        if found or not seen.fault or self._settings.preparation.uses_fields:
            return found
        fields = rows.row(number).fields
        return next(filter(None, (codes.with_address(source, fields) for codes in existing)), None)

    def _unreadable_row(
        self, source: Source, rows: SourceRows, number: int, seen: Seen, before: Stored | None
    ) -> Match:
        row = rows.row(number)
        # The name of audio that lies in a shard or in memory is a mere label, and proves nothing.
        names_a_file = isinstance(row.audio.home, Folder) if row.audio else bool(row.fault)
        if not before or self._settings.prune or not names_a_file:
            if before:
                self._refuse_change(source, rows, number, before, "can no longer be read")
            return Match(number, action=Action.FAIL)
        if self._remakes_rows:
            raise CodeclabError(
                f"{self._folder}: this update prepares every row again, and one cannot be read "
                f"({rows.place(number)}: {str(seen.fault).partition(';')[0]}); restore its audio, "
                "or pass --prune to drop it. If only a transform is in doubt and it is unchanged, "
                "run once with a transform_version and without update"
            )
        self._unreadable_count += 1
        self._unreadable = self._unreadable or [rows.place(number)]
        # A sidecar may have gone with the audio.
        fields = before.fields if before.listed == seen.listed else seen.fields_hash
        return _keeping(before, Action.KEEP)._replace(row=number, listed=seen.listed, fields=fields)

    def _readable_row(
        self, source: Source, look: FirstLook, number: int, hashed: Hashed, before: Stored | None
    ) -> Match:
        rows, (seen, audio, split_key) = look.source_rows, hashed
        if before and before.audio != audio:
            self._refuse_change(source, rows, number, before, "has other audio now")
        elif before and before.fields not in (0, seen.fields_hash):
            self._refuse_change(source, rows, number, before, "has another transcript now")

        same_audio = before if before and before.audio == audio else None
        if same_audio is None:
            others = (codes.with_audio(audio, seen.fields_hash) for codes in look.existing)
            same_audio = next(filter(None, others), None)
        if same_audio and not self._lacks_continuous_latents(same_audio):
            action = self._action_for(same_audio, rows, seen, is_same_row=same_audio is before)
            match = _keeping(same_audio, action)
        else:
            match = Match(number)
        key, tie = _split_key(before or same_audio, split_key)
        return match._replace(
            row=number,
            listed=seen.listed,
            fields=seen.fields_hash,
            audio=audio,
            key=key,
            tie=tie,
            stamp=seen.stamp,
        )

    def _action_for(
        self, stored: Stored, rows: SourceRows, seen: Seen, is_same_row: bool
    ) -> Action:
        """For a row whose audio is that of a stored one."""
        how, footer = self._settings.preparation, stored.shard.footer
        if stored.fields != seen.fields_hash and decode_row.depends_on_fields(
            rows.reader, rows.request
        ):
            return Action.PREPARE_AGAIN
        if not stored.shard.own_columns.issuperset(self._plan.own_columns):
            return Action.PREPARE_AGAIN
        is_vouched = is_vouched_for(footer, how, is_update=self._settings.update)
        if is_vouched and footer.rules == how.rules(rows.reader.options):
            return Action.KEEP
        # Saved work on a shard that never was finished is simply done again.
        if self._settings.update or not (is_same_row and stored.shard.is_finished):
            return Action.PREPARE_AGAIN
        if how.transform_version and not is_vouched:
            raise CodeclabError(
                f"{self._folder}: was made with transform_version={footer.transform_version!r}; "
                "pass update=True (--update) to follow the new version, or choose another output"
            )
        return Action.RECHECK

    def _lacks_continuous_latents(self, stored: Stored) -> bool:
        """Such files come from the audio alone, so their row has to be encoded again."""
        if self._plan.latents != "continuous":
            return False
        pieces = self._latent_paths(stored.shard)[stored.position :][: stored.pieces]
        return not all(latents.file_of(self._folder, row).is_file() for row in pieces)

    def _refuse_change(
        self, source: Source, rows: SourceRows, number: int, before: Stored, how: str
    ) -> None:
        if not self._settings.update and before.shard.is_finished:
            audio = source.value(rows.row(number), "audio")
            named = f" ({audio})" if isinstance(audio, str) else ""
            raise CodeclabError(
                f"{self._folder}: the source has changed: {rows.place(number)}{named} {how}; "
                "pass --update to follow it, or choose another output"
            )


def _keeping(stored: Stored, action: Action) -> Match:
    *record, shard, position = stored
    assert isinstance(shard, Shard)
    return Match(*record, 0, action, shard, position)  # type: ignore[arg-type, call-arg]


def _split_key(stored: Stored | None, decoded: tuple[int, int] | None) -> tuple[int, int]:
    """A key from before version 4 stays with its row, so that nobody's split changes."""
    if stored and (stored.tie or decoded is None):
        return stored.key, stored.tie
    return decoded or (0, 0)
