"""A folder of audio files, with the transcripts that lie beside or above them."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from codeclab.errors import unless_bad_input
from codeclab.formats.audio import containers
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources import text
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.paths import Folder
from codeclab.sources.rows import Audio, Row
from codeclab.sources.transcripts import LISTS, TranscriptLists
from codeclab.sources.unused import TRANSCRIPT, kind_of, leave, walk_source
from codeclab.storage.locations import Location

_SIDECARS = (".txt", ".normalized.txt", ".lab")  # a clip's own transcript, best first


class AudioFolder(Source):
    unit = "file"
    checks_ids = False  # paths tell the rows apart
    rows_to_survey = 0

    def __init__(
        self, location: Location, options: SourceOptions, skips: Callable[[str], bool] | None = None
    ) -> None:
        """`skips` says of a relative path that it is another source's concern."""
        super().__init__(location.shown, options, Folder(location))
        self.location = location
        self._skips = skips
        self._is_audio_suffix: dict[str, bool] = {}

    def scan(self) -> Iterator[Row]:
        number, lists = 0, TranscriptLists(self.name)
        for prefix, sizes in walk_source(self.location):
            clips, others = [], {}  # the others by their names in lower case
            for name, size in sizes.items():
                if self._skips and self._skips(prefix + name):
                    continue
                if is_audio_name(name) or (size and self._holds_audio(prefix + name)):
                    clips.append(name)
                elif not name.casefold().endswith(LISTS):
                    others[name.casefold()] = name
                elif size:
                    lists.add(prefix + name, self._lines(prefix + name))
            transcribed = set()
            for name in clips:
                number += 1
                row = self._row(number, prefix, name, sizes, others, lists.text_of(prefix + name))
                if others and len(row.fields) > 1:
                    transcribed.add(_stem(name).casefold())
                yield row
            for folded, name in others.items():
                # Beside a transcript that is used, `a.original.txt` is just another form of it.
                if transcribed.isdisjoint((stem := _stem(folded), _stem(stem))):
                    leave(self.unused, prefix + name)
        for path in lists.unused:
            self.unused.setdefault(TRANSCRIPT, path)

    def _row(
        self,
        number: int,
        prefix: str,
        name: str,
        sizes: dict[str, int],
        others: dict[str, str],
        listed: str | None,
    ) -> Row:
        fields: dict[str, Any] = {"audio": prefix + name}
        stem, endings = _stem(name).casefold(), _SIDECARS if others else ()
        sidecar = next((others[stem + end] for end in endings if stem + end in others), "")
        if sidecar or listed is not None:
            fields["text"] = listed or ""
        elif sizes.get(described := others.get(f"{stem}.json", "")):  # a pipe has no size
            fields |= self._described(prefix + described)
        late = ("text", prefix + sidecar) if sizes.get(sidecar) else None
        audio = Audio(prefix + name, self.folder, None, None, True, late)
        return Row(self.name, number, fields, audio, (sizes[name], sizes.get(sidecar)))

    def _lines(self, path: str) -> Iterator[str]:
        return text.lines(self.location / path, self.options.encoding)

    def _described(self, path: str) -> dict[str, Any]:
        """The plain values of a clip's JSON file, if one of them is its transcript."""
        found = None  # a file that cannot be read is noted as unused
        with unless_bad_input():
            found = text.parse_json("".join(self._lines(path)))
        name = self.options.column("text", found) if isinstance(found, dict) else None
        if name is None or not isinstance(found[name], str):
            return {}
        plain = {k: v for k, v in found.items() if k != "audio" and not isinstance(v, list | dict)}
        return {self.options.text_column or "text": plain.pop(name).strip()} | plain

    def _holds_audio(self, path: str) -> bool:
        """The first file with an unknown suffix is looked into, and speaks for the others."""
        stem, suffix = posixpath.splitext(path)
        if suffix not in self._is_audio_suffix and not kind_of(path):
            with unless_bad_input():
                is_audio = containers.is_known((self.location / path).read(0, 64))
                if not suffix:
                    return is_audio
                self._is_audio_suffix[suffix] = is_audio
        return self._is_audio_suffix.get(suffix, False) and not is_audio_name(stem)  # a.wav.bak

    def audio_of(self, fields: Mapping[str, Any]) -> Audio | None:
        """Nothing for a row with a `folder`, which came from a manifest that is gone."""
        if fields.get("folder"):
            return None
        return Audio(fields.get("audio"), self.folder, is_clip=True)


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name
