"""From one plan to the next, when a source's rows have changed.

The shards that differ are written to the new plan's staging folder, while the corpus stays as it
was. When all are there, one write of `corpus.json` makes them the corpus, and they are moved into
place. Readers know of that folder, so at every moment they get either the old corpus or the new.
"""

import dataclasses

import numpy as np

from codeclab.corpus.format import layout, shards
from codeclab.corpus.format.layout import DATA, FAILURES, INDEX, STAMPS, UNFINISHED, UPDATES
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import Shard
from codeclab.corpus.inputs.listing import Listing
from codeclab.errors import unless_bad_input
from codeclab.storage.locations import Location

WithRecords = list[tuple[Shard, np.ndarray]]


def replaced_shards(
    stored: Plan, numbers: set[int], folder: Location, listing: Listing
) -> WithRecords:
    """Those shards of the corpus, with what an older format's records lack filled in."""
    found, position = [], 0
    for shard in shards.open_shards(stored, folder, numbers).values():
        records = shard.records()
        if stored.format_version < 3:  # then every shard is replaced
            records["key"] = np.arange(position, position := position + len(records))
        if not shard.footer.content_id and stored.rows_of(shard.number).stop <= len(listing):
            rows = stored.rows_of(shard.number)
            listed = listing.hashes(rows)[records["row"].astype(np.int64) - rows.start]
            if shards.digest(listed.tobytes()) == shard.footer.good_digest:
                records["listed"] = listed
        found.append((shard, records))
    return found


def given_up(plan: Plan, folder: Location) -> list[Shard]:
    """The files of other updates that were begun and not finished. They still have good codes."""
    found: list[Shard] = []
    for home in (folder / UPDATES / name for name in (folder / UPDATES).names()):
        with unless_bad_input():
            if home != plan.staging(folder) and not (other := Plan.load(home)).code_differences(
                plan
            ):
                numbers = range(other.num_shards)
                found += shards.open_shards(other, home, numbers).values()
                found += shards.saved_work(other, home, numbers)
    return found


def commit(plan: Plan, folder: Location) -> Plan:
    """Make `plan`, whose differing shards are all staged, the corpus's."""
    moving = dataclasses.replace(plan, moving=True)
    moving.save(folder)
    return finish_moving(moving, folder)


def finish_moving(plan: Plan, folder: Location) -> Plan:
    """Any number of hosts may do this at once, and again after a kill."""
    staging = plan.staging(folder)
    ours = {kind: layout.files_of(folder, kind) for kind in layout.KINDS}
    theirs = {kind: layout.files_of(staging, kind) for kind in (DATA, FAILURES, STAMPS)}
    beyond = {number for files in ours.values() for number in files if number >= plan.num_shards}
    replaced = theirs[DATA].keys() | beyond
    for number in sorted(replaced.union(*theirs.values())):
        # The shard moves before its stamps, so that it never lies beside another's alone.
        for kind in (STAMPS, INDEX, FAILURES, UNFINISHED, *([DATA] if number in beyond else [])):
            for name in ours[kind].get(number, ()) if number in replaced else ():
                (folder / kind / name).remove()
        for kind, files in theirs.items():
            for name in files.get(number, ()):
                (staging / kind / name).move(folder / kind / name)
    settled = dataclasses.replace(plan, moving=False)
    settled.save(folder)
    (folder / UPDATES).remove_folder()
    return settled
