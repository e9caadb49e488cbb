"""Tar files: WebDataset's shards, NeMo's, lhotse's Shar, or a folder that was packed."""

import io
import json
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codeclab.ahead import in_parallel
from codeclab.errors import CodeclabError, one_line, unless_bad_input
from codeclab.formats.arrays import DEEPEST
from codeclab.sources import text
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.paths import Folder
from codeclab.sources.rows import Audio, Row
from codeclab.sources.shards import tar_manifests
from codeclab.sources.shards.base import split_fields
from codeclab.sources.shards.members import Member, Sample, group, is_listing, is_text_name
from codeclab.sources.shards.tar import Tar
from codeclab.sources.sidecars import transcript_in
from codeclab.sources.transcripts import LISTS, TranscriptLists
from codeclab.sources.unused import SHARD, TRANSCRIPT, kind_of, note_unused
from codeclab.sources.words import subtitles
from codeclab.storage.locations import Location
from codeclab.storage.scratch import Ticket, shared_scratch

_OTHER_TEXTS = ("normalized.txt", "lab")  # members that a folder would take as the transcript


class TarShards(Source):
    """A row for each sample. A text member is a field named by its extension, as is a JSON key."""

    unit = "sample"
    checks_ids = False  # hub data sets often give one id to every reading of a sentence

    def __init__(
        self,
        name: str,
        files: Sequence[Location],
        options: SourceOptions,
        open_manifest: tar_manifests.OpenManifest,
        manifest: str | None = None,
    ) -> None:
        """`manifest` names a manifest beside the files that lists all their members, if known."""
        super().__init__(name, options, Folder(files[0].parent))
        self._shards, self._splits = [Tar(file) for file in files], split_fields(files)
        self._listed: dict[Tar, Ticket] = {}  # each shard's members, since listing is slow
        self._manifests = {
            folder.path: tar_manifests.TarManifests(folder, open_manifest, manifest, self.unused)
            for folder in {file.parent for file in files}
        }

    def scan(self) -> Iterator[Row]:
        listed = in_parallel(self._members, self._shards, Tar.is_local)
        for shard, split, members in zip(self._shards, self._splits, listed, strict=True):
            number = 0
            for number, row in enumerate(self._rows(shard, members), 1):
                fields = row.fields | split | row.fields if split else row.fields
                yield Row(shard.place.shown, number, fields, *row[3:])
            if members and not number:
                note_unused(self.unused, shard.place.shown, kind=SHARD)

    def _members(self, shard: Tar) -> list[Member]:
        scratch = shared_scratch()
        if shard in self._listed and (kept := scratch.get(self._listed[shard])):
            return pickle.loads(kept)
        size = 0 if shard.is_local() else shard.stored.info().size or 0
        members = shard.members(keep=0 < size * len(self._shards) <= scratch.capacity // 2)
        self._listed[shard] = scratch.put(pickle.dumps(members))
        return members

    def audio_of(self, fields: Mapping[str, Any]) -> Audio | None:
        label = fields.get("__key__")
        return Audio(label, self.folder) if label else None

    def _rows(self, shard: Tar, members: list[Member]) -> Iterator[Row]:
        manifests = self._manifests[shard.place.parent.path]
        own = manifests.for_shard(shard.place, members)
        lists = TranscriptLists(shard.place.shown)
        for member in members:
            if member.name.casefold().endswith(LISTS):
                file, name = io.BytesIO(member.text or b""), f"{shard.place}/{member.name}"
                lists.add(member.name, text.decoded(file, name, self.options.encoding))
            elif is_listing(member.name) and not own:
                note_unused(self.unused, member.name)
        unlisted = (member for member in members if not is_listing(member.name))
        for sample in group(unlisted, self.options.audio_column):
            row = self._row(shard, sample, lists)
            if row.audio is None:
                yield from [row] if self._lacks_audio(sample) else []
                continue
            entries = manifests.shared_rows(shard.place, row.audio.name)
            if entries is None:
                entries = tar_manifests.take(own, row.audio.name)
            if entries is None or row.fault:
                yield row
                continue
            audio = row.audio._replace(is_clip=False)  # a manifest's times are within it
            # In Shar, the JSON member only describes the recording, and the cut repeats that.
            kept = ("__key__", "audio") if "sources" in row.fields else row.fields
            fields = {name: row.fields[name] for name in kept}
            for entry in entries:
                yield row._replace(fields=fields | entry.fields, audio=audio, fault=entry.fault)
        for name, entries in (item for left in own.values() for item in left.items()):
            fault = f"{name} is listed, but is not in the tar file; copy that again"
            yield from (entry._replace(fault=fault) for entry in entries)
        for path in lists.unused:
            note_unused(self.unused, path, kind=TRANSCRIPT)

    def _lacks_audio(self, sample: Sample) -> bool:
        """Whether a sample without exactly one audio file is a failed row, or just another file."""
        for name in sample.members:
            note_unused(self.unused, name)
        is_transcript = any(is_text_name(name) and kind_of(name) for name in sample.members)
        return is_transcript or bool(sample.audio(self.options.audio_column))

    def _row(self, shard: Tar, sample: Sample, lists: TranscriptLists) -> Row:
        file = shard.place
        fields: dict[str, Any] = {"__key__": sample.key}
        audio = sample.audio(self.options.audio_column)
        fault = None
        for member in sample.members.values():
            if member in audio or not is_text_name(member.name) or _is_subtitles(member):
                continue
            try:
                fields |= self._fields(sample.extension(member), member)
            except CodeclabError as error:
                fault = str(error)
            except (ValueError, RecursionError) as error:
                fault = f"{member.name}: {one_line(error)}; correct it"
        stamp = len(audio[-1].span) if audio else None
        if len(audio) != 1:
            cure = "choose an extension with --audio-column" if audio else "add one"
            fault = f"{sample.key} has {len(audio)} audio files; {cure}"
            return Row(file.shown, 0, fields, None, stamp, fault)
        fields.setdefault("audio", audio[0].name)
        if self.options.text_column is None and self.options.column("text", fields) is None:
            words = next((fields[name] for name in _OTHER_TEXTS if name in fields), None)
            with unless_bad_input() as caught:
                words = (
                    transcript_in(words, f"{sample.key}.lab") if isinstance(words, str) else words
                )
            if (words := words or lists.text_of(audio[0].name)) is not None:
                fields["text"] = str(words).strip()
            fault = str(caught.error) if caught.error else fault
        with unless_bad_input() as caught:
            fields |= self._from_subtitles(sample, fields)
        if caught.error and "unused-files" not in self.options.allowed:
            fault = fault or f"{caught.error}, or pass --allow unused-files"
        found = Audio(audio[0].name, shard, audio[0].span, is_clip=True)
        return Row(file.shown, 0, fields, found, stamp, fault)

    def _fields(self, extension: str, member: Member) -> dict[str, Any]:
        if (data := member.text) is None:
            raise ValueError(f"has {len(member.span):,} bytes, too many for text")
        if not extension.lower().endswith("json"):
            return {extension: data.decode(self.options.encoding or "utf-8-sig").rstrip("\r\n")}
        value = json.loads(data)
        if data.count(b"[") + data.count(b"{") > DEEPEST:
            text.check_depth(value, member.name)
        return value if isinstance(value, dict) else {extension: value}

    def _from_subtitles(self, sample: Sample, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The cues of a sample's subtitles, and their text if the sample has no other."""
        members = sorted(filter(_is_subtitles, sample.members.values()), key=lambda m: m.name)
        by_language = {sample.extension(m).casefold().rpartition(".")[0]: m for m in members}
        if not by_language:
            return {}
        member = by_language[subtitles.choose_language(by_language, self.options.subtitles)]
        lines = text.decoded(io.BytesIO(member.text or b""), member.name, self.options.encoding)
        found = subtitles.subtitle_fields(lines, member.name)
        if self.options.column("text", fields):
            del found["text"]
        return {name: value for name, value in found.items() if name not in fields}


def _is_subtitles(member: Member) -> bool:
    return member.name.casefold().endswith(subtitles.SUFFIXES)
