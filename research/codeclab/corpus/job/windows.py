"""A stream's rows, encoded as they come.

A stream's plan is not known until it ends. So each window of its rows is a task whose result is
saved work. The job then goes on as for any source, and finds that every row has its codes.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from codeclab.corpus.format import shards
from codeclab.corpus.format.layout import UNFINISHED
from codeclab.corpus.format.own_columns import ROW
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import first_positions
from codeclab.corpus.format.shards import Shard
from codeclab.corpus.inputs.stream import RowStream
from codeclab.corpus.job import planning
from codeclab.corpus.job.executors import LocalExecutor, Workload
from codeclab.corpus.job.run import Run
from codeclab.corpus.job.shard_plans import (
    RECHECK_NOTICE,
    Encoded,
    changes_how_rows_are_made,
    replaced_files,
)
from codeclab.corpus.update.existing import ExistingCodes
from codeclab.corpus.update.matching import Hashed, Matcher, hash_rows
from codeclab.corpus.update.shard_task import (
    Action,
    Match,
    Matches,
    ShardResult,
    ShardTask,
    SourceRows,
    Target,
)


def window_tasks(run: Run, stream: RowStream, stored: Plan | None) -> Iterator[ShardTask]:
    """This part's windows. The stream is read on only when the next task is asked for."""
    folder, settings, plan = run.folder, run.settings, run.plan(stored)
    held, abandoned = [], []  # type: ignore[var-annotated]
    if stored:
        planning.check_same_codes(stored, plan, folder, settings)
        held, abandoned = replaced_files(run, stored, plan, None)
    remakes_rows = bool(stored and changes_how_rows_are_made(run, stored, plan))
    moved = ExistingCodes([*held, *abandoned])
    matcher = Matcher(plan, folder, moved, settings, run.pool, remakes_rows=remakes_rows)
    saved: dict[int, list[Shard]] = {}
    for file in shards.saved_work(plan, folder):
        saved.setdefault(file.number, []).append(file)
    # Rows that failed may have been mended or removed, which only the stream's end shows.
    may_change = settings.update or any(file.shard.footer.failures for file in held)
    how = settings.preparation
    if held and how.transform and not (how.transform_version or settings.update):
        run.say(RECHECK_NOTICE)

    while True:
        number, plan = stream.window.start // stream.shard_rows, run.plan(stored)
        if stored and not may_change and stream.window.stop % stream.shard_rows == 0:
            _refuse_if_changed(run, stored, plan, number)
        if number % settings.part.hosts == settings.part.rank:
            rows = run.source_rows(plan, stream.window, list(run.listing.source.scan()))
            target = Target(number, folder, None, saved.get(number, ()))
            task = run.task(plan, target, rows, _matches(run, matcher, rows, target))
            yield dataclasses.replace(task, is_window=True)
            del rows, task
        if not stream.advance():
            break
    matcher.warn_of_unreadable()


def _refuse_if_changed(run: Run, stored: Plan, plan: Plan, number: int) -> None:
    """At the end of a shard, so that a changed stream is not encoded to its end first."""
    if plan.digests[number : number + 1] != stored.digests[number : number + 1]:
        raise planning.source_has_changed(run.folder, f"from row {number * plan.shard_rows:,} on")


def _matches(run: Run, matcher: Matcher, rows: SourceRows, target: Target) -> Matches | None:
    if not matcher.has_codes_for(target, may_have_moved=True):
        return None
    source, hashed = run.listing.source, dict[int, Hashed]()
    look = matcher.look(source, rows, target, may_have_moved=True)
    # The run's executor is drawing this task, so the driver does the hashing itself.
    LocalExecutor(None, readers=run.settings.workers).map(
        hash_rows, iter([look.in_doubt]), lambda found: hashed.update(found[1]), Workload(1)
    )
    return matcher.decide(source, look, hashed)


def by_shard(run: Run, results: Sequence[ShardResult]) -> dict[int, Encoded]:
    """What the windows have saved, as rows that each shard keeps."""
    windows: dict[int, list[ShardResult]] = {}
    for result in sorted(results, key=lambda result: result.first_row):
        assert result.footer.number is not None
        windows.setdefault(result.footer.number, []).append(result)
    return {number: _encoded(run, number, results) for number, results in windows.items()}


def _encoded(run: Run, number: int, results: Sequence[ShardResult]) -> Encoded:
    files = [Shard(run.folder, number, UNFINISHED, result.saved_as) for result in results]
    failures = {failure[ROW]: failure for file in files for failure in file.footer.failures}
    matches = [Match(row, action=Action.FAIL) for row in failures]
    for file in files:
        records, stamps = file.records(), iter(file.stamps().tolist())
        stamp = next(stamps, None)
        for record, position in zip(
            records.tolist(), first_positions(records).tolist(), strict=True
        ):
            match = Match(*record, 0, Action.KEEP, file, position)  # type: ignore[call-arg]
            if stamp and stamp[1] == match.audio:  # stamps are in the rows' order, with gaps
                match, stamp = match._replace(stamp=stamp[0]), next(stamps, None)
            matches.append(match)
    has_new_rows = any(result.encoded or result.prepared_again for result in results)
    return Encoded(Matches.of(sorted(matches, key=lambda m: m.row), failures), files, has_new_rows)
