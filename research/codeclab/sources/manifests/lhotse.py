"""lhotse's manifests: recordings, supervisions and cuts, each flattened to a plain row."""

from collections.abc import Iterator
from typing import Any

from codeclab.errors import CodeclabError
from codeclab.sources.base import Row, SourceOptions
from codeclab.sources.lookup import Lookup
from codeclab.sources.manifests.json_rows import JsonManifest
from codeclab.sources.times import ROUNDING_SECONDS
from codeclab.storage.locations import Location

Fields = dict[str, Any]
_LABELS = ("text", "speaker", "language", "gender")


def lhotse_kind(fields: Fields, options: SourceOptions) -> str | None:
    """Which kind of lhotse manifest a row is from; None if it is not lhotse's."""
    if options.column("audio", fields):
        return None
    if "id" in fields and ("supervisions" in fields or str(fields.get("type")).endswith("Cut")):
        return "cuts"
    if fields.keys() >= {"id", "sources", "sampling_rate"}:
        return "recordings"
    return "supervisions" if fields.keys() >= {"id", "recording_id", "start", "duration"} else None


def beside(manifest: Location, word: str, other: str) -> Location | None:
    """The manifest whose name has `other` where this one's has `word`."""
    name = manifest.name.replace(word, other)
    names = (name, f"{name}.gz", name.removesuffix(".gz")) if word in manifest.name else ()
    return next((place for n in names if (place := manifest.parent / n).is_file()), None)


class LhotseManifest(JsonManifest):
    """Supervisions take their audio from the recordings manifest of the same name beside them."""

    def __init__(self, location: Location, options: SourceOptions, kind: str) -> None:
        super().__init__(location, options)
        flatteners = {"cuts": _cut, "recordings": _recording, "supervisions": self._supervision}
        self._flatten = flatteners[kind]
        if kind == "supervisions":
            if (recordings := beside(location, "supervisions", "recordings")) is None:
                raise CodeclabError(
                    f"{location}: holds lhotse supervisions, which name no audio; put their "
                    "recordings beside it, with `recordings` for `supervisions` in the name"
                )
            rows = JsonManifest(recordings, options).rows()
            self._recordings_by_id = Lookup((str(r.fields.get("id")), r.fields) for r in rows)

    def rows(self) -> Iterator[Row]:
        for row in super().rows():
            try:
                yield row if row.fault else row._replace(fields=self._flatten(row.fields))
                continue
            except CodeclabError as error:
                fault = str(error)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                fault = f"is not as lhotse writes it ({error!r:.60}); correct the line"
            yield row._replace(fields={"id": row.fields.get("id")}, stamp=row.fields, fault=fault)

    def _supervision(self, supervision: Fields) -> Fields:
        name = str(supervision["recording_id"])
        if len(found := self._recordings_by_id[name]) != 1:
            raise CodeclabError(
                f"{len(found)} recordings have the id {name!r}; give each recording its own id"
            )
        return _with_custom(_span(supervision, found[0]) | _labels([supervision]), supervision)


def _recording(recording: Fields) -> Fields:
    channels = [channel for source in recording["sources"] for channel in source["channels"]]
    audio = _audio(recording, channels)["audio"]
    return {"id": recording["id"], "audio": audio, "duration": recording.get("duration")}


def _cut(cut: Fields) -> Fields:
    if not cut.get("recording"):
        raise CodeclabError(
            f"the {cut.get('type', 'cut')} does not have a single recording; write its audio out "
            "with lhotse's save_audios"
        )
    channels = set(_listed(cut.get("channel", 0)))
    on_channel = (
        s for s in cut.get("supervisions", ()) if channels & {*_listed(s.get("channel", 0))}
    )
    supervisions = sorted(on_channel, key=lambda supervision: supervision["start"])
    for inner in supervisions:
        overhang = max(-inner["start"], inner["start"] + inner["duration"] - cut["duration"])
        if overhang > ROUNDING_SECONDS and inner.get("text"):
            raise CodeclabError(
                f"the supervision {inner['id']} runs {overhang:.2f} s beyond its cut, so its text "
                "is not the audio's; use lhotse's trim_to_supervisions"
            )
    fields = _span(cut, cut["recording"]) | _labels(supervisions)
    if len(supervisions) > 1:
        return _with_custom(fields | {"supervisions": supervisions}, cut)
    return _with_custom(fields, cut, *supervisions)


def _span(item: Fields, recording: Fields) -> Fields:
    return {
        "id": item["id"],
        "recording_id": recording["id"],
        **_audio(recording, _listed(item.get("channel", 0))),
        "offset": item["start"],
        "duration": item["duration"],
    }


def _audio(recording: Fields, channels: list[int]) -> Fields:
    """The file that holds a recording's channels, and their numbers in that file."""
    changes = {transform["name"] for transform in recording.get("transforms") or ()} - {"Resample"}
    holders = [s for s in recording["sources"] if set(channels) <= set(s["channels"])]
    if changes:
        cause = f"is altered by {', '.join(sorted(changes))}"
    elif not holders:
        cause = f"has no one file with the channels {channels}"
    elif holders[0]["type"] not in ("file", "url", "shar"):
        cause = f"is of the type {holders[0]['type']!r}, and only files are read"
    else:
        inside = [holders[0]["channels"].index(channel) for channel in channels]
        path = {} if holders[0]["type"] == "shar" else {"audio": holders[0]["source"]}
        return path | {"channel": inside[0] if len(inside) == 1 else inside}
    raise CodeclabError(
        f"the recording {recording['id']} {cause}; write its audio out with lhotse's save_audios"
    )


def _labels(supervisions: list[Fields]) -> Fields:
    """The texts in order, and each other label on which the supervisions agree."""
    fields = {}
    for name in _LABELS:
        values = [found[name] for found in supervisions if found.get(name) is not None]
        if values and (name == "text" or len(set(values)) == 1):
            fields[name] = " ".join(values) if name == "text" else values[0]
    return fields


def _with_custom(fields: Fields, *items: Fields) -> Fields:
    """Users' own attributes become columns too, unless the name is taken."""
    for item in items:
        extra = {"alignment": item["alignment"]} if item.get("alignment") else {}
        for name, value in (extra | (item.get("custom") or {})).items():
            fields.setdefault(name, value)
    return fields


def _listed(channel: int | list[int]) -> list[int]:
    return channel if isinstance(channel, list) else [channel]
