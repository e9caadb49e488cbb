"""Contestants in processes of their own, so that they can take turns within one run."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Reply(NamedTuple):
    value: Any
    seconds: float
    peak_bytes: int  # of the process, since it started


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:  # ru_maxrss would include the parent's peak
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def step_times(step: Callable[[int], object], count: int) -> list[float]:
    """The seconds that each of `step(0)` to `step(count - 1)` takes."""
    times = []
    for index in range(count):
        start = time.perf_counter()
        step(index)
        times.append(time.perf_counter() - start)
    return times


def serve(make: Callable[[], object]) -> None:
    """Time each method call that arrives on the standard input."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print banners
    target = make()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        start = time.perf_counter()
        value = getattr(target, method)(**arguments)
        reply = Reply(value, time.perf_counter() - start, _peak_bytes())
        print(json.dumps(reply), file=replies, flush=True)


class Worker:
    """The other end of `serve`."""

    def __init__(self, *command: object, env: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | dict(env or {}),
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def call(self, method: str, **arguments: object) -> Reply:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps([method, arguments], default=str), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"a worker stopped in {method}; its output is above")
        return Reply(*json.loads(line))
