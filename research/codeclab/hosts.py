"""This host's cores, and its share of work that several hosts do without talking."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from codeclab.errors import CodeclabError

_ASK_JAX = """
import json, sys, jax
jax.distributed.initialize(**json.loads(sys.argv[1]))
print(f"part {jax.process_index()}/{jax.process_count()}", flush=True)
jax.distributed.shutdown()
"""


def usable_cores() -> int:
    """The cores that this process may use, which a scheduler can make fewer than the host's."""
    has_affinity = hasattr(os, "sched_getaffinity")  # not on macOS
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    share = os.environ.get("PJRT_NPROC", "")  # XLA's own limit, which a Ray worker sets
    return min(cores, int(share)) if share.isdecimal() and int(share) else cores


class Part(NamedTuple):
    """Shards `rank`, `rank + hosts`, and so on."""

    rank: int
    hosts: int

    def __str__(self) -> str:
        return f"{self.rank}/{self.hosts}"


def find_part(given: str | tuple[int, int] | None) -> Part:
    """`(i, n)` or "I/N" counted from 0, "slurm", or "jax". None is the whole corpus."""
    if given is None:
        return Part(0, 1)
    text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    if text == "slurm":
        return from_slurm(os.environ)
    if text == "jax":
        return from_jax()
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise CodeclabError(f"part {text}: give I/N with I from 0 to N - 1, or slurm, or jax")
    return Part(int(match[1]), int(match[2]))


def from_slurm(variables: Mapping[str, str]) -> Part:
    """The task of an `srun`, within the task of a job array if there is one."""

    def number(name: str, default: int) -> int:
        return int(variables.get(f"SLURM_{name}", default))

    if "SLURM_PROCID" not in variables and "SLURM_ARRAY_TASK_ID" not in variables:
        raise CodeclabError("part slurm: this is not a Slurm task; start it with srun, or give I/N")
    tasks = number("STEP_NUM_TASKS", 1)  # set by srun only: a batch script is a single process
    first, step = number("ARRAY_TASK_MIN", 0), number("ARRAY_TASK_STEP", 1)
    jobs = number("ARRAY_TASK_COUNT", 1)
    if first + (jobs - 1) * step != number("ARRAY_TASK_MAX", 0):
        raise CodeclabError("part slurm: the job array has gaps; use a plain range, or give I/N")
    job = (number("ARRAY_TASK_ID", 0) - first) // step
    return Part(job * tasks + number("PROCID", 0), jobs * tasks)


def from_jax(**options: Any) -> Part:
    """Ask `jax.distributed`, which finds a TPU pod or a scheduler. `options` go to `initialize`.

    A child process asks and ends: a host in a distributed session is aborted when another dies.
    """
    asked = subprocess.run(
        [sys.executable, "-c", _ASK_JAX, json.dumps(options)],
        capture_output=True,
        text=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
    if found := re.search(r"^part (\d+/\d+)$", asked.stdout, re.MULTILINE):
        return find_part(found[1])
    cause = asked.stderr.strip().rpartition("\n")[2]
    raise CodeclabError(f"part jax: no cluster was found ({cause:.200}); give --part I/N")
