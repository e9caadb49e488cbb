"""What a metric is: a function that scores a clip, and the facts that a table needs about it."""

import dataclasses
import importlib.metadata
import math
import numbers
import pathlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from codeclab.checks import brief, whole_number
from codeclab.errors import CodeclabError
from codeclab.evaluation.records import Definition


class UnscorableError(CodeclabError):
    """Raised by a metric that has no value for a clip. `cause` says why, in the report."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


class Label(NamedTuple):
    """A phone, or a recogniser's letter, with its times in seconds from the clip's start."""

    start: float
    end: float
    name: str


class EncodedClip(NamedTuple):
    """What a `Metric` with `needs_codes` gets.

    Attributes:
        codes: Integers [frames, codebooks], of the codebooks in use. They are read-only.
        perturbed: The codes after the metric's `perturb`, of the same shape; or else `codes`.
        frame_rate: Frames in a second.
        seconds: The clip's length.
        text: Its transcript, if it has one.
        speaker: From the source's speaker column, if it has one.
        labels: With `needs_labels`, each phone as `(start, end, name)`, in order. Pauses are gaps.
    """

    codes: np.ndarray
    perturbed: np.ndarray
    frame_rate: float
    seconds: float
    text: str | None
    speaker: str | None
    labels: Sequence[Label]


@dataclasses.dataclass(frozen=True)
class Metric:
    """A measure of a system, and so a column of an evaluation.

    Args:
        name: Its key in the report.
        score: `score(reference, decoded, rate)` gives a number. The audio is mono float32, of one
            length and at one rate. It raises `UnscorableError` to leave a clip out, by cause.
        higher_is_better: Decides which system is shown as the best.
        worst: The score of a clip on which a system fails: one that comes back silent or not
            finite, or that the metric can score only in the original. Without it, a failed clip
            is scored as silence. If that gives no value, or the metric gives NaN only for what the
            system made of a clip, the system has no mean.
        needs_reference: If False, the call is `score(decoded, rate)`, with the audio uncut, and the
            originals are scored too.
        needs_text: If True, the transcript is a last argument. Clips with none are left out.
        needs_codes: If True, the call is `score(clip)` with an `EncodedClip`, and only tokenizers
            are scored. For the plot by codebook, it is also called with each codebook alone.
        perturb: With `needs_codes`, `perturb(wave, rate, hop)` gives audio whose codes are to be
            compared with the clip's; their ends are aligned. "decode" takes the decoded audio.
        needs_labels: With `needs_codes`, the clip has `labels`. Clips with none are left out.
        pooled: If True, `score` gives `(numerator, denominator)`, and the result is the ratio of
            their totals over the clips, as a word error rate is.
        batched: If True, `score` takes a list for each argument but `rate`. It gives a list, with
            an `UnscorableError` in the place of each clip that it leaves out. With `needs_codes`
            and no `perturb`, "all" gives it every clip at once.
        parallel: If True, `score` is copied to a process on each core. Leave it False for one
            that holds a model on an accelerator.
        title: Its column's heading. By default that is its name, with its `model` in brackets.
        digits: Decimal places in tables.
        band: The range of frequencies that it measures, in Hz, for the report's record.
        package: The Python package that computes it. The report records that package's version.
        model: The network or the setting that it uses, for the report's record.
        digest: Any text that you change when the scores would change. A resumed evaluation reuses
            the scores of a metric only if it has a digest.
    """

    name: str
    score: Callable[..., object]
    higher_is_better: bool = True
    _: dataclasses.KW_ONLY
    worst: float | None = None
    needs_reference: bool = True
    needs_text: bool = False
    needs_codes: bool = False
    perturb: Callable[[np.ndarray, int, int], np.ndarray] | Literal["decode"] | None = None
    needs_labels: bool = False
    pooled: bool = False
    batched: bool | Literal["all"] = False
    parallel: bool = False
    title: str | None = None
    digits: int = 3
    band: tuple[float, float] | None = None
    package: str | None = None
    model: str | None = None
    digest: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not callable(self.score):
            raise CodeclabError(
                f"Metric: got {brief(self.name)} and {brief(self.score)}; give a name, and then a "
                "function"
            )
        whole_number("digits", self.digits, least=0, most=15)
        is_number = isinstance(self.worst, numbers.Real) and math.isfinite(self.worst)
        if self.worst is not None and not is_number:
            raise CodeclabError(f"{self.name}: worst is {brief(self.worst)}; give a finite number")
        perturbs, takes_all = self.perturb is not None, self.batched == "all"
        uses_codes = perturbs or takes_all or self.needs_labels
        if (perturbs and takes_all) or (uses_codes and not self.needs_codes):
            raise CodeclabError(
                f"{self.name}: perturb, needs_labels and batched='all' need needs_codes=True, and "
                "perturb cannot be used with batched='all'"
            )


def titled(title: str, judge: str | None) -> str:
    """A column's heading, with the last part of its judge's path or hub id."""
    return f"{title} ({pathlib.PurePath(judge).name or judge})" if judge else title


def define(metric: Metric, rate: int) -> Definition:
    """What the report records of a metric that compared audio at `rate`."""
    try:
        version = importlib.metadata.version(metric.package) if metric.package else None
    except importlib.metadata.PackageNotFoundError:  # as in a checkout that was never installed
        version = None
    low, high = metric.band or (0, math.inf)
    return Definition(
        title=metric.title or titled(metric.name, metric.model),
        digits=int(metric.digits),
        higher_is_better=bool(metric.higher_is_better),
        pooled=bool(metric.pooled),
        band=[float(low), float(min(high, rate / 2))],
        package=metric.package,
        version=version,
        model=metric.model,
        worst=None if metric.worst is None else float(metric.worst),
    )
