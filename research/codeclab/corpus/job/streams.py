"""A source that can be read only once, such as a generator.

Its plan is not known until it ends. So each shard's rows are encoded as they come, and kept as
saved work. At the end the saved work is written out in the columns that the whole stream has.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping

from codeclab.corpus.format import layout, shards
from codeclab.corpus.format.plan import Plan, shard_rows_for
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import batches
from codeclab.corpus.inputs.settings import Summary
from codeclab.corpus.job import destination, executors, planning
from codeclab.corpus.job.driver import Job
from codeclab.corpus.job.writer import ShardWriter
from codeclab.corpus.update import commit
from codeclab.corpus.update.shard_task import PendingShard
from codeclab.sources.base import SourceOptions
from codeclab.sources.memory import MemorySource


class Stream:
    """Its `listing` begins with the first shard's rows, which are checked as a source's are."""

    def __init__(
        self, rows: Iterable[Mapping[str, object]], options: SourceOptions, shard_rows: int | None
    ) -> None:
        self.shard_rows = shard_rows or shard_rows_for(0)
        self._windows = batches(rows, self.shard_rows)
        self._options = options
        self.listing = Listing(MemorySource(next(self._windows, []), options))

    def advance(self) -> bool:
        """List the next shard's rows. False at the end."""
        if window := next(self._windows, None):
            source = MemorySource(window, self._options, len(self.listing))
            self.listing.add(source, source.scan())
        return window is not None


def tokenize_stream(job: Job, stream: Stream) -> Summary:
    folder, listing, stored = job.folder, stream.listing, job.stored_plan()
    job.settings = settings = dataclasses.replace(job.settings, shard_rows=stream.shard_rows)
    plan = planning.make_plan(listing, job.codec, settings, stored)
    held: commit.WithRecords = []
    if stored:
        planning.check_same_codes(stored, plan, folder, settings)
        held = commit.replaced_shards(stored, set(range(stored.num_shards)), folder, listing)
    job.start_readers(None)
    matcher = job.matcher(held, [])
    is_fixed = (
        stored and not settings.update and not any(shard.footer.failures for shard, _ in held)
    )
    saved = {
        file.number: file
        for file in shards.saved_work(plan, folder, layout.present(folder, layout.UNFINISHED))
    }

    def work() -> Iterator[executors.Work]:
        nonlocal plan
        for number in itertools.count():
            if stored and is_fixed and plan.digests[-1:] != stored.digests[number : number + 1]:
                raise planning.source_has_changed(
                    folder, f"from row {number * plan.shard_rows:,} on"
                )
            if number % job.part.hosts == job.part.rank:
                request = planning.request_for(plan, settings, listing)
                shard = PendingShard(plan, number, listing.source, request, folder)
                shard.earlier, shard.may_have_moved = (
                    [saved[number]] if number in saved else [],
                    True,
                )
                rows = list(listing.source.scan())
                if matcher.has_codes_for(shard):
                    matcher.match(shard, rows)
                yield shard, rows
            if not stream.advance():
                return
            plan = planning.make_plan(listing, job.codec, settings, stored, earlier=plan)

    job.show_first_rows(listing)
    job.write(work(), None, [], ShardWriter.save_unfinished)
    matcher.warn_of_unreadable()
    if stored:
        planning.check_same_source(stored, plan, listing, folder, settings)
    return _write_out(job, stored or destination.publish(plan, folder, job.part), plan, listing)


def _write_out(job: Job, stored: Plan, plan: Plan, listing: Listing) -> Summary:
    pending = job.pending_shards(stored, plan, listing)
    saved = {s: shards.Shard(job.folder, s.number, layout.UNFINISHED) for s in pending}
    records = {shard: file.records() for shard, file in saved.items()}
    outdated = [
        shard
        for shard in pending
        if not shard.finished or shard.finished.records().tobytes() != records[shard].tobytes()
    ]
    replaced = job.replaced_shards(stored, plan, listing)
    removed = job.check_losses(
        pending, outdated, replaced, [records[shard] for shard in outdated], listing
    )
    job.prepare_folders(stored, plan, pending)
    written, up_to_date, is_outdated = [], [], set(outdated)
    for shard, file in saved.items():
        if shard.finished and shard not in is_outdated:
            up_to_date.append(shard.finished.footer)
        else:
            data, footer = shards.serialize(
                plan, shard.number, file.rows(), records[shard], file.footer.failures
            )
            shards.store(shard.home, data, footer, file.stamps_file.read(), shard.finished)
            written.append(footer)
        shards.remove_unfinished(job.folder, shard.number)
    return job.conclude(stored, plan, listing, replaced, up_to_date, written, removed)
