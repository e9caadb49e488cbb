"""Our DAC encoder beside transformers' `DacModel`, with full-size 24 kHz weights.

    python experiments/benchmarks/dac.py --peer-python .venv-peer/bin/python

About 3 minutes on two cores. The results are in docs/benchmarks.md.
"""

import argparse
import functools
from pathlib import Path

import numpy as np

from common import TUNED_ALLOCATOR, main, ours, peer_command, report, save_clips, take_turns
from encode import Ours, changed_percent
from worker import Worker


def clips(args: argparse.Namespace, work: Path) -> None:
    count, path = 2 if args.device == "cpu" else 32, work / "clips.npz"
    print(f"DAC encoding: {count} clips of 10 s")
    total, command = save_clips(path, np.full(count, 10.0)), peer_command(args, "dac_peer.py")
    with (
        ours(args) as us,
        Worker(*command) as plain,
        Worker(*command, env=TUNED_ALLOCATOR) as tuned,
    ):

        def timed(worker: Worker, name: str, **options: object) -> float:
            return worker.call("encode", clips=path, out=work / f"{name}.npz", **options).seconds

        turns = {"ours": functools.partial(timed, us, "ours")}
        turns["ours"]()
        for name, peer in (("peer as it ships", plain), ("peer allocator tuned", tuned)):
            best = min((1, count), key=lambda batch: timed(peer, "peer", batch=batch))
            turns[f"{name} (batch {best})"] = functools.partial(timed, peer, "peer", batch=best)
        times = take_turns(turns, args.rounds)
    for name, seconds in times.items():
        report(f"{name}, times real time", total / seconds)
        if name != "ours":
            report(
                f"ours / {name}", seconds / times["ours"], least=1.5 if "ships" in name else None
            )
    report("codes that differ, %", changed_percent(work / "ours.npz", work / "peer.npz"))


if __name__ == "__main__":
    main(__doc__, "dac-24khz", {"clips": clips}, Ours)
