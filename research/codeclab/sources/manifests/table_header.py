"""Naming a table's columns: from its header, from `--columns`, or from unambiguous cells."""

import collections
import csv
import itertools
import re
from typing import NamedTuple

from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources.options import ROLES, SourceOptions, split_names
from codeclab.sources.text import RECIPES, is_sentence

HEADER_WITHIN = 50  # lines; spreadsheets put titles and notes above it
_DELIMITERS = "\t|;,"
_ROLE_NAMES = frozenset(itertools.chain(*ROLES.values(), ["language"]))
# These are stored in lower case. Add no name here: it would rename a column of stored corpora.
_LOWERED = frozenset(
    (*ROLES["audio"], *ROLES["text"], *ROLES["id"], "offset", "duration", "speaker", "language")
)
_PATH = re.compile(r"\S*(/\S+|\\\S+|\w\.[A-Za-z]\w{1,3})")
_LABEL = re.compile(r"[A-Za-z_-]*\d[\w.-]*", re.ASCII)  # such as 7, p225 or 16000


class TableLayout(NamedTuple):
    delimiter: str
    names: list[str]
    header: list[str] | None = None  # its cells as written
    skipped: int = 0  # lines before the first row


def find_layout(file: str, lines: list[str], options: SourceOptions) -> TableLayout:
    """Find the delimiter and the names from a table's first lines. Raises if they are ambiguous."""
    headers = _possible_headers(file, lines, options)
    sure = next((layout for layout in headers if _is_sure(layout, lines, options)), None)
    if options.columns is not None:
        return _as_named(file, lines, options, sure)
    layout = sure or (None if options.audio_column else _without_header(file, lines))
    if layout := layout or next(iter(headers), None):
        _check_distinct(f"{file}, line {layout.skipped}", layout.names)
        return layout
    first = next((line.strip() for line in lines if line.strip()), "")
    raise CodeclabError(
        f"{file}: no header row names {options.audio_column or 'an audio column'} (it starts "
        f"{first[:80]!r}); name the column with --audio-column, or if there is no header, name the "
        "cells as in --columns audio,text"
    )


def _possible_headers(file: str, lines: list[str], options: SourceOptions) -> list[TableLayout]:
    """The lines that could be the header, widest first, since a title may be just "Audio"."""
    found = []
    for (number, line), mark in itertools.product(enumerate(lines, 1), _DELIMITERS):
        cells = _split(line, mark)
        by_id = options.column("id", cells) and options.column("text", cells)
        named = options.column("audio", cells) or (by_id and not options.audio_column)
        if named and not any(map(is_audio_name, cells)):
            if len(cells) == 1:
                mark = "," if file.lower().endswith(".csv") else "\t"
            found.append(TableLayout(mark, _lowered(cells), cells, number))
    return sorted(found, key=lambda layout: -len(list(filter(None, layout.names))))


def _is_sure(layout: TableLayout, lines: list[str], options: SourceOptions) -> bool:
    """Whether a line is surely the header, and not a row whose transcript is a word like "path".

    A header has several known names, or paths below its audio column.
    """
    if options.audio_column:
        return True
    rows = [_split(line, layout.delimiter) for line in lines]
    if (audio := options.column("audio", layout.names)) is None:
        # Ids stand for files only where no other column may be the audio.
        return not any(map(is_audio_name, itertools.chain(*rows[layout.skipped :])))
    column = layout.names.index(audio)
    below = [cells[column] for cells in rows[layout.skipped :] if len(cells) > column]
    if any(is_audio_name(cell) or _PATH.fullmatch(cell) for cell in below):
        return True
    return len({name.casefold() for name in layout.names} & _ROLE_NAMES) > 1


def _as_named(
    file: str, lines: list[str], options: SourceOptions, header: TableLayout | None
) -> TableLayout:
    names = _lowered(split_names(options.columns or ""))
    _check_distinct("--columns", names)
    if not options.column("audio", names) and not options.column("id", names):
        raise CodeclabError(
            f"--columns: {','.join(names)!r} has no audio or id; call one of the cells audio or id"
        )
    if header and len(header.names) == len(names):
        return header._replace(names=names)
    rows = [line for line in lines if line.strip()]
    for mark in _DELIMITERS:
        widths = [
            (len(_split(row, mark)), len(next(csv.reader([row], delimiter=mark)))) for row in rows
        ]
        if 2 * sum(len(names) in pair for pair in widths) >= len(rows):
            return TableLayout(mark, names, names)
    raise CodeclabError(
        f"{file}: its rows do not have {len(names)} cells between tabs, pipes, semicolons or "
        f"commas (it starts {rows[0].strip()[:80]!r}); name every cell in --columns"
    )


def _without_header(file: str, lines: list[str]) -> TableLayout | None:
    lines = [line for line in lines if line.strip()]
    first = lines[0] if lines else ""
    for mark in _DELIMITERS:
        cells = _split(first, mark)
        if len(cells) < 2 or not (mark == "|" or any(map(is_audio_name, cells))):
            continue
        rows = [_split(line, mark) for line in lines]
        if mark in ",;":
            rows = [[c.strip() for c in next(csv.reader([line], delimiter=mark))] for line in lines]
        width = len(rows[0])
        columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
        if names := _plain_names(columns, mark):
            return TableLayout(mark, names)
        if mark in ",;" and f"{mark} " in first and not any(map(is_audio_name, cells[:-1])):
            break  # a list of paths that hold a comma
        raise CodeclabError(
            f"{file}: has no header, and it is unclear what its {width} cells hold (it starts "
            f"{first.strip()[:80]!r}); {_advice(columns)}"
        )
    if is_audio_name(first.strip().strip('"')) and not {"\t", "|"} & set(first):
        return TableLayout("\t", ["audio"])
    return None


def _plain_names(columns: list[tuple[str, ...]], mark: str) -> list[str] | None:
    """Names for a file and its text, or for LJSpeech's id, text and normalized text. Else None."""
    if not 2 <= len(columns) <= 3 or any(is_audio_name(column[0]) for column in columns[1:]):
        return None
    key = "audio" if is_audio_name(columns[0][0]) else "id"
    if len(columns) == 2:
        return None if all(map(_LABEL.fullmatch, columns[1])) else [key, "text"]
    words = (
        [set(re.findall(r"\w+", cell.casefold())) for cell in column] for column in columns[1:]
    )
    alike = sum(2 * len(a & b) >= len(a | b) or not a for a, b in zip(*words, strict=True))
    is_normalized = mark == "|" and 2 * alike >= len(columns[1])
    return [key, "text", "normalized_text"] if is_normalized else None


def _advice(columns: list[tuple[str, ...]]) -> str:
    """Suggest a value for `--columns`, unless there are several texts or files to choose from."""
    files = [i for i, column in enumerate(columns) if is_audio_name(column[0])]
    key = files[0] if files else 0
    others = [
        i for i, column in enumerate(columns) if i != key and not all(map(_LABEL.fullmatch, column))
    ]
    texts = [i for i in others if any(is_sentence(cell, least_words=2) for cell in columns[i])]
    if len(files) > 1 or len(texts) > 1 or (others and not texts):
        return f"name every cell with --columns, calling the audio's own words text, or {RECIPES}"
    names = {key: "audio" if files else "id"} | dict.fromkeys(texts, "text")
    spare = iter(["speaker", "language"])
    given = (names.get(i) or next(spare, f"column_{i + 1}") for i in range(len(columns)))
    return f"name them, as in --columns {','.join(given)}"


def _check_distinct(where: str, names: list[str]) -> None:
    for name, count in collections.Counter(filter(None, names)).items():
        if count > 1:
            raise CodeclabError(f"{where}: two columns are {name!r}; rename one")


def _lowered(names: list[str]) -> list[str]:
    return [name.casefold() if name.casefold() in _LOWERED else name for name in names]


def _split(line: str, mark: str) -> list[str]:
    return [cell.strip().strip('"').strip() for cell in line.rstrip("\n").split(mark)]
