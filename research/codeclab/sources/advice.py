"""Advice about a source's unused files. A file is suggested only after it has been tried."""

import itertools
from collections.abc import Callable, Iterable

from codeclab.errors import unless_bad_input
from codeclab.sources.base import Source
from codeclab.sources.paths import Folder
from codeclab.sources.times import is_blank
from codeclab.sources.unused import UnusedFile
from codeclab.storage.locations import Location

_ROWS_TRIED = 5
_MOST_SUGGESTED = 6


def working_manifests(
    files: Iterable[UnusedFile], open_file: Callable[[Location], Source], *, with_texts: bool
) -> list[str]:
    """The paths of those files that are sources whose audio exists, the largest first."""
    working = []
    for place in filter(None, (file.place for file in files)):
        with unless_bad_input():
            if place.is_file() and _has_usable_row(open_file(place), with_texts):
                working.append(place)
    working.sort(key=lambda place: -place.size())
    return [place.shown for place in working[:_MOST_SUGGESTED]]


def _has_usable_row(source: Source, with_texts: bool) -> bool:
    for row in itertools.islice(source.scan(), _ROWS_TRIED):
        if row.fault or not row.audio or (with_texts and is_blank(source.value(row, "text"))):
            continue
        with unless_bad_input():
            if isinstance(row.audio.home, Folder):
                row.audio.home.file(row.audio.name)  # raises if there is no such file
            return True
    return False
