"""A recording's clips as the rows of a manifest."""

from collections.abc import Iterator
from typing import Any

import msgspec

from codeclab.segmenting.records import Place, Record
from codeclab.sources import aligned_rows

Fields = dict[str, Any]
OWN_COLUMNS = (
    *("id", "recording_id", "audio", "offset", "duration"),
    *("text", "confidence", "words", "word_times_from", aligned_rows.COLUMN),
)


def rows_of(record: Record) -> Iterator[Fields]:
    """In the order of time. A recording that failed has none."""
    place, result = record.place, record.result
    if record.failure or place is None or result is None:
        return
    for clip in result.segmented.clips:
        offset, end = round(place.offset + clip.start, 6), place.offset + clip.end
        row: Fields = {
            "id": f"{record.id}-{round(offset * 1000):08}-{round(end * 1000):08}",
            "recording_id": place.recording_id,
            "audio": place.audio,
            "offset": offset,
            "duration": round(clip.end - clip.start, 3),
            "text": clip.text,
        }
        if place.channels:
            row["channel"] = place.channels[0] if len(place.channels) == 1 else place.channels
        if clip.speaker is not None:
            row["speaker"] = f"{place.speakers_of or record.id}/{clip.speaker}"
        row |= {"confidence": clip.confidence, **clip.scores}
        row |= {name: value for name, value in place.columns.items() if name not in row}
        row["words"] = [
            {
                "word": each.word,
                "start": round(each.start - clip.start, 3),
                "end": round(each.end - clip.start, 3),
            }
            for each in clip.words
        ]
        row["word_times_from"] = "segment"
        row[aligned_rows.COLUMN] = msgspec.to_builtins(
            aligned_rows.AlignedTo(offset, file_seconds_of(place))
        )
        yield row


def file_seconds_of(place: Place) -> float | None:
    return place.file_seconds and round(place.file_seconds, 3)


def owner_of(clip_id: object) -> str:
    """The id of the recording that a clip's id was made from."""
    return str(clip_id).rsplit("-", 2)[0]
