"""A worker's task: bring one recording's record up to date."""

import dataclasses
import functools
import json
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import xxhash

from codeclab.corpus.job.progress import Reporter
from codeclab.errors import CodeclabError, StoreError
from codeclab.segmenting import folder as files
from codeclab.segmenting import inputs
from codeclab.segmenting.causes import BadAlignmentError, SetupError
from codeclab.segmenting.finish import Listed
from codeclab.segmenting.models import Models
from codeclab.segmenting.recording import Given, segment_recording
from codeclab.segmenting.records import Record, Result, Segmented, same_recipe
from codeclab.segmenting.sound import RATE, Sound
from codeclab.storage.locations import Location


@dataclasses.dataclass(frozen=True)
class Task:
    listed: Listed
    recording: inputs.Recording
    folder: Location
    started: float  # when the run began, as `time.time` gives it

    def to_read(self) -> None:
        """Nothing is read ahead, since a recording's models take far longer than decoding it."""


class Done(NamedTuple):
    listed: Listed
    is_new: bool  # whether the models ran
    failure: str | None


def run_task(models: Models, task: Task, _: Iterator[object], reporter: Reporter) -> Done:
    recording, tally = task.recording, _Tally(reporter)
    stored = files.load_record(task.folder, recording.id)
    earlier, is_new = stored.result if stored else None, False
    try:
        place, given = inputs.describe(recording, models.options.speaker_model is not None)
        result, is_new = _result(models, task, given, earlier, tally)
        record = Record(recording.id, place, result)
    except (StoreError, SetupError):
        raise
    except CodeclabError as error:
        record = Record(recording.id, None, earlier, str(error))
    if record != stored:
        files.save_record(task.folder, record)
    tally.close()
    if record.failure:
        reporter.failed(task.listed.failure(record.failure))
    return Done(task.listed, is_new, record.failure)


def _result(
    models: Models, task: Task, given: Given, earlier: Result | None, tally: "_Tally"
) -> tuple[Result, bool]:
    """Also whether it is new, and not the `earlier` one."""
    reader, row = task.recording.reader, task.recording.row
    recipe = models.recipe(transcribes=not given.text)
    text = xxhash.xxh3_64_hexdigest(json.dumps(given).encode())
    if earlier and not (earlier.given == text and same_recipe(earlier.recipe, recipe)):
        earlier = None
    key = reader.audio_key(row, task.started)
    stamp = key.hex() if key else None
    if earlier and stamp and earlier.stamp == stamp:
        return earlier, False
    sound = Sound(functools.partial(reader.read, row, RATE))
    if earlier and earlier.audio == sound.digest:
        return msgspec.structs.replace(earlier, stamp=stamp), False

    tally.open(sound.seconds)
    try:
        found, fault = segment_recording(sound, given, models, tally.update), None
    except BadAlignmentError as error:
        found, fault = Segmented(sound.seconds), str(error)
    return Result(recipe, text, sound.digest, stamp, found, fault), True


class _Tally:
    """Tells a reporter of one recording. What the models did not go through counts as skipped."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._left: float | None = None  # seconds

    def open(self, seconds: float) -> None:
        self._reporter.opened(seconds)
        self._left = seconds

    def update(self, seconds: float) -> None:
        self._reporter.update(seconds)
        self._left = (self._left or 0) - seconds

    def close(self) -> None:
        if self._left is None:
            self._reporter.opened(0)
        elif self._left > 0:
            self._reporter.skipped(self._left)
