"""Text files as lines. The one place where a source's bytes become text."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from codeclab.errors import CodeclabError, one_line
from codeclab.formats.arrays import DEEPEST
from codeclab.storage.files import check_head, read_error
from codeclab.storage.locations import Location

LONGEST_ROW = 16 << 20  # characters

RECIPES = 'yield the rows from Python, as under "Other layouts" in docs/sources.md'
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]")  # Thai, Lao, Japanese and Chinese


def pieces(location: Location, encoding: str | None) -> Iterator[str]:
    """A file's text, as `decoded` gives it. For JSON, whose lines may have any length."""
    with location.open() as raw:
        yield from decoded(raw, location.shown, encoding)


def decoded(raw: BinaryIO, name: str, encoding: str | None) -> Iterator[str]:
    """Yield a file's lines. A line longer than `LONGEST_ROW` comes in several pieces.

    The file may be gzipped. Without `encoding` it is UTF-8, or what a byte order mark says.
    """
    number = 1
    try:
        is_gzip = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        file = gzip.GzipFile(fileobj=raw) if is_gzip else raw
        check_head(head := file.read(64), name)
        file.seek(0)
        encoding = encoding or json.detect_encoding(head)
        text = io.TextIOWrapper(file, encoding, "surrogateescape")
        while line := text.readline(LONGEST_ROW):
            line.encode()  # raises if a byte of this line was not decoded
            yield line.removeprefix("\ufeff")  # concatenated files each keep their mark
            number += line.endswith("\n")
    except UnicodeError:
        expected = str(encoding).upper().removesuffix("-SIG")
        raise CodeclabError(
            f"{name}, line {number}: not {expected} text; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise read_error(name, error) from None
        raise CodeclabError(
            f"{name}: cannot be read to its end ({one_line(error)}); copy it again"
        ) from None


def lines(location: Location, encoding: str | None) -> Iterator[str]:
    """A file's lines. Refuses a line that is too long for a row."""
    for line in pieces(location, encoding):
        if len(line) >= LONGEST_ROW - 1:
            raise CodeclabError(
                f"{location}: has a line of over {LONGEST_ROW:,} characters; give a manifest with "
                "one row to a line"
            )
        yield line


def first_lines(location: Location, encoding: str | None) -> list[str]:
    """The first two lines that are not blank, stripped. A missing line is empty."""
    found = filter(None, map(str.strip, pieces(location, encoding)))
    return [next(found, ""), next(found, "")]


def parse_json(text: str, file: str = "") -> Any:
    """Parse JSON. If the text is a whole `file`, an error names that file and the line."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = re.sub("( starting)? at$", "", getattr(error, "msg", "too large or too deep"))
        where = file and f"{file}, line {getattr(error, 'lineno', 1)}: "
        raise CodeclabError(f"{where}invalid JSON ({cause}); correct the line") from None


def parse_row(text: str, file: str = "") -> Any:
    """As `parse_json`, for one row's JSON, which may not be nested too deep to store."""
    value = parse_json(text, file)
    if len(text) > 2 * DEEPEST and text.count("[") + text.count("{") > DEEPEST:
        check_depth(value, file)
    return value


def check_depth(row: object, file: str = "") -> None:
    if is_too_deep(row):
        where = file and f"{file}: "
        raise CodeclabError(f"{where}is nested more than {DEEPEST} deep; flatten that field")


def is_too_deep(value: object) -> bool:
    """Whether lists and dicts lie more than `DEEPEST` within each other. Does not recurse."""
    level = [value]
    for _ in range(DEEPEST + 1):
        holders = [item for item in level if isinstance(item, list | tuple | dict)]
        if not holders:
            return False
        level = [item for h in holders for item in (h.values() if isinstance(h, dict) else h)]
    return True


def is_sentence(cell: object, least_words: int = 3) -> bool:
    """Whether a cell reads like speech, and not like a name, a label or a path."""
    if not isinstance(cell, str) or re.search(r"\w/\w.*\.\w{2,4}$|://", cell):
        return False
    words = [word for word in cell.split() if any(map(str.isalpha, word))]
    return len(words) >= least_words or len(_UNSPACED.findall(cell)) >= 2 * least_words
