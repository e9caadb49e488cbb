"""A report as one HTML file, with its pictures and audio inside it and no scripts."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import soundfile

from codeclab.display import pages
from codeclab.evaluation import optional
from codeclab.evaluation.metrics.base import playable
from codeclab.evaluation.records import Clip, Example, ReportData, Result
from codeclab.evaluation.report import drawing, plots, tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Take(NamedTuple):
    """A cell of the listening grid: one clip as one system gave it back."""

    facts: list[str]
    spectrogram: str  # a data URL
    audio: str  # likewise


class _GridRow(NamedTuple):
    clip: Clip
    seconds: float  # of its start
    takes: list[_Take | None]


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _chart(figure: "Figure") -> str:
    """The browser sets the text, so that names show in any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "codeclab"}
    with optional.require("matplotlib").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        content = drawing.picture(figure, "svg", metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _audio(wave: np.ndarray, rate: int) -> str:
    file = io.BytesIO()
    soundfile.write(file, playable(wave), rate, "PCM_16", format="FLAC")
    return _data_url("audio/flac", file.getvalue())


def _grid_row(report: ReportData, example: Example, columns: Sequence[int]) -> _GridRow:
    """The original, and then the results that `columns` lists."""
    rate = report.sample_rate
    figure = drawing.new_figure(3.4, 1.8)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.15, 0.23, 0.81, 0.72))
    _, top_db = drawing.draw_spectrogram(axes, example.reference, rate).get_clim()
    axes.set_xlabel("seconds", labelpad=1)

    def take(wave: np.ndarray | None, result: Result | None) -> _Take | None:
        if wave is None:
            return None
        axes.images[0].remove()
        drawing.draw_spectrogram(axes, wave, rate, top_db)
        picture = drawing.picture(figure, "jpeg", dpi=150, pil_kwargs={"quality": 85})
        facts = [
            f"{definition.title} {definition.show(result.scores[metric].values[example.clip])}"
            for metric, definition in report.definitions.items()
            if result and metric in result.scores
        ]
        return _Take(facts, _data_url("image/jpeg", picture), _audio(wave, rate))

    original = next((result for result in report.results if result.is_original), None)
    takes = [take(example.reference, original)]
    takes += [take(example.decoded[column], report.results[column]) for column in columns]
    return _GridRow(report.clips[example.clip], len(example.reference) / rate, takes)


def render(report: ReportData) -> str:
    # Versions of a model end up next to each other, and the fullest next to the original.
    columns = [i for i, result in enumerate(report.results) if not result.is_original]
    columns = [i for i in columns if any(x.decoded[i] is not None for x in report.examples)]
    columns.sort(key=lambda i: -(report.results[i].bitrate or 0))
    of_codes = any(s.by_codebook for result in report.results for s in result.scores.values())
    return pages.render_html(
        "evaluation.html",
        source=report.source,
        headline=tables.headline(report),
        quality=tables.quality(report),
        quality_chart=_chart(plots.plot_quality(report)) if len(report.results) > 1 else None,
        codebook_chart=_chart(plots.plot_by_codebook(report)) if of_codes else None,
        differences=tables.differences(report),
        grid_titles=["Original", *(tables.row_title(report.results[i]) for i in columns)],
        grid=[_grid_row(report, example, columns) for example in report.examples if columns],
        usage=tables.usage(report),
        usage_chart=_chart(plots.plot_codebook_use(report)) if report.models else None,
        details=[*tables.agreements(report), tables.methods(report), tables.models(report)],
        failures=report.failures,
    )
