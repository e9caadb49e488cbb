"""A report: what an evaluation found, and its files."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path

import msgspec

from codeclab.errors import CodeclabError, one_line
from codeclab.evaluation.metrics.base import define
from codeclab.evaluation.metrics.registry import BUILT_IN, MetricOptions
from codeclab.evaluation.records import ReportData
from codeclab.evaluation.report import exports, page, tables, text
from codeclab.evaluation.report.means import summarise
from codeclab.formats.provenance import check_version
from codeclab.storage.files import PathLike, atomic_write, read_json_object

FORMAT_VERSION = 4


class Report(ReportData):
    """The result of `evaluate`. It prints as tables, and a notebook shows it as tables."""

    def __repr__(self) -> str:
        return text.render(self)

    def _repr_html_(self) -> str:
        return page.render_for_notebook(self)

    def summary(self) -> list[dict[str, str | float | None]]:
        """A flat dict for each result, as `pandas.DataFrame` takes.

        Each has the means, their counts and intervals, the paired differences, and the lag.
        """
        return tables.summary(self)

    def save(self, path: PathLike) -> None:
        """Write the report atomically, in the format that the suffix names.

        `.json` has every number, and `.html` is the page. `.tex` (for booktabs), `.md` and `.csv`
        have the table.
        """
        path = Path(path).expanduser()
        if path.suffix.lower() not in _WRITERS:
            raise CodeclabError(
                f"{path}: not a report format; end the name in {', '.join(SUFFIXES)}"
            )
        content = _WRITERS[path.suffix.lower()](self).rstrip("\n") + "\n"
        with atomic_write(path) as file:
            file.write(content.encode(errors="backslashreplace"))

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Read the JSON that `save` writes. It holds no audio, so there are no examples.

        Raises:
            CodeclabError: If the file is not a report, is damaged, or is of a newer release.
        """
        path = Path(path).expanduser()
        stored = read_json_object(path, most_bytes=1 << 30)
        try:
            check_version(stored, FORMAT_VERSION, path)
            report = msgspec.convert(stored, cls)
            if stored["format_version"] == 1:  # it has no intervals, lags or package versions
                report.results[:] = summarise(report.results)
                for name in report.metrics:
                    now = define(BUILT_IN[name].load(MetricOptions()), report.sample_rate)
                    report.definitions[name] = dataclasses.replace(now, version=None, worst=None)
            if list(report.definitions) != report.metrics:
                raise KeyError("definitions")
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise CodeclabError(
                f"{path}: not an evaluation report (a fault at {one_line(error)}); give the JSON "
                "file that `codeclab evaluate` wrote"
            ) from None
        return report


def _as_json(report: ReportData) -> str:
    stored = dataclasses.asdict(dataclasses.replace(report, examples=[]))
    del stored["examples"]
    return json.dumps({"format_version": FORMAT_VERSION} | stored, indent=1, allow_nan=False)


_WRITERS: dict[str, Callable[[ReportData], str]] = {
    ".json": _as_json,
    ".html": page.render,
    ".tex": exports.as_latex,
    ".md": exports.as_markdown,
    ".csv": exports.as_csv,
}
SUFFIXES = tuple(_WRITERS)
