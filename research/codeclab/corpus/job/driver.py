"""One host's part of a corpus: join the source to the codes at hand, write shards, and swap."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from codeclab.corpus.format import latents, layout, shards
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import RECORD, Failure, Footer
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import Readers
from codeclab.corpus.inputs.settings import Settings, Summary
from codeclab.corpus.job import destination, executors, planning
from codeclab.corpus.job.progress import Progress
from codeclab.corpus.job.writer import ShardWriter
from codeclab.corpus.update import commit, removed_rows
from codeclab.corpus.update.existing import ExistingCodes
from codeclab.corpus.update.matching import Matcher
from codeclab.corpus.update.shard_task import PendingShard
from codeclab.display import bars
from codeclab.errors import warn
from codeclab.hosts import usable_cores
from codeclab.storage.locations import Location
from codeclab.tokenizer.codec import Codec

_LOOKING_THREADS = 32  # on a remote store, each look at a file is a request
_SHARDS_A_LANE = 4  # with fewer, the devices share each shard, so that none is left idle
_READERS_A_LANE = 16
_OBJECTS_A_COLLECTION = 10_000  # at Python's 700, collecting is a third of the time under the lock
_ROWS_FOR_PROCESSES = 1000  # fewer are read sooner than processes start


class Job(contextlib.ExitStack):
    """Holds the lock, the readers and the counts of one run."""

    def __init__(
        self,
        codec: Codec,
        folder: Location,
        settings: Settings,
        on_failure: Callable[[Failure], None],
    ) -> None:
        super().__init__()
        self.codec = codec
        self.folder = folder
        self.settings = settings
        self.part = settings.part
        self._on_failure = on_failure
        self._encoded = 0
        self._new_stamps: dict[Location, bytes] = {}  # of shards that are otherwise up to date
        self._is_locked = self.enter_context(destination.locked(folder, self.part))
        self._pool = self.enter_context(ThreadPoolExecutor(_LOOKING_THREADS))

    def stored_plan(self) -> Plan | None:
        stored = destination.stored_plan(self.folder, with_latents=bool(self.settings.latents))
        return commit.finish_moving(stored, self.folder) if stored and stored.moving else stored

    def start_readers(self, plan: Plan | None) -> None:
        """`plan` is None for a stream, whose size is unknown."""
        self._lanes = self.codec.lanes()
        is_fast = self.codec.on_accelerator or len(self._lanes) > 1
        most = _READERS_A_LANE * max(len(self._lanes), 2)
        if plan and plan.num_shards < _SHARDS_A_LANE * len(self._lanes):
            self._lanes = [self.codec]
        is_long = plan is None or plan.rows >= _ROWS_FOR_PROCESSES * self.part.hosts
        workers = self.settings.workers or min(usable_cores(), most)
        self._readers = self.enter_context(Readers(workers, processes=is_fast and is_long))
        # A transform may leave audio in cycles, which must not wait longer for the collector.
        if len(self._lanes) > 1 and self.settings.preparation.transform is None:
            self._collect_garbage_seldom()

    def _collect_garbage_seldom(self) -> None:
        """The collector stops every device's thread, and the rows under way leave it nothing."""
        threshold, *older = before = gc.get_threshold()
        if threshold:  # 0 is off
            gc.set_threshold(max(threshold, _OBJECTS_A_COLLECTION), *older)
            self.callback(gc.set_threshold, *before)

    def matcher(self, replaced: commit.WithRecords, others: Iterable[shards.Shard]) -> Matcher:
        files = [(shard, shard.records()) for shard in others]
        for shard, records in files:
            if not shard.footer.codes:  # of an older format: the corpus's own rows have the keys
                records["listed"], records["key"] = 0, records["audio"]
        moved = ExistingCodes([*replaced, *files])
        return Matcher(self.folder, moved, self.settings, self._readers, self._pool)

    def run(self, listing: Listing) -> Summary:
        """Bring the shards of one part in line with the source."""
        stored = self.stored_plan()
        plan = planning.make_plan(listing, self.codec, self.settings, stored)
        if stored:
            planning.check_same_codes(stored, plan, self.folder, self.settings)
            planning.check_same_source(stored, plan, listing, self.folder, self.settings)
        stored = stored or destination.publish(plan, self.folder, self.part)
        self.start_readers(plan)
        pending = self.pending_shards(stored, plan, listing)
        replaced = self.replaced_shards(stored, plan, listing)
        others = shards.saved_work(stored, self.folder, _replaced_numbers(stored, plan))
        others += [] if stored.has_same_rows(plan) else commit.given_up(plan, self.folder)
        matcher = self.matcher(replaced, others)
        outdated = self._match(matcher, pending, listing)
        matcher.warn_of_unreadable()

        records = [shard.records() for shard in outdated if replaced or shard.finished]
        records.append(np.array([(0, 0, 0, audio, 0, 0) for audio in matcher.trusted], RECORD))
        removed = self.check_losses(pending, outdated, replaced, records, listing)
        self.prepare_folders(stored, plan, pending)
        up_to_date = [s.finished.footer for s in set(pending).difference(outdated) if s.finished]
        rows = sum(len(shard.to_encode()) + len(shard.failures) for shard in outdated)
        work = zip(outdated, listing.rows([shard.numbers for shard in outdated]), strict=True)
        if any(shard.to_encode() for shard in outdated):
            self.show_first_rows(listing)
        written = self.write(work, rows, up_to_date, ShardWriter.store)
        return self.conclude(stored, plan, listing, replaced, up_to_date, written, removed)

    def pending_shards(self, stored: Plan, plan: Plan, listing: Listing) -> list[PendingShard]:
        """This part's, each with the files that are there for it."""
        request = planning.request_for(plan, self.settings, listing)
        numbers = range(self.part.rank, plan.num_shards, self.part.hosts)
        if not numbers:
            warn(f"part {self.part}: has none of the {plan.num_shards} shards; lower --shard-rows")
        pending = {n: PendingShard(plan, n, listing.source, request, self.folder) for n in numbers}
        staged = {number for number in numbers if not plan.has_same_shard(stored, number)}
        for home, here in (
            (self.folder, pending.keys() - staged),
            (plan.staging(self.folder), staged),
        ):
            for number in here:
                pending[number].home, pending[number].may_have_moved = home, number in staged
            finished = shards.open_shards(plan, home, here) if here else {}
            for file in [*finished.values(), *shards.saved_work(plan, home, here)]:
                pending[file.number].finished = finished.get(file.number)
                pending[file.number].earlier.append(file)
        return list(pending.values())

    def replaced_shards(self, stored: Plan, plan: Plan, listing: Listing) -> commit.WithRecords:
        return commit.replaced_shards(stored, _replaced_numbers(stored, plan), self.folder, listing)

    def _match(
        self, matcher: Matcher, pending: list[PendingShard], listing: Listing
    ) -> list[PendingShard]:
        """Returns the shards that have to be written."""
        known = [shard for shard in pending if matcher.has_codes_for(shard)]
        total, up_to_date = sum(len(shard.numbers) for shard in known), set()
        with bars.Bar(self.settings.progress, desc="checking", total=total, unit=" rows") as bar:
            for shard, rows in zip(known, listing.rows([s.numbers for s in known]), strict=True):
                matcher.match(shard, rows)
                if shard.finished and shard.is_up_to_date():
                    file, stamps = shard.finished.stamps_file, shard.stamps()
                    if not file.is_file() or file.read() != stamps:
                        self._new_stamps[file] = stamps
                    shard.release()
                    up_to_date.add(shard)
                bar.update(len(rows))
        return [shard for shard in pending if shard not in up_to_date]

    def check_losses(
        self,
        pending: Sequence[PendingShard],
        outdated: Sequence[PendingShard],
        replaced: commit.WithRecords,
        records: Sequence[np.ndarray],
        listing: Listing,
    ) -> int:
        """How many rows go. One of several hosts counts only the shards it replaces in place."""
        old = [
            (s.finished, s.finished.records())
            for s in outdated
            if s.finished and s.home == self.folder
        ]
        old += replaced if self.part.hosts == 1 else []
        staged = (s for s in set(pending).difference(outdated) if s.home != self.folder)
        done = [shard.finished.records() for shard in staged if shard.finished]
        return self._count_removed(old, [*records, *done], listing)

    def _count_removed(
        self, old: commit.WithRecords, records: Sequence[np.ndarray], listing: Listing
    ) -> int:
        new = np.concatenate([np.zeros(0, RECORD), *records])
        prune = self.settings.prune
        return removed_rows.count_removed(
            old, new, listing.source, self.folder, self._pool, prune=prune
        )

    def prepare_folders(self, stored: Plan, plan: Plan, pending: Sequence[PendingShard]) -> None:
        """Around the finished shards, clear what a kill left and make again what was deleted."""
        homes = list(dict.fromkeys(shard.home for shard in pending))
        if self._is_locked:
            destination.remove_scraps(self.folder, homes, self.part)
        for file, stamps in self._new_stamps.items():
            file.write(stamps)
        for home in homes:
            if home != self.folder:
                destination.publish(plan, home, self.part)
            listed, saved = (
                layout.present(home, kind) for kind in (layout.FAILURES, layout.UNFINISHED)
            )
            for shard in pending:
                if shard.home != home:
                    continue
                failures = shard.finished.footer.failures if shard.finished else []
                if bool(failures) != (shard.number in listed):
                    shards.list_failures(home, shard.number, failures)
                if shard.number in saved and shard.is_released:
                    shards.remove_unfinished(home, shard.number)

    def show_first_rows(self, listing: Listing) -> None:
        if self.settings.progress:
            print(*listing.first_rows(), sep="\n", file=sys.stderr)

    def write(
        self,
        work: Iterator[executors.Work],
        rows: int | None,
        earlier: Sequence[Footer],
        finish: Callable[[ShardWriter], Footer],
    ) -> list[Footer]:
        rate = self.codec.provenance.sample_rate
        with Progress(self.settings.progress, rows, earlier, rate, self._on_failure) as progress:
            written = executors.write_shards(self._lanes, work, self._readers, progress, finish)
        self._encoded += progress.encoded
        return written

    def conclude(
        self,
        stored: Plan,
        plan: Plan,
        listing: Listing,
        replaced: commit.WithRecords,
        up_to_date: Sequence[Footer],
        written: Sequence[Footer],
        removed: int,
    ) -> Summary:
        """The host that finishes last swaps the staged shards in, and writes the manifest."""
        folder, staging = self.folder, plan.staging(self.folder)
        staged = {n for n in range(plan.num_shards) if not plan.has_same_shard(stored, n)}
        missing = staged - layout.present(staging) if staged else set()
        missing |= set(range(plan.num_shards)) - staged - layout.present(folder)
        if not stored.has_same_rows(plan) and not missing & staged:
            if self.part.hosts > 1:
                records = [s.records() for s in shards.open_shards(plan, staging, staged).values()]
                removed += self._count_removed(replaced, records, listing)
            stored = commit.commit(plan, folder)
        if not missing:
            self._finish_corpus(stored, plan)
        footers = [*up_to_date, *written]
        return Summary(
            folder=str(folder),
            part=self.part,
            rows=sum(footer.num_rows for footer in footers),
            hours=sum(footer.samples for footer in footers) / plan.provenance.sample_rate / 3600,
            failures=sum(len(footer.failures) for footer in footers),
            dropped=sum(footer.dropped for footer in footers),
            shards=len(footers),
            written=len(written),
            encoded=self._encoded,
            removed=removed,
            missing=len(missing),
        )

    def _finish_corpus(self, stored: Plan, plan: Plan) -> None:
        folder, is_alone = self.folder, self.part.hosts == 1
        layout.describe_to_datasets(folder)
        if is_alone and stored.origins != plan.origins:  # the source has moved
            plan.save(folder)
        if is_alone and self.settings.update:
            (folder / layout.UPDATES).remove_folder()
        if plan.latents:
            if plan.latents == "quantized":
                latents.restore(plan, folder, self.codec.dequantize)
            latents.write_manifest(plan, folder)
            # Another host may have files that no shard names yet.
            if is_alone and not (folder / layout.UPDATES).names():
                latents.remove_unused(plan, folder)


def _replaced_numbers(stored: Plan, plan: Plan) -> set[int]:
    return {n for n in range(stored.num_shards) if not stored.has_same_shard(plan, n)}
