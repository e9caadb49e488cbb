"""The folder that a run writes to: whether it may, and one run at a time for each shard."""

import contextlib
import itertools
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from codeclab.corpus.format import layout
from codeclab.corpus.format.layout import PLAN_FILE, UPDATES
from codeclab.corpus.format.plan import Plan
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.hosts import Part
from codeclab.storage.files import check_writable
from codeclab.storage.locations import Location
from codeclab.storage.locks import BusyError, file_lock

_LOCK_SECONDS = 0.5  # another run may hold a lock for a moment, to see whether it is free
_TURN_SECONDS = 2.0  # that a host waits for each doubling of its rank, before it writes a plan
_POLL_SECONDS = 0.5
_FINISHING_SECONDS = 600.0  # that a part waits for another to finish the corpus


def _own_names(with_latents: bool) -> list[str]:
    """What a run may write or delete in its folder."""
    latents = [layout.LATENTS, layout.MANIFEST_FILE] if with_latents else []
    return [*layout.KINDS, UPDATES, *latents]


def check_apart(source: Location, folder: Location, *, with_latents: bool) -> None:
    """Refuse a source that the run could write over."""

    def real(place: Location) -> Path:
        return Path(os.path.realpath(place.path) if place.local else f"{place.store}/{place.path}")

    for name in (PLAN_FILE, *_own_names(with_latents)):
        if real(source).is_relative_to(real(folder / name)):
            raise CodeclabError(
                f"{source}: is the input, and a corpus in {folder} writes its own {name}; "
                "choose another output"
            )


def stored_plan(folder: Location, *, with_latents: bool) -> Plan | None:
    """The plan of the corpus in `folder`, or None if a new one may be started there."""
    if folder.local:
        check_writable(Path(folder.path))
    elif folder.is_file():
        raise CodeclabError(f"{folder}: is a file; give -o a folder")
    # Listed first: another host may be starting too, and it writes its plan before all else.
    found = set(folder.names()).intersection(_own_names(with_latents))
    found.discard(layout.UNFINISHED)  # a stream has saved work before it has a plan
    taken = [name for name in sorted(found) if (folder / name).is_file() or (folder / name).names()]
    if PLAN_FILE in folder.names():
        return Plan.load(folder)
    if taken:
        raise CodeclabError(
            f"{folder}: has a {taken[0]} that belongs to no corpus, and could be overwritten; "
            "choose another output"
        )
    return None


def publish(plan: Plan, folder: Location, part: Part) -> Plan:
    """Write a plan that every host has worked out, unless another host does so first.

    An object store takes about one write a second to a name, so there the hosts wait their turn.
    """
    turn = time.monotonic() + (0 if folder.local else _TURN_SECONDS * math.log2(1 + part.rank))
    while True:
        found = Plan.load(folder) if PLAN_FILE in folder.names() else None
        if found and (not found.has_same_rows(plan) or found.reading_differences(plan)):
            raise CodeclabError(
                f"{folder}: another run has begun a different corpus there; give every host the "
                "same source and options"
                + (", or run the update without --part" if folder.parent.name == UPDATES else "")
            )
        if found:
            return found
        if time.monotonic() >= turn:
            plan.save(folder)
            return plan
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def locked(folder: Location, part: Part, command: str = "tokenize") -> Iterator[bool]:
    """Refuses to start while another run has shards of `part`. The system frees a killed run's.

    Gives False where there are no locks: on a remote store, and on some network file systems.
    """

    def lock(held: Part) -> contextlib.AbstractContextManager[bool]:
        what = "it" if held.hosts == 1 else f"its part {held}"
        busy = f"{folder}: another `codeclab {command}` is writing {what}; wait for that one to end"
        return file_lock(
            Path(folder.path, f".part-{held.rank}-of-{held.hosts}.lock"), busy, _LOCK_SECONDS
        )

    if not folder.local:
        yield False
        return
    with lock(part) as is_locked:
        for name in folder.names():
            if match := re.fullmatch(r"\.part-(\d+)-of-(\d+)\.lock", name):
                other = Part(int(match[1]), int(match[2]))
                if (
                    other != part
                    and (other.rank - part.rank) % math.gcd(other.hosts, part.hosts) == 0
                ):
                    with lock(other):  # they can have a shard in common
                        pass
        yield is_locked


@contextlib.contextmanager
def finishing(folder: Location, part: Part, *, has_locks: bool) -> Iterator[None]:
    """Lets one part at a time commit an update and write what belongs to the whole corpus.

    Without locks, the part that creates a file goes first. If it is killed, its file stays until
    that part is run again, or the command is run with another number of parts.
    """
    busy = (
        f"{folder}: another part is finishing it, or was killed while it did; when all have ended, "
        "run the command once more without --part"
    )
    if part.hosts == 1:  # which has every shard, so no other run may be writing
        yield
        for name in filter(re.compile(r"\.finishing-of-\d+").fullmatch, folder.names()):
            (folder / name).remove()
    elif has_locks:
        with file_lock(Path(folder.path, ".finishing.lock"), busy, _FINISHING_SECONDS):
            yield
    else:
        claim, ours = folder / f".finishing-of-{part.hosts}", str(part).encode()
        deadline = time.monotonic() + _FINISHING_SECONDS
        while not (claim.write_new(ours) or _holds(claim, ours)):
            if time.monotonic() > deadline:
                raise BusyError(busy)
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            claim.remove()


def _holds(file: Location, data: bytes) -> bool:
    with unless_bad_input():  # it may have gone just now
        return file.read() == data
    return False


def remove_partial_files(folder: Location, homes: Sequence[Location], part: Part) -> None:
    """The temporary files of a killed run. Under the lock, no live run has this part's."""
    for home, kind in itertools.product(homes, layout.KINDS):
        for name in (home / kind).names():
            partial = re.fullmatch(r"\.part-(\d+)\..*\.partial", name)
            if partial and int(partial[1]) % part.hosts == part.rank:
                (home / kind / name).remove()
    for name in folder.names() if part.hosts == 1 else ():
        if re.fullmatch(r"\.(corpus\.json|manifest\.json|\.huggingface\.yaml)\.\w+\.partial", name):
            (folder / name).remove()
