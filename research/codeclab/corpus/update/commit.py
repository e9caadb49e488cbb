"""From one plan to the next, when a source's rows have changed.

The shards that differ are written to the new plan's staging folder, while the corpus stays as it
was. Then the commit takes these steps, and a kill after any of them loses nothing:

| step                                               | a reader then gets                        |
|----------------------------------------------------|-------------------------------------------|
| 1. write `corpus.json`, marked as moving           | the new corpus, partly from staging       |
| 2. for each shard: clear the old files, move in    | the same                                  |
| 3. write `corpus.json` without the mark            | the new corpus                            |
| 4. delete the staging folders                      | the same                                  |
"""

import dataclasses

from codeclab.corpus.format import layout, shards
from codeclab.corpus.format.layout import DATA, FAILURES, INDEX, STAMPS, UNFINISHED, UPDATES
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import Shard
from codeclab.errors import unless_bad_input
from codeclab.storage.locations import Location


def staged_numbers(stored: Plan, plan: Plan) -> set[int]:
    """The shards of `plan` that differ from the corpus's."""
    return {number for number in range(plan.num_shards) if not plan.has_same_shard(stored, number)}


def replaced_numbers(stored: Plan, plan: Plan) -> set[int]:
    """The shards of the corpus that the commit of `plan` replaces or deletes."""
    return staged_numbers(plan, stored)


def abandoned_files(plan: Plan, folder: Location, besides: Location | None) -> list[Shard]:
    """The files of updates that were begun and not finished. They still have good codes."""
    found: list[Shard] = []
    for home in (folder / UPDATES / name for name in (folder / UPDATES).names()):
        with unless_bad_input():
            if home != besides and not (other := Plan.load(home)).code_differences(plan):
                found += shards.open_shards(other, home, range(other.num_shards)).values()
                found += shards.saved_work(other, home)
    return found


def commit(plan: Plan, folder: Location) -> Plan:
    """Make `plan`, whose differing shards are all staged, the corpus's."""
    moving = dataclasses.replace(plan, moving=True)
    moving.save(folder)
    return finish_moving(moving, folder)


def finish_moving(plan: Plan, folder: Location) -> Plan:
    """Steps 2 to 4, which may be taken again after a kill."""
    staging = plan.staging(folder)
    old = {kind: layout.files_of(folder, kind) for kind in layout.KINDS}
    # The shard moves before its stamps, so that it never lies beside another's alone.
    new = {kind: layout.files_of(staging, kind) for kind in (DATA, FAILURES, STAMPS)}

    def remove_old(number: int, *kinds: str) -> None:
        for kind in kinds:
            for name in old[kind].get(number, ()):
                (folder / kind / name).remove()

    for number in sorted(set().union(*new.values())):
        if number in new[DATA]:  # if it has moved already, the files beside it are its own
            remove_old(number, STAMPS, INDEX, FAILURES, UNFINISHED)
        for kind, files in new.items():
            for name in files.get(number, ()):
                (staging / kind / name).move(folder / kind / name)
    for number in sorted(set().union(*old.values())):
        if number >= plan.num_shards:
            remove_old(number, STAMPS, INDEX, FAILURES, UNFINISHED, DATA)

    settled = dataclasses.replace(plan, moving=False)
    settled.save(folder)
    (folder / UPDATES).remove_folder()
    return settled
