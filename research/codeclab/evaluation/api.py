"""`evaluate`: pass clips through one or more systems, and score the output against the input."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from codeclab.checks import whole_number
from codeclab.corpus.inputs.stored_audio import files_of
from codeclab.corpus.reading.corpus import open_speech
from codeclab.display import bars
from codeclab.errors import CodeclabError, warn
from codeclab.evaluation import optional
from codeclab.evaluation.inputs import loading
from codeclab.evaluation.inputs.clips import Selection, spread
from codeclab.evaluation.inputs.labels import FileLabels, Labeller, ModelLabels
from codeclab.evaluation.inputs.loading import Counts, SystemLike
from codeclab.evaluation.inputs.matching import ClipNames
from codeclab.evaluation.inputs.systems import Originals, System
from codeclab.evaluation.metrics import registry
from codeclab.evaluation.metrics.base import Metric
from codeclab.evaluation.metrics.registry import Declaration, MetricLike, MetricOptions
from codeclab.evaluation.records import ORIGINAL
from codeclab.evaluation.report.report import Report
from codeclab.evaluation.scoring import outputs
from codeclab.evaluation.scoring.scorer import Scorer
from codeclab.evaluation.scoring.table import ScoreTable
from codeclab.evaluation.scoring.workers import Workers
from codeclab.hosts import usable_cores
from codeclab.sources import api as sources
from codeclab.sources.base import pick
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.evaluation.metrics.words import Asr
    from codeclab.runtime.mesh import MeshLike

_MOST_WORKERS_PER_CORE = 4  # more would only use memory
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
            gives a system for each of its settings. Differences are from the first system, at its
            nearest bitrate.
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
        save_audio: A folder with a subfolder of audio for each result: aligned, as long as its
            clip, and clipped to full scale, so scoring it again may give other numbers.
        workers: How many processes compute metrics; by default, one for each core.
        mesh: The devices of the models and judges that are given by name. A judge that runs in
            torch takes the first of them.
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
    entries = loading.name_systems(models)
    opened = open_speech(source, sources.source_options(source_options))
    # The default metrics depend on what the systems can do, and take no options.
    chosen = [] if metrics is None else registry.choose(metrics)
    options = MetricOptions(asr, language, speaker_model, labels, mesh)
    registry.refuse_unused_options(chosen, options)
    paths = [opened.name, *(source if isinstance(source, list | tuple) else [source])]
    paths += loading.decoded_folders(entries)
    inputs = [path for path in paths if isinstance(path, str | os.PathLike)]
    files = [] if output is None else outputs.report_files(output, page)
    outputs.check_report_files(files, inputs)
    if files and page:
        optional.require("matplotlib", "pass --no-page")

    # The user's files are checked first, and the networks are loaded after them.
    selection = Selection(opened, limit)
    clip_names = functools.cache(lambda: ClipNames(selection))
    labeller: Labeller | None = FileLabels(labels, clip_names()) if labels else None
    systems = loading.load_systems(entries, codebooks, clip_names, mesh)
    if metrics is None:
        if any(system.has_decoder for system in systems):
            chosen += registry.choose(registry.DEFAULT)
        if not all(system.has_decoder for system in systems):
            chosen += registry.choose(registry.DEFAULT_WITHOUT_DECODER)
    if not labeller and any(declaration.needs_labels for declaration in chosen):
        labeller = ModelLabels(options.recogniser())
    columns = _applicable([declaration.load(options) for declaration in chosen], systems)
    columns = [_with_labels_named(metric, labeller) for metric in columns]
    names = [metric.name for metric in columns]
    _warn_of_too_little([x for x in chosen if x.name in names], selection, systems)
    if save_audio is not None or any(map(Originals().takes, columns)):
        if any(system.name == ORIGINAL for system in systems):
            raise CodeclabError(f"{ORIGINAL}: names the clips themselves; rename that system")
        systems.insert(0, Originals())

    points = [point for system in systems for point in system.operating_points]
    with_audio = [point for point in points if point.system.has_decoder]
    saved_names, folders = {}, {}
    if save_audio is not None:
        saved_names = clip_names().for_saving()
        read = files_of(pick(opened.scan(), [range(at, at + 1) for at in selection.positions]))
        folders = outputs.audio_folders(save_audio, with_audio, saved_names.values(), inputs, read)
    rate = int(sample_rate or _default_rate(systems))
    count = len(selection.positions)
    shown = [selection.positions[index] for index in spread(count, examples)]
    cores = usable_cores()
    processes = min(workers or cores, _MOST_WORKERS_PER_CORE * cores, count * len(points))
    with outputs.score_cache(files, [opened.name, *(entry.name for entry in entries)]) as cache:
        with Workers(processes) as pool:
            scorer = Scorer(columns, rate, cache, pool, shown, folders, saved_names, labeller)
            table = ScoreTable(systems, {} if align else dict.fromkeys(systems, 0.0))
            _fill(table, scorer, selection, progress, on_failure or warn)
            if align and (missed := table.missed_lags()):  # which the first batch did not show
                table = ScoreTable(systems, table.removed_lags | missed)
                _fill(table, scorer, selection, progress, on_failure=lambda _: None)
        outputs.remove_earlier_audio(folders.values(), saved_names.values(), scorer.saved)
        report = table.report(opened.name, rate, columns)
        for file in files:
            report.save(file)
    return report


def _fill(
    table: ScoreTable,
    scorer: Scorer,
    selection: Selection,
    progress: bool,
    on_failure: Callable[[str], None],
) -> None:
    """Score every selected clip into the table."""

    def fail(cause: str) -> None:
        table.failures.append(cause)
        on_failure(cause)

    rates = {scorer.rate, *(system.input_rate for system in table.systems if system.input_rate)}
    with bars.Bar(progress, total=len(selection.positions), desc="scoring", unit=" clips") as bar:
        for batch in selection.batches(rates, fail):
            scorer.add(table, batch)
            bar.update(len(table.clips) + len(table.failures) - bar.n)
        scorer.finish(table)


def _default_rate(systems: Sequence[System]) -> int:
    """The lowest rate at which a system takes or gives audio, so that all cover the band."""
    rates = [(system.input_rate, system.output_rate) for system in systems if system.has_decoder]
    return min((rate for pair in rates for rate in pair if rate), default=_RATE_WITHOUT_MODELS)


def _applicable(metrics: list[Metric], systems: Sequence[System]) -> list[Metric]:
    """The metrics that apply to some system. Raises if a system is left with none."""
    for system in systems:
        if not any(map(system.takes, metrics)):
            lacks, other = ("codes", "stoi") if system.has_decoder else ("decoder", "stability")
            raise CodeclabError(
                f"{system.name}: has no {lacks}, so none of the metrics applies to it; add one "
                f"such as {other}"
            )
    return [metric for metric in metrics if any(system.takes(metric) for system in systems)]


def _with_labels_named(metric: Metric, labeller: Labeller | None) -> Metric:
    """The metric, with the origin of its labels in its title and in the report's record."""
    if not (metric.needs_labels and labeller):
        return metric
    title = (metric.title or metric.name) + labeller.title_suffix
    model = ", ".join(filter(None, [metric.model, labeller.origin]))
    return dataclasses.replace(metric, title=title, model=model)


def _warn_of_too_little(
    chosen: Sequence[Declaration], selection: Selection, systems: Sequence[System]
) -> None:
    """Say before the slow work which metrics these clips are unlikely to give a score for."""
    tokenizers = {system.name: system.provenance for system in systems if system.provenance}
    names_by_check = collections.defaultdict(list)
    for declaration in chosen:
        if declaration.precheck:
            names_by_check[declaration.precheck].append(declaration.name)
    for check, names in names_by_check.items():
        if message := check(selection.outlines(), tokenizers):
            warn(f"{', '.join(names)}: {message}")
