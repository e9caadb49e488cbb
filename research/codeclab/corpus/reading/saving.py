"""Writing a view's rows as a corpus of their own."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from codeclab.corpus.format import latents, layout, shards
from codeclab.corpus.format.own_columns import LATENT_PATH
from codeclab.corpus.format.plan import FORMAT_VERSION, Plan, shard_rows_for
from codeclab.corpus.format.records import STAMP, RowAudio
from codeclab.corpus.format.shards import StoredRow
from codeclab.errors import CodeclabError
from codeclab.formats.provenance import Provenance
from codeclab.storage.locations import Location


class SavedRows(NamedTuple):
    """A view's rows, and what goes with each."""

    rows: Iterator[tuple[StoredRow, Location]]  # each with its corpus's folder
    records: np.ndarray
    audio: Sequence[RowAudio]
    stamps: Mapping[int, Sequence[int]]  # by audio hash
    schema: pa.Schema
    digest: str
    text_copied_from: str | None
    provenance: Provenance


def save(plans: Sequence[Plan], view: SavedRows, folder: Location) -> None:
    """`plans` are those of the corpora that the rows come from.

    The plan is written first, so a save that was stopped opens as unfinished and can be repeated.
    """
    if not len(view.records):
        raise CodeclabError(f"{folder}: the view has no rows to save; check its filter")
    plan, rows = _plan_for(plans, view), view.rows
    names = folder.names()
    if names and not (layout.PLAN_FILE in names and Plan.load(folder).has_same_rows(plan)):
        raise CodeclabError(f"{folder}: is not empty; save the rows to a new folder")
    plan.save(folder)
    layout.describe_to_datasets(folder)
    records = view.records.copy()
    records["row"], records["pieces"] = np.arange(len(records)), 1
    for number in range(plan.num_shards):
        numbers, kept = plan.rows_of(number), []
        for at, (row, home) in zip(numbers, itertools.islice(rows, len(numbers)), strict=True):
            if plan.latents:
                path = latents.path_for(number, at, row)
                (folder / path).write(latents.file_of(home, row).read())
                row[LATENT_PATH] = path
            kept.append(row)
        audio = view.audio[numbers.start : numbers.stop]
        content = shards.Content(number, plan.digests[number], kept, records[numbers], (), audio)
        hashes = dict.fromkeys(records["audio"][numbers].tolist())
        stamps = [(stamp, hashed) for hashed in hashes for stamp in view.stamps.get(hashed, ())]
        shards.store(folder, *shards.serialize(plan, content), np.array(stamps, STAMP).tobytes())
    if plan.latents:
        latents.write_manifest(plan, folder)


def preparation_of(plans: Sequence[Plan]) -> dict[str, object]:
    """Of rows that come from those corpora."""
    return {
        name: value if all(plan.preparation.get(name) == value for plan in plans) else "mixed"
        for some in plans
        for name, value in some.preparation.items()
    }


def text_column_of(plans: Sequence[Plan], schema: pa.Schema) -> str | None:
    """Of rows that come from those corpora, and are stored in `schema`."""
    # A source may have a column `text` beside the one that was named as its transcripts.
    named = plans[0].text_column
    has_two = all(plan.text_column == named and "text" in plan.schema.names for plan in plans)
    column = named if has_two else "text"
    return column if column in schema.names else None


def _plan_for(plans: Sequence[Plan], view: SavedRows) -> Plan:
    schema, rows, digest = view.schema, len(view.records), view.digest
    first, shard_rows = plans[0], shard_rows_for(rows)
    has_latents = first.latents and all(plan.latents == first.latents for plan in plans)
    schema = pa.schema(field for field in schema if has_latents or field.name != LATENT_PATH)
    origins = {ascii(origin): origin for plan in plans for origin in plan.ways_to_audio}
    return dataclasses.replace(
        first,
        provenance=view.provenance,
        latents=first.latents if has_latents else None,
        text_column=text_column_of(plans, schema),
        text_copied_from=view.text_copied_from,
        rows=rows,
        shard_rows=shard_rows,
        schema=schema,
        own_columns=[n for n in schema.names if any(n in plan.own_columns for plan in plans)],
        digests=[shards.digest(f"{digest} {at}".encode()) for at in range(0, rows, shard_rows)],
        format_version=FORMAT_VERSION,
        first_version=min(plan.first_version for plan in plans),
        moving=False,
        preparation=preparation_of(plans),
        origins=list(origins.values()),
        is_saved_view=True,
    )
