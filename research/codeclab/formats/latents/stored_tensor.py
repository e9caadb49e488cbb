"""Where a tensor's values lie in a file, in torch's terms: a storage and a strided view of it."""

import contextlib
import dataclasses
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import ml_dtypes
import numpy as np

from codeclab.errors import CodeclabError, unreadable
from codeclab.storage.files import PathLike

# Zero strides and compression let a few bytes stand for any number of values. Up to this many
# (16,384 frames of 1,024 channels) are taken on trust; more must really be in the file.
TRUSTED_VALUES = 1 << 24
FLOAT_TYPES: dict[str, np.dtype] = {  # by their names in safetensors
    "F16": np.dtype("<f2"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}


class TensorFileError(ValueError):
    """A cause and a cure, to which `naming_errors` adds the file's name."""


def damaged(cause: str) -> TensorFileError:
    return TensorFileError(f"the file is damaged ({cause}); copy or write it again")


def stamp(file: BinaryIO) -> tuple[int, int]:
    """An open file's size and time of change."""
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def naming_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(str(path), error) from None
    except TensorFileError as error:
        raise CodeclabError(f"{path}: {error}") from None


@contextlib.contextmanager
def zip_errors() -> Iterator[None]:
    try:
        yield
    except TensorFileError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError):
        raise damaged("its zip archive is malformed, as when cut short") from None


@dataclasses.dataclass(frozen=True)
class StoredTensor:
    """Element `[i, j]` is `storage[offset + i * strides[0] + j * strides[1]]`, in elements."""

    storage: int | str  # the byte where it starts, or else the name of a compressed zip member
    length: int  # of the storage, in elements
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(
        cls, start: int, dtype: np.dtype, shape: tuple[int, ...], *, fortran: bool = False
    ) -> "StoredTensor":
        """An array whose values follow each other from byte `start` on."""
        strides = dense_strides(shape[::-1])[::-1] if fortran else dense_strides(shape)
        return cls(start, math.prod(shape), dtype, shape, strides)

    @property
    def storage_bytes(self) -> int:
        return self.length * self.dtype.itemsize

    def check(self, file_size: int) -> None:
        """Refuse a view that leaves its storage or is out of all proportion to it."""
        if len(self.shape) != len(self.strides):
            raise damaged(f"{len(self.shape)} sizes come with {len(self.strides)} strides")
        if not all(0 <= n < 1 << 63 for n in (self.offset, *self.shape, *self.strides)):
            raise damaged("a size, stride or offset is negative or too large")
        if isinstance(self.storage, int) and self.storage + self.storage_bytes > file_size:
            raise damaged(f"it ends {self.storage + self.storage_bytes - file_size} bytes early")
        if all(self.shape) and self._end > self.length:
            raise damaged(f"its tensor needs {self._end} stored values and has {self.length}")
        # An empty axis counts as 1, because the other axis still sets the size of a batch.
        if math.prod(max(n, 1) for n in self.shape) > max(self.length, TRUSTED_VALUES):
            raise TensorFileError(
                f"a tensor of shape {list(self.shape)} is made of only {self.length} stored "
                "values; if that is right, save `tensor.contiguous()`"
            )

    def read(self, file: BinaryIO) -> np.ndarray:
        """A checked tensor's values, read-only and in their stored dtype."""
        if not all(self.shape):
            return np.empty(self.shape, self.dtype)
        itemsize = self.dtype.itemsize
        first, size = self.offset * itemsize, (self._end - self.offset) * itemsize
        if isinstance(self.storage, str):
            with zip_errors(), zipfile.ZipFile(file).open(self.storage) as member:
                data = member.read(first + size)[first:]
        else:
            file.seek(self.storage + first)
            data = file.read(size)
        if len(data) < size:
            raise damaged(f"its values are not the {size} bytes listed")
        # An axis of length 1 may carry any stride, even one that would overflow.
        steps = [s * itemsize * (n > 1) for n, s in zip(self.shape, self.strides, strict=True)]
        return np.ndarray(self.shape, self.dtype, data, 0, steps)

    @property
    def _end(self) -> int:
        reach = sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Row-major strides, in elements."""
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))
