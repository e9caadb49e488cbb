"""Runs `codeclab ARGUMENTS...` into folder after folder, killing it at 20 random moments.

Each folder begins as a copy of `start`, if there is one.

Children are forked from a process that has imported everything and started no back end, so that
the kills land in the work and not in start-up.
"""

import json
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

from codeclab.cli import main
from codeclab.corpus.job import driver, encoding, writer
from codeclab.storage.locations import Location

KILLS = 20


def child(arguments, signals):
    encoding.BATCH_SECONDS, writer.SAVE_SECONDS = 0.3, 0  # several saved batches to a shard
    write = Location.write

    def announced(self, data):
        os.write(signals, b".")
        write(self, data)

    Location.write = announced
    os._exit(main(arguments))


def run(arguments, writes=None, delay=0.0):
    """Kill the run `delay` after it begins its n-th write. Returns False if it ended first."""
    heard, signals = os.pipe()
    if not (pid := os.fork()):
        child(arguments, signals)
    os.close(signals)
    if writes and all(os.read(heard, 1) for _ in range(writes)):
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os.close(heard)
    assert status in (3, -signal.SIGKILL), status
    return status != 3


if __name__ == "__main__":
    assert driver.run_job
    root, arguments, chance = Path(sys.argv[1]), sys.argv[2:], random.Random(0)

    def command_for(name):
        if (root / "start").exists():
            shutil.copytree(root / "start", root / name)
        return [*arguments, "-o", str(root / name)]

    run(command_for("unbroken"))
    kills = folders = 0
    while kills < KILLS:
        command, folders = command_for(f"killed-{folders}"), folders + 1
        while kills < KILLS and run(command, chance.randint(1, 7), chance.expovariate(200)):
            kills += 1
        run(command)
    print(json.dumps({"kills": kills}))
