"""Drawing helpers for the plots and the page. They leave pyplot and its settings alone."""

import functools
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from codeclab.display.escaping import printable
from codeclab.evaluation import optional
from codeclab.formats import spectra

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

_RANGE_DB = 80
_MOST_COLUMNS = 2000
_MARKERS = "osD^vP*X"


@functools.cache
def _figure_type() -> type["Figure"]:
    optional.require("matplotlib")
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:  # notebooks show a plain Figure only once pyplot has run
            return picture(self, "png")

    return NotebookFigure


def new_figure(width: float, height: float) -> "Figure":
    return _figure_type()(figsize=(width, height), layout="constrained")


def picture(figure: "Figure", kind: str, **options: Any) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, **options)
    return buffer.getvalue()


def line_style(index: int) -> dict[str, Any]:
    """Markers are hollow and of many shapes, since versions of a model lie on top of each other."""
    return {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)], "fillstyle": "none"}


def name_lines(figure: "Figure", lines: Sequence["Artist"], names: Sequence[str]) -> None:
    """Add a legend. Names stay plain text, even those that start with _ or hold $."""
    columns = max(1, min(len(names), 90 // (max(map(len, names)) + 8)))
    legend = figure.legend(
        lines, ["name"] * len(lines), loc="outside lower center", ncols=columns, frameon=False
    )
    for label, name in zip(legend.get_texts(), names, strict=True):
        label.set(text=printable(name), parse_math=False, usetex=False)


def draw_spectrogram(
    axes: "Axes", wave: np.ndarray, rate: int, top: float | None = None
) -> "AxesImage":
    """Draw the 80 dB below `top`, which by default is the peak. A full-scale sine is 0 dB."""
    window = 1 << round(np.log2(0.025 * rate))
    hop = max(window // 4, len(wave) // _MOST_COLUMNS)
    levels = np.concatenate(list(spectra.magnitudes(wave, window, hop))).T / (window / 4)
    decibels = 20 * np.log10(np.maximum(levels, 1e-10))
    if top is None:
        top = decibels.max() if wave.any() else 0
    half_bin = rate / window / 2000
    extent = (-hop / 2 / rate, (levels.shape[1] - 0.5) * hop / rate)
    image = axes.imshow(
        decibels,
        origin="lower",
        aspect="auto",
        cmap="magma",
        vmin=top - _RANGE_DB,
        vmax=top,
        extent=(*extent, -half_bin, rate / 2000 + half_bin),
    )
    axes.set(xlim=(0, len(wave) / rate), ylim=(0, rate / 2000), ylabel="kHz")
    axes.locator_params("y", integer=True, steps=[1, 2, 4, 5, 10])
    return image


def draw_waveform(axes: "Axes", wave: np.ndarray, rate: int) -> None:
    """A long clip is drawn as the lowest and highest sample of each short stretch."""
    starts = np.arange(0, len(wave), max(len(wave) // (10 * _MOST_COLUMNS), 1))
    extremes = np.stack([f.reduceat(wave, starts) for f in (np.minimum, np.maximum)], axis=1)
    axes.plot(np.repeat(starts, 2) / rate, extremes.ravel(), linewidth=0.5)
    axes.set_ylabel("amplitude")
