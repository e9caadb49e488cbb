"""Saying what a folder is when it is neither a model nor a corpus, and what can be done with it."""

import itertools
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from codeclab.corpus.format.layout import PLAN_FILE
from codeclab.corpus.importing import array_files, cells, tables
from codeclab.errors import unless_bad_input
from codeclab.formats.audio.reading import is_audio_name
from codeclab.runs.folder import RUN_FILE
from codeclab.storage.files import walk
from codeclab.storage.locations import Location

_MOST_FILES = 100_000  # that are counted, so that a huge folder is described quickly
_OF_A_MODEL = ("config.json", ".safetensors", ".gguf", ".bin")


def describe(name: str) -> dict[str, object] | None:
    """None for what is no folder, holds nothing that we know, or is a model that does not load."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        return None
    every_file = (prefix + file for prefix, sizes in walk(str(folder)) for file in sizes)
    files = list(itertools.islice(every_file, _MOST_FILES))
    if any(file.endswith(_OF_A_MODEL) and "/" not in file for file in files):
        return None
    if (found := _kind(folder, files)) is None:
        return None
    kind, command = found
    facts: dict[str, object] = {"folder": name, "is": f"no model or corpus, but {kind}"}
    if command:
        facts["next"] = f"codeclab {command}".replace("{}", shlex.quote(name), 1)
    return facts


def _kind(folder: Path, files: Sequence[str]) -> tuple[str, str] | None:
    """What the folder holds, and the command that takes it, with `{}` for the folder."""

    def counted(is_one: Callable[[str], bool], what: str) -> str:
        count = sum(map(is_one, files))
        at_least = "at least " * (len(files) == _MOST_FILES)
        return f"{what} ({at_least}{count:,})" if count else ""

    if RUN_FILE in files:
        return "a run that has saved no model", "report {}"
    if "report.json" in files:
        return "an evaluation report, which evaluation.Report.load reads", ""
    if runs := counted(lambda file: file.endswith(f"/{RUN_FILE}"), "a folder of runs"):
        return runs, "report {}"
    if inner := [file.rpartition("/")[0] for file in files if file.endswith(f"/{PLAN_FILE}")]:
        return f"a folder of corpora ({len(inner):,})", f"info {{}}/{shlex.quote(inner[0])}"
    if of_tables := [file for file in files if file.lower().endswith((".parquet", ".arrow"))]:
        return _tables(folder / of_tables[0], len(of_tables))
    if audio := counted(is_audio_name, "a folder of audio files"):
        return audio, "tokenize {} -o OUT --dry-run"
    if arrays := counted(array_files.is_array_file, "a folder of arrays, which may be codes"):
        return arrays, "import {} -o OUT --model MODEL"
    if shards := counted(lambda file: file.lower().endswith(".tar"), "a folder of tar shards"):
        return shards, "tokenize {} -o OUT --dry-run"
    if "wav.scp" in files:
        return "a Kaldi data folder", "tokenize {} -o OUT --dry-run"
    return None


def _tables(first: Path, count: int) -> tuple[str, str]:
    [part] = tables.parts_of_files([Location.of(first)])
    if part.export:
        return f"an export of {part.export.provenance['architecture']}'s codes", "import {} -o OUT"
    kind = f"a folder of tables ({count:,}), with the columns {', '.join(part.schema.names)}"
    with unless_bad_input():
        cells.choose_columns((), part.schema.names, first)
        return kind, "import {} -o OUT --model MODEL"
    return kind, "tokenize {} -o OUT --dry-run"
