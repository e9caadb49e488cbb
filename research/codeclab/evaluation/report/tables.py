"""A report's numbers as tables of plain text, which each format then sets in its own way."""

import collections
import itertools
import statistics
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from codeclab.evaluation.records import Definition, ReportData, Result, Score

PLUS_MINUS = "\u00b1"
_VARYING_LAG_SECONDS = 0.005  # between its quartiles


class Table(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]
    notes: list[str]
    best: Collection[tuple[int, int]] = ()  # the row and column of each cell to set in bold


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def headline(report: ReportData) -> str:
    seconds = sum(clip.seconds for clip in report.clips)
    failed = f"; {len(report.failures):,} more could not be read" if report.failures else ""
    return (
        f"{report.source}: {counted(len(report.clips), 'clip')}, {seconds:,.1f} s, compared at "
        f"{report.sample_rate:,} Hz{failed}"
    )


def row_title(result: Result) -> str:
    if result.codebooks is None:
        return result.model
    return f"{result.model}, {counted(result.codebooks, 'codebook')}"


def _margin(definition: Definition, interval: list[float] | None) -> str:
    return f" {PLUS_MINUS}{definition.show((interval[1] - interval[0]) / 2)}" if interval else ""


def _mean(definition: Definition, score: Score) -> str:
    count = f" ({score.scored:,})" if score.scored < len(score.values) else ""
    spread = f" (sd {definition.show(statistics.stdev(score.seeds))})" if score.seeds else ""
    return definition.show(score.mean) + _margin(definition, score.interval) + spread + count


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}".removesuffix(".0")


def _lag(result: Result) -> str:
    return "-" if result.lag is None else f"{round(result.lag.median * 1000, 2):zg}"


def quality(report: ReportData) -> Table:
    head = ["model", "codebooks", "bit/s"]
    rows = [[r.model, _number(r.codebooks), _number(r.bitrate)] for r in report.results]
    best = set()
    for metric in report.metrics:
        definition = report.definitions[metric]
        best |= {(row, len(head)) for row in _best_rows(report, metric)}
        head.append(definition.title)
        for row, result in zip(rows, report.results, strict=True):
            row.append(_mean(definition, result.score(metric)))
    has_seeds = any(result.seeds > 1 for result in report.results)
    for title, cell, is_shown in (
        ("seeds", lambda result: str(result.seeds), has_seeds),
        ("lag (ms)", _lag, any(result.lag for result in report.results)),
    ):
        head += [title] * is_shown
        for row, result in zip(rows, report.results, strict=True):
            row += [cell(result)] * is_shown

    notes = []
    if any(score.interval for result in report.results for score in result.scores.values()):
        notes.append(f"{PLUS_MINUS} is half the width of a 95% bootstrap interval over the clips.")
    if has_seeds:
        notes.append(
            f"sd is the standard deviation over seeds, which {PLUS_MINUS} also allows for."
        )
    if unscored := _unscored_notes(report):
        notes += [f"(n): the mean is of n clips, out of {len(report.clips):,}.", *unscored]
    return Table("Quality", head, rows, [*notes, *_lag_notes(report)], best=best)


def _best_rows(report: ReportData, metric: str) -> list[int]:
    """Among the systems, if there are several. Means that are shown alike are equally good."""
    definition = report.definitions[metric]
    shown = {
        row: float(definition.show(mean))
        for row, result in enumerate(report.results)
        if not result.is_original and (mean := result.score(metric).mean) is not None
    }
    if len(shown) < 2:
        return []
    best = (max if definition.higher_is_better else min)(shown.values())
    return [row for row, mean in shown.items() if mean == best]


def _unscored_notes(report: ReportData) -> list[str]:
    """A note names the systems at fault, unless all are."""
    titles = collections.defaultdict(list)
    for metric, definition in report.definitions.items():
        gaps = [(r.model, r.scores[metric].unscored) for r in report.results if metric in r.scores]
        for cause in dict.fromkeys(cause for _, gap in gaps for cause in gap):
            counts = [gap[cause] for _, gap in gaps if cause in gap]
            clips = ("up to " if len(set(counts)) > 1 else "") + counted(max(counts), "clip")
            names = ", ".join(dict.fromkeys(name for name, gap in gaps if cause in gap))
            whose = f" of {names}" if len(counts) < len(gaps) else ""
            titles[f"{clips}{whose}, as {cause}"].append(definition.title)
    return [f"No score for {why}: {', '.join(names)}." for why, names in titles.items()]


def _lag_notes(report: ReportData) -> Iterator[str]:
    def describe(seconds: float) -> str:
        return f"{abs(seconds) * 1000:.3g} ms {'late' if seconds > 0 else 'early'}"

    for name, lag in {result.model: result.lag for result in report.results if result.lag}.items():
        low, high = np.percentile([x for x in lag.values if x is not None], [25, 75])
        if lag.removed:
            yield f"{name} was {describe(lag.removed)}; that was removed."
        elif lag.steady and lag.median:
            yield f"{name} is {describe(lag.median)}; that was not removed."
        elif high - low > _VARYING_LAG_SECONDS:
            yield f"{name} has a lag that varies by clip; it was not removed."


def differences(report: ReportData) -> Table:
    """Each row less its baseline. It has no rows if there is nothing to compare."""

    def cell(metric: str, result: Result) -> str:
        difference = result.score(metric).difference
        if difference is None:
            return "-"
        definition = report.definitions[metric]
        interval = difference.interval
        star = "*" if interval and not interval[0] <= 0 <= interval[1] else ""
        count = f" ({difference.clips:,})" if difference.clips < len(report.clips) else ""
        return definition.show(difference.mean, "+") + _margin(definition, interval) + star + count

    rows = [
        [
            row_title(result),
            row_title(report.results[result.baseline]),
            *(cell(metric, result) for metric in report.metrics),
        ]
        for result in report.results
        if result.baseline is not None
    ]
    head = ["model", "minus", *(report.definitions[metric].title for metric in report.metrics)]
    note = "Paired by clip. *: the 95% interval does not include 0."
    return Table("Differences from the first system", head, rows, [note])


def flat_rows(report: ReportData, intervals: bool) -> list[dict[str, str | float | None]]:
    """The results unrounded, under the same keys in every row."""
    rows = []
    for result in report.results:
        row: dict[str, str | float | None] = {
            "model": result.model,
            "codebooks": result.codebooks,
            "bitrate": result.bitrate,
        }
        scores = {m: result.score(m) for m in report.metrics}
        row |= {name: score.mean for name, score in scores.items()}
        row |= {f"{name}_scored": score.scored for name, score in scores.items()}
        if intervals:
            row["seeds"] = result.seeds
            row["missing"] = result.missing
            row["lag_ms"] = result.lag.median * 1000 if result.lag else None
            row["lag_removed_ms"] = result.lag.removed * 1000 if result.lag else None
            baseline = result.baseline
            row["baseline"] = None if baseline is None else row_title(report.results[baseline])
            for name, score in scores.items():
                row[f"{name}_low"], row[f"{name}_high"] = score.interval or (None, None)
                row[f"{name}_sd"] = statistics.stdev(score.seeds) if score.seeds else None
                gap = score.difference
                low, high = gap.interval if gap and gap.interval else (None, None)
                row[f"{name}_difference"] = gap.mean if gap else None
                row[f"{name}_difference_low"] = low
                row[f"{name}_difference_high"] = high
        rows.append(row)
    return rows


def methods(report: ReportData) -> Table:
    rows = [
        [
            definition.title,
            "higher" if definition.higher_is_better else "lower",
            "ratio of totals" if definition.pooled else "mean",
            " to ".join(map(_number, definition.band)),
            " ".join(filter(None, (definition.package, definition.version))) or "-",
            definition.model or "-",
        ]
        for definition in report.definitions.values()
    ]
    return Table("Metrics", ["metric", "better", "of clips", "Hz", "package", "model"], rows, [])


def models(report: ReportData) -> Table:
    head = ["model", "architecture", "Hz", "frames/s", "entries", "window", "precision", "weights"]
    rows = []
    for model in report.models:
        facts = model.provenance
        entries = ", ".join(map(_number, facts.codebook_sizes or [facts.codebook_size]))
        cells = _number(facts.sample_rate), f"{facts.frame_rate:,g}", entries, _number(facts.window)
        rows.append([model.name, facts.architecture, *cells, facts.precision, facts.weights[:12]])
    return Table("Models", head, rows, [])


def _by_codebook(columns: list[list[str]]) -> list[list[str]]:
    rows = itertools.zip_longest(*columns, fillvalue="")
    return [[str(book), *row] for book, row in enumerate(rows)]


def usage(report: ReportData) -> Table:
    columns = [
        [f"{share:.1%} / {value:,.1f}" for share, value in zip(m.used, m.perplexity, strict=True)]
        for m in report.models
    ]
    notes = {
        f"{counted(model.frames, 'frame')} for {size:,} entries: more audio would use more.": None
        for model in report.models
        if model.frames < 10 * (size := model.provenance.codebook_size)
    }
    head = ["codebook", *(model.name for model in report.models)]
    return Table("Entries used / perplexity", head, _by_codebook(columns), list(notes))


def _share(share: float) -> str:
    """100% means that no code differs."""
    return f"{share if share == 1 else min(share, 0.9999):.2%}"


def agreements(report: ReportData) -> list[Table]:
    found = []
    for baseline in dict.fromkeys(pair.baseline for pair in report.agreements):
        pairs = [pair for pair in report.agreements if pair.baseline == baseline]
        rows = _by_codebook([list(map(_share, pair.shares)) for pair in pairs])
        rows.append(["all", *(_share(sum(pair.shares) / len(pair.shares)) for pair in pairs)])
        head = ["codebook", *(pair.model for pair in pairs)]
        found.append(Table(f"Code agreement with {baseline}", head, rows, []))
    return found
