"""The page of an output: each recording's timeline, and the least confident clips to listen to."""

import base64
import heapq
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import soundfile

from codeclab.display import pages
from codeclab.errors import unless_bad_input
from codeclab.formats.audio.reading import Segment
from codeclab.segmenting import folder as files
from codeclab.segmenting.causes import Cause
from codeclab.segmenting.corrections import Line, Mark
from codeclab.segmenting.records import Record
from codeclab.segmenting.sound import RATE
from codeclab.segmenting.summary import Summary, counted
from codeclab.sources.memory import MemorySource
from codeclab.sources.options import SourceOptions
from codeclab.storage.locations import Location

_CLIPS_HEARD = 12
_MARKS_A_PAGE = 10_000  # about nine hours
_STRIP_SECONDS = 300  # of one line of a timeline
_SPEAKER_COLOURS = 6


class _Block(NamedTuple):
    """Of a timeline. `left` and `width` are percentages of its strip."""

    left: float
    width: float
    kind: str
    opacity: float
    title: str


class _Timeline(NamedTuple):
    name: str
    facts: str
    failure: str | None
    strips: list[tuple[str, float, list[_Block]]]  # each with its start, and its length in percent


class Page:
    """Collects recordings, and writes a file whenever it has enough for one."""

    def __init__(self, folder: Location, options: SourceOptions) -> None:
        self._folder = folder
        self._options = SourceOptions(allow=options.allow)
        self._first: list[_Timeline] | None = None  # is written last, with the summary
        self._timelines: list[_Timeline] = []
        self._number, self._marks = 1, 0
        self._least_confident: list[Line] = []

    def add(
        self, record: Record, lines: Sequence[Line], deleted: Sequence[Mark], failure: str | None
    ) -> None:
        if self._marks >= _MARKS_A_PAGE:
            self._turn(has_next=True)
        self._timelines.append(timeline := _timeline(record, lines, deleted, failure))
        self._marks += 10 + sum(len(blocks) for *_, blocks in timeline.strips)
        judged = (line for line in lines if line.is_ours)
        self._least_confident = heapq.nsmallest(
            _CLIPS_HEARD, [*self._least_confident, *judged], key=lambda x: x.fields["confidence"]
        )

    def write(self, summary: Summary) -> None:
        self._turn(has_next=False)
        heard = [
            (line.fields, _clock(line.mark.start), self._audio(line))
            for line in self._least_confident
        ]
        self._write(1, self._first or [], self._number > 2, summary, heard)
        for name in self._folder.names():
            if (page := re.fullmatch(r"index-(\d+)\.html", name)) and int(page[1]) >= self._number:
                (self._folder / name).remove()

    def _turn(self, has_next: bool) -> None:
        if self._first is None:
            self._first = self._timelines
        else:
            self._write(self._number, self._timelines, has_next)
        self._timelines, self._marks, self._number = [], 0, self._number + 1

    def _write(
        self,
        number: int,
        timelines: list[_Timeline],
        has_next: bool,
        summary: Summary | None = None,
        heard: Sequence[object] = (),
    ) -> None:
        html = pages.render_html(
            "segmenting.html",
            title=self._folder.name or self._folder.shown,
            summary=summary,
            heard=heard,
            timelines=timelines,
            previous=_name(number - 1) if number > 1 else None,
            next=_name(number + 1) if has_next else None,
        )
        (self._folder / _name(number)).write(html.encode(errors="backslashreplace"))

    def _audio(self, line: Line) -> str | None:
        """A data URL, so that the page plays wherever it is copied to."""
        with unless_bad_input():
            whole = {name: line.fields.get(name) for name in ("audio", "channel")}
            source = MemorySource([whole], self._options)
            # A crop is sought, where a segment of an MP3 file would decode all of that.
            crop = Segment(line.fields["offset"], line.fields["duration"])
            wave = np.concatenate(list(source.reader.read(next(source.scan()), RATE, crop)))
            soundfile.write(file := io.BytesIO(), wave.clip(-1, 1), RATE, "PCM_16", format="FLAC")
            return f"data:audio/flac;base64,{base64.b64encode(file.getvalue()).decode()}"
        return None


def _name(number: int) -> str:
    return files.PAGE if number == 1 else f"index-{number}.html"


def _clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{second:02}"
        if minutes >= 60
        else f"{minutes}:{second:02}"
    )


def _timeline(
    record: Record, lines: Sequence[Line], deleted: Sequence[Mark], failure: str | None
) -> _Timeline:
    if failure or not (record.place and record.result):
        return _Timeline(record.id, "", failure, [])
    found, origin = record.result.segmented, record.place.offset
    scale = min(max(found.seconds, 1), _STRIP_SECONDS)
    starts = np.arange(0, found.seconds, scale).tolist()
    strips = [
        (_clock(origin + at), 100 * min(found.seconds - at, scale) / scale, list[_Block]())
        for at in starts
    ]

    def draw(start: float, end: float, kind: str, about: str, opacity: float = 1) -> None:
        """The times count from the file's start. A block may go on in the next strip."""
        first, last = (start - origin) / scale, (end - origin) / scale
        for strip in range(max(int(first), 0), min(int(last) + 1, len(strips))):
            left, right = max(first - strip, 0), min(last - strip, 1)
            title = f"{_clock(start)}, {end - start:.1f} s, {about}"
            strips[strip][2].append(_Block(100 * left, 100 * (right - left), kind, opacity, title))

    for each in found.left_out:
        kind = "extra" if each.cause == Cause.NOT_IN_TEXT else "bad"
        draw(origin + each.start, origin + each.end, kind, f"{each.cause}\n{each.text}".strip())
    for mark in deleted:
        draw(mark.start, mark.end, "deleted", "deleted by you")
    speakers = dict.fromkeys(str(line.fields.get("speaker")) for line in lines)
    colours = dict(zip(speakers, itertools.cycle(range(_SPEAKER_COLOURS))))
    for line in lines:
        speaker, confidence = line.fields.get("speaker"), line.fields.get("confidence")
        about = f"confidence {confidence}" if line.is_ours else "corrected by you"
        about += f"{f', {speaker}' if speaker else ''}\n{line.fields.get('text')}"
        kind = f"speaker{colours[str(speaker)]}" if line.is_ours else "corrected"
        opacity = max(line.fields["confidence"], 0.5) ** 2 if line.is_ours else 1
        draw(line.mark.start, line.mark.end, kind, about, opacity)

    kept = sum(line.mark.end - line.mark.start for line in lines)
    facts = f"{counted(len(lines), 'clip')}, {_clock(kept)} of {_clock(found.seconds)}"
    facts += f", {len(speakers)} speakers" if len(speakers) > 1 else ""
    return _Timeline(record.id, facts, None, strips)
