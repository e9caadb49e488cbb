"""What `run`, `sweep` and `report` share: a config's fields among the options, and tables."""

import argparse
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from codeclab.cli import common
from codeclab.errors import CodeclabError

if TYPE_CHECKING:
    import pandas

    from codeclab.runs.configs import Words

_OPTION = re.compile(r"--([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser, out: str) -> None:
    parser.usage = "%(prog)s FILE [options] [--FIELD VALUE ...]"
    parser.set_defaults(fields=[])
    parser.add_argument("file", metavar="FILE", help="the experiment, a Python file")
    parser.add_argument("-o", "--output", metavar="DIR", help=out)
    parser.add_argument("--quick", action="store_true", help="use the file's small QUICK setting")
    parser.add_argument("--list-fields", action="store_true", help="list the config's fields")
    parser.add_argument(
        "--allow-code-change",
        action="store_true",
        help="keep or resume a run although the experiment's code has been edited since",
    )
    parser.add_argument(
        "--allow-data-change",
        action="store_true",
        help="keep a finished run although a file or folder that its config names has changed",
    )


def parse_fields(words: Sequence[str]) -> dict[str, "Words"]:
    """`--a 1 --b=2 --c x y` as a dict. The config's types decide what the words mean."""
    from codeclab.runs.configs import Words

    fields: dict[str, list[str]] = {}
    name = None
    for word in words:
        if option := _OPTION.fullmatch(word):
            name, value = option.groups()
            fields[name] = [] if value is None else [value]
        elif name is None:
            raise CodeclabError(f"{word}: not understood; give the file, then --FIELD VALUE")
        else:
            fields[name].append(word)
    return {name: Words(values) for name, values in fields.items()}


def parse_grid(axes: Sequence[str]) -> dict[str, list["Words"]]:
    """Each `FIELD=A,B` as a field and its values."""
    from codeclab.runs.configs import Words

    grid: dict[str, list[Words]] = {}
    for axis in axes:
        name, _, values = axis.partition("=")
        if not values:
            raise CodeclabError(f"--grid {axis}: has no values; write it as {name}=A,B")
        if name in grid:
            raise CodeclabError(f"--grid {name}: is given twice; list its values as {name}=A,B")
        grid[name] = [Words(value.split()) for value in values.split(",") if value.strip()]
    return grid


def list_fields(file: str) -> int:
    from codeclab.runs import configs, experiment

    configs.print_help(experiment.Experiment.load(file).config, file)
    return common.OK


def cell(value: object) -> str:
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.4g}"
    return "-" if value is None else common.printable(value)


def print_table(table: "pandas.DataFrame") -> None:
    if len(table):
        print(table.map(cell).rename(columns=cell).to_string(index=False))
