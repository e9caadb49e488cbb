"""Cut long recordings into sentences, with their text and word times.

SOURCE is a folder or a manifest of recordings. A text is aligned, whether it is in the row or in a
.txt, .json, .srt or .vtt file beside the audio. A recording with no text is transcribed first. No
audio is written: DIR is a source for every command, and its metadata.jsonl is yours to correct.
Run the command again to resume; your corrections are kept. Exits with 3 if some recordings failed.
"""

import argparse

import codeclab
from codeclab.cli import common, source_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="the recordings")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="the clips' folder")
    parser.add_argument(
        "--drop-corrections",
        action="append",
        metavar="ID",
        help="give up your corrections of this recording",
    )
    parser.add_argument(
        "--part", help="this host's share: I/N counted from 0, or ask the scheduler: slurm or jax"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="work on this Ray cluster, such as auto")
    parser.add_argument(
        "--devices", help="the devices to use: a count, cpu or cuda:0 (default: all devices)"
    )

    group = parser.add_argument_group("text")
    group.add_argument(
        "--aligner",
        metavar="MODEL",
        help="a wav2vec 2.0 or HuBERT model with a CTC head, for the recordings' language "
        "(default: facebook/wav2vec2-base-960h, which is English)",
    )
    group.add_argument(
        "--asr",
        metavar="MODEL",
        help="transcribes recordings with no text: a Whisper, which takes the torch extra, or a "
        "CTC model (default: openai/whisper-small)",
    )
    group.add_argument("--language", metavar="CODE", help="of the speech, such as de")

    group = parser.add_argument_group("clips")
    group.add_argument(
        "--min-seconds",
        type=float,
        metavar="N",
        help="join a shorter sentence to a neighbour, or else leave it out",
    )
    group.add_argument(
        "--max-seconds",
        type=float,
        metavar="N",
        help="divide a longer sentence at its best pause (default: 30)",
    )
    group.add_argument(
        "--min-confidence",
        type=float,
        metavar="P",
        help="leave out a sentence that aligns worse than this, from 0 to 1 (default: 0.6)",
    )
    group.add_argument(
        "--metrics", metavar="NAMES", help="add these as columns: dnsmos, wer or cer, with commas"
    )

    group = parser.add_argument_group("speakers")
    group.add_argument(
        "--rttm",
        metavar="PATH",
        help="a file of speakers' turns, or a folder of them (default: the one beside the audio)",
    )
    group.add_argument(
        "--speaker-model",
        metavar="MODEL",
        help="tell voices apart with this x-vector model, such as microsoft/wavlm-base-plus-sv; "
        "it takes the torch extra",
    )
    group.add_argument(
        "--speaker-distance",
        type=float,
        metavar="D",
        help="the cosine distance above which voices are two speakers (default: worked out for "
        "each recording)",
    )
    source_options.add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from codeclab.sources.options import split_names

    common.claim_no_other_devices(args)
    names = (
        *("aligner", "asr", "language", "min_seconds", "max_seconds", "min_confidence"),
        *("rttm", "speaker_model", "speaker_distance", "drop_corrections", "part", "ray"),
    )
    chosen = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    chosen |= source_options.keywords(args)
    summary = codeclab.segment(
        args.source,
        args.output,
        metrics=split_names(args.metrics or ()),
        mesh=args.devices,
        on_failure=common.failure_reporter(),
        **chosen,
    )
    print(*map(common.printable, summary.lines()), sep="\n")
    if not summary.failures:
        return common.OK
    common.say(summary.where_failures_are)
    return common.FAILED if len(summary.failures) == summary.recordings else common.PARTLY_FAILED
