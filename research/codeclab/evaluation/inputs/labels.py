"""Each clip's phones, timed from the clip's start: from the user's files, or from a recogniser."""

import bisect
import collections
import itertools
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from codeclab.errors import CodeclabError
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.clips import LoadedClip
from codeclab.evaluation.inputs.label_files import ROUNDING_SECONDS, in_order, read_alignments
from codeclab.evaluation.inputs.matching import ClipNames, Match, Scope, by_scopes
from codeclab.evaluation.metrics.base import Label
from codeclab.evaluation.metrics.waves import playable
from codeclab.sources.times import to_channels
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.recognition.recogniser import Recogniser

_OVERHANG_SECONDS = 0.5  # by which labels may end after their clip, or a TextGrid before it
_LONGEST_USUAL_PHONE_SECONDS = 3  # even in song; counted in frames or milliseconds, they are longer
_SLIVER_SECONDS = 1e-6  # a label that only touches the clip may overlap it by a rounding error


class Labeller(Protocol):
    origin: str  # for the report's record
    title_suffix: str  # for the heading of each column that uses the labels

    def of(self, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache) -> list[list[Label]]:
        """Each clip's labels, in order."""


class ModelLabels:
    """The letters that a recogniser writes, for when the user gives no phones."""

    title_suffix = " (model-labelled)"

    def __init__(self, recogniser: "Recogniser") -> None:
        self._recogniser = recogniser
        self.origin = f"model-labelled: letters of {recogniser.name}"

    def of(self, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache) -> list[list[Label]]:
        waves = [playable(clip.waves[rate]) for clip in clips]
        key = digest("letters", self._recogniser.digest, rate, waves)
        found = cache.fetch(key, lambda: self._recogniser.timed_letters(waves, rate))
        return [list(map(Label._make, letters)) for letters in found]


class FileLabels:
    """The phones in a CTM file, or in a folder of TextGrid and CTM files.

    Each clip gets those of its own channels and its own span.

    Raises:
        CodeclabError: If the labels cannot belong to the clips that they are named after.
    """

    title_suffix = ""

    def __init__(self, place: PathLike, names: ClipNames) -> None:
        place = Path(place).expanduser()
        self.origin = f"labels of {place}"
        self._alignments = read_alignments(place)
        self._channel_names = {name for x in self._alignments.values() for name in x.phones}
        self._matches = names.match(list(self._alignments), place)

        channels_taken = collections.defaultdict(set)
        for match in self._matches.values():
            channels_taken[match.file].add(match.excerpt.channels)
        self._phones: dict[object, list[Label]] = {}  # by `_track`
        for match in self._matches.values():
            if _track(match) not in self._phones:
                is_divided = len(channels_taken[match.file]) > 1
                self._phones[_track(match)] = self._phones_of_channels(match, is_divided)

        self._scopes: dict[int, Scope] = {}
        for group in by_scopes(self._matches):
            scope = self._choose_scope(list(group.values()))
            self._scopes |= dict.fromkeys(group, scope)
            for match in group.values():
                self._refuse_misplaced(match, scope)
                self._refuse_short_textgrid(match, scope)
        self._refuse_other_units(place)

    def of(self, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache) -> list[list[Label]]:
        return [
            self._within(self._matches[at], self._scopes[at]) if at in self._matches else []
            for at in (clip.position for clip in clips)
        ]

    def _phones_of_channels(self, match: Match, is_divided: bool) -> list[Label]:
        """The phones of the clip's channels. `is_divided`: other clips take other channels."""
        path, by_channel, _ = self._alignments[match.file]
        wanted = match.excerpt.channels
        first, *others = by_channel
        # A TextGrid has no channels, and many aligners write one number on every line of a CTM.
        has_channels = bool(others) or (
            first is not None and not (first.isdecimal() and len(self._channel_names) == 1)
        )
        if is_divided and not has_channels:
            raise CodeclabError(
                f"{path}: does not say which channel of {match.file} each label is of, but the "
                "clips take different channels; give a CTM file with the channels A and B, or "
                "give each clip an id and labels of its own"
            )
        is_clips_own = not (others or match.names_recording or is_divided)
        kept = list(by_channel)
        if wanted and has_channels and not is_clips_own:
            kept = [name for name in kept if self._channel_number(path, str(name)) in wanted]
        return in_order(path, match.file, itertools.chain(*(by_channel[name] for name in kept)))

    def _channel_number(self, path: Path, name: str) -> int:
        """A CTM's channel, counted from 0. NIST counts from 1, and some tools from 0."""
        if name.isdecimal():
            return int(name) - ("0" not in self._channel_names)
        if (side := to_channels(name)) is None:
            raise CodeclabError(f"{path}: has the channel {name}; name them A and B, or 1 and 2")
        return side[0]

    def _choose_scope(self, group: list[Match]) -> Scope:
        """Where the times of these clips' labels start.

        An aligner's phones lie inside the audio that it was given, and what a corpus cuts away is
        silence. So a scope that puts every phone inside some clip is taken to be right.
        """
        scopes = group[0].scopes
        distinct = list({(_track(x), x.excerpt.segment): x for x in group}.values())
        total = sum(_duration(self._phones[track]) for track in set(map(_track, group)))
        inside = {s: sum(_duration(self._within(x, s)) for x in distinct) for s in scopes}
        complete = [s for s in scopes if inside[s] >= total - 2 * ROUNDING_SECONDS * len(distinct)]
        ends_with_clips = all(
            abs(self._alignments[x.file].end - x.seconds) <= ROUNDING_SECONDS for x in group
        )
        if complete:
            return Scope.CLIP if ends_with_clips and Scope.CLIP in complete else complete[0]
        if not group[0].names_recording or len(scopes) == 1:
            return max(scopes, key=inside.__getitem__)

        # The clips are only a part of what was labelled.
        wider = sorted(set(scopes) - {Scope.CLIP}, key=lambda s: (-inside[s], s.value))
        best, worst = wider[0], wider[-1]
        differ = [x for x in group if abs(x.start(best) - x.start(worst)) > ROUNDING_SECONDS]
        if differ and inside[worst] > inside[best] / 2:
            name = differ[0].file
            raise CodeclabError(
                f"{self._alignments[name].path}: the times of {name} may count from the start of "
                f"{differ[0].excerpt.recording} or of a segment of it; name labels of the whole "
                "recording as its file is named, and labels of one clip by the clip's id"
            )
        return best

    def _refuse_misplaced(self, match: Match, scope: Scope) -> None:
        """Labels of one clip that lie outside it are in other units, or are of other audio."""
        phones = self._phones[_track(match)]
        if not phones or Scope.RECORDING is scope or Scope.CLIP not in match.scopes:
            return
        end = match.start(scope) + match.seconds
        if scope is Scope.CLIP:
            is_misplaced = phones[-1].end > end + _OVERHANG_SECONDS
        else:  # trimming may have cut off some faint phones
            is_own = not match.names_recording
            is_misplaced = is_own and _duration(self._within(match, scope)) < _duration(phones) / 2
        if is_misplaced:
            raise CodeclabError(
                f"{self._alignments[match.file].path}: {match.file} has labels from "
                f"{phones[0].start:g} to {phones[-1].end:g} s, but its clip ends at {end:g} s; "
                "give times in seconds from the clip's start"
            )

    def _refuse_short_textgrid(self, match: Match, scope: Scope) -> None:
        """A TextGrid states its audio's length. What it leaves of a clip would count as a pause."""
        path, by_channel, length = self._alignments[match.file]
        end = match.start(scope) + match.seconds
        if None in by_channel and length < end - _OVERHANG_SECONDS:
            raise CodeclabError(
                f"{path}: is of {length:g} s of audio, but its clip ends at {end:g} s; align the "
                "same audio that is evaluated"
            )

    def _refuse_other_units(self, place: Path) -> None:
        """A recording's labels may run past any one clip, so only their lengths show the unit."""
        lengths = [x.end - x.start for phones in self._phones.values() for x in phones]
        if lengths and (usual := statistics.median(lengths)) > _LONGEST_USUAL_PHONE_SECONDS:
            raise CodeclabError(
                f"{place}: half of its phones last {usual:g} s or more; give phones, with times in "
                "seconds and not in frames or milliseconds"
            )

    def _within(self, match: Match, scope: Scope) -> list[Label]:
        """The phones that overlap the clip, cut to it and timed from its start."""
        phones, offset = self._phones[_track(match)], match.start(scope)
        first = max(bisect.bisect(phones, offset, key=lambda label: label.start) - 1, 0)
        stop = bisect.bisect(phones, offset + match.seconds, key=lambda label: label.start)
        cut = (
            Label(max(start - offset, 0), min(end - offset, match.seconds), name)
            for start, end, name in phones[first:stop]
        )
        return [label for label in cut if label.end - label.start > _SLIVER_SECONDS]


def _track(match: Match) -> tuple[str, tuple[int, ...] | None]:
    """Clips with the same track take their labels from the same list."""
    return match.file, match.excerpt.channels


def _duration(labels: Iterable[Label]) -> float:
    return sum(label.end - label.start for label in labels)
