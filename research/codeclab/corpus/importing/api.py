"""`codeclab.import_codes`: all that the command `import` does."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from codeclab.checks import brief, whole_number
from codeclab.corpus.format import column_types, columns, imported
from codeclab.corpus.format.layout import KINDS
from codeclab.corpus.format.own_columns import (
    CODES,
    FRAMES,
    LATENT_PATH,
    OWN_COLUMNS,
    ROW,
    SAMPLES,
    free_names,
)
from codeclab.corpus.format.plan import Origin, Plan, shard_rows_for
from codeclab.corpus.importing.base import CodesSource
from codeclab.corpus.importing.cells import Cell
from codeclab.corpus.importing.clips import ClipReader
from codeclab.corpus.importing.opening import open_codes
from codeclab.corpus.importing.writing import Importer
from codeclab.corpus.reading.corpus import Corpus, open_corpus
from codeclab.errors import CodeclabError, warn
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance
from codeclab.sources.options import SourceOptions
from codeclab.storage.files import PathLike, atomic_path, check_writable
from codeclab.storage.locations import Location
from codeclab.tokenizer import Tokenizer, load
from codeclab.tokenizer.decoder_input import CodesLayout, check_layout

_MEASURES = (FRAMES, SAMPLES, ROW)


def import_codes(
    source: PathLike | pa.Table | Iterable[object],
    out: PathLike,
    model: PathLike | Tokenizer | None = None,
    *,
    codes_column: str | Sequence[str] | None = None,
    layout: CodesLayout | None = None,
    codes_per_frame: int | None = None,
    text_column: str | None = None,
    skip_bad: bool = False,
    progress: bool = True,
) -> Corpus:
    """Make a corpus of codes that exist already, with no audio and no encoding.

    A row's codes are [frames, codebooks] or [codebooks, frames], perhaps under a leading axis of
    one, or a sequence for each of SNAC's levels. Its other columns are kept, and one such as
    `num_frames` or `length` says where padding starts. Memory does not grow with the source.

    Args:
        source: Parquet or Arrow files, as a file, folder, pattern or URL; a folder of `.npy`,
            `.npz` or `.pt` files, one for each clip; a JSON Lines or CSV manifest whose cells are
            codes or name such files; or a `datasets` object, a table, a frame, or an iterable of
            dicts or arrays.
        out: A new folder or URL.
        model: The tokenizer that made the codes, or what `codeclab.load` takes. Every id is
            checked against it. Our own exports and `.npz` files record it, and need none.
        codes_column: By default the one with a usual name, such as `codes` or `audio_tokens`.
            Give a list if each level or codebook has a column of its own.
        layout: "frames_first" or "codebooks_first". By default the one layout that fits every
            row. If both do, the source is refused.
        codes_per_frame: For codes that are one flat list. Above 1, give `layout` too.
        text_column: The transcripts, if their column has no usual name.
        skip_bad: Leave out the rows whose codes are missing, misshapen or outside their codebooks,
            and list them in the corpus's `failures`. By default such a row is refused.
        progress: Whether long work shows a bar.

    Returns:
        The corpus, as `open_corpus` gives it. Its `is_imported` is true.

    Raises:
        CodeclabError: If the source or a row does not fit the model, the layout is in doubt, or
            `out` is not empty. Nothing is written then.
    """
    folder = Location.of(out)
    _check_empty(folder)
    wanted = [codes_column] if isinstance(codes_column, str) else list(codes_column or ())
    if layout is not None:
        check_layout(layout)
    if len(wanted) > 1:
        if layout == "frames_first":
            raise CodeclabError("layout: several columns each hold a codebook; leave it out")
        layout = "codebooks_first"
    if codes_per_frame is not None:
        codes_per_frame = whole_number("codes_per_frame", codes_per_frame)
    if not isinstance(model, str | os.PathLike | Tokenizer | None):
        raise CodeclabError(f"model is {brief(model)}; give a name, a path or a Tokenizer")

    opened = open_codes(source, wanted, progress)
    if not opened.count:
        raise CodeclabError(f"{opened.name}: has no rows; check the source")
    if _has_our_columns(opened):
        if layout == "codebooks_first":
            raise CodeclabError(
                f"{opened.name}: came from codeclab, so it is [frames, codebooks]; leave the "
                "layout out"
            )
        layout = "frames_first"
    reader = _reader_for(opened, model, layout, codes_per_frame)
    reader = dataclasses.replace(reader, is_own_export=_has_our_columns(opened))
    if not reader.codebooks:
        reader = reader.decided(_named_cells(opened), skip_bad=skip_bad)
    if not reader.codebooks:
        raise CodeclabError(f"{opened.name}: no row has any codes; check the source and its column")

    importer = Importer(opened, reader, _plan(opened, reader, text_column), skip_bad)
    with _whole_or_nothing(folder) as partial:
        importer.write(partial, progress)
    corpus = open_corpus(out)
    if failures := corpus.failures:
        warn(
            f"{len(failures):,} of {opened.count:,} rows were left out, and are listed in "
            f"{folder / 'failures'}. The first is {failures[0]['cause']}"
        )
    return corpus


def _check_empty(folder: Location) -> None:
    if folder.local:
        check_writable(Path(folder.path))
    if folder.is_file() or folder.names():
        raise CodeclabError(f"{folder}: is not empty; import to a new folder")


@contextlib.contextmanager
def _whole_or_nothing(folder: Location) -> Iterator[Location]:
    """Where to write. A store cannot rename a folder, so there a failure removes the shards."""
    if folder.local:
        with atomic_path(Path(os.path.realpath(folder.path))) as partial:
            yield Location.of(partial)
        return
    try:
        yield folder
    except BaseException:
        with contextlib.suppress(CodeclabError):
            for kind in KINDS:
                (folder / kind).remove_folder()
        raise


def _named_cells(source: CodesSource) -> Iterator[tuple[str, Cell]]:
    return ((source.where(row), row.cell) for batch in source.batches() for row in batch.rows)


def _reader_for(
    source: CodesSource,
    model: PathLike | Tokenizer | None,
    layout: CodesLayout | None,
    codes_per_frame: int | None,
) -> ClipReader:
    """What the source records of its model comes first, since that has the window and precision."""
    recorded, codebooks = _recorded_model(source)
    if model is None:
        if recorded is None:
            raise CodeclabError(
                f"{source.name}: does not record which model made its codes; give that model "
                "(--model)"
            )
        needs_provenance = source.export is None
        return ClipReader(recorded, codebooks, layout, None, codebooks, needs_provenance)

    codec = (model if isinstance(model, Tokenizer) else load(model, mesh="cpu:0")).codec
    codec.refresh()
    named = codec.provenance
    if recorded:
        # A code stands for the same sound whatever window and precision chose it.
        alike = dataclasses.replace(recorded, window=named.window, precision=named.precision)
        if found := alike.differences(named):
            raise CodeclabError(
                f"{source.name}: records another model than the one given ({', '.join(found)}); "
                "leave the model out"
            )
    if codes_per_frame:
        codec.codebooks_kept(codes_per_frame)
    return ClipReader(recorded or named, codec.num_codebooks, layout, codes_per_frame, codebooks)


def _recorded_model(source: CodesSource) -> tuple[Provenance | None, int]:
    """The provenance and the codebooks that an export, or the first good row, records."""
    if source.export:
        return Provenance.from_json(source.export.provenance), source.export.num_codebooks
    good = (cell for _, cell in _named_cells(source) if not isinstance(cell, CodeclabError))
    first = next(good, None)
    if isinstance(first, Codes) and first.provenance:
        return first.provenance, first.shape[1]
    return None, 0


def _has_our_columns(source: CodesSource) -> bool:
    """True for an export, also once `datasets` has rewritten it and dropped its footers."""
    schema = source.schema
    has_measures = all(n in schema.names and schema.field(n).type == pa.int64() for n in _MEASURES)
    return has_measures and CODES not in schema.names


def _plan(source: CodesSource, reader: ClipReader, text_column: str | None) -> Plan:
    """Its `digests` are still to come."""
    export, names = source.export, source.schema.names
    if text_column and text_column not in names:
        raise CodeclabError(
            f"{source.name}: has no column {text_column!r}; choose from {', '.join(names)}"
        )
    kept = [n for n in OWN_COLUMNS if n in names and n != LATENT_PATH and _has_our_columns(source)]
    ours = [name for name in OWN_COLUMNS if name in (CODES, *_MEASURES, *kept)]
    renamed = {name: new for name, new in free_names(names).items() if name not in kept}
    theirs = [
        field.with_name(renamed.get(field.name, field.name))
        for field in source.schema
        if field.name not in kept
    ]
    fields = {field.name: field for field in [*theirs, *map(column_types.own_field, ours)]}
    order = dict.fromkeys([*(export.columns if export else ()), *fields])
    schema = pa.schema(fields[name] for name in order if name in fields)
    if export and text_column is None:
        text_column = export.text_column
    return Plan(
        source=source.name,
        provenance=imported.marked(reader.provenance),
        num_codebooks=reader.codebooks,
        latents=None,
        audio_column=None,
        text_column=SourceOptions(text_column=text_column).column("text", schema.names),
        rows=source.count,
        shard_rows=shard_rows_for(source.count),
        # As a stored plan gives it back, which for a map differs in the names of its parts.
        schema=columns.schema_from_text(columns.schema_to_text(schema)),
        renamed=renamed,
        digests=[],
        preparation=export.preparation if export else {},
        own_columns=ours,
        origins=[Origin(path=None, options=o) for o in export.readings] if export else [],
        is_saved_view=True,  # which likewise has no source to follow
        text_copied_from=export.text_copied_from if export else None,
    )
