"""Our Higgs beside transformers', tuned, on clips of speech of mixed length.

    python experiments/benchmarks/higgs.py --peer-python .venv-torch/bin/python

About 4 minutes on two cores. The results and the peer's set-up are in docs/benchmarks.md.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

from codeclab import Codes
from common import TUNED_ALLOCATOR, load, main, ours, peer_command, report, save_clips, take_turns
from worker import Worker

SECONDS = 2.1, 9.4, 4.3, 9.7, 1.9, 4.6
AIM = 1.2


class Ours:
    """With the methods of `higgs_peer.Peer`."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.tok = load(args)
        self.waves: list[np.ndarray] = []
        self.codes: list[Codes] = []

    def read(self, clips: str) -> None:
        self.waves = list(np.load(clips).values())

    def encode(self) -> None:
        self.codes = self.tok.encode_batch(self.waves, self.tok.sample_rate, progress=False)

    def decode(self) -> None:
        self.tok.decode_batch(self.codes, progress=False)

    def save_codes(self, out: str) -> None:
        np.save(out, np.concatenate([np.asarray(codes) for codes in self.codes]))


def seconds_of(worker: Worker, method: str) -> float:
    return worker.call(method).seconds


def race(args: argparse.Namespace, work: Path) -> None:
    lengths = np.tile(SECONDS, 1 if args.device == "cpu" else 64)
    seconds = save_clips(work / "clips.npz", lengths)
    command = peer_command(args, "higgs_peer.py")
    with ours(args) as us, Worker(*command, env=TUNED_ALLOCATOR) as peer:
        workers = {"ours": us, "peer": peer}
        for worker in workers.values():
            worker.call("read", clips=work / "clips.npz")
        for method in ("encode", "decode"):
            print(f"{method} {len(lengths)} clips of {min(SECONDS)} to {max(SECONDS)} s")
            turns = {name: functools.partial(seconds_of, w, method) for name, w in workers.items()}
            take_turns(turns, 1)  # to warm up
            times = take_turns(turns, args.rounds)
            for name in workers:
                report(f"{name}, times real time", seconds / times[name])
            report("ours / peer", times["peer"] / times["ours"], AIM)
        for name, worker in workers.items():
            worker.call("save_codes", out=work / f"{name}.npy")
    differ = np.load(work / "ours.npy") != np.load(work / "peer.npy")
    report(f"codes that differ, of {differ.size:,}", differ.sum())


if __name__ == "__main__":
    main(__doc__, "higgs-full", {"race": race}, Ours)
