"""A pending shard's rows, kept and encoded, from the source's order to a file.

The rows to encode are packed in batches whose bounds depend on those rows alone. So a shard comes
out bit for bit the same on any host with like devices, and can be taken up again after any batch.
"""

import dataclasses
import heapq
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from codeclab.checks import brief
from codeclab.corpus.format import columns, index, latents, layout, shards
from codeclab.corpus.format.names import (
    CODE_COLUMNS,
    FRAMES,
    LATENT_PATH,
    LEVELS,
    OWN_COLUMNS,
    ROW,
    SAMPLES,
)
from codeclab.corpus.format.shards import Footer, StoredRow
from codeclab.corpus.inputs.decode_row import ENDS_THE_RUN, Loaded
from codeclab.corpus.job.progress import Progress
from codeclab.corpus.preparation.options import Fields, TransformError
from codeclab.corpus.preparation.pieces import Piece
from codeclab.corpus.update.shard_task import PendingShard
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.arrays import plain
from codeclab.sources.base import Row
from codeclab.tokenizer.codec import Arrays, Codec

BATCH_SECONDS = 600.0  # of audio for each tape, which is a row of the devices' batch
SAVE_SECONDS = 60.0  # of work, before what is done of a shard is saved
_LONGEST_CLIPS_A_TAPE = 8  # in a batch, so that the tapes' ragged end is a small part of it
_WAITING_CLIPS_A_TAPE = 4
_FILES_READ_WHOLE = 4  # kept rows that come from more files than this go through their indexes


@dataclasses.dataclass
class _Encoding:
    """A source row on its way through the encoder."""

    number: int
    row: Row
    loaded: Loaded
    waiting: Iterator[Piece]
    # For each piece: its columns, and each channel's samples and outputs.
    pieces: list[tuple[Fields, dict[int, tuple[int, Arrays]]]] = dataclasses.field(
        default_factory=list
    )


class ShardWriter:
    def __init__(
        self, codec: Codec, shard: PendingShard, rows: Sequence[Row], progress: Progress
    ) -> None:
        self._codec = codec
        self._shard = shard
        self._plan = shard.plan
        self._source_rows = dict(zip(shard.numbers, rows, strict=True))
        self._progress = progress
        self._tapes = codec.clips_at_once(len(rows))
        self._done: dict[int, list[StoredRow]] = {}  # by their number in the source

    def fill(self, loaded: Iterator[Loaded]) -> None:
        """Takes the shard's rows to encode from `loaded`."""
        self._take_kept()
        for failure in self._shard.failures.values():
            self._progress.row_done(failure)
        waiting = self._shard.to_encode()
        numbered = zip(waiting, loaded, strict=False)
        saved_at, left = time.monotonic(), len(waiting)
        while left:
            left -= self._encode_batch(numbered)
            if left and time.monotonic() - saved_at >= SAVE_SECONDS:
                self.save_unfinished()
                saved_at = time.monotonic()

    def _take_kept(self) -> None:
        """Codes come from the corpus, and every other field from the source as it is now."""
        kept = list(self._shard.kept())
        files = {file for _, file, _, _ in kept}
        few = len(files) <= _FILES_READ_WHOLE
        whole = {file: file.rows() for file in files if few or not file.is_finished}
        for number, file, positions, levels in kept:
            stored_at = whole[file].__getitem__ if file in whole else index.index_of(file).row
            fields = self._fields_now(self._source_rows[number])
            measured = {} if math.isnan(levels[0]) else dict(zip(LEVELS, levels, strict=True))
            self._done[number] = []
            for stored in map(stored_at, positions):
                own = {name: stored[name] for name in OWN_COLUMNS if name in stored}
                self._done[number].append((fields or stored) | own | measured | {ROW: number})

    def _fields_now(self, row: Row) -> Fields | None:
        """None where the stored ones must serve: a piece has its own, and a sidecar may be gone."""
        if self._shard.request.preparation.uses_fields:
            return None
        with unless_bad_input():
            return self._renamed(self._shard.source.reader.complete(row))
        return None

    def _renamed(self, fields: Fields) -> Fields:
        return {self._plan.renamed.get(name, name): value for name, value in fields.items()}

    def _encode_batch(self, numbered: Iterator[tuple[int, Loaded]]) -> int:
        """Encode the next rows, up to a batch. Returns how many it took."""
        taken: list[_Encoding] = []
        clips: list[tuple[_Encoding, dict[int, tuple[int, Arrays]], int]] = []

        def waves() -> Iterator[Iterable[np.ndarray]]:
            for work, piece in self._longest_first(self._batch(numbered, taken)):
                work.pieces.append((piece.columns, {}))
                for channel, blocks in enumerate(piece.channels):
                    clips.append((work, work.pieces[-1][1], channel))
                    yield blocks

        names = ["codes", "latents"] if self._plan.latents == "continuous" else ["codes"]
        for clip, samples, outputs in self._codec.encode_clips(
            waves(),
            len(self._source_rows),
            self._plan.num_codebooks,
            self._progress,
            lambda clip, error: self._failed(clips[clip][0], error),
            names,
        ):
            _, by_channel, channel = clips[clip]
            by_channel[channel] = samples, outputs
        for work in taken:
            if not work.loaded.fault:
                self._add(work)
        return len(taken)

    def _batch(
        self, numbered: Iterator[tuple[int, Loaded]], taken: list[_Encoding]
    ) -> Iterator[_Encoding]:
        """The readable rows, until they make a batch."""
        seconds = longest = 0.0
        for number, loaded in numbered:
            work = _Encoding(number, self._source_rows[number], loaded, iter(loaded.pieces))
            loaded.pieces = ()  # so that the audio is freed as it is encoded
            taken.append(work)
            if loaded.fault:
                self._progress.row_done(self._shard.fail(number, work.row, loaded.fault))
                continue
            self._progress.row_done(None)
            yield work
            seconds += loaded.seconds
            longest = max(longest, loaded.seconds)
            ragged_end = (self._tapes - 1) * longest
            if seconds >= self._tapes * BATCH_SECONDS + _LONGEST_CLIPS_A_TAPE * ragged_end:
                return

    def _longest_first(self, rows: Iterator[_Encoding]) -> Iterator[tuple[_Encoding, Piece]]:
        """Always the longest of those waiting, so that the shortest even out the tapes' ends.

        Rows of many pieces take turns, so that several are being read at once.
        """
        waiting: list[tuple[int, float, int, _Encoding, Piece]] = []

        def offer(work: _Encoding, turn: int) -> None:
            try:
                if piece := next(work.waiting, None):
                    heapq.heappush(waiting, (turn, -piece.seconds, work.number, work, piece))
            except CodeclabError as error:
                self._failed(work, error)

        for work in itertools.chain(rows, [None]):
            if work:
                offer(work, 0)
            while len(waiting) > (_WAITING_CLIPS_A_TAPE * (self._tapes - 1) if work else 0):
                turn, _, _, first, piece = heapq.heappop(waiting)
                yield first, piece
                offer(first, turn + 1)

    def _failed(self, work: _Encoding, error: CodeclabError) -> None:
        """A long row can fail after its start has been encoded."""
        if isinstance(error, ENDS_THE_RUN):
            raise error
        if not work.loaded.fault:
            work.loaded.fault = str(error)
            self._progress.failed_late(self._shard.fail(work.number, work.row, error))

    def _add(self, work: _Encoding) -> None:
        fields = self._renamed(work.loaded.fields or work.row.fields)
        self._shard.record(work.number, work.loaded, len(work.pieces))
        self._done[work.number] = []
        for changed, by_channel in work.pieces:
            if self._shard.request.preparation.transform:
                changed = self._checked(changed, work)
            samples, outputs = by_channel[0]
            row: StoredRow = (
                fields | changed | {CODE_COLUMNS[n]: o["codes"] for n, (_, o) in by_channel.items()}
            )
            row |= {FRAMES: len(outputs["codes"]), SAMPLES: samples, ROW: work.number}
            if self._plan.latents:
                row[LATENT_PATH] = latents.path_for(self._shard.number, work.number, row)
                values = outputs.get("latents")
                values = self._codec.dequantize(outputs["codes"]) if values is None else values
                latents.write(latents.file_of(self._shard.folder, row), values)
            self._done[work.number].append(row)

    def _checked(self, changed: Fields, work: _Encoding) -> Fields:
        """The first rows have settled which columns a transform gives, and their types."""
        schema, values = self._plan.schema, {name: plain(v) for name, v in changed.items()}
        for name, value in values.items():
            if value is not None and not (
                name in schema.names and columns.fits(value, schema.field(name))
            ):
                raise TransformError(
                    f"{self._shard.source.where(work.row)}: the transform gave {name} = "
                    f"{brief(value)}, unlike for the first rows; give every row the same columns, "
                    "each with one type of value"
                )
        return values

    def _serialize(self) -> tuple[bytes, Footer]:
        shard, numbers = self._shard, sorted(self._done)
        rows = [row for number in numbers for row in self._done[number]]
        failures = [shard.failures[number] for number in sorted(shard.failures)]
        return shards.serialize(self._plan, shard.number, rows, shard.records(numbers), failures)

    def save_unfinished(self) -> Footer:
        home, number = self._shard.home, self._shard.number
        data, footer = self._serialize()
        shards.stamps_file(home, number, layout.UNFINISHED).write(self._shard.stamps())
        layout.shard_file(home, number, layout.UNFINISHED).write(data)
        return footer

    def store(self) -> Footer:
        data, footer = self._serialize()
        shards.store(self._shard.home, data, footer, self._shard.stamps(), self._shard.finished)
        shards.remove_unfinished(self._shard.home, self._shard.number)
        return footer
