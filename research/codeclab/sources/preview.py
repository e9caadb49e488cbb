"""Showing how a source's rows were read, so that a user sees a misreading at once."""

from codeclab.display.escaping import printable
from codeclab.errors import unless_bad_input
from codeclab.sources.base import Row, Source

_LONGEST_TEXT = 60


def describe(source: Source, row: Row) -> str:
    """One line with the row's audio, span, channel and text, or else with its fault."""
    with unless_bad_input() as caught:
        return printable(f"{source.where(row)}: {row.fault or _understood(source, row)}")
    return printable(f"{source.where(row)}: {caught.error}")


def _understood(source: Source, row: Row) -> str:
    start, duration = source.reader.segment(row)
    end = "the end" if duration is None else f"{start + duration:.10g} s"
    span = f"{start:.10g} s to {end}" if start or duration else "whole"
    channels = source.reader.channels(row)
    channel = f"channel {' and '.join(map(str, channels))}" if channels else "all channels"
    text = source.options.cells(source.reader.complete(row)).get("text")
    more = "..." if len(str(text)) > _LONGEST_TEXT else ""
    words = "no text" if text is None else f'"{text!s:.{_LONGEST_TEXT}}{more}"'
    return f"{(row.audio and row.audio.name) or 'its own audio'} | {span} | {channel} | {words}"
