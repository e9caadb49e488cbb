"""A worker's part of the job: read, encode and write one shard."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from codeclab.corpus.format import latents, layout, shards
from codeclab.corpus.format.own_columns import (
    CODE_COLUMNS,
    CODES,
    FRAMES,
    LATENT_PATH,
    OWN_COLUMNS,
    RIGHT_CODES,
    ROW,
)
from codeclab.corpus.format.records import RECORD, STAMP, RowAudio
from codeclab.corpus.format.shards import Failure, Footer, Shard, StoredRow
from codeclab.corpus.inputs import decode_row
from codeclab.corpus.inputs.decode_row import DecodedRow
from codeclab.corpus.inputs.stored_audio import CorpusReader
from codeclab.corpus.job.encoding import BatchEncoder, EncodedPiece, EncodedRow, RowToEncode
from codeclab.corpus.job.progress import Reporter
from codeclab.corpus.job.stored_pieces import StoredPieces, fields_to_store, recheck, with_types_of
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.update.shard_task import Action, Match, ShardResult, ShardTask
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources.options import TIME_ROLES
from codeclab.tokenizer.codec import ClipError, Codec

SAVE_SECONDS = 60.0  # of work, before what is done of a shard is saved


def write_shard(
    codec: Codec, task: ShardTask, decoded: Iterator[DecodedRow], reporter: Reporter
) -> ShardResult:
    """`decoded` has the rows of `task.to_read()`."""
    return _written_already(task) or _ShardWriter(codec, task, reporter).write(decoded)


def _written_already(task: ShardTask) -> ShardResult | None:
    """A task is run again if its worker dies, which may have been just after the write."""
    number, home, before, _ = task.target
    if task.is_window or not layout.shard_file(home, number).is_file():
        return None
    footer = Shard(home, number).footer
    return None if before and before.footer == footer else ShardResult(footer, was_written=True)


class _Finished(NamedTuple):
    """A source row as its shard stores it."""

    match: Match  # whose record and stamp are complete
    rows: list[StoredRow]
    audio: list[RowAudio | None]
    rules: str


class _ShardWriter:
    """Collects the rows of one task."""

    def __init__(self, codec: Codec, task: ShardTask, reporter: Reporter) -> None:
        self._codec, self._task, self._plan, self._reporter = codec, task, task.plan, reporter
        self._matches = {match.row: match for match in task.all_matches()}
        self._stored = StoredPieces(task.plan, list(self._matches.values()))
        self._finished: dict[int, _Finished] = {}  # by their number in the source
        self._failures: dict[int, Failure] = dict(task.matches.failures) if task.matches else {}
        self._saved_as: list[str] = []
        self._counts = dict.fromkeys(
            ("encoded", "prepared_again", "lost_texts", "cuts_in_speech"), 0
        )

    def write(self, decoded: Iterator[DecodedRow]) -> ShardResult:
        for match in self._matches.values():
            if match.action == Action.KEEP:
                self._finished[match.row] = self._kept(match)
        if self._task.source:
            for failure in self._failures.values():
                self._reporter.opened(0)
                self._reporter.failed(failure)
            self._encode(self._rows_to_encode(decoded))
        return self._save() if self._task.is_window else self._store()

    def _kept(self, match: Match) -> _Finished:
        """Codes come from the corpus, and the other fields from the source as it is now."""
        assert match.shard is not None
        pieces, fields = self._stored.of(match), self._fields_now(match.row)
        rows = []
        for stored, _ in pieces:
            if fields is None:
                row = with_types_of(self._listed_fields(match.row), stored)
            else:
                row = fields | {name: stored[name] for name in OWN_COLUMNS if name in stored}
            rows.append(row | {ROW: match.row})
        audio = [self._addressed(piece.audio, match) for piece in pieces]
        return _Finished(
            match,
            rows,
            audio,
            self._task.rules if match.action == Action.RECHECK else match.shard.footer.rules,
        )

    def _fields_now(self, number: int) -> Fields | None:
        """None where the stored ones must serve: a piece has its own, and a sidecar may be gone."""
        source = self._task.source
        if source is None or decode_row.depends_on_fields(source.reader, source.request):
            return None
        with unless_bad_input():
            return fields_to_store(self._plan, source.reader.complete(source.row(number)))
        return None

    def _listed_fields(self, number: int) -> Fields:
        """Without the times, which cutting gives types of its own."""
        if (source := self._task.source) is None:
            return {}
        fields = source.row(number).fields
        times = {source.reader.options.column(role, fields) for role in (*TIME_ROLES, "duration")}
        return fields_to_store(self._plan, {n: v for n, v in fields.items() if n not in times})

    def _addressed(self, audio: RowAudio | None, match: Match) -> RowAudio | None:
        """The record, naming the source's row as it is now. A view's names the original's."""
        source = self._task.source
        if audio is None or source is None or isinstance(source.reader, CorpusReader):
            return audio
        return replace(audio, listed=match.listed, number=match.row)

    def _rows_to_encode(self, decoded: Iterator[DecodedRow]) -> Iterator[RowToEncode]:
        read = (m for m in self._matches.values() if m.action not in (Action.KEEP, Action.FAIL))
        for match, row in zip(read, decoded, strict=False):
            if match.action == Action.RECHECK:  # in a stream, which cannot be read twice
                recheck(self._task, match, self._stored.of(match), row)
                self._finished[match.row] = self._kept(match)
            else:
                yield RowToEncode(match.row, row, self._stored.of(match) if match.shard else None)

    def _encode(self, rows: Iterator[RowToEncode]) -> None:
        plan = self._plan
        self._codec.check_encoder()
        if found := plan.provenance.differences(self._codec.provenance):
            raise CodeclabError(
                f"{self._task.folder}: the model is not the one that the run began with "
                f"({'; '.join(found)}); leave its weights alone while it runs, give every worker "
                "the same, or give from_functions a digest="
            )
        encoder = BatchEncoder(
            self._codec,
            len(self._matches),
            plan.num_codebooks,
            plan.provenance.sample_rate,
            2 if RIGHT_CODES in plan.own_columns else 1,
            ["codes", "latents"] if plan.latents == "continuous" else ["codes"],
            self._reporter,
            self._fail,
        )
        saved_at = time.monotonic()
        while len(self._finished) + len(self._failures) < len(self._matches):
            if time.monotonic() - saved_at >= SAVE_SECONDS and self._counts["encoded"]:
                self._save()
                saved_at = time.monotonic()
            for row in encoder.next_batch(rows):
                if not row.fault:
                    self._add(row)

    def _fail(self, number: int, cause: str | CodeclabError) -> None:
        assert self._task.source is not None
        audio = self._task.source.row(number).audio
        if isinstance(cause, ClipError) and audio and audio.name:
            cause = f"{audio.name}: {cause}"
        self._failures[number] = self._task.source.failure(number, cause)
        self._reporter.failed(self._failures[number])

    def _add(self, row: EncodedRow) -> None:
        assert self._task.source is not None
        seen, match = row.decoded.seen, self._matches[row.number]
        # A key from before version 4 stays with its row.
        key, tie = (match.key, match.tie) if match.tie else row.decoded.split_key
        record = seen.listed, seen.fields_hash, row.decoded.audio, key, len(row.pieces), tie
        match = Match(row.number, *record, seen.stamp)
        fields = seen.fields or self._task.source.row(row.number).fields
        rows = [self._stored_row(piece, fields, row.number) for piece in row.pieces]
        audio = [self._addressed(piece.row_audio(), match) for piece, _, _ in row.pieces]
        self._finished[row.number] = _Finished(match, rows, audio, self._task.rules)

        self._counts["prepared_again" if row.is_all_kept else "encoded"] += 1
        self._counts["lost_texts"] += sum(piece.lost_text for piece, _, _ in row.pieces)
        self._counts["cuts_in_speech"] += sum(piece.ends_in_speech for piece, _, _ in row.pieces)

    def _stored_row(self, encoded: EncodedPiece, fields: Fields, number: int) -> StoredRow:
        piece, outputs, kept = encoded
        row = fields_to_store(self._plan, fields if piece.fields is None else piece.fields)
        stored: StoredRow = row | piece.own_columns() | {ROW: number}
        if kept:
            made = (*CODE_COLUMNS, FRAMES, LATENT_PATH)
            return stored | {name: kept.row[name] for name in made if name in kept.row}
        stored |= {CODE_COLUMNS[channel]: found["codes"] for channel, found in outputs.items()}
        stored[FRAMES] = len(stored[CODES])
        if self._plan.latents:
            stored[LATENT_PATH] = latents.path_for(self._task.target.number, number, stored)
            values = outputs[0].get("latents")
            values = self._codec.dequantize(stored[CODES]) if values is None else values
            latents.write(latents.file_of(self._task.folder, stored), values)
        return stored

    def _serialize(self) -> tuple[bytes, Footer, bytes]:
        """The file, its footer, and its stamps."""
        task = self._task
        finished = [self._finished[number] for number in sorted(self._finished)]
        matches = [row.match for row in finished]
        content = shards.Content(
            task.target.number,
            task.listed_digest,
            [stored for row in finished for stored in row.rows],
            np.array([match[: len(RECORD.descr)] for match in matches], RECORD),
            [self._failures[number] for number in sorted(self._failures)],
            _present([audio for row in finished for audio in row.audio])
            if task.is_prepared
            else None,
            # Rows that were kept from other rules leave the shard to be rechecked.
            next((row.rules for row in finished if row.rules != task.rules), task.rules),
            task.transform_version,
        )
        stamps = np.array([(match.stamp, match.audio) for match in matches if match.stamp], STAMP)
        return *shards.serialize(task.plan, content), stamps.tobytes()

    def _save(self) -> ShardResult:
        home = self._task.target.home
        data, footer, stamps = self._serialize()
        name = shards.save_work(home, data, footer, stamps)
        for earlier in set(self._saved_as) - {name}:
            shards.remove_saved_work(home, earlier)
        self._saved_as = [name]
        return ShardResult(
            footer, False, saved_as=name, first_row=min(self._matches), **self._counts
        )

    def _store(self) -> ShardResult:
        _, home, before, saved_work = self._task.target
        data, footer, stamps = self._serialize()
        is_new = before is None or not before.footer.has_same_content(footer)
        if is_new:
            shards.store(home, data, footer, stamps, before)
        elif before and not before.has_stamps(stamps):
            before.write_stamps(stamps)
        for name in self._saved_as:
            shards.remove_saved_work(home, name)
        for file in saved_work:
            shards.remove_saved_work(file.home, file.file.name)
        return ShardResult(footer, is_new, **self._counts)  # type: ignore[arg-type]


def _present(audio: Sequence[RowAudio | None]) -> list[RowAudio]:
    present = [record for record in audio if record is not None]
    assert len(present) == len(audio)
    return present
