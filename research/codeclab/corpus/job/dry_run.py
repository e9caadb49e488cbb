"""A dry run: check a sample of a source's audio, and estimate hours and disk from it."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from codeclab.ahead import default_workers
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import batches
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.job import planning
from codeclab.corpus.job.planning import CodecFacts
from codeclab.corpus.update.shard_task import failure_of
from codeclab.errors import unless_bad_input
from codeclab.sources.base import Row, Source
from codeclab.storage.locations import Location

SAMPLE_ROWS = 1000
_PARQUET_OVERHEAD = 1.15  # list levels, dictionaries and footers


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What `tokenize` would write. Hours and disk are scaled up from a sample of the rows.

    Of a stream, such as a generator, it covers only the first rows, and `is_whole` is False.
    """

    first_rows: list[str]  # as they were understood: audio, span, channel and text
    rows: int
    malformed: int  # rows that are bad on their face
    shards: int
    shard_rows: int
    columns: list[str]
    sampled: int  # rows whose audio headers were checked
    failures: list[Failure]  # among those
    hours: float
    disk_bytes: float
    is_whole: bool


class _Size(NamedTuple):
    seconds: float
    field_bytes: int


def estimate(
    codec: CodecFacts,
    listing: Listing,
    stored: Plan | None,
    folder: Location,
    settings: Settings,
    on_failure: Callable[[Failure], None],
    *,
    is_stream: bool,
) -> Estimate:
    plan = planning.make_plan(listing, codec, settings, stored)
    if stored:
        planning.check_same_codes(stored, plan, folder, settings)
    if stored and not is_stream:
        planning.check_same_source(stored, plan, listing, folder, settings)

    sample = np.random.default_rng(0).choice(plan.rows, min(plan.rows, SAMPLE_ROWS), replace=False)
    workers = settings.workers or default_workers()
    measured = _measure(
        listing.source, sorted(sample.tolist()), plan.provenance.sample_rate, workers
    )
    sizes = [item for item in measured if isinstance(item, _Size)]
    failures = [item for item in measured if not isinstance(item, _Size)]
    for failure in failures:
        on_failure(failure)

    scale = plan.rows / len(sample)
    seconds = scale * sum(size.seconds for size in sizes)
    field_bytes = scale * sum(size.field_bytes for size in sizes)
    code_bytes = seconds * _PARQUET_OVERHEAD * plan.provenance.bitrate(plan.num_codebooks) / 8
    code_bytes *= 2 if settings.preparation.channels == "separate" else 1
    latent_bytes = seconds * plan.provenance.frame_rate * 4 * codec.latent_width
    return Estimate(
        first_rows=listing.first_rows(),
        rows=plan.rows,
        malformed=listing.faults,
        shards=plan.num_shards,
        shard_rows=plan.shard_rows,
        columns=plan.schema.names,
        sampled=len(sample),
        failures=failures,
        hours=seconds / 3600,
        disk_bytes=field_bytes + code_bytes + latent_bytes,
        is_whole=not is_stream,
    )


def _measure(source: Source, numbers: list[int], rate: int, workers: int) -> list[_Size | Failure]:
    def measure(numbered: tuple[int, Row]) -> _Size | Failure:
        number, row = numbered
        with unless_bad_input() as caught:
            return _Size(source.reader.measure(row, rate), len(str(source.reader.complete(row))))
        return failure_of(number, row, source.where(row), caught.error)

    rows = zip(numbers, source.select([range(n, n + 1) for n in numbers]), strict=False)
    found: list[_Size | Failure] = []
    with ThreadPoolExecutor(workers) as pool:
        for batch in batches(rows, 8 * workers):
            found += pool.map(measure, batch)
    return found
