"""Grouping a tar file's members into samples."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources.transcripts import LISTS
from codeclab.sources.unused import METADATA

_TEXT = ("txt", "text", "transcript", "lab", "cls", "json", "srt", "vtt")
_INTERNAL = re.compile(r"__[^/]*__([./].*)?")  # WebDataset's own members, such as __meta__


class Member(NamedTuple):
    name: str
    span: range  # of its bytes in the tar file, once that is uncompressed
    text: bytes | None  # its content, if it is text and not too large


class Sample(NamedTuple):
    key: str
    members: dict[str, Member]  # by name

    def extension(self, member: Member) -> str:
        return member.name[len(self.key) + 1 :]

    def audio(self, chosen: str | None) -> list[Member]:
        """The sample's audio members. `chosen` is the extension that the user named, if any."""
        if chosen:
            return [member for member in self.members.values() if self.extension(member) == chosen]
        return [member for name, member in self.members.items() if is_audio_name(name)]


def is_text_name(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in _TEXT


def is_listing(name: str) -> bool:
    """Whether a member describes many clips, as a manifest or a list of transcripts does."""
    return name.casefold().endswith(LISTS) or bool(METADATA.fullmatch(name.rpartition("/")[2]))


def group(members: Iterable[Member], chosen: str | None) -> list[Sample]:
    """Members that share a name up to its first dot are a sample, wherever they lie.

    Samples are in the order of their audio, so that a compressed file is read in one pass.
    """
    samples: list[Sample] = []
    latest: dict[str, Sample] = {}
    for member in members:
        if _INTERNAL.fullmatch(member.name.removeprefix("./")):
            continue
        folder, slash, base = member.name.rpartition("/")
        key = folder + slash + base.partition(".")[0]
        if key not in latest or member.name in latest[key].members:  # as in joined tar files
            latest[key] = Sample(key, {})
            samples.append(latest[key])
        latest[key].members[member.name] = member
    found = [part for sample in samples for part in _split_by_stem(sample, chosen)]
    return sorted(found, key=lambda s: [*s.audio(chosen), *s.members.values()][0].span.start)


def _split_by_stem(sample: Sample, chosen: str | None) -> Iterator[Sample]:
    """Regroup members whose names have dots of their own, like `a_0.50.flac` and `a_0.50.txt`."""
    stems = {name.rpartition(".")[0] for name in filter(is_audio_name, sample.members)}
    texts = list(filter(is_text_name, sample.members))
    # With one clip and only JSON, either reading gives the same fields.
    matters = len(stems) > 1 or any(not name.lower().endswith(".json") for name in texts)
    owned = all(_owner(name, stems) for name in texts)
    if not (stems and matters and owned) or (chosen and sample.audio(chosen)):
        yield sample
        return
    parts = {stem: Sample(stem, {}) for stem in sorted(stems)}
    for name, member in sample.members.items():
        parts[_owner(name, stems) or min(stems)].members[name] = member
    yield from (part for part in parts.values() if part.members)


def _owner(name: str, stems: set[str]) -> str | None:
    """The longest of `stems` that starts `name`, up to a dot."""
    while "." in name:
        name = name.rpartition(".")[0]
        if name in stems:
            return name
    return None
