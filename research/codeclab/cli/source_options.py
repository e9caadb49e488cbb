"""The options of the commands that read a source of clips."""

import argparse
import dataclasses

_COLUMNS = {
    "audio": "the audio or its path",
    "text": "the transcript",
    "id": "each row's id",
    "offset": "the time at which a segment starts, beside a duration",
    "duration": "a segment's length",
    "start": "the time at which a segment starts, beside an end",
    "end": "the time at which a segment ends",
    "channel": "the channel to read",
}


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "reading the source",
        "Columns with usual names are found without these flags. Give '' to ignore such a column.",
    )
    for role, meaning in _COLUMNS.items():
        group.add_argument(f"--{role}-column", metavar="NAME", help=f"the column with {meaning}")
    group.add_argument(
        "--columns",
        metavar="NAMES",
        help="names for the columns of a manifest with no header, such as audio,speaker,text",
    )
    group.add_argument(
        "--audio-root",
        metavar="DIR",
        help="where relative paths start (default: beside the manifest, then the working folder)",
    )
    group.add_argument(
        "--encoding", help="the manifest's encoding, such as cp1252 (default: UTF-8)"
    )
    group.add_argument(
        "--channel", metavar="N", help="read only this channel, from 0 (default: mix them all)"
    )
    group.add_argument(
        "--time-unit",
        choices=("seconds", "milliseconds", "samples"),
        help="the unit of offsets, durations, starts and ends (default: seconds)",
    )
    group.add_argument(
        "--word-times-from",
        choices=("recording", "segment"),
        help="what the word times of a segment count from (default: the one that they fit)",
    )
    group.add_argument(
        "--drop-times",
        metavar="NAMES",
        help="columns whose times are not to be used; they are empty in cut or trimmed rows",
    )
    group.add_argument(
        "--subtitles",
        metavar="LANGUAGE",
        help="which subtitles to read where a recording has several, such as en for talk.en.vtt",
    )
    group.add_argument(
        "--allow",
        metavar="NAMES",
        help="accept these kinds of doubtful input, such as gaps,unused-files; each error gives "
        "the name to use",
    )


def keywords(args: argparse.Namespace) -> dict[str, str | None]:
    """The source's flags as the keyword arguments that the library takes."""
    from codeclab.sources.options import SourceOptions

    return {field.name: getattr(args, field.name) for field in dataclasses.fields(SourceOptions)}
