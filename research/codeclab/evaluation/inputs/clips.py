"""The clips to evaluate on: which rows of a source, and their audio at each rate."""

import math
import numbers
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from codeclab.corpus.reading.paths import without_secrets
from codeclab.errors import CodeclabError, CodeclabWarning, unless_bad_input
from codeclab.evaluation.metrics.base import Label
from codeclab.evaluation.metrics.prechecks import ClipOutline
from codeclab.formats.audio.reading import Segment
from codeclab.sources import times
from codeclab.sources.base import Source
from codeclab.sources.checks import checked_rows
from codeclab.sources.rows import Row

_BATCH_SECONDS = 60
_MEASURING_RATE = 16000  # for audio whose header states no length
T = TypeVar("T")


class LoadedClip(NamedTuple):
    position: int  # of its row in the source, from 0
    name: str
    text: str | None
    speaker: str | None
    waves: dict[int, np.ndarray]  # by sample rate
    labels: Sequence[Label] = ()


class Excerpt(NamedTuple):
    """Which part of which recording a clip is."""

    recording: str | None  # the recording's path or label; of a URL, no login or query
    segment: Segment
    channels: tuple[int, ...] | None  # None for the mix of all
    # These two are set by a corpus that cut, trimmed or levelled a row of its own source.
    piece_offset: float | None  # seconds from the start of that row
    gain_db: float | None


def spread(count: int, wanted: int) -> list[int]:
    """At most `wanted` indices below `count`, at even steps from 0."""
    wanted = min(wanted, count)
    return [i * count // wanted for i in range(wanted)]


class Selection:
    """All of a source's rows, or `limit` of them at even steps.

    Raises:
        CodeclabError: If none of the rows can be opened.
    """

    def __init__(self, source: Source, limit: int | None) -> None:
        self.source = source
        count = sum(1 for _ in checked_rows(source))
        self.positions = spread(count, limit or count)
        next(self._each(lambda _, row: source.reader.seconds(row), on_failure=lambda _: None))

    def rows(self, positions: Iterable[int] | None = None) -> Iterator[Row]:
        """The selected rows, or the source's rows at the rising `positions`."""
        positions = self.positions if positions is None else positions
        return self.source.select([range(i, i + 1) for i in positions])

    def _each(
        self, read: Callable[[int, Row], T], on_failure: Callable[[str], None]
    ) -> Iterator[T]:
        """Yield `read(position, row)` for each row. Raise only if it fails for every row."""
        failures: list[str] = []
        for position, row in zip(self.positions, self.rows(), strict=True):
            with unless_bad_input() as caught:
                yield read(position, row)
                continue
            where, cause = self.source.where(row), str(caught.error)
            failures.append(cause if cause.startswith(where) else f"{where}: {cause}")
            if len(failures) == len(self.positions):
                others = f" (none of the {len(failures):,} clips can be read)"
                raise CodeclabError(failures[0] + others * (len(failures) > 1))
            on_failure(failures[-1])

    def batches(
        self, rates: Collection[int], on_failure: Callable[[str], None]
    ) -> Iterator[list[LoadedClip]]:
        """The clips that can be read, about a minute of audio at a time."""
        batch: list[LoadedClip] = []
        seconds = 0.0
        for clip in self._each(lambda position, row: self.read(position, row, rates), on_failure):
            batch.append(clip)
            seconds += len(clip.waves[max(rates)]) / max(rates)
            if seconds >= _BATCH_SECONDS:
                yield batch
                batch, seconds = [], 0.0
        if batch:
            yield batch

    def read(self, position: int, row: Row, rates: Collection[int]) -> LoadedClip:
        """Each rate is read from the file, so that a model gets what `encode` would give it."""
        waves: dict[int, np.ndarray] = {}
        for rate in rates:
            with warnings.catch_warnings():
                if waves:  # the first reading has given the warnings
                    warnings.simplefilter("ignore", CodeclabWarning)
                waves[rate] = np.concatenate(list(self.source.reader.read(row, rate)))
        row = self.completed(row)
        text, speaker = self.text(row, "text"), self.text(row, "speaker")
        return LoadedClip(position, self.name(row), text, speaker, waves)

    # The next three look at clips before the scoring, which reports their errors and warnings.

    def peek(self, positions: Sequence[int], rate: int) -> Iterator[tuple[int, np.ndarray]]:
        """The position and samples of each readable clip at the rising `positions`."""
        for position, row in zip(positions, self.rows(positions), strict=True):
            with unless_bad_input() as caught, _without_warnings():
                wave = np.concatenate(list(self.source.reader.read(row, rate)))
            if not caught.error:
                yield position, wave

    def seconds(self, row: Row) -> float:
        with _without_warnings():
            return self.source.reader.measure(row, _MEASURING_RATE)

    def outlines(self) -> Iterator[ClipOutline]:
        def outline(_position: int, row: Row) -> ClipOutline:
            full = self.completed(row)
            return ClipOutline(
                self.seconds(row), self.text(full, "text"), self.text(full, "speaker")
            )

        return self._each(outline, on_failure=lambda _: None)

    def completed(self, row: Row) -> Row:
        """The row with the fields that a scan leaves out, such as a sidecar's transcript."""
        return row._replace(fields=self.source.reader.complete(row))

    def text(self, row: Row, role: str) -> str | None:
        """The row's cell for a role such as "id" or "speaker", or None if it is blank."""
        value = self.source.value(row, role)
        return None if times.is_blank(value) else str(value)

    def excerpt(self, row: Row) -> Excerpt:
        path = row.audio.name if row.audio else None
        is_named = isinstance(path, str | os.PathLike) and path
        channels = self.source.reader.channels(row)
        return Excerpt(
            recording=without_secrets(str(path)) if is_named else None,
            segment=self.source.reader.segment(row),
            channels=tuple(channels) if channels else None,
            piece_offset=_number(row.fields.get("piece_offset")),
            gain_db=_number(row.fields.get("gain_db")),
        )

    def row_id(self, row: Row) -> str:
        """Empty if the row has none."""
        return without_secrets(self.text(row, "id") or "")

    def name(self, row: Row) -> str:
        """The row's id, or else its recording, start and channels, or else its line.

        Reports and saved audio get shared, so a URL's login and query are left out.
        """
        if row_id := self.row_id(row):
            return row_id
        recording, (offset, _), channels, *_ = self.excerpt(row)
        if recording is None:
            return without_secrets(self.source.where(row))
        start = f" from {offset:g} s" if offset else ""
        channel = f" channel {'+'.join(map(str, channels))}" if channels else ""
        return f"{recording}{start}{channel}"


def _number(cell: object) -> float | None:
    return float(cell) if isinstance(cell, numbers.Real) and math.isfinite(cell) else None


def _without_warnings() -> warnings.catch_warnings:
    return warnings.catch_warnings(action="ignore", category=CodeclabWarning)
