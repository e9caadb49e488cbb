"""The files and folders that a config names, and whether they still hold what a run read."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import xxhash

from codeclab.errors import CodeclabError
from codeclab.runs import configs
from codeclab.runs.given_speech import GivenSpeech, is_corpus
from codeclab.storage import files
from codeclab.storage.locations import Location

_MOST_FILES = 200_000  # of a folder, which may turn out to be a whole disk
_REPORT_FILES = {"report.csv", "seeds.csv", "curves.png", "results.png"}
_HASHED_BYTES = 64 << 20  # a larger file is known by its size and by this much of its start
_LIST_SUFFIXES = (".csv", ".json", ".jsonl", ".tsv")
_WEIGHT_SUFFIXES = (".bin", ".ckpt", ".gguf", ".msgpack", ".onnx", ".pt", ".pth", ".safetensors")
_MOST_WEIGHT_FILES = 64  # more are a folder of features or codes


def _values(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        yield from itertools.chain.from_iterable(map(_values, value))
    else:
        yield value


def named_paths(config: object) -> list[str]:
    """Each text of the config that is the path of a local file or folder, whatever its field."""
    fields = (field for field in configs.fields(type(config), config) if not field.free)
    texts = (
        os.fspath(value)
        for field in fields
        for value in _values(field.value)
        if isinstance(value, str | os.PathLike)
    )
    return [text for text in dict.fromkeys(texts) if os.path.exists(os.path.expanduser(text))]


def files_to_read(config: object) -> list[str]:
    """The local paths that the config names, and those of the speech that it holds."""
    paths = named_paths(config)
    for field in configs.fields(type(config), config):
        for value in _values(field.value):
            if is_corpus(value):
                paths += [folder.location.shown for folder in value.folders]  # type: ignore[attr-defined]
            elif isinstance(value, GivenSpeech):
                paths += value.files()
    return paths


def digests(config: object, run_folder: Path) -> dict[str, str]:
    """Of each local file and folder that the config names, apart from those around the run."""
    found, run_folder = {}, run_folder.resolve()
    for path in named_paths(config):
        place = Path(path).expanduser().resolve()
        is_apart = not (place.is_relative_to(run_folder) or run_folder.is_relative_to(place))
        if is_apart and (digest := digest_of(path)):
            found[path] = digest
    return found


def changed_path(recorded: Mapping[str, str], known: dict[str, str | None]) -> str | None:
    """The first path that now holds something else."""
    now = digests_now(recorded, known)
    return next((path for path in recorded if now[path] != recorded[path]), None)


def digests_now(recorded: Mapping[str, str], known: dict[str, str | None]) -> dict[str, str]:
    """Of the recorded paths. One that is gone has not changed.

    `known` keeps the digests, for the other runs of a sweep.
    """
    for path in recorded.keys() - known.keys():
        known[path] = digest_of(path)
    return {path: known[path] or digest for path, digest in recorded.items()}


def digest_of(path: str) -> str | None:
    """Of a file's or a corpus's content. Of another folder, of its files' names and sizes."""
    from codeclab.corpus.format.plan import PLAN_FILE  # here, since they import pyarrow
    from codeclab.corpus.reading.folder import CorpusFolder

    place = Path(path).expanduser()
    with contextlib.suppress(CodeclabError, OSError):  # the experiment will say so, if it matters
        if place.is_file():
            return _digest_of_file(place)
        if (place / PLAN_FILE).is_file():
            return CorpusFolder(Location.of(place), unfinished=True).digest
        if place.is_dir():
            return _digest_of_folder(place)
    return None


def _digest_of_file(file: Path) -> str:
    with file.open("rb") as opened:
        return xxhash.xxh3_64_hexdigest(opened.read(_HASHED_BYTES), seed=file.stat().st_size)


def _digest_of_folder(folder: Path) -> str:
    """The lists and weights at its top are read too, since a change may keep their size."""
    weights = sum(name.lower().endswith(_WEIGHT_SUFFIXES) for name in os.listdir(folder))
    suffixes = _LIST_SUFFIXES + (_WEIGHT_SUFFIXES if weights <= _MOST_WEIGHT_FILES else ())
    digest = xxhash.xxh3_64()
    listed = (
        (prefix, name, size)
        for prefix, sizes in files.walk(str(folder))
        for name, size in sizes.items()
        if name not in _REPORT_FILES
    )
    for prefix, name, size in itertools.islice(listed, _MOST_FILES):
        is_read = not prefix and size and name.lower().endswith(suffixes)
        content = _digest_of_file(folder / name) if is_read else size
        digest.update(ascii((prefix, name, content)).encode())
    return digest.hexdigest()
