"""Higgs's encoder and decoder. HuBERT attends to all of a clip, so clips are encoded whole."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.conv import gap_frames
from codeclab.layers.linear import Linear, Precision
from codeclab.layers.quantizers.codebook import nearest
from codeclab.layers.quantizers.cosine import CosineLevel, CosineQuantizer
from codeclab.layers.signal import Signal
from codeclab.layers.task import Outputs, Task
from codeclab.models.dac.network import DecoderLayers, EncoderLayers
from codeclab.models.higgs.acoustic import acoustic_features
from codeclab.models.higgs.config import HiggsConfig
from codeclab.models.higgs.semantic import SemanticEncoder
from codeclab.models.networks import BaseDecoder, BaseEncoder

ROW_SIZES = (32, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768)
CHUNK_SIZES = (16, 32, 64, 128, 256)


class NearestLevel(CosineLevel):
    def search(self, projected: jax.Array, axis: str | None) -> jax.Array:
        """[B, F, D] -> the row at the smallest distance from each vector."""
        return nearest(self.codebook[...], projected, axis)


class NearestQuantizer(CosineQuantizer):
    """DAC's quantizer, with each codebook searched by distance in place of angle."""

    def __init__(self, cfg: HiggsConfig, *, rngs: nnx.Rngs) -> None:
        self.levels = nnx.List(
            NearestLevel(cfg.hidden_size, cfg.codebook_dim, cfg.codebook_size, rngs=rngs)
            for _ in range(cfg.num_quantizers)
        )


class Identity(NamedTuple):
    """What the codes of a loaded encoder record; see `identity.py`."""

    encoder: str  # the digest of the encoder's weights, for which `weights` holds
    weights: str
    config: str


class Encoder(BaseEncoder):
    cfg: HiggsConfig
    quantizer: NearestQuantizer

    def __init__(
        self, cfg: HiggsConfig, *, precision: Precision = "float32", rngs: nnx.Rngs
    ) -> None:
        self.cfg = cfg
        self.identity: Identity | None = None
        dac = cfg.acoustic
        self.acoustic = EncoderLayers(
            dac.encoder_hidden_size, dac.downsampling_ratios, dac.hidden_size, precision, rngs
        )
        self.semantic = SemanticEncoder(cfg, precision, rngs)
        width = cfg.hidden_size
        self.fc = Linear(width, width, bias=True, precision=precision, rngs=rngs)
        self.quantizer = NearestQuantizer(cfg, rngs=rngs)

    @property
    def encoding(self) -> Task:
        return Task(Encoder.step, ROW_SIZES, self.cfg.hop, whole=True)

    def step(self, state: None, x: Signal, axis: str | None = None) -> tuple[None, Outputs]:
        hop = self.cfg.hop
        # The zeros that complete a clip's last frame count as audio.
        x = Signal(x.masked(), jnp.repeat(x.live[:, ::hop], hop, axis=1))
        branches = acoustic_features(self.acoustic, x), self.semantic(x)
        latents = self.fc(jnp.concatenate(branches, axis=-1))
        return None, {"latents": latents, "codes": self.quantizer.quantize(latents, axis)}


class Decoder(DecoderLayers, BaseDecoder):
    """DAC's decoder behind a projection. It has no tanh, so samples may pass full scale."""

    cfg: HiggsConfig

    def __init__(
        self, cfg: HiggsConfig, *, precision: Precision = "float32", rngs: nnx.Rngs
    ) -> None:
        dac = cfg.acoustic
        super().__init__(
            dac.hidden_size,
            dac.decoder_hidden_size,
            dac.upsampling_ratios,
            output_padding=True,
            precision=precision,
            rngs=rngs,
        )
        self.cfg = cfg
        self.fc2 = Linear(
            cfg.hidden_size, dac.hidden_size, bias=True, precision=precision, rngs=rngs
        )

    @property
    def decoding(self) -> Task:
        return Task(Decoder.step, CHUNK_SIZES, gap=gap_frames(self.convs, 1), margin=self.margin)

    def render(self, state: None, latents: Signal) -> tuple[None, jax.Array]:
        return None, self.synthesize(latents.map(self.fc2))
