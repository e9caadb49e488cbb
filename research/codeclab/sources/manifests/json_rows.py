"""Manifests in JSON: lines, one array, or one object keyed by id. The content tells which."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources import text
from codeclab.sources.base import SourceOptions
from codeclab.sources.manifests.base import Manifest
from codeclab.sources.memory import with_cell
from codeclab.sources.rows import Row
from codeclab.storage.locations import Location


class JsonManifest(Manifest):
    rows_to_survey = 100_000

    def __init__(self, location: Location, options: SourceOptions) -> None:
        super().__init__(location, options)
        start, _ = text.first_lines(location, options.encoding)
        self._is_whole = start.startswith("[") or self._starts_one_object(start)
        self.unit = "item" if self._is_whole else "line"

    def _starts_one_object(self, line: str) -> bool:
        with unless_bad_input():
            first = text.parse_json(line)
            return _is_keyed(first) and not self.options.column("audio", first)
        return line.endswith(("{", "[")) or len(line) >= text.LONGEST_ROW - 1

    def rows(self) -> Iterator[Row]:
        return self._items() if self._is_whole else self._lines()

    def scan(self) -> Iterator[Row]:
        for row in super().scan():
            column = self.options.column("audio", row.fields)
            cell = row.fields[column] if column else None
            if column and (type(cell) is list or (type(cell) is dict and cell.get("array"))):
                row = with_cell(self, row, column, cell)
            yield row

    def _lines(self) -> Iterator[Row]:
        for number, line in enumerate(self.lines(), 1):
            if line := line.strip():
                try:
                    yield self._row(number, text.parse_json(line))
                except CodeclabError as error:
                    yield Row(self.name, number, {}, stamp=line, fault=str(error))

    def _items(self) -> Iterator[Row]:
        # Parsed whole: streaming parsers refuse the NaN that Python and pandas write.
        whole = "".join(text.pieces(self.location, self.options.encoding))
        items = text.parse_json(whole, self.name)
        if _is_keyed(items):
            items = [{"id": key} | item for key, item in items.items()]
            for item in items:  # SpeechBrain, whose layout this is, calls the text so
                if isinstance(item.get("words"), str) and not self.options.column("text", item):
                    item["text"] = item.pop("words")
        if not isinstance(items, list):
            raise CodeclabError(
                f"{self.name}: holds one JSON object whose values are not all rows; for nested "
                f"rows, such as the segments of each recording, {text.RECIPES}"
            )
        return (self._row(number, item) for number, item in enumerate(items, 1))

    def _row(self, line: int, value: object) -> Row:
        if isinstance(value, dict):
            return Row(self.name, line, value)
        fault = f"holds a JSON {type(value).__name__}; make it an object with an audio field"
        return Row(self.name, line, {}, stamp=value, fault=fault)


class MoshiManifest(JsonManifest):
    """moshi-finetune's: a `path` and a `duration`, and word times in a JSON file of that name."""

    @staticmethod
    def has_rows_like(manifest: Manifest, fields: Mapping[str, Any]) -> bool:
        if fields.keys() == {"path", "duration"}:
            with unless_bad_input():
                file = manifest.folder.file(_sidecar(fields["path"])).place
                return b'"alignments"' in file.read()
        return False

    def scan(self) -> Iterator[Row]:
        for row in super().scan():
            if row.audio:
                audio = row.audio._replace(sidecar=("alignments", _sidecar(row.audio.name)))
                row = row._replace(fields=row.fields | {"alignments": []}, audio=audio)
            yield row


def _sidecar(path: object) -> str:
    return posixpath.splitext(str(path))[0] + ".json"


def _is_keyed(value: object) -> bool:
    return isinstance(value, dict) and set(map(type, value.values())) == {dict}
