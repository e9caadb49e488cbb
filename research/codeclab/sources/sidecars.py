"""Files beside a recording that hold one of its row's fields, such as its transcript."""

from typing import Any

from codeclab.errors import CodeclabError
from codeclab.sources import text
from codeclab.sources.rows import Row


def with_sidecar(row: Row, encoding: str | None) -> dict[str, Any]:
    """The row's fields, with the one that its sidecar file holds."""
    if not (row.audio and row.audio.home and row.audio.sidecar):
        return row.fields
    field, name = row.audio.sidecar
    words = "".join(text.lines(row.audio.home.file(name).place, encoding))
    if field != "alignments":
        return row.fields | {field: words.strip()}
    if not (isinstance(found := text.parse_json(words, name), dict) and field in found):
        raise CodeclabError(f"{name}: is not a JSON object with {field}; correct it")
    return row.fields | {field: found[field]}
