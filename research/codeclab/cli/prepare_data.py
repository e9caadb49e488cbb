"""Add audio_codes to a manifest for Qwen3-TTS fine-tuning.

Takes the flags of that project's finetuning/prepare_data.py. Work is kept in OUTPUT.work until
every row is written, so a second run resumes. Exits with 3 if some rows failed.
"""

import argparse
from pathlib import Path

from codeclab.cli import common, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input_jsonl",
        dest="source",
        required=True,
        metavar="INPUT",
        help="rows with audio, text and ref_audio",
    )
    parser.add_argument(
        "--output_jsonl", type=Path, required=True, metavar="OUTPUT", help="the file to write"
    )
    parser.add_argument(
        "--tokenizer_model_path",
        default="qwen",
        metavar="MODEL",
        help="the tokenizer's name, hub id or folder (default: qwen)",
    )
    parser.add_argument(
        "--device", help="the device, such as cuda:0 or cpu (default: every local device)"
    )
    parser.add_argument(
        "--any-references",
        action="store_true",
        help="accept a ref_audio that Qwen's own trainer cannot use or batch",
    )
    source_options.add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from codeclab.compat.prepare_data import prepare_data

    summary = prepare_data(
        args.source,
        args.output_jsonl,
        args.tokenizer_model_path,
        args.device,
        common.failure_reporter(),
        any_references=args.any_references,
        **source_options.keywords(args),
    )
    if summary.rows:
        print(
            common.printable(f"{args.output_jsonl}: {summary.rows:,} rows, {summary.hours:,.3f} h")
        )
    if summary.failures:
        common.say(summary.where_failures_are)
    return common.PARTLY_FAILED if summary.failures else common.OK
