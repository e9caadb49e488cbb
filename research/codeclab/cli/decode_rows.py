"""`codeclab decode CORPUS --rows`: a corpus's rows to audio files."""

import argparse
import re
from pathlib import Path

import codeclab
from codeclab.cli import common
from codeclab.cli.outputs import names_a_file
from codeclab.corpus.format.own_columns import CODES
from codeclab.corpus.reading.listening import model_name
from codeclab.display import bars
from codeclab.errors import CodeclabError
from codeclab.formats.audio import wave_file
from codeclab.storage.files import check_writable
from codeclab.tokenizer import decoder_input, passes


def decode_rows(args: argparse.Namespace) -> int:
    if len(args.codes) > 1:
        raise CodeclabError(
            f"--rows: applies to one corpus, not {len(args.codes)} inputs; give one"
        )
    if args.layout or args.rvq_codebooks:
        raise CodeclabError("--layout and --rvq-codebooks: a corpus records those; leave them out")
    [path], column = args.codes, args.codes_column or CODES
    corpus = codeclab.open_corpus(path)
    numbers, makers = _numbers(args.rows, len(corpus)), corpus._makers
    if column not in makers:
        raise CodeclabError(
            f"{path}: has no codes named {column!r}; choose from {', '.join(makers)}"
        )
    # Audio files are written in mono, so a corpus of two channels gives a file for each.
    right = f"{column}_right"
    sides = {column: "-left", right: "-right"} if right in makers else {column: ""}
    targets = _targets(args, [f"{n:06}{side}" for n in numbers for side in sides.values()])

    model = args.model or model_name(makers[column].provenance, path)
    codec = common.load_model(args, model).codec
    keep = args.codebooks and codec.codebooks_kept(args.codebooks)
    rows = zip(numbers, corpus.select(numbers), strict=True)
    clips = ((number, row, side) for number, row in rows for side in sides)
    for (number, row, side), target in zip(clips, targets, strict=True):
        name = f"{path}, row {number}"
        clip = decoder_input.from_codes(codec, row[side], name, keep=keep)
        seconds = clip.samples / codec.output_rate
        with bars.audio_bar(True, seconds) as bar:
            decoded = passes.decode_pieces(codec, [clip], bar)
            pieces = (passes.finite(codec, wave, name) for _, wave in decoded)
            wave_file.write_audio(target, pieces, codec.output_rate, clip.samples)
        text = f" | {row['text']!s:.80}" if row.get("text") else ""
        print(common.printable(f"{target}: {seconds:.3f} s{text}"))
    return common.OK


def _numbers(text: str, count: int) -> list[int]:
    """The rows of `0,5,10-19` or `all`, in rising order."""
    if text.strip().lower() == "all":
        return list(range(count))
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise CodeclabError(f"--rows: {part!r} is no row or range; give 0,5,10-19, or all")
        first, last = int(match[1]), int(match[2] or match[1])
        if last >= count:
            raise CodeclabError(
                f"--rows: there is no row {last}; the corpus has {count:,}, counted from 0"
            )
        chosen.update(range(first, last + 1))
    return sorted(chosen)


def _targets(args: argparse.Namespace, names: list[str]) -> list[Path]:
    if args.output is None:
        raise CodeclabError("--rows: needs a place for the audio; give a folder with -o")
    output = Path(args.output)
    if not names_a_file(args.output, wave_file.SUFFIXES):
        check_writable(output)
        return [output / f"{name}.{args.format or 'wav'}" for name in names]
    if len(names) != 1:
        raise CodeclabError(
            f"{output}: one file cannot hold {len(names):,} clips; give -o a folder"
        )
    if args.format and output.suffix.lower() != f".{args.format}":
        raise CodeclabError(f"{output}: does not end in .{args.format}; change it or drop --format")
    check_writable(output.parent)
    return [output]
