"""What the speech benchmarks share: weights, speech, turn-taking and the report's lines."""

import argparse
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
import soundfile

from codeclab.files import cache_dir

HERE = Path(__file__).resolve().parent
REFERENCE = HERE.parent.parent / "tests" / "fixtures" / "reference"
RATE = 24000
# Spares torch the page faults of mapping each large activation anew.
TUNED_ALLOCATOR = dict.fromkeys(
    ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_"), str(4 << 30)
)


def add_arguments(parser: argparse.ArgumentParser, sections: Mapping[str, object]) -> None:
    parser.add_argument("--peer-python", help="the interpreter of the peer's environment")
    parser.add_argument("--model", type=Path, help="a model folder (default: full-size stand-in)")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--serve", help=argparse.SUPPRESS)


def stand_in(layout: str) -> Path:
    folder = cache_dir() / "stand-in" / layout
    if not (folder / "config.json").exists():  # written last
        subprocess.run(
            [sys.executable, REFERENCE / "make_checkpoint.py", layout, folder], check=True
        )
    return folder


def speech(seconds: float, start: float = 0) -> np.ndarray:
    """Read speech at 24 kHz, repeated for as long as needed."""
    wave = soundfile.read(REFERENCE / "speech-24k.flac", dtype="float32")[0]
    return np.resize(np.roll(wave, -int(start * RATE)), round(seconds * RATE))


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
