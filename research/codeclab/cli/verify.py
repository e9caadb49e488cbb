"""Check an encoder as qwen3-tts.cpp does.

Compares the compiled and the sharded codebook search with a serial one and, given a golden
folder, the projections and codes with the reference's. Exits with 0 on a pass and 1 on a failure.
"""

import argparse
import contextlib
from pathlib import Path

import codeclab
from codeclab.cli import common
from codeclab.errors import CodeclabError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="qwen, a hub id, a folder or a .gguf file")
    parser.add_argument(
        "golden", nargs="?", type=Path, metavar="GOLDEN_DIR", help="the reference's .npy files"
    )
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--cpu", action="store_true", help="run on the CPU (the default)")
    device.add_argument("--cuda", action="store_true", help="run on an NVIDIA GPU")
    parser.add_argument(
        "--report-only", action="store_true", help="report golden mismatches without failing"
    )
    parser.add_argument(
        "--write-golden",
        type=Path,
        metavar="AUDIO",
        help="first make GOLDEN_DIR from this model and this clip",
    )


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def run(args: argparse.Namespace) -> int:
    import jax
    import numpy as np

    from codeclab.evaluation import conformance
    from codeclab.formats import audio

    golden = None
    if args.write_golden:
        if args.golden is None or (args.golden.exists() and not _is_empty_folder(args.golden)):
            raise CodeclabError("--write-golden: needs a GOLDEN_DIR that is new or empty; name one")
        audio.seconds(args.write_golden)
    elif args.golden:
        golden = conformance.Golden.read(args.golden)
    if not args.cuda:
        with contextlib.suppress(RuntimeError):  # a caller has started JAX already
            jax.config.update("jax_num_cpu_devices", 4)  # simulated, for the sharded search
            jax.config.update("jax_platforms", "cpu")
    tok = codeclab.load(args.model, mesh="cuda:0" if args.cuda else "cpu:0")
    if tok.provenance.window is None:
        raise CodeclabError(f"{args.model}: the check is for Qwen tokenizers; give one of those")
    if args.write_golden:
        wave = np.concatenate(list(audio.read_file(args.write_golden, tok.sample_rate)))
        conformance.Golden.make(tok, wave, args.golden).write()
        golden = conformance.Golden.read(args.golden)
    failures = 0
    for verdict, text in conformance.check(tok, golden, report_only=args.report_only):
        print(f"{verdict:<6} {text}", flush=True)
        failures += verdict == "FAILED"
    if failures:
        common.say(f"error: {args.model}: fails {failures} of the checks above")
    return common.FAILED if failures else common.OK
