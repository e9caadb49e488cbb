"""The signs, in a corpus begun in format version 1, that its source was misread."""

from codeclab.corpus.format.own_columns import SAMPLES
from codeclab.corpus.reading.folder import CorpusFolder
from codeclab.errors import CodeclabError, warn
from codeclab.sources import times
from codeclab.sources.options import SourceOptions

_SOUGHT_IN = (".mp3", ".m4a", ".m4b", ".mp4", ".ogg", ".oga", ".opus")
_SLACK_SECONDS = 0.2  # manifests round their times


def warn_if_misread(folder: CorpusFolder) -> None:
    if folder.plan.first_version == 1 and folder.shards and (cause := _why_misread(folder)):
        warn(
            f"{folder.location}: was begun in format version 1, when {cause}; its codes may be "
            "wrong, so tokenize its source into a new folder"
        )


def _why_misread(folder: CorpusFolder) -> str | None:
    """As a clause; None if the first shard's rows show nothing."""
    plan, shard = folder.plan, folder.shards[0]
    options = SourceOptions(audio_column=plan.audio_column)
    roles = "audio", "offset", "start", "end"
    names = {role: name for role in roles if (name := options.column(role, plan.schema.names))}
    cut_already = "__key__" in plan.schema.names or ".parquet" in plan.source.lower()
    if cut_already or not names.keys() & {"offset", "end"}:
        return None

    columns = shard.columns([SAMPLES, *names.values()])
    for position, samples in enumerate(columns[SAMPLES]):
        row = {role: columns[name][position] for role, name in names.items()}
        offset, start, end = (_seconds(row.get(role)) for role in roles[1:])
        if offset and str(row.get("audio")).lower().endswith(_SOUGHT_IN):
            return "segments of compressed audio were read from the wrong place"
        seconds = samples / plan.provenance.sample_rate
        is_whole = end and seconds >= end and seconds > end - (start or 0) + _SLACK_SECONDS
        if offset is None and is_whole:
            return "rows with a start and an end were given their whole recording"
    return None


def _seconds(cell: object) -> float | None:
    try:
        return times.to_seconds(cell, "time")
    except CodeclabError:
        return None
