"""What an evaluation found, as plain records."""

import dataclasses

import numpy as np

from codeclab.formats.provenance import Provenance

ORIGINAL = "original"  # the name of the result that scores the clips themselves


@dataclasses.dataclass(frozen=True)
class Clip:
    name: str
    text: str | None
    seconds: float


@dataclasses.dataclass(frozen=True)
class Model:
    """A tokenizer that was evaluated, and how it used its codebooks."""

    name: str
    provenance: Provenance
    frames: int
    used: list[float]  # for each codebook, the share of its entries that occur
    perplexity: list[float]


@dataclasses.dataclass(frozen=True)
class Definition:
    """How a metric was computed, and how to show it."""

    title: str
    digits: int
    higher_is_better: bool
    pooled: bool
    band: list[float]  # from and to, in Hz
    package: str | None
    version: str | None
    model: str | None
    worst: float | None = None  # the score of a clip on which a system fails, if one is stated

    def show(self, value: float | None, sign: str = "") -> str:
        return "-" if value is None else f"{value:{sign}z.{self.digits}f}"


@dataclasses.dataclass(frozen=True)
class Difference:
    """A result's mean minus its baseline's mean, over the same clips."""

    mean: float
    interval: list[float] | None
    clips: int


@dataclasses.dataclass(frozen=True)
class Score:
    """One result's values of one metric."""

    mean: float | None  # of the clips for which every system has a value
    scored: int  # how many clips those are
    unscored: dict[str, int]  # how many clips this system has no value for, by cause
    values: list[float | None]  # for each of the report's clips
    weights: list[float] | None = None  # of a pooled metric: each value's denominator
    interval: list[float] | None = None  # 95%, from two clips on
    difference: Difference | None = None
    seeds: list[float] | None = None  # if the result has several seeds, the mean of each
    by_codebook: list[float | None] | None = None  # each codebook alone; in a model's last result
    failed: int = 0  # how many values stand for a clip on which the system failed


@dataclasses.dataclass(frozen=True)
class Lag:
    """How late a system's audio comes, in seconds. It is negative if it comes early."""

    median: float
    steady: bool  # whether most clips agree with the median
    removed: float  # before scoring
    values: list[float | None]  # for each of the report's clips


@dataclasses.dataclass(frozen=True)
class Result:
    """A line of the report's table: a system, and for a tokenizer a number of its codebooks."""

    model: str  # the system's name
    codebooks: int | None
    bitrate: float | None  # bit/s
    scores: dict[str, Score]
    lag: Lag | None = None
    missing: int = 0  # clips that its folder has no file for
    baseline: int | None = None  # the index of the result that its differences are from
    is_original: bool = False
    seeds: int = 1  # how many models its values are the mean of

    def score(self, metric: str) -> Score:
        """The metric's score, or an empty one if the metric does not apply to this system."""
        return self.scores.get(metric, Score(None, 0, {}, []))


@dataclasses.dataclass(frozen=True)
class Agreement:
    """How often two versions of a model give the same codes."""

    model: str
    baseline: str
    shares: list[float]  # for each codebook, the share of frames where their codes are equal


@dataclasses.dataclass(frozen=True)
class Example:
    """The start of a clip as each system gave it back, for the page."""

    clip: int
    reference: np.ndarray
    decoded: list[np.ndarray | None]  # for each of the report's results


@dataclasses.dataclass(frozen=True, repr=False)
class ReportData:
    """The contents of a report. Tables and plots take this; `Report` adds saving and loading."""

    source: str
    sample_rate: int  # at which the audio was compared
    metrics: list[str]
    models: list[Model]
    results: list[Result]
    agreements: list[Agreement]
    clips: list[Clip]
    failures: list[str]  # the error of each clip that could not be read
    examples: list[Example] = dataclasses.field(default_factory=list, compare=False)
    definitions: dict[str, Definition] = dataclasses.field(default_factory=dict)  # by metric
