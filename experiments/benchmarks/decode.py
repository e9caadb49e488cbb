"""Our Qwen decoder beside the official one, with full-size weights.

    python experiments/benchmarks/decode.py --peer-python .venv-peer/bin/python

About 7 minutes on two cores. The results are in docs/benchmarks.md.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np

from codeclab.cli import main as command
from common import TUNED_ALLOCATOR, load, main, ours, peer_command, report, take_turns
from worker import Worker


class Ours:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args

    @functools.cached_property
    def tok(self) -> Any:
        return load(self.args)

    def decode(self, codes: str, out: str) -> None:
        np.savez(out, *self.tok.decode_batch(np.load(codes).values(), progress=False))

    def command(self, codes: str) -> None:
        options = "--model", str(self.args.model), "--devices", f"{self.args.device}:0"
        if command(["decode", codes, *options]):
            raise SystemExit(1)


def random_codes(frames: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(1, 2048, (frames, 16), np.int32)


def clips(args: argparse.Namespace, work: Path) -> None:
    print("decoding two clips of 10 s")
    np.savez(path := work / "codes.npz", random_codes(125), random_codes(125, seed=1))
    peer = peer_command(args)
    with ours(args) as us, Worker(*peer) as plain, Worker(*peer, env=TUNED_ALLOCATOR) as tuned:

        def timed(worker: Worker, name: str) -> float:
            return worker.call("decode", codes=path, out=work / f"{name}.npz").seconds

        workers = {"ours": us, "peer as it ships": plain, "peer allocator tuned": tuned}
        turns = {name: functools.partial(timed, worker, name) for name, worker in workers.items()}
        turns["ours"]()
        times = take_turns(turns, args.rounds)
    for name, seconds in times.items():
        report(f"{name}, times real time", 20 / seconds)
        if name != "ours":
            report(
                f"ours / {name}", seconds / times["ours"], least=1.5 if "ships" in name else None
            )
    a, b = (np.load(work / f"{name}.npz")["arr_0"] for name in list(workers)[:2])
    report("largest difference of a sample, in millionths", 1e6 * np.abs(a - b).max())


def memory(args: argparse.Namespace, work: Path) -> None:
    print("`codeclab decode` from 1 to 10 minutes, each in a fresh process")

    def peak(frames: int) -> int:
        np.save(path := work / "codes.npy", random_codes(frames))
        with ours(args) as us:
            return us.call("command", codes=path).peak_bytes

    peak(64)  # fills the cache of programs; the lengths are whole chunks of that size
    short, long = peak(768), peak(7680)
    report("peak memory for 1 minute, GB", short / 1e9)
    report("peak memory for 10 minutes / for 1", long / short, most=1.1)


if __name__ == "__main__":
    main(__doc__, "qwen-full", {"clips": clips, "memory": memory}, Ours)
