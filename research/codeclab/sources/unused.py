"""Files that seem to be part of a corpus, by their names. A source notes those that it leaves."""

import posixpath
import re
from collections.abc import Iterator

from codeclab.storage.locations import Location

AUDIO, TRANSCRIPT, MANIFEST, SHARD = "audio", "transcript", "manifest", "shard"
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".parquet", ".arrow")
METADATA = re.compile(r"metadata\.(jsonl?|csv|tsv|txt|parquet)(\.gz)?")  # a folder's manifest
Unused = dict[str, str]  # the first file of each kind

_SUFFIXES = {
    SHARD: SHARD_SUFFIXES,
    MANIFEST: (".csv", ".tsv", ".jsonl", ".scp", ".list", ".xlsx"),
    TRANSCRIPT: (
        *(".txt", ".lab", ".json", ".text", ".trn", ".wrd", ".stm", ".ctm"),
        *(".srt", ".vtt", ".textgrid", ".eaf", ".cha", ".trs"),
    ),
    AUDIO: (".pcm", ".raw", ".g722", ".gsm", ".ulaw", ".alaw", ".sln", ".wv1", ".wv2", ".shn"),
}
_PAPERWORK = re.compile(
    r"readme|licen[cs]e|copying|notice|authors|change(s|log)|citation|checksum|md5|sha256"
    r"|dataset_(info|dict)|(state|config|report|run)\.json|cache-\w+\.arrow"
    r"|(speakers|chapters|books|speaker-info)\.txt"
)
_CORPUS_FILE = re.compile(r"(corpus|manifest)\.json|.+/part-\d+\.\w+")


def kind_of(path: str) -> str | None:
    """What a file that is not read as audio seems to be; None if it is no part of a corpus."""
    name = posixpath.basename(path).lower()
    if _PAPERWORK.match(name):
        return None
    names = name, name.removesuffix(".gz")
    kinds = (kind for kind, ends in _SUFFIXES.items() if any(n.endswith(ends) for n in names))
    return next(kinds, TRANSCRIPT if name == "text" else None)


def leave(unused: Unused, path: str) -> None:
    if kind := kind_of(path):
        unused.setdefault(kind, path)


def walk_source(folder: Location) -> Iterator[tuple[str, dict[str, int]]]:
    """As `Location.walk`, without the files of any corpus that was written into the folder."""
    corpora: list[str] = []
    for prefix, sizes in folder.walk():
        if "corpus.json" in sizes:
            corpora.append(prefix)
        for root in filter(prefix.startswith, corpora):
            inner = prefix.removeprefix(root)
            sizes = {n: size for n, size in sizes.items() if not _CORPUS_FILE.fullmatch(inner + n)}
        yield prefix, sizes
