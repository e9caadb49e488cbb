"""Measure codecs by their speech and their codes, and compare them.

SOURCE is a folder of audio, a manifest, WebDataset or Parquet shards, or audio files. Prints
tables, and writes every score as JSON and a page with spectrograms and players. If it is stopped,
the same command goes on from what it had scored. Exits with 3 if some clips could not be read.
"""

import argparse
import math
import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from codeclab.cli import common, source_options
from codeclab.errors import CodeclabError

if TYPE_CHECKING:
    from codeclab.evaluation.inputs.loading import Count, SystemLike

_PRECISIONS = ("float32", "tensorfloat32", "bfloat16")


class _Model(NamedTuple):
    name: str
    path: str
    window: int | None = None
    precision: str | None = None
    codebooks: list["Count"] | None = None


class _Folder(NamedTuple):
    name: str
    path: str
    bitrate: float | None
    options: dict[str, Any]  # the other arguments of `Decoded`


def _with_options(text: str, keys: Collection[str], usage: str) -> tuple[str, dict[str, str]]:
    """`PATH[,KEY=VALUE...]`. A path that exists is never cut, whatever commas it has."""
    path = text
    options: dict[str, str] = {}
    while not os.path.exists(path) and (match := re.fullmatch(r"(.+),\s*(\w+)=([^,]*)", path)):
        path, key, value = match.groups()
        if key not in keys or key in options or not value:
            raise argparse.ArgumentTypeError(f"{key}={value} cannot follow {usage} at most once")
        options[key] = value
    return path, options


def _model(text: str) -> _Model:
    usage = "a model; give each of window=N, precision=P, codebooks=K+K and name=TEXT"
    path, options = _with_options(text, ("window", "precision", "codebooks", "name"), usage)
    precision = options.get("precision")
    if precision and precision not in _PRECISIONS:
        raise argparse.ArgumentTypeError(f"{precision!r} is not one of {', '.join(_PRECISIONS)}")
    window = common.positive(options["window"]) if "window" in options else None
    codebooks = _counts(options["codebooks"].replace("+", ",")) if "codebooks" in options else None
    # The table has a column for the codebooks, so the name leaves them out.
    name = re.sub(r",\s*codebooks=[^,]*", "", text) if codebooks else text
    return _Model(options.get("name", name), path, window, precision, codebooks)


def _folder(text: str) -> _Folder:
    name, _, rest = text.partition("=")
    if not name or not rest or re.search(r",\s*(bitrate|holds|missing)$", name):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=FOLDER or NAME=FOLDER,bitrate=BITS")
    usage = "a folder; give each of bitrate=BITS, holds=WHAT and missing=WHAT"
    path, options = _with_options(rest, ("bitrate", "holds", "missing"), usage)
    bitrate = _bitrate(options.pop("bitrate")) if "bitrate" in options else None
    return _Folder(name, path, bitrate, {key: x.strip().lower() for key, x in options.items()})


def _bitrate(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(k?)", text.strip().lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise argparse.ArgumentTypeError(
            f"bitrate={text} is not a number of bit/s, such as 6000 or 6k"
        )
    return float(match[1]) * (1000 if match[2] else 1)


def _words(text: str) -> list[str]:
    return [word.strip().lower().replace("-", "_") for word in text.split(",")]


def _counts(text: str) -> list["Count"]:
    words = map(str.strip, text.split(","))
    return ["all" if word == "all" else common.positive(word) for word in words]


def _examples(text: str) -> int:
    return 0 if text == "0" else common.positive(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="the speech to score on")
    add(
        "-o",
        "--output",
        default="evaluation",
        metavar="OUT",
        help="a folder for report.json and report.html (default: evaluation); or a file ending in "
        ".tex, .md, .csv, .html or .json, which gets NAME.json and NAME.html beside it",
    )
    add(
        "--metrics",
        type=_words,
        action="extend",
        metavar="M,M",
        help="of audio: mel_distance, si_sdr, stoi, pesq (the default four), pesq_nb, dnsmos, "
        "stft_distance, f0_correlation, wer, cer, speaker_similarity; of codes: idempotence, "
        "stability, ued, entropy_bitrate, pnmi, abx",
    )
    add(
        "--asr",
        metavar="MODEL",
        help="the wav2vec 2.0, HuBERT or Whisper recogniser for wer and cer "
        "(default: facebook/wav2vec2-base-960h)",
    )
    add(
        "--language",
        metavar="CODE",
        help="the language of the speech, such as en, for a multilingual Whisper",
    )
    add(
        "--speaker-model",
        metavar="MODEL",
        help="the x-vector model for speaker_similarity (default: microsoft/wavlm-base-plus-sv)",
    )
    add(
        "--labels",
        metavar="PATH",
        help="phones for pnmi and abx: a CTM file, or a folder of TextGrid or CTM files "
        "(default: the recogniser's letters)",
    )
    add(
        "--align",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="remove each system's steady lag before scoring; with --no-align, a lag counts as "
        "distortion",
    )
    add("--limit", type=common.positive, metavar="N", help="use N clips, spread over the source")
    add(
        "--examples",
        type=_examples,
        default=4,
        metavar="N",
        help="how many clips the HTML page plays (default: 4)",
    )
    add("--no-page", action="store_true", help="write no HTML page")
    add(
        "--save-audio",
        metavar="DIR",
        help="keep the audio, aligned and clipped to full scale, in a folder for each system",
    )
    add(
        "--workers",
        type=common.positive,
        metavar="N",
        help="scoring processes (default: one for each core)",
    )
    add(
        "--sample-rate",
        type=common.positive,
        metavar="HZ",
        help="compare audio at this rate (default: the lowest of the models', or else 16000)",
    )
    source_options.add_source_arguments(parser)
    add = parser.add_argument_group(
        "systems", "Each system is compared with the first one named, at the nearest bitrate."
    ).add_argument
    add(
        "--model",
        type=_model,
        action="append",
        dest="systems",
        metavar="MODEL[,KEY=VALUE]",
        help=f"{common.MODELS}, or a sweep's folder (default: qwen); "
        "repeat it to compare. The keys window, precision, codebooks and name apply to this model "
        "alone: qwen,window=250,codebooks=1+4,name=short",
    )
    add(
        "--decoded",
        type=_folder,
        action="append",
        dest="systems",
        metavar="NAME=FOLDER[,KEY=VALUE]",
        help="audio that another program decoded, in files named as the clips or their recordings; "
        "repeat it to compare. The keys are bitrate=BITS; missing=worst or missing=skip, for clips "
        "with no readable file; and holds=clips or holds=recordings, in place of checking which",
    )
    add(
        "--codebooks",
        type=_counts,
        action="extend",
        metavar="K,K",
        help="the numbers of codebooks to decode from, such as 1,4,all (default: all)",
    )
    add("--window", type=common.positive, help="for every model that sets none")
    add(
        "--precision", default="float32", choices=_PRECISIONS, help="for every model that sets none"
    )
    add(
        "--devices",
        help="of the models and judges: a count, DATAxMODEL, cpu, or cuda:0 (default: all)",
    )


def _systems(listed: list[_Model | _Folder], args: argparse.Namespace) -> dict[str, "SystemLike"]:
    from codeclab.evaluation.inputs.decoded import Decoded
    from codeclab.evaluation.inputs.loading import Unloaded

    systems: dict[str, SystemLike] = {}
    for given in listed:
        if given.name in systems:
            raise CodeclabError(
                f"{given.name}: names two models; tell them apart as in --model MODEL,window=250 "
                "or --model MODEL,name=other"
            )
        if isinstance(given, _Folder):
            systems[given.name] = Decoded(given.path, given.bitrate, **given.options)
        else:
            window = given.window or args.window
            precision = given.precision or args.precision
            systems[given.name] = Unloaded(given.path, {"window": window, "precision": precision})
    return systems


def run(args: argparse.Namespace) -> int:
    from codeclab.evaluation import evaluate
    from codeclab.evaluation.scoring.outputs import report_files

    common.claim_no_other_devices(args)
    complain = common.failure_reporter()
    given = args.systems or [_model("qwen")]
    models = [system for system in given if isinstance(system, _Model)]
    report = evaluate(
        args.source,
        _systems(given, args),
        codebooks={model.name: model.codebooks or args.codebooks or "all" for model in models},
        metrics=args.metrics,
        limit=args.limit,
        examples=0 if args.no_page else args.examples,
        sample_rate=args.sample_rate,
        progress=True,
        asr=args.asr,
        language=args.language,
        speaker_model=args.speaker_model,
        labels=args.labels,
        align=args.align,
        output=args.output,
        page=not args.no_page,
        save_audio=args.save_audio,
        workers=args.workers,
        mesh=args.devices,
        on_failure=lambda cause: complain({"cause": cause}),
        **source_options.keywords(args),
    )
    files = report_files(args.output, page=not args.no_page)
    print(report)
    print("\n" + common.printable(f"wrote {', '.join(map(str, files))}"))
    if not report.failures:
        return common.OK
    total = len(report.failures) + len(report.clips)
    common.say(f"{len(report.failures):,} of {total:,} clips failed; {files[0]} lists them")
    return common.PARTLY_FAILED
