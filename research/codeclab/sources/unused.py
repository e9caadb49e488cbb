"""Files whose names say that they belong to a data set. A source notes those it does not read."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from codeclab.formats import corpus_files
from codeclab.formats.audio.reading import is_audio_name
from codeclab.storage.locations import Location

AUDIO, TRANSCRIPT, MANIFEST, SHARD = "audio", "transcript", "manifest", "shard"
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".parquet", ".arrow")
METADATA = re.compile(r"metadata\.(jsonl?|csv|tsv|txt|parquet)(\.gz)?")  # a folder's manifest

_SUFFIXES = {
    SHARD: SHARD_SUFFIXES,
    MANIFEST: (".csv", ".tsv", ".jsonl", ".scp", ".list", ".xlsx"),
    TRANSCRIPT: (
        *(".txt", ".lab", ".json", ".text", ".trn", ".wrd", ".stm", ".ctm"),
        *(".srt", ".vtt", ".textgrid", ".eaf", ".cha", ".trs"),
    ),
    AUDIO: (".pcm", ".raw", ".g722", ".gsm", ".ulaw", ".alaw", ".sln", ".wv1", ".wv2", ".shn"),
}
_NOT_DATA = re.compile(
    r"readme|licen[cs]e|copying|notice|authors|change(s|log)|citation|checksum|md5|sha256"
    r"|dataset_(info|dict)|(state|config|report|run)\.json|cache-\w+\.arrow"
    r"|(speakers|chapters|books|speaker-info)\.txt"
    r"|.*\.(info|live_chat)\.json$"  # what yt-dlp knows about a download
)
_MOST_NOTED = 30  # of each kind; an error needs only a few examples


class UnusedFile(NamedTuple):
    name: str  # as an error shows it
    place: Location | None = None  # None for a member of an archive


Unused = dict[str, list[UnusedFile]]  # the first files of each kind


def kind_of(path: str) -> str | None:
    """What a file that is not read as audio seems to be; None if it is no part of a data set."""
    name = posixpath.basename(path).lower()
    if _NOT_DATA.match(name):
        return None
    names = name, name.removesuffix(".gz")
    kinds = (kind for kind, ends in _SUFFIXES.items() if any(n.endswith(ends) for n in names))
    return next(kinds, TRANSCRIPT if name == "text" else None)


def note_unused(
    unused: Unused, name: str, place: Location | None = None, kind: str | None = None
) -> None:
    """Record a file that no row uses, if it is of some `kind`. By default its name tells."""
    if kind := kind or kind_of(name):
        noted = unused.setdefault(kind, [])
        if len(noted) < _MOST_NOTED and (file := UnusedFile(name, place)) not in noted:
            noted.append(file)


def walk_source(folder: Location) -> Iterator[tuple[str, dict[str, int]]]:
    """As `Location.walk`, without the files of any corpus that was written into the folder."""
    corpora: list[str] = []
    for prefix, sizes in folder.walk():
        if corpus_files.PLAN in sizes:
            corpora.append(prefix)
            sizes = {name: size for name, size in sizes.items() if name not in corpus_files.FILES}
        inner = (prefix.removeprefix(root) for root in corpora if prefix.startswith(root))
        if any(path.partition("/")[0] in corpus_files.FOLDERS for path in inner):
            # A corpus begins only where those folders are empty, but a user may add audio later.
            sizes = {name: size for name, size in sizes.items() if is_audio_name(name)}
        yield prefix, sizes
