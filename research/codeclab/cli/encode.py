"""Encode audio files, or folders of them, to codes.

Without -o, the codes of speech.wav go to speech.wav.npz beside it. Exits with 3 if only some
files failed.
"""

import argparse
from pathlib import Path

from codeclab.cli import common
from codeclab.errors import CodeclabError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", nargs="+", type=Path, metavar="AUDIO", help="files or folders")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="a .npz, .npy or .rvq file, or else a folder"
    )
    parser.add_argument(
        "--format",
        choices=("npz", "npy", "rvq"),
        help="npz (the default) records what made the codes; npy is plain int32 "
        "[frames, codebooks]; rvq is the C++ ports' format",
    )
    common.add_model_arguments(parser)
    common.add_strict_argument(parser)


def run(args: argparse.Namespace) -> int:
    from codeclab.cli.outputs import pair_with_outputs
    from codeclab.display import bars
    from codeclab.formats import audio, codes

    pairs = pair_with_outputs(
        args.audio, args.output, args.format, codes.SUFFIXES, audio.find_audio, "audio"
    )
    readable = []
    seconds = 0.0
    for source, target in pairs:  # faults that the header shows are reported before the long part
        try:
            seconds += audio.seconds(source)
            readable.append((source, target))
        except CodeclabError as error:
            common.say_error(error)
    if not readable:
        return common.FAILED

    from codeclab.tokenizer.codes_files import encode_files

    codec = common.load_model(args).codec
    written = 0
    with bars.audio_bar(True, seconds) as bar:
        for target, found in encode_files(codec, readable, args.codebooks, bar, common.say_error):
            written += 1
            frames, codebooks = found.shape
            bar.write(common.printable(f"{target}: {frames} frames x {codebooks} codebooks"))
    return common.summarise(written, len(pairs))
