"""One pass over a source that fixes a corpus's shards and columns before any audio is read."""

import array
import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from codeclab.corpus.format import shards
from codeclab.corpus.format.column_types import ColumnSurvey, json_field
from codeclab.corpus.inputs.decode_row import row_hash
from codeclab.corpus.inputs.prefetch import batches
from codeclab.corpus.inputs.row_spool import RowSpool
from codeclab.display import bars
from codeclab.errors import CodeclabError
from codeclab.sources.base import Row, Source
from codeclab.sources.checks import checked_rows
from codeclab.sources.preview import describe

_BATCH = 1024
_ROWS_SHOWN = 3


class Listing:
    """What a pass over the source found. It holds 8 bytes for each row in memory.

    Attributes:
        source: For a stream, its latest rows.
        faults: How many rows are bad on their face.
        started: When the pass began, as `time.time` gives it.
    """

    def __init__(self, source: Source, show_progress: bool = False) -> None:
        """Raises if no row can be used, or if the rows look misread."""
        self.started = time.time()
        self.faults = 0
        self._hashes = array.array("Q")
        self._digests: dict[int, list[str]] = {}  # by the rows in a shard
        self._survey = ColumnSurvey(source.name)
        self._spool = None if source.is_in_memory else RowSpool()
        self.add(source, checked_rows(source), show_progress)

    def add(self, source: Source, rows: Iterator[Row], show_progress: bool = False) -> None:
        """A stream is listed a window at a time."""
        self.source = source
        with bars.Bar(show_progress, desc="listing", unit=" rows") as bar:
            # Rows in memory may each hold minutes of audio, which the listing does not keep.
            for batch in batches(rows if self._spool else map(_without_samples, rows), _BATCH):
                self._survey.add([row.fields for row in batch])
                self._hashes.extend(map(row_hash, batch))
                self.faults += sum(1 for row in batch if row.fault)
                if self._spool:
                    self._spool.add(batch)
                bar.update(len(batch))
        self._typed = source.arrow_types()

    def __len__(self) -> int:
        return len(self._hashes)

    @property
    def fields(self) -> list[pa.Field]:
        unseen = self.source.json_columns
        surveyed = self._survey.fields(self._typed)
        return [json_field(field.name) if field.name in unseen else field for field in surveyed]

    def hashes(self, numbers: range) -> np.ndarray:
        return np.array(self._hashes[numbers.start : numbers.stop], "<u8")

    def digests(self, shard_rows: int) -> list[str]:
        """Of each shard's rows. A stream asks after every window, so the full shards' are kept."""
        known = self._digests.setdefault(shard_rows, [])
        starts = range(len(known) * shard_rows, len(self), shard_rows)
        new = [shards.digest(self.hashes(range(at, at + shard_rows)).tobytes()) for at in starts]
        found = known + new
        known += new[: len(self) // shard_rows - len(known)]
        return found

    def first_rows(self) -> list[str]:
        """A line for each: its audio, span, channel and text, as they were understood."""
        first = self._spool.rows(range(_ROWS_SHOWN)) if self._spool else self.source.scan()
        return [describe(self.source, row) for row in itertools.islice(first, _ROWS_SHOWN)]

    def rows(self, spans: Sequence[range]) -> Iterator[Sequence[Row]]:
        """The rows of each of the rising `spans`, as they were listed."""
        for span in spans:
            if self._spool:
                yield self._spool.rows(span)
                continue
            found = list(self.source.select([span]))
            if list(map(row_hash, found)) != self.hashes(span).tolist():
                raise CodeclabError(
                    f"{self.source.name}: changed while it was being read; restore it and run again"
                )
            yield found


def _without_samples(row: Row) -> Row:
    return row._replace(audio=None) if row.audio and row.audio.held is not None else row
