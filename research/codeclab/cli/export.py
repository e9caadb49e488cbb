"""Write corpora as a data set for the Hugging Face hub, with named splits and a card.

Give one corpus, or one for each split as NAME=CORPUS. A single corpus is the split "train", unless
--validation or --split-column divides it.
"""

import argparse
import re
from typing import TYPE_CHECKING

import codeclab
from codeclab.cli import common

if TYPE_CHECKING:
    from codeclab.corpus.reading.corpus import Corpus


def _size(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpora", nargs="+", metavar="[NAME=]CORPUS", help="folders that tokenize wrote"
    )
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new folder")
    divide = parser.add_mutually_exclusive_group()
    divide.add_argument(
        "--validation",
        type=_size,
        metavar="SIZE",
        help="hold out this fraction or number of train's rows",
    )
    divide.add_argument(
        "--split-column", metavar="NAME", help="a column that names each row's split"
    )
    parser.add_argument(
        "--by",
        metavar="NAME",
        help="a column, such as speaker, whose groups are each kept in one split",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the validation split (default: 0)"
    )
    parser.add_argument("--model", help="the model's name or hub id, for the data set card to show")


def run(args: argparse.Namespace) -> int:
    splits: dict[str, Corpus] = {}
    for given in args.corpora:
        name, path = (
            named.groups() if (named := re.fullmatch(r"(\w+)=(.+)", given)) else ("train", given)
        )
        corpus = codeclab.open_corpus(path)
        splits[name] = splits[name] + corpus if name in splits else corpus
    if args.by and args.validation is None:
        raise codeclab.CodeclabError("--by: applies to --validation; give that too")
    if args.validation is not None or args.split_column:
        if list(splits) != ["train"]:
            raise codeclab.CodeclabError(
                "the splits are named already; leave out --validation and --split-column"
            )
        splits = _divided(splits["train"], args)
    codeclab.export(splits, args.output, model=args.model)
    common.print_facts(
        {name: f"{len(rows):,} rows, {rows.hours:,.3f} h" for name, rows in splits.items()}
    )
    return common.OK


def _divided(corpus: "Corpus", args: argparse.Namespace) -> dict[str, "Corpus"]:
    if not args.split_column:
        train, validation = corpus.split(args.validation, by=args.by, seed=args.seed)
        return {"train": train, "validation": validation}
    values = corpus.column(args.split_column)
    if None in values:
        raise codeclab.CodeclabError(
            f"--split-column: row {values.index(None)} has no {args.split_column}; give every row "
            "one, or filter the corpus and save that"
        )
    names: dict[str, str] = {}
    for value in dict.fromkeys(map(str, values)):
        if (other := names.setdefault(name := re.sub(r"\W", "_", value), value)) != value:
            raise codeclab.CodeclabError(
                f"--split-column: {other!r} and {value!r} are both the split {name}; rename one"
            )
    return {name: corpus.select([str(v) == value for v in values]) for name, value in names.items()}
