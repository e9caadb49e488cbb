"""What is stored of each recording. Times are seconds from the start of the source's row."""

import math

import msgspec

from codeclab.segmenting.causes import Cause

# The options and models that made a result. A list is a function's output for a test sound.
Recipe = dict[str, str | int | float | list[float | None] | None]


class Word(msgspec.Struct, frozen=True, array_like=True):
    word: str
    start: float
    end: float


class KeptClip(msgspec.Struct, frozen=True):
    start: float
    end: float
    text: str
    words: list[Word]
    confidence: float
    speaker: str | None
    scores: dict[str, float | None]  # by metric


class LeftOut(msgspec.Struct, frozen=True):
    start: float
    end: float
    cause: Cause
    text: str = ""


class Segmented(msgspec.Struct, frozen=True):
    """The clips of one recording, and what is in none."""

    seconds: float
    clips: list[KeptClip] = []
    left_out: list[LeftOut] = []  # without the pauses
    unsaid_words: int = 0  # of the user's text


class Result(msgspec.Struct, frozen=True):
    """The costly work on a recording, with all that it depends on."""

    recipe: Recipe
    given: str  # a hash of the recording's text and turns
    audio: str  # and of its samples
    stamp: str | None  # of its file's size and times; while that stays the same, so does `audio`
    segmented: Segmented
    fault: str | None = None  # why it has no clips, if it does not say its text


class Place(msgspec.Struct, frozen=True):
    """How a clip's row names the recording."""

    recording_id: str
    audio: str  # an absolute path or a URL
    offset: float  # of the source's row within that file
    channels: list[int] | None
    columns: dict[str, object]  # those of the source's row that hold for each clip
    speakers_of: str | None = None  # starts its speakers' names, if other rows may share them
    file_seconds: float | None = None  # of the whole file, if it states its length


class Record(msgspec.Struct, frozen=True):
    """A recording's file. A `result` outlives a `fault`, which may be a passing one."""

    id: str
    place: Place | None = None
    result: Result | None = None
    fault: str | None = None

    @property
    def failure(self) -> str | None:
        return self.fault or (self.result.fault if self.result else None)


def same_recipe(one: Recipe, other: Recipe) -> bool:
    """Another device may round a function's output otherwise."""

    def same(a: object, b: object) -> bool:
        if not (isinstance(a, list) and isinstance(b, list) and len(a) == len(b)):
            return a == b
        return all(
            x == y if None in (x, y) else math.isclose(x, y, rel_tol=2e-3, abs_tol=2e-3)
            for x, y in zip(a, b, strict=True)
        )

    return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
