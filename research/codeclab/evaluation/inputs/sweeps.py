"""A sweep's folder as systems: a name for each setting, and a model for each of its seeds."""

import collections
from pathlib import Path
from typing import Any

from codeclab.errors import CodeclabError
from codeclab.formats.run_versions import Record, code_version, data_versions
from codeclab.storage.files import PathLike, read_json_object


def run_files(folder: PathLike) -> list[Path]:
    """The `run.json` of each run in a sweep's folder. Empty for a model's own folder."""
    folder = Path(folder).expanduser()
    return [] if (folder / "config.json").exists() else sorted(folder.glob("[!.]*/run.json"))


def runs_by_setting(folder: PathLike) -> dict[str, list[Path]]:
    """The runs' folders, grouped under names such as `kind=rvq`. A lone setting's name is empty.

    Raises:
        CodeclabError: If a run has not finished, since leaving out a seed could flatter the rest;
            or if the seeds of a setting had different code or data.
    """
    configs: dict[Path, dict[str, Any]] = {}
    records: dict[Path, Record] = {}
    for file in run_files(folder):
        records[file.parent] = record = read_json_object(file)
        if record.get("status") != "finished":
            raise CodeclabError(
                f"{file.parent}: has the status {record.get('status')!r}; finish the sweep, or "
                "move this run out of its folder"
            )
        config = {"experiment": record.get("experiment"), **record.get("config", {})}
        if config in configs.values():
            raise CodeclabError(
                f"{file.parent}: repeats another run's config; give each of the two runs as its "
                "own --model"
            )
        configs[file.parent] = config

    fields = dict.fromkeys(field for config in configs.values() for field in config)
    varied = [f for f in fields if len({repr(config.get(f)) for config in configs.values()}) > 1]
    ends = {field: field.rpartition(".")[2] for field in varied}
    short = {f: end if list(ends.values()).count(end) == 1 else f for f, end in ends.items()}

    def order(run: Path) -> list[tuple[float, str]]:
        values = map(configs[run].get, sorted(varied, key=lambda field: ends[field] == "seed"))
        return [
            (value, "") if isinstance(value, int | float) else (0, str(value)) for value in values
        ]

    settings = collections.defaultdict(list)
    for run in sorted(configs, key=order):
        named = [f"{short[f]}={configs[run].get(f)}" for f in varied if ends[f] != "seed"]
        settings[", ".join(named)].append(run)
    for seeds in settings.values():
        _refuse_versions({run: records[run] for run in seeds})
    return settings


def _refuse_versions(seeds: dict[Path, Record]) -> None:
    """Their mean would be that of no one system, and their spread would not be the seeds'."""
    versions = {
        "code": [code_version(run, record) for run, record in seeds.items()],
        "data": data_versions(list(seeds.values())),
    }
    for kind, of_seeds in versions.items():
        runs = {version: run for run, version in zip(seeds, of_seeds, strict=True) if version}
        if len(runs) > 1:
            first, second, *_ = runs.values()
            raise CodeclabError(
                f"{second}: had other {kind} than {first.name}, so they are not seeds of one "
                "system; move one version's runs to another folder, or if the change alters no "
                f"result, run the sweep again with --allow-{kind}-change"
            )
