"""One run of `tokenize`: plan the shards, have an executor write each, and finish."""

import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import Failure, Footer
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings, Summary
from codeclab.corpus.inputs.stream import RowStream
from codeclab.corpus.job import destination, finish, windows
from codeclab.corpus.job.executors import Executor, LocalExecutor, Workload
from codeclab.corpus.job.planning import CodecFacts
from codeclab.corpus.job.progress import Progress, Tally
from codeclab.corpus.job.run import Run
from codeclab.corpus.job.shard_plans import plan_shards
from codeclab.corpus.job.writer import write_shard
from codeclab.corpus.update.shard_task import ShardResult, ShardTask
from codeclab.storage.locations import Location
from codeclab.tokenizer.codec import Codec

_LOOKING_THREADS = 32


def run_job(
    source: Listing | RowStream,
    folder: Location,
    settings: Settings,
    codec: CodecFacts,
    executor: Executor[Codec],
    on_failure: Callable[[Failure], None],
) -> Summary:
    """Bring the shards of one part in line with the source."""
    stream = source if isinstance(source, RowStream) else None
    listing = source.listing if isinstance(source, RowStream) else source
    if stream:
        settings = dataclasses.replace(settings, shard_rows=stream.shard_rows)
    with (
        destination.locked(folder, settings.part) as has_locks,
        ThreadPoolExecutor(_LOOKING_THREADS) as pool,
    ):
        run = Run(listing, folder, settings, codec, executor, pool, has_locks, on_failure)
        stored = _stored_plan(run)
        saved = _write(run, windows.window_tasks(run, stream, stored), Workload()) if stream else []
        planned = plan_shards(run, stored, windows.by_shard(run, saved) if stream else None)
        results = _write(run, planned.tasks(run), planned.workload, *planned.up_to_date)
        return finish.finish(run, planned, results, saved)


def on_this_host(codec: Codec, settings: Settings) -> LocalExecutor[Codec]:
    return LocalExecutor(
        codec,
        codec.lanes(),
        readers=settings.workers,
        on_accelerator=codec.on_accelerator,
        runs_users_code=settings.preparation.transform is not None,
    )


def _stored_plan(run: Run) -> Plan | None:
    stored = destination.stored_plan(run.folder, with_latents=bool(run.settings.latents))
    if stored and stored.moving:
        with destination.finishing(run.folder, run.settings.part, has_locks=run.has_locks):
            return finish.stored_plan(run.folder)
    return stored


def _write(
    run: Run, tasks: Iterator[ShardTask], workload: Workload, *earlier: Footer
) -> list[ShardResult]:
    """`earlier` are the shards that are written already, from which the bar's counts go on."""
    if workload.rows != 0:
        run.say(*run.listing.first_rows())
    seconds = sum(footer.samples for footer in earlier) / run.codec.provenance.sample_rate
    before = Tally(done_seconds=seconds, failed=sum(len(footer.failures) for footer in earlier))
    results: list[ShardResult] = []
    with Progress(run.settings.progress, workload.rows, run.on_failure, before) as progress:
        run.executor.map(write_shard, tasks, results.append, workload, progress)
    return results
