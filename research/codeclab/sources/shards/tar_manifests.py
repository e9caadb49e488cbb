"""Manifests that list the audio of a tar file: NeMo's, lhotse's Shar, or one inside the file."""

import collections
import contextlib
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources.base import Row, Source
from codeclab.sources.lookup import Lookup
from codeclab.sources.shards.members import Member
from codeclab.sources.unused import MANIFEST, METADATA, Unused, note_unused
from codeclab.storage.locations import AccessRefused, Location

Entries = dict[str, list[Row]]  # a manifest's rows, by the member that they name
OpenManifest = Callable[[Location], Source]  # of any format
_NEMO_NAMES = ("tarred_audio_manifest.json", "tarred_audio_manifest.jsonl")
_NEMO_REPEAT = re.compile(r"-sub\d+(?=(\.\w+)?$)")  # NeMo's name for a member's further segments
_CLIP_FOLDERS = re.compile(r"(^|(?<=/))(wavs?|audio|clips)/(?=[^/]*$)")


class TarManifests:
    """The manifests of the tar files in one folder. Unknown manifests are noted as `unused`."""

    def __init__(
        self, folder: Location, open_file: OpenManifest, given: str | None, unused: Unused
    ) -> None:
        self._folder, self._open = folder, open_file
        self._beside: list[str] = []
        self._shared: Lookup[Row] | None = None
        with contextlib.suppress(AccessRefused):  # a store may refuse to list the folder
            if name := given or next((n for n in _NEMO_NAMES if (folder / n).is_file()), None):
                self._shared = Lookup(self._keyed(folder / name))
                return
            self._beside = folder.names()
        for name in (name for name in self._beside if "manifest" in name and ".json" in name):
            note_unused(unused, name, folder / name, MANIFEST)

    def shared_rows(self, shard: Location, member: str) -> list[Row] | None:
        """A member's rows in the manifest of all the folder's shards; None without one."""
        if self._shared is None:
            return None
        rows = self._shared[posixpath.normpath(member)]
        if len({str(row.fields.get("shard_id")) for row in rows}) > 1:  # shards share the name
            return [row for row in rows if row.fields.get("shard_id") == _number(shard)]
        return rows

    def for_shard(self, shard: Location, members: Sequence[Member]) -> dict[str, Entries]:
        """The manifests of this shard alone, by the folder within it that each describes."""
        name = shard.name.replace("recording.", "cuts.").removesuffix(".tar") + ".jsonl"
        for cuts in (f"{name}.gz", name):
            if cuts.startswith("cuts.") and cuts in self._beside:
                return {"": self._entries(self._folder / cuts)}
        if "sharded_manifests" in self._beside:
            file = self._folder / f"sharded_manifests/manifest_{_number(shard)}.json"
            return {"": self._entries(file)}
        found = {}
        for member in members:
            folder, name = posixpath.split(posixpath.normpath(member.name))
            if METADATA.fullmatch(name):
                with tempfile.TemporaryDirectory() as scratch, unless_bad_input():
                    Path(scratch, name).write_bytes(member.text or b"")
                    copy = Location.of(Path(scratch, name))
                    shown = Location(copy.fs, copy.path, f"{shard}/{member.name}")
                    found[folder] = self._entries(shown)
        return found

    def _entries(self, file: Location) -> Entries:
        entries = collections.defaultdict(list)
        for key, row in self._keyed(file):
            entries[key].append(row)
        return entries

    def _keyed(self, file: Location) -> Iterable[tuple[str, Row]]:
        for row in (manifest := self._open(file)).scan():
            name = row.audio.name if row.audio else row.fields.get("id")
            if not isinstance(name, str):
                cause = row.fault or "names no audio; correct the line"
                raise CodeclabError(f"{manifest.where(row)}: {cause}")
            is_nemo = "manifest" in posixpath.basename(manifest.name)
            key = posixpath.normpath(_NEMO_REPEAT.sub("", name) if is_nemo else name)
            yield key, row._replace(audio=None)


def take(manifests: dict[str, Entries], member: str) -> list[Row] | None:
    """Remove and return a member's rows. None if no manifest covers the member's folder."""
    path = posixpath.normpath(member)
    for folder, entries in manifests.items():
        if not folder or path.startswith(f"{folder}/"):
            inner = path.removeprefix(f"{folder}/")
            short = _CLIP_FOLDERS.sub("", inner)
            keys = inner, short, short.rpartition(".")[0]
            return next((entries.pop(key) for key in keys if key in entries), [])
    return None


def is_known(file: Location) -> bool:
    """Whether a file is a manifest that is found from the tar files beside it."""
    return file.name in _NEMO_NAMES or file.parent.name == "sharded_manifests"


def shards_of(manifest: Location) -> list[Location]:
    """The tar files that a manifest lists the members of, if its name says that it does."""
    folder, pattern = manifest.parent, None
    if manifest.name.startswith("tarred_audio_manifest"):
        pattern = r".*\.(tar|tar\.gz|tgz)"
    elif folder.name == "sharded_manifests":
        folder, pattern = folder / "..", rf"\D*0*{_number(manifest)}\.tar"
    elif cuts := re.fullmatch(r"cuts\.(\d+)\.jsonl(\.gz)?", manifest.name):
        pattern = rf"recording\.{cuts[1]}\.tar"
    names = folder.names() if pattern else []
    return [folder / name for name in names if re.fullmatch(str(pattern), name)]


def _number(file: Location) -> int | None:
    return next(map(int, re.findall(r"\d+", file.name)[-1:]), None)
