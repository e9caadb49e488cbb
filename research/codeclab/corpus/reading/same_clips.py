"""Finding the rows of two corpora that are the same clip, whichever tokenizers encoded them."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from codeclab.checks import brief
from codeclab.corpus.format.own_columns import SAMPLES
from codeclab.corpus.format.records import RowAudio
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.provenance import Provenance
from codeclab.sources.options import SourceOptions
from codeclab.sources.times import to_channels

_ROUNDING_SECONDS = 0.002  # between one span's lengths at two rates
_PADDING_SECONDS = 0.1  # that a model may add to a clip, beside its last frame
_ADDRESS_ROLES = ("offset", "duration", "start", "end", "channel")


class Rows(NamedTuple):
    """What is known of a view's rows."""

    name: str
    provenance: Provenance
    names: Sequence[str]
    column: Callable[[str], list[Any]]
    records: np.ndarray
    audio: Sequence[RowAudio]
    options: Sequence[SourceOptions]  # that each row's source was read with

    @property
    def knows_recordings(self) -> bool:
        """False for imported codes, and for rows from before format version 4."""
        return bool((self.records["audio"] != 0).all() and (self.records["tie"] == 0).all())

    @property
    def seconds(self) -> np.ndarray:
        return np.array(self.column(SAMPLES), float) / self.provenance.sample_rate


def pairs(ours: Rows, theirs: Rows, on: str | None, missing: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of our rows and of theirs, pair by pair. The arguments are `add_codes`'s."""
    if missing not in ("refuse", "drop"):
        raise CodeclabError(f"missing is {brief(missing)}; give 'refuse' or 'drop'")
    found = _find(ours, theirs, on)
    lacking = np.flatnonzero(found < 0)
    if len(lacking) and (missing == "refuse" or len(lacking) == len(found)):
        raise CodeclabError(
            f"{theirs.name}: has no clip of the same audio and length for {len(lacking):,} of "
            f"{len(found):,} rows, such as row {lacking[0]}; make it by tokenizing this corpus, "
            "match by a column with on=, or leave such rows out with missing='drop'"
        )
    return np.flatnonzero(found >= 0), found[found >= 0]


def _find(ours: Rows, theirs: Rows, on: str | None) -> np.ndarray:
    """For each of our rows, the number of their row with the same clip; or else -1.

    Rows go by their recordings' content, or by the column `on`. Their lengths must agree too.
    """
    our_keys: Sequence[Hashable]
    their_keys: Sequence[Hashable]
    if on is None and ours.knows_recordings and theirs.knows_recordings:
        our_keys, their_keys = _content_keys(ours), _content_keys(theirs)
        tolerance = _ROUNDING_SECONDS
    else:
        on = on or _shared_name(ours, theirs)
        our_keys, their_keys = _named_keys(ours, theirs, on)
        _check_unique(their_keys, on, theirs.name)
        frames = (1 / side.provenance.frame_rate for side in (ours, theirs))
        tolerance = _PADDING_SECONDS + max(frames)

    by_key = collections.defaultdict(list)
    for row, key in enumerate(their_keys):
        by_key[key].append(row)
    by_key.pop(None, None)
    found, their_seconds = np.full(len(our_keys), -1), theirs.seconds.tolist()
    for at, (key, seconds) in enumerate(zip(our_keys, ours.seconds.tolist(), strict=True)):
        misfits = ((abs(their_seconds[row] - seconds), row) for row in by_key.get(key, ()))
        misfit, row = min(misfits, default=(np.inf, -1))
        found[at] = row if misfit <= tolerance else -1
    if on is not None:
        _check_one_clip_each(ours, found, on)
    return found


class _Clip(NamedTuple):
    recording: int
    start: float  # seconds, as the row's columns say
    within: float  # seconds after that, for a piece or a trimmed row
    channels: tuple[int, ...]


def _content_keys(rows: Rows) -> list[_Clip]:
    """Each row's recording, where in that it starts, and its channels."""
    roles = [options.roles(rows.names) for options in {id(o): o for o in rows.options}.values()]
    names = {role[name] for role in roles for name in _ADDRESS_ROLES if name in role}
    cells = {name: rows.column(name) for name in names}
    keys = []
    for at, recording in enumerate(rows.records["key"].tolist()):
        audio, options = rows.audio[at], rows.options[at]
        fields = {name: values[at] for name, values in cells.items()}
        start, named = None, None
        with unless_bad_input():  # cells that are no times or channels cut nothing
            start = options.times(fields).start
        with unless_bad_input():
            named = to_channels(options.cells(fields).get("channel"))
        channels = audio.channels or named or to_channels(options.channel) or ()
        within = audio.span.start / audio.span.rate if audio.span else 0.0
        keys.append(_Clip(recording, round(start or 0.0, 4), round(within, 4), tuple(channels)))
    return keys


def _shared_name(ours: Rows, theirs: Rows) -> str:
    roles = SourceOptions().roles(name for name in ours.names if name in theirs.names)
    if name := roles.get("id") or roles.get("audio"):
        return name
    raise CodeclabError(
        f"{ours.name} and {theirs.name}: one does not record its audio, and they share no column "
        "of ids; give on= a column that names each clip in both"
    )


def _named_keys(ours: Rows, theirs: Rows, column: str) -> tuple[list[Hashable], list[Hashable]]:
    """A path names a whole recording, so start times and channels count, if both have them."""
    our_keys, their_keys = _value_keys(ours, column), _value_keys(theirs, column)
    roles = [side.options[0].roles(side.names) for side in (ours, theirs) if side.options]
    if not any(role.get("audio") == column for role in roles):
        return our_keys, their_keys
    our_clips, their_clips = _content_keys(ours), _content_keys(theirs)
    by_start = all("offset" in role or "start" in role for role in roles)
    by_channel = all(any(clip.channels for clip in side) for side in (our_clips, their_clips))

    def placed(name: Hashable, clip: _Clip) -> Hashable:
        return name and (name, by_start and round(clip.start, 3), by_channel and clip.channels)

    return list(map(placed, our_keys, our_clips)), list(map(placed, their_keys, their_clips))


def _check_one_clip_each(ours: Rows, found: np.ndarray, column: str) -> None:
    """A view may repeat a clip, but one row's codes cannot be those of two different clips."""
    matched = found[found >= 0]
    if len(np.unique(matched)) == len(matched):
        return
    clips, first_match = _content_keys(ours), dict[int, int]()
    for at, row in enumerate(found.tolist()):
        if row >= 0 and clips[first := first_match.setdefault(row, at)] != clips[at]:
            raise CodeclabError(
                f"{ours.name}: rows {first} and {at} are different clips with the same {column}, "
                "so it does not say which clip a row is; give on= a column that does"
            )


def _value_keys(rows: Rows, column: str) -> list[Hashable]:
    """By the values' text: id 19 of a JSON manifest is id "19" of a CSV."""
    return [None if value in (None, "") else str(value) for value in rows.column(column)]


def _check_unique(keys: Sequence[Hashable], column: str, corpus: str) -> None:
    for value, count in collections.Counter(filter(None, keys)).most_common(1):
        if count > 1:
            value = value[0] if isinstance(value, tuple) else value
            raise CodeclabError(
                f"{corpus}: {count:,} rows have the {column} {value!r:.60}, so it does not say "
                "which clip a row is; give on= a column that does"
            )
