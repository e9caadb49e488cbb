"""Whatever a user gives as speech, opened as a `Source`."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import is_audio_name
from codeclab.modules import if_imported
from codeclab.sources import detect
from codeclab.sources.base import Row, Source, SourceOptions
from codeclab.sources.memory import MemorySource, Rows, copied, undecoded, with_files_left_alone
from codeclab.storage.files import PathLike
from codeclab.storage.locations import Location


@runtime_checkable
class HasSource(Protocol):
    """What knows the way to its own audio, as a corpus or a view of one does."""

    def as_source(self, options: SourceOptions) -> Source: ...


Speech = PathLike | Sequence[PathLike] | Rows | Iterable[Mapping[str, Any]] | HasSource | Source
OptionValue = str | int | Sequence[str] | None


def source_options(given: Mapping[str, OptionValue]) -> SourceOptions:
    """A public function's extra keyword arguments, as options."""
    known = [field.name for field in dataclasses.fields(SourceOptions)]
    if unknown := sorted(given.keys() - set(known)):
        raise CodeclabError(f"{unknown[0]}: is not an argument; a source takes {', '.join(known)}")
    plain = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    return SourceOptions(**plain)  # type: ignore[arg-type]


def open_source(speech: Speech, options: SourceOptions) -> Source:
    """A folder, manifest or shards; audio files; rows in memory; or a view of a corpus.

    A stream is read to its end, and its rows are kept in memory.
    """
    if isinstance(speech, Source):
        return speech
    if isinstance(speech, HasSource):
        return speech.as_source(options)
    if is_stream(speech):
        return MemorySource(list(stream_rows(speech, options)), options)
    paths: Any = [speech] if isinstance(speech, str | os.PathLike) else speech
    if not (isinstance(paths, list | tuple) and all(map(_is_path, paths))):
        return MemorySource(_as_rows(speech), options)
    if len(paths) != 1 or (is_audio_name(str(paths[0])) and not Location.of(paths[0]).is_dir()):
        return _AudioFiles(paths, options)
    Location.of(paths[0]).fs.invalidate_cache()  # an earlier call's listing would hide changes
    return detect.open_source(paths[0], options)


class _AudioFiles(MemorySource):
    """Audio files named one by one."""

    def __init__(self, paths: Sequence[PathLike], options: SourceOptions) -> None:
        if not paths:
            raise CodeclabError("source: the list is empty; give at least one audio file")
        if folder := next((path for path in paths if Location.of(path).is_dir()), None):
            raise CodeclabError(f"{folder}: is a folder; give one folder, or else audio files")
        super().__init__([{"audio": path} for path in paths], options)
        self.name = f"{paths[0]}{f' and {len(paths) - 1:,} more' if len(paths) > 1 else ''}"

    @property
    def where(self) -> Callable[[Row], str]:
        return _path_of


def _path_of(row: Row) -> str:
    return str(row.fields["audio"])


def is_stream(speech: object) -> bool:
    """Whether the rows come only one after another, as a generator's or a streaming data set's."""
    # Those of torch and `datasets` have a `__getitem__` that gives no rows.
    if any(kind.__name__ == "IterableDataset" for kind in type(speech).__mro__):
        return True
    return isinstance(speech, Iterable) and not isinstance(speech, Rows | HasSource)


def stream_rows(speech: Any, options: SourceOptions) -> Iterator[Mapping[str, Any]]:
    """A stream's rows, with audio files left undecoded. A path becomes `{"audio": path}`."""
    rows, with_tracks = undecoded(speech)
    copies = (copied({"audio": row} if _is_path(row) else with_tracks(row)) for row in rows)
    return with_files_left_alone(copies, options)


def _as_rows(rows: Any) -> Rows:
    pandas = if_imported("pandas")  # imported already, if this is a frame
    if pandas and isinstance(rows, pandas.Series):
        rows = rows.to_frame("audio")
    if pandas and isinstance(rows, pandas.DataFrame):
        if named := [name for name in rows.index.names if name and name not in rows.columns]:
            rows = rows.reset_index(named)
        return rows.astype(object).where(rows.notna(), None).to_dict("records")
    if isinstance(rows, Mapping):
        raise CodeclabError(
            f"source: is a dict with the keys {brief(list(rows))}; give a list of rows, or one "
            "split of a data set"
        )
    if not isinstance(rows, Rows):
        raise CodeclabError(f"source: is {brief(rows)}; give a path, or an iterable of dicts")
    return rows


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)
