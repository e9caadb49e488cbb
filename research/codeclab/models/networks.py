"""Base classes that do the part of the contract which is the same for every model.

Also how the runtime calls a plain Flax model, which has no `Task`: on whole clips.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from codeclab import levels
from codeclab.checks import whole_number
from codeclab.layers.quantizers.base import Quantizer
from codeclab.layers.signal import Signal
from codeclab.layers.task import WHOLE_SIZES, Outputs, State, Task, kept_codes, whole_clips_input
from codeclab.models.base import CodeSizes, Config, Decoder, Encoder

LARGEST_SEED = 2**24 - 1  # it travels beside float32 latents
Array = TypeVar("Array", np.ndarray, jax.Array)


class BaseEncoder(nnx.Module):
    """A subclass sets `cfg` and `quantizer`, and gives `step`.

    It runs on whole clips unless it gives `encoding`. A causal one also gives
    `init_state(rows, frames)`, and can then stream.
    """

    cfg: Config
    quantizer: Quantizer

    @property
    def encoding(self) -> Task:
        """How the runtime is to call `step`."""
        return Task(type(self).step, WHOLE_SIZES, self.cfg.hop, whole=True)

    def step(self, state: State, x: Signal, axis: str | None = None) -> tuple[State, Outputs]:
        """Whole frames [B, F * hop, 1] -> the next state, and `latents` and `codes`.

        If a clip's frames are not just those that hold its samples, `live` [B, F] marks them.
        """
        raise NotImplementedError

    def __call__(
        self, wave: jax.Array, lengths: jax.Array | None = None, *, num_codebooks: int | None = None
    ) -> Outputs:
        """Encode a padded batch. It can be called under `jax.jit` and differentiated.

        Args:
            wave: Floats [B, N] at the model's rate.
            lengths: Each clip's samples [B]. By default, all N.
            num_codebooks: Keep the first few. It must be static under `jit`.

        Returns:
            `codes` [B, F, K], which are -1 on padding; `latents` [B, F, C], the quantizer's input;
            `lengths` [B], in frames; and the step's other named activations.
        """
        task = self.encoding
        x = Signal.from_lengths(jnp.asarray(wave, jnp.float32)[..., None], lengths, task.hop)
        _, outputs = self.step(*whole_clips_input(self, task, x))
        return self.finish(outputs, outputs.pop("live", x.live[:, :: task.hop]), num_codebooks)

    def finish(self, outputs: Outputs, live: jax.Array, num_codebooks: int | None) -> Outputs:
        """A step's outputs, and which frames are live [B, F] -> what a call returns."""
        codes = outputs["codes"]
        if num_codebooks is not None:
            count = whole_number("num_codebooks", num_codebooks, most=codes.shape[-1])
            codes = kept_codes(codes, count, getattr(self.cfg, "codebook_levels", None))
        codes = jnp.where(live[..., None], codes, -1)
        return outputs | {"codes": codes, "lengths": live.sum(1, dtype=jnp.int32)}


class BaseDecoder(nnx.Module):
    """A subclass sets `cfg`, and gives `render`.

    It runs on whole clips unless it gives `decoding`. A causal one also gives
    `init_state(rows, frames)`, and can then stream. It needs no quantizer: a tokenizer lends it
    the encoder's.
    """

    cfg: CodeSizes
    quantizer: Quantizer

    @property
    def decoding(self) -> Task:
        """How the runtime is to call `step`."""
        return Task(type(self).step, WHOLE_SIZES, whole=True)

    def render(self, state: State, latents: Signal) -> tuple[State, jax.Array]:
        """Latents [B, F, C] -> the next state, and audio [B, F, hop]."""
        raise NotImplementedError

    def use_quantizer(self, quantizer: Quantizer | None) -> None:
        """Read codes through the encoder's quantizer from now on. None gives it back."""
        if quantizer is not None:
            self.quantizer = quantizer
        elif hasattr(self, "quantizer"):
            del self.quantizer

    def dequantize(self, codes: jax.Array, axis: str | None = None) -> jax.Array:
        """Codes [B, F, K] -> latents [B, F, C]. The code -1 leaves its codebook out."""
        return self.quantizer.dequantize(codes, axis)

    def step(self, state: State, x: Signal, axis: str | None = None) -> tuple[State, Outputs]:
        """Codes [B, F, K], or float latents [B, F, C] -> the next state and `wave` [B, F, hop]."""
        state, wave = self.render(state, self._as_latents(x, axis))
        return state, {"wave": wave}

    def __call__(self, codes: jax.Array, lengths: jax.Array | None = None) -> jax.Array:
        """Decode a padded batch. It can be called under `jax.jit` and differentiated.

        Args:
            codes: Integers [B, F, up to all codebooks], or float latents [B, F, C].
            lengths: Each clip's frames [B]. By default, all F.

        Returns:
            Audio [B, F * hop]. What follows a clip's end means nothing.
        """
        return self._decode_whole(self._all_codebooks(jnp.asarray(codes)), lengths)

    def _decode_whole(self, values: jax.Array, lengths: jax.Array | None) -> jax.Array:
        x = Signal.from_lengths(values, lengths)
        _, outputs = self.step(*whole_clips_input(self, self.decoding, x))
        return outputs["wave"].reshape(len(values), -1)

    def _all_codebooks(self, codes: jax.Array) -> jax.Array:
        """With -1 for those left out. JAX would read a missing column as the last one."""
        total = self.cfg.num_quantizers
        if not jnp.issubdtype(codes.dtype, jnp.integer) or codes.shape[-1] == total:
            return codes
        count = whole_number("the codes' last axis", codes.shape[-1], most=total)
        present = np.array(levels.columns(getattr(self.cfg, "codebook_levels", None), count))
        whole = jnp.full((*codes.shape[:-1], total), -1, jnp.int32)
        return whole.at[..., present].set(codes.astype(jnp.int32))

    def _as_latents(self, x: Signal, axis: str | None) -> Signal:
        if jnp.issubdtype(x.values.dtype, jnp.integer):
            return x.map(lambda codes: self.dequantize(codes, axis))
        return x


class RandomDecoder(BaseDecoder):
    """A decoder that draws noise. A subclass gives `render_with` in place of `render`.

    Each frame has a key, made of the seed and the frame's place in its clip. So a clip's audio is
    the same in any batch and any chunking.
    """

    def render_with(
        self, state: State, latents: Signal, keys: jax.Array
    ) -> tuple[State, jax.Array]:
        """Latents [B, F, C] and their keys [B, F] -> the next state, and audio [B, F, hop]."""
        raise NotImplementedError

    def render(self, state: State, latents: Signal) -> tuple[State, jax.Array]:
        """With the seed 0, for one clip in each row."""
        places = jnp.cumsum(latents.live, axis=1) - 1
        return self.render_with(state, latents, frame_keys(jnp.zeros_like(places), places))

    def step(self, state: State, x: Signal, axis: str | None = None) -> tuple[State, Outputs]:
        """Its input has the two further columns of `with_noise_columns`."""
        latents = self._as_latents(x.map(lambda values: values[..., :-2]), axis)
        state, wave = self.render_with(
            state, latents, frame_keys(x.values[..., -2], x.values[..., -1])
        )
        return state, {"wave": wave}

    def __call__(
        self, codes: jax.Array, lengths: jax.Array | None = None, *, seed: int | jax.Array = 0
    ) -> jax.Array:
        """As for any decoder. `seed` is from 0 to 2**24 - 1."""
        values = with_noise_columns(self._all_codebooks(jnp.asarray(codes)), seed)
        return self._decode_whole(values, lengths)


def with_noise_columns(values: Array, seed: int | jax.Array, start: int = 0) -> Array:
    """[..., F, C] -> [..., F, C + 2], with the seed and each frame's place from `start` on."""
    xp = values.__array_namespace__()
    wide = xp.promote_types(values.dtype, xp.int32 if values.dtype.kind in "iu" else xp.float32)
    places = xp.broadcast_to(start + xp.arange(values.shape[-2]), values.shape[:-1])
    added = xp.stack([xp.full_like(places, seed), places], axis=-1)
    return xp.concatenate([values.astype(wide), added.astype(wide)], axis=-1)


def frame_keys(seeds: jax.Array, places: jax.Array) -> jax.Array:
    """Each frame's seed and its place in its clip, [B, F] each -> its key."""

    def key(seed: jax.Array, place: jax.Array) -> jax.Array:
        return jax.random.fold_in(jax.random.key(seed), place)

    return jax.vmap(jax.vmap(key))(seeds.astype(jnp.int32), places.astype(jnp.int32))


def set_to_inference(network: Encoder | Decoder) -> None:
    """Flax builds BatchNorm and Dropout ready to train, and a model folder records no mode."""
    if isinstance(network, nnx.Module):
        nnx.Module.eval(network)


def encoding_of(encoder: Encoder) -> Task:
    if hasattr(type(encoder), "encoding"):
        return encoder.encoding  # type: ignore[attr-defined]
    return Task(_call_encoder, WHOLE_SIZES, encoder.cfg.hop, whole=True)


def decoding_of(decoder: Decoder) -> Task:
    if hasattr(type(decoder), "decoding"):
        return decoder.decoding  # type: ignore[attr-defined]
    return Task(_call_decoder, WHOLE_SIZES, whole=True)


def _call_encoder(encoder: Encoder, _: None, x: Signal, axis: str | None) -> tuple[None, Outputs]:
    outputs = encoder(x.values[..., 0], x.live.sum(1))
    return None, {name: outputs[name] for name in ("codes", "latents") if name in outputs}


def _call_decoder(decoder: Decoder, _: None, x: Signal, axis: str | None) -> tuple[None, Outputs]:
    return None, {"wave": decoder(x.values, x.live.sum(1)).reshape(*x.live.shape, -1)}
