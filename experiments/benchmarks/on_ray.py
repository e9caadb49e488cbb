"""`tokenize` on Ray: what the driver costs, and two workers beside two `--part` processes.

    python experiments/benchmarks/on_ray.py ADDRESS

Start the cluster first, on this machine: a head with no CPUs, and two nodes with one core each.
Start-up is left out by timing a small and a large source, and taking the difference.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import codeclab
from common import RATE, describe_machine, report, speech

CLIP_SECONDS = 10


def write_source(folder: Path, rows: int, seconds: float) -> Path:
    soundfile.write(folder / "clip.flac", speech(seconds), RATE)
    lines = (
        json.dumps({"id": f"utt{i}", "audio": "clip.flac", "speaker": i // 500, "text": "A line."})
        for i in range(rows)
    )
    (manifest := folder / f"{rows}.jsonl").write_text("\n".join(lines))
    return manifest


def drive(manifest: str, address: str) -> None:
    """Runs in a process of its own, and prints its CPU seconds and its peak memory in MB."""
    sizes = {"sample_rate": RATE, "hop": 1920, "num_codebooks": 1, "codebook_size": 2}
    tok = codeclab.Tokenizer.from_functions(
        lambda wave: np.zeros((-(len(wave) // -1920), 1), int),
        name="free",
        **sizes,  # type: ignore[arg-type]
    )
    start = time.process_time()
    on_ray = {} if address == "none" else {"ray": address}
    codeclab.tokenize(manifest, f"{manifest}.{time.time_ns()}", tok, progress=False, **on_ray)  # type: ignore[arg-type]
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def driver(address: str, work: Path) -> None:
    print("the driver, through a model that costs nothing")
    # The driver never touches audio, so short clips stand in for those of 10 s.
    counts, found = (10_000, 100_000), []
    for rows in counts:
        command = sys.executable, __file__, address, "--drive", write_source(work, rows, 0.08)
        found.append([float(word) for word in subprocess.check_output(command).split()[-2:]])
    (few_seconds, few_peak), (seconds, peak) = found
    cap = CLIP_SECONDS * (counts[1] - counts[0]) / (seconds - few_seconds)
    report("its CPU time's cap with clips of 10 s, times real time", cap, least=250_000)
    report("that cap for 100,000 rows, with the start", CLIP_SECONDS * counts[1] / seconds)
    report("its peak memory for 100,000 rows, MB", peak)
    report("that / the peak for 10,000", peak / few_peak)


def nano(address: str, work: Path) -> None:
    print("nano on clips of 10 s, after start-up")
    cores = sorted(os.sched_getaffinity(0))

    def seconds(manifest: Path, on_ray: bool) -> float:
        command = [sys.executable, "-m", "codeclab", "tokenize", str(manifest), "--model", "nano"]
        command += ["--shard-rows", "16", "-o", f"{manifest}.{time.time_ns()}"]
        parts = [["taskset", "-c", str(cores[i]), *command, "--part", f"{i}/2"] for i in (0, 1)]
        commands = [[*command, "--ray", address]] if on_ray else parts
        start = time.perf_counter()
        quiet = subprocess.DEVNULL
        processes = [subprocess.Popen(words, stdout=quiet, stderr=quiet) for words in commands]
        if any([process.wait() for process in processes]):  # noqa: C419 (wait for both)
            raise SystemExit(f"this failed: {' '.join(commands[0])}")
        return time.perf_counter() - start

    counts = 96, 1056
    small, large = (write_source(work, rows, CLIP_SECONDS) for rows in counts)
    seconds(small, on_ray=False)  # which fills the cache of compiled programs
    speeds = {}
    for name, on_ray in (("two --part processes", False), ("two Ray workers", True)):
        spent = seconds(large, on_ray) - seconds(small, on_ray)
        speeds[name] = CLIP_SECONDS * (counts[1] - counts[0]) / spent
        report(f"{name}, times real time", speeds[name])
    report("Ray / --part", speeds["two Ray workers"] / speeds["two --part processes"], least=0.85)


if __name__ == "__main__":
    sections = {"driver": driver, "nano": nano}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address", help="the cluster's; 'none' has the driver do the work itself")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--drive", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.drive:
        drive(args.drive, args.address)
        sys.exit()
    describe_machine("cpu")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            sections[name](args.address, Path(folder))
