"""Tokenize a corpus into Parquet shards, on one host or many.

SOURCE is a folder of audio, a manifest (JSON Lines, JSON, CSV, TSV, LJSpeech, Kaldi, NeMo,
lhotse), an archive, WebDataset, Parquet or Arrow shards, or another corpus. SOURCE and DIR may be
fsspec URLs. Run the command again to resume, or to retry rows that failed. Exits with 3 if some
rows failed.
"""

import argparse
from typing import TYPE_CHECKING

import codeclab
from codeclab.cli import common, source_options

if TYPE_CHECKING:
    from codeclab.corpus.inputs.settings import Summary
    from codeclab.corpus.job.dry_run import Estimate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="the speech to read")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the corpus's folder")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="show the first rows, check the source, and estimate the hours and the disk space",
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="follow a source that has changed: encode only new audio, and drop removed rows",
    )
    parser.add_argument(
        "--prune",
        action="store_true",
        help="as --update, and also drop the codes of audio that is gone or cannot be read",
    )
    parser.add_argument(
        "--trust-version-1",
        action="store_true",
        help="resume or update a corpus of format version 1, and keep its codes",
    )
    parser.add_argument(
        "--latents",
        nargs="?",
        const="quantized",
        choices=("quantized", "continuous"),
        help="also write .pt latents and a manifest.json for the TTS loader (default: quantized)",
    )
    parser.add_argument(
        "--part", help="this host's share: I/N counted from 0, or ask the scheduler: slurm or jax"
    )
    parser.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="use the workers of a Ray cluster that you have started: auto, or HOST:PORT",
    )
    parser.add_argument(
        "--shard-rows",
        type=common.positive,
        metavar="N",
        help="rows in a shard (default: 256 to 4096, by the source's size)",
    )
    parser.add_argument(
        "--workers",
        type=common.positive,
        metavar="N",
        help="how many read audio at once (default: one for each core)",
    )
    group = parser.add_argument_group("preparing the audio")
    group.add_argument(
        "--loudness",
        type=float,
        metavar="LUFS",
        help="scale each row to this loudness, such as -23, without clipping",
    )
    group.add_argument("--trim", action="store_true", help="remove the silence at each row's ends")
    group.add_argument(
        "--max-seconds", type=float, metavar="N", help="cut longer recordings at their pauses"
    )
    group.add_argument(
        "--channels",
        choices=("mix", "separate"),
        default="mix",
        help="'separate' encodes each side of a stereo dialogue by itself (default: mix)",
    )
    source_options.add_source_arguments(parser)
    common.add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from codeclab.corpus.job.dry_run import Estimate

    common.claim_no_other_devices(args)
    result = codeclab.tokenize(
        args.source,
        args.output,
        args.model,
        num_codebooks=args.codebooks,
        latents=args.latents,
        loudness=args.loudness,
        trim=args.trim,
        max_seconds=args.max_seconds,
        channels=args.channels,
        update=args.update,
        prune=args.prune,
        trust_version_1=args.trust_version_1,
        part=args.part,
        ray=args.ray,
        shard_rows=args.shard_rows,
        workers=args.workers,
        dry_run=args.dry_run,
        window=args.window,
        precision=args.precision,
        mesh=args.devices,
        on_failure=common.failure_reporter(),
        **source_options.keywords(args),  # type: ignore[arg-type]
    )
    if isinstance(result, Estimate):
        return _print_estimate(result)
    return _print_summary(result.summary)


def _print_summary(summary: "Summary") -> int:
    print(common.printable(summary))
    if summary.failures:
        common.say(summary.where_failures_are)
    return common.PARTLY_FAILED if summary.failures else common.OK


def _print_estimate(found: "Estimate") -> int:
    print(*found.first_rows, sep="\n")
    common.print_facts(
        {
            "rows": f"{found.rows:,}, of which {found.malformed:,} are malformed",
            "shards": f"{found.shards:,} of up to {found.shard_rows:,} rows",
            "columns": ", ".join(found.columns),
            "headers checked": f"{found.sampled:,}, of which {len(found.failures):,} are bad",
            "hours": f"about {found.hours:,.3f}",
            "disk": f"about {found.disk_bytes / 1e6:,.2f} MB",
        }
    )
    return common.PARTLY_FAILED if found.failures or found.malformed else common.OK
