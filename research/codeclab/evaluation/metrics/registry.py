"""The built-in metrics. Each is declared once, in `BUILT_IN`, with all that it needs."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.evaluation import optional
from codeclab.evaluation.metrics import (
    abx,
    information,
    mos,
    pitch,
    prechecks,
    signal,
    speakers,
    stability,
    words,
)
from codeclab.evaluation.metrics.base import Metric
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.recognition.recogniser import Recogniser
    from codeclab.runtime.mesh import MeshLike

MetricLike = str | Metric


@dataclasses.dataclass(frozen=True)
class MetricOptions:
    """The arguments of `evaluate` that configure metrics, and the networks that metrics share."""

    asr: words.Asr = None
    language: str | None = None
    speaker_model: PathLike | None = None
    labels: PathLike | None = None
    mesh: "MeshLike" = None

    @functools.cached_property
    def transcriber(self) -> words.Transcriber:
        return words.Transcriber(self.asr, self.language, self.mesh)

    def recogniser(self) -> "Recogniser":
        """The model that times letters. Whisper and functions cannot, so the default stands in."""
        model = self.transcriber.model
        return words.load_recogniser(None, self.mesh) if callable(model) else model


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A metric before it is loaded.

    Attributes:
        metric: The metric, or a function that loads its network and returns it. That function is
            called only after the quick checks of an evaluation have passed.
        packages: The optional packages that it imports.
        options: The fields of `MetricOptions` that its function reads.
        precheck: Tells before the scoring that the clips are too little for it.
    """

    name: str
    metric: Metric | Callable[[MetricOptions], Metric]
    packages: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    precheck: prechecks.Precheck | None = None

    @classmethod
    def of(
        cls, metric: Metric, *packages: str, precheck: prechecks.Precheck | None = None
    ) -> "Declaration":
        return cls(metric.name, metric, packages, precheck=precheck)

    @property
    def needs_labels(self) -> bool:
        return isinstance(self.metric, Metric) and self.metric.needs_labels

    def load(self, options: MetricOptions) -> Metric:
        return self.metric if isinstance(self.metric, Metric) else self.metric(options)


# A constant digest is enough, since the cache's keys include each package's version.
_of_audio = functools.partial(Metric, parallel=True, digest="built in", package="codeclab")
_of_codes = functools.partial(Metric, needs_codes=True, package="codeclab")
_of_all_codes = functools.partial(_of_codes, pooled=True, batched="all")
_of_phones = functools.partial(_of_all_codes, needs_labels=True)
_PERTURBATIONS: dict[str, tuple[Callable[[np.ndarray, int, int], np.ndarray], str]] = {
    "noise": (stability.add_noise, f"{stability.SNR_DB} dB SNR"),
    "gain": (stability.change_gain, f"{stability.GAIN_DB} dB gain"),
    "shift": (stability.delay, f"{stability.SHIFT_MS} ms shift"),
    "context": (stability.after_other_speech, "context"),
}


def _pesq(name: str, title: str, band: tuple[int, int], model: str) -> Declaration:
    score = functools.partial(signal.pesq, narrow_band=name == "pesq_nb")
    return Declaration.of(
        _of_audio(
            name,
            score,
            worst=signal.WORST_PESQ,
            title=title,
            digits=2,
            band=band,
            package="pesq",
            model=model,
        ),
        "pesq",
        precheck=prechecks.clips_of_at_least(signal.PESQ_SHORTEST),
    )


def _error_rate(name: str) -> Declaration:
    return Declaration(
        name,
        lambda options: words.word_error_rate(options.transcriber, characters=name == "cer"),
        packages=("jiwer",),
        options=("asr", "language"),
        precheck=prechecks.transcripts,
    )


_DECLARATIONS = [
    # The two distances have no upper bound, so a failed clip gets the distance to silence.
    Declaration.of(
        _of_audio("mel_distance", signal.mel_distance, higher_is_better=False, title="mel distance")
    ),
    Declaration.of(
        _of_audio(
            "si_sdr",
            lambda reference, decoded, _rate: signal.bounded_si_sdr(reference, decoded),
            worst=-signal.SI_SDR_BOUND,
            title="SI-SDR (dB)",
            digits=2,
        )
    ),
    Declaration.of(
        _of_audio("stoi", signal.stoi, worst=0, title="STOI", band=(134, 4276), package="pystoi"),
        "pystoi",
        precheck=prechecks.clips_of_at_least(signal.STOI_SHORTEST),
    ),
    _pesq("pesq", "PESQ", (50, 7000), "P.862.2, wide-band"),
    _pesq("pesq_nb", "PESQ-NB", (300, 3400), "P.862.1, narrow-band"),
    Declaration.of(
        _of_audio(
            "dnsmos",
            mos.dnsmos,
            needs_reference=False,
            worst=1,
            title="DNSMOS",
            digits=2,
            band=(0, 8000),
            package="speechmos",
            model=f"P.835 overall, {mos.NETWORK}",
        ),
        "speechmos",
        "onnxruntime",
    ),
    Declaration.of(
        _of_audio(
            "stft_distance",
            lambda reference, decoded, _rate: signal.stft_distance(reference, decoded),
            higher_is_better=False,
            title="STFT distance",
        )
    ),
    Declaration.of(
        _of_audio(
            "f0_correlation",
            pitch.f0_correlation,
            worst=-1,
            title="F0 corr.",
            model=f"YIN, {pitch.LOWEST_HZ} to {pitch.HIGHEST_HZ} Hz",
        )
    ),
    _error_rate("wer"),
    _error_rate("cer"),
    Declaration(
        "speaker_similarity",
        lambda options: speakers.speaker_similarity(
            options.speaker_model or speakers.DEFAULT, mesh=options.mesh
        ),
        options=("speaker_model",),
    ),
    Declaration.of(_of_codes("idempotence", stability.share_kept, perturb="decode")),
    *(
        Declaration.of(
            _of_codes(f"{kind}_stability", stability.share_kept, perturb=how, title=f"kept: {what}")
        )
        for kind, (how, what) in _PERTURBATIONS.items()
    ),
    *(
        Declaration.of(
            _of_codes(
                f"{kind}_ued",
                stability.unit_edit_distance,
                higher_is_better=False,
                perturb=how,
                pooled=True,
                title=f"UED: {what}",
            ),
            "jiwer",
        )
        for kind, (how, what) in _PERTURBATIONS.items()
    ),
    *(
        Declaration.of(metric, precheck=prechecks.frames_for_codes)
        for metric in (
            _of_all_codes(
                "entropy_bitrate",
                information.entropy_bitrate,
                higher_is_better=False,
                title="entropy (bit/s)",
                digits=1,
            ),
            _of_phones("pnmi", information.pnmi, title="PNMI"),
            _of_phones("phone_purity", information.phone_purity, title="phone purity"),
            _of_phones("cluster_purity", information.cluster_purity, title="cluster purity"),
        )
    ),
    *(
        Declaration.of(
            _of_phones(
                f"abx_{kind}",
                functools.partial(abx.abx, across=kind == "across"),
                higher_is_better=False,
                title=f"ABX {kind}",
                model=f"{abx.TRIPLES:,} triples",
            ),
            precheck=prechecks.speech_for_abx,
        )
        for kind in ("within", "across")
    ),
]
BUILT_IN = {declaration.name: declaration for declaration in _DECLARATIONS}
GROUPS = {
    "stability": ("idempotence", *(f"{kind}_stability" for kind in _PERTURBATIONS)),
    "ued": tuple(f"{kind}_ued" for kind in _PERTURBATIONS),
    "pnmi": ("pnmi", "phone_purity", "cluster_purity"),
    "abx": ("abx_within", "abx_across"),
}
DEFAULT = ("mel_distance", "si_sdr", "stoi", "pesq")
DEFAULT_WITHOUT_DECODER = ("stability", "entropy_bitrate")  # added if a tokenizer cannot decode
# The keys of `Report.summary` that are not metrics.
_RESERVED = {
    *("model", "codebooks", "bitrate", "seeds", "missing"),
    *("lag_ms", "lag_removed_ms", "baseline", "baseline_bitrate"),
}
# It also has a key for each metric's name with each of these.
_SUMMARY_SUFFIXES = (
    *("scored", "failed", "low", "high", "sd"),
    *("difference", "difference_low", "difference_high"),
)


def choose(asked: MetricLike | Iterable[MetricLike]) -> list[Declaration]:
    """The metrics that the `metrics` argument asks for, each once. No network is loaded yet.

    Raises:
        CodeclabError: If a name is unknown or taken, or a metric's package is missing.
    """
    listed = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    chosen: dict[str, Declaration] = {}
    for given in listed or [""]:
        for found in [Declaration.of(given)] if isinstance(given, Metric) else _by_name(given):
            if found.name in _RESERVED or chosen.setdefault(found.name, found) != found:
                raise CodeclabError(
                    f"metrics: {found.name!r} names two columns; give yours another name"
                )
    for name, suffix in itertools.product(chosen, _SUMMARY_SUFFIXES):
        if f"{name}_{suffix}" in chosen:
            raise CodeclabError(
                f"metrics: '{name}_{suffix}' is also a column that the summary has for {name!r}; "
                "give yours another name"
            )
    return list(chosen.values())


def _by_name(given: object) -> list[Declaration]:
    known = dict.fromkeys((*BUILT_IN, *GROUPS))
    if not isinstance(given, str) or given not in known:
        raise CodeclabError(
            f"metrics: {brief(given)} is unknown; choose from {', '.join(known)}, or in Python "
            "give an evaluation.Metric"
        )
    found = [BUILT_IN[name] for name in GROUPS.get(given, [given])]
    for declaration in found:
        for package in declaration.packages:
            optional.require(package, f"choose metrics without {given}")
    return found


def refuse_unused_options(chosen: Iterable[Declaration], options: MetricOptions) -> None:
    """An option that no chosen metric reads shows that the user forgot a metric."""
    used: set[str] = set()
    for declaration in chosen:
        used.update(declaration.options)
        if declaration.needs_labels:  # without labels, the recogniser makes them
            used.add("asr" if options.labels is None else "labels")
    for field in dataclasses.fields(options):
        if field.name != "mesh" and getattr(options, field.name) is not None:
            users = [name for name, found in BUILT_IN.items() if field.name in found.options]
            if field.name not in used:
                raise CodeclabError(
                    f"{field.name}: is used only by the metric "
                    f"{' or '.join(users) or 'pnmi or abx'}; add that metric"
                )
