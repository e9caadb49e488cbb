"""One run of `segment`: list the recordings, have an executor segment each, and finish."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence

from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.job import destination
from codeclab.corpus.job.executors import Executor, Workload
from codeclab.corpus.job.progress import Progress
from codeclab.display import bars
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.hosts import Part
from codeclab.segmenting import folder as files
from codeclab.segmenting import inputs, worker
from codeclab.segmenting.corrections import Corrections
from codeclab.segmenting.finish import Listed, finish
from codeclab.segmenting.models import Models
from codeclab.segmenting.page import Page
from codeclab.segmenting.records import Recipe, same_recipe
from codeclab.segmenting.summary import Summary
from codeclab.sources.rows import Row
from codeclab.storage.locations import Location

_ROWS_AT_A_TIME = 256


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a run is to do. Making it refuses all that can be refused without a model."""

    listing: Listing
    listed: list[Listed]
    folder: Location
    rttm: inputs.RttmFiles | None
    dropped: Sequence[str]  # the recordings whose corrections are given up

    @classmethod
    def of(
        cls, listing: Listing, folder: Location, rttm: Location | None, dropped: Sequence[str]
    ) -> "Plan":
        source, listed, paths, has_a_file = listing.source, [], set(), False
        first_with_id: dict[str, str] = {}
        for number, row in enumerate(_rows(listing)):
            each = Listed(inputs.id_of(source, row), number, row.file, row.line, source.where(row))
            if row.audio and isinstance(row.audio.name, str) and row.audio.name not in each.where:
                each = each._replace(where=f"{each.where} ({row.audio.name})")
            if each.id in first_with_id:
                each = each._replace(
                    fault=f"would give its clips the ids of {first_with_id[each.id]}; remove or "
                    "rename one of them, or give each an id"
                )
            first_with_id.setdefault(each.id, each.where)
            listed.append(each)
            paths.add(str(row.audio and row.audio.name))
            has_a_file |= inputs.is_a_file(row)
        if not has_a_file:
            raise CodeclabError(
                f"{source.name}: its audio is in shards, in memory or in a corpus, where a clip's "
                "row cannot point to it; give the recordings as files"
            )
        known = first_with_id.keys() | Corrections(folder).recordings()
        if unknown := [name for name in dropped if name not in known]:
            raise CodeclabError(
                f"drop_corrections: no recording is called {unknown[0]!r}; give the start of its "
                f"clips' ids, such as {listed[0].id!r}"
            )
        turns = inputs.RttmFiles(rttm, source.options.encoding, paths) if rttm else None
        return cls(listing, listed, folder, turns, dropped)

    def own(self, part: Part) -> list[Listed]:
        return self.listed[part.rank :: part.hosts]

    def tasks(self, part: Part) -> Iterator[worker.Task]:
        rows = itertools.islice(_rows(self.listing), part.rank, None, part.hosts)
        for each, row in zip(self.own(part), rows, strict=True):
            if each.fault:
                continue
            turns = None
            with unless_bad_input() as caught:
                turns = self.rttm.turns_of(each.id, row) if self.rttm and not row.fault else None
            fault = str(caught.error) if caught.error else None
            source = self.listing.source
            file_id = inputs.file_id_of(source, row)
            recording = inputs.Recording(each.id, file_id, row, source.reader, turns, fault)
            yield worker.Task(each, recording, self.folder, self.listing.started)


def _rows(listing: Listing) -> Iterator[Row]:
    starts = range(0, len(listing), _ROWS_AT_A_TIME)
    spans = [range(at, min(at + _ROWS_AT_A_TIME, len(listing))) for at in starts]
    return itertools.chain.from_iterable(listing.rows(spans))


def run_job(
    plan: Plan,
    part: Part,
    executor: Executor[Models],
    show_progress: bool,
    on_failure: Callable[[Failure], None],
) -> Summary:
    """Segment one part's recordings. The part that ends last writes the clips."""
    folder, own = plan.folder, plan.own(part)
    with bars.Status(show_progress, "loading the models"):
        recipe = executor.call(functools.partial(Models.recipe, transcribes=False))
    files.begin(folder)
    with destination.locked(folder, part, "segment") as has_locks:
        if show_progress:
            print(*plan.listing.first_rows(), sep="\n", file=sys.stderr)
        failures = [each.failure(each.fault) for each in own if each.fault]
        for failure in failures:
            on_failure(failure)
        done: list[worker.Done] = []
        with Progress(show_progress, len(own) - len(failures), on_failure) as progress:
            # No count of tasks, so that each recording has one device, however many there are.
            executor.map(worker.run_task, plan.tasks(part), done.append, Workload(rows=0), progress)
        failures += [each.listed.failure(each.failure) for each in done if each.failure]
        summary = Summary(folder.shown, len(plan.listed), sum(each.is_new for each in done))

        with destination.finishing(folder, part, has_locks=has_locks):
            if missing := _missing(plan, part, recipe):
                return dataclasses.replace(summary, missing=missing, failures=failures)
            if part.hosts == 1:
                files.remove_partial_files(folder)
            page = Page(folder, plan.listing.source.options)
            return finish(folder, plan.listed, summary, plan.dropped, page, on_failure)


def _missing(plan: Plan, part: Part, recipe: Recipe) -> int:
    """How many recordings of other parts have no record yet, or one made with other options."""
    stored = set((plan.folder / files.RECORDS).names())
    others = [
        each for each in plan.listed if each.number % part.hosts != part.rank and not each.fault
    ]
    if absent := sum(files.record_name(each.id) not in stored for each in others):
        return absent

    def is_outdated(each: Listed) -> bool:
        record = files.load_record(plan.folder, each.id)
        if record is None or record.fault or record.result is None:
            return record is None
        common = {name: value for name, value in record.result.recipe.items() if name != "asr"}
        return not same_recipe(common, recipe)

    return sum(map(is_outdated, others))
