"""What the speech benchmarks share: weights, speech, turn-taking and the report's lines."""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import snapshot_download

import codeclab
from codeclab.storage.files import cache_dir
from worker import Worker, serve

HERE = Path(__file__).resolve().parent
REFERENCE = HERE.parent.parent / "tests" / "fixtures" / "reference"
RATE = 24000
PRECISIONS = "float32", "tensorfloat32", "bfloat16"
# Spares torch the page faults of mapping each large activation anew.
TUNED_ALLOCATOR = dict.fromkeys(
    ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_"), str(4 << 30)
)


Section = Callable[[argparse.Namespace, Path], None]


def main(
    about: str,
    weights: str | None,
    sections: Mapping[str, Section],
    contestant: Callable[[argparse.Namespace], object],
) -> None:
    """Run the sections, each with a scratch folder; or serve as `contestant` for one of them.

    `weights` is as for `weights_of`, or None if each section has its own.
    """
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("--peer-python", help="the interpreter of the peer's environment")
    parser.add_argument("--model", type=Path, help="a model folder, in place of the usual one")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(lambda: contestant(args))
        return
    args.model = args.model or (weights and weights_of(weights))
    describe_machine(args.device)
    for name in args.only:
        with tempfile.TemporaryDirectory() as work:
            sections[name](args, Path(work))


def load(args: argparse.Namespace) -> codeclab.Tokenizer:
    return codeclab.load(args.model, precision=args.serve, mesh=f"{args.device}:0")


def ours(args: argparse.Namespace, precision: str = "float32", model: Path | None = None) -> Worker:
    """The running script's contestant, in a process of its own."""
    options = "--model", model or args.model, "--device", args.device, "--serve", precision
    room_for_the_peer = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return Worker(sys.executable, sys.argv[0], *options, env=room_for_the_peer)


def peer_command(args: argparse.Namespace, script: str = "qwen_peer.py") -> list[object]:
    if not args.peer_python:
        raise SystemExit("this section needs --peer-python; see docs/benchmarks.md")
    return [args.peer_python, HERE / script, args.model, "--device", args.device]


def weights_of(name: str) -> Path:
    """The folder of a hub id, or of a stand-in's layout."""
    return published(name) if "/" in name else stand_in(name)


def published(repository: str) -> Path:
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.safetensors"]))


def stand_in(layout: str) -> Path:
    folder = cache_dir() / "stand-in" / layout
    if not (folder / "config.json").exists():  # written last
        subprocess.run(
            [sys.executable, REFERENCE / "make_checkpoint.py", layout, folder], check=True
        )
    return folder


def speech(seconds: float | None = None, start: float = 0) -> np.ndarray:
    """Read speech at 24 kHz: the reference recording, or that repeated for as long as needed."""
    wave = soundfile.read(REFERENCE / "speech-24k.flac", dtype="float32")[0]
    if seconds is None:
        return wave
    return np.resize(np.roll(wave, -int(start * RATE)), round(seconds * RATE))


def save_clips(path: Path, seconds: np.ndarray) -> float:
    np.savez(path, *(speech(length, start=3 * i) for i, length in enumerate(seconds)))
    return seconds.sum()


def take_turns(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contestant's median. They alternate, since a shared machine's speed drifts."""
    times = [[turn() for turn in turns.values()] for _ in range(rounds)]
    return dict(zip(turns, map(statistics.median, zip(*times, strict=True)), strict=True))


def report(what: str, value: float, least: float | None = None, most: float | None = None) -> None:
    verdict = ""
    if least is not None:
        verdict = f"  (aim: at least {least:g}, {'met' if value >= least else 'MISSED'})"
    elif most is not None:
        verdict = f"  (aim: at most {most:g}, {'met' if value <= most else 'MISSED'})"
    print(f"  {what:<58}{value:9.3f}{verdict}", flush=True)


def describe_machine(device: str) -> None:
    name = platform.processor()
    if (info := Path("/proc/cpuinfo")).exists():
        lines = info.read_text().splitlines()
        name = next((line.split(": ")[1] for line in lines if "model name" in line), name)
    print(f"{name}, {os.cpu_count()} cores; device {device}; jax {version('jax')}", flush=True)
