"""Reading phones and their times from CTM and TextGrid files."""

import collections
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from codeclab.errors import CodeclabError, one_line
from codeclab.evaluation.metrics.base import Label
from codeclab.storage.files import find_files, read_head

ROUNDING_SECONDS = 0.011  # aligners round to 10 ms
# Pauses, noises and word boundaries. Tags such as <b>, <p:> and [SIL] are no phones either.
_GAPS = {"", "sil", "silb", "sile", "sp", "spn", "nsn", "pau", "h#", "_", "|", "\u2581"}
_TAG = re.compile(r"<.+>|\[.+\]|\{.+\}")
# IPA's stress marks; ARPAbet's, as in AH0; and Kaldi's place in the word, as in AH_B.
_MARKS = re.compile(r"[\u02c8\u02cc]|((?<=^[AEIOU][A-Z])[012])?(_[BIES])?$")
# By Praat's rule, a file's data are its quoted texts and the numbers that stand alone.
_TEXTGRID_VALUE = re.compile(r'"((?:[^"]|"")*)"|(?<![^\s=])([-+]?\.?\d[\d.,eE+-]*)(?!\S)')
_PHONE_TIER = re.compile(r"(phon(e|eme)?s?|phn)$|^mau$", re.IGNORECASE)  # MAU is MAUS's name
_WORD_TIER = re.compile(r"(words?|wrd)$|^(ort|kan)\b", re.IGNORECASE)


class Alignment(NamedTuple):
    """The labels of one utterance or recording."""

    path: Path
    phones: dict[str | None, list[Label]]  # by the CTM's channel; a TextGrid has only None
    end: float  # of the last label, pauses included; a TextGrid's is that of its audio


def read_alignments(place: Path) -> dict[str, Alignment]:
    """The alignments in a file or a folder, by the utterance's id or the TextGrid's path.

    Raises:
        CodeclabError: If a file is malformed, or two files label the same utterance.
    """
    alignments: dict[str, Alignment] = {}
    for path, name, channels in _labels_in(place):
        if name in alignments:
            raise CodeclabError(f"{path}: another file labels {name} too; keep one of them")
        phones = {channel: in_order(path, name, _phones(x)) for channel, x in channels.items()}
        end = max((label.end for labels in channels.values() for label in labels), default=0.0)
        alignments[name] = Alignment(path, phones, end)
    return alignments


def in_order(path: Path, name: str, labels: Iterable[Label]) -> list[Label]:
    """The labels sorted by time. Raises if two overlap, since a frame can have only one."""
    labels = sorted(labels)
    for earlier, later in itertools.pairwise(labels):
        if later.start < earlier.end - ROUNDING_SECONDS:
            raise CodeclabError(
                f"{path}: the labels of {name} overlap at {later.start:g} s; give each speaker "
                "an utterance id of their own, or give each clip one channel"
            )
    return labels


def _labels_in(place: Path) -> Iterator[tuple[Path, str, dict[str | None, list[Label]]]]:
    for name in find_files(place) if place.is_dir() else [place.name]:
        path = place / name if place.is_dir() else place
        if path.suffix.lower() == ".textgrid":
            yield path, name[: -len(path.suffix)], {None: _read_textgrid(path)}
        elif path.suffix.lower() == ".ctm" or not place.is_dir():
            for utterance, channels in _read_ctm(path).items():
                yield path, utterance, channels


def _phones(labels: Iterable[Label]) -> Iterator[Label]:
    for start, end, text in labels:
        name = _MARKS.sub("", text.strip())
        if name.lower() not in _GAPS and not _TAG.fullmatch(name):
            yield Label(start, end, name)


def _read_text(path: Path) -> str:
    """Praat writes UTF-16 as soon as a label is not ASCII."""
    try:
        return path.read_text(json.detect_encoding(read_head(path)))
    except UnicodeError as error:
        raise CodeclabError(
            f"{path}: is not Unicode ({one_line(error)}); save it as UTF-8"
        ) from None


def _read_ctm(path: Path) -> dict[str, dict[str | None, list[Label]]]:
    """The labels by utterance, and then by channel."""
    found: dict[str, dict[str | None, list[Label]]] = collections.defaultdict(dict)
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith(";;"):
            continue
        try:
            utterance, channel, start, duration, phone, *_confidence = line.split()
            label = Label(float(start), float(start) + float(duration), phone)
            if not 0 <= label.start <= label.end < math.inf:
                raise ValueError(line)
        except ValueError:
            raise CodeclabError(
                f"{path}, line {number}: is not CTM; give an utterance, a channel, a start, a "
                "duration and a phone, with spaces between them"
            ) from None
        found[utterance].setdefault(channel.upper(), []).append(label)
    return found


def _read_textgrid(path: Path) -> list[Label]:
    """The tier of phones, from Praat's long or short text format."""
    values = (text or number for text, number in _TEXTGRID_VALUE.findall(_read_text(path)))
    tiers = []
    try:
        _type, _class, _start, end, tier_count = itertools.islice(values, 5)
        last_gap = Label(float(end), float(end), "")
        for _ in range(int(tier_count)):
            kind, name, _start, _end, size = itertools.islice(values, 5)
            width = 3 if kind == "IntervalTier" else 2
            items = [list(itertools.islice(values, width)) for _ in range(int(size))]
            if kind == "IntervalTier":
                tiers.append((name, [Label(float(a), float(b), text) for a, b, text in items]))
    except ValueError:
        raise CodeclabError(
            f"{path}: is not a whole TextGrid; save it from Praat as a text file"
        ) from None
    phones = [labels for name, labels in tiers if _PHONE_TIER.search(name.strip())]
    if len(tiers) == 1 and not _WORD_TIER.search(tiers[0][0].strip()):
        phones = [tiers[0][1]]
    if len(phones) != 1:
        raise CodeclabError(
            f"{path}: has the tiers {[name for name, _ in tiers]}; name exactly one tier 'phones'"
        )
    return [*phones[0], last_gap]
