"""Describe a model, a codes file, a corpus, or any other folder."""

import argparse
import collections
from pathlib import Path
from typing import TYPE_CHECKING

import codeclab
from codeclab.cli import common

if TYPE_CHECKING:
    from codeclab.corpus.reading.corpus import Corpus
    from codeclab.formats.provenance import Provenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what", metavar="PATH", help="a codes file, a corpus, or a model's name, hub id or path"
    )
    parser.add_argument(
        "--codebooks",
        "--rvq-codebooks",
        type=common.positive,
        metavar="K",
        help="the number of codebooks in a .rvq file, which does not record it",
    )
    common.add_layout_argument(parser, "unknown, unless only one order is possible")


def run(args: argparse.Namespace) -> int:
    from codeclab.corpus.format.layout import PLAN_FILE
    from codeclab.formats.codes import SUFFIXES
    from codeclab.storage.locations import Location, is_url

    if Path(args.what).suffix.lower() in SUFFIXES:
        common.print_facts(_codes(args.what, args.codebooks, args.layout))
    elif is_url(args.what) or (Location.of(args.what) / PLAN_FILE).is_file():
        common.print_facts(_corpus(args.what))
    else:
        common.print_facts(_model_or_folder(args.what))
    return common.OK


def _model_or_folder(name: str) -> dict[str, object]:
    try:
        return _model(name)
    except codeclab.CodeclabError:
        from codeclab.cli.other_folders import describe

        if facts := describe(name):
            return facts
        raise


def _made_by(provenance: "Provenance") -> dict[str, object]:
    from codeclab.corpus.format.imported import is_imported

    note = {"imported": "yes: the codes were not encoded here"} if is_imported(provenance) else {}
    return {
        **note,
        "architecture": provenance.architecture,
        "weights": f"sha256 {provenance.weights}",
        "window": provenance.window or "none",
        "precision": provenance.precision,
        "sample rate": f"{provenance.sample_rate} Hz",
        "frame rate": f"{provenance.frame_rate:g} Hz",
        "codebook size": provenance.codebook_size,
    }


def _axes(shape: tuple[int, ...], layout: str | None) -> dict[str, object]:
    """A bare array does not record its layout. Only an axis too long for codebooks tells."""
    from codeclab.weights.settings import MOST_LAYERS

    first, second = shape
    if layout is None and first != second and max(shape) <= MOST_LAYERS:
        return {
            "shape": f"[{first}, {second}]",
            "layout": "not recorded: either axis could be the codebooks; give --layout",
        }
    if layout == "codebooks_first" or (layout is None and first <= MOST_LAYERS < second):
        return {"frames": second, "codebooks": first, "layout": "codebooks_first"}
    return {"frames": first, "codebooks": second}


def _codes(path: str, codebooks: int | None, layout: str | None) -> dict[str, object]:
    codes = codeclab.Codes.load(path, num_codebooks=codebooks)
    if codes.provenance or path.lower().endswith(".rvq"):
        layout = "frames_first"
    facts = {"codes": path} | _axes(codes.shape, layout)
    if codes.size:
        facts["values"] = f"{codes.min()} to {codes.max()}"
    if codes.provenance is None:
        return facts | {"made by": "not recorded in this file"}
    if codes.num_samples is not None:
        seconds = codes.num_samples / codes.provenance.sample_rate
        facts["audio"] = f"{seconds:.3f} s ({codes.num_samples:,} samples)"
    return facts | _made_by(codes.provenance)


def _corpus(path: str) -> dict[str, object]:
    from codeclab.cli.code_counts import code_counts
    from codeclab.corpus.format.own_columns import CODE_COLUMNS
    from codeclab.corpus.reading.quality import count_suspect_rows
    from codeclab.evaluation.report.usage import codebook_use

    corpus = codeclab.open_corpus(path, unfinished=True)
    failures = corpus.failures
    facts: dict[str, object] = {
        "corpus": path,
        "rows": f"{len(corpus):,}",
        "hours": f"{corpus.hours:,.3f}",
        **_contents(corpus),
        "shards": "{} of {}".format(*corpus.shards) + ("" if corpus.complete else ", unfinished"),
        "columns": ", ".join(corpus.columns),
        **_made_by(corpus.provenance),
        **corpus.folders[0].plan.preparation,
        **{
            f"column {name}": f"{count} codebooks of {maker.architecture}, sha256 {maker.weights}"
            for name, (maker, count, _) in corpus._makers.items()
            if name not in CODE_COLUMNS
        },
        **{f"{kind} rows": f"{count:,}" for kind, count in count_suspect_rows(corpus).items()},
        "failures": f"{len(failures):,}",
    }
    facts |= {f"  failure {i}": row["cause"] for i, row in enumerate(failures[:5], 1)}
    sizes = corpus.provenance.sizes(corpus.num_codebooks)
    for book, (share, perplexity) in enumerate(codebook_use(code_counts(corpus), sizes)):
        facts[f"codebook {book}"] = f"{share:.1%} used, perplexity {perplexity:.1f}"
    return facts


def _contents(corpus: "Corpus") -> dict[str, object]:
    """What a researcher asks first: how long the clips are, who speaks, and what lacks a text."""
    import numpy as np

    from codeclab.sources.options import SourceOptions
    from codeclab.sources.times import is_blank

    if not len(corpus):
        return {}
    seconds = np.array(corpus.column("num_samples")) / corpus.provenance.sample_rate
    least, low, median, high, most = np.percentile(seconds, [0, 5, 50, 95, 100])
    facts: dict[str, object] = {
        "clip lengths": f"{least:,.2f} to {most:,.2f} s; median {median:,.2f} s, nine in ten "
        f"within {low:,.2f} to {high:,.2f} s",
        "speakers": "no column names them",
        "rows without text": f"{len(corpus):,}",
    }
    if column := SourceOptions().column("speaker", corpus.columns):
        by_speaker = collections.defaultdict[str, float](float)
        speakers = corpus.column(column)
        for speaker, length in zip(speakers, seconds.tolist(), strict=True):
            if not is_blank(speaker):
                by_speaker[str(speaker)] += length
        parts = [f"{len(by_speaker):,}"]
        if len(by_speaker) > 1 and seconds.any():
            share = max(by_speaker.values()) / seconds.sum()
            parts.append(f"the largest has {share:.0%} of the audio")
        if unnamed := sum(map(is_blank, speakers)):
            parts.append(f"rows without one: {unnamed:,}")
        facts["speakers"] = "; ".join(parts)
    if "text" in corpus.columns:
        facts["rows without text"] = f"{sum(map(is_blank, corpus.column('text'))):,}"
    return facts


def _model(name: str) -> dict[str, object]:
    import jax

    from codeclab.tokenizer.flax_codec import FlaxCodec

    common.leave_accelerators_alone()
    tok = codeclab.load(name, mesh="cpu:0", strict=False)
    facts = {
        "model": name,
        **_made_by(tok.provenance),
        "codebooks": tok.num_codebooks,
        "bit rate": f"{tok.bitrate() / 1000:.3g} kbit/s",
    }
    if isinstance(tok.codec, FlaxCodec):
        facts["encoder size"] = f"{sum(x.size for x in jax.tree.leaves(tok.model)):,} numbers"
    return facts
