"""The runs under a folder, as tables."""

import collections
import math
import os
import statistics
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codeclab.corpus.reading.paths import without_secrets
from codeclab.errors import CodeclabError
from codeclab.formats.run_versions import data_versions
from codeclab.runs.folder import FAILED, FINISHED, RUN_FILE, Run, escaped
from codeclab.runs.metrics import Row
from codeclab.runs.stored_values import digest
from codeclab.storage.files import PathLike, is_hidden

if TYPE_CHECKING:
    import pandas


def report(folder: PathLike, *, group_seeds: bool | None = None) -> "pandas.DataFrame":
    """A row for each run under `folder`: the fields that differ, its status, result and folder.

    A name that two columns would share gets the prefix `config.` or `result.`.

    Args:
        folder: The folder of a run or of a sweep, or any folder above them.
        group_seeds: Give one row to the runs that differ only by seed; by default, if there are
            any. `seeds` counts those that have ended. A number `NAME` of their results becomes
            its mean, and `NAME.std` its sample standard deviation. If any seed failed or
            diverged, both are NaN.

    Raises:
        CodeclabError: If the folder holds no runs, or a damaged one.
    """
    runs = find_runs(folder)
    grouped = has_seeds(runs) if group_seeds is None else group_seeds
    return table_of_settings(runs) if grouped else table_of_runs(runs)


def history(folder: PathLike) -> "pandas.DataFrame":
    """A row for each logged step of each run under `folder`, with the fields that differ.

    A field with the name of a metric is in the column `config.NAME`, and a validation's scores
    are in `validation.NAME`.

    Raises:
        CodeclabError: If the folder holds no runs.
    """
    runs = find_runs(folder)
    varied = varied_fields(runs)
    logs = [all_rows(run) for run in runs]
    metrics = {name for log in logs for row in log for name in row}
    rows = []
    for run, log in zip(runs, logs, strict=True):
        setting = _columns(_setting(run, varied), "config.", taken={"run", *metrics})
        for logged in log:
            rows.append({"run": run.folder.name} | setting | _columns(logged, "metric.", {"run"}))
    return _table(rows)


def find_runs(folder: PathLike) -> list[Run]:
    """In the order of the fields that differ."""
    runs = []
    for place, subfolders, files in os.walk(Path(folder).expanduser()):
        if RUN_FILE not in files:
            subfolders[:] = sorted(name for name in subfolders if not is_hidden(name))
            continue
        subfolders.clear()
        runs.append(Run(place))
    if not runs:
        raise CodeclabError(f"{folder}: holds no runs; give the folder of a run or of a sweep")
    return _in_order(runs)


def all_rows(run: Run) -> list[Row]:
    """Its metrics, with each validation's scores in the row of their step, or in a new one."""
    rows = run.metrics
    by_step = {row["step"]: row for row in rows}
    for scores in run.validation:
        step = scores.pop("step")
        if step not in by_step:
            by_step[step] = {"step": step}
            place = next((i for i, row in enumerate(rows) if row["step"] > step), len(rows))
            rows.insert(place, by_step[step])
        by_step[step] |= {f"validation.{name}": value for name, value in scores.items()}
    return rows


def varied_fields(runs: Sequence[Run]) -> list[str]:
    """The fields that differ between the runs."""
    names = dict.fromkeys(name for run in runs for name in run.config)
    return [name for name in names if len({repr(run.config.get(name)) for run in runs}) > 1]


def _in_order(runs: Sequence[Run]) -> list[Run]:
    def sort_key(value: object) -> tuple[float, str]:
        return (value, "") if isinstance(value, int | float) else (0, str(value))

    varied = varied_fields(runs)
    return sorted(runs, key=lambda run: [sort_key(run.config.get(name)) for name in varied])


def table_of_runs(runs: Sequence[Run]) -> "pandas.DataFrame":
    import pandas

    runs = _in_order(runs)
    varied = varied_fields(runs)
    rows = []
    for run in runs:
        setting = _columns(_setting(run, varied), "config.", taken={"run", "status", "folder"})
        row = {"run": run.folder.name, **setting, "status": run.status}
        rows.append(row | _columns(_outcome(run), "result.", taken={*row, "folder"}))
    table = _table(rows)
    # Arrow's strings must be UTF-8, and a path with escapes would lead nowhere.
    folders = [str(run.folder) for run in runs]
    is_text = all(escaped(folder) == folder for folder in folders)
    table["folder"] = pandas.Series(folders, dtype=None if is_text else object)
    return table


def table_of_settings(runs: Sequence[Run]) -> "pandas.DataFrame":
    varied = [name for name in varied_fields(runs) if not is_seed(name)]
    several_experiments = len({run.experiment for run in runs}) > 1
    several_versions = has_versions(runs)
    data = dict(zip(runs, data_versions([run._record for run in runs]), strict=True))
    rows = []
    for group in group_by_setting(runs):
        ended = [run for run in group if run.status in (FINISHED, FAILED)]
        outcomes = [_flat(_outcome(run)) if run.status == FINISHED else {} for run in ended]
        row: dict[str, Any] = {"experiment": group[0].experiment} if several_experiments else {}
        row |= {"code": group[0]._code_digest} if several_versions else {}
        if any(data.values()):
            row["inputs"] = next(filter(None, map(data.get, group)), None)
        row |= _columns(_setting(group[0], varied), "config.", taken={*row, "seeds"})
        row["seeds"] = len(outcomes)
        values = {
            name: [outcome.get(name) for outcome in outcomes] for name in numeric_names(outcomes)
        }
        taken = {*row, *(f"{name}.std" for name in values)}
        for column, of_seeds in _columns(values, "result.", taken).items():
            row[column], row[f"{column}.std"] = mean_and_std(of_seeds)
        rows.append(row)
    return _table(rows)


def is_seed(field: str) -> bool:
    return field.rpartition(".")[2] == "seed"


def has_versions(runs: Sequence[Run]) -> bool:
    """Whether the code of an experiment was edited between its runs."""
    versions = {(run.experiment, run._code_digest) for run in runs}
    return len(versions) > len({run.experiment for run in runs})


def has_seeds(runs: Sequence[Run]) -> bool:
    return len(group_by_setting(runs)) < len(runs)


def group_by_setting(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs of one experiment whose configs differ only by seed, in order of first appearance.

    Runs of different versions of the code or the data are never grouped, nor two with the very
    same config.
    """
    groups = collections.defaultdict(list)
    copies = collections.Counter[str]()
    for run in runs:
        fields = sorted(run.config.items())
        identity = repr((run.experiment, run._code_digest, fields))
        but_seeds = [field for field in fields if not is_seed(field[0])]
        setting = repr((run.experiment, run._code_digest, but_seeds))
        groups[setting, copies[identity]].append(run)
        copies[identity] += 1
    return [part for group in groups.values() for part in _by_data(group)]


def _by_data(runs: Sequence[Run]) -> list[list[Run]]:
    """A run that has recorded no data, such as a failed one, counts with the first version."""
    versions = data_versions([run._record for run in runs])
    first = next(filter(None, versions), None)
    parts = collections.defaultdict(list)
    for run, version in zip(runs, versions, strict=True):
        parts[version or first].append(run)
    return list(parts.values())


def mean_and_std(values: Sequence[object]) -> tuple[float, float]:
    """The mean and the sample standard deviation, which takes two values.

    If any value is missing or not finite, both are NaN. Leaving out a seed that diverged would
    make the mean look better than it is.
    """
    numbers = [value for value in values if isinstance(value, int | float) and math.isfinite(value)]
    if not numbers or len(numbers) < len(values):
        return math.nan, math.nan
    return statistics.fmean(numbers), statistics.stdev(numbers) if len(numbers) > 1 else math.nan


def numeric_names(results: Sequence[dict[str, Any]]) -> list[str]:
    """The names that have a number in any of the results, in order of first appearance."""
    pairs = (pair for result in results for pair in result.items())
    return list(dict.fromkeys(name for name, value in pairs if isinstance(value, int | float)))


def _setting(run: Run, fields: Sequence[str]) -> dict[str, Any]:
    return {name: _shown(run.config.get(name)) for name in fields}


def _shown(value: object) -> object:
    """A config's value for a table that may be shared. A list is a tuple, which pandas groups by.

    A URL's login and query give way to a short digest, so that values which differ still differ.
    """
    if isinstance(value, list):
        return tuple(map(_shown, value))
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items()}
    if isinstance(value, str) and (public := without_secrets(value)) != value:
        return f"{public}#{digest(value)[:4]}"
    return value


def _outcome(run: Run) -> dict[str, Any]:
    """Its result, or while it has none, the last value of each metric."""
    return run.result or {name: value for row in all_rows(run) for name, value in row.items()}


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    """With the items of nested dicts under dotted names, such as `test.wer`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        inner = _flat(value) if isinstance(value, dict) else {}
        flat |= {f"{name}.{key}": item for key, item in inner.items()} or {name: value}
    return flat


def _columns(values: dict[str, Any], prefix: str, taken: Collection[str]) -> dict[str, Any]:
    """Users choose names freely, so one that another column has taken gets a prefix."""
    return {prefix + name if name in taken else name: value for name, value in values.items()}


def _table(rows: Sequence[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame([{escaped(k): escaped(v) for k, v in row.items()} for row in rows])
