"""`codeclab.tokenize`: all that the command of that name does."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Literal

from codeclab import cluster, hosts
from codeclab.checks import brief, whole_number
from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.inputs.settings import Settings, Summary
from codeclab.corpus.inputs.stream import RowStream
from codeclab.corpus.job import destination, driver
from codeclab.corpus.job.dry_run import Estimate, estimate
from codeclab.corpus.job.executors import Executor
from codeclab.corpus.job.planning import CodecFacts
from codeclab.corpus.job.ray_executor import SentOnce, files_to_check, on_ray
from codeclab.corpus.preparation.options import Preparation, Transform
from codeclab.corpus.reading.as_source import CorpusSource, origin_of, with_working_folder
from codeclab.corpus.reading.corpus import Corpus, opened_if_corpus
from codeclab.corpus.reading.folder import CorpusFolder
from codeclab.display import bars
from codeclab.errors import CodeclabError, warn
from codeclab.runtime.mesh import MeshLike
from codeclab.sources import api as sources
from codeclab.sources.base import Source
from codeclab.storage.files import PathLike
from codeclab.storage.locations import Location
from codeclab.tokenizer import Tokenizer, load
from codeclab.tokenizer.codec import Codec

MOST_WORKERS = 1024


class Tokenized(Corpus):
    """The corpus that `tokenize` left, with a `summary` of what this host's part holds."""

    def __init__(self, folder: Location, summary: Summary, open_sources: Sequence[Source]) -> None:
        super().__init__([CorpusFolder(folder, sources=open_sources)])
        # Read now, as `open_corpus` does. A part waits until asked: others are still writing.
        if summary.part.hosts == 1:
            len(self)
        self.summary = summary


def tokenize(
    source: sources.Speech,
    out: PathLike,
    model: PathLike | Tokenizer = "qwen",
    *,
    num_codebooks: int | None = None,
    latents: bool | Literal["quantized", "continuous"] | None = None,
    loudness: float | None = None,
    trim: bool = False,
    max_seconds: float | None = None,
    channels: Literal["mix", "separate"] = "mix",
    transform: Transform | None = None,
    transform_version: str | None = None,
    update: bool = False,
    prune: bool = False,
    trust_version_1: bool = False,
    part: str | tuple[int, int] | None = None,
    ray: str | None = None,
    shard_rows: int | None = None,
    workers: int | None = None,
    dry_run: bool = False,
    window: int | None = None,
    precision: Literal["float32", "tensorfloat32", "bfloat16"] | None = None,
    mesh: MeshLike = None,
    progress: bool = True,
    on_failure: Callable[[Failure], None] | None = None,
    **source_options: sources.OptionValue,
) -> Tokenized | Estimate:
    """Encode every row of a source into a corpus of Parquet shards. Call it again to resume.

    Args:
        source: A folder of audio, a manifest, or shards, as a path or URL; a list of audio files;
            another corpus or a view of one; or any iterable of dicts, such as a list, a generator
            or a `datasets` object. A dict's audio is a path, a file's bytes, or
            `{"array": ..., "sampling_rate": ...}`.
        out: The corpus's folder or URL.
        model: A tokenizer, or what `codeclab.load` takes, with `window`, `precision` and `mesh`.
        num_codebooks: Keep only the first ones.
        latents: Also write a `.pt` file for each row: "quantized" (or True), or "continuous".
        loudness: Scale each row to this many LUFS, or less if its peak would pass -1 dBFS.
        trim: Remove the silence at each row's ends, and drop rows that are all silence.
        max_seconds: Cut longer rows at their pauses. A transcript is divided by the row's word
            times, and without those a piece's text is None.
        channels: "separate" encodes a stereo file's left side as `audio_codes` and its right as
            `audio_codes_right`.
        transform: `transform(audio, row)` gets float32 samples at the model's rate, after cutting
            and trimming, and a dict of the row's fields. It returns the audio, `(audio, row)`, or
            None to drop the row. It is called once for each piece, by several threads at once.
            A later run calls it again on the stored rows, and refuses if the result differs.
        transform_version: A name for the transform as it is now, such as "v2". With it you vouch
            that a transform of the same version is unchanged, and nothing is run again.
        update: Follow a source that has changed, which is otherwise refused. Only new and
            changed audio is encoded, and the rows that the source no longer has are removed.
        prune: As `update`, and also drop codes whose audio is gone or cannot be read.
        trust_version_1: Go on with a corpus of format version 1, and keep its codes.
        part: This host's share: `(i, n)` or "I/N", counted from 0, or "slurm" or "jax".
        ray: The address of a Ray cluster that you have started, or "auto". Its workers each load
            the model once, and take shards as they become free.
        shard_rows: Source rows in each shard. By default 256 to 4096, by the source's size.
        workers: Threads or processes that read audio. By default one for each core.
        dry_run: Write nothing. Check the source, and estimate its hours and disk.
        progress: Whether to show the first rows as they were understood, and progress bars.
        on_failure: Hears of each bad row as it is met. Without it, one warning counts them.
        **source_options: The command's source flags, such as `text_column`, `columns`,
            `audio_root` and `encoding`.

    Returns:
        The corpus, as `open_corpus` gives it, with a `summary` of this run. Bad rows are left
        out, and listed in its `failures`. A dry run returns an estimate.

    Raises:
        CodeclabError: The source cannot be used, or `out` holds something else.
    """
    options, folder = sources.source_options(source_options), Location.of(out)
    if isinstance(source, str | os.PathLike) and Location.of(source).path != folder.path:
        source = opened_if_corpus(source)
    if ray is not None and callable(transform):
        transform = SentOnce(transform)
    settings = Settings(
        num_codebooks=num_codebooks,
        latents=_latents(latents),
        preparation=Preparation(
            loudness, trim, max_seconds, channels, transform, transform_version
        ),
        shard_rows=None if shard_rows is None else whole_number("shard_rows", shard_rows),
        part=hosts.find_part(part),
        workers=None if workers is None else whole_number("workers", workers, most=MOST_WORKERS),
        progress=progress,
        update=update or prune,
        prune=prune,
        trust_version_1=trust_version_1,
        origins=list(filter(None, [origin_of(source, options)])),
    )
    if settings.latents and channels == "separate":
        raise CodeclabError("latents: are written for one channel; leave out channels='separate'")
    # What is quick to refuse comes before the listing, and that before the model is fetched.
    if isinstance(source, str | os.PathLike):
        destination.check_apart(Location.of(source), folder, with_latents=bool(settings.latents))
    stored = destination.stored_plan(folder, with_latents=bool(settings.latents))
    load_codec = _codec_loader(model, window, precision, mesh)
    if ray is not None:
        _check_for_ray(settings, mesh)

    with contextlib.ExitStack() as stack:
        joined = None if ray is None else stack.enter_context(cluster.join(ray))
        rows: Listing | RowStream
        if sources.is_stream(source):
            rows_a_shard = settings.shard_rows or (stored.shard_rows if stored else None)
            rows = RowStream(sources.stream_rows(source, options), options, rows_a_shard)
        else:
            rows = Listing(sources.open_source(source, options), progress)
        listing = rows.listing if isinstance(rows, RowStream) else rows

        origins = [with_working_folder(origin, listing.source) for origin in settings.origins]
        settings = dataclasses.replace(settings, origins=origins)

        executor: Executor[Codec]
        with bars.Status(progress, "loading the model"):
            if joined is None:
                codec = load_codec()
                facts, executor = (
                    CodecFacts.of(codec, settings),
                    driver.on_this_host(codec, settings),
                )
            else:
                gpus, files = 0 if mesh else None, files_to_check(listing)
                files += [] if isinstance(model, Tokenizer) else [os.fspath(model)]
                joined.check_visible(files, writes_to=[] if dry_run else [out], gpus=gpus)
                sent = [transform] if isinstance(transform, SentOnce) else []
                workers_on_ray = on_ray(
                    joined, load_codec, readers=settings.workers, gpus=gpus, functions=sent
                )
                executor = stack.enter_context(workers_on_ray)
                facts = executor.call(functools.partial(CodecFacts.of, settings=settings))
        report = on_failure or _ignore
        if dry_run:
            return estimate(
                facts, listing, stored, folder, settings, report, is_stream=rows is not listing
            )
        summary = driver.run_job(rows, folder, settings, facts, executor, report)
    if summary.failures and on_failure is None:
        warn(summary.where_failures_are)
    return Tokenized(folder, summary, _open_sources(listing.source) if rows is listing else ())


def _open_sources(source: Source) -> Sequence[Source]:
    return source.open_sources if isinstance(source, CorpusSource) else [source]


def _ignore(failure: Failure) -> None:
    pass


def _latents(given: object) -> str | None:
    if given is None or isinstance(given, bool):
        return "quantized" if given else None
    if given not in ("quantized", "continuous"):
        raise CodeclabError(f"latents is {brief(given)}; give 'quantized' or 'continuous'")
    return str(given)


def _check_for_ray(settings: Settings, mesh: MeshLike) -> None:
    if settings.part.hosts > 1:
        raise CodeclabError("part and ray: Ray shares out the shards itself; give one of the two")
    if mesh not in (None, "cpu"):
        raise CodeclabError(
            f"devices {brief(mesh)}: on Ray each worker takes one GPU; leave the devices out, or "
            "give 'cpu' to leave the GPUs alone"
        )


def _codec_loader(
    model: PathLike | Tokenizer,
    window: int | None,
    precision: Literal["float32", "tensorfloat32", "bfloat16"] | None,
    mesh: MeshLike,
) -> Callable[[], Codec]:
    """What loads the model, here or on a worker."""
    if isinstance(model, str | os.PathLike):
        return lambda: load(model, window=window, precision=precision or "float32", mesh=mesh).codec
    if not isinstance(model, Tokenizer):
        raise CodeclabError(f"model is {brief(model)}; give a name, a path or a Tokenizer")
    if any(option is not None for option in (window, precision, mesh)):
        raise CodeclabError(
            "window, precision and mesh: a Tokenizer has its own; give them to codeclab.load"
        )
    return lambda: model.codec
