"""The driver's first step: which shards this run writes, and what each keeps.

Everything that can refuse a run comes here, before any shard is written.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.corpus.format import layout, shards
from codeclab.corpus.format.plan import FORMAT_VERSION, Plan
from codeclab.corpus.format.records import joined
from codeclab.corpus.format.shards import Footer, Shard
from codeclab.corpus.job import destination, planning
from codeclab.corpus.job.executors import Workload
from codeclab.corpus.job.run import Run
from codeclab.corpus.job.stored_pieces import recheck_shard
from codeclab.corpus.update import commit, migration, removed_rows
from codeclab.corpus.update.existing import ExistingCodes, ShardRecords
from codeclab.corpus.update.matching import (
    FirstLook,
    Hashed,
    HashTask,
    Matcher,
    hash_rows,
    is_vouched_for,
)
from codeclab.corpus.update.shard_task import Action, Matches, ShardTask, SourceRows, Target
from codeclab.display import bars
from codeclab.errors import unless_bad_input, warn
from codeclab.storage.locations import Location

RECHECK_NOTICE = (
    "running the transform again on the stored rows, to see that it is unchanged; "
    "transform_version='v1' vouches for it, and skips this"
)
_ROWS_COMPARED = 32  # of each other part, to see that all had one transform


class Encoded(NamedTuple):
    """One shard of a stream, whose rows all lie in saved work by now."""

    matches: Matches
    saved_work: Sequence[Shard]
    has_new_rows: bool  # whether any row was encoded or prepared again


class _ToWrite(NamedTuple):
    target: Target
    matches: Matches | None  # None if every row is to be encoded
    needs_source: bool = True


@dataclasses.dataclass(frozen=True)
class ShardPlans:
    """One part's shards."""

    stored: Plan  # the corpus's, which for a new corpus is `plan`
    plan: Plan
    staged: frozenset[int]  # of all parts' shards, those that the commit will put in place
    to_write: Sequence[_ToWrite]
    up_to_date: Sequence[Footer]
    removed: int  # rows, as far as this part can tell
    is_stream: bool  # whose rows cannot be read again

    @property
    def workload(self) -> Workload:
        """Its rows are those that are read, or that have failed."""
        rows = 0
        for target, matches, needs_source in self.to_write:
            kept = matches.count(Action.KEEP) if matches else 0
            rows += len(self.plan.rows_of(target.number)) - kept if needs_source else 0
        return Workload(len(self.to_write), rows)

    def tasks(self, run: Run) -> Iterator[ShardTask]:
        """Each is made when it is asked for, so that few shards' rows are in memory."""
        for target, matches, needs_source in self.to_write:
            rows = _rows_of(run, self.plan, target) if needs_source else None
            yield run.task(self.plan, target, rows, matches)


def plan_shards(run: Run, stored: Plan | None, encoded: Mapping[int, Encoded] | None) -> ShardPlans:
    """Match the source to the corpus. `encoded` is what a stream's windows have left.

    Raises:
        CodeclabError: If the run differs from the corpus in a way that it may not, or would lose
            codes. The corpus is then as it was.
    """
    folder, settings, plan = run.folder, run.settings, run.plan(stored)
    is_stream = encoded is not None
    if stored:
        planning.check_same_codes(stored, plan, folder, settings)
        planning.check_same_source(stored, plan, run.listing, folder, settings)
    stored = stored or destination.publish(plan, folder, settings.part)

    numbers = range(settings.part.rank, plan.num_shards, settings.part.hosts)
    if not numbers:
        warn(f"part {settings.part}: has none of the {plan.num_shards} shards; lower --shard-rows")
    staged = commit.staged_numbers(stored, plan)
    if remakes_rows := changes_how_rows_are_made(run, stored, plan):
        staged = set(range(plan.num_shards))
    targets = _targets(plan, folder, numbers, staged)
    is_staging = any(target.home != folder for target in targets) or settings.part.hosts == 1
    replaced, others = replaced_files(run, stored, plan, staged) if is_staging else ([], [])
    if encoded is None:
        moved = ExistingCodes([*replaced, *others])
        matcher = Matcher(plan, folder, moved, settings, run.pool, remakes_rows=remakes_rows)
        to_write, new_stamps = _match(run, plan, targets, matcher)
    else:
        to_write, new_stamps = _from_saved_work(run, targets, encoded)

    outdated = {shard.target.number for shard in to_write}
    up_to_date = [target for target in targets if target.number not in outdated]
    removed = _count_removed(run, to_write, up_to_date, replaced)
    _tidy(run, plan, targets, new_stamps)
    if any(shard.target.home == folder for shard in to_write):
        stored = _in_present_format(stored, plan, folder)
    footers = [target.finished.footer for target in up_to_date if target.finished]
    return ShardPlans(stored, plan, frozenset(staged), to_write, footers, removed, is_stream)


def changes_how_rows_are_made(run: Run, stored: Plan, plan: Plan) -> bool:
    """Such an update stages every shard, so that no reader finds rows of both kinds."""
    how = run.settings.preparation
    rules = how.rules(run.listing.source.options)
    if not run.settings.update or not (how.transform or rules):
        return run.settings.update and bool(stored.reading_differences(plan))
    if how.transform and not how.transform_version and run.settings.part.hosts > 1:
        return True  # also before any shard is written, so that all parts decide alike
    written = shards.open_shards(stored, run.folder, range(stored.num_shards)).values()
    return bool(stored.reading_differences(plan)) or any(
        shard.footer.rules != rules or not is_vouched_for(shard.footer, how, is_update=True)
        for shard in written
    )


def replaced_files(
    run: Run, stored: Plan, plan: Plan, staged: Collection[int] | None
) -> tuple[list[ShardRecords], list[ShardRecords]]:
    """The corpus's shards that `plan` replaces, and other files whose codes may be of use.

    `staged` is None for a stream, any of whose rows may come from any file.
    """
    folder, everything = run.folder, staged is None
    numbers = set(range(stored.num_shards)) if everything else commit.replaced_numbers(stored, plan)
    numbers = numbers.union(staged or ()).intersection(range(stored.num_shards))
    finished = list(shards.open_shards(stored, folder, numbers).values())
    others = [] if everything else shards.saved_work(stored, folder, numbers)
    if everything or not stored.has_same_rows(plan):
        others += commit.abandoned_files(plan, folder, None if everything else plan.staging(folder))
    if migration.is_needed(stored):
        request = planning.request_for(plan, run.settings, run.listing)
        return migration.with_whole_records(stored, finished, others, run.listing, request)
    return list(map(ShardRecords.of, finished)), list(map(ShardRecords.of, others))


def _targets(
    plan: Plan, folder: Location, numbers: Sequence[int], all_staged: set[int]
) -> list[Target]:
    staged, targets = all_staged.intersection(numbers), []
    for home, here in ((folder, set(numbers) - staged), (plan.staging(folder), staged)):
        finished = shards.open_shards(plan, home, here) if here else {}
        saved: dict[int, list[Shard]] = {}
        for file in shards.saved_work(plan, home, here) if here else ():
            saved.setdefault(file.number, []).append(file)
        targets += [Target(n, home, finished.get(n), saved.get(n, ())) for n in here]
    return sorted(targets, key=lambda target: target.number)


def _rows_of(run: Run, plan: Plan, target: Target) -> SourceRows:
    numbers = plan.rows_of(target.number)
    [rows] = run.listing.rows([numbers])
    return run.source_rows(plan, numbers, rows)


def _match(
    run: Run, plan: Plan, targets: Sequence[Target], matcher: Matcher
) -> tuple[list[_ToWrite], dict[Shard, bytes]]:
    """The shards to write, and new stamps for those that are otherwise up to date."""
    to_write: list[_ToWrite] = []
    to_recheck: list[_ToWrite] = []
    new_stamps: dict[Shard, bytes] = {}

    def sort_in(target: Target, matches: Matches) -> None:
        if matches.count(Action.RECHECK):
            to_recheck.append(_ToWrite(target, matches))
            matches = matches.after_recheck()
        if _is_up_to_date(run, target, matches):
            new_stamps.update(_changed_stamps(target, matches))
        else:
            to_write.append(_ToWrite(target, matches))

    known = [t for t in targets if matcher.has_codes_for(t, t.home != run.folder)]
    _match_each(run, plan, matcher, known, sort_in)
    matcher.warn_of_unreadable()
    known_numbers = {target.number for target in known}
    to_write += [_ToWrite(t, None) for t in targets if t.number not in known_numbers]

    if to_write and not any(target.finished for target in targets):
        to_recheck += _another_parts_shard(run, plan)
    _recheck(run, plan, to_recheck)
    return sorted(to_write, key=lambda shard: shard.target.number), new_stamps


def _match_each(
    run: Run,
    plan: Plan,
    matcher: Matcher,
    targets: Sequence[Target],
    on_matches: Callable[[Target, Matches], None],
) -> None:
    """The driver looks at the rows' stamps, and the workers hash the audio that is in doubt."""
    source, waiting = run.listing.source, dict[int, tuple[Target, FirstLook]]()
    total = sum(len(plan.rows_of(target.number)) for target in targets)

    def decide(result: tuple[int, Mapping[int, Hashed]]) -> None:
        target, look = waiting.pop(result[0])
        on_matches(target, matcher.decide(source, look, result[1]))
        bar.update(len(look.source_rows.numbers))

    def hash_tasks() -> Iterator[HashTask]:
        for target in targets:
            rows = _rows_of(run, plan, target)
            look = matcher.look(source, rows, target, target.home != run.folder)
            waiting[target.number] = target, look
            if look.in_doubt.numbers:
                yield look.in_doubt
            else:
                decide((target.number, {}))

    with bars.Bar(run.settings.progress, desc="checking", total=total, unit=" rows") as bar:
        run.executor.map(hash_rows, hash_tasks(), decide, Workload(len(targets), total))


def _is_up_to_date(run: Run, target: Target, matches: Matches) -> bool:
    if target.finished is None or matches.count(Action.ENCODE, Action.PREPARE_AGAIN):
        return False
    version = run.settings.preparation.transform_version
    is_labelled = version in (None, target.finished.footer.transform_version)
    return is_labelled and np.array_equal(matches.records(), target.finished.records())


def _changed_stamps(target: Target, matches: Matches) -> dict[Shard, bytes]:
    assert target.finished is not None
    stamps = matches.stamps()
    return {} if target.finished.has_stamps(stamps) else {target.finished: stamps}


def _another_parts_shard(run: Run, plan: Plan) -> list[_ToWrite]:
    """A part that has finished no shard yet must prepare its rows as the other parts did."""
    how, found = run.settings.preparation, list[_ToWrite]()
    if run.settings.update or not (how.transform or how.rules(run.listing.source.options)):
        return found
    if Plan.load(run.folder).has_same_rows(plan):
        matcher = Matcher(plan, run.folder, ExistingCodes([]), run.settings, run.pool)
        first = _targets(plan, run.folder, sorted(layout.present(run.folder))[:1], set())
        finished = [target._replace(saved_work=()) for target in first]
        _match_each(run, plan, matcher, finished, lambda *pair: found.append(_ToWrite(*pair)))
    return found


def of_another_transform(
    run: Run, planned: ShardPlans, home: Location, numbers: Collection[int]
) -> frozenset[int]:
    """Those of the shards in `home` that other parts made with another transform than this run's.

    A transform with no version is run again on the first rows of each part's last shard.
    """
    plan, how, part = planned.plan, run.settings.preparation, run.settings.part
    theirs = sorted(number for number in numbers if number % part.hosts != part.rank)
    if not (theirs and how.transform):
        return frozenset()
    written = shards.open_shards(plan, home, theirs)
    if how.transform_version:
        is_update = run.settings.update
        return frozenset(
            n for n in theirs if not is_vouched_for(written[n].footer, how, is_update=is_update)
        )
    last_of_rank = {} if planned.is_stream else {number % part.hosts: number for number in theirs}
    differing = set()
    for rank, number in last_of_rank.items():
        with unless_bad_input() as caught:
            _recheck_first_rows(run, plan, Target(number, home, written[number]))
        if caught.error:
            differing.add(rank)
    return frozenset(number for number in theirs if number % part.hosts in differing)


def _recheck_first_rows(run: Run, plan: Plan, target: Target) -> None:
    settings = dataclasses.replace(run.settings, update=False, prune=False, progress=False)
    quiet = dataclasses.replace(run, settings=settings)
    matcher = Matcher(plan, run.folder, ExistingCodes([]), settings, run.pool)

    def recheck(target: Target, matches: Matches) -> None:
        _recheck(quiet, plan, [_ToWrite(target, matches.only_rechecks(_ROWS_COMPARED))])

    _match_each(quiet, plan, matcher, [target], recheck)


def _recheck(run: Run, plan: Plan, matched: Sequence[_ToWrite]) -> None:
    pairs = [(t, m.only_rechecks()) for t, m, _ in matched if m and m.count(Action.RECHECK)]
    if not pairs:
        return
    how = run.settings.preparation
    if how.transform and not how.transform_version:
        run.say(RECHECK_NOTICE)
    total = sum(matches.count(Action.RECHECK) for _, matches in pairs)
    tasks = (run.task(plan, t, _rows_of(run, plan, t), matches) for t, matches in pairs)
    with bars.Bar(run.settings.progress, desc="preparing again", total=total, unit=" rows") as bar:
        run.executor.map(recheck_shard, tasks, bar.update, Workload(len(pairs), total))


def _from_saved_work(
    run: Run, targets: Sequence[Target], encoded: Mapping[int, Encoded]
) -> tuple[list[_ToWrite], dict[Shard, bytes]]:
    """As `_match`, for a stream, whose rows were matched as they came."""
    to_write, new_stamps = [], dict[Shard, bytes]()
    for target in targets:
        matches, saved_work, has_new_rows = encoded[target.number]
        if not has_new_rows and _is_up_to_date(run, target, matches):
            new_stamps |= _changed_stamps(target, matches)
        else:
            to_write.append(_ToWrite(target._replace(saved_work=saved_work), matches, False))
    return to_write, new_stamps


def _count_removed(
    run: Run,
    to_write: Sequence[_ToWrite],
    up_to_date: Sequence[Target],
    replaced: Sequence[ShardRecords],
) -> int:
    """One of several parts counts the shards that it replaces in place, and the commit the rest."""
    in_place = (target for target, _, _ in to_write if target.home == run.folder)
    old = [ShardRecords.of(target.finished) for target in in_place if target.finished]
    old += replaced if run.settings.part.hosts == 1 else []
    if not old:
        return 0
    new = [matches.records() for _, matches, _ in to_write if matches]
    new += [t.finished.records() for t in up_to_date if t.finished and t.home != run.folder]
    return removed_rows.count_removed(
        old, joined(new), run.listing.source, run.folder, run.pool, prune=run.settings.prune
    )


def _tidy(
    run: Run, plan: Plan, targets: Sequence[Target], new_stamps: Mapping[Shard, bytes]
) -> None:
    """Clear what a kill left around the finished shards, and make again what was deleted."""
    homes = list(dict.fromkeys(target.home for target in targets))
    if run.has_locks:
        destination.remove_partial_files(run.folder, homes, run.settings.part)
    for shard, stamps in new_stamps.items():
        shard.write_stamps(stamps)
    for home in homes:
        if home != run.folder and run.settings.part.hosts == 1:
            plan.save(home)  # in place of that of an update with other flags, which was given up
        elif home != run.folder:
            destination.publish(plan, home, run.settings.part)
        listed = layout.present(home, layout.FAILURES)
        for target in (target for target in targets if target.home == home):
            failures = target.finished.footer.failures if target.finished else []
            if bool(failures) != (target.number in listed):
                shards.list_failures(home, target.number, failures)


def _in_present_format(stored: Plan, plan: Plan, folder: Location) -> Plan:
    """Before a shard is added, so that an older release says "upgrade" and not "damaged"."""
    is_present = (stored.format_version, stored.adds_times) == (FORMAT_VERSION, plan.adds_times)
    if is_present or migration.is_needed(stored):  # a migration stages every shard
        return stored
    stored = dataclasses.replace(stored, format_version=FORMAT_VERSION, adds_times=plan.adds_times)
    stored.save(folder)
    return stored
