"""The JSON Lines that Qwen3-TTS's fine-tuning reads: each input row, with its codes added."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from codeclab.corpus.format import layout
from codeclab.corpus.format.columns import to_json
from codeclab.corpus.format.own_columns import CODES, ROW
from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings, Summary
from codeclab.corpus.job import destination, driver
from codeclab.corpus.job.planning import CodecFacts
from codeclab.corpus.preparation.options import Fields
from codeclab.corpus.reading.corpus import Corpus, open_corpus
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.decoders import open_decoder
from codeclab.sources import api as sources
from codeclab.sources.base import Row, Source
from codeclab.sources.manifests.base import Manifest
from codeclab.storage.files import (
    PathLike,
    atomic_write,
    check_local,
    check_not_inputs,
    check_writable,
)
from codeclab.storage.locations import Location
from codeclab.tokenizer import load

REFERENCE = "ref_audio"
_REFERENCE_RATE = 24000  # the only one that the trainer's speaker encoder takes
_REFERENCE_HOP = 256  # of that encoder's mel frames, which the trainer stacks with no padding


def prepare_data(
    source: PathLike,
    output: PathLike,
    model: PathLike,
    device: str | None,
    on_failure: Callable[[Failure], None],
    *,
    any_references: bool = False,
    **source_options: sources.OptionValue,
) -> Summary:
    """Write the manifest `source` to `output`, with each row's codes added.

    The codes gather in a corpus, `OUTPUT.work`, which is deleted once every row is written.
    """
    path = Path(output).expanduser()
    check_local(path)
    manifest = sources.open_source(source, sources.source_options(source_options))
    if not isinstance(manifest, Manifest):
        raise CodeclabError(f"{source}: is not a manifest; give a JSON Lines file")
    work = Location.of(f"{path}.work")
    _check_outputs(manifest, path, work)
    listing = Listing(manifest, show_progress=True)
    if manifest.options.column("text", (field.name for field in listing.fields)) is None:
        raise CodeclabError(f"{source}: has no transcripts; name their column with --text-column")
    if not any_references:
        _check_references(manifest)

    # The output is all that the user keeps, and it lists only the rows that can be read now.
    settings = Settings(update=True, prune=True)
    codec = load(model, mesh=device).codec
    facts, executor = CodecFacts.of(codec, settings), driver.on_this_host(codec, settings)
    summary = driver.run_job(listing, work, settings, facts, executor, on_failure)
    if summary.rows:
        _write_rows(listing, open_corpus(work.path), path)
    if not summary.failures:
        _remove_work(work)
    return summary


def _check_outputs(manifest: Manifest, path: Path, work: Location) -> None:
    if path.is_dir():
        raise CodeclabError(f"{path}: is a folder; name a new file")
    check_writable(path.parent)
    if path.exists():
        check_not_inputs([path], _inputs(manifest))
    destination.check_apart(manifest.location, work, with_latents=False)


def _inputs(manifest: Manifest) -> Iterator[str]:
    yield manifest.location.path
    for row in manifest.scan():
        with unless_bad_input():
            if row.audio and row.audio.home:
                yield row.audio.home.file(row.audio.name).place.path


def _remove_work(work: Location) -> None:
    """Only what a corpus consists of, in case the folder was there before."""
    for name in layout.KINDS:
        (work / name).remove_folder()
    (work / layout.DATASETS_CONFIG).remove()
    (work / layout.PLAN_FILE).remove()
    with contextlib.suppress(OSError):
        os.rmdir(work.path)


def _references(row: Row) -> list[object]:
    """The trainer takes one or a list, opens them all, and uses the first."""
    cell = row.fields.get(REFERENCE)
    return cell if isinstance(cell, list) else [cell] if cell else []


def _check_references(source: Source) -> None:
    """Refuse now what the trainer would stop at later."""

    @functools.lru_cache(maxsize=4096)
    def mel_frames(written: str) -> int:
        place = source.folder.file(written).place
        with place.open() as file, open_decoder(file, written) as decoder:
            if decoder.rate != _REFERENCE_RATE:
                raise CodeclabError(
                    f"{written} is at {decoder.rate} Hz; resample it to {_REFERENCE_RATE} Hz"
                )
            return (decoder.length or 0) // _REFERENCE_HOP

    first: tuple[object, int] | None = None
    for row in filter(lambda row: not row.fault, source.scan()):
        with unless_bad_input() as caught:
            if not (references := _references(row)):
                raise CodeclabError("is missing; give each row a recording of its speaker")
            frames = [mel_frames(str(written)) for written in references]
            first = first or (references[0], frames[0])
            if frames[0] != first[1]:
                raise CodeclabError(
                    f"{references[0]} is not as long as {first[0]}, and the trainer cannot batch "
                    "them; give all rows one reference, or cut them to one length"
                )
        if caught.error:
            raise CodeclabError(
                f"{source.where(row)}: {REFERENCE} {caught.error}; or pass --any-references"
            )


def _write_rows(listing: Listing, corpus: Corpus, path: Path) -> None:
    """Fields come from the source itself, so that they keep their order and their types."""
    rows = listing.rows([range(number, number + 1) for number in corpus.column(ROW)])
    with atomic_write(path) as file:
        for [row], encoded in zip(rows, corpus, strict=True):
            fields = _for_the_trainer(listing.source, row) | {CODES: encoded[CODES].tolist()}
            file.write(f"{to_json(fields)}\n".encode())


def _for_the_trainer(source: Source, row: Row) -> Fields:
    """It reads `audio` and `text` by those names, and opens paths from its working folder."""

    def absolute(written: object) -> object:
        with unless_bad_input():
            place = source.folder.file(written).place
            return os.path.normpath(place.path) if place.local else place.shown
        return written

    complete = source.reader.complete(row)
    names = {source.options.column(role, complete): role for role in ("audio", "text")}
    fields = {
        names.get(name, name): value
        for name, value in complete.items()
        if name in names or name not in names.values()
    }
    fields["audio"] = absolute(row.audio and row.audio.name)
    if references := [absolute(written) for written in _references(row)]:
        fields[REFERENCE] = references if isinstance(fields[REFERENCE], list) else references[0]
    return fields
