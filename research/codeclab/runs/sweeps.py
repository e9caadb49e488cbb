"""Running an experiment once, or once for each point of its sweep."""

import contextlib
import hashlib
import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from codeclab.errors import CodeclabError, warn
from codeclab.hosts import find_part
from codeclab.runs import cluster, configs, reports
from codeclab.runs.attempt import OtherRunError, PlannedRun
from codeclab.runs.experiment import Experiment, Sweep
from codeclab.runs.folder import FINISHED, Run
from codeclab.storage.files import PathLike, check_writable
from codeclab.storage.locks import BusyError

if TYPE_CHECKING:
    import pandas

Fields = Mapping[str, object]

_FIT_FOR_A_NAME = re.compile(r"[\w.+-]{1,20}", re.ASCII)
_FIELDS_IN_A_NAME = 4
_STARTING = "starting"


def run(
    file: PathLike,
    fields: Fields | None = None,
    *,
    out: PathLike | None = None,
    quick: bool = False,
    allow_code_change: bool = False,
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
        coordinator: To train across hosts, the first one's "HOST:PORT", or "auto" under Slurm or
            on a TPU pod. A process can join once, before it computes anything with JAX.
        part: With an address, which host this is, as "I/N" counted from 0.

    Raises:
        CodeclabError: If a field is wrong, the folder holds a run of another config or of other
            code, or the experiment fails.
        KeyboardInterrupt: If SIGTERM or Ctrl-C stops the training.
    """
    cluster.join(coordinator, part)
    experiment = Experiment.load(file)
    fields = configs.typed_fields(experiment.config, fields or {})
    config = experiment.make_config(quick, fields)
    folder = _default_root(experiment, quick) / _folder_name(config, fields) if out is None else out
    planned = PlannedRun(experiment, config, Path(folder).expanduser(), allow_code_change)
    if (earlier := planned.earlier_run()) and earlier.status == FINISHED:
        _say(f"{folder}: finished already; this is its stored result")
    return planned.execute()


def sweep(
    file: PathLike,
    fields: Fields | None = None,
    *,
    grid: Sweep | None = None,
    out: PathLike | None = None,
    part: str | None = None,
    quick: bool = False,
    allow_code_change: bool = False,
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
        quick: Start from the file's setting that finishes in seconds.
        allow_code_change: Keep or resume a run although its code has been edited since.
        on_failure: Gets a line about each run that fails. By default that is a warning.

    Raises:
        CodeclabError: If any point's config or folder is wrong, before the first one starts.
        KeyboardInterrupt: If SIGTERM or Ctrl-C stops the training.
    """
    experiment = Experiment.load(file)
    rank, jobs = find_part(part)
    root = _default_root(experiment, quick) if out is None else Path(out).expanduser()
    configs_by_folder = _plan(experiment, fields or {}, grid, quick, root)
    check_writable(root)
    share = [
        PlannedRun(experiment, config, folder, allow_code_change)
        for folder, config in list(configs_by_folder.items())[rank::jobs]
    ]
    actions = [_next_action(planned) for planned in share]

    # Untried points go first, so that one which kills its process cannot block them for ever.
    for index in sorted(range(len(share)), key=lambda index: actions[index] != _STARTING):
        name = share[index].folder.name
        _say(f"{name}: {actions[index]} ({index + 1}/{len(share)})")
        try:
            share[index].execute()
        except BusyError:
            _say(f"{name}: skipped, since another process is running it")
        except CodeclabError as error:
            (on_failure or warn)(f"{name}: {error}")
    runs = []
    for planned in share:
        with contextlib.suppress(CodeclabError):  # of a point that has failed above
            runs.append(Run(planned.folder))
    return reports.table_of_runs(runs)


def _say(message: str) -> None:
    if cluster.is_first():
        print(message, file=sys.stderr)


def _plan(
    experiment: Experiment, fields: Fields, grid: Sweep | None, quick: bool, root: Path
) -> dict[Path, object]:
    """The config of each point, by its folder."""
    fields = configs.typed_fields(experiment.config, fields)
    planned = {}
    for given in experiment.points(grid):
        point = configs.typed_fields(experiment.config, given)
        config = experiment.make_config(quick, point, fields)
        both = fields.keys() & point.keys()
        if both and grid is not None:
            raise CodeclabError(f"{min(both)}: is both set and swept; choose one")
        planned[root / _folder_name(config, point)] = config
    return planned


def _next_action(planned: PlannedRun) -> str:
    try:
        earlier = planned.earlier_run()
    except OtherRunError:
        raise
    except CodeclabError:  # a damaged record fails this point when its turn comes, and no other
        earlier = None
    if earlier is None:
        return _STARTING
    return "finished already" if earlier.status == FINISHED else "resuming"


def _default_root(experiment: Experiment, quick: bool) -> Path:
    return Path("runs", experiment.path.stem + ("-quick" if quick else ""))


def _folder_name(config: object, shown: Fields) -> str:
    """A few fields to read, and a digest of all the fields that differ from their defaults."""
    values = configs.flatten(config)
    defaults = {field.name: field for field in configs.fields(type(config))}
    changed = {
        field.name: values[field.name]
        for field in configs.fields(type(config), config)
        if not field.free and field.value != defaults[field.name].value
    }
    digest = hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:8]
    labels = [
        f"{name.rpartition('.')[2]}={values[name]}"
        for name in sorted(shown)
        if not defaults[name].free and _FIT_FOR_A_NAME.fullmatch(str(values[name]))
    ]
    return ",".join([*labels[:_FIELDS_IN_A_NAME], digest])
