"""Manifests in columns: CSV, TSV, LJSpeech's pipes, or a plain list of files."""

import csv
import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from codeclab.errors import CodeclabError
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources import text
from codeclab.sources.base import Row, SourceOptions
from codeclab.sources.manifests.base import Manifest
from codeclab.sources.manifests.table_header import HEADER_WITHIN, find_layout
from codeclab.sources.paths import SearchById
from codeclab.sources.rows import Audio
from codeclab.storage.locations import Location

_QUOTED = re.compile(r'"(?:[^"]|"")*"')


class TableManifest(Manifest):
    """A row for each line. Every cell is kept as text, so `007` does not become a number."""

    def __init__(self, location: Location, options: SourceOptions) -> None:
        super().__init__(location, options)
        csv.field_size_limit(max(csv.field_size_limit(), text.LONGEST_ROW))
        head = list(itertools.islice(self.lines(), HEADER_WITHIN))
        self.layout = find_layout(self.name, head, options)
        self.names_its_audio = options.column("audio", self.layout.names) is not None
        if not self.names_its_audio:
            self.folder = SearchById(location.parent, options.audio_root)
        # Strip spaces around the delimiter if the header has them, or with no header, every row.
        mark, _, header, skipped = self.layout
        typed = head[skipped - 1 : skipped] if header else list(filter(str.strip, head))
        self._space_after = all(f"{mark} " in line for line in typed)
        self._space_before = all(f" {mark}" in line for line in typed)
        self._quoted = self.layout.delimiter in ";," or self._uses_quotes()

    def _uses_quotes(self) -> bool:
        """Whether quotation marks in a file of tabs or pipes are CSV quoting, or part of the text.

        Such files usually have no quoting, but spreadsheets and pandas add it. We assume quoting
        if some marks cannot belong to a transcript, and the whole file parses with it.
        """
        mark, names = self.layout.delimiter, self.layout.names
        split = (line.rstrip("\n").split(mark) for line in self.lines() if '"' in line)
        inner = (cell[1:-1] for cells in split for cell in cells if _QUOTED.fullmatch(cell))
        evidence = any('"' in cell or is_audio_name(cell) or cell in names for cell in inner)
        try:
            for _, cells in self._records(quoted=True):
                if not any(mark in cell or "\n" in cell for cell in cells):
                    continue
                # A transcript with an unclosed quotation would take in the following rows.
                later = [line.split(mark) for line in mark.join(cells).split("\n")[1:]]
                if any(map(is_audio_name, cells)):
                    are_rows = any(map(is_audio_name, itertools.chain(*later)))
                else:
                    are_rows = any(len(line) == len(names) for line in later)
                if are_rows or len(cells) != len(names):
                    return False
                evidence = True
        except CodeclabError:
            return False
        return evidence

    def _records(self, quoted: bool) -> Iterator[tuple[int, list[str]]]:
        mark, _, _, skipped = self.layout
        lines = itertools.islice(self.lines(), skipped, None)
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=mark, quoting=quoting, strict=True, skipinitialspace=self._space_after
        )
        number = skipped + 1
        try:
            for cells in reader:
                yield number, [cell.rstrip(" ") for cell in cells] if self._space_before else cells
                number = skipped + reader.line_num + 1
        except csv.Error as error:
            raise CodeclabError(
                f"{self.name}, line {number}: a quoted cell is not closed properly ({error}); "
                "double each quotation mark inside a cell"
            ) from None

    def rows(self) -> Iterator[Row]:
        names, header = self.layout.names, self.layout.header
        for number, cells in self._records(self._quoted):
            if not "".join(cells).strip() or cells == header:
                continue
            fault = None
            if "".join(cells[len(names) :]).strip():
                fault = (
                    f"has {len(cells)} cells for {len(names)} columns; put quotation marks around "
                    f"text that holds a {self.layout.delimiter!r}"
                )
            cells += [""] * (len(names) - len(cells))
            fields = dict(zip(names, cells, strict=False))
            if fields.pop("", None) is not None:  # keep the filled cells of unnamed columns
                pairs = enumerate(zip(names, cells, strict=False), 1)
                fields |= {f"column_{i}": cell for i, (name, cell) in pairs if cell and not name}
            yield Row(self.name, number, fields, fault=fault)

    def audio_of(self, fields: Mapping[str, Any]) -> Audio | None:
        column = None if self.names_its_audio else self.options.column("id", fields)
        return Audio(fields[column], self.folder) if column else super().audio_of(fields)


class FairseqManifest(Manifest):
    """fairseq's list: a folder, then paths and lengths. The texts are the lines of `NAME.wrd`."""

    @staticmethod
    def starts_like(first: str, second: str) -> bool:
        path, _, length = second.partition("\t")
        return is_audio_name(path) and length.isdigit() and "\t" not in first

    def rows(self) -> Iterator[Row]:
        lines = enumerate(map(str.strip, self.lines()), 1)
        _, root = next(lines)
        file = self.location.parent / f"{posixpath.splitext(self.location.name)[0]}.wrd"
        texts = text.lines(file, self.options.encoding) if file.is_file() else None
        mismatch = CodeclabError(
            f"{file}: does not have one line for each row of {self.name}; correct it"
        )
        for number, line in filter(lambda pair: pair[1], lines):
            path, _, samples = line.partition("\t")
            path = path if self.options.audio_root else posixpath.join(root, path)
            words = next(texts, None) if texts else ""
            if words is None:
                raise mismatch
            transcript = {"text": words.strip()} if texts else {}
            yield Row(self.name, number, {"audio": path, "samples": samples} | transcript)
        if any(map(str.strip, texts or ())):
            raise mismatch
