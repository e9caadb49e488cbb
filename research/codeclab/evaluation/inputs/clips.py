"""The clips to evaluate on: which rows of a source, and their audio at each rate."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from codeclab.errors import CodeclabError, CodeclabWarning, unless_bad_input
from codeclab.evaluation.metrics.base import Label
from codeclab.formats.audio.reading import Segment
from codeclab.sources import times
from codeclab.sources.base import Row, Source
from codeclab.sources.checks import checked_rows

_BATCH_SECONDS = 60
T = TypeVar("T")


class Recording(NamedTuple):
    """A clip that has been read."""

    position: int  # of its row in the source
    name: str
    text: str | None
    speaker: str | None
    waves: dict[int, np.ndarray]  # by sample rate
    labels: Sequence[Label] = ()


class Part(NamedTuple):
    """Where a clip lies in its recording."""

    segment: Segment
    channels: tuple[int, ...] | None


def spread(count: int, wanted: int) -> list[int]:
    """At most `wanted` indices below `count`, at even steps from 0."""
    wanted = min(wanted, count)
    return [i * count // wanted for i in range(wanted)]


class Selection:
    """All of a source's rows, or `limit` of them at even steps. One at least is readable."""

    def __init__(self, source: Source, limit: int | None) -> None:
        self.source = source
        rows = sum(1 for _ in checked_rows(source))
        self.positions = spread(rows, limit or rows)
        next(self._each(lambda _, row: source.reader.seconds(row), on_failure=lambda _: None))

    def rows(self, positions: Iterable[int] | None = None) -> Iterator[Row]:
        """The selected rows, or the source's rows at rising `positions`."""
        positions = self.positions if positions is None else positions
        return self.source.select([range(i, i + 1) for i in positions])

    def _each(
        self, read: Callable[[int, Row], T], on_failure: Callable[[str], None]
    ) -> Iterator[T]:
        """What `read` gives for each row. It is an error only if `read` fails on every row."""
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
    ) -> Iterator[list[Recording]]:
        """The clips that can be read, about a minute of audio at a time."""
        batch: list[Recording] = []
        seconds = 0.0
        for clip in self._each(lambda position, row: self.read(position, row, rates), on_failure):
            batch.append(clip)
            seconds += len(clip.waves[max(rates)]) / max(rates)
            if seconds >= _BATCH_SECONDS:
                yield batch
                batch, seconds = [], 0.0
        if batch:
            yield batch

    def read(self, position: int, row: Row, rates: Collection[int]) -> Recording:
        """Each rate comes straight from the file, so a model gets what `encode` would give it."""
        waves: dict[int, np.ndarray] = {}
        for rate in rates:
            with warnings.catch_warnings():
                if waves:  # the first reading has given the warnings
                    warnings.simplefilter("ignore", CodeclabWarning)
                waves[rate] = np.concatenate(list(self.source.reader.read(row, rate)))
        row = row._replace(fields=self.source.reader.complete(row))
        text, speaker = self.text(row, "text"), self.text(row, "speaker")
        return Recording(position, self.name(row), text, speaker, waves)

    def text(self, row: Row, role: str) -> str | None:
        value = self.source.value(row, role)
        return None if times.is_blank(value) else str(value)

    def path(self, row: Row) -> str | None:
        """Of the row's recording, as the source gives it."""
        audio = self.source.value(row, "audio")
        return audio if isinstance(audio, str) else None

    def part(self, row: Row) -> Part:
        channels = times.to_channels(self.source.value(row, "channel"))
        return Part(self.source.reader.segment(row), tuple(channels) if channels else None)

    def name(self, row: Row) -> str:
        """The row's id, or else its path and part, or else its place in the source."""
        if self.text(row, "id") or not self.path(row):
            return self.text(row, "id") or self.source.where(row)
        (offset, _), channels = self.part(row)
        start = f" from {offset:g} s" if offset else ""
        channel = f" channel {'+'.join(map(str, channels))}" if channels else ""
        return f"{self.path(row)}{start}{channel}"
