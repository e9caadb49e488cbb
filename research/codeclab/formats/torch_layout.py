"""Where a tensor's values lie in a file, in torch's terms: a storage and a strided view of it."""

import dataclasses
import math
import zlib
from typing import BinaryIO

import numpy as np

# Zero strides and compression let a few bytes stand for any number of values. Up to this many
# (16,384 frames of 1,024 channels) are taken on trust; more must really be in the file.
TRUSTED_VALUES = 1 << 24
_PLAUSIBLE_COMPRESSION = 20


class TensorFileError(ValueError):
    """A cause and a cure, to which the caller adds the file's name."""


def damaged(cause: str) -> TensorFileError:
    return TensorFileError(f"the file is damaged ({cause}); copy or write it again")


@dataclasses.dataclass(frozen=True)
class Extent:
    """A run of bytes in a file: `size` of them, which take up `stored_size` from `start` on."""

    start: int
    size: int
    stored_size: int
    deflated: bool = False

    def check(self, file_size: int) -> None:
        if self.start + self.stored_size > file_size:
            missing = self.start + self.stored_size - file_size
            raise damaged(f"it ends {missing} bytes early")
        if not self.deflated and self.size != self.stored_size:
            raise damaged(f"{self.size} bytes are listed, {self.stored_size} are stored")
        if self.size > max(4 * TRUSTED_VALUES, _PLAUSIBLE_COMPRESSION * self.stored_size):
            raise TensorFileError(
                f"{self.stored_size} compressed bytes claim to hold {self.size}; "
                "if that is right, save the file without compression"
            )

    def read(self, file: BinaryIO, begin: int, end: int) -> np.ndarray:
        """Bytes `begin` to `end` of the run, as uint8."""
        if self.deflated:
            return self._inflate(file)[begin:end]
        # Not a memory map: that is slower for one pass, and a file cut short would be a SIGBUS.
        data = np.empty(end - begin, np.uint8)
        file.seek(self.start + begin)
        if file.readinto(data) != len(data):  # type: ignore[attr-defined]
            raise damaged("it ends early")
        return data

    def _inflate(self, file: BinaryIO) -> np.ndarray:
        file.seek(self.start)
        try:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            data = inflater.decompress(file.read(self.stored_size), self.size + 1)
        except zlib.error:
            raise damaged("its compressed data cannot be unpacked") from None
        if len(data) != self.size:
            raise damaged(f"its compressed data is not the {self.size} bytes listed")
        return np.frombuffer(data, np.uint8)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Element `[i, j]` is `storage[offset + i * strides[0] + j * strides[1]]`, in elements."""

    storage: Extent
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(
        cls, start: int, dtype: np.dtype, shape: tuple[int, ...], *, fortran: bool = False
    ) -> "Layout":
        """An array whose values follow each other from byte `start` on."""
        size = math.prod(shape) * dtype.itemsize
        strides = dense_strides(shape[::-1])[::-1] if fortran else dense_strides(shape)
        return cls(Extent(start, size, size), dtype, shape, strides)

    def check(self, file_size: int) -> None:
        """Refuse a view that leaves its storage or is out of all proportion to it."""
        if len(self.shape) != len(self.strides):
            raise damaged(f"{len(self.shape)} sizes come with {len(self.strides)} strides")
        if not all(0 <= n < 1 << 63 for n in (self.offset, *self.shape, *self.strides)):
            raise damaged("a size, stride or offset is negative or too large")
        self.storage.check(file_size)
        stored = self.storage.size // self.dtype.itemsize
        if all(self.shape) and self._end > stored:
            raise damaged(f"its tensor needs {self._end} stored values and has {stored}")
        # An empty axis counts as 1, because the other axis still sets the size of a batch.
        if math.prod(max(n, 1) for n in self.shape) > max(stored, TRUSTED_VALUES):
            raise TensorFileError(
                f"a tensor of shape {list(self.shape)} is made of only {stored} stored values; "
                "if that is right, save `tensor.contiguous()`"
            )

    def read(self, file: BinaryIO) -> np.ndarray:
        """The tensor of a checked layout, in its stored dtype. Only the part in view is read."""
        if not all(self.shape):
            return np.empty(self.shape, self.dtype)
        item = self.dtype.itemsize
        data = self.storage.read(file, self.offset * item, self._end * item)
        # An axis of length 1 may carry any stride, even one that overflows as a byte count.
        strides = [s * item if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)]
        return np.ndarray(self.shape, self.dtype, data, strides=strides)

    @property
    def _end(self) -> int:
        reach = sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Row-major strides, in elements."""
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))
