"""Audio paths and URLs as an export gives them: without the user's disks or credentials."""

import os
import re
from collections.abc import Callable, Mapping

import pyarrow as pa

from codeclab.corpus.format.names import OWN_COLUMNS
from codeclab.corpus.reading.corpus import Corpus
from codeclab.formats.audio.reading import is_audio_name

_NAMES_FILES = re.compile("audio|wav|path|file", re.IGNORECASE)
_URL = re.compile(r"([\w+.:-]+://)(?:[^/?]*@)?([^?]*).*", re.DOTALL)


def shared_folders(corpus: Corpus, schema: pa.Schema) -> dict[str, str]:
    """For each column that holds absolute paths, at any depth, the folder that they share."""
    shared = {}
    for name in (name for name in schema.names if name not in OWN_COLUMNS):
        paths: list[str] = []
        _map_paths(paths.append, corpus.column(name), name)
        if folders := {path[: path.rfind("/") + 1] for path in paths}:
            common = os.path.commonprefix(list(folders))  # noqa: RUF071 (URLs too)
            shared[name] = common[: common.rfind("/") + 1]
    return shared


def shortened(value: object, name: str, folder: str) -> object:
    """The value of a field of that name, with its paths starting at `folder`."""
    return _map_paths(lambda path: path.removeprefix(folder), value, name)


def _map_paths(change: Callable[[str], object], value: object, name: str) -> object:
    if isinstance(value, Mapping):
        return {key: _map_paths(change, item, f"{name} {key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_map_paths(change, item, name) for item in value]
    return change(path) if (path := _as_path(value, name)) else value


def _as_path(value: object, name: str) -> str | None:
    """A URL loses its login and its query, which may hold a signature."""
    if not isinstance(value, str):
        return None
    url = _URL.fullmatch(value)
    path = url[1] + url[2] if url else value
    is_a_file = is_audio_name(path) or _NAMES_FILES.search(name)
    return path if is_a_file and (url or os.path.isabs(path)) else None
