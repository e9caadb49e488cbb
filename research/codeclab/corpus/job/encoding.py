"""Decoded rows through the encoder, a batch at a time.

A batch's bounds depend on its rows alone. So a shard comes out bit for bit the same on any host
with like devices, and can be taken up again after any batch.
"""

import dataclasses
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.corpus.inputs.decode_row import ENDS_THE_RUN, DecodedRow
from codeclab.corpus.job.progress import Reporter
from codeclab.corpus.job.stored_pieces import StoredPiece, with_same_samples
from codeclab.corpus.preparation.pieces import Piece
from codeclab.errors import CodeclabError
from codeclab.tokenizer.codec import Arrays, Codec

BATCH_SECONDS = 600.0  # of audio for each tape, which is a row of the devices' batch
_LONGEST_CLIPS_A_TAPE = 8  # in a batch, so that the tapes' ragged end is a small part of it
_WAITING_CLIPS_A_TAPE = 4


class RowToEncode(NamedTuple):
    number: int
    decoded: DecodedRow
    stored: Sequence[StoredPiece] | None = None  # a piece with the same samples keeps their codes


class EncodedPiece(NamedTuple):
    piece: Piece  # without its samples
    outputs: dict[int, Arrays]  # by channel
    kept: StoredPiece | None = None  # in place of `outputs`


@dataclasses.dataclass
class EncodedRow:
    """A source row on its way through the encoder. Only `BatchEncoder` changes it."""

    number: int
    decoded: DecodedRow  # without its pieces, so that their audio is freed as it is encoded
    stored: Sequence[StoredPiece] | None
    waiting: Iterator[Piece]
    fault: str | None
    pieces: list[EncodedPiece] = dataclasses.field(default_factory=list)

    @property
    def is_all_kept(self) -> bool:
        """Whether it has just as many pieces as are stored, and each has kept its codes."""
        if self.stored is None or len(self.stored) != len(self.pieces):
            return False
        return all(piece.kept for piece in self.pieces)


class _EachChannel(NamedTuple):
    """The model reports each channel of a row, and the bar counts the row's audio once."""

    reporter: Reporter
    channels: int

    def update(self, seconds: float) -> None:
        self.reporter.update(seconds / self.channels)


@dataclasses.dataclass(frozen=True)
class BatchEncoder:
    codec: Codec
    clips: int  # about how many there are in all, which fixes the devices' batch
    num_codebooks: int
    rate: int
    channels: int
    outputs: Sequence[str]
    reporter: Reporter
    on_fault: Callable[[int, str | CodeclabError], None]  # hears of a row as soon as it fails

    def next_batch(self, rows: Iterator[RowToEncode]) -> list[EncodedRow]:
        """Encode the next rows, up to a batch. Nothing once they have run out."""
        taken: list[EncodedRow] = []
        clips: list[tuple[EncodedRow, dict[int, Arrays], int]] = []
        tapes = self.codec.clips_at_once(self.clips)

        def waves() -> Iterator[Iterable[np.ndarray]]:
            for row, piece in self._longest_first(self._batch(rows, taken, tapes), tapes):
                row.pieces.append(EncodedPiece(piece._replace(channels=[]), {}))
                for channel, blocks in enumerate(piece.channels):
                    clips.append((row, row.pieces[-1].outputs, channel))
                    yield blocks

        def failed(clip: int, error: CodeclabError) -> None:
            self._fail(clips[clip][0], error)

        # The model is left alone, and compiles nothing, if no piece needs it.
        rest = waves()
        if (first := next(rest, None)) is not None:
            progress = _EachChannel(self.reporter, self.channels)
            all_waves, first = itertools.chain([first], rest), None
            for clip, _, outputs in self.codec.encode_clips(
                all_waves, self.clips, self.num_codebooks, progress, failed, self.outputs
            ):
                _, by_channel, channel = clips[clip]
                by_channel[channel] = outputs
        self.reporter.skipped(sum(map(self._seconds_not_encoded, taken)))
        return taken

    def _batch(
        self, rows: Iterator[RowToEncode], taken: list[EncodedRow], tapes: int
    ) -> Iterator[EncodedRow]:
        """The readable rows, until they make a batch."""
        seconds = longest = 0.0
        for number, decoded, stored in rows:
            fault, waiting = decoded.seen.fault, iter(decoded.pieces)
            taken.append(
                row := EncodedRow(number, decoded._replace(pieces=()), stored, waiting, fault)
            )
            self.reporter.opened(decoded.seconds)
            if fault:
                self.on_fault(number, fault)
                continue
            yield row
            if not seconds and row.is_all_kept:
                continue  # saved work, which an unbroken run would have had in earlier batches
            seconds += decoded.seconds
            longest = max(longest, decoded.seconds)
            if seconds >= tapes * BATCH_SECONDS + _LONGEST_CLIPS_A_TAPE * (tapes - 1) * longest:
                return

    def _longest_first(
        self, rows: Iterator[EncodedRow], tapes: int
    ) -> Iterator[tuple[EncodedRow, Piece]]:
        """Always the longest of those waiting, so that the shortest even out the tapes' ends.

        Rows of many pieces take turns, so that several are being read at once.
        """
        waiting: list[tuple[int, float, int, EncodedRow, Piece]] = []

        def offer(row: EncodedRow, turn: int) -> None:
            if piece := self._next_to_encode(row):
                heapq.heappush(waiting, (turn, -piece.seconds, row.number, row, piece))

        for row in itertools.chain(rows, [None]):
            if row:
                offer(row, 0)
            while len(waiting) > (_WAITING_CLIPS_A_TAPE * (tapes - 1) if row else 0):
                turn, _, _, first, piece = heapq.heappop(waiting)
                yield first, piece
                offer(first, turn + 1)

    def _next_to_encode(self, row: EncodedRow) -> Piece | None:
        """The row's next piece that has no stored codes."""
        try:
            for piece in row.waiting:
                if (kept := with_same_samples(row.stored, piece) if row.stored else None) is None:
                    return piece
                row.pieces.append(EncodedPiece(piece._replace(channels=[]), {}, kept))
        except CodeclabError as error:
            self._fail(row, error)
        return None

    def _fail(self, row: EncodedRow, error: CodeclabError) -> None:
        """A long row can fail after its start has been encoded."""
        if isinstance(error, ENDS_THE_RUN):
            raise error
        if not row.fault:
            row.fault = str(error)
            self.on_fault(row.number, error)

    def _seconds_not_encoded(self, row: EncodedRow) -> float:
        """What trimming, a transform or kept codes have spared the model."""
        samples = sum(piece.meter.samples for piece, _, kept in row.pieces if not kept)
        return row.decoded.seconds - samples / self.rate
