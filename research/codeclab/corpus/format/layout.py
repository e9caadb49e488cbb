"""Where a corpus keeps its files."""

import collections
import re

from codeclab.formats import corpus_files
from codeclab.storage.locations import Location

PLAN_FILE, MANIFEST_FILE = corpus_files.PLAN, corpus_files.MANIFEST
DATASETS_CONFIG, LATENTS, UPDATES = (
    corpus_files.DATASETS_CONFIG,
    corpus_files.LATENTS,
    corpus_files.UPDATES,
)
# The folders that have a file for each shard.
KINDS = DATA, FAILURES, UNFINISHED, INDEX, STAMPS = (
    corpus_files.DATA,
    corpus_files.FAILURES,
    corpus_files.UNFINISHED,
    corpus_files.INDEX,
    corpus_files.STAMPS,
)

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
