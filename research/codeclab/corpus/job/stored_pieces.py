"""A source row's pieces as a corpus has them, and whether preparing it again gives the same."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from codeclab.corpus.format import index
from codeclab.corpus.format.column_types import is_nan
from codeclab.corpus.format.own_columns import GAIN, OFFSET, OWN_COLUMNS, SAMPLES
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import RowAudio
from codeclab.corpus.format.shards import Shard, StoredRow
from codeclab.corpus.inputs.decode_row import DecodedRow
from codeclab.corpus.job.progress import Reporter
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.preparation.pieces import Piece
from codeclab.corpus.update.matching import is_vouched_for
from codeclab.corpus.update.shard_task import Action, Match, ShardTask
from codeclab.errors import CodeclabError, unless_bad_input

_FILES_READ_WHOLE = 4  # rows that come from more files than this go through their indexes


class StoredPiece(NamedTuple):
    row: StoredRow
    audio: RowAudio


class StoredPieces:
    """Reads the stored pieces of a task's rows."""

    def __init__(self, plan: Plan, matches: Sequence[Match]) -> None:
        self._are_few = len({match.shard for match in matches} - {None}) <= _FILES_READ_WHOLE
        self._rows_of = functools.cache(Shard.rows)
        self._audio_of = functools.cache(lambda shard: shard.row_audio(plan))

    def of(self, match: Match) -> list[StoredPiece]:
        if (shard := match.shard) is None:
            return []
        if self._are_few or not shard.is_finished:
            row_at = self._rows_of(shard).__getitem__
        else:
            row_at = index.index_of(shard).row  # type: ignore[assignment]
        places = range(match.position, match.position + match.pieces)
        return [StoredPiece(row_at(place), self._audio_of(shard)[place]) for place in places]


def fields_to_store(plan: Plan, fields: Fields) -> Fields:
    """A source row's fields under the corpus's names, without the codes of another corpus."""
    named = ((plan.renamed.get(name, name), value) for name, value in fields.items())
    return {name: value for name, value in named if name not in OWN_COLUMNS}


def with_types_of(fields: Fields, stored: StoredRow) -> StoredRow:
    """A stored row whose unchanged values are the source's own again.

    Storing gave them the keys and the number types of other rows, which may have gone since.
    """
    shared = stored.keys() & fields.keys()
    return stored | {
        name: fields[name] for name in shared if _same_value(stored[name], fields[name])
    }


def with_same_samples(stored: Sequence[StoredPiece], piece: Piece) -> StoredPiece | None:
    """The stored piece whose codes are those of `piece`. Both are of the same source audio."""

    def is_whole(audio: RowAudio) -> bool:
        return audio.span is None and not audio.is_transformed

    new = piece.audio or RowAudio(0, 0)
    for old in stored:
        if old.audio.hash:
            if old.audio.hash == piece.meter.hash:
                return old
        elif is_whole(old.audio) and is_whole(new) and old.audio.gain_db == new.gain_db:
            return old
    return None


def recheck_shard(
    model: object, task: ShardTask, decoded: Iterator[DecodedRow], reporter: Reporter
) -> int:
    """Recheck a task's rows, of which none is to be encoded. Returns how many there were."""
    matches = [match for match in task.all_matches() if match.action == Action.RECHECK]
    stored = StoredPieces(task.plan, matches)
    for match, row in zip(matches, decoded, strict=True):
        recheck(task, match, stored.of(match), row)
    return len(matches)


def recheck(task: ShardTask, match: Match, stored: Sequence[StoredPiece], row: DecodedRow) -> None:
    """Refuse the run unless the row, prepared again, is what the corpus holds."""
    assert task.source is not None
    assert match.shard is not None
    how = task.source.request.rules.preparation
    doubts_transform = not is_vouched_for(match.shard.footer, how, is_update=False)
    fields = row.seen.fields or task.source.row(match.row).fields
    with unless_bad_input() as caught:
        found = row.seen.fault or _difference(task.plan, stored, row, fields, doubts_transform)
    if not (cause := caught.error or found):
        return
    place, cause = task.source.place(match.row), str(cause).partition(";")[0]
    if doubts_transform:
        raise CodeclabError(
            f"{task.folder}: the transform does not give what the corpus holds ({place}: {cause}); "
            "pass update=True (--update) to follow it, or if it is unchanged, as a random one may "
            "be, say so with transform_version='v1'"
        )
    raise CodeclabError(
        f"{task.folder}: was prepared by earlier rules for cutting, trimming and gain, or with "
        f"other flags for its columns and times, and this run gives other rows ({place}: "
        f"{cause}); pass --update to prepare it again, or choose another output"
    )


def _difference(
    plan: Plan,
    stored: Sequence[StoredPiece],
    row: DecodedRow,
    fields: Fields,
    needs_hashes: bool,
) -> str | None:
    count = 0
    for count, piece in enumerate(row.pieces, 1):
        if count > len(stored):
            break
        old = stored[count - 1]
        if needs_hashes and not old.audio.hash:
            return "the corpus has no hash of its samples"
        if old.audio.hash not in (0, piece.meter.hash):
            return "its samples differ"
        new = fields_to_store(plan, fields if piece.fields is None else piece.fields)
        for name in (name for name in old.row | new if name not in OWN_COLUMNS):
            if not _same_value(old.row.get(name), new.get(name)):
                return f"its {name} differs"
        own = piece.own_columns()
        for name in (name for name in (SAMPLES, OFFSET, GAIN) if name in plan.own_columns):
            if not _same_value(old.row.get(name), own.get(name)):
                return f"its {name} differs"
    return None if count == len(stored) else "it gives another number of rows"


def _same_value(stored: object, new: object) -> bool:
    """Equal, but for what storing does: a missing key becomes None, and JSON's keys are text."""
    if isinstance(stored, Mapping) and isinstance(new, Mapping):
        a, b = ({str(key): value for key, value in side.items()} for side in (stored, new))
        return all(_same_value(a.get(key), b.get(key)) for key in a | b)
    if isinstance(stored, list | tuple) and isinstance(new, list | tuple):
        return len(stored) == len(new) and all(map(_same_value, stored, new))
    return stored == new or all(value is None or is_nan(value) for value in (stored, new))
