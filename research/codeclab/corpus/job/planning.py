"""The plan of a whole corpus, and whether it may follow the plan that its folder has."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from codeclab.corpus.format import column_types, columns, own_columns, shards
from codeclab.corpus.format.plan import FORMAT_VERSION, Plan, shard_rows_for
from codeclab.corpus.inputs.decode_row import Request
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings
from codeclab.corpus.preparation.pieces import Rules
from codeclab.corpus.reading.as_source import CorpusSource
from codeclab.corpus.update import migration
from codeclab.errors import CodeclabError
from codeclab.formats.provenance import Provenance
from codeclab.storage.locations import Location
from codeclab.tokenizer.codec import Codec


class CodecFacts(NamedTuple):
    """All that the driver knows of the model, which may be loaded on other hosts alone."""

    provenance: Provenance
    num_codebooks: int  # that the run keeps
    latent_width: int = 0  # if the run writes latents

    @classmethod
    def of(cls, codec: Codec, settings: Settings) -> "CodecFacts":
        """Raises if the codec cannot do what the settings ask."""
        codec.check_encoder(latents=bool(settings.latents))
        width = codec.latent_width if settings.latents else 0
        return cls(codec.provenance, codec.codebooks_kept(settings.num_codebooks), width)


def make_plan(listing: Listing, codec: CodecFacts, settings: Settings, stored: Plan | None) -> Plan:
    """What the corpus is to hold. A plain rerun keeps the forms that the `stored` plan has."""
    source = listing.source
    if isinstance(source, CorpusSource) and settings.preparation.shortens:
        source.check_one_reading()
    shard_rows = settings.shard_rows or (
        stored.shard_rows if stored else shard_rows_for(len(listing))
    )
    kept = stored if stored and not settings.update and not migration.is_needed(stored) else None
    ours = list(kept.own_columns) if kept else _own_columns(listing, settings)
    # A source's own codes and their measures, as another corpus has them, are replaced.
    replaced = source.own_columns if isinstance(source, CorpusSource) else [own_columns.CODES]
    theirs = [field for field in listing.fields if field.name not in replaced]
    renamed = own_columns.free_names([field.name for field in theirs])
    fields = [field.with_name(renamed.get(field.name, field.name)) for field in theirs]
    schema = pa.schema([*fields, *map(column_types.own_field, ours)])
    # As a stored plan gives it back, which for a map differs in the names of its parts.
    schema = columns.schema_from_text(columns.schema_to_text(schema))

    preparation = settings.preparation.to_json()
    if stored and stored.has_transform and "transform" in preparation:
        preparation["transform"] = stored.preparation["transform"]  # its name proves nothing
    return Plan(
        source.name,
        codec.provenance,
        codec.num_codebooks,
        settings.latents,
        source.options.audio_column,
        source.options.column("text", (field.name for field in theirs)),
        len(listing),
        shard_rows,
        _in_stored_forms(schema, kept, isinstance(source, CorpusSource)) if kept else schema,
        renamed,
        listing.digests(shard_rows),
        first_version=stored.first_version if stored else FORMAT_VERSION,
        preparation=preparation,
        own_columns=ours,
        origins=source.origins if isinstance(source, CorpusSource) else settings.origins,
        read_with=source.options.meanings(),
        adds_times=kept.adds_times if kept else True,
        text_copied_from=source.text_copied_from if isinstance(source, CorpusSource) else None,
    )


def _own_columns(listing: Listing, settings: Settings) -> list[str]:
    how, source = settings.preparation, listing.source
    inherited = source.own_columns if isinstance(source, CorpusSource) else ()
    applies: dict[own_columns.Condition, bool] = {
        "always": True,
        "two channels": how.channels == "separate",
        "pieces": how.shortens or own_columns.OFFSET in inherited,
        "gain": how.loudness is not None or own_columns.GAIN in inherited,
        "latents": settings.latents is not None,
    }
    return [name for name, column in own_columns.TABLE.items() if applies[column.when]]


def _in_stored_forms(schema: pa.Schema, stored: Plan, is_of_corpus: bool) -> pa.Schema:
    """Before version 4, lists and records were JSON text, and a plan had a transform's columns.

    A corpus of a corpus then had the types that its values needed, and not its source's.
    """
    if (
        stored.first_version < 4
        and stored.has_transform
        and set(schema.names) <= set(stored.schema.names)
    ):
        return stored.schema
    keeps_all = is_of_corpus and stored.first_version < 4
    forms = {f.name: f for f in stored.schema if keeps_all or column_types.holds_json(f)}
    return pa.schema(forms.get(field.name, field) for field in schema)


def request_for(plan: Plan, settings: Settings, listing: Listing) -> Request:
    rules = Rules(settings.preparation, plan.provenance.sample_rate, plan.adds_times)
    return Request(rules, plan.text_column, listing.started, plan.first_version)


def check_same_codes(stored: Plan, plan: Plan, folder: Location, settings: Settings) -> None:
    """Refuse what no update can follow."""
    if stored.is_saved_view:
        raise CodeclabError(
            f"{folder}: holds a saved view or imported codes, and follows no source; choose "
            "another output"
        )
    if found := stored.code_differences(plan):
        raise CodeclabError(
            f"{folder}: holds a corpus that differs from this run ({'; '.join(found)}); repeat "
            "the first command, choose another output, or delete that folder"
        )
    migration.check_allowed(stored, folder, settings)


def check_same_source(
    stored: Plan, plan: Plan, listing: Listing, folder: Location, settings: Settings
) -> None:
    """Without `update`, only failed rows may have been mended or removed."""
    if settings.update:
        return
    # One host checks every row's audio, so new flags cannot mix two readings. A part sees too few.
    if settings.part.hosts > 1 and (found := stored.reading_differences(plan)):
        raise source_has_changed(folder, "; ".join(found))
    if stored.has_same_rows(plan):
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
    is_migration = migration.is_needed(stored)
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
