"""Plots of the runs under a folder."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from codeclab.corpus.reading.paths import without_secrets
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
_LONGEST_VALUE = 26  # characters, in a label
_FIELDS_IN_A_LABEL = 4  # and any more that it takes to tell the runs apart
_COLOURS = 10  # in matplotlib's cycle; further lines differ in style
_LINE_STYLES = ("-", "--", ":", "-.")
_LOG_SCALE_SPAN = 30  # the ratio of the largest value to the smallest


def plot_curves(
    folder: PathLike, metrics: Sequence[str] | None = None, *, group_seeds: bool = True
) -> "Figure":
    """Each logged metric against the step, with a line for each run under `folder`.

    Args:
        folder: The folder of a run or of a sweep, or any folder above them.
        metrics: The ones to plot. By default they are the first 24 that differ between the runs.
        group_seeds: Draw the runs that differ only by seed as their mean, in a band of one
            standard deviation. The line covers the steps that all of them have logged.

    Raises:
        CodeclabError: If no run has logged the metrics, or matplotlib is not installed.
    """
    runs = reports.find_runs(folder)
    drawn = [run for run in runs if curve_names([run])]
    names = _chosen(folder, curve_names(runs), metrics, [_curves_of(run) for run in drawn])
    groups = _groups(drawn, group_seeds)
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
        metrics: The ones to plot. By default they are the first 24 that differ between the runs.
        group_seeds: Draw the runs that differ only by seed as their mean, with a bar of one
            standard deviation.

    Raises:
        CodeclabError: If no run's result has the numbers, or matplotlib is not installed.
    """
    runs = reports.find_runs(folder)
    names = _chosen(folder, result_names(runs), metrics, [r.result for r in runs if r.result])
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


def _curves_of(run: Run) -> dict[str, object]:
    rows = reports.all_rows(run)
    names = {name for row in rows for name in row}
    return {name: [(row["step"], row[name]) for row in rows if name in row] for name in names}


def _chosen(
    folder: PathLike,
    names: list[str],
    wanted: Sequence[str] | None,
    of_runs: Sequence[Mapping[str, object]],
) -> list[str]:
    """The `wanted` ones, or else those whose values differ between runs, or if none does, all."""
    differing = [n for n in names if any(run.get(n) != of_runs[0].get(n) for run in of_runs)]
    usual = (differing or names)[:_MOST_PANELS]
    chosen = [wanted] if isinstance(wanted, str) else list(wanted or usual)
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


def _labels(groups: Sequence[Sequence[Run]]) -> list[str]:
    """What tells each group from the others, and nothing that all of them share."""
    runs = [run for group in groups for run in group]
    varied = reports.varied_fields(runs)
    columns = {}
    if len({run.experiment for run in runs}) > 1:
        columns[""] = [group[0].experiment for group in groups]
    for name, shown in zip(varied, _short_names(varied), strict=True):
        values = _short_values(
            [without_secrets(str(group[0].config.get(name))) for group in groups]
        )
        columns[name] = [
            "" if len(group) > 1 and is_seed(name) else f"{shown}={value}"
            for group, value in zip(groups, values, strict=True)
        ]
    if reports.has_versions(runs):
        columns[" "] = [f"code {group[0]._code_digest}" for group in groups]

    words: list[tuple[str, ...]] = [()] * len(groups)
    for place, column in enumerate(columns.values()):
        longer = [(*earlier, word) for earlier, word in zip(words, column, strict=True)]
        if place < _FIELDS_IN_A_LABEL or len(set(longer)) > len(set(words)):
            words = longer
    labels = []
    for (first, *others), own in zip(groups, words, strict=True):
        label = ", ".join(filter(None, own))
        if words.count(own) > 1:  # copies of one config
            label = ", ".join(filter(None, [label, first.folder.name]))
        if others:
            labels.append(f"{label or first.experiment} ({1 + len(others)} seeds)")
        else:
            labels.append(label or first.folder.name)
    return labels


def _short_names(names: Sequence[str]) -> list[str]:
    """Each field's last part, unless another field has that too."""
    ends = [name.rpartition(".")[2] for name in names]
    return [end if ends.count(end) == 1 else name for name, end in zip(names, ends, strict=True)]


def _short_values(texts: Sequence[str]) -> list[str]:
    """Long values lose the words that all start and end with, as paths do, and then their start."""
    if max(map(len, texts)) <= _LONGEST_VALUE or len(set(texts)) == 1:
        return list(texts)
    words = [re.findall(r"[^\W_]+|.", text, re.DOTALL) for text in texts]
    start = max(_shared(words) - 1, 0)  # the last one stays, which is a path's slash
    end = _shared([own[:start:-1] for own in words])
    middles = ["".join(own[start : len(own) - end]) for own in words]
    tails = [middle[-_LONGEST_VALUE:] for middle in middles]
    kept = tails if len(set(tails)) == len(set(middles)) else middles
    return [
        f"{'…' * bool(start or text != middle)}{text}{'…' * bool(end)}"
        for text, middle in zip(kept, middles, strict=True)
    ]


def _shared(lists: Sequence[Sequence[str]]) -> int:
    """How many words all the lists start with."""
    columns = zip(*lists, strict=False)
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, columns)))


def _panels(names: Sequence[str], height: float) -> tuple["Figure", dict[str, "Axes"]]:
    """A figure with a titled panel for each name. `height` is a panel's, in inches."""
    rows = math.ceil(len(names) / _COLUMNS)
    columns = math.ceil(len(names) / rows)
    figure = drawing.new_figure(max(3.2 * columns + 1, 7), height * rows + 0.6)
    panels = {name: figure.add_subplot(rows, columns, i) for i, name in enumerate(names, 1)}
    for name, axes in panels.items():
        axes.set_title(printable(name), parse_math=False)
    return figure, panels
