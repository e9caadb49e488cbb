"""Residual vector quantization, with each codebook's rows whole or split over a mesh axis.

`axis` names that mesh axis inside `jax.shard_map`, and is None elsewhere. The search always
runs in float32, whatever the precision of the network around it.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from codeclab.layers.linear import Linear, einsum
from codeclab.layers.signal import Signal
from codeclab.layers.task import Outputs, Task


class Codebook(nnx.Variable):
    """A table [size, D]. The mesh's `model` axis splits its rows."""


def _first_row(share: int, axis: str | None) -> jax.Array | int:
    return 0 if axis is None else jax.lax.axis_index(axis) * share


def cheapest(cost: jax.Array, axis: str | None) -> jax.Array:
    """Costs [..., rows on this device] -> the cheapest row of all, the lowest on a tie."""

    def least(x: jax.Array) -> jax.Array:
        return x.min(-1) if axis is None else jax.lax.pmin(x.min(-1), axis)

    # Two float minima vectorise on a CPU, which argmin does not, and carry over to shards.
    cost = jax.lax.stop_gradient(cost)
    index = jnp.arange(cost.shape[-1]) + _first_row(cost.shape[-1], axis)
    dearer = cost > least(cost)[..., None]
    return least(jnp.where(dearer, jnp.inf, index.astype(jnp.float32))).astype(jnp.int32)


def nearest(rows: jax.Array, x: jax.Array, axis: str | None = None) -> jax.Array:
    """Vectors [..., D] -> the index of the nearest row to each."""
    return cheapest(0.5 * (rows * rows).sum(-1) - einsum("...d,nd->...n", x, rows, "float32"), axis)


def look_up(rows: jax.Array, codes: jax.Array, axis: str | None) -> jax.Array:
    """Codes [...] -> their rows [..., D]. The code -1 gives zeros."""
    local = codes - _first_row(len(rows), axis)
    held = (local >= 0) & (local < len(rows))
    found = jnp.where(held[..., None], jnp.take(rows, local, axis=0, mode="clip"), 0)
    return found if axis is None else jax.lax.psum(found, axis)


class Codebooks(nnx.Module):
    """Codebooks in a narrow space, whose rows are summed and projected out of it."""

    def __init__(self, width: int, dim: int, size: int, depth: int, *, rngs: nnx.Rngs) -> None:
        self.output_proj = Linear(dim, width, precision="float32", rngs=rngs)
        self.codebooks = nnx.List(
            Codebook(jax.random.normal(rngs.params(), (size, dim))) for _ in range(depth)
        )

    def dequantize(self, codes: jax.Array, axis: str | None = None) -> jax.Array:
        """Codes [B, F, K] -> [B, F, C]."""
        rows = [look_up(book[...], codes[..., k], axis) for k, book in enumerate(self.codebooks)]
        return self.output_proj(sum(rows[1:], rows[0]))


class ResidualQuantizer(Codebooks):
    """With a projection into that space, and the search for the nearest rows."""

    def __init__(self, width: int, dim: int, size: int, depth: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, dim, size, depth, rngs=rngs)
        self.input_proj = Linear(width, dim, precision="float32", rngs=rngs)

    def quantize(self, projected: jax.Array, axis: str | None = None) -> jax.Array:
        """[B, F, D] -> codes [B, F, K]."""
        residual, codes = projected, []
        for codebook in self.codebooks:
            rows = codebook[...]
            codes.append(nearest(rows, residual, axis))
            residual = residual - look_up(rows, codes[-1], axis)
        return jnp.stack(codes, axis=-1)


class CosineLevel(nnx.Module):
    def __init__(self, width: int, dim: int, size: int, *, rngs: nnx.Rngs) -> None:
        self.in_proj = Linear(width, dim, bias=True, precision="float32", rngs=rngs)
        self.out_proj = Linear(dim, width, bias=True, precision="float32", rngs=rngs)
        self.codebook = Codebook(jax.random.normal(rngs.params(), (size, dim)))

    def quantize(self, x: jax.Array, axis: str | None) -> jax.Array:
        query, rows = (
            v / jnp.maximum(jnp.linalg.norm(v, axis=-1, keepdims=True), 1e-12)
            for v in (self.in_proj(x), self.codebook[...])
        )
        return cheapest(-einsum("bfd,nd->bfn", query, rows, "float32"), axis)

    def dequantize(self, codes: jax.Array, axis: str | None) -> jax.Array:
        y = self.out_proj(look_up(self.codebook[...], codes, axis))
        return jnp.where(codes[..., None] < 0, 0, y)


class CosineQuantizer(nnx.Module):
    """DAC's: each level has its own projections, and picks the row at the smallest angle."""

    def __init__(self, width: int, dim: int, size: int, depth: int, *, rngs: nnx.Rngs) -> None:
        self.levels = nnx.List(CosineLevel(width, dim, size, rngs=rngs) for _ in range(depth))

    def quantize(self, x: jax.Array, axis: str | None = None) -> jax.Array:
        """[B, F, C] -> codes [B, F, K]."""
        codes = []
        for level in self.levels:
            codes.append(level.quantize(x, axis))
            x = x - level.dequantize(codes[-1], axis)
        return jnp.stack(codes, axis=-1)

    def dequantize(self, codes: jax.Array, axis: str | None = None) -> jax.Array:
        """Codes [B, F, K] -> [B, F, C]."""
        parts = [level.dequantize(codes[..., k], axis) for k, level in enumerate(self.levels)]
        return sum(parts[1:], parts[0])


class SplitQuantizer(nnx.Module):
    """A semantic and an acoustic quantizer of the same features. Semantic codes come first."""

    def __init__(
        self, width: int, dim: int, size: int, semantic: int, total: int, *, rngs: nnx.Rngs
    ) -> None:
        self.semantic = ResidualQuantizer(width, dim, size, semantic, rngs=rngs)
        self.acoustic = ResidualQuantizer(width, dim, size, total - semantic, rngs=rngs)

    def project(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """[B, F, C] -> the semantic and the acoustic projection, [B, F, D] each."""
        return self.semantic.input_proj(x), self.acoustic.input_proj(x)

    def quantize(
        self, semantic: jax.Array, acoustic: jax.Array, axis: str | None = None
    ) -> jax.Array:
        """The two projections -> codes [B, F, K]."""
        codes = self.semantic.quantize(semantic, axis), self.acoustic.quantize(acoustic, axis)
        return jnp.concatenate(codes, axis=-1)

    def dequantize(self, codes: jax.Array, axis: str | None = None) -> jax.Array:
        """Codes [B, F, K] -> [B, F, C]."""
        return _dequantize_split(self.semantic, self.acoustic, codes, axis)


class SplitDecoder(nnx.Module):
    """The base of decoders whose codes come from a `SplitQuantizer`.

    A subclass adds `init_state` and `render`. The code -1 stands for a codebook that is left out.
    """

    init_state: Callable[[int, int], Any]

    def __init__(
        self, width: int, dim: int, size: int, semantic: int, total: int, *, rngs: nnx.Rngs
    ) -> None:
        self.semantic = Codebooks(width, dim, size, semantic, rngs=rngs)
        self.acoustic = Codebooks(width, dim, size, total - semantic, rngs=rngs)

    def render(self, state: Any, latents: Signal) -> tuple[Any, jax.Array]:
        """[B, F, C] -> the next state and audio [B, F, hop], not yet clipped to full scale."""
        raise NotImplementedError

    def __call__(self, codes: jax.Array, lengths: jax.Array | None = None) -> jax.Array:
        """A padded batch [B, F, K] and its lengths [B] -> audio [B, F * hop]."""
        x = Signal.from_lengths(jnp.asarray(codes), lengths)
        return self.step(self.init_state(len(codes), 0), x)[1]["wave"].reshape(len(codes), -1)

    def step(self, state: Any, x: Signal, axis: str | None = None) -> tuple[Any, Outputs]:
        """Codes [B, F, K], or float latents [B, F, C] -> the next state and `wave` [B, F, hop]."""
        if jnp.issubdtype(x.values.dtype, jnp.integer):
            x = x.map(lambda codes: _dequantize_split(self.semantic, self.acoustic, codes, axis))
        state, wave = self.render(state, x)
        return state, {"wave": jnp.clip(wave, -1, 1)}


def _dequantize_split(
    semantic: Codebooks, acoustic: Codebooks, codes: jax.Array, axis: str | None
) -> jax.Array:
    first, rest = jnp.split(codes, [len(semantic.codebooks)], axis=-1)
    return semantic.dequantize(first, axis) + acoustic.dequantize(rest, axis)


def _quantize_latents(
    quantizer: SplitQuantizer | CosineQuantizer, _: None, x: Signal, axis: str | None
) -> tuple[None, Outputs]:
    if isinstance(quantizer, SplitQuantizer):
        return None, {"codes": quantizer.quantize(*quantizer.project(x.values), axis)}
    return None, {"codes": quantizer.quantize(x.values, axis)}


def _quantize(split: SplitQuantizer, _: None, x: Signal, axis: str | None) -> tuple[None, Outputs]:
    semantic, acoustic = jnp.split(x.values, 2, axis=-1)
    return None, {"codes": split.quantize(semantic, acoustic, axis)}


def _dequantize(
    quantizer: SplitQuantizer | CosineQuantizer, _: None, x: Signal, axis: str | None
) -> tuple[None, Outputs]:
    return None, {"latents": quantizer.dequantize(x.values, axis)}


DEQUANTIZING = Task(_dequantize, sizes=(128,))  # codes -> `latents`
QUANTIZING_LATENTS = Task(_quantize_latents, sizes=(128,))  # its input -> `codes`
QUANTIZING = Task(_quantize, sizes=(128,))  # the two projections side by side -> `codes`
