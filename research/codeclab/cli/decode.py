"""Decode codes files, folders of them, or a corpus's rows to audio.

Without -o, the audio of NAME goes to NAME.wav beside it. An .npz file of qwen, mimi or nano
names its model; other files need --model. Exits with 3 if only some files failed.

For a corpus, give --rows and -o. Row 3 goes to 000003.wav in that folder.
"""

import argparse
import collections
from pathlib import Path

from codeclab.cli import common
from codeclab.errors import CodeclabError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "codes",
        nargs="+",
        metavar="CODES",
        help=".npz, .npy or .rvq files, folders of them, or one corpus",
    )
    parser.add_argument(
        "--rows", metavar="ROWS", help="a corpus's rows, counted from 0: such as 0,5,10-19, or all"
    )
    parser.add_argument(
        "--codes-column",
        metavar="NAME",
        help="with --rows, a column that add_codes made (default: audio_codes)",
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="a .wav or .flac file, or a folder")
    parser.add_argument("--format", choices=("wav", "flac"), help="the audio format (default: wav)")
    parser.add_argument(
        "--rvq-codebooks",
        type=common.positive,
        metavar="K",
        help="the number of codebooks in a .rvq file, which does not record it (the C++ ports "
        "write 16)",
    )
    common.add_layout_argument(parser, "frames_first, unless the files' shapes put that in doubt")
    common.add_model_arguments(parser, default=None)
    common.add_strict_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.rows is not None:
        from codeclab.cli.decode_rows import decode_rows

        return decode_rows(args)
    if args.codes_column:
        raise CodeclabError("--codes-column: applies to a corpus; give --rows too")
    return _decode_files(args)


def _decode_files(args: argparse.Namespace) -> int:
    from codeclab.cli.outputs import pair_with_outputs
    from codeclab.formats import codes, corpus_files
    from codeclab.formats.audio import wave_file
    from codeclab.storage import files

    def find(folder: Path) -> list[str]:
        names = [name for name in files.find_files(folder) if name.lower().endswith(codes.SUFFIXES)]
        if not names and (folder / corpus_files.PLAN).is_file():
            raise CodeclabError(f"{folder}: is a corpus; choose its rows, as in --rows 0-7 or all")
        return names

    paths = list(map(Path, args.codes))
    pairs = pair_with_outputs(paths, args.output, args.format, wave_file.SUFFIXES, find, "codes")
    if len(pairs) == 1:
        files.read_head(pairs[0][0])  # a wrong path fails before the model is fetched

    from codeclab.tokenizer import codes_files

    by_model = collections.defaultdict(list)
    for source, target in pairs:
        try:
            by_model[args.model or codes_files.model_for(source)].append((source, target))
        except CodeclabError as error:
            common.say_error(error)
    written = 0
    for model, its_pairs in by_model.items():
        codec = common.load_model(args, model).codec
        keep = codec.codebooks_kept(args.codebooks)
        codec.check_decoder()  # a fault in it is the model's, not each file's
        sources = [] if args.layout else [source for source, _ in its_pairs]
        doubtful = codes_files.files_of_doubtful_layout(codec, sources)
        for source, target in its_pairs:
            if source in doubtful:
                common.say_error(doubtful[source])
                continue
            try:
                seconds = codes_files.decode_file(
                    codec,
                    source,
                    target,
                    num_codebooks=keep,
                    rvq_codebooks=args.rvq_codebooks,
                    layout=args.layout or "frames_first",
                )
            except CodeclabError as error:
                common.say_error(error)
            else:
                written += 1
                print(common.printable(f"{target}: {seconds:.3f} s"))
    return common.summarise(written, len(pairs))
