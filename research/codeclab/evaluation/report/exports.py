"""A report's table for a paper, a README or a spreadsheet. Users' names stay text in each."""

import csv
import io
import re

from codeclab.display.escaping import latex_text, markdown_text, printable, spreadsheet_text
from codeclab.evaluation.records import ReportData
from codeclab.evaluation.report import tables
from codeclab.evaluation.report.tables import PLUS_MINUS, Table

_FIRST_METRIC = 3  # its column in the table of quality


def _directions(report: ReportData) -> dict[int, bool]:
    """By column of the table of quality, whether higher is better."""
    definitions = (report.definitions[metric] for metric in report.metrics)
    return {at: d.higher_is_better for at, d in enumerate(definitions, _FIRST_METRIC)}


def _latex_number(cell: str, is_best: bool) -> str:
    """A cell such as `0.912 ±0.008 (48)` in LaTeX, with all but the mean in small type."""
    if cell == "-":
        return "--"
    mean, _, rest = cell.partition(" ")
    mean = re.sub(r"^-(?=\d)", "$-$", mean)
    mean = rf"\textbf{{{mean}}}" if is_best else mean
    rest = rest.replace(PLUS_MINUS, r"$\pm$")
    return rf"{mean} {{\scriptsize {rest}}}" if rest else mean


def as_latex(report: ReportData) -> str:
    """A `tabular` for `\\input`, with the notes as comments."""
    table = tables.quality(report)
    head = list(map(latex_text, table.head))
    for column, higher in _directions(report).items():
        head[column] += r" $\uparrow$" if higher else r" $\downarrow$"
    lines = [f"% {printable(note)}" for note in (tables.headline(report), *table.notes)]
    lines += [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
        r"\toprule",
        " & ".join(head) + r" \\",
        r"\midrule",
    ]
    for row, (name, *numbers) in enumerate(table.rows):
        cells = [_latex_number(x, (row, at) in table.best) for at, x in enumerate(numbers, 1)]
        lines.append(" & ".join([latex_text(name), *cells]) + r" \\")
        if report.results[row].is_original:
            lines.append(r"\midrule")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _markdown_table(table: Table) -> str:
    def cell(row: int, column: int, text: str) -> str:
        mean, space, rest = markdown_text(text).partition(" ")
        return f"**{mean}**{space}{rest}" if (row, column) in table.best else mean + space + rest

    rows = [
        list(map(markdown_text, table.head)),
        ["---", *["---:"] * (len(table.head) - 1)],
        *([cell(i, j, text) for j, text in enumerate(row)] for i, row in enumerate(table.rows)),
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    notes = [f"- {markdown_text(note)}" for note in table.notes]
    return "\n\n".join(filter(None, [f"## {table.title}", "\n".join(lines), "\n".join(notes)]))


def as_markdown(report: ReportData) -> str:
    quality = tables.quality(report)
    for column, higher in _directions(report).items():
        quality.head[column] += " \u2191" if higher else " \u2193"
    shown = (quality, tables.differences(report), tables.methods(report))
    parts = [_markdown_table(table) for table in shown if table.rows]
    return "\n\n".join([markdown_text(tables.headline(report)), *parts])


def as_csv(report: ReportData) -> str:
    """Unrounded numbers. Excel needs the byte-order mark to read it as UTF-8."""
    rows = tables.summary(report)
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(map(spreadsheet_text, rows[0]))
    writer.writerows(map(spreadsheet_text, row.values()) for row in rows)
    return "\ufeff" + file.getvalue()
