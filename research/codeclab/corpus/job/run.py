"""What the steps of one run share."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from concurrent import futures

from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs import decode_row
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.job import planning
from codeclab.corpus.job.executors import Executor
from codeclab.corpus.job.planning import CodecFacts
from codeclab.corpus.update.shard_task import Matches, ShardTask, SourceRows, Target
from codeclab.sources.rows import Row
from codeclab.storage.locations import Location
from codeclab.tokenizer.codec import Codec


@dataclasses.dataclass(frozen=True)
class Run:
    listing: Listing
    folder: Location
    settings: Settings
    codec: CodecFacts
    executor: Executor[Codec]
    pool: futures.Executor  # threads that look at files; on a store, each look is a request
    has_locks: bool
    on_failure: Callable[[Failure], None]

    def plan(self, stored: Plan | None) -> Plan:
        return planning.make_plan(self.listing, self.codec, self.settings, stored)

    def source_rows(self, plan: Plan, numbers: range, rows: Sequence[Row]) -> SourceRows:
        source, request = (
            self.listing.source,
            planning.request_for(plan, self.settings, self.listing),
        )
        return SourceRows(numbers, rows, source.where, source.reader, request)

    def task(
        self, plan: Plan, target: Target, rows: SourceRows | None, matches: Matches | None
    ) -> ShardTask:
        request = planning.request_for(plan, self.settings, self.listing)
        return ShardTask(
            dataclasses.replace(plan, digests=[]),
            plan.digests[target.number],
            self.folder,
            target,
            rows,
            matches,
            is_prepared=decode_row.is_prepared(self.listing.source.reader, request),
            rules=self.settings.preparation.rules(self.listing.source.options),
            transform_version=self.settings.preparation.transform_version,
        )

    def say(self, *lines: str) -> None:
        if self.settings.progress:
            print(*lines, sep="\n", file=sys.stderr)
