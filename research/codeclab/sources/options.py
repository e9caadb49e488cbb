"""What a source's columns mean: one table of roles, and the options that override it."""

import codecs
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from codeclab.errors import CodeclabError
from codeclab.sources.times import Times, stated_times, to_channels

# Each role's usual names, best first.
ROLES = {
    "audio": (
        *("audio", "audio_filepath", "audio_path", "audio_file", "wav", "wav_path", "wav_filename"),
        *("file_name", "filename", "filepath", "file_path", "path", "file"),
    ),
    "text": ("text", "transcript", "transcription", "sentence", "txt", "normalized_text"),
    "id": ("id", "utt_id", "utterance_id"),
    "speaker": ("speaker", "speaker_id", "spk", "spk_id", "client_id"),
    "offset": ("offset",),
    "duration": ("duration",),
    "start": ("start", "start_time", "begin", "begin_time"),
    "end": ("end", "end_time", "stop"),
    "channel": ("channel_selector", "channel"),
}
TIME_ROLES = ("offset", "start", "end")  # a row with one of these is a segment
TIME_UNITS = ("seconds", "milliseconds", "samples")
TIME_ORIGINS = ("recording", "segment")  # what a segment's word times may count from
# What is refused unless `--allow` names it.
ALLOWANCES = {
    "unused-files": "audio, shards or transcripts that no row uses",
    "shared-audio": "rows with different texts for the same audio",
    "cancelling-channels": "channels whose mix is near silence",
    "over-range": "samples a hundred times full scale",
    "gaps": "timestamps that skip",
    "extra-bytes": "more in an audio file than its header declares",
}


@dataclasses.dataclass(frozen=True)
class SourceOptions:
    """How to read a source. Every field is a flag and a keyword argument of the same name.

    A `*_column` that is None is found by its usual names. An empty name means there is none.
    """

    audio_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    audio_root: str | None = None  # what relative paths start from
    encoding: str | None = None
    columns: str | Sequence[str] | None = None  # the cells of a list with no header: "audio,text"
    offset_column: str | None = None
    duration_column: str | None = None
    start_column: str | None = None
    end_column: str | None = None
    channel_column: str | None = None
    channel: int | str | None = None  # for rows that name no channel; by default all are mixed
    time_unit: str | None = None  # one of `TIME_UNITS`; by default seconds, if they look so
    allow: str | Sequence[str] | None = None  # some of `ALLOWANCES`: "gaps,unused-files"
    word_times_from: str | None = None  # one of `TIME_ORIGINS`; by default, the one that fits
    drop_times: str | Sequence[str] | None = None  # columns whose times are not to be used
    subtitles: str | None = None  # the language to read, where a recording has several: "en"

    def __post_init__(self) -> None:
        if unknown := sorted(self.allowed - ALLOWANCES.keys()):
            raise CodeclabError(f"allow: {unknown[0]!r} is unknown; give {', '.join(ALLOWANCES)}")
        if self.time_unit not in (None, *TIME_UNITS):
            raise CodeclabError(f"time_unit: is {self.time_unit!r}; give {', '.join(TIME_UNITS)}")
        if self.word_times_from not in (None, *TIME_ORIGINS):
            raise CodeclabError(
                f"word_times_from: is {self.word_times_from!r}; give recording or segment"
            )
        if not isinstance(self.subtitles, str | None):
            raise CodeclabError(f"subtitles: is {self.subtitles!r}; give a language, such as 'en'")
        if self.channel is not None and to_channels(self.channel) is None:
            raise CodeclabError(f"channel: is {self.channel!r}; give 0, 1, 2..., left or right")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise CodeclabError(
                f"encoding: {self.encoding!r} is unknown; give one such as cp1252 or gbk"
            ) from None

    @functools.cached_property
    def allowed(self) -> frozenset[str]:
        return frozenset(filter(None, split_names(self.allow or ())))

    def meanings(self) -> dict[str, object]:
        """The options that were given, of those that say which audio and text a row is."""
        names = [f"{role}_column" for role in ROLES if role != "speaker"]
        names += ["channel", "time_unit", "word_times_from", "drop_times"]
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.channel is not None:
            given["channel"] = to_channels(self.channel)
        if self.drop_times is not None:
            given["drop_times"] = split_names(self.drop_times)
        return given

    def chosen(self, role: str) -> str | None:
        """The column that the user named for `role`."""
        return getattr(self, f"{role}_column", None)

    def column(self, role: str, names: Iterable[str]) -> str | None:
        """Which of `names` plays `role`, whatever its letter case."""
        return self.roles(names).get(role)

    def roles(self, names: Iterable[str]) -> Mapping[str, str]:
        """The column of each role that one of `names` plays."""
        return _find(self._chosen, tuple(names))

    def cells(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A row's values by role, as in `{"audio": "a.wav", "text": "Hello."}`."""
        return {role: fields[name] for role, name in self.roles(fields).items()}

    def times(self, fields: Mapping[str, Any]) -> Times:
        return stated_times(self.cells(fields), self.start_column != "")

    @functools.cached_property
    def _chosen(self) -> tuple[str | None, ...]:
        return tuple(map(self.chosen, ROLES))


def rate_beside(fields: Mapping[str, Any]) -> object:
    """The sample rate that a row gives for a bare array."""
    return next(filter(None, map(fields.get, ("sampling_rate", "sample_rate", "sr"))), None)


def split_names(given: str | Sequence[str]) -> list[str]:
    """The names in a list, or in one string with commas between them."""
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given)]


@functools.lru_cache(maxsize=1024)
def _find(chosen: tuple[str | None, ...], names: tuple[str, ...]) -> dict[str, str]:
    folded = {name.strip().casefold(): name for name in reversed(names)}
    found = {}
    for role, own in zip(ROLES, chosen, strict=True):
        wanted = ROLES[role] if own is None else [own.casefold()] if own else []
        if own and own in names:
            found[role] = own
        elif name := next(filter(None, map(folded.get, wanted)), None):
            found[role] = name
    return found
