"""A report's numbers as tables of plain text, which each output format then lays out."""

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


def result_title(result: Result) -> str:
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
    return Table(
        "Quality", head, rows, [*notes, *_failure_notes(report), *_lag_notes(report)], best=best
    )


def _best_rows(report: ReportData, metric: str) -> list[int]:
    """The rows with the best mean, if several have one. Means that round alike are a tie."""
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
    """Why clips have no score. A note names the systems that it concerns, unless it is all."""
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


def _failure_notes(report: ReportData) -> Iterator[str]:
    for result in report.results:
        titles_by_count = collections.defaultdict(list)
        for metric, score in result.scores.items():
            if score.failed:
                titles_by_count[score.failed].append(report.definitions[metric].title)
        for count, titles in titles_by_count.items():
            yield (
                f"{result_title(result)} gave silent or unusable audio for "
                f"{counted(count, 'clip')}, scored as the worst: {', '.join(titles)}."
            )


def _lag_notes(report: ReportData) -> Iterator[str]:
    def describe(seconds: float) -> str:
        return f"{abs(seconds) * 1000:.3g} ms {'late' if seconds > 0 else 'early'}"

    for name, lag in {result.model: result.lag for result in report.results if result.lag}.items():
        low, high = np.percentile([x for x in lag.values if x is not None], [25, 75])
        if lag.removed:
            yield f"{name} was {describe(lag.removed)}; that was removed."
        elif lag.steady and lag.median:
            yield f"{name} is {describe(lag.median)}; that was not removed."
        elif lag.median and not lag.steady and high - low <= _VARYING_LAG_SECONDS:
            yield f"{name} has no lag that enough clips agree on; none was removed."
        elif high - low > _VARYING_LAG_SECONDS:
            yield f"{name} has a lag that varies by clip; it was not removed."


def differences(report: ReportData) -> Table:
    """Each result minus its baseline. The table has no rows if there is nothing to compare."""

    def cell(metric: str, result: Result) -> str:
        difference = result.score(metric).difference
        if difference is None:
            return "-"
        definition = report.definitions[metric]
        interval = difference.interval
        star = "*" if interval and not interval[0] <= 0 <= interval[1] else ""
        count = f" ({difference.clips:,})" if difference.clips < len(report.clips) else ""
        return definition.show(difference.mean, "+") + _margin(definition, interval) + star + count

    has_bitrates = any(result.bitrate for result in report.results)

    def names(result: Result) -> list[str]:
        return [result_title(result), *[_number(result.bitrate)] * has_bitrates]

    rows = [
        [
            *names(result),
            *names(report.results[result.baseline]),
            *(cell(metric, result) for metric in report.metrics),
        ]
        for result in report.results
        if result.baseline is not None
    ]
    head = ["model", "bit/s", "minus", "bit/s"] if has_bitrates else ["model", "minus"]
    head += [report.definitions[metric].title for metric in report.metrics]
    note = "Paired by clip. *: the 95% interval does not include 0."
    return Table("Differences from the first system", head, rows, [note])


def summary(report: ReportData) -> list[dict[str, str | float | None]]:
    """The results unrounded, as dicts that all have the same keys."""
    return [_summary_of(report, result) for result in report.results]


def _summary_of(report: ReportData, result: Result) -> dict[str, str | float | None]:
    scores = {name: result.score(name) for name in report.metrics}
    baseline = None if result.baseline is None else report.results[result.baseline]
    found: dict[str, str | float | None] = {
        "model": result.model,
        "codebooks": result.codebooks,
        "bitrate": result.bitrate,
        **{name: score.mean for name, score in scores.items()},
        **{f"{name}_scored": score.scored for name, score in scores.items()},
        "seeds": result.seeds,
        "missing": result.missing,
        "lag_ms": result.lag.median * 1000 if result.lag else None,
        "lag_removed_ms": result.lag.removed * 1000 if result.lag else None,
        "baseline": result_title(baseline) if baseline else None,
        "baseline_bitrate": baseline.bitrate if baseline else None,
    }
    for name, score in scores.items():
        gap = score.difference
        gap_low, gap_high = gap.interval if gap and gap.interval else (None, None)
        found[f"{name}_low"], found[f"{name}_high"] = score.interval or (None, None)
        found[f"{name}_sd"] = statistics.stdev(score.seeds) if score.seeds else None
        found[f"{name}_difference"] = gap.mean if gap else None
        found[f"{name}_difference_low"] = gap_low
        found[f"{name}_difference_high"] = gap_high
        found[f"{name}_failed"] = score.failed
    return found


def methods(report: ReportData) -> Table:
    rows = [
        [
            definition.title,
            "higher" if definition.higher_is_better else "lower",
            "-" if definition.worst is None else f"{definition.worst:g}",
            "ratio of totals" if definition.pooled else "mean",
            " to ".join(map(_number, definition.band)),
            " ".join(filter(None, (definition.package, definition.version))) or "-",
            definition.model or "-",
        ]
        for definition in report.definitions.values()
    ]
    head = ["metric", "better", "worst", "of clips", "Hz", "package", "model"]
    return Table("Metrics", head, rows, [])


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
    """A percentage that reads 100% only if no code differs."""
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
