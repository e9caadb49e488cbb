"""Running an experiment once, or once for each point of its sweep."""

import contextlib
import dataclasses
import hashlib
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from codeclab.errors import CodeclabError, warn
from codeclab.hosts import find_part
from codeclab.runs import cluster, configs, reports
from codeclab.runs.attempt import Allowed, OtherRunError, PlannedRun
from codeclab.runs.experiment import Experiment, Sweep
from codeclab.runs.folder import FINISHED, Run
from codeclab.runs.stored_values import stored_by_earlier_releases
from codeclab.storage.files import PathLike, check_writable
from codeclab.storage.locks import BusyError

if TYPE_CHECKING:
    import pandas

Fields = Mapping[str, object]

_FIT_FOR_A_NAME = re.compile(r"[\w.+-]{1,20}", re.ASCII)
_FIELDS_IN_A_NAME = 4
_STARTING, _FINISHED = "starting", "finished already"


def run(
    file: PathLike,
    fields: Fields | None = None,
    *,
    out: PathLike | None = None,
    quick: bool = False,
    allow_code_change: bool = False,
    allow_data_change: bool = False,
    coordinator: str | None = None,
    part: str | None = None,
) -> Run:
    """Run an experiment, or resume it. A finished run is returned as it is.

    Args:
        file: The experiment's Python file.
        fields: Changes to its config, such as `{"loop.steps": 100}`. A field for a path of speech
            also takes a view of a corpus, a list of dicts or a `datasets.Dataset`.
        out: The run's folder. By default it is under `runs/`, named after the changes.
        quick: Start from the file's setting that finishes in seconds.
        allow_code_change: Keep or resume a run although its code has been edited since.
        allow_data_change: Keep a finished run although a file or folder that its config names has
            changed since.
        coordinator: To train across hosts, the first one's "HOST:PORT", or "auto" under Slurm or
            on a TPU pod. A process can join once, before it computes anything with JAX.
        part: With an address, which host this is, as "I/N" counted from 0.

    Raises:
        CodeclabError: If a field is wrong, the folder holds a run of another config, code or
            data, or the experiment fails.
        KeyboardInterrupt: If SIGTERM or Ctrl-C stops the training.
    """
    cluster.join(coordinator, part)
    experiment = Experiment.load(file)
    fields = configs.typed_fields(experiment.config, fields or {})
    config = experiment.make_config(quick, fields)
    allowed = Allowed(allow_code_change, allow_data_change)
    if out is None:
        root = _default_root(experiment, quick)
        planned = _planned_under(root, experiment, config, fields, allowed)
    else:
        folder = Path(out).expanduser()
        planned = PlannedRun(experiment, config, configs.flatten(config), folder, allowed)
    if (earlier := planned.earlier_run()) and earlier.status == FINISHED:
        _say(f"{planned.folder}: finished already; this is its stored result")
    return planned.execute()


def sweep(
    file: PathLike,
    fields: Fields | None = None,
    *,
    grid: Sweep | None = None,
    out: PathLike | None = None,
    part: str | None = None,
    ray: str | None = None,
    quick: bool = False,
    allow_code_change: bool = False,
    allow_data_change: bool = False,
    on_failure: Callable[[str], None] | None = None,
) -> "pandas.DataFrame":
    """Run every point of a sweep that has not finished, and give a table with a row for each.

    A run that fails stops no other. One that another process is running is left to it.

    Args:
        file: The experiment's Python file.
        fields: Changes to the config of every run.
        grid: In place of the file's sweep, a dict of lists or a list of dicts.
        out: The folder that holds the runs. By default it is `runs/EXPERIMENT`.
        part: This job's share, as "I/N" counted from 0, or "slurm" in a job array.
        ray: Run them side by side on the Ray cluster at "HOST:PORT", or with "auto" on the one
            that this machine is in. Each takes one GPU or as many as its `devices` say, or CPUs
            where the cluster has no GPU. One whose node dies resumes on another.
        quick: Start from the file's setting that finishes in seconds.
        allow_code_change: Keep or resume a run although its code has been edited since.
        allow_data_change: Keep a finished run although a file or folder that its config names has
            changed since.
        on_failure: Gets a line about each run that fails. By default that is a warning.

    Raises:
        CodeclabError: If any point's config or folder is wrong, before the first one starts.
        KeyboardInterrupt: If SIGTERM or Ctrl-C stops the training.
    """
    if ray is not None and part is not None:
        raise CodeclabError("--ray and --part both share out the runs; give one of them")
    experiment = Experiment.load(file)
    rank, jobs = find_part(part)
    root = _default_root(experiment, quick) if out is None else Path(out).expanduser()
    allowed = Allowed(allow_code_change, allow_data_change)
    share = _plan(experiment, fields or {}, grid, quick, root, allowed)[rank::jobs]
    check_writable(root)
    actions = {planned.folder: _next_action(planned) for planned in share}
    # Untried points go first, so that one which kills its process cannot block them for ever.
    ordered = sorted(share, key=lambda planned: actions[planned.folder] != _STARTING)

    def on_error(planned: PlannedRun, error: CodeclabError) -> None:
        if isinstance(error, BusyError):
            _say(f"{planned.folder.name}: skipped, since another process is running it")
        else:
            (on_failure or warn)(f"{planned.folder.name}: {error}")

    for_ray = [p for p in ordered if ray is not None and actions[p.folder] != _FINISHED]
    places = {folder: f"{place}/{len(share)}" for place, folder in enumerate(actions, 1)}
    for planned in ordered:
        if ray is None or actions[planned.folder] == _FINISHED:
            _say(f"{planned.folder.name}: {actions[planned.folder]} ({places[planned.folder]})")
            try:
                planned.execute()
            except CodeclabError as error:
                on_error(planned, error)
    if ray is not None and for_ray:
        from codeclab.cluster.api import join
        from codeclab.runs import on_ray

        with join(ray) as joined:
            on_ray.execute_all(joined, for_ray, root, _say, on_error)

    runs = []
    for planned in share:
        with contextlib.suppress(CodeclabError):  # of a point that has failed above
            runs.append(Run(planned.folder))
    return reports.table_of_runs(runs)


def _say(message: str) -> None:
    if cluster.is_first():
        print(message, file=sys.stderr)


def _plan(
    experiment: Experiment,
    fields: Fields,
    grid: Sweep | None,
    quick: bool,
    root: Path,
    allowed: Allowed,
) -> list[PlannedRun]:
    """A run for each point. Points with the same config are one."""
    fields = configs.typed_fields(experiment.config, fields)
    runs: dict[Path, PlannedRun] = {}
    for given in experiment.points(grid):
        point = configs.typed_fields(experiment.config, given)
        config = experiment.make_config(quick, point, fields)
        both = fields.keys() & point.keys()
        if both and grid is not None:
            raise CodeclabError(f"{min(both)}: is both set and swept; choose one")
        planned = _planned_under(root, experiment, config, point, allowed)
        other = runs.setdefault(planned.folder, planned)
        if free := [name for name, value in planned.values.items() if other.values[name] != value]:
            raise CodeclabError(
                f"{free[0]}: does not decide a run's result, so points that differ only in it are "
                "one run; give each of its values a sweep with a folder of its own"
            )
    return list(runs.values())


def _next_action(planned: PlannedRun) -> str:
    try:
        earlier = planned.earlier_run()
    except OtherRunError:
        raise
    except CodeclabError:  # a damaged record fails this point when its turn comes, and no other
        earlier = None
    if earlier is None:
        return _STARTING
    return _FINISHED if earlier.status == FINISHED else "resuming"


def _default_root(experiment: Experiment, quick: bool) -> Path:
    return Path("runs", experiment.path.stem + ("-quick" if quick else ""))


def _planned_under(
    root: Path, experiment: Experiment, config: object, shown: Fields, allowed: Allowed
) -> PlannedRun:
    """In a folder named after the config, unless an earlier release began it under another name."""
    values = configs.flatten(config)
    changed = _changed_fields(config, values)
    folder = root / _folder_name(config, values, changed, shown)
    planned = PlannedRun(experiment, config, values, folder, allowed)
    if root.is_dir() and not folder.exists():
        leaves = configs.fields(type(config), config)
        old_values = {field.name: stored_by_earlier_releases(field.value) for field in leaves}
        old_folder = root / _folder_name(config, old_values, changed, shown)
        with contextlib.suppress(CodeclabError):
            if old_folder.is_dir() and not planned.differences(Run(old_folder)):
                return dataclasses.replace(planned, folder=old_folder)
    return planned


def _changed_fields(config: object, values: Fields) -> list[str]:
    """Those that decide the result and differ from their defaults."""
    stored = configs.stored_defaults(type(config))
    changed = []
    pairs = zip(configs.fields(type(config), config), configs.fields(type(config)), strict=True)
    for field, default in pairs:
        is_same = field.name in stored and values[field.name] == stored[field.name]
        # Stored folders are named by this comparison, in which a Path differs from its text.
        with contextlib.suppress(ValueError, RuntimeError):  # of arrays
            is_same = is_same and bool(field.value == default.value)
        if not (field.free or is_same):
            changed.append(field.name)
    return changed


def _folder_name(config: object, values: Fields, changed: Sequence[str], shown: Fields) -> str:
    """A few of the `shown` fields to read, and a digest of all the `changed` ones."""
    free = {field.name for field in configs.fields(type(config)) if field.free}
    deciding = json.dumps({name: values[name] for name in changed}, sort_keys=True)
    labels = [
        f"{name.rpartition('.')[2]}={values[name]}"
        for name in sorted(shown)
        if name not in free and _FIT_FOR_A_NAME.fullmatch(str(values[name]))
    ]
    digest = hashlib.sha256(deciding.encode()).hexdigest()[:8]
    return ",".join([*labels[:_FIELDS_IN_A_NAME], digest])
