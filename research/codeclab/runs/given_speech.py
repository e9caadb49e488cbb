"""Speech that is given in memory, for a config field that would hold its path."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from codeclab.errors import CodeclabError
from codeclab.modules import if_imported

if TYPE_CHECKING:
    from codeclab.sources.base import Row, Source, SourceOptions

_SAMPLE_BYTES = 1 << 16


class GivenSpeech:
    """Rows in memory. Whatever takes a source takes this too, and a stream is read only once."""

    def __init__(self, speech: Any) -> None:
        from codeclab.sources import api  # here, since it imports pyarrow

        self._source = api.open_source(speech, api.source_options({}))
        self._speech = self._source if api.is_stream(speech) else speech

    def __repr__(self) -> str:
        return f"<speech: {self._source.name}>"

    def as_source(self, options: "SourceOptions") -> "Source":
        from codeclab.sources import api

        return api.open_source(self._speech, options)

    def contents(self) -> Iterator[object]:
        """What tells each row from any other: its fields and its audio, but not its folder."""
        for row in self._source.scan():
            column = self._source.options.column("audio", row.fields)
            fields = {name: value for name, value in row.fields.items() if name != column}
            yield fields, row.stamp, self._file_of(row)

    def fingerprint(self) -> str:
        """What earlier releases stored. It leaves out the fields, and the files' content."""
        from codeclab.data.fingerprint import fingerprint

        return fingerprint(self._source)

    def files(self) -> list[str]:
        """The audio file of the first row that names one."""
        rows = (row for row in self._source.scan() if row.audio and row.audio.home)
        for row in rows:
            with contextlib.suppress(CodeclabError):
                return [row.audio.home.file(row.audio.name).place.shown]  # type: ignore[union-attr]
        return []

    @staticmethod
    def _file_of(row: "Row") -> object:
        """A file's name, size and middle. To hash all audio would take as long as an epoch."""
        if row.audio is None or row.audio.home is None:
            return None
        name = os.path.basename(row.audio.name)
        with contextlib.suppress(CodeclabError):  # reading the row will say what is wrong
            if not row.audio.home.is_local(row.audio.name):
                return row.audio.name, row.audio.track
            file = row.audio.home.file(row.audio.name)
            size = file.info().size or 0
            start = max(size - _SAMPLE_BYTES, 0) // 2
            return name, row.audio.track, size, file.place.read(start, start + _SAMPLE_BYTES)
        return name


def is_corpus(value: object) -> bool:
    """Or a view of one. Without importing the class, which is slow."""
    module = if_imported("codeclab.corpus.reading.corpus")
    return module is not None and isinstance(value, module.Corpus)


def as_speech(value: Any) -> object | None:
    """A corpus as it is, and rows wrapped. None for a path, a list of paths or any plain value."""
    if isinstance(value, GivenSpeech) or is_corpus(value):
        return value
    if isinstance(value, list | tuple):
        is_rows = bool(value) and isinstance(value[0], Mapping)
    else:
        is_plain = isinstance(value, str | range) or hasattr(value, "tolist")
        is_rows = not is_plain and (isinstance(value, Iterable) or hasattr(value, "__getitem__"))
    return GivenSpeech(value) if is_rows else None
