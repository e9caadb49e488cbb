"""A report as text for a terminal."""

from codeclab.display.escaping import printable
from codeclab.evaluation.records import ReportData
from codeclab.evaluation.report import tables
from codeclab.evaluation.report.tables import Table

_WIDTH = 120  # a wider table goes on in a further block


def _as_text(table: Table) -> str:
    import pandas  # which is slow to import

    rows = [list(map(printable, row)) for row in (table.head, *table.rows)]
    labels = [0, 1] if rows[0][1] in ("codebooks", "bit/s") else [0]  # which each block repeats
    frame = pandas.DataFrame(rows).set_index(labels)
    with pandas.option_context("display.unicode.east_asian_width", True):
        lines = frame.to_string(
            header=False, index_names=False, sparsify=False, line_width=_WIDTH
        ).split("\n")
    lines = [line.rstrip(" \\") for line in lines]
    return "\n".join([printable(table.title), *lines, *map(printable, table.notes)])


def render(report: ReportData) -> str:
    """All the tables. The scores come last, where they stay in view in a terminal."""
    shown = (
        tables.usage(report),
        *tables.agreements(report),
        tables.differences(report),
        tables.quality(report),
    )
    tables_as_text = [_as_text(table) for table in shown if table.rows]
    return "\n\n".join([printable(tables.headline(report)), *tables_as_text])
