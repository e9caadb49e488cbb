"""Clips through one system or several, scored against what went in."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from codeclab.checks import whole_number
from codeclab.corpus.reading.corpus import opened_if_corpus
from codeclab.display import bars
from codeclab.errors import CodeclabError, warn
from codeclab.evaluation import optional
from codeclab.evaluation.inputs import clips, systems
from codeclab.evaluation.inputs.labels import FileLabels, ModelLabels
from codeclab.evaluation.inputs.matching import ClipNames
from codeclab.evaluation.inputs.systems import Counts, Decoded, System, SystemLike, TokenizerSystem
from codeclab.evaluation.metrics import registry
from codeclab.evaluation.metrics.base import Metric
from codeclab.evaluation.metrics.registry import MetricLike
from codeclab.evaluation.records import ORIGINAL
from codeclab.evaluation.report.report import Report
from codeclab.evaluation.scoring import outputs
from codeclab.evaluation.scoring.batches import Scorer
from codeclab.evaluation.scoring.table import Row, ScoreTable
from codeclab.evaluation.scoring.workers import Workers
from codeclab.hosts import usable_cores
from codeclab.sources import api as sources
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.evaluation.metrics.words import Asr
    from codeclab.runtime.mesh import MeshLike

_RATE_WITHOUT_MODELS = 16000


def evaluate(
    source: sources.Speech,
    models: "SystemLike | Sequence[SystemLike] | Mapping[str, SystemLike | list[SystemLike]]",
    *,
    codebooks: Counts | Mapping[str, Counts] = "all",
    metrics: MetricLike | Iterable[MetricLike] | None = None,
    limit: int | None = None,
    examples: int = 4,
    sample_rate: int | None = None,
    progress: bool = True,
    asr: "Asr" = None,
    language: str | None = None,
    speaker_model: PathLike | None = None,
    labels: PathLike | None = None,
    align: bool = True,
    output: PathLike | None = None,
    page: bool = True,
    save_audio: PathLike | None = None,
    workers: int | None = None,
    mesh: "MeshLike" = None,
    on_failure: Callable[[str], None] | None = None,
    **source_options: sources.OptionValue,
) -> Report:
    """Pass a source's clips through each system, and score what comes back.

    Scores are kept on disk as they come. If the call is stopped, the same call goes on from there.

    Args:
        source: What `codeclab.tokenize` takes: a folder, a manifest, shards, audio files, a list
            of dicts, a `datasets` data set, or a corpus or a view of one.
        models: The systems: one, a list, or a dict by name. Each is a tokenizer, what
            `codeclab.load` takes, a `Decoded` folder, or a function `f(wave, rate)` that gives
            audio or `(audio, rate)`. In a dict, a list is the seeds of one system. A sweep's folder
            gives a system for each of its settings. Differences are from the first system.
        codebooks: The numbers of codebooks to decode from, or a dict of those by system. A model
            that cannot keep a number, having fewer or only whole levels, uses the next below.
        metrics: `Metric`s, and names from the manual's page on metrics. The default is
            "mel_distance", "si_sdr", "stoi" and "pesq"; and if a tokenizer has no decoder, also
            "stability" and "entropy_bitrate". Each system gets the metrics that apply to it.
        limit: Use this many clips, taken at even steps through the source.
        examples: How many clips' audio to keep for the page. Each keeps its first 15 s.
        sample_rate: The rate at which audio is compared, from 8 to 48 kHz. By default it is the
            lowest input or output rate of the tokenizers that decode, or else 16,000.
        progress: Whether long work shows a bar.
        asr: The recogniser for "wer" and "cer", as `word_error_rate` takes it.
        language: Of the speech, such as "en", for a multilingual Whisper.
        speaker_model: The x-vector model for "speaker_similarity", as a hub id or a folder.
        labels: The phones for "pnmi" and "abx": a CTM file, or a folder of TextGrid or CTM files.
            Without them, the recogniser's letters serve, and the report says model-labelled.
        align: Remove each system's steady lag before scoring. If False, a lag counts as distortion.
        output: A folder for `report.json` and `report.html`, or a file that `Report.save` can
            write, which gets those two beside it. Those two replace only an earlier report.
        page: Whether `output` gets the HTML page.
        save_audio: A folder for the audio as it was scored, with a subfolder for each row.
        workers: How many processes compute metrics; by default, one for each core.
        mesh: The devices of the models and the recogniser that are given by name.
        on_failure: Gets the error of each clip that cannot be read, in place of a warning. Either
            way the clip is left out, and listed in the report's `failures`.
        source_options: `audio_column`, `text_column` and the others of `codeclab.tokenize`.

    Raises:
        CodeclabError: For a bad argument, before any scoring, or if no clip can be read.
    """
    for name, value in {"limit": limit, "workers": workers}.items():
        if value is not None:
            whole_number(name, value)
    whole_number("examples", examples, least=0)
    if sample_rate is not None and sample_rate not in range(8000, 48001):
        raise CodeclabError(f"sample_rate: is {sample_rate!r}; give one from 8,000 to 48,000 Hz")
    named = systems.by_name(models)
    opened = sources.open_source(opened_if_corpus(source), sources.source_options(source_options))
    judges = registry.Judges(registry.choose(metrics), asr, language, speaker_model, labels, mesh)
    paths = [opened.name, *(source if isinstance(source, list | tuple) else [source])]
    paths += [x.folder for entry in named.values() for x in entry.seeds if isinstance(x, Decoded)]
    inputs = [path for path in paths if isinstance(path, str | os.PathLike)]
    files = [] if output is None else outputs.report_files(output, page)
    outputs.check_report_files(files, inputs)
    if files and page:
        optional.require("matplotlib", "pass --no-page")

    selection = clips.Selection(opened, limit)
    clip_names = functools.cache(lambda: ClipNames(selection))
    labeller: FileLabels | ModelLabels | None = FileLabels(labels, clip_names()) if labels else None
    compared = systems.prepare(named, codebooks, clip_names, mesh)
    if judges.needs_labels and not labeller:
        labeller = ModelLabels(judges.recogniser())
    columns = _columns(judges.metrics(), compared, labeller, is_default=metrics is None)
    if save_audio is not None or any(map(systems.originals().takes, columns)):
        if ORIGINAL in named:
            raise CodeclabError(f"{ORIGINAL}: names the clips themselves; rename that system")
        compared.insert(0, systems.originals())
    rows = [Row(system, count) for system in compared for count in system.counts]
    heard = [row for row in rows if row.system.has_decoder]
    folders = {} if save_audio is None else outputs.audio_folders(save_audio, heard, inputs)
    tokenizers = [system for system in compared if isinstance(system, TokenizerSystem)]
    rates = {system.sample_rate for system in tokenizers}
    bands = [min(x.sample_rate, x.output_rate) for x in tokenizers if x.has_decoder]
    rate = int(sample_rate or min(bands, default=_RATE_WITHOUT_MODELS))

    count = len(selection.positions)
    shown = [selection.positions[index] for index in clips.spread(count, examples)]
    saved_names = clip_names().for_saving() if folders else {}
    with outputs.score_cache(files, [opened.name, *named]) as cache:
        with Workers(min(workers or usable_cores(), count * len(rows))) as pool:
            scorer = Scorer(columns, rate, cache, pool, shown, folders, saved_names, labeller)

            def fill(lags: dict[System, float], on_failure: Callable[[str], None]) -> ScoreTable:
                table = ScoreTable(compared, lags)

                def fail(cause: str) -> None:
                    table.failures.append(cause)
                    on_failure(cause)

                with bars.Bar(progress, total=count, desc="scoring", unit=" clips") as bar:
                    for batch in selection.batches(rates | {rate}, fail):
                        scorer.add(table, batch)
                        bar.update(len(table.clips) + len(table.failures) - bar.n)
                    scorer.finish(table)
                return table

            table = fill({} if align else dict.fromkeys(compared, 0.0), on_failure or warn)
            if align and (missed := table.missed_lags()):  # which the first batch did not show
                table = fill(table.removed_lags | missed, lambda _: None)
        report = table.report(opened.name, rate, columns)
        for file in files:
            report.save(file)
    return report


def _columns(
    metrics: list[Metric],
    compared: Sequence[System],
    labels: FileLabels | ModelLabels | None,
    is_default: bool,
) -> list[Metric]:
    """The metrics that apply to any of the systems, with the origin of their labels."""
    if is_default and not all(system.has_decoder for system in compared):
        metrics = metrics + registry.DEFAULT_OF_CODES
    for system in compared:
        if not any(map(system.takes, metrics)):
            lacks, other = ("codes", "stoi") if system.has_decoder else ("decoder", "stability")
            raise CodeclabError(
                f"{system.name}: has no {lacks}, so none of the metrics applies to it; add one "
                f"such as {other}"
            )
    columns = [metric for metric in metrics if any(system.takes(metric) for system in compared)]
    for index, metric in enumerate(columns):
        if metric.needs_labels and labels:
            title = (metric.title or metric.name) + " (model-labelled)" * isinstance(
                labels, ModelLabels
            )
            model = ", ".join(filter(None, [metric.model, labels.origin]))
            columns[index] = dataclasses.replace(metric, title=title, model=model)
    return columns
