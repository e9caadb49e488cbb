"""Make a corpus of codes that exist already, with no audio and no encoding.

SOURCE is Parquet or Arrow files, a folder of .npy, .npz or .pt files, or a JSON Lines or CSV
manifest. Every id is checked against the model. codeclab's own exports and .npz files record their
model, and need no options. Exits with 3 if --skip-bad left rows out.
"""

import argparse

import codeclab
from codeclab.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a file, folder, quoted pattern or URL")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new folder or URL")
    parser.add_argument("--model", help=f"the model that made the codes: {common.MODELS}")
    parser.add_argument(
        "--codes-column",
        action="append",
        metavar="NAME",
        help="the column with the codes (default: the one with a usual name); repeat it if each "
        "level or codebook has a column of its own",
    )
    parser.add_argument(
        "--layout",
        choices=("frames_first", "codebooks_first"),
        help="the order of the codes' axes (default: the one that fits every row)",
    )
    parser.add_argument(
        "--codes-per-frame",
        type=common.positive,
        metavar="K",
        help="for codes that are one flat list; above 1, give --layout too",
    )
    parser.add_argument("--text-column", metavar="NAME", help="the column with the transcript")
    parser.add_argument(
        "--skip-bad",
        action="store_true",
        help="leave out and list the rows whose codes are missing or do not fit the model",
    )


def run(args: argparse.Namespace) -> int:
    common.leave_accelerators_alone()
    corpus = codeclab.import_codes(
        args.source,
        args.output,
        args.model,
        codes_column=args.codes_column,
        layout=args.layout,
        codes_per_frame=args.codes_per_frame,
        text_column=args.text_column,
        skip_bad=args.skip_bad,
    )
    codes = f"{corpus.num_codebooks} codebooks of {corpus.provenance.architecture}"
    print(common.printable(f"{args.output}: {len(corpus):,} rows, {corpus.hours:,.3f} h; {codes}"))
    return common.PARTLY_FAILED if corpus.failures else common.OK
