"""Manifests in JSON: lines, one array, or one object keyed by id or by audio file."""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources import text
from codeclab.sources.base import SourceOptions
from codeclab.sources.manifests.base import Manifest
from codeclab.sources.memory import with_cell
from codeclab.sources.rows import Row
from codeclab.storage.locations import AccessRefused, Location

_MOST_SIDECARS_TRIED = 100
_MOST_FOLDERS_LISTED = 1000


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
            is_keyed = _is_keyed(first) or _is_keyed_by_file(first)
            return is_keyed and not self.options.column("audio", first)
        if _starts_with_a_file(line):
            return True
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
                    yield self._row(number, text.parse_row(line))
                except CodeclabError as error:
                    yield Row(self.name, number, {}, stamp=line, fault=str(error))

    def _items(self) -> Iterator[Row]:
        # Parsed whole: streaming parsers refuse the NaN that Python and pandas write.
        whole = "".join(text.pieces(self.location, self.options.encoding))
        items = text.parse_json(whole, self.name)
        if _is_keyed_by_file(items):
            items = [self._of_file(name, item) for name, item in items.items()]
        elif _is_keyed(items):
            items = [{"id": key} | item for key, item in items.items()]
            for item in items:  # this is SpeechBrain's layout, which calls the text `words`
                if isinstance(item.get("words"), str) and not self.options.column("text", item):
                    item["text"] = item.pop("words")
        if not isinstance(items, list):
            raise CodeclabError(
                f"{self.name}: holds one JSON object whose values are not all rows; for nested "
                f"rows, such as the segments of each recording, {text.RECIPES}"
            )
        for number, item in enumerate(items, 1):
            with unless_bad_input() as caught:
                text.check_depth(item)
            if caught.error:
                yield Row(self.name, number, {}, fault=str(caught.error))
            else:
                yield self._row(number, item)

    def _of_file(self, name: str, item: str | dict[str, Any] | None) -> dict[str, Any]:
        """The row for a key that names an audio file. Its value is the text, or other fields."""
        if not isinstance(item, dict):
            return {"audio": name, "text": item}
        return {"id" if self.options.column("audio", item) else "audio": name} | item

    def _row(self, line: int, value: object) -> Row:
        if isinstance(value, dict):
            return Row(self.name, line, value)
        fault = f"holds a JSON {type(value).__name__}; make it an object with an audio field"
        return Row(self.name, line, {}, stamp=value, fault=fault)


class MoshiManifest(JsonManifest):
    """moshi-finetune's rows: a `path` and a `duration`, with alignments in a JSON file beside."""

    json_columns = ("alignments",)

    @staticmethod
    def fits(manifest: Manifest, first: Mapping[str, Any]) -> bool:
        """Whether any row has such a file. `first` is the fields of the first row."""
        has_own = "alignments" in first or manifest.options.column("text", first)
        if has_own or not first.keys() >= {"path", "duration"}:
            return False
        for name in itertools.islice(_sidecars(manifest, first), _MOST_SIDECARS_TRIED):
            with unless_bad_input():
                if b'"alignments"' in manifest.folder.file(name).place.read():
                    return True
        return False

    def scan(self) -> Iterator[Row]:
        for row in super().scan():
            if row.audio:
                audio = row.audio._replace(sidecar=("alignments", _sidecar(row.audio.name)))
                row = row._replace(fields=row.fields | {"alignments": []}, audio=audio)
            yield row


def _sidecar(path: object) -> str:
    return posixpath.splitext(str(path))[0] + ".json"


def _sidecars(manifest: Manifest, first: Mapping[str, Any]) -> Iterator[str]:
    """The rows' JSON files that may exist. Listing each folder costs less than a look per row."""
    yield _sidecar(first["path"])
    listings: dict[str, set[str]] = {}
    for row in manifest.rows():
        folder, name = posixpath.split(sidecar := _sidecar(path := row.fields.get("path")))
        if folder not in listings:
            if len(listings) == _MOST_FOLDERS_LISTED:
                return
            listings[folder] = set()
            with unless_bad_input(), contextlib.suppress(AccessRefused):
                names = manifest.folder.file(path).place.parent.names()
                listings[folder] = {name for name in names if name.endswith(".json")}
        if name in listings[folder]:
            yield sidecar


def _starts_with_a_file(line: str) -> bool:
    """Whether a line that is not whole JSON opens an object whose first key is an audio file."""
    return bool((key := re.match(r'\{\s*"([^"]+)"\s*:', line)) and is_audio_name(key[1]))


def _is_keyed_by_file(value: object) -> bool:
    if not (isinstance(value, dict) and value and all(map(is_audio_name, value))):
        return False
    return all(isinstance(item, str | dict | None) for item in value.values())


def _is_keyed(value: object) -> bool:
    return isinstance(value, dict) and set(map(type, value.values())) == {dict}
