"""The built-in metrics, and the choice among them by name."""

import functools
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

_built_in = functools.partial(Metric, parallel=True, digest="built in")  # keys have the versions
_of_codes = functools.partial(Metric, needs_codes=True, package="codeclab")
_of_all_codes = functools.partial(_of_codes, pooled=True, batched="all")
_of_phones = functools.partial(_of_all_codes, needs_labels=True)
_PERTURBATIONS: dict[str, tuple[Callable[[np.ndarray, int, int], np.ndarray], str]] = {
    "noise": (stability.add_noise, f"{stability.SNR_DB} dB SNR"),
    "gain": (stability.change_gain, f"{stability.GAIN_DB} dB gain"),
    "shift": (stability.delay, f"{stability.SHIFT_MS} ms shift"),
    "context": (stability.after_other_speech, "context"),
}

METRICS = {
    metric.name: metric
    for metric in (
        _built_in(
            "mel_distance",
            signal.mel_distance,
            higher_is_better=False,
            title="mel distance",
            package="codeclab",
        ),
        _built_in(
            "si_sdr",
            lambda reference, decoded, _rate: signal.si_sdr(reference, decoded),
            title="SI-SDR (dB)",
            digits=2,
            package="codeclab",
        ),
        _built_in("stoi", signal.stoi, title="STOI", band=(134, 4276), package="pystoi"),
        _built_in(
            "pesq",
            signal.pesq,
            title="PESQ",
            digits=2,
            band=(50, 7000),
            package="pesq",
            model="P.862.2, wide-band",
        ),
        _built_in(
            "pesq_nb",
            functools.partial(signal.pesq, narrow_band=True),
            title="PESQ-NB",
            digits=2,
            band=(300, 3400),
            package="pesq",
            model="P.862.1, narrow-band",
        ),
        _built_in(
            "dnsmos",
            mos.dnsmos,
            needs_reference=False,
            title="DNSMOS",
            digits=2,
            band=(0, 8000),
            package="speechmos",
            model=f"P.835 overall, {mos.NETWORK}",
        ),
        _built_in(
            "stft_distance",
            lambda reference, decoded, _rate: signal.stft_distance(reference, decoded),
            higher_is_better=False,
            title="STFT distance",
            package="codeclab",
        ),
        _built_in(
            "f0_correlation",
            pitch.f0_correlation,
            title="F0 corr.",
            package="codeclab",
            model=f"YIN, {pitch.LOWEST_HZ} to {pitch.HIGHEST_HZ} Hz",
        ),
        _of_codes("idempotence", stability.share_kept, perturb="decode"),
        *(
            _of_codes(f"{kind}_stability", stability.share_kept, perturb=how, title=f"kept: {what}")
            for kind, (how, what) in _PERTURBATIONS.items()
        ),
        *(
            _of_codes(
                f"{kind}_ued",
                stability.unit_edit_distance,
                higher_is_better=False,
                perturb=how,
                pooled=True,
                title=f"UED: {what}",
            )
            for kind, (how, what) in _PERTURBATIONS.items()
        ),
        _of_all_codes(
            "entropy_bitrate", information.entropy_bitrate, False, title="entropy (bit/s)", digits=1
        ),
        _of_phones("pnmi", information.pnmi, title="PNMI"),
        _of_phones("phone_purity", information.phone_purity, title="phone purity"),
        _of_phones("cluster_purity", information.cluster_purity, title="cluster purity"),
        *(
            _of_phones(
                f"abx_{speakers}",
                functools.partial(abx.abx, across=speakers == "across"),
                higher_is_better=False,
                title=f"ABX {speakers}",
                model=f"{abx.TRIPLES:,} triples",
            )
            for speakers in ("within", "across")
        ),
    )
}
DEFAULT = ("mel_distance", "si_sdr", "stoi", "pesq")
GROUPS = {
    "stability": ("idempotence", *(f"{kind}_stability" for kind in _PERTURBATIONS)),
    "ued": tuple(f"{kind}_ued" for kind in _PERTURBATIONS),
    "pnmi": ("pnmi", "phone_purity", "cluster_purity"),
    "abx": ("abx_within", "abx_across"),
}
# Added to the default if a tokenizer has no decoder.
DEFAULT_OF_CODES = [METRICS[name] for name in (*GROUPS["stability"], "entropy_bitrate")]
_JUDGED = ("wer", "cer", "speaker_similarity")  # each is made once its network is loaded

_PACKAGES = {
    "stoi": ["pystoi"],
    "pesq": ["pesq"],
    "pesq_nb": ["pesq"],
    "dnsmos": ["speechmos", "onnxruntime"],
} | {name: ["jiwer"] for name in ("wer", "cer", *GROUPS["ued"])}
# `Report.summary` has these beside the metrics.
_RESERVED = "model codebooks bitrate seeds missing lag_ms lag_removed_ms baseline".split()  # noqa: SIM905

MetricLike = str | Metric


def choose(asked: MetricLike | Iterable[MetricLike] | None) -> dict[str, MetricLike]:
    """The metrics by name, once their packages are found. A judged one is left as its name."""
    if asked is None:
        asked = DEFAULT
    listed = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    chosen: dict[str, MetricLike] = {}
    for given in listed or [""]:
        for metric in [given] if isinstance(given, Metric) else _by_name(given):
            name = metric if isinstance(metric, str) else metric.name
            if name in _RESERVED or chosen.setdefault(name, metric) != metric:
                raise CodeclabError(f"metrics: {name!r} names two columns; give yours another name")
    return chosen


def _by_name(given: object) -> list[MetricLike]:
    known = dict.fromkeys((*METRICS, *_JUDGED, *GROUPS))
    if not isinstance(given, str) or given not in known:
        raise CodeclabError(
            f"metrics: {brief(given)} is unknown; choose from {', '.join(known)}, or in Python "
            "give an evaluation.Metric"
        )
    names = GROUPS.get(given, [given])
    for package in _PACKAGES.get(names[0], []):
        optional.require(package, f"choose metrics without {given}")
    return [METRICS.get(name, name) for name in names]


class Judges:
    """The networks that the chosen metrics need. An option that no metric uses is refused."""

    def __init__(
        self,
        chosen: dict[str, MetricLike],
        asr: words.Asr,
        language: str | None,
        speaker_model: PathLike | None,
        labels: PathLike | None,
        mesh: "MeshLike",
    ) -> None:
        self._chosen = chosen
        self._transcriber = functools.cache(lambda: words.Transcriber(asr, language, mesh))
        self._speaker_model = speaker_model or speakers.DEFAULT
        self._mesh = mesh
        self.needs_labels = any(isinstance(m, Metric) and m.needs_labels for m in chosen.values())
        transcribes = "wer" in chosen.values() or "cer" in chosen.values()
        for option, value, is_used, users in (
            ("asr", asr, transcribes or (self.needs_labels and not labels), "wer or cer"),
            ("language", language, transcribes, "wer or cer"),
            ("speaker_model", speaker_model, _JUDGED[2] in chosen.values(), _JUDGED[2]),
            ("labels", labels, self.needs_labels, "pnmi or abx"),
        ):
            if value is not None and not is_used:
                raise CodeclabError(
                    f"{option}: is used only by the metric {users}; add that metric"
                )

    def metrics(self) -> list[Metric]:
        def load(name: str) -> Metric:
            if name == "speaker_similarity":
                return speakers.speaker_similarity(self._speaker_model)
            return words.word_error_rate(self._transcriber(), characters=name == "cer")

        return [load(m) if isinstance(m, str) else m for m in self._chosen.values()]

    def recogniser(self) -> "Recogniser":
        """For labels. Whisper and functions give no times, so the default stands in for them."""
        model = self._transcriber().model
        return words.load_recogniser(None, self._mesh) if callable(model) else model
