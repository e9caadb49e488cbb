"""A folder of audio that another program decoded, as a system.

A file may hold just its clip, or the longer audio that the clip was cut from, with or without a
corpus's gain. Its name does not tell which, so its length and its content are checked.
"""

import contextlib
import dataclasses
import functools
import math
import statistics
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError, CodeclabWarning, unless_bad_input
from codeclab.evaluation.inputs.clips import LoadedClip, spread
from codeclab.evaluation.inputs.matching import ClipNames, Match, Scope, by_scopes
from codeclab.evaluation.inputs.systems import (
    LENGTH_TOLERANCE_SECONDS,
    AudioSystem,
    Output,
    Waveform,
)
from codeclab.evaluation.metrics import lag
from codeclab.evaluation.metrics.waves import resample
from codeclab.formats import audio as audio_io
from codeclab.formats.audio.decoders import Decoder, open_decoder
from codeclab.formats.audio.reading import WHOLE, Segment, read_decoder
from codeclab.formats.audio.recording import Recording
from codeclab.storage.files import PathLike

_SAME_START_SECONDS = 1e-4
_CLIPS_COMPARED = 8  # with their files, to settle what lengths cannot
_COMPARING_RATE = 16000
_RECORDINGS_KEPT = 256


@dataclasses.dataclass(frozen=True)
class Decoded:
    """A system whose output is already in a folder, such as another codec's.

    Args:
        folder: Holds an audio file for each clip, named by the clip's id or path. The extension,
            letter case and sample rate are free. A segment, a piece or a channel may also be cut
            from a file that holds its whole recording.
        bitrate: In bit/s, for the tables and plots, and to pair it with another system.
        holds: What the files hold, "clips" or "recordings". By default that is checked, and a
            file whose length fits neither is refused. With "clips", any length is accepted.
        missing: What to do if a clip has no file, or one that cannot be read: "refuse", give it
            each metric's "worst" score, or "skip" it in every system's mean.
    """

    folder: PathLike
    bitrate: float | None = None
    _: dataclasses.KW_ONLY
    holds: Literal["clips", "recordings"] | None = None
    missing: Literal["refuse", "worst", "skip"] = "refuse"

    def __post_init__(self) -> None:
        if self.holds not in (None, "clips", "recordings"):
            raise CodeclabError(f"holds: is {brief(self.holds)}; give clips or recordings")
        if self.missing not in ("refuse", "worst", "skip"):
            raise CodeclabError(f"missing: is {brief(self.missing)}; give refuse, worst or skip")


class DecodedSystem(AudioSystem):
    """Finds each clip's part of a file when it is made, so that refusals come before any work."""

    def __init__(self, name: str, seed: int | None, given: Decoded, names: ClipNames) -> None:
        super().__init__(name, seed, given.bitrate)
        self._given = given
        self._selection = names.selection
        self._folder = Path(given.folder).expanduser()
        if not self._folder.is_dir():
            raise CodeclabError(
                f"{self._folder}: is not a folder; give the folder of the decoded audio"
            )
        self._replayed = functools.lru_cache(_RECORDINGS_KEPT)(self._replay)
        matches = names.match(audio_io.find_audio(self._folder), self._folder)
        self.missing = frozenset(self._selection.positions) - matches.keys()
        self._refuse_missing()

        self._lengths: dict[str, float] = {}  # in seconds, of the files that can be opened
        for file in dict.fromkeys(match.file for match in matches.values()):
            with self._unless_unreadable():
                self._lengths[file] = self._measure(file)
        self._matches = {at: x for at, x in matches.items() if x.file in self._lengths}
        self._refuse_mixed_channels()

        self._scopes: dict[int, Scope] = {}
        self._gains_db: dict[int, float] = {}
        for group in by_scopes(self._matches):
            self._scopes |= self._choose_scopes(group)
            self._gains_db |= self._choose_gains(group)

    def run(self, clip: LoadedClip, rate: int) -> Output:
        at = clip.position
        if at in self._matches:
            with self._unless_unreadable():
                samples, rate = self._read(at, self._scopes[at])
                return Waveform(samples * np.float32(10 ** (self._gains_db.get(at, 0) / 20)), rate)
        if self._given.missing == "worst":
            return Waveform(np.zeros(0, np.float32), rate)
        return f"the decoded file {'is missing' if at in self.missing else 'cannot be read'}"

    # Files that are missing or unusable.

    def _missing_error(self, cause: str) -> CodeclabError:
        return CodeclabError(
            f"{cause}, or give the folder the option missing=worst to count such clips as "
            "failures, or missing=skip to leave them out of every system's means"
        )

    def _refuse_missing(self) -> None:
        """A codec that gave up on its hardest clips would otherwise be judged on the easy ones."""
        if self._given.missing != "refuse":
            return
        # A clip that cannot be read is left out anyway, and needs no file.
        for position, _ in self._selection.peek(sorted(self.missing), _COMPARING_RATE):
            [row] = self._selection.rows([position])
            raise self._missing_error(
                f"{self._folder}: has no file for {len(self.missing):,} of "
                f"{len(self._selection.positions):,} clips, such as {self._selection.name(row)}; "
                "add the files"
            )

    @contextlib.contextmanager
    def _unless_unreadable(self) -> Iterator[None]:
        with unless_bad_input() as caught:
            yield
        if caught.error and self._given.missing == "refuse":
            raise self._missing_error(str(caught.error))

    def _refuse_mixed_channels(self) -> None:
        channels: dict[str, set[object]] = {file: set() for file in self._lengths}
        for match in self._matches.values():
            channels[match.file].add(match.excerpt.channels)
        for file in (file for file, taken in channels.items() if len(taken) > 1):
            with self._open(file) as decoder:
                is_mono = any(block.shape[1] == 1 for block in decoder.blocks(0, 1))
            if is_mono:
                raise CodeclabError(
                    f"{self._folder / file}: has one channel, but its clips are of several "
                    "channels; keep the recording's channels, or give each clip a file"
                )

    # Where in its file each clip lies, and at what gain.

    def _choose_scopes(self, group: dict[int, Match]) -> dict[int, Scope]:
        if self._given.holds == "clips":
            return self._stated_clips(group)
        possible = {at: self._scopes_that_fit(match) for at, match in group.items()}
        # The files of a group were made alike, so one that is clear settles the others.
        if common := [scope for scope in Scope if all(scope in x for x in possible.values())]:
            possible = dict.fromkeys(group, common)
        unclear = [
            at
            for at, scopes in possible.items()
            if np.ptp(list(map(group[at].start, scopes))) > _SAME_START_SECONDS
        ]
        chosen = {at: scopes[-1] for at, scopes in possible.items()}
        if unclear:
            scopes = [scope for scope in Scope if any(scope in possible[at] for at in unclear)]
            ranking = self._rank_by_content(scopes, unclear)
            chosen |= {at: min(possible[at], key=ranking.index) for at in unclear}
        return chosen

    def _stated_clips(self, group: dict[int, Match]) -> dict[int, Scope]:
        for match in group.values():
            if Scope.CLIP not in match.scopes:
                raise CodeclabError(
                    f"{self._folder / match.file}: fits several clips of one recording; give each "
                    "clip a file, or leave out holds=clips"
                )
        return dict.fromkeys(group, Scope.CLIP)

    def _scopes_that_fit(self, match: Match) -> list[Scope]:
        """The scopes that the file's length allows. Raises if there are none."""
        length = self._lengths[match.file]
        wider = [scope for scope in match.scopes if scope is not Scope.CLIP]
        fitting: list[Scope] = [
            scope
            for scope in wider
            if length >= match.start(scope) + match.seconds - LENGTH_TOLERANCE_SECONDS
        ]
        may_be_clip = Scope.CLIP in match.scopes and not (wider and self._given.holds)
        if may_be_clip and abs(length - match.seconds) <= LENGTH_TOLERANCE_SECONDS:
            fitting.append(Scope.CLIP)
        if fitting:
            return fitting
        needed = f"has {match.seconds:.2f} s"
        if wider:
            needed += f" and ends {match.start(wider[0]) + match.seconds:.2f} s into its recording"
        cure = ", or give the folder the option holds=clips if this system changes a clip's length"
        raise CodeclabError(
            f"{self._folder / match.file}: has {length:.2f} s, but its clip {needed}; decode the "
            f"same audio that is evaluated{cure if Scope.CLIP in match.scopes else ''}"
        )

    def _rank_by_content(self, scopes: list[Scope], positions: list[int]) -> list[Scope]:
        """The scopes, best first. Under the right one, the clips have a small and steady lag."""
        lags: dict[Scope, list[float]] = {scope: [] for scope in scopes}
        for at, reference in self._sample(positions):
            for scope in scopes:
                decoded = self._read_for_comparing(at, scope)
                if (found := lag.measure(reference, decoded, _COMPARING_RATE)) is not None:
                    lags[scope].append(found)
        if not any(lags.values()) and not self._given.holds:
            raise CodeclabError(
                f"{self._folder / self._matches[positions[0]].file}: may hold its clip alone or "
                "its whole recording, and is too unlike the clip to tell which; give the folder "
                "the option holds=clips or holds=recordings"
            )
        # A wrong scope often puts the clip so far off that no lag is found.
        most = max(map(len, lags.values()))
        return sorted(scopes, key=lambda x: (2 * len(lags[x]) <= most, _unsteadiness(lags[x])))

    def _choose_gains(self, group: dict[int, Match]) -> dict[int, float]:
        """The gains that a corpus gave its clips, if the files' levels show that they lack them."""
        gains = {at: x.excerpt.gain_db for at, x in group.items() if x.excerpt.gain_db}
        without_gain, with_gain = [], []
        for at, reference in self._sample(list(gains)):
            decoded = self._read_for_comparing(at, self._scopes[at])
            if len(decoded) and decoded.std() and reference.std():
                without_gain.append(20 * math.log10(decoded.std() / reference.std()))
                with_gain.append(without_gain[-1] + gains[at])
        return gains if _unsteadiness(with_gain) < _unsteadiness(without_gain) else {}

    def _sample(self, positions: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        chosen = [positions[index] for index in spread(len(positions), _CLIPS_COMPARED)]
        return self._selection.peek(chosen, _COMPARING_RATE)

    def _read_for_comparing(self, position: int, scope: Scope) -> np.ndarray:
        with unless_bad_input():  # `run` deals with the error
            return resample(*self._read(position, scope), _COMPARING_RATE)
        return np.zeros(0, np.float32)

    # Reading files.

    def _read(self, position: int, scope: Scope) -> Waveform:
        """The clip's part of its file, at the file's own rate."""
        match = self._matches[position]
        segment = WHOLE
        if scope is not Scope.CLIP:
            start = match.start(scope)
            segment = Segment(start, max(min(match.seconds, self._lengths[match.file] - start), 0))
        path = str(self._folder / match.file)
        with self._open(match.file) as decoder, warnings.catch_warnings():
            # Decoders overshoot as a matter of course.
            warnings.filterwarnings("ignore", ".*above full scale", CodeclabWarning)
            if segment.offset and not decoder.seeks_exactly:
                decoder = self._replayed(match.file)
            blocks = read_decoder(decoder, path, decoder.rate, segment, match.excerpt.channels)
            return Waveform(np.concatenate(list(blocks)), decoder.rate)

    def _replay(self, file: str) -> Decoder:
        """A lossy recording is decoded once, and not again from its start for each segment."""
        with self._open(file) as decoder:
            return Recording(decoder, functools.partial(self._open, file))

    def _measure(self, file: str) -> float:
        with self._open(file) as decoder:
            # A lossy file's header may only estimate its length.
            stated = decoder.seeks_exactly and decoder.length
            return (stated or sum(map(len, decoder.blocks(0)))) / decoder.rate

    @contextlib.contextmanager
    def _open(self, file: str) -> Iterator[Decoder]:
        path = str(self._folder / file)
        with audio_io.open_file(path) as opened, open_decoder(opened, path) as decoder:
            yield decoder


def _unsteadiness(errors: Sequence[float]) -> float:
    """How badly a hypothesis explains some clips, given their errors in lag or in level under it.

    A system may have a lag or a gain of its own, so an error that all clips share counts little.
    """
    if not errors:
        return math.inf
    median = statistics.median(errors)
    return statistics.fmean(abs(error - median) for error in errors) + abs(median) / 10
