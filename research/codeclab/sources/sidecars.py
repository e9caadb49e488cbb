"""Files beside a recording that are read with its audio, since a scan would be slow with them."""

import itertools
import re
from typing import Any

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.sources import text
from codeclab.sources.rows import Row
from codeclab.sources.words.subtitles import WHISPERX_NAME

_NUMBER = r"\d+(?:[.,]\d+)?"
_TIMED_LINE = re.compile(rf"({_NUMBER})\s+({_NUMBER})(?:\s+(.*))?")  # HTK's and Audacity's labels
_TIMIT_LINE = re.compile(r"0 [1-9]\d{3,6} (\D.*)")  # the first and last sample, and the sentence
_FESTIVAL_LINE = re.compile(r"\d+\.\d+\s+\d+\s+\S+")  # an end, a colour and a phone


def with_sidecar(row: Row, encoding: str | None) -> dict[str, Any]:
    """The row's fields, with the one that its sidecar holds: a transcript, or moshi's alignments.

    Raises:
        CodeclabError: If the file cannot be read, or does not hold that field.
    """
    if not (row.audio and row.audio.home and row.audio.sidecar):
        return row.fields
    field, name = row.audio.sidecar
    with unless_bad_input() as caught:
        file = row.audio.home.file(name).place
    if caught.error and field == "alignments":
        raise CodeclabError(
            f"{name} is missing, though other rows have such a file of alignments; add it, or "
            "remove the row"
        )
    if caught.error:
        raise caught.error
    content = "".join(text.pieces(file, encoding))
    if field != "alignments":
        words = transcript_in(content, name)
        return row.fields | {field: (row.fields.get(field) or None) if words is None else words}
    if not (isinstance(found := text.parse_row(content, name), dict) and field in found):
        raise CodeclabError(f"{name}: is not a JSON object with {field}; correct it")
    return row.fields | {field: found[field]}


def transcript_in(content: str, name: str) -> str | None:
    """The transcript in a clip's text file; None for a `.lab` file of timed phones.

    Raises:
        CodeclabError: If the file has a transcript in timed lines, whose times are not speech.
    """
    content = WHISPERX_NAME.sub("", content.strip())
    if not (content[:1].isdigit() or name.casefold().endswith(".lab")):
        return content
    if timit := _TIMIT_LINE.fullmatch(content):
        return timit[1]
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    if "#" in lines[:-1] and all(map(_FESTIVAL_LINE.match, lines[lines.index("#") + 1 :])):
        return None
    if (labels := _timed_labels(lines)) is None:
        return content
    if name.casefold().endswith(".lab") and not any(map(text.is_sentence, labels)):
        return None
    raise CodeclabError(
        f"{name}: has times before each line's text; save it as plain text, or as SRT subtitles"
    )


def has_timed_lines(content: str) -> bool:
    """Whether a text is a label file's: its lines start with times."""
    lines = content.strip().splitlines()
    return len(lines) > 1 and bool(_TIMED_LINE.fullmatch(lines[-1].strip()))


def _timed_labels(lines: list[str]) -> list[str] | None:
    """The labels of lines that each have a start and an end, in order. None for other lines."""
    found = [match for line in lines if (match := _TIMED_LINE.fullmatch(line))]
    if not lines or len(found) < len(lines):
        return None
    spans = [[float(time.replace(",", ".")) for time in match.group(1, 2)] for match in found]
    rises = all(a[0] <= b[0] for a, b in itertools.pairwise(spans))
    # One line such as "10 20 thirty" may be speech.
    is_clear = len(lines) > 1 or (all("." in t for t in found[0].group(1, 2)) and "\t" in lines[0])
    if rises and is_clear and all(start <= end for start, end in spans):
        return [match[3] or "" for match in found]
    return None
