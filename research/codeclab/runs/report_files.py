"""The tables and plots of the runs under a folder, as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from codeclab.errors import CodeclabError, warn
from codeclab.evaluation import optional
from codeclab.evaluation.report import drawing
from codeclab.runs import curves, reports
from codeclab.runs.folder import write_csv
from codeclab.storage.files import PathLike, atomic_write

if TYPE_CHECKING:
    import pandas


class SavedReport(NamedTuple):
    """What `save_report` wrote.

    Attributes:
        runs: The table with a row for each run.
        settings: That table with seeds grouped, if any runs differ only by seed.
        files: The paths written.
    """

    runs: "pandas.DataFrame"
    settings: "pandas.DataFrame | None"
    files: list[Path]


def save_report(
    folder: PathLike,
    out: PathLike | None = None,
    *,
    metrics: Sequence[str] | None = None,
    group_seeds: bool = True,
) -> SavedReport:
    """Write `report.csv`, `curves.png` and `results.png` for the runs under `folder`.

    A plot with nothing to show is left out. Without matplotlib both are, with a warning.

    Args:
        folder: The folder of a run or of a sweep, or any folder above them.
        out: The folder to write to. By default it is `folder`.
        metrics: The logged metrics and the results to plot. By default they are the first 24
            that differ between the runs.
        group_seeds: If runs differ only by seed, plot their mean and standard deviation, and
            write those to `seeds.csv`.

    Raises:
        CodeclabError: If the folder holds no runs, or none of them has one of the metrics.
    """
    runs = reports.find_runs(folder)
    out = Path(folder if out is None else out).expanduser()
    wanted = [metrics] if isinstance(metrics, str) else list(metrics or [])
    logged, results = curves.curve_names(runs), curves.result_names(runs)
    if unknown := [name for name in wanted if name not in logged + results]:
        known = ", ".join(sorted({*logged, *results}))
        raise CodeclabError(f"{unknown[0]}: no run has it; choose from {known}")
    plots = {
        "curves.png": (curves.plot_curves, logged),
        "results.png": (curves.plot_results, results),
    }
    try:
        optional.require("matplotlib")
    except CodeclabError as error:
        warn(f"no plots: {error}")
        plots = {}

    tables = {"report.csv": reports.table_of_runs(runs)}
    if group_seeds and reports.has_seeds(runs):
        tables["seeds.csv"] = reports.table_of_settings(runs)
    files = [out / name for name in tables]
    for name, table in tables.items():
        write_csv(out / name, table)
    for name, (plot, names) in plots.items():
        chosen = [metric for metric in wanted if metric in names]
        if chosen or (names and not wanted):
            figure = plot(folder, chosen, group_seeds=group_seeds)
            files.append(out / name)
            with atomic_write(out / name) as file:
                file.write(drawing.picture(figure, "png", dpi=100))
    return SavedReport(tables["report.csv"], tables.get("seeds.csv"), files)
