"""Plots for notebooks. Each returns a matplotlib figure, which shows itself or can be saved."""

from __future__ import annotations  # or `help` spells out ArrayLike

import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from codeclab.display.escaping import printable
from codeclab.errors import CodeclabError
from codeclab.evaluation.records import ORIGINAL, ReportData, Result
from codeclab.evaluation.report import drawing
from codeclab.evaluation.report.usage import codebook_use
from codeclab.formats import audio as audio_io
from codeclab.formats.audio import pcm
from codeclab.formats.audio.decoders import open_decoder
from codeclab.formats.codes import Codes
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from codeclab.corpus.reading.corpus import Corpus


def plot_clip(
    audio: PathLike | ArrayLike,
    codes: ArrayLike | None = None,
    sample_rate: int | None = None,
    *,
    title: str | None = None,
) -> Figure:
    """A clip's waveform, spectrogram and codes on one time axis.

    Args:
        audio: A path, or an array of samples.
        codes: The clip's codes [frames, codebooks]. If they do not record their frame rate, they
            are spread over the whole clip.
        sample_rate: Of an array, in Hz.
        title: Shown above the panels.

    Raises:
        CodeclabError: If the audio cannot be read, or the codes are of another length.
    """
    wave, rate = _read(audio, sample_rate)
    seconds = len(wave) / rate
    rows = 2 if codes is None else 3
    figure = drawing.new_figure(10, 2.2 * rows)
    axes = figure.subplots(rows, sharex=True, height_ratios=[2, 4, 3][:rows])
    drawing.draw_waveform(axes[0], wave, rate)
    spectrogram = drawing.draw_spectrogram(axes[1], wave, rate)
    figure.colorbar(spectrogram, label="dB", pad=0.01)
    if codes is not None:
        codes = _as_codes(codes)
        facts = codes.provenance
        end = len(codes) / facts.frame_rate if facts else seconds
        if facts and abs(end - seconds) > 2 / facts.frame_rate:
            raise CodeclabError(
                f"codes: cover {end:.2f} s and the audio {seconds:.2f} s; give the codes of this "
                "clip, and check its sample rate"
            )
        image = axes[2].imshow(
            np.asarray(codes).T,
            aspect="auto",
            interpolation="nearest",
            extent=(0, end, codes.shape[1] - 0.5, -0.5),
            vmin=0,
            vmax=facts.codebook_size - 1 if facts else None,
        )
        axes[2].set_ylabel("codebook")
        axes[2].locator_params("y", integer=True, min_n_ticks=1)
        figure.colorbar(image, label="code", pad=0.01)
    axes[-1].set(xlim=(0, seconds), xlabel="seconds")
    figure.align_ylabels(axes)
    if title:
        figure.suptitle(printable(title), parse_math=False, usetex=False)
    return figure


def _read(audio: PathLike | ArrayLike, rate: int | None) -> tuple[np.ndarray, int]:
    if isinstance(audio, str | os.PathLike):
        with audio_io.open_file(audio) as file, open_decoder(file, os.fspath(audio)) as decoder:
            rate = decoder.rate
    rate = pcm.check_rate(rate, "audio")
    return np.concatenate(list(audio_io.read(audio, rate, rate))), rate


def _as_codes(codes: ArrayLike) -> Codes:
    codes = codes if isinstance(codes, Codes) and codes.ndim == 2 else Codes(codes)
    if not codes.size:
        raise CodeclabError("codes: there are none; give at least one frame")
    return codes


def plot_codebook_use(
    codes: ReportData | Corpus | ArrayLike | Iterable[ArrayLike],
    *,
    codebook_size: int | None = None,
) -> Figure:
    """Each codebook's share of entries in use, and its perplexity.

    Args:
        codes: A report, a corpus, one clip's codes [frames, codebooks], or a list of such codes.
        codebook_size: The number of entries, for codes that do not record it.

    Raises:
        CodeclabError: If there are no codes, or they lie outside their codebooks.
    """
    if isinstance(codes, ReportData):
        if not codes.models:
            raise CodeclabError("report: has no tokenizer, so no codes; evaluate one")
        lines = [(m.used, m.perplexity, m.provenance.codebook_size) for m in codes.models]
    else:
        counts, sizes = _counts(codes, codebook_size)
        uses = codebook_use(counts, sizes)
        lines = [([use[0] for use in uses], [use[1] for use in uses], max(sizes))]
    figure = drawing.new_figure(10, 3.6)
    left, right = figure.subplots(1, 2, sharex=True)
    for index, (used, perplexity, _) in enumerate(lines):
        style = drawing.line_style(index) | {"clip_on": False}
        left.plot(100 * np.array(used), **style)
        right.plot(perplexity, **style)
    left.set(ylabel="entries used (%)", ylim=(0, 100))
    right.set(ylabel="perplexity", ylim=(1, max(size for *_, size in lines)))
    right.set_yscale("log", base=2)
    right.yaxis.set_major_formatter("{x:,.0f}")
    for axes in (left, right):
        axes.set_xlabel("codebook")
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
    if isinstance(codes, ReportData):
        drawing.name_lines(figure, left.lines, [model.name for model in codes.models])
    return figure


def _counts(codes: Any, size: int | None) -> tuple[Iterable[np.ndarray], tuple[int, ...]]:
    """For each codebook, how often its entries occur, and its size."""
    if hasattr(codes, "code_counts"):
        return codes.code_counts(), codes.provenance.sizes(codes.num_codebooks)
    if isinstance(codes, str | os.PathLike):
        raise CodeclabError(f"{codes}: is a path; open it with Codes.load or Report.load first")
    clips = list(map(_as_codes, [codes] if getattr(codes, "ndim", None) == 2 else codes))
    if len({clip.shape[1] for clip in clips}) != 1:
        raise CodeclabError("codes: expected one clip or more, with equal numbers of codebooks")
    joined = np.concatenate(clips)  # which refuses codes of different models
    made_by = next((clip.provenance for clip in clips if clip.provenance), None)
    if not (size or made_by):
        raise CodeclabError("codes: do not record their codebooks' size; give codebook_size")
    sizes = (
        made_by.sizes(joined.shape[1]) if made_by and not size else (size or 0,) * joined.shape[1]
    )
    if joined.min() < 0 or (joined >= sizes).any():
        raise CodeclabError(f"codes: not all are from 0 to {max(sizes) - 1:,}; check codebook_size")
    return [np.unique(book, return_counts=True)[1] for book in np.asarray(joined).T], sizes


def plot_quality(report: ReportData) -> Figure:
    """Each metric's means, with their 95% intervals as error bars.

    They are drawn against bitrate, with a line for each system. If some system has no bitrate, or
    all have the same, the results stand side by side. A dashed line is the originals' score. A
    metric is left out if it has no score, or the same score for every result while others differ.

    Raises:
        CodeclabError: If no metric has a score.
    """
    metrics = metrics_with_means(report)
    if not metrics:
        raise CodeclabError("report: has no score to plot; print it to see the causes")
    results = [result for result in report.results if not result.is_original]
    names = list(dict.fromkeys(result.model for result in results))
    bitrates = [result.bitrate for result in results]
    by_bitrate = all(bitrates) and (len(results) == 1 or len(set(bitrates)) > 1)
    places = np.array(bitrates, float) / 1000 if by_bitrate else np.arange(len(results))
    figure, panels = _panels(report, metrics)
    for metric, axes in panels.items():
        scores = [result.score(metric) for result in results]
        means = np.array([score.mean for score in scores], float)
        ends = np.array([score.interval or [math.nan] * 2 for score in scores], float)
        for index, name in enumerate(names):
            own = [result.model == name for result in results]
            axes.plot(places[own], means[own], **drawing.line_style(index))
            axes.vlines(places[own], *ends[own].T, color=f"C{index}")
        for result in report.results:
            if result.is_original and (mean := result.score(metric).mean) is not None:
                axes.axhline(mean, color="0.4", linestyle="--", linewidth=1)
        if by_bitrate:
            axes.set_xscale("log", base=2)
            axes.set(xlim=(min(places) / 1.5, max(places) * 1.5), xlabel="kbit/s")
            axes.xaxis.set_major_formatter("{x:g}")
            continue
        # The legend names the systems, so the axis need only tell their codebooks apart.
        axes.set(xlim=(-0.5, len(places) - 0.5), xticks=[])
        if len({result.codebooks for result in results} - {None}) > 1:
            axes.set_xticks(places, [str(result.codebooks or "") for result in results])
            axes.set_xlabel("codebooks")
    lines = max((axes.lines for axes in figure.axes), key=len)
    drawing.name_lines(figure, lines, [*names, ORIGINAL][: len(lines)])
    return figure


def metrics_with_means(report: ReportData) -> list[str]:
    """The metrics that `plot_quality` draws."""
    results = [result for result in report.results if not result.is_original]
    means = {name: {result.score(name).mean for result in results} for name in report.metrics}
    scored = [name for name in report.metrics if means[name] != {None}]
    return [name for name in scored if len(means[name]) > 1] or scored


def metrics_by_codebook(report: ReportData) -> list[str]:
    """The metrics that `plot_by_codebook` draws."""
    lines = {
        name: [r.score(name).by_codebook for r in report.results if _has_codebook_scores(r, name)]
        for name in report.metrics
    }
    scored = [name for name in report.metrics if lines[name]]
    same = [x for x in scored if lines[x][1:] and lines[x].count(lines[x][0]) == len(lines[x])]
    return [name for name in scored if name not in same] or scored


def _has_codebook_scores(result: Result, metric: str) -> bool:
    return any(value is not None for value in result.score(metric).by_codebook or [])


def plot_by_codebook(report: ReportData) -> Figure:
    """Each metric of codes for each codebook alone, with a line for each tokenizer.

    A metric is left out if it has no score, or the same line for every tokenizer while other
    metrics' lines differ.

    Raises:
        CodeclabError: If no metric of codes has a score.
    """
    metrics = metrics_by_codebook(report)
    if not metrics:
        raise CodeclabError(
            "report: has no score of a metric of codes; evaluate with one, such as stability"
        )
    results = [r for r in report.results if any(_has_codebook_scores(r, x) for x in metrics)]
    figure, panels = _panels(report, metrics)
    for metric, axes in panels.items():
        for index, result in enumerate(results):
            values = np.array(result.score(metric).by_codebook or [], float)
            axes.plot(values, markersize=4, **drawing.line_style(index))
        axes.set_xlabel("codebook")
        axes.locator_params("x", integer=True, min_n_ticks=1)
    drawing.name_lines(figure, figure.axes[0].lines, [result.model for result in results])
    return figure


def _panels(report: ReportData, metrics: list[str]) -> tuple[Figure, dict[str, Axes]]:
    """A figure with a titled panel for each metric. All panels share their x axis."""
    columns = 2 if len(metrics) == 4 else min(len(metrics), 3)
    rows = math.ceil(len(metrics) / columns)
    figure = drawing.new_figure(10, 0.6 + 2.8 * rows)
    for number, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(rows, columns, number, sharex=next(iter(figure.axes), None))
        definition = report.definitions[metric]
        arrow = "\u2191" if definition.higher_is_better else "\u2193"
        axes.set_title(
            f"{printable(definition.title)} {arrow}", size=10, parse_math=False, usetex=False
        )
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(alpha=0.3)
    return figure, dict(zip(metrics, figure.axes, strict=True))
