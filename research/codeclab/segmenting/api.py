"""`codeclab.segment`: all that the command of that name does."""

from __future__ import annotations  # or `help` spells out ArrayLike

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from codeclab import cluster, hosts
from codeclab.corpus.format.shards import Failure
from codeclab.corpus.inputs.listing import Listing
from codeclab.corpus.job.executors import Executor, LocalExecutor
from codeclab.corpus.job.ray_executor import files_to_check, on_ray
from codeclab.corpus.reading.corpus import opened_if_corpus
from codeclab.errors import CodeclabError, warn
from codeclab.evaluation.metrics.registry import MetricLike
from codeclab.recognition import recogniser
from codeclab.runtime.mesh import MeshLike, arrange, make_mesh, on_cpu
from codeclab.segmenting import folder as files
from codeclab.segmenting.job import Plan, run_job
from codeclab.segmenting.models import Models, check_metrics
from codeclab.segmenting.named_files import named_files
from codeclab.segmenting.options import Options
from codeclab.segmenting.summary import Summary
from codeclab.segmenting.voices import Embed
from codeclab.sources import api as sources
from codeclab.storage.files import PathLike
from codeclab.storage.locations import Location


def segment(
    source: sources.Speech,
    out: PathLike,
    *,
    aligner: PathLike = recogniser.DEFAULT,
    asr: PathLike | Callable[[np.ndarray, int], str] = "openai/whisper-small",
    language: str | None = None,
    min_seconds: float = 0.0,
    max_seconds: float = 30.0,
    min_confidence: float = 0.6,
    rttm: PathLike | None = None,
    speaker_model: PathLike | Embed | None = None,
    speaker_distance: float | None = None,
    metrics: MetricLike | Iterable[MetricLike] = (),
    drop_corrections: str | Sequence[str] = (),
    part: str | tuple[int, int] | None = None,
    ray: str | None = None,
    mesh: MeshLike = None,
    progress: bool = True,
    on_failure: Callable[[Failure], None] | None = None,
    **source_options: sources.OptionValue,
) -> Summary:
    """Cut long recordings into sentences, with their text and word times. No audio is written.

    Call it again to resume, or after the source or an option has changed. Only what has changed is
    worked on, and your corrections of `metadata.jsonl` are kept.

    Args:
        source: Recordings that are files: a folder, a manifest, a list of paths, or rows. A text
            comes from the row, or from a `.txt`, `.json`, `.srt` or `.vtt` file beside the audio.
        out: A folder or URL. It becomes a source for every command.
        aligner: The hub id or folder of a wav2vec 2.0 or HuBERT model with a CTC head, for the
            recordings' language. The default is English.
        asr: Transcribes the recordings that have no text: a Whisper, which takes the `torch`
            extra; a CTC model; or `asr(wave, rate)`, which gives the text of up to 28 s of mono
            float32 audio at 16 kHz.
        language: A code such as "de", for Whisper and for the abbreviations that end no sentence.
        min_seconds: Join a shorter sentence to a neighbour, or else leave it out. None is joined
            across a change of speaker or a gap of 2 s.
        max_seconds: Divide a longer sentence at its best pause.
        min_confidence: Leave out a sentence whose letters the aligner finds less probable, on
            average. 0 keeps every sentence that is placed at all.
        rttm: A file of speakers' turns, or a folder of them. By default `talk.rttm` is used if it
            lies beside `talk.wav`.
        speaker_model: Tell speakers apart by their voices: a model that transformers'
            `AutoModelForAudioXVector` loads, or `embed(wave, rate)`, which gives a clip's vector.
        speaker_distance: The mean cosine distance above which two groups of clips are two
            speakers. By default it is worked out for each recording.
        metrics: Each adds a column: "dnsmos", "wer" or "cer" (the aligner's own transcript against
            the text), or an `evaluation.Metric` that needs no reference. It gets 16 kHz audio.
        drop_corrections: The ids of recordings whose corrections you give up.
        part: This host's share: `(i, n)` or "I/N", counted from 0, or "slurm" or "jax".
        ray: The address of a Ray cluster to work on, or "auto".
        mesh: The devices, as for `codeclab.load`. Each takes a recording at a time.
        progress: Whether to show the first rows as they were understood, and progress bars.
        on_failure: Hears of each recording that fails. Without it, one warning counts them.
        **source_options: The command's source flags, such as `text_column` and `audio_root`.

    Returns:
        A summary with the hours kept and left out, and the failures. It is also the path `out`.

    Raises:
        CodeclabError: The source, a model or an option cannot be used, or `out` holds something
            else.
    """
    options = Options(
        aligner=aligner,
        asr=asr,
        language=language,
        min_seconds=min_seconds,
        max_seconds=max_seconds,
        min_confidence=min_confidence,
        speaker_model=speaker_model,
        speaker_distance=speaker_distance,
        metrics=_as_tuple(metrics),
    )
    if rttm is not None and speaker_model is not None:
        raise CodeclabError("rttm and speaker_model: each names the speakers; give one of them")
    check_metrics(options)
    reading, folder = sources.source_options(source_options), Location.of(out)
    share = hosts.find_part(part)
    if ray is not None and (share.hosts > 1 or mesh not in (None, "cpu")):
        raise CodeclabError(
            "ray: shares out the recordings itself, one to each GPU; leave out --part, and give "
            "no --devices but cpu"
        )
    files.check(folder, Location.of(source) if isinstance(source, str | os.PathLike) else None)
    source = named_files(source, reading) or opened_if_corpus(source)

    with contextlib.ExitStack() as stack:
        joined = None if ray is None else stack.enter_context(cluster.join(ray))
        listing = Listing(sources.open_source(source, reading), progress)
        turns = None if rttm is None else Location.of(rttm)
        plan = Plan.of(listing, folder, turns, _as_tuple(drop_corrections))
        executor: Executor[Models]
        if joined is None:
            executor = _on_this_host(options, mesh)
        else:
            gpus = 0 if mesh else None
            models = (aligner, asr, speaker_model)
            paths = [os.fspath(model) for model in models if isinstance(model, str | os.PathLike)]
            joined.check_visible(files_to_check(listing) + paths, writes_to=[out], gpus=gpus)
            load = functools.partial(Models, options, mesh)
            executor = stack.enter_context(on_ray(joined, load, readers=1, gpus=gpus))
        summary = run_job(plan, share, executor, progress, on_failure or _ignore)
    if summary.failures and on_failure is None:
        warn(summary.where_failures_are)
    return summary


def _on_this_host(options: Options, wanted: MeshLike) -> LocalExecutor[Models]:
    mesh = make_mesh(wanted)
    devices = list(mesh.devices.flat)[: 1 if on_cpu(mesh) and wanted is None else None]
    models = [Models(options, arrange([device])) for device in devices]
    return LocalExecutor(models[0], models, readers=1, runs_users_code=True)


def _as_tuple(given: object) -> tuple[Any, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(given)
    return () if given is None else (given,)


def _ignore(failure: Failure) -> None:
    pass
