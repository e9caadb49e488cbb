"""A piece's id and times, which make it an ordinary segment of its recording."""

import contextlib

from codeclab.corpus.format.records import Span
from codeclab.corpus.preparation.options import Fields
from codeclab.errors import CodeclabError
from codeclab.sources.options import SourceOptions
from codeclab.sources.times import is_blank, to_seconds

RECORDING_ID = "recording_id"


def as_segment(
    fields: Fields,
    options: SourceOptions,
    span: Span,
    *,
    is_divided: bool,
    adds_times: bool,
    adds_recording_id: bool,
    row_start: int = 0,
) -> Fields:
    """A source row's fields, as they are for that `span` of its audio.

    Its own columns of times change, in their own unit. With `adds_times`, a row that does not say
    where it starts or how long it is gains `offset` and `duration`. `row_start` is the row's
    own first sample in its file, for a row that states none.
    """
    fields = fields | _times(fields, options, span, adds_times, row_start)
    # The rows of joined corpora have None in one another's columns.
    name = options.column("id", [name for name, value in fields.items() if not is_blank(value)])
    if name is None:
        return fields
    if adds_recording_id and is_blank(fields.get(RECORDING_ID)):
        fields[RECORDING_ID] = fields[name]
    if adds_recording_id:  # so that the ids of whole and of divided rows have one type
        fields[name] = str(fields[name])
    if is_divided:
        start, end = (
            round(1000 * at / span.rate) for at in (span.start, span.start + span.samples)
        )
        fields[name] = f"{fields[name]}-{start:08}-{end:08}"
    return fields


def _times(
    fields: Fields, options: SourceOptions, span: Span, adds_times: bool, row_start: int
) -> Fields:
    def in_unit(samples: int, after: float = 0.0) -> float:
        if options.time_unit == "samples":
            return round(after) + samples
        per_second = 1000 if options.time_unit == "milliseconds" else 1
        first = round(after / per_second * span.rate)  # the sample at which reading began
        return round((first + samples) / span.rate * per_second, 7)  # finer than any sample

    columns, stated = _columns_of_times(fields, options), _stated_times(fields, options)
    changed: Fields = {}
    for role in ("offset", "start"):
        if role in stated:
            changed[columns[role]] = in_unit(span.start, stated[role])
    start = stated.get("start", stated.get("offset", 0.0))
    if "end" in columns:
        changed[columns["end"]] = in_unit(span.start + span.samples, start)
    if "duration" in columns:
        changed[columns["duration"]] = in_unit(span.samples)

    def add(role: str, value: float) -> None:
        name = columns.get(role, role)
        if role in columns or (adds_times and name not in fields):
            changed[name] = value

    if not stated.keys() & {"offset", "start"}:
        add("start" if "start" in columns else "offset", in_unit(row_start + span.start))
    if not columns.keys() & {"end", "duration"}:
        add("duration", in_unit(span.samples))
    return changed


def _columns_of_times(fields: Fields, options: SourceOptions) -> dict[str, str]:
    """The column of each role of time, unless it holds something else, such as words' starts."""
    filled = [name for name, value in fields.items() if value is not None]
    roles = {**options.roles(fields), **options.roles(filled)}
    ignored = ("start", "end") if options.start_column == "" else ()
    wanted = (role for role in ("offset", "start", "end", "duration") if role not in ignored)
    return {
        role: roles[role]
        for role in wanted
        if role in roles and not isinstance(fields[roles[role]], list | dict)
    }


def _stated_times(fields: Fields, options: SourceOptions) -> dict[str, float]:
    stated = {}
    for role, name in _columns_of_times(fields, options).items():
        with contextlib.suppress(CodeclabError):  # a note that is no time, or Kaldi's end of -1
            if (value := to_seconds(fields[name], role)) is not None:
                stated[role] = value
    return stated
