"""Plots of the runs under a folder."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from codeclab.display.escaping import printable
from codeclab.errors import CodeclabError
from codeclab.evaluation.report import drawing
from codeclab.runs import reports
from codeclab.runs.folder import FAILED, Run
from codeclab.runs.metrics import Row
from codeclab.runs.reports import group_by_setting, is_seed, mean_and_std
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 4
_MOST_PANELS = 24
_LONGEST_VALUE = 24  # characters, in a label
_COLOURS = 10  # in matplotlib's cycle; further lines differ in style
_LINE_STYLES = ("-", "--", ":", "-.")
_LOG_SCALE_SPAN = 30  # the ratio of the largest value to the smallest


def plot_curves(
    folder: PathLike, metrics: Sequence[str] | None = None, *, group_seeds: bool = True
) -> "Figure":
    """Each logged metric against the step, with a line for each run under `folder`.

    Args:
        folder: The folder of a run or of a sweep, or any folder above them.
        metrics: The ones to plot. By default they are the first 24.
        group_seeds: Draw the runs that differ only by seed as their mean, in a band of one
            standard deviation. The line covers the steps that all of them have logged.

    Raises:
        CodeclabError: If no run has logged the metrics, or matplotlib is not installed.
    """
    runs = reports.find_runs(folder)
    names = _chosen(folder, curve_names(runs), metrics)
    groups = _groups([run for run in runs if curve_names([run])], group_seeds)
    logs = [[reports.all_rows(run) for run in group] for group in groups]
    figure, panels = _panels(names, height=2.6)
    for name, axes in panels.items():
        for index, group_logs in enumerate(logs):
            steps, mean, std = _curve(group_logs, name)
            colour = f"C{index}"
            style = _LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)]
            marker = "." if len(steps) < 10 else ""
            axes.plot(steps, mean, color=colour, linestyle=style, marker=marker)
            if len(group_logs) > 1:
                axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.2, lw=0)
        _scale(axes)
    drawing.name_lines(figure, list(figure.axes[0].lines), _labels(groups))
    return figure


def plot_results(
    folder: PathLike, metrics: Sequence[str] | None = None, *, group_seeds: bool = True
) -> "Figure":
    """Each number in the results of the runs under `folder`, with a point for each run.

    Args:
        folder: The folder of a run or of a sweep, or any folder above them.
        metrics: The ones to plot. By default they are the first 24.
        group_seeds: Draw the runs that differ only by seed as their mean, with a bar of one
            standard deviation.

    Raises:
        CodeclabError: If no run's result has the numbers, or matplotlib is not installed.
    """
    runs = reports.find_runs(folder)
    names = _chosen(folder, result_names(runs), metrics)
    groups = _groups([run for run in runs if run.result or run.status == FAILED], group_seeds)
    rows = range(len(groups))
    labels = [printable(label) for label in _labels(groups)]
    figure, panels = _panels(names, height=1 + 0.3 * min(len(groups), 60))
    figure.set_figwidth(figure.get_figwidth() + 0.06 * max(map(len, labels)))
    for name, axes in panels.items():
        values = [[run.result.get(name) for run in group] for group in groups]
        mean, std = np.transpose([mean_and_std(of_seeds) for of_seeds in values])
        axes.errorbar(mean, rows, xerr=std, fmt="o")
        place = axes.get_subplotspec()
        axes.set_yticks(rows, labels if place and place.is_first_col() else [], parse_math=False)
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.grid(axis="y", color="0.9")
        axes.locator_params("x", nbins=4)
    return figure


def curve_names(runs: Sequence[Run]) -> list[str]:
    rows = (row for run in runs for row in reports.all_rows(run))
    return list(dict.fromkeys(name for row in rows for name in row if name != "step"))


def result_names(runs: Sequence[Run]) -> list[str]:
    return reports.numeric_names([run.result for run in runs])


def _chosen(folder: PathLike, names: list[str], wanted: Sequence[str] | None) -> list[str]:
    chosen = [wanted] if isinstance(wanted, str) else list(wanted or names[:_MOST_PANELS])
    if not (names and chosen):
        raise CodeclabError(f"{folder}: its runs have no numbers to plot yet; wait for them")
    if unknown := [name for name in chosen if name not in names]:
        raise CodeclabError(f"{folder}: has no {unknown[0]!r}; choose from {', '.join(names)}")
    return chosen


def _groups(runs: Sequence[Run], group_seeds: bool) -> list[list[Run]]:
    return group_by_setting(runs) if group_seeds else [[run] for run in runs]


def _curve(logs: Sequence[list[Row]], name: str) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The steps at which every log has the metric, and its mean and deviation there."""
    curves = [{row["step"]: row[name] for row in log if row.get(name) is not None} for log in logs]
    steps = sorted(set(curves[0]).intersection(*curves))
    values = {step: [curve[step] for curve in curves] for step in steps}
    mean, std = np.reshape([mean_and_std(values[step]) for step in steps], (-1, 2)).T
    return steps, mean, std


def _scale(axes: "Axes") -> None:
    values = np.concatenate([np.asarray(line.get_ydata()) for line in axes.lines])
    wide = len(values) and values.min() > 0 and values.max() > _LOG_SCALE_SPAN * values.min()
    axes.set(xlabel="step", yscale="log" if wide else "linear")
    axes.locator_params("x", integer=True, nbins=5)


def _setting(name: str, value: object) -> str:
    """A long value keeps its end, which is where paths and hub ids differ."""
    text = str(value)
    shown = text if len(text) <= _LONGEST_VALUE else f"…{text[-_LONGEST_VALUE:]}"
    return f"{name.rpartition('.')[2]}={shown}"


def _labels(groups: Sequence[Sequence[Run]]) -> list[str]:
    varied = reports.varied_fields([run for group in groups for run in group])
    labels = []
    for first, *others in groups:
        fields = [name for name in varied if not (others and is_seed(name))]
        words = [_setting(name, first.config.get(name)) for name in fields[:4]]
        if others:
            labels.append(f"{', '.join(words) or first.experiment} ({1 + len(others)} seeds)")
        else:
            labels.append(", ".join(words) or first.folder.name)
    return labels


def _panels(names: Sequence[str], height: float) -> tuple["Figure", dict[str, "Axes"]]:
    """A figure with a titled panel for each name. `height` is a panel's, in inches."""
    rows = math.ceil(len(names) / _COLUMNS)
    columns = math.ceil(len(names) / rows)
    figure = drawing.new_figure(max(3.2 * columns + 1, 7), height * rows + 0.6)
    panels = {name: figure.add_subplot(rows, columns, i) for i, name in enumerate(names, 1)}
    for name, axes in panels.items():
        axes.set_title(printable(name), parse_math=False)
    return figure, panels
