"""What is spoken when in each clip: from TextGrid or CTM files, or else from the recogniser."""

import collections
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from codeclab.errors import CodeclabError, one_line
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.clips import Recording
from codeclab.evaluation.inputs.matching import ClipNames
from codeclab.evaluation.metrics.base import Label, playable
from codeclab.storage.files import PathLike, find_files, read_head

if TYPE_CHECKING:
    from codeclab.recognition.recogniser import Recogniser

_PAUSES = {"", "sil", "sp", "spn", "nsn", "pau", "h#", "<sil>", "<eps>", "<p:>"}
# Kaldi's place in the word, as in AH_B, and ARPAbet's stress, as in AH0.
_MARKS = re.compile(r"((?<=^[AEIOU][A-Z])[012])?(_[BIES])?$")
# By Praat's rule, a file's data are its quoted texts and the numbers that stand alone.
_TEXTGRID_VALUE = re.compile(r'"((?:[^"]|"")*)"|(?<![^\s=])([-+]?\.?\d[\d.,eE+-]*)(?!\S)')
_TOLERANCE_SECONDS = 0.011  # aligners round to 10 ms
_OVERHANG_SECONDS = 0.5


class ModelLabels:
    """The letters that a recogniser writes, where no one has given phones."""

    def __init__(self, recogniser: "Recogniser") -> None:
        self._recogniser = recogniser
        self.origin = f"model-labelled: letters of {recogniser.name}"

    def of(self, clips: Sequence[Recording], rate: int, cache: ScoreCache) -> list[list[Label]]:
        waves = [playable(clip.waves[rate]) for clip in clips]
        key = digest("letters", self._recogniser.digest, rate, waves)
        found = cache.fetch(key, lambda: self._recogniser.timed_letters(waves, rate))
        return [list(map(Label._make, letters)) for letters in found]


class FileLabels:
    """A CTM file, or a folder of TextGrid and CTM files. All are checked at once."""

    def __init__(self, place: PathLike, names: ClipNames) -> None:
        place = Path(place).expanduser()
        self.origin = f"labels of {place}"
        self._labels: dict[str, list[Label]] = {}
        for name in find_files(place) if place.is_dir() else [place.name]:
            path = place / name if place.is_dir() else place
            if path.suffix.lower() == ".textgrid":
                self._add(path, name[: -len(path.suffix)], _textgrid(path))
            elif path.suffix.lower() == ".ctm" or not place.is_dir():
                for utterance, labels in _ctm(path).items():
                    self._add(path, utterance, labels)
        self._matched = names.match(list(self._labels), place)

    def _add(self, path: Path, name: str, labels: list[Label]) -> None:
        labels = [Label(a, b, _MARKS.sub("", text.strip())) for a, b, text in sorted(labels)]
        for earlier, later in itertools.pairwise(labels):
            if later.start < earlier.end - _TOLERANCE_SECONDS:
                raise CodeclabError(
                    f"{path}: the labels of {name} overlap at {later.start:g} s; give each "
                    "speaker or channel its own utterance id"
                )
        if name in self._labels:
            raise CodeclabError(f"{path}: another file labels {name} too; keep one of them")
        self._labels[name] = [label for label in labels if label.name.lower() not in _PAUSES]

    def of(self, clips: Sequence[Recording], rate: int, cache: ScoreCache) -> list[list[Label]]:
        return [list(self._of_clip(clip, len(clip.waves[rate]) / rate)) for clip in clips]

    def _of_clip(self, clip: Recording, seconds: float) -> Iterator[Label]:
        if clip.position not in self._matched:
            return
        key, name = self._matched[clip.position]
        offset, duration = name.part.segment if name.is_recording else (0.0, None)
        for start, end, phone in self._labels[key]:
            if not offset and duration is None and start > seconds + _OVERHANG_SECONDS:
                raise CodeclabError(
                    f"{key}: has a label at {start:g} s, but its clip ends at {seconds:g} s; give "
                    "times in seconds from the clip's start"
                )
            if end > offset and start < offset + seconds:
                yield Label(max(start - offset, 0), min(end - offset, seconds), phone)


def _text(path: Path) -> str:
    """Praat writes UTF-16 as soon as a label is not ASCII."""
    try:
        return path.read_text(json.detect_encoding(read_head(path)))
    except UnicodeError as error:
        raise CodeclabError(
            f"{path}: is not Unicode ({one_line(error)}); save it as UTF-8"
        ) from None


def _ctm(path: Path) -> dict[str, list[Label]]:
    found = collections.defaultdict(list)
    for number, line in enumerate(_text(path).splitlines(), 1):
        if line.strip() and not line.startswith(";;"):
            try:
                utterance, _channel, start, duration, phone, *_confidence = line.split()
                found[utterance].append(Label(float(start), float(start) + float(duration), phone))
            except ValueError:
                raise CodeclabError(
                    f"{path}, line {number}: is not CTM; give an utterance, a channel, a start, a "
                    "duration and a phone, with spaces between them"
                ) from None
    return found


def _textgrid(path: Path) -> list[Label]:
    """The tier of phones, from Praat's long or short text format."""
    values = (text or number for text, number in _TEXTGRID_VALUE.findall(_text(path)))
    tiers = []
    try:
        _type, _class, _start, _end, tier_count = itertools.islice(values, 5)
        for _ in range(int(tier_count)):
            kind, name, _start, _end, size = itertools.islice(values, 5)
            width = 3 if kind == "IntervalTier" else 2
            rows = [list(itertools.islice(values, width)) for _ in range(int(size))]
            if kind == "IntervalTier":
                tiers.append((name, [Label(float(a), float(b), text) for a, b, text in rows]))
    except ValueError:
        raise CodeclabError(
            f"{path}: is not a whole TextGrid; save it from Praat as a text file"
        ) from None
    phones = [labels for name, labels in tiers if re.search(r"phon(e|eme)?s?$", name.lower())]
    if len(phones) != 1:
        raise CodeclabError(
            f"{path}: has the tiers {[name for name, _ in tiers]}; name exactly one tier 'phones'"
        )
    return phones[0]
