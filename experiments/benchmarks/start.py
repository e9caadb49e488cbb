"""The time that a new process takes to encode one short clip with Mimi, beside an earlier release.

    git worktree add ../release 3e6af8e
    python experiments/benchmarks/start.py ../release

About 2 minutes on two cores. Both have warm caches of bytecode, weights and compiled programs. The
results are in docs/benchmarks.md.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import codeclab
from common import HERE, describe_machine, report, take_turns

AIM = 0.7
PROGRAM = "import codeclab, sys; codeclab.load(sys.argv[1]).encode(sys.argv[2]).save('codes.npz')"


def seconds_of(words: list[str], checkout: Path, work: Path) -> float:
    env = os.environ | {
        "PYTHONPATH": str(checkout / "research"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(work.parent / "bytecode"),
    }
    (work / "codes.npz").unlink(missing_ok=True)
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], env=env, cwd=work, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release", type=Path, help="a checkout of the release")
    parser.add_argument("--model", default="mimi", help="a name, a hub id or an absolute path")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant takes")
    args = parser.parse_args()
    describe_machine("cpu")
    clip = str(codeclab.sample_speech() / "austen-2.flac")
    forms = {
        "Python": ["-c", PROGRAM, args.model, clip],
        "command": ["-m", "codeclab", "encode", clip, "--model", args.model, "-o", "codes.npz"],
    }
    checkouts = {"ours": HERE.parent.parent, "release": args.release.resolve()}
    with tempfile.TemporaryDirectory() as work:
        folders = {name: Path(work, name) for name in checkouts}
        for name, folder in folders.items():
            folder.mkdir()
            seconds_of(forms["command"], checkouts[name], folder)  # warms the caches
        for form, words in forms.items():
            turns = {
                name: functools.partial(seconds_of, words, checkout, folders[name])
                for name, checkout in checkouts.items()
            }
            times = take_turns(turns, args.rounds)
            for name, seconds in times.items():
                report(f"{form}, {name}: seconds", seconds)
            report(f"{form}: ours / release", times["ours"] / times["release"], most=AIM)
        ours, theirs = (codeclab.Codes.load(folder / "codes.npz") for folder in folders.values())
        report(f"codes that differ, of {ours.size:,}", (ours != theirs).sum())


if __name__ == "__main__":
    main()
