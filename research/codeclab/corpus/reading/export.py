"""Named splits as a data set that `datasets.load_dataset` opens, with its card."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from codeclab.checks import brief
from codeclab.corpus.format import columns, names
from codeclab.corpus.format.shards import StoredRow, to_parquet
from codeclab.corpus.reading import paths
from codeclab.corpus.reading.corpus import Corpus
from codeclab.display import pages
from codeclab.errors import CodeclabError
from codeclab.storage.files import PathLike, atomic_path, check_local
from codeclab.tokenizer.codes_files import ALIASES

_CODES_A_FILE = 1 << 25  # about 50 MB
_MEANINGS = {
    names.CODES: "the codes, [frames, codebooks]",
    names.RIGHT_CODES: "the codes of the right channel; the other column has the left",
    names.FRAMES: "frames of codes",
    names.SAMPLES: "the audio's length at the model's rate",
    names.ROW: "the row's number in its source",
    names.PEAK: "the largest sample, where 1 is full scale, before any gain",
    names.LEVEL: "the RMS level in dB below full scale, before any gain",
    names.CLIPPED: "the share of samples at full scale",
    names.OFFSET: "seconds from the start of the source's audio",
    names.GAIN: "the gain that evened the loudness",
}


def export(
    splits: Mapping[str, Corpus] | Corpus, out: PathLike, *, model: str | None = None
) -> Path:
    """Write corpora or views as Parquet files with a data set card, ready for the Hugging Face hub.

    Absolute paths and URLs of audio are written without the folder that they share, so that the
    data set does not name your disks.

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
    schema = pa.schema(f for f in whole.schema() if f.name != names.LATENT_PATH)
    roots = paths.shared_folders(whole, schema)
    with atomic_path(folder) as partial:
        (partial / "data").mkdir(parents=True)
        for name, split in splits.items():
            for number, rows in enumerate(_files(split, roots)):
                data = to_parquet(columns.to_table(rows, schema), {})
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


def _files(split: Corpus, roots: Mapping[str, str]) -> Iterator[list[StoredRow]]:
    rows, size = [], 0
    for row in split:
        row |= {name: paths.shortened(row[name], name, root) for name, root in roots.items()}
        rows.append(row)
        if (size := size + row[names.CODES].size) >= _CODES_A_FILE:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


def _card(splits: Mapping[str, Corpus], whole: Corpus, schema: pa.Schema, model: str | None) -> str:
    made_by = whole.provenance
    preparations: Sequence[object] = [folder.plan.preparation for folder in whole.folders]
    described = [
        (
            field.name,
            "JSON text" if columns.holds_json(field) else _type_name(field),
            _MEANINGS.get(field.name, "from the source"),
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
