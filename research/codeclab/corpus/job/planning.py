"""A run's plan, and whether it may follow the plan that its folder has."""

import dataclasses
import itertools

import numpy as np
import pyarrow as pa

from codeclab.corpus.format import columns, names, shards
from codeclab.corpus.format.columns import CODES_TYPE, ColumnSurvey
from codeclab.corpus.format.plan import FORMAT_VERSION, Plan, shard_rows_for
from codeclab.corpus.inputs.decode_row import Request
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.prefetch import Readers, Rows
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.reading.as_source import CorpusSource
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.arrays import plain
from codeclab.storage.locations import Location
from codeclab.tokenizer.codec import Codec

_TRANSFORMED_ROWS_SURVEYED = 16


def make_plan(
    listing: Listing,
    codec: Codec,
    settings: Settings,
    stored: Plan | None,
    *,
    earlier: Plan | None = None,
) -> Plan:
    """`earlier` is the plan of a stream's rows so far, which has settled a transform's columns."""
    source, how = listing.source, settings.preparation
    shard_rows = settings.shard_rows or (
        stored.shard_rows if stored else shard_rows_for(len(listing))
    )
    # A source's own codes and their measures, as another corpus has them, are replaced.
    replaced = names.OWN_COLUMNS if isinstance(source, CorpusSource) else [names.CODES]
    theirs = [field for field in listing.fields if field.name not in replaced]
    renamed = {f.name: f"{f.name}_in_source" for f in theirs if f.name in names.OWN_COLUMNS}
    fields = [field.with_name(renamed.get(field.name, field.name)) for field in theirs]
    plan = Plan(
        source.name,
        codec.provenance,
        settings.num_codebooks or codec.num_codebooks,
        settings.latents,
        source.options.audio_column,
        source.options.column("text", (field.name for field in theirs)),
        len(listing),
        shard_rows,
        pa.schema([*fields, *_own_fields(settings)]),
        renamed,
        listing.digests(shard_rows),
        first_version=stored.first_version if stored else FORMAT_VERSION,
        preparation=how.to_json(),
        origins=[settings.origin] if settings.origin else [],
    )
    if how.transform is None:
        return plan
    known = next((p for p in (earlier, stored) if p and p.transform_columns is not None), None)
    if known:
        added = [known.schema.field(name) for name in known.transform_columns or ()]
    elif (surveyed := _transform_fields(listing, request_for(plan, settings, listing))) is None:
        return plan
    else:
        added = surveyed
    merged = {field.name: field for field in [*plan.schema, *added]}
    return dataclasses.replace(
        plan, schema=pa.schema(merged.values()), transform_columns=[field.name for field in added]
    )


def _own_fields(settings: Settings) -> list[pa.Field]:
    how = settings.preparation
    wanted = {
        pa.field(names.CODES, CODES_TYPE): True,
        pa.field(names.RIGHT_CODES, CODES_TYPE): how.channels == "separate",
        **{pa.field(name, pa.int64()): True for name in (names.FRAMES, names.SAMPLES, names.ROW)},
        **{pa.field(name, pa.float64()): True for name in names.LEVELS},
        pa.field(names.OFFSET, pa.float64()): how.shortens,
        pa.field(names.GAIN, pa.float64()): how.loudness is not None,
        pa.field(names.LATENT_PATH, pa.string()): settings.latents is not None,
    }
    return [field for field, applies in wanted.items() if applies]


def request_for(plan: Plan, settings: Settings, listing: Listing) -> Request:
    rate, sha256 = plan.provenance.sample_rate, plan.first_version < 3
    return Request(rate, settings.preparation, plan.text_column, listing.started, sha256)


def _transform_fields(listing: Listing, request: Request) -> list[pa.Field] | None:
    """The columns that the transform gives its first rows. None if it keeps no row."""
    source, changed = listing.source, []
    with Readers(1) as readers:
        for loaded in readers.load(Rows(source, source.scan(), request)):
            with unless_bad_input():
                pieces = itertools.islice(loaded.pieces, _TRANSFORMED_ROWS_SURVEYED)
                changed += [dict(piece.columns) for piece in pieces]
            if len(changed) >= _TRANSFORMED_ROWS_SURVEYED:
                break
    survey, given = ColumnSurvey("transform", {}), {field.name: field for field in listing.fields}
    survey.add([{name: plain(value) for name, value in row.items()} for row in changed])

    def is_new(field: pa.Field) -> bool:
        values = (plain(row.get(field.name)) for row in changed)
        return field.name not in given or not all(
            columns.fits(v, given[field.name]) for v in values
        )

    fields = [f for f in survey.fields() if f.name not in names.OWN_COLUMNS and is_new(f)]
    return fields if changed else None


def check_same_codes(stored: Plan, plan: Plan, folder: Location, settings: Settings) -> None:
    """Refuse what no update can follow."""
    if stored.is_saved_view:
        raise CodeclabError(
            f"{folder}: holds a saved view, which has no source; choose another output"
        )
    if found := stored.code_differences(plan):
        raise CodeclabError(
            f"{folder}: holds a corpus that differs from this run ({'; '.join(found)}); repeat "
            "the first command, choose another output, or delete that folder"
        )
    if stored.format_version == 1 and not (settings.trust_version_1 and settings.part.hosts == 1):
        raise CodeclabError(
            f"{folder}: has format version 1, which kept no record of the audio and misread some "
            "sources; tokenize into a new folder, or if you know that its codes are right, run "
            "once on one host with --trust-version-1"
        )


def check_same_source(
    stored: Plan, plan: Plan, listing: Listing, folder: Location, settings: Settings
) -> None:
    """Without `update`, only failed rows may have been mended or removed."""
    if settings.update or stored.has_same_rows(plan):
        return
    found = stored.layout_differences(plan)
    if found or (found := _source_changes(stored, plan, listing, folder)):
        raise source_has_changed(folder, "; ".join(found))


def source_has_changed(folder: Location, how: str) -> CodeclabError:
    return CodeclabError(
        f"{folder}: holds a corpus that differs from this run ({how}); pass --update to follow the "
        "change, repeat the first command, or choose another output"
    )


def _source_changes(stored: Plan, plan: Plan, listing: Listing, folder: Location) -> list[str]:
    is_migration = stored.format_version < FORMAT_VERSION
    if stored.digests == plan.digests and is_migration:
        return []
    written = shards.open_shards(stored, folder, range(stored.num_shards))
    if (
        stored.digests != plan.digests
        and len(written) == stored.num_shards >= 1
        and plan.rows <= stored.rows
    ):
        now = iter(listing.hashes(range(plan.rows)).tolist())
        good = np.concatenate([shard.records()["listed"] for shard in written.values()])
        if all(listed in now for listed in good.tolist()):  # each, and in their order
            return []
    if stored.rows != plan.rows:
        return [f"source rows {stored.rows:,} against {plan.rows:,}"]
    before, after = ({f"{f.name} ({f.type})" for f in p.schema} for p in (stored, plan))
    if before != after and not is_migration:
        return [f"the source's columns: {', '.join(sorted(before ^ after))}"]
    changed = (n for n in range(plan.num_shards) if stored.digests[n] != plan.digests[n])
    rows = plan.rows_of(next(changed, 0))
    return [f"the source has changed within rows {rows.start + 1:,} to {rows.stop:,}"]
