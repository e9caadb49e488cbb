"""Finding the timed lists in a row: words, phones, segments or turns, under any name."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from codeclab.errors import CodeclabError
from codeclab.sources.text import is_too_deep
from codeclab.sources.words import entries
from codeclab.sources.words.entries import Form, Key, Record, is_about_time, is_number, plain_name

WORD_NAMES = re.compile(r"(^|_)(words?|alignments?)(_|$)")
_TIMED_NAMES = re.compile(
    r"(^|_)(word|alignment|chunk|cue|phone|phoneme|segment|turn|vad|time|timestamp|timing)s?(_|$)"
)
_ROLE_IN_NAME = re.compile(
    r"(?:(.+?)_)??((?:start|begin|onset|end|stop|duration|timestamp)s?(?:_\w+)?|times)"
)
_SERIALISED = re.compile(r"\s*(\[\s*[\[{(]|\{\s*[\"'])")
_SURELY_PARALLEL = 5  # entries; shorter lists may have equal lengths by chance


class Entry(NamedTuple):
    """One entry of a timed list."""

    value: Record  # as the row has it
    form: Form
    start: float | None
    end: float | None
    inner: Mapping[Key, "TimedList"]  # such as a segment's words

    @property
    def label(self) -> str | None:
        return None if self.form.label is None else self.value[self.form.label]  # type: ignore[index]

    @property
    def speaker(self) -> str | None:
        return None if self.form.speaker is None else str(self.value[self.form.speaker])  # type: ignore[index]


class TimedList(NamedTuple):
    """A list of entries with times, or a value that holds such lists."""

    name: str  # its path in the row, such as "segments.words"
    entries: Sequence[Entry]
    # "record" is one dict that holds lists. "parallel" has a list for each key of the entries.
    shape: Literal["list", "record", "parallel"]
    columns: Mapping[str, str] = {}  # for "parallel": the name of each key's list
    is_json: bool = False  # it was text, as in a CSV cell


def find_timed_lists(fields: Mapping[str, Any]) -> dict[str, TimedList]:
    """A row's timed lists by column. Parallel lists are one, under the name of the first.

    Raises:
        CodeclabError: If a column has times in an unknown form.
    """
    nested = {name: value for name, value in fields.items() if _may_hold_times(name, value)}
    found = dict(_parallel_lists(nested, ""))
    taken = {column for timed in found.values() for column in timed.columns.values()}
    for name, value in nested.items():
        if name not in taken and (timed := _parsed(value, name)):
            found[name] = timed
    return found


def timed_columns(fields: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    """The columns whose times are understood, and those that have times in an unknown form."""
    parallel = _parallel_lists(fields, "")
    understood = {column for _, timed in parallel for column in timed.columns.values()}
    unknown = set()
    for name in fields.keys() - understood:
        try:
            understood |= find_timed_lists({name: fields[name]}).keys()
        except CodeclabError:
            unknown.add(name)
    return understood, unknown


def _may_hold_times(name: str, value: object) -> bool:
    if isinstance(value, str):
        return bool(_SERIALISED.match(value) or WORD_NAMES.search(plain_name(name)))
    return isinstance(value, list | tuple | Mapping) and len(value) > 0


def _parsed(value: object, name: str) -> TimedList | None:
    """None for a value that holds no times."""
    if isinstance(value, str):
        return _parsed_text(value, name)
    if isinstance(value, Mapping):
        inner = _inner_lists(value, name)
        record = Entry(value, Form(), None, None, inner)
        return TimedList(name, [record], "record") if inner else None
    if not isinstance(value, list | tuple):
        return None
    items = [item for item in value if item is not None]
    if items and all(isinstance(item, list | tuple | Mapping) for item in items):
        return _parsed_list(items, name)
    last = _last_name(name)
    says_times = is_about_time(last) or last.endswith("durations")
    if any(map(_has_number, items)) and (says_times or _mixes_words_and_times(items, last)):
        raise _not_understood(name, value)
    return None


def _mixes_words_and_times(items: Sequence[object], name: str) -> bool:
    return bool(WORD_NAMES.search(name)) and not all(
        isinstance(item, str) or is_number(item) for item in items
    )


def _parsed_text(text: str, name: str) -> TimedList | None:
    """A table's cell may hold a list as JSON, or as pandas prints it."""
    for parse in (json.loads, ast.literal_eval) if _SERIALISED.match(text) else ():
        value = None
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
        if value is not None and not is_too_deep(value):
            timed = _parsed(value, name)
            return timed and timed._replace(is_json=True)
    times = len(re.findall(r"\d\.\d", text))
    is_mostly_times = times >= 4 and 6 * times >= len(text.split())
    if is_mostly_times and _TIMED_NAMES.search(_last_name(name)):
        raise _not_understood(name, text)
    return None


def _parsed_list(items: Sequence[Record], name: str) -> TimedList | None:
    is_named = bool(_TIMED_NAMES.search(_last_name(name)))
    forms = _with_durations(items, [entries.form_of(item) for item in items], name)
    found = [_entry(item, form, name) for item, form in zip(items, forms, strict=True)]
    timed = [entry for entry in found if entry.start is not None]
    if timed and not is_named and not _are_surely_times(found):
        return None
    for entry in found:
        if entry.start is None and not entry.inner and _hides_times(entry, is_named, bool(timed)):
            raise _not_understood(name, entry.value)
    return TimedList(name, found, "list") if timed or any(e.inner for e in found) else None


def _entry(item: Record, form: Form, name: str) -> Entry:
    start, end = entries.times_of(item, form)
    if not isinstance(item, Mapping):
        return Entry(item, form, start, end, {})
    own = {*(form.start or ())[:1], *(form.stale if start is not None else ())}
    lists = {k: v for k, v in item.items() if isinstance(v, list | tuple | dict) and k not in own}
    return Entry(item, form, start, end, _inner_lists(lists, name) if lists else {})


def _inner_lists(record: Mapping[str, Any], name: str) -> dict[Key, TimedList]:
    inner: dict[Key, TimedList] = {**dict(_parallel_lists(record, f"{name}."))}  # type: ignore[dict-item]
    taken = {column for timed in inner.values() for column in timed.columns.values()}
    for key, value in record.items():
        is_nested = key not in taken and not isinstance(value, str)
        if is_nested and (timed := _parsed(value, f"{name}.{key}")):
            inner[key] = timed
    return inner


def _are_surely_times(found: Sequence[Entry]) -> bool:
    """Keys say what a dict's numbers are. Bare numbers are times only if they behave so."""
    if all(isinstance(entry.value, Mapping) for entry in found):
        return True
    spans = [(e.start, e.end) for e in found if e.start is not None and e.end is not None]
    if len(spans) < len(found) or any(end < start for start, end in spans):
        return False
    if all(entry.label is not None for entry in found):
        return True
    are_apart = all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
    return are_apart and any(time % 1 for span in spans for time in span)


def _hides_times(entry: Entry, is_named: bool, others_are_timed: bool) -> bool:
    """Whether an entry with no start has times in some other form, rather than no times at all."""
    if not isinstance(entry.value, Mapping):
        is_unknown = entry.form.start is None and any(map(_has_number, entry.value))
        return is_unknown and (others_are_timed or (is_named and _has_fraction(entry.value)))
    if any(is_about_time(key) and _has_number(value) for key, value in entry.value.items()):
        return entry.end is None or not others_are_timed
    # A word with two unexplained numbers, such as {"w": "he", "s": 0.2, "e": 0.5}.
    numbers = [key for key, value in entry.value.items() if _has_fraction(value)]
    unexplained = [k for k in numbers if not re.search("conf|score|prob", plain_name(k))]
    has_pair = any(map(entries.is_pair, entry.value.values()))
    return is_named and not others_are_timed and (len(unexplained) > 1 or has_pair)


def _with_durations(items: Sequence[Record], forms: list[Form], name: str) -> list[Form]:
    """In `["he", 0.2, 0.3]` the second number is an end, or in lhotse's lists a duration."""
    bare = [
        entries.times_of(item, form)
        for item, form in zip(items, forms, strict=True)
        if form.start == (1,)
    ]
    pairs = [(a, b) for a, b in bare if a is not None and b is not None]
    backwards = sum(b < a for a, b in pairs)
    overlaps = sum(a + b > following + 0.01 for (a, b), (following, _) in itertools.pairwise(pairs))
    is_lhotses = "alignment" in name.split(".")[-2:-1]
    if backwards > overlaps or (is_lhotses and backwards == overlaps):
        return [f._replace(end=None, duration=f.end) if f.start == (1,) else f for f in forms]
    return forms


def _parallel_lists(record: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, TimedList]]:
    """Lists of one length, such as `words`, `word_starts` and `word_ends`, as one timed list."""
    lists = {n: v for n, v in record.items() if isinstance(v, list | tuple) and v}
    groups: dict[str, dict[str, str]] = {}  # by what the names start with: each key's column
    for name, values in lists.items():
        role = _ROLE_IN_NAME.fullmatch(plain_name(name))
        if role and all(v is None or is_number(v) or entries.is_pair(v) for v in values):
            groups.setdefault(role[1] or "", {})[role[2]] = name
    taken = {name for columns in groups.values() for name in columns.values()}
    for stem, columns in groups.items():
        length = len(lists[next(iter(columns.values()))])
        if any(len(lists[name]) != length for name in columns.values()):
            continue
        for name, values in lists.items():
            if name in taken or len(values) != length or isinstance(values[0], Mapping | list):
                continue
            key = plain_name(name)
            is_label = entries.form_of({key: "a"}) != Form() or (stem and key.startswith(stem))
            if is_label or prefix or length >= _SURELY_PARALLEL:
                columns[key] = name
                taken.add(name)
        rows = zip(*map(lists.__getitem__, columns.values()), strict=True)
        items = [dict(zip(columns, row, strict=True)) for row in rows]
        first = next(iter(columns.values()))
        found = [_entry(item, entries.form_of(item), prefix + first) for item in items]
        if any(entry.start is not None for entry in found):
            yield first, TimedList(prefix + first, found, "parallel", columns)


def _last_name(name: str) -> str:
    return plain_name(name.rpartition(".")[2])


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def _has_number(value: object) -> bool:
    return any(entries.to_number(leaf) is not None for leaf in _leaves(value))


def _has_fraction(value: object) -> bool:
    return any((entries.to_number(leaf) or 0) % 1 for leaf in _leaves(value))


def _not_understood(name: str, example: object) -> CodeclabError:
    return CodeclabError(
        f"its {name} has times in an unknown form, such as {example!r:.60}; give each entry as "
        f'{{"word": ..., "start": ..., "end": ...}}, or pass --drop-times {name.partition(".")[0]}'
    )
