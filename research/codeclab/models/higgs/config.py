"""Sizes of the Higgs Audio v2 tokenizer."""

import dataclasses
import math
from typing import ClassVar, Self

from codeclab.models.wav2vec2.config import Wav2Vec2Config

_HUBERT_BASE = Wav2Vec2Config(do_normalize=False, ctc_head=False)


@dataclasses.dataclass(frozen=True)
class AcousticConfig:
    """Sizes of the DAC layers. Unlike in DAC, the decoder's strides are not the reverse."""

    downsampling_ratios: tuple[int, ...] = (8, 5, 4, 2, 3)
    upsampling_ratios: tuple[int, ...] = (8, 5, 4, 2, 3)
    encoder_hidden_size: int = 64
    hidden_size: int = 256
    decoder_hidden_size: int = 1024


@dataclasses.dataclass(frozen=True)
class HiggsConfig:
    """Sizes of the Higgs Audio v2 tokenizer: DAC beside HuBERT. Defaults are the published ones."""

    acoustic: AcousticConfig = AcousticConfig()
    semantic: Wav2Vec2Config = _HUBERT_BASE
    num_quantizers: int = 8
    codebook_size: int = 1024
    codebook_dim: int = 64

    sampling_rate: ClassVar[int] = 24000
    hop: ClassVar[int] = 960

    def __post_init__(self) -> None:
        # The two branches must give the same frames.
        for name in ("downsampling_ratios", "upsampling_ratios"):
            if math.prod(getattr(self.acoustic, name)) != self.hop:
                raise ValueError(f"the product of {name} is not {self.hop}")
        for name in ("conv_kernel", "conv_stride", "sampling_rate"):
            if (value := getattr(self.semantic, name)) != (needed := getattr(_HUBERT_BASE, name)):
                raise ValueError(f"{name} is {value}, but only {needed} is implemented")

    @classmethod
    def published(cls) -> Self:
        """The sizes of `eustlb/higgs-audio-v2-tokenizer`."""
        return cls()

    @classmethod
    def tiny(cls) -> Self:
        """Sizes for tests, at the published rates."""
        return cls(
            AcousticConfig(encoder_hidden_size=2, hidden_size=16, decoder_hidden_size=64),
            dataclasses.replace(Wav2Vec2Config.tiny(), do_normalize=False, ctc_head=False),
            num_quantizers=4,
            codebook_size=64,
            codebook_dim=8,
        )

    @property
    def hidden_size(self) -> int:
        """The width of the latents: the two branches side by side."""
        return self.acoustic.hidden_size + self.semantic.hidden_size
