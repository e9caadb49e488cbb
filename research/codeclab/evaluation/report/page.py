"""A report as HTML: one file that holds its pictures and audio, or tables for a notebook."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import soundfile

from codeclab.display import pages
from codeclab.evaluation import optional
from codeclab.evaluation.metrics.waves import playable
from codeclab.evaluation.records import Clip, Example, ReportData, Result
from codeclab.evaluation.report import drawing, plots, tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Player(NamedTuple):
    """One example as one system gave it back."""

    title: str
    scores: list[str]
    spectrogram: str | None = None  # a data URL, or None if the system has no audio for the clip
    audio: str | None = None  # likewise


class _ExampleView(NamedTuple):
    clip: Clip
    seconds: float  # how much of the clip's start is shown
    players: list[_Player]


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _chart(figure: "Figure") -> str:
    """The figure as an SVG data URL. The browser draws its text, so names show in any script."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": "codeclab"}
    with optional.require("matplotlib").rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        content = drawing.picture(figure, "svg", metadata={"Date": None})
    return _data_url("image/svg+xml", content)


def _audio(wave: np.ndarray, rate: int) -> str:
    file = io.BytesIO()
    soundfile.write(file, playable(wave), rate, "PCM_16", format="FLAC")
    return _data_url("audio/flac", file.getvalue())


def _example_view(report: ReportData, example: Example, shown: Sequence[int]) -> _ExampleView:
    """Players for the original, and then for the results whose indices are in `shown`."""
    rate = report.sample_rate
    figure = drawing.new_figure(3.4, 1.8)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.15, 0.23, 0.81, 0.72))
    _, top_db = drawing.draw_spectrogram(axes, example.reference, rate).get_clim()
    axes.set_xlabel("seconds", labelpad=1)

    def player(title: str, wave: np.ndarray | None, result: Result | None) -> _Player:
        if wave is None:
            return _Player(title, [])
        axes.images[0].remove()
        drawing.draw_spectrogram(axes, wave, rate, top_db)
        picture = drawing.picture(figure, "jpeg", dpi=150, pil_kwargs={"quality": 85})
        values = (
            {} if result is None else {k: x.values[example.clip] for k, x in result.scores.items()}
        )
        scores = [
            f"{definition.title} {definition.show(values[metric])}"
            for metric, definition in report.definitions.items()
            if values.get(metric) is not None
        ]
        return _Player(title, scores, _data_url("image/jpeg", picture), _audio(wave, rate))

    original = next((result for result in report.results if result.is_original), None)
    players = [player("Original", example.reference, original)]
    for index in shown:
        result = report.results[index]
        players.append(player(tables.result_title(result), example.decoded[index], result))
    return _ExampleView(report.clips[example.clip], len(example.reference) / rate, players)


def render(report: ReportData) -> str:
    """The whole page."""
    with_audio = [
        index
        for index, result in enumerate(report.results)
        if not result.is_original and any(x.decoded[index] is not None for x in report.examples)
    ]
    plots_quality = len(report.results) > 1 and plots.metrics_with_means(report)
    plots_codebooks = plots.metrics_by_codebook(report)
    return pages.render_html(
        "evaluation.html",
        source=report.source,
        headline=tables.headline(report),
        quality=tables.quality(report),
        quality_chart=_chart(plots.plot_quality(report)) if plots_quality else None,
        codebook_chart=_chart(plots.plot_by_codebook(report)) if plots_codebooks else None,
        differences=tables.differences(report),
        examples=[_example_view(report, x, with_audio) for x in report.examples if with_audio],
        usage=tables.usage(report),
        usage_chart=_chart(plots.plot_codebook_use(report)) if report.models else None,
        details=[*tables.agreements(report), tables.methods(report), tables.models(report)],
        failures=report.failures,
    )


def render_for_notebook(report: ReportData) -> str:
    """The scores and their differences, with the tables by codebook folded away below them."""
    return pages.render_html(
        "evaluation_notebook.html",
        headline=tables.headline(report),
        shown=[tables.quality(report), tables.differences(report)],
        folded=[tables.usage(report), *tables.agreements(report), tables.methods(report)],
    )
