"""Residual vector quantization, with each codebook's rows whole or split over a mesh axis.

`axis` names that mesh axis inside `jax.shard_map`, and is None elsewhere. The search always
runs in float32, whatever the precision of the network around it.
"""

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
            overlap = einsum("bfd,nd->bfn", residual, rows, "float32")
            codes.append(cheapest(0.5 * (rows * rows).sum(-1) - overlap, axis))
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
        semantic, acoustic = jnp.split(codes, [len(self.semantic.codebooks)], axis=-1)
        return self.semantic.dequantize(semantic, axis) + self.acoustic.dequantize(acoustic, axis)


def _quantize(split: SplitQuantizer, _: None, x: Signal, axis: str | None) -> tuple[None, Outputs]:
    semantic, acoustic = jnp.split(x.values, 2, axis=-1)
    return None, {"codes": split.quantize(semantic, acoustic, axis)}


def _dequantize(
    quantizer: SplitQuantizer | CosineQuantizer, _: None, x: Signal, axis: str | None
) -> tuple[None, Outputs]:
    return None, {"latents": quantizer.dequantize(x.values, axis)}


DEQUANTIZING = Task(_dequantize, sizes=(128,))  # codes -> `latents`
QUANTIZING = Task(_quantize, sizes=(128,))  # the two projections side by side -> `codes`
