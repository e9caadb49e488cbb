"""The files beside a clip that share its name: a transcript, a JSON file, or subtitles."""

import collections
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from codeclab.errors import unless_bad_input
from codeclab.sources import text
from codeclab.sources.options import SourceOptions
from codeclab.sources.words import subtitles
from codeclab.sources.words.reading import transcript_of
from codeclab.sources.words.timed_lists import timed_columns
from codeclab.storage.locations import Location

Fields = dict[str, Any]
_TRANSCRIPTS = (".txt", ".normalized.txt", ".lab")  # best first
_LANGUAGE = re.compile(r"[a-z]{2,3}([-_][\w-]+)?")  # as in talk.en.vtt or talk.pt-BR.srt


class Described(NamedTuple):
    """What the files beside a clip say about it."""

    fields: Fields  # `text` is a placeholder if there is a `transcript`
    transcript: str | None = None  # the name of a file that is read later, with the audio
    fault: str | None = None


class FilesBeside:
    """The files of one folder, as descriptions of its clips. Names match in any letter case."""

    def __init__(
        self,
        folder: Location,
        sizes: Mapping[str, int],
        clips: Collection[str],
        options: SourceOptions,
    ) -> None:
        """`sizes` has the size of each file in the folder that is not one of the `clips`."""
        self._folder, self._sizes, self._options = folder, sizes, options
        self._names = {name.casefold(): name for name in sizes}
        self._has_json = any(name.endswith(".json") for name in self._names)
        # By the clip's name or stem, and then by language. A file with no language has "".
        self._subtitles = collections.defaultdict[str, dict[str, str]](dict)
        found = [(n, end) for end in subtitles.SUFFIXES for n in self._names if n.endswith(end)]
        owners = {key.casefold() for clip in clips for key in (clip, stem(clip))} if found else ()
        for folded, suffix in found:
            owner, language = folded.removesuffix(suffix), ""
            if owner not in owners:
                owner, _, language = owner.rpartition(".")
            if not language or _LANGUAGE.fullmatch(language):
                self._subtitles[owner].setdefault(language, self._names[folded])

    def describe(self, clip: str, listed: str | None) -> Described:
        """`listed` is the clip's text in a list of transcripts, if it is in one."""
        transcript = self._first([stem(clip)], _TRANSCRIPTS) if self._names else None
        own_text = {"text": listed or ""} if transcript or listed is not None else {}
        if not (self._has_json or self._subtitles):
            return Described(own_text, transcript)
        plain, lists, are_understood = Fields(), Fields(), True
        with unless_bad_input() as of_json:
            plain, lists, are_understood = self._from_json(clip)
        about = own_text or plain
        if plain and lists and are_understood:  # word times are better than subtitles
            return Described(about | lists, transcript)
        with unless_bad_input() as of_subtitles:
            if cues := self._from_subtitles(clip):
                words = cues.pop("text")
                about, lists = about or {"text": words}, (lists if are_understood else {}) | cues
        # A JSON file may be about anything, so a broken one matters only if the text is missing.
        error = of_subtitles.error or (None if about else of_json.error)
        if (
            error
            and "unused-files" not in self._options.allowed
            and self._options.text_column != ""
        ):
            fault = f"{error}, or pass --allow unused-files"
            return Described(about or {"text": ""}, transcript, fault)
        return Described(about and about | lists, transcript)

    def _first(self, stems: Iterable[str], endings: Iterable[str]) -> str | None:
        for start in stems:
            for ending in endings:
                if name := self._names.get(start.casefold() + ending):
                    return name
        return None

    def _from_json(self, clip: str) -> tuple[Fields, Fields, bool]:
        """The text with the plain values, the timed lists, and whether all those are understood."""
        name, found = self._first([stem(clip), clip], [".json"]), None
        if name and self._sizes[name]:  # a pipe has no size
            file = self._folder / name
            found = text.parse_row("".join(text.pieces(file, self._options.encoding)), file.shown)
        if isinstance(found, list) and found:
            found = {"words" if "word" in str(found[0]) else "segments": found}
        if not isinstance(found, dict):
            return {}, {}, True
        nested = {k: v for k, v in found.items() if isinstance(v, list | dict)}
        understood, unknown = timed_columns(nested)
        lists = {k: v for k, v in nested.items() if k in understood or k in unknown}
        plain = {k: v for k, v in found.items() if k != "audio" and k not in nested}
        column = self._options.column("text", plain)
        words = plain.pop(column) if column else None
        if not isinstance(words, str):
            words = transcript_of({k: v for k, v in lists.items() if k in understood})
        if words is None:
            return {}, lists, not unknown
        return {self._options.text_column or "text": words.strip()} | plain, lists, not unknown

    def _from_subtitles(self, clip: str) -> Fields:
        files = self._subtitles.get(stem(clip).casefold()) or self._subtitles.get(clip.casefold())
        if not files:
            return {}
        name = files[subtitles.choose_language(files, self._options.subtitles)]
        file = self._folder / name
        lines = text.lines(file, self._options.encoding) if self._sizes[name] else ()
        return subtitles.subtitle_fields(lines, file.shown)


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name
