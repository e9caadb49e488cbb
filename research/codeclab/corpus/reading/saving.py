"""Writing a view's rows as a corpus of their own."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from codeclab.corpus.format import latents, layout, shards
from codeclab.corpus.format.names import LATENT_PATH
from codeclab.corpus.format.plan import FORMAT_VERSION, Plan, shard_rows_for
from codeclab.corpus.format.shards import StoredRow
from codeclab.errors import CodeclabError
from codeclab.storage.locations import Location


def save(
    plans: Sequence[Plan],
    schema: pa.Schema,
    rows: Iterator[tuple[StoredRow, Location]],
    records: np.ndarray,
    digest: str,
    folder: Location,
) -> None:
    """`plans` are those of the corpora that the rows come from, and each row comes with its folder.

    The plan is written first, so a save that was stopped opens as unfinished and can be repeated.
    """
    if not len(records):
        raise CodeclabError(f"{folder}: the view has no rows to save; check its filter")
    plan = _plan_for(plans, schema, len(records), digest)
    names = folder.names()
    if names and not (layout.PLAN_FILE in names and Plan.load(folder).has_same_rows(plan)):
        raise CodeclabError(f"{folder}: is not empty; save the rows to a new folder")
    plan.save(folder)
    layout.describe_to_datasets(folder)
    records = records.copy()
    records["row"], records["pieces"] = np.arange(len(records)), 1
    for number in range(plan.num_shards):
        numbers, kept = plan.rows_of(number), []
        for at, (row, home) in zip(numbers, itertools.islice(rows, len(numbers)), strict=True):
            if plan.latents:
                path = latents.path_for(number, at, row)
                (folder / path).write(latents.file_of(home, row).read())
                row[LATENT_PATH] = path
            kept.append(row)
        data, footer = shards.serialize(plan, number, kept, records[numbers], [])
        shards.store(folder, data, footer, stamps=b"")
    if plan.latents:
        latents.write_manifest(plan, folder)


def _plan_for(plans: Sequence[Plan], schema: pa.Schema, rows: int, digest: str) -> Plan:
    first, shard_rows = plans[0], shard_rows_for(rows)
    has_latents = first.latents and all(plan.latents == first.latents for plan in plans)
    preparation = {
        name: value if all(plan.preparation.get(name) == value for plan in plans) else "mixed"
        for some in plans
        for name, value in some.preparation.items()
    }
    return dataclasses.replace(
        first,
        latents=first.latents if has_latents else None,
        text_column="text" if "text" in schema.names else None,
        rows=rows,
        shard_rows=shard_rows,
        schema=pa.schema(field for field in schema if has_latents or field.name != LATENT_PATH),
        digests=[shards.digest(f"{digest} {at}".encode()) for at in range(0, rows, shard_rows)],
        format_version=FORMAT_VERSION,
        first_version=min(plan.first_version for plan in plans),
        moving=False,
        preparation=preparation,
        origins=[origin for plan in plans for origin in plan.ways_to_audio],
        is_saved_view=True,
    )
