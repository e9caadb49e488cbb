"""The driver's last step: commit, and write what belongs to the whole corpus.

Every part comes here, one at a time. The one that finds all shards written does the work.
"""

import dataclasses
import functools
from collections.abc import Sequence

from codeclab.corpus.format import latents, layout, shards
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.records import joined
from codeclab.corpus.inputs.settings import Summary
from codeclab.corpus.job import destination
from codeclab.corpus.job.run import Run
from codeclab.corpus.job.shard_plans import ShardPlans, of_another_transform, replaced_files
from codeclab.corpus.update import commit, removed_rows
from codeclab.corpus.update.shard_task import ShardResult
from codeclab.errors import CodeclabError, warn
from codeclab.storage.locations import Location
from codeclab.tokenizer.codec import Codec


def finish(
    run: Run, planned: ShardPlans, results: Sequence[ShardResult], windows: Sequence[ShardResult]
) -> Summary:
    """`results` are those of the shards' tasks, and `windows` those of a stream's."""
    plan, folder, removed = planned.plan, run.folder, planned.removed
    _remove_saved_work(run, plan)
    with destination.finishing(folder, run.settings.part, has_locks=run.has_locks):
        stored, staging = stored_plan(folder), plan.staging(folder)
        # Another part may have committed since this one began, which removes the staging folder.
        is_committed = stored.has_same_rows(plan) and not (staging / layout.PLAN_FILE).is_file()
        staged = frozenset() if is_committed else planned.staged
        missing = staged - layout.present(staging) if staged else frozenset()
        if is_committed and planned.staged:
            _check_committed(run, plan, results)
        elif (
            staged
            and not missing
            and (missing := of_another_transform(run, planned, staging, staged))
        ):
            warn(
                f"{folder}: the update is not committed, since another transform made "
                f"{len(missing):,} shards of other parts; run those parts again, and if the "
                "transform is random, give all parts one transform_version"
            )
        missing |= set(range(plan.num_shards)) - staged - layout.present(folder)
        if (staged or not stored.has_same_rows(plan)) and not missing & staged:
            if run.settings.part.hosts > 1:
                removed += _count_removed_by_all_parts(run, stored, plan, staged)
            stored = commit.commit(plan, folder)
        if not missing:
            if results and not planned.staged:
                _check_one_transform(run, planned)
            _finish_corpus(run, stored, plan)

    footers = [*planned.up_to_date, *(result.footer for result in results)]
    work = [*results, *windows]
    return Summary(
        folder=str(folder),
        part=run.settings.part,
        rows=sum(footer.num_rows for footer in footers),
        hours=sum(footer.samples for footer in footers) / plan.provenance.sample_rate / 3600,
        failures=sum(len(footer.failures) for footer in footers),
        dropped=sum(footer.dropped for footer in footers),
        shards=len(footers),
        written=sum(result.was_written for result in results),
        encoded=sum(result.encoded for result in work),
        removed=removed,
        missing=len(missing),
        lost_texts=sum(result.lost_texts for result in work),
        cuts_in_speech=sum(result.cuts_in_speech for result in work),
    )


def _check_committed(run: Run, plan: Plan, results: Sequence[ShardResult]) -> None:
    """Another part's commit may have taken an earlier run's shard while this one wrote it anew."""
    written = {result.footer.number: result.footer for result in results}
    found = shards.open_shards(plan, run.folder, {n for n in written if n is not None})
    if not all(shard.footer.has_same_content(written[number]) for number, shard in found.items()):
        raise CodeclabError(
            f"{run.folder}: another part committed the update with shards that part "
            f"{run.settings.part} was still writing again; run the update once more"
        )


def _check_one_transform(run: Run, planned: ShardPlans) -> None:
    """Parts that start together have no shard of another's to compare theirs with until now."""
    if found := of_another_transform(run, planned, run.folder, range(planned.plan.num_shards)):
        raise CodeclabError(
            f"{run.folder}: other parts made {len(found):,} shards with another transform; run "
            "all parts again with one transform and update=True, and if it is random, with one "
            "transform_version"
        )


def stored_plan(folder: Location) -> Plan:
    """The corpus's plan, after the end of any commit that was killed. Hold `finishing` for it."""
    stored = Plan.load(folder)
    return commit.finish_moving(stored, folder) if stored.moving else stored


def _remove_saved_work(run: Run, plan: Plan) -> None:
    """This part's shards are all written, so nothing that was saved for them is needed."""
    part = run.settings.part
    for home in (run.folder, plan.staging(run.folder)):
        for number, names in layout.files_of(home, layout.UNFINISHED).items():
            # Rows of the corpus's old shards may yet move to another part's staged shard.
            is_done = (
                home != run.folder or part.hosts == 1 or not (run.folder / layout.UPDATES).names()
            )
            for name in names if is_done and number % part.hosts == part.rank else ():
                (home / layout.UNFINISHED / name).remove()


def _count_removed_by_all_parts(run: Run, stored: Plan, plan: Plan, staged: frozenset[int]) -> int:
    replaced, _ = replaced_files(run, stored, plan, staged)
    written = shards.open_shards(plan, plan.staging(run.folder), staged)
    new = joined([shard.records() for shard in written.values()])
    return removed_rows.count_removed(
        replaced, new, run.listing.source, run.folder, run.pool, prune=run.settings.prune
    )


def _finish_corpus(run: Run, stored: Plan, plan: Plan) -> None:
    folder, is_alone = run.folder, run.settings.part.hosts == 1
    if plan.changes_columns:
        _give_all_shards_one_schema(run, plan)
    layout.describe_to_datasets(folder)
    is_read_alike = (
        list(stored.origins) == list(plan.origins) and stored.read_with == plan.read_with
    )
    if is_alone and not is_read_alike:  # as when the source has moved
        dataclasses.replace(plan, format_version=stored.format_version).save(folder)
    if is_alone and run.settings.update:
        (folder / layout.UPDATES).remove_folder()
    if plan.latents:
        if plan.latents == "quantized":
            run.executor.call(functools.partial(_restore_latents, plan, folder))
        latents.write_manifest(plan, folder)
        # Another part may have files that no shard names yet.
        if is_alone and not (folder / layout.UPDATES).names():
            latents.remove_unused(plan, folder)


def _give_all_shards_one_schema(run: Run, plan: Plan) -> None:
    """Each was written with the columns that its own rows need."""
    written = shards.open_shards(plan, run.folder, range(plan.num_shards)).values()
    schema = shards.settled_schema(plan, (shard.footer for shard in written))
    differing = [shard for shard in written if not shards.has_schema(shard, plan, schema)]
    for shard in differing:
        shards.rewrite_in(shard, schema)


def _restore_latents(plan: Plan, folder: Location, codec: Codec) -> None:
    latents.restore(plan, folder, codec.dequantize)
