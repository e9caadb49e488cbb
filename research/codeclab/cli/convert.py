"""Convert a tokenizer to another number type, or Qwen's to and from GGUF."""

import argparse
from pathlib import Path

from codeclab.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SRC", help=common.MODELS)
    parser.add_argument(
        "target", type=Path, metavar="DST", help="a new .gguf file, or a new folder"
    )
    parser.add_argument(
        "--type",
        default="f32",
        choices=("f32", "f16", "bf16", "q8_0"),
        help="the weights' number type; only f32, the default, keeps every code",
    )
    common.add_strict_argument(parser)


def run(args: argparse.Namespace) -> int:
    from codeclab.models.convert import convert
    from codeclab.runtime.out_of_memory import explained

    common.leave_accelerators_alone()
    with explained(args.source, "while converting", "end other programs, or use a larger host"):
        convert(args.source, args.target.expanduser(), args.type, strict=args.strict)
    print(common.printable(f"{args.target}: written as {args.type}"))
    return common.OK
