"""Configs of the training loop and of the recipes. Importing them starts no JAX."""

import dataclasses
import math
from typing import Literal

from codeclab.models.lewm.config import PredictorSizes
from codeclab.models.nano.config import NanoConfig
from codeclab.training.configs import free_field


def check_range(config: object, low: float, high: float, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        for item in value if isinstance(value, tuple) else [value]:
            if not low <= item <= high or math.isinf(item):
                span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                raise ValueError(f"{name} is {value}; it must be {span}")


@dataclasses.dataclass(frozen=True)
class LoopConfig:
    steps: int = 1000
    batch_size: int = 16
    """Rows in a step, over all devices and hosts."""
    accumulate: int = 1
    """Parts that a batch is split into, to save memory."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """Muon takes the matrices, with steps of AdamW's size, and leaves the rest to Adam."""
    learning_rate: float = 1e-3
    """The peak, between a linear warm-up and a cosine decay."""
    warmup: float = 0.05
    """As a share of the steps."""
    betas: tuple[float, float] = (0.8, 0.99)
    weight_decay: float = 0.01
    """On kernels only: not on biases, norms or embeddings."""
    clip: float = 1.0
    """The largest norm of the gradient."""
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"
    """Of matrix products. Weights, losses and the codebook search stay float32."""
    freeze: tuple[str, ...] = ()
    """Parts that do not learn, such as encoder or decoder.transformer."""
    devices: str = free_field("all")
    """A count, DATAxMODEL such as 4x2, cpu, cuda:0, or all of every host."""
    log_every: int = free_field(25)
    checkpoint_every: int = free_field(500)

    def __post_init__(self) -> None:
        counts = "steps", "batch_size", "accumulate", "log_every", "checkpoint_every"
        check_range(self, 1, math.inf, *counts)
        check_range(self, 0, math.inf, "learning_rate", "weight_decay")
        check_range(self, 1e-9, math.inf, "clip")
        check_range(self, 0, 0.999999, "warmup", "betas")
        if self.batch_size % self.accumulate:
            raise ValueError(f"accumulate must divide the batch size, {self.batch_size}")


@dataclasses.dataclass(frozen=True)
class QuantizerConfig:
    start: int = 200
    """Steps before the quantizer is switched on. Loaded weights have it on from the first."""
    kmeans: bool = True
    """Whether fresh codebooks are fitted to the data at that step, or keep their random rows."""
    decay: float = 0.99
    """Of the moving averages that the codebooks follow."""
    revive: bool = True
    """Every 5 steps, move rows that have under a tenth of the mean use onto the data."""
    dropout: float = 0.5
    """The share of crops that keep only their first few codebooks."""
    bypass: float = 0.0
    """The share of crops that reach the decoder unquantized."""

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, "start")
        check_range(self, 0, 1, "decay", "dropout", "bypass")


@dataclasses.dataclass(frozen=True)
class TokenizerConfig:
    """Train a tokenizer on random crops of speech."""

    data: tuple[str, ...]
    """Folders, manifests or shards, as for `codeclab tokenize`. Each gives an equal share."""
    held_out: str | None = None
    """Speech to score the result on."""
    held_out_clips: int = 50
    init: str | None = None
    """A model to start from, in place of a fresh nano: nano, qwen, a run or a folder."""
    reinitialise: bool = False
    """Take only the shape of `init`, with fresh weights."""
    model: NanoConfig = dataclasses.field(default_factory=NanoConfig)
    quantizer: QuantizerConfig = dataclasses.field(default_factory=QuantizerConfig)
    loop: LoopConfig = dataclasses.field(default_factory=LoopConfig)
    crop_seconds: float = 1.0
    speed: float = 1.25
    """Crops play up to this many times faster or slower, which stands in for more speakers."""
    gain_db: float = 15.0
    """Crops are made quieter by up to this much."""
    colour: float = 0.4
    """The largest taps of a short random filter, which stands in for more microphones."""
    mel_weight: float = 1.0
    spectrum_weight: float = 4.0
    """Of the distance between compressed complex spectra, which teaches phase."""
    waveform_weight: float = 0.0
    commitment_weight: float = 1.0
    adversarial_weight: float = 0.0
    """Above 0, an STFT discriminator is trained too."""
    feature_weight: float = 2.0
    """Of feature matching, as a multiple of the adversarial weight."""
    discriminator_filters: int = 32
    discriminator_windows: tuple[int, ...] = (128, 256, 512, 1024, 2048)
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.data:
            raise ValueError("data is empty; give a folder of speech or a manifest")
        if self.init is not None and self.model != NanoConfig():
            raise ValueError("model sizes come from init; leave out one of the two")
        weights = [f.name for f in dataclasses.fields(self) if f.name.endswith("_weight")]
        check_range(self, 0, math.inf, "gain_db", *weights)
        check_range(self, 0, 2**31 - 1, "seed")
        check_range(self, 1, math.inf, "held_out_clips", "discriminator_filters")
        check_range(self, 32, 8192, "discriminator_windows")
        check_range(self, 0.05, 120, "crop_seconds")
        check_range(self, 1, 2, "speed")
        check_range(self, 0, 1, "colour")


@dataclasses.dataclass(frozen=True)
class PredictorConfig:
    """Train a text-to-latent predictor."""

    data: str
    """A manifest of latents for the TTS loader, or the folder that holds it."""
    held_out: str | None = None
    """Another, to score the result on."""
    latents: Literal["quantized", "continuous"] = "quantized"
    """What they are, for data that `codeclab tokenize` did not make."""
    max_frames: int = 900
    """Longer clips are left out."""
    shapes: int = 4
    """Batches are padded to this many shapes at most, and the step compiles once for each."""
    model: PredictorSizes = dataclasses.field(default_factory=PredictorSizes)
    loop: LoopConfig = dataclasses.field(
        default_factory=lambda: LoopConfig(learning_rate=3e-4, weight_decay=1e-3, betas=(0.9, 0.99))
    )
    sigreg_weight: float = 0.09
    sigreg_directions: int = 256
    sigreg_steps: int = 32
    """Time steps that SIGReg looks at in each batch."""
    stop_weight: float = 10.0
    """Of the last frame, in the stop head's loss."""
    dropout: float = 0.1
    input_noise: float = 0.1
    """On the embeddings that the predictor hears, so that it outlives its own errors."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_range(self, 1, math.inf, "max_frames", "shapes", "sigreg_directions", "sigreg_steps")
        check_range(self, 0, math.inf, "sigreg_weight", "stop_weight", "input_noise")
        check_range(self, 0, 0.9, "dropout")
        check_range(self, 0, 2**31 - 1, "seed")
