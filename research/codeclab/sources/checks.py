"""Checks that refuse a source whose rows look misread.

We cannot know every layout. An unknown one often parses without an error, but gives wrong rows.
"""

import array
import contextlib
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from codeclab.errors import CodeclabError
from codeclab.sources import detect
from codeclab.sources.advice import working_manifests
from codeclab.sources.base import Row, Source
from codeclab.sources.options import ROLES
from codeclab.sources.sidecars import has_timed_lines
from codeclab.sources.text import RECIPES, is_sentence
from codeclab.sources.times import is_blank, to_channels
from codeclab.sources.unused import AUDIO, MANIFEST, SHARD, TRANSCRIPT, kind_of

_SAMPLED = 200  # the first rows, for the checks of what a column looks like
_LONGEST_USUAL_SECONDS = 100  # of a segment
_START = re.compile(r"(?<![a-z])(start|begin|offset|onset|from)", re.IGNORECASE)
_END = re.compile(r"(?<![a-z])(end|stop|dur|to(?![a-z]))", re.IGNORECASE)
_CHANNEL_NAME = re.compile(r"(ch|chan|channel|track|side)[ _-]?(\d+|[ablr])", re.IGNORECASE)
_UNUSED = {  # the cause and the cure
    SHARD: ("has both the rows that were read and other shards", "give the files that you mean"),
    AUDIO: ("has audio in a format that cannot be read", "convert that audio to FLAC"),
    MANIFEST: (
        "has rows with no text, and an unread table",
        "if it has the texts, give it as the source, with the flags that name its columns",
    ),
    TRANSCRIPT: (
        "has rows with no text, and files that may be transcripts",
        "put each clip's name and text on a line of a transcripts.txt",
    ),
}
# A key and a value from a row. Rows that have the same key must have the same value.
Pair = tuple[object, object] | None
PairOf = Callable[[Row, dict[str, Any]], Pair]


def checked_rows(source: Source) -> Iterator[Row]:
    """Scan the source, and raise after the last row if the rows look misread."""
    checks = _RowChecks(source)
    for row in source.scan():
        checks.add(row)
        yield row
    checks.finish()


class _RowChecks:
    """Collects what the checks need from each row: up to 32 bytes. It reads no audio."""

    def __init__(self, source: Source) -> None:
        self._source, self._options = source, source.options
        self._rows = self._faults = self._texts = 0
        self._first_fault: Row | None = None
        self._columns: dict[str, object] = {}  # an ordered set
        self._lacks_text = False  # whether some row has no text field
        self._sample: list[Row] = []
        self._channel_cells: dict[str, object] = {}  # the different ones, by their text
        self._pair_hashes: dict[PairOf, array.array[int]] = {}
        if source.checks_ids or self._options.id_column:
            self._pair_hashes[_audio_of_id] = array.array("q")
        if "shared-audio" not in self._options.allowed:
            self._pair_hashes[_text_of_audio] = array.array("q")

    def add(self, row: Row) -> None:
        self._rows += 1
        self._columns.update(row.fields)
        if self._rows == self._source.rows_to_survey:
            self._source.surveyed_columns = list(self._columns)
        if row.fault:
            self._faults += 1
            self._first_fault = self._first_fault or row
            return
        cells = self._options.cells(row.fields)
        self._lacks_text |= "text" not in cells
        if "channel" in cells and len(self._channel_cells) < _SAMPLED:
            self._channel_cells.setdefault(str(cells["channel"]), cells["channel"])
        is_in_a_file = row.audio and row.audio.sidecar and row.audio.sidecar[0] != "alignments"
        self._texts += bool(is_in_a_file) or not is_blank(cells.get("text"))
        for pair_of, hashes in self._pair_hashes.items():
            hashes.extend(map(_hash, pair_of(row, cells) or ()))
        if len(self._sample) < _SAMPLED:
            self._sample.append(row._replace(audio=row.audio and row.audio._replace(held=None)))

    def finish(self) -> None:
        source = self._source
        if self._rows < source.rows_to_survey:  # this spares its reader a scan of its own
            source.surveyed_columns = list(self._columns)
        if not self._rows:
            raise self._refusal("has no rows; check the source")
        if (row := self._first_fault) and self._faults == self._rows:
            raise CodeclabError(f"{source.where(row)}: {row.fault} (no row can be used)")
        self._check_columns()
        self._check_unused()
        self._check_times()
        self._check_channels()
        if self._options.text_column is None:
            self._check_texts()
        if rows := self._conflict(_audio_of_id):
            raise CodeclabError(
                f"{rows[0]}: both have the id {source.value(rows[1], 'id')!r} for different audio; "
                "change one, or pass --id-column '' if that column is not an id"
            )
        if rows := self._conflict(_text_of_audio):
            raise CodeclabError(
                f"{rows[0]}: have different texts for the same audio; name the columns that tell "
                "them apart (--start-column, --end-column, --channel-column), or pass --allow "
                "shared-audio"
            )

    def _refusal(self, message: str) -> CodeclabError:
        return CodeclabError(f"{self._source.name}: {message}")

    def _check_columns(self) -> None:
        names = list(self._columns)
        for role in ROLES:
            chosen = self._options.chosen(role)
            is_needed = self._source.names_its_audio if role == "audio" else chosen
            if is_needed and self._options.column(role, names) is None:
                raise self._refusal(
                    f"has no {f'column {chosen!r}' if chosen else f'{role} column'} among "
                    f"{', '.join(names[:30])}; name one with --{role}-column"
                    + ("" if chosen else f", or {RECIPES}")
                )

    def _check_unused(self) -> None:
        unused = {} if "unused-files" in self._options.allowed else self._source.unused
        wants_text = self._lacks_text and self._options.text_column != ""
        for kind, (cause, cure) in _UNUSED.items():
            if kind not in unused or not (wants_text or kind in (AUDIO, SHARD)):
                continue
            example = f"such as {unused[kind][0].name}"
            if kind in (MANIFEST, TRANSCRIPT) and (found := self._manifests_with_texts()):
                cause, example = "has rows with no text, and an unread manifest", found[0]
                others = f" (or {', '.join(found[1:])})" if found[1:] else ""
                cure = f"give that{others} as the source"
            raise self._refusal(f"{cause}, {example}; {cure}, or pass --allow unused-files")

    def _manifests_with_texts(self) -> list[str]:
        unused = self._source.unused
        files = [*unused.get(MANIFEST, ()), *unused.get(TRANSCRIPT, ())]
        open_file = functools.partial(detect.open_file, options=self._options)
        return working_manifests(files, open_file, with_texts=True)

    def _columns_where(self, test: Callable[[Any], object]) -> list[str]:
        """The columns in which most of the first rows pass `test`."""
        rows = [row.fields for row in self._sample]
        names = dict.fromkeys(itertools.chain(*rows))
        return [n for n in names if 2 * sum(bool(test(row.get(n))) for row in rows) > len(rows)]

    def _check_times(self) -> None:
        options, spans = self._options, []
        cuttable = [row for row in self._sample if row.audio and not row.audio.is_clip]
        for row in cuttable:
            with contextlib.suppress(CodeclabError):  # the row fails when it is read
                start, duration, _ = options.times(row.fields)
                spans += [(start, duration)] if start is not None and duration else []
        are_whole = spans and all(time % 1 == 0 for span in spans for time in span)
        if are_whole and options.time_unit is None:
            usual = statistics.median(duration for _, duration in spans)
            if usual > _LONGEST_USUAL_SECONDS:
                raise self._refusal(
                    f"its segments would last {usual:,.0f} s, so its times look like milliseconds "
                    "or samples; pass --time-unit milliseconds, samples or seconds"
                )
        if options.start_column == "" or options.roles(self._columns).keys() & {"start", "offset"}:
            return
        times = self._columns_where(_is_time) if cuttable else []
        starts, ends = (list(filter(word.search, times)) for word in (_START, _END))
        if starts and ends:
            raise self._refusal(
                f"{starts[0]} and {ends[0]} look like times, but no row is cut by them; name them, "
                f"as in --start-column {starts[0]}, or pass --start-column '' to use whole files"
            )
        if not self._texts and (nested := self._columns_where(_is_list_of_times)):
            raise self._refusal(
                f"its rows have no text, and {nested[0]} lists segments that are not cut; to make "
                f"each a row, {RECIPES}, or pass --start-column '' to use whole files"
            )

    def _check_channels(self) -> None:
        """Refuse channels that would be mixed although a row names one, or that count from 1."""
        is_named = bool(self._options.channel_column)
        cells = [cell for cell in self._channel_cells.values() if not is_blank(cell)]
        for cell in cells:
            if not _channels(cell) and (is_named or _CHANNEL_NAME.fullmatch(str(cell).strip())):
                raise self._refusal(
                    f"has the channel {cell!r:.40}; give a number from 0, A, B, left or right, or "
                    "pass --channel-column '' to mix the channels"
                )
        if not is_named and set(map(_channels, cells)) == {(1,), (2,)}:
            column = self._options.column("channel", self._columns)
            raise self._refusal(
                "its channels are 1 and 2, but channels count from 0; change them to 0 and 1, or "
                f"pass --channel-column {column} if they are the second and the third"
            )

    def _check_texts(self) -> None:
        roles = self._options.roles(self._columns)
        column = roles.get("text")
        if column and column in self._columns_where(_is_name_of_a_text):
            raise self._refusal(
                f"its texts are names of files; to read those, {RECIPES}, or pass --text-column "
                f"{column} to keep the names"
            )
        if self._texts:
            return
        with_sentences = [
            name for name in self._columns_where(_is_transcript) if name not in roles.values()
        ]
        if with_sentences or column:
            cause = f"every {column} is empty" if column else "has no text column"
            found = (
                f", and there are sentences in {' and '.join(with_sentences)}"
                if with_sentences
                else ""
            )
            raise self._refusal(
                f"{cause}{found}; name the transcripts with --text-column, or pass "
                "--text-column '' if there are none"
            )

    def _conflict(self, pair_of: PairOf) -> tuple[str, Row] | None:
        """Find two rows with the same key and different values. Gives their lines and one row."""
        keys, values = np.frombuffer(self._pair_hashes.get(pair_of, b""), np.int64).reshape(-1, 2).T
        order = np.argsort(keys)
        keys, values = keys[order], values[order]
        conflicting = set(keys[1:][(keys[1:] == keys[:-1]) & (values[1:] != values[:-1])].tolist())
        source, seen = self._source, dict[object, tuple[Row, object]]()
        for row in source.scan() if conflicting else ():
            pair = not row.fault and pair_of(row, self._options.cells(row.fields))
            if pair and _hash(pair[0]) in conflicting:
                first, value = seen.setdefault(repr(pair[0]), (row, pair[1]))
                if repr(value) != repr(pair[1]):
                    return f"{source.where(first)} and {source.unit} {row.line}", row
        return None


def _audio_of_id(row: Row, cells: dict[str, Any]) -> Pair:
    if (key := cells.get("id")) in (None, ""):
        return None
    return str(key), (cells.get("audio"), cells.get("offset"), cells.get("duration"))


def _text_of_audio(row: Row, cells: dict[str, Any]) -> Pair:
    audio, get = row.audio, cells.get
    if not (audio and audio.home and get("text")) or audio.is_clip:
        return None
    part = get("offset"), get("duration"), get("start"), get("end"), _channels(get("channel"))
    return (audio.name, audio.home, audio.place, part), get("text")


def _channels(cell: object) -> tuple[int, ...]:
    """Nothing for a cell that selects no channel, since its row then reads the mix."""
    if cell is None or type(cell) is int:  # the usual cases, which every row of a scan meets
        return () if cell is None else (cell,)
    with contextlib.suppress(CodeclabError):
        return tuple(to_channels(cell) or ())
    return (-1,)  # the row fails when it is read


def _hash(value: object) -> int:
    try:
        return hash(value)
    except TypeError:  # it holds a list or a dict
        return hash(repr(value))


def _is_time(cell: object) -> bool:
    return not isinstance(cell, bool) and bool(re.fullmatch(r"\d[\d:]*([.,]\d+)?", str(cell)))


def _is_list_of_times(cell: object) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    is_segment = isinstance(first, dict) and first.get("word") is None
    return is_segment and any(_START.search(str(key)) for key in first or ())


def _is_transcript(cell: object) -> bool:
    return is_sentence(cell) and not has_timed_lines(str(cell))


def _is_name_of_a_text(cell: object) -> bool:
    return isinstance(cell, str) and "." in cell and kind_of(cell.strip()) == TRANSCRIPT
