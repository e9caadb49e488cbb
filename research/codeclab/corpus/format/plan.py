"""`corpus.json`: what a corpus will hold. Every host works out the same one."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow as pa

from codeclab.corpus.format import columns
from codeclab.corpus.format.layout import PLAN_FILE, UPDATES
from codeclab.errors import CodeclabError, one_line
from codeclab.formats.provenance import Provenance, check_version, differences
from codeclab.sources.options import SourceOptions
from codeclab.storage.locations import Location

FORMAT_VERSION = 4
_OF_THE_CODES = ("num_codebooks", "latents")
_OF_THE_LAYOUT = ("audio_column", "text_column", "shard_rows")
_PREPARATION = ("loudness", "trim", "max_seconds", "channels", "transform")
_OWN_COLUMNS_OF_VERSION_3 = (
    *("audio_codes", "audio_codes_right", "num_frames", "num_samples", "source_row"),
    *("audio_peak", "audio_level_db", "audio_clipped", "piece_offset", "gain_db", "latent_path"),
)
_SHARDS_WANTED, _LEAST_SHARD_ROWS, _MOST_SHARD_ROWS = 1024, 256, 4096


class Origin(TypedDict):
    """How a corpus's source was opened, and so the way back to its audio."""

    path: str | None  # absolute, or a URL; None for rows in memory
    options: dict[str, str | Sequence[str]]


def shard_rows_for(rows: int) -> int:
    return min(max(rows // _SHARDS_WANTED, _LEAST_SHARD_ROWS), _MOST_SHARD_ROWS)


@dataclasses.dataclass(frozen=True)
class Plan:
    source: str  # as it was typed; not compared, since hosts may mount it elsewhere
    provenance: Provenance
    num_codebooks: int
    latents: str | None  # which latents are written beside the codes: "quantized" or "continuous"
    audio_column: str | None  # as the user chose it
    text_column: str | None  # as found
    rows: int  # of the source, bad ones included
    shard_rows: int
    schema: pa.Schema  # as the listing foresees it; see `shards.settled_schema`
    renamed: dict[str, str]  # source fields whose names are taken by the corpus's own
    digests: list[str]  # of each shard's source rows
    format_version: int = FORMAT_VERSION
    first_version: int = FORMAT_VERSION  # of the format, when the corpus was begun
    moving: bool = False  # whether some of its shards may still lie in its `staging` folder
    preparation: dict[str, object] = dataclasses.field(default_factory=dict)
    own_columns: Sequence[str] = ()  # those of the schema that are ours, and not the source's
    origins: Sequence[Origin] = ()  # a saved view may have several
    is_saved_view: bool = False
    read_with: dict[str, object] = dataclasses.field(
        default_factory=dict
    )  # the source's `meanings`
    adds_times: bool = False  # whether its pieces gain `offset` and `duration`, as from version 4
    text_copied_from: str | None = None  # the column that a stored `text` repeats

    @property
    def num_shards(self) -> int:
        return len(self.digests)

    @property
    def has_transform(self) -> bool:
        return "transform" in self.preparation

    @property
    def changes_columns(self) -> bool:
        """Whether the preparation may add columns or change their types. A view's are known."""
        changing = self.preparation.keys() & {"trim", "max_seconds", "transform"}
        return bool(changing) and not self.is_saved_view

    @property
    def ways_to_audio(self) -> Sequence[Origin]:
        """Before version 3, a plan had only the source as it was typed."""
        if self.format_version > 2:
            return self.origins
        path = None if self.source == "the rows in memory" else self.source
        options = {"audio_column": self.audio_column} if self.audio_column else {}
        return [Origin(path=path, options={**options})]

    @property
    def settings_digest(self) -> str:
        """Of all that must be equal for shards to belong together, beside the source's rows."""
        settings = self.provenance.to_json() | self._named(*_OF_THE_CODES, *_OF_THE_LAYOUT)
        return hashlib.sha256(json.dumps(settings | self.preparation).encode()).hexdigest()[:16]

    @property
    def codes_digest(self) -> str:
        """Of the settings that `code_differences` compares."""
        settings = self.provenance.to_json() | self._named(*_OF_THE_CODES) | self.preparation
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]

    def _named(self, *names: str) -> dict[str, object]:
        return {name: getattr(self, name) for name in names}

    def rows_of(self, shard: int) -> range:
        return range(shard * self.shard_rows, min((shard + 1) * self.shard_rows, self.rows))

    def code_differences(self, other: "Plan") -> list[str]:
        """Why the same audio would give other codes or latents under `other`."""
        ours, theirs = (
            plan._named(*_OF_THE_CODES) | dict.fromkeys(_PREPARATION) | plan.preparation
            for plan in (self, other)
        )
        return self.provenance.differences(other.provenance) + differences(ours, theirs)

    def layout_differences(self, other: "Plan") -> list[str]:
        return differences(self._named(*_OF_THE_LAYOUT), other._named(*_OF_THE_LAYOUT))

    def reading_differences(self, other: "Plan") -> list[str]:
        names = dict.fromkeys([*self.read_with, *other.read_with])
        return differences(names | self.read_with, names | other.read_with)

    def has_same_shard(self, other: "Plan", shard: int) -> bool:
        """Whether a file of that shard that fits one plan also fits the other."""
        return (
            self.digests[shard : shard + 1] == other.digests[shard : shard + 1]
            and self._layout_digest == other._layout_digest
        )

    def has_same_rows(self, other: "Plan") -> bool:
        return self.digests == other.digests and self._layout_digest == other._layout_digest

    def staging(self, folder: Location) -> Location:
        """Where this plan's shards are written while the corpus in `folder` has an older plan."""
        content = "".join([self._layout_digest, *self.digests])
        return folder / UPDATES / hashlib.sha256(content.encode()).hexdigest()[:16]

    @functools.cached_property
    def _layout_digest(self) -> str:
        """Of the settings and the columns: all that a shard's file depends on, but its rows."""
        fields = columns.described(self.schema)
        return hashlib.sha256(ascii((self.settings_digest, fields)).encode()).hexdigest()

    def save(self, folder: Location) -> None:
        stored = self._named("format_version", *(field.name for field in dataclasses.fields(self)))
        stored["provenance"] = self.provenance.to_json()
        stored["schema"] = columns.schema_to_text(self.schema)
        (folder / PLAN_FILE).write(json.dumps(stored, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, folder: Location) -> "Plan":
        file = folder / PLAN_FILE
        if not file.is_file():
            raise CodeclabError(
                f"{folder}: has no {PLAN_FILE}; give the folder that `codeclab tokenize` wrote"
            )
        data = file.read()
        try:
            stored = json.loads(data)
            check_version(stored, FORMAT_VERSION, file)
            stored.setdefault("first_version", 1)
            stored.pop("revision", None)  # of version 2
            stored["provenance"] = Provenance.from_json(stored["provenance"])
            stored["schema"] = columns.schema_from_text(stored["schema"])
            if stored["format_version"] < 4:
                _from_version_3(stored)
            return cls(**stored)
        except CodeclabError:
            raise
        except (ValueError, LookupError, TypeError, OSError) as error:
            raise CodeclabError(
                f"{file}: the file is damaged ({one_line(error)}); restore it from a copy"
            ) from None


def _from_version_3(stored: dict[str, Any]) -> None:
    """Older plans did not say which columns are ours."""
    stored.pop("transform_columns", None)
    for origin in stored.get("origins", [])[:1]:
        stored["read_with"] = SourceOptions(**origin["options"]).meanings()
    names = stored["schema"].names
    ours: Sequence[str] = _OWN_COLUMNS_OF_VERSION_3
    if stored["format_version"] < 3:
        ours = ["audio_codes", "num_frames", "num_samples", "source_row", "latent_path"]
    stored["own_columns"] = [name for name in ours if name in names]
