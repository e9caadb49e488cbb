"""Where a corpus keeps its files."""

import collections
import re

from codeclab.storage.locations import Location

PLAN_FILE = "corpus.json"
DATA = "data"
FAILURES = "failures"
UNFINISHED = "_unfinished"
INDEX = "_index"
STAMPS = "_stamps"
KINDS = (DATA, FAILURES, UNFINISHED, INDEX, STAMPS)
UPDATES = "_update"
DATASETS_CONFIG = ".huggingface.yaml"
LATENTS = "latents"
MANIFEST_FILE = "manifest.json"

# All that a corpus consists of. A file is ours if it lies here, whatever its name.
FOLDERS = (*KINDS, UPDATES, LATENTS)
FILES = (PLAN_FILE, MANIFEST_FILE, DATASETS_CONFIG)

_SUFFIXES = {
    DATA: "parquet",
    FAILURES: "jsonl",
    UNFINISHED: "parquet",
    STAMPS: "bin",
    INDEX: "arrow",
}


def shard_file(folder: Location, shard: int, kind: str = DATA, content_id: str = "") -> Location:
    """Stamps, indexes and saved work are named after their content, so none is ever stale."""
    name = ".".join(filter(None, [f"part-{shard:06}", content_id, _SUFFIXES[kind]]))
    return folder / kind / name


def files_of(folder: Location, kind: str = DATA) -> dict[int, list[str]]:
    """The names of the files of that kind, by their shard's number."""
    found = collections.defaultdict(list)
    for name in (folder / kind).names():
        if match := re.fullmatch(r"part-(\d+)(\.\w+)?\.(parquet|jsonl|bin|arrow|stamps)", name):
            found[int(match[1])].append(name)
    return dict(found)


def describe_to_datasets(folder: Location) -> None:
    """`datasets.load_dataset` would otherwise take the JSON files for the data."""
    if not (folder / DATASETS_CONFIG).is_file():
        config = f"configs:\n- config_name: default\n  data_files: {DATA}/*.parquet\n"
        (folder / DATASETS_CONFIG).write(config.encode())


def present(folder: Location, kind: str = DATA) -> set[int]:
    """The shards that have a file of that kind."""
    return set(files_of(folder, kind))
