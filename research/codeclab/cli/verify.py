"""Check that an encoder gives the reference's codes, as qwen3-tts.cpp does.

Compares the compiled and the sharded codebook search with a serial one and, given a golden
folder, the projections and codes with the reference's. Exits with 0 on a pass and 1 on a failure.
"""

import argparse
from pathlib import Path

from codeclab.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="qwen, mimi, nano, a hub id, a folder or a .gguf file"
    )
    parser.add_argument(
        "golden", nargs="?", type=Path, metavar="GOLDEN_DIR", help="the reference's .npy files"
    )
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--cpu", action="store_true", help="run on the CPU (the default)")
    device.add_argument("--cuda", action="store_true", help="run on an NVIDIA GPU")
    device.add_argument("--devices", help="run on other devices: tpu, cuda:1, a count, or 4x2")
    parser.add_argument(
        "--report-only", action="store_true", help="report golden mismatches without failing"
    )
    parser.add_argument(
        "--write-golden",
        type=Path,
        metavar="AUDIO",
        help="first write GOLDEN_DIR, by encoding this clip with the model",
    )


def run(args: argparse.Namespace) -> int:
    from codeclab.compat.verify import verify

    failures = 0
    for verdict, text in verify(
        args.model,
        args.golden,
        mesh="cuda:0" if args.cuda else args.devices,
        report_only=args.report_only,
        write_from=args.write_golden,
    ):
        print(f"{verdict:<6} {text}", flush=True)
        failures += verdict == "FAILED"
    if failures:
        common.say(f"error: {args.model}: fails {failures} of the checks above")
    return common.FAILED if failures else common.OK
