"""Manifests in JSON Lines, or as one JSON array. The content tells which."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from codeclab.errors import CodeclabError
from codeclab.formats.sources.base import Row
from codeclab.formats.sources.manifest import LONGEST_ROW, Manifest, open_text

_BLOCK = 1 << 16
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


class JsonManifest(Manifest):
    def scan(self) -> Iterator[Row]:
        with open_text(self.location, self.options.encoding) as text:
            start = text.read(_BLOCK).removeprefix("\ufeff")
            if start.lstrip().startswith("["):
                yield from self._items(text, start)
                return
        if start.lstrip().startswith("{\n"):
            raise CodeclabError(
                f"{self.name}: holds one indented JSON object; give an array of rows, or one row "
                "to a line"
            )
        for number, line in enumerate(self.lines(), 1):
            if line := line.strip():
                try:
                    yield self._row(number, json.loads(line))
                except (ValueError, RecursionError) as error:
                    yield Row(self.name, number, {}, stamp=line, fault=_invalid(error))

    def _row(self, line: int, value: Any) -> Row:
        if isinstance(value, dict):
            return Row(self.name, line, value)
        fault = f"holds a JSON {type(value).__name__}; make it an object with an audio field"
        return Row(self.name, line, {}, stamp=value, fault=fault)

    def _items(self, text: TextIO, held: str) -> Iterator[Row]:
        """An array's items one at a time. Nothing after a fault in it can be trusted."""
        decode, at = json.JSONDecoder().raw_decode, held.index("[") + 1
        line, counted = 1, 0
        while True:
            at = _BETWEEN_ITEMS.match(held, at).end()  # type: ignore[union-attr]
            line, counted = line + held.count("\n", counted, at), at
            if held.startswith("]", at):
                if (held[at + 1 :] + text.read(_BLOCK)).strip():
                    raise CodeclabError(
                        f"{self.name}, line {line}: more follows the JSON array; join the arrays"
                    )
                return
            try:
                value, at = decode(held, at)
            except (ValueError, RecursionError) as error:
                if len(held) - at < LONGEST_ROW and (more := text.read(_BLOCK + len(held) - at)):
                    held, at, counted = held[at:] + more, 0, 0
                    continue
                line += held.count("\n", at, getattr(error, "pos", at))
                raise CodeclabError(f"{self.name}, line {line}: {_invalid(error)}") from None
            yield self._row(line, value)


def _invalid(error: Exception) -> str:
    cause = getattr(error, "msg", "too large or too deeply nested").removesuffix(" at")
    return f"invalid JSON ({cause.removesuffix(' starting')}); correct the line"
