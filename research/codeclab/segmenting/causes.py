"""Why a part of a recording is in no clip, and why a run ends."""

import enum

from codeclab.errors import CodeclabError


class Cause(enum.StrEnum):
    """The values are stored, and shown to users."""

    NOT_IN_TEXT = "speech that the text lacks"
    ALIGNED_BADLY = "aligned badly"
    NO_PAUSE = "no pause to cut in"
    TWO_SPEAKERS = "two speakers at once"
    NO_SPEAKER = "no known speaker"
    TOO_SHORT = "too short"
    TOO_LONG = "too long"
    NO_SPEECH = "pauses, music or noise"


class SetupError(CodeclabError):
    """A model or a user's function is at fault and no recording is, so this ends the run."""


class BadAlignmentError(CodeclabError):
    """A recording does not say its text. Trying again would give the same."""
