"""Sizes of SNAC, and the order of the codes in its frames."""

from __future__ import annotations  # or `help` spells out ArrayLike

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from codeclab.errors import CodeclabError
from codeclab.formats.arrays import as_array


@dataclasses.dataclass(frozen=True)
class SnacConfig:
    """Sizes of SNAC. Names are the `snac` package's; defaults are those of the 24 kHz model.

    A frame is one code of the coarsest level with the finer codes under it, depth first. At 24 kHz
    that is a0, b0, c0, c1, b1, c2, c3, the order of Orpheus.
    """

    sampling_rate: int = 24000
    encoder_dim: int = 48
    encoder_rates: tuple[int, ...] = (2, 4, 8, 8)
    decoder_dim: int = 1024
    decoder_rates: tuple[int, ...] = (8, 8, 4, 2)
    attn_window_size: int = 0  # latents in a block of local attention; 0 for no attention
    codebook_size: int = 4096
    codebook_dim: int = 8
    vq_strides: tuple[int, ...] = (4, 2, 1)  # latents to a code, at each level

    def __post_init__(self) -> None:
        if math.prod(self.decoder_rates) != math.prod(self.encoder_rates):
            raise ValueError("decoder_rates and encoder_rates have different products")
        if min(*self.encoder_rates, *self.decoder_rates) < 2:
            raise ValueError("encoder_rates and decoder_rates must be 2 or more")
        if any(self.vq_strides[0] % stride for stride in self.vq_strides):
            raise ValueError(f"vq_strides is {list(self.vq_strides)}; each must divide the first")

    @classmethod
    def published(cls) -> Self:
        """The sizes of `hubertsiuzdak/snac_24khz`."""
        return cls()

    @classmethod
    def tiny(cls) -> Self:
        """Sizes for tests, at the published rates."""
        return cls(encoder_dim=4, decoder_dim=64, codebook_size=64)

    @property
    def latent_dim(self) -> int:
        """The width of one latent."""
        return self.encoder_dim << len(self.encoder_rates)

    @property
    def latents_in_frame(self) -> int:
        """The coarsest level's stride."""
        return self.vq_strides[0]

    @property
    def hidden_size(self) -> int:
        """The width of a frame's latents, side by side."""
        return self.latents_in_frame * self.latent_dim

    @property
    def hop(self) -> int:
        """Samples in a frame."""
        return math.prod(self.encoder_rates) * self.latents_in_frame

    @property
    def block(self) -> int:
        """Clips are padded to a multiple of this many frames, to fill attention's blocks."""
        return math.lcm(self.latents_in_frame, self.attn_window_size or 1) // self.latents_in_frame

    @property
    def codebook_levels(self) -> tuple[int, ...]:
        """The level of each code in a frame, where 0 is the coarsest."""
        starts = (
            (start, level)
            for level, stride in enumerate(self.vq_strides)
            for start in range(0, self.latents_in_frame, stride)
        )
        return tuple(level for _, level in sorted(starts))

    @property
    def num_quantizers(self) -> int:
        """Codes in a frame."""
        return len(self.codebook_levels)

    def to_levels(self, codes: ArrayLike) -> list[np.ndarray]:
        """Codes [..., frames, codebooks] -> a sequence [..., length] for each level that they hold.

        This is the form of the `snac` package.

        Raises:
            CodeclabError: If the codes do not hold whole levels.
        """
        frames = np.asarray(as_array(codes))
        totals = np.cumsum(np.bincount(self.codebook_levels)).tolist()
        if frames.ndim < 2 or frames.shape[-1] not in totals:
            raise CodeclabError(
                f"codes: the shape is {frames.shape}; give [frames, codebooks], with "
                f"{' or '.join(map(str, totals))} codebooks"
            )
        depth = totals.index(frames.shape[-1]) + 1
        held = np.array([level for level in self.codebook_levels if level < depth])
        return [frames[..., held == i].reshape(*frames.shape[:-2], -1) for i in range(depth)]

    def from_levels(self, levels: Sequence[ArrayLike]) -> np.ndarray:
        """The first few levels, [..., length] each -> int32 codes [..., frames, codebooks].

        Raises:
            CodeclabError: If the levels' lengths are not in the ratios of their rates.
        """
        arrays = [np.atleast_1d(as_array(level)) for level in levels]
        shapes = [array.shape for array in arrays]
        counts = np.bincount(self.codebook_levels).tolist()
        expected = [(*shapes[0][:-1], shapes[0][-1] * n) for n in counts] if arrays else []
        if not arrays or shapes != expected[: len(arrays)]:
            raise CodeclabError(
                f"levels: the shapes are {shapes}; give up to {len(counts)} levels, the coarsest "
                f"first, with lengths in the ratios {':'.join(map(str, counts))}"
            )
        held = np.array([level for level in self.codebook_levels if level < len(arrays)])
        codes = np.empty((*shapes[0], len(held)), np.int32)
        for i, array in enumerate(arrays):
            codes[..., held == i] = array.reshape(*shapes[0], counts[i])
        return codes
