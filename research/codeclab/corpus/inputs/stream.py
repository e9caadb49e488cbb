"""A source that can be read only once, such as a generator, listed a window of rows at a time."""

from collections.abc import Iterable, Iterator, Mapping

from codeclab.corpus.format.plan import shard_rows_for
from codeclab.corpus.inputs.listing import Listing
from codeclab.sources.base import SourceOptions
from codeclab.sources.memory import MemorySource

WINDOW_BYTES = 128 << 20  # of audio. A few windows are in memory at a time


class RowStream:
    """Its `listing` begins with the first window's rows, which are checked as a source's are.

    A window ends with its shard, or when its rows hold `WINDOW_BYTES`.

    Attributes:
        window: The numbers of the latest rows, which `listing.source` gives.
    """

    def __init__(
        self, rows: Iterable[Mapping[str, object]], options: SourceOptions, shard_rows: int | None
    ) -> None:
        self.shard_rows = shard_rows or shard_rows_for(0)
        self._windows = _windows(rows, self.shard_rows)
        self._options = options
        self.listing = Listing(MemorySource(next(self._windows, []), options))
        self.window = range(len(self.listing))

    def advance(self) -> bool:
        """List the next window. False at the stream's end."""
        if (rows := next(self._windows, None)) is None:
            return False
        self.window = range(self.window.stop, self.window.stop + len(rows))
        source = MemorySource(rows, self._options, self.window.start)
        self.listing.add(source, source.scan())
        return True


def _windows(
    rows: Iterable[Mapping[str, object]], shard_rows: int
) -> Iterator[list[Mapping[str, object]]]:
    window, size = [], 0
    for count, row in enumerate(rows, 1):
        window.append(row)
        size += sum(map(_bytes_of, row.values())) if isinstance(row, Mapping) else 0
        if count % shard_rows == 0 or size >= WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window


def _bytes_of(cell: object) -> int:
    """About what a cell's audio takes: a file's bytes, an array or a list, perhaps in a dict."""
    parts = cell.values() if isinstance(cell, Mapping) else [cell]
    sizes = (
        32 * len(part)
        if isinstance(part, list)  # a pointer and a float object for each sample
        else len(part)
        if isinstance(part, bytes | bytearray)
        else getattr(part, "nbytes", 0)
        for part in parts
    )
    return sum(sizes)
