"""Steps on blocks of samples that encoding and the way back to a row's audio must do alike."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from codeclab.formats.audio.reading import Conditioner


class AudioHash:
    """A hash of the blocks that pass through it. `value` is 0 until they have ended."""

    __slots__ = ("samples", "value")

    def __init__(self) -> None:
        self.value = self.samples = 0

    def through(
        self, blocks: Iterable[np.ndarray], *, sha256: bool = False
    ) -> Iterator[np.ndarray]:
        """`sha256` is the slower hash of corpora that were begun before version 3."""
        hashed = hashlib.sha256() if sha256 else xxhash.xxh3_64()
        for block in filter(len, blocks):
            hashed.update(np.ascontiguousarray(block, np.float32).data)
            self.samples += len(block)
            yield block
        self.value = int.from_bytes(hashed.digest()[:8])

    @classmethod
    def of(cls, blocks: Iterable[np.ndarray], *, sha256: bool = False) -> "AudioHash":
        hashed = cls()
        for _ in hashed.through(blocks, sha256=sha256):
            pass
        return hashed


def with_gain(blocks: Iterable[np.ndarray], gain_db: float) -> Iterable[np.ndarray]:
    if not gain_db:
        return blocks
    gain = np.float32(10 ** (gain_db / 20))
    return (block * gain for block in blocks)


def resampled(blocks: Iterable[np.ndarray], rate: int, target: int) -> Iterator[np.ndarray]:
    """Blocks [samples] or [samples, channels] at the `target` rate, as a file would give them."""
    rest = filter(len, blocks)
    first = next(rest)
    conditioner = Conditioner("a piece", rate, target, bounded=True, mix=first.ndim == 1)
    by_channel = (block.reshape(len(block), -1) for part in ([first], rest) for block in part)
    yield from conditioner.whole(by_channel)


def sliced(blocks: Iterable[np.ndarray], start: int, stop: int) -> Iterator[np.ndarray]:
    at = 0
    for block in blocks:
        if len(part := block[max(start - at, 0) : max(stop - at, 0)]):
            yield part
        at += len(block)
