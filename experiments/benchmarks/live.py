"""Live streams, a frame at a time: Mimi's pools beside moshi, and SNAC beside Orpheus's window.

    python experiments/benchmarks/live.py --peer-python .venv-torch/bin/python

About 3 minutes on two cores. The results and the peers' set-up are in docs/benchmarks.md.
"""

import argparse
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from common import (
    RATE,
    TUNED_ALLOCATOR,
    load,
    main,
    ours,
    peer_command,
    report,
    speech,
    weights_of,
)
from worker import Worker, step_times

STEPS = 34  # in a turn, so that three turns have over a hundred
MIMI_HOP, SNAC_HOP = 1920, 2048


class Ours:
    """With the methods of `live_peer.Peer`."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.tok = load(args)
        self.step: Callable[[int], object]

    def start(self, inputs: str) -> None:
        """The file has samples [steps, callers, hop] to encode, or codes [steps, callers, K]."""
        frames = np.load(inputs)
        if frames.dtype.kind == "f":
            encoding = self.tok.streams(frames.shape[1], num_codebooks=8)
            callers = [encoding.open() for _ in frames[0]]
            self.step = lambda i: encoding.push(dict(zip(callers, frames[i], strict=True)))
        else:
            decoding = self.tok.decode_streams(frames.shape[1])
            callers = [decoding.open() for _ in frames[0]]
            self.step = lambda i: decoding.push(dict(zip(callers, frames[i, :, None], strict=True)))

    def turn(self, steps: int) -> list[float]:
        return step_times(self.step, steps)


def compare(
    args: argparse.Namespace,
    contestants: Mapping[str, Worker],
    inputs: Path,
    seconds_in_step: float,
    aim: float | None,
) -> None:
    """`seconds_in_step` is the audio of all callers together."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for worker in contestants.values():
        worker.call("start", inputs=inputs)
        worker.call("turn", steps=4)
    for _ in range(args.rounds):
        for name, worker in contestants.items():
            times[name] += worker.call("turn", steps=STEPS).value
    for name, steps in times.items():
        report(f"{name}: streams held in real time", seconds_in_step / float(np.median(steps)))
        report(f"{name}: median step, ms", 1000 * float(np.median(steps)))
        report(f"{name}: slowest step in a hundred, ms", 1000 * float(np.percentile(steps, 99)))
    report("ours / tuned peer", float(np.median(times["peer"]) / np.median(times["ours"])), aim)


def contestants_for(kind: str, weights: str, args: argparse.Namespace) -> tuple[Worker, Worker]:
    args = argparse.Namespace(**vars(args) | {"model": args.model or weights_of(weights)})
    command = *peer_command(args, "live_peer.py"), "--kind", kind
    return ours(args), Worker(*command, env=TUNED_ALLOCATOR)


def mimi(callers: int, aim: float | None, args: argparse.Namespace, work: Path) -> None:
    clips = np.stack([speech(STEPS * MIMI_HOP / RATE, start=i) for i in range(callers)])
    inputs = {
        "encoding": clips.reshape(callers, STEPS, MIMI_HOP).swapaxes(0, 1),
        "decoding": np.random.default_rng(0).integers(2048, size=(STEPS, callers, 8)),
    }
    us, peer = contestants_for("mimi", "kyutai/mimi", args)
    with us, peer:
        for name, frames in inputs.items():
            print(f"Mimi, {name} 8 codebooks, beside moshi; callers: {callers}")
            np.save(path := work / "inputs.npy", frames)
            compare(args, {"ours": us, "peer": peer}, path, callers * MIMI_HOP / RATE, aim)


def snac(args: argparse.Namespace, work: Path) -> None:
    print("SNAC, decoding for one caller, beside a window of four frames on the snac package")
    np.save(
        path := work / "inputs.npy", np.random.default_rng(0).integers(4096, size=(STEPS, 1, 7))
    )
    us, peer = contestants_for("snac", "snac-24khz", args)
    with us, peer:
        compare(args, {"ours": us, "peer": peer}, path, SNAC_HOP / RATE, aim=2)


if __name__ == "__main__":
    many, one = functools.partial(mimi, 32, 1.5), functools.partial(mimi, 1, None)
    main(__doc__, None, {"many": many, "one": one, "snac": snac}, Ours)
