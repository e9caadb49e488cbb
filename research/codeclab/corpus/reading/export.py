"""Named splits as a data set that `datasets.load_dataset` opens, with its card."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from codeclab.checks import brief
from codeclab.corpus.format import column_types, columns, export_footer, own_columns
from codeclab.corpus.format.imported import is_imported
from codeclab.corpus.format.shards import StoredRow, to_parquet
from codeclab.corpus.reading import as_source, paths, saving
from codeclab.corpus.reading.corpus import Corpus
from codeclab.display import pages
from codeclab.display.escaping import markdown_text
from codeclab.errors import CodeclabError
from codeclab.storage.files import PathLike, atomic_path, check_local
from codeclab.tokenizer.codes_files import ALIASES

_CODES_A_FILE = 1 << 25  # about 50 MB
_MEANINGS = {name: column.meaning for name, column in own_columns.TABLE.items()}


def export(
    splits: Mapping[str, Corpus] | Corpus, out: PathLike, *, model: str | None = None
) -> Path:
    """Write corpora or views as Parquet files with a data set card, ready for the Hugging Face hub.

    Lists and records keep their types, and a column that mixes text and numbers becomes text. In
    every string, paths lose the folders that they share and URLs lose their logins and tokens, so
    that the data set does not name your disks. Values that differed still differ.

    Args:
        splits: By name, such as `{"train": train, "validation": valid}`. One alone is "train".
        out: A new local folder.
        model: The name by which readers can load the model, for the card. An alias is known
            by its digest.

    Returns:
        The folder, which `datasets.load_dataset` opens.

    Raises:
        CodeclabError: If the folder has files, a split is empty, or the splits' models differ.
    """
    splits = {"train": splits} if isinstance(splits, Corpus) else splits
    _check(splits, folder := Path(out).expanduser())
    first, *others = splits.values()
    whole = sum(others, first)
    stored = [field for field in whole.schema() if field.name != own_columns.LATENT_PATH]
    theirs = [field.name for field in stored if not _is_ours(field)]
    hiders = paths.hiders(theirs, whole.column)
    exported = {field.name: _exported(whole, field, hiders.get(field.name)) for field in stored}
    schema = pa.schema(column.field for column in exported.values())
    description = _description(whole, schema)
    with atomic_path(folder) as partial:
        (partial / "data").mkdir(parents=True)
        for name, split in splits.items():
            identities = iter(export_footer.identities(split._records(), split._row_audio()))
            for number, rows in enumerate(_files(split, exported)):
                table = columns.to_table(rows, schema)
                known = list(itertools.islice(identities, len(rows)))
                data = to_parquet(table, export_footer.to_metadata(description, name, table, known))
                (partial / "data" / f"{name}-{number:05}.parquet").write_bytes(data)
        (partial / "README.md").write_text(_card(splits, whole, schema, model), encoding="utf-8")
    return folder


def _check(splits: Mapping[str, Corpus], folder: Path) -> None:
    if not isinstance(splits, Mapping) or not splits:
        raise CodeclabError(
            f"splits is {brief(splits)}; give corpora by name, as {{'train': corpus}}"
        )
    for name, split in splits.items():
        if not re.fullmatch(r"\w+", str(name), re.ASCII) or name == "all":
            raise CodeclabError(f"{brief(name)}: cannot name a split; use letters, digits and _")
        if not isinstance(split, Corpus) or not len(split):
            raise CodeclabError(f"{name}: is {brief(split)}; give a corpus or a view that has rows")
    check_local(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CodeclabError(f"{folder}: is not empty; export to a new folder")


def _is_ours(field: pa.Field) -> bool:
    return field.name in own_columns.OWN_COLUMNS or columns.holds_codes(field)


def _description(whole: Corpus, schema: pa.Schema) -> export_footer.Description:
    plans = [folder.plan for folder in whole.folders]
    readings = [as_source.reading_of(origin) for plan in plans for origin in plan.ways_to_audio]
    return export_footer.Description(
        provenance=whole.provenance.to_json(),
        num_codebooks=whole.num_codebooks,
        preparation=saving.preparation_of(plans),
        columns=schema.names,
        own_columns=[n for n in schema.names if any(n in plan.own_columns for plan in plans)],
        text_column=saving.text_column_of(plans, schema),
        text_copied_from=whole._text_copied_from,
        readings=list({ascii(reading): reading for reading in readings}.values()),
    )


class _Column(NamedTuple):
    field: pa.Field
    convert: Callable[[object], object] | None = None


def _exported(corpus: Corpus, field: pa.Field, hide: Callable[[object], object] | None) -> _Column:
    """A column's type in the export, and what gives each of its values there."""
    if _is_ours(field):
        return _Column(field)
    # `datasets` has no type for these two.
    if pa.types.is_map(field.type):
        entry = pa.struct({"key": field.type.key_type, "value": field.type.item_type})
        return _Column(pa.field(field.name, pa.list_(entry)), hide)
    if field.type == pa.uuid():
        return _Column(pa.field(field.name, pa.string()), lambda value: value and str(value))
    if not (hide or column_types.holds_json(field)):
        return _Column(field)
    values = corpus.column(field.name)
    if column_types.holds_json(field) or (hide and column_types.is_like_json(field.type)):
        # The keys of a record may be paths too.
        shown = list(map(hide, values)) if hide else values
        field = column_types.finished(column_types.field_for(field.name, shown), "export")
    if column_types.holds_json(field) and not any(isinstance(v, list | dict) for v in values):
        return _Column(
            pa.field(field.name, pa.string()), lambda v: _as_text(hide(v) if hide else v)
        )
    return _Column(field, hide)


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return None if value is None or column_types.is_nan(value) else columns.to_json(value)


def _files(split: Corpus, exported: Mapping[str, _Column]) -> Iterator[list[StoredRow]]:
    rows, size = [], 0
    converters = {name: convert for name, (_, convert) in exported.items() if convert}
    for row in split:
        row |= {name: convert(row.get(name)) for name, convert in converters.items()}
        rows.append(row)
        if (size := size + row[own_columns.CODES].size) >= _CODES_A_FILE:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _card(splits: Mapping[str, Corpus], whole: Corpus, schema: pa.Schema, model: str | None) -> str:
    made_by = whole.provenance
    preparations: Sequence[object] = [
        plan.preparation | ({"imported": True} if is_imported(plan.provenance) else {})
        for plan in (folder.plan for folder in whole.folders)
    ]
    meanings = dict(_MEANINGS)
    for name, (maker, count, samples) in whole._makers.items():
        if name not in _MEANINGS:
            model_name = markdown_text(f"{maker.architecture} (digest {maker.weights})")
            meanings[name] = f"the clip's codes under {model_name}, [frames, {count}]"
            meanings[samples] = "the audio's length at that model's rate"
    described = [
        (
            field.name,
            "JSON text" if column_types.holds_json(field) else _type_name(field),
            meanings.get(field.name, "from the source"),
        )
        for field in schema
    ]
    return pages.render_markdown(
        "dataset_card.md",
        splits=splits,
        made_by=made_by,
        model=model or ALIASES.get(made_by.weights) or f"path/to/{made_by.architecture}",
        codebooks=whole.num_codebooks,
        preparations=list(dict.fromkeys(map(columns.to_json, preparations))),
        columns=described,
    )


def _type_name(field: pa.Field) -> str:
    return "lists of int32" if columns.holds_codes(field) else str(field.type)
