"""Latent files: one float array `[channels, frames]` as .pt, .npy or safetensors."""

import contextlib
import dataclasses
import math
import os
import threading
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import ml_dtypes
import numpy as np
import safetensors

from codeclab.errors import CodeclabError, one_line, unreadable
from codeclab.files import PathLike, check_head
from codeclab.formats.torch_layout import Layout, TensorFileError, damaged
from codeclab.formats.torch_pt import is_pt, locate_pt

__all__ = ["LatentFile", "open_latent", "read_latent"]

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_SAFETENSORS_DTYPES: dict[str, np.dtype] = {
    "F16": np.dtype("<f2"),
    "BF16": _BFLOAT16,
    "F32": np.dtype("<f4"),
    "F64": np.dtype("<f8"),
}
# Channels transposed at a time: few enough that the rows being read stay in the L1 cache.
_BLOCK = 256
# NumPy parses a header with `ast`, which early releases of Python 3.11 cannot run in two threads.
_NPY_HEADER_LOCK = threading.Lock()


@dataclasses.dataclass(frozen=True)
class LatentFile:
    """A checked file whose shape is known and whose values are yet to be read. It is not open."""

    path: Path
    layout: Layout
    stamp: tuple[int, int]

    @property
    def width(self) -> int:
        return self.layout.shape[0]

    @property
    def frames(self) -> int:
        return self.layout.shape[1]

    def read_into(self, out: np.ndarray) -> None:
        """Fill `out`, float32 `[frames, width]`, with the transposed values."""
        with _opened(self.path) as file:
            if _stamp(file) != self.stamp:
                raise TensorFileError("it changed while being read; let its writer finish first")
            stored = self.layout.read(file)
        if not stored.size:
            return
        with np.errstate(all="ignore"):  # float64 may overflow to inf or underflow, as in torch
            for first in range(0, self.width, _BLOCK):
                out[:, first : first + _BLOCK] = _widen(stored[first : first + _BLOCK]).T


def open_latent(path: PathLike) -> LatentFile:
    """Check a latent file without reading its values. Content tells the format, not the name."""
    path = Path(path)
    with _opened(path) as file:
        stamp = _stamp(file)
        size = stamp[0]
        layout = _locate(path, file, size)
        if len(layout.shape) != 2:
            raise _wrong_rank(layout.shape)
        layout.check(size)
    return LatentFile(path, layout, stamp)


def read_latent(path: PathLike) -> np.ndarray:
    """A latent file's values as float32 `[frames, channels]`."""
    latent = open_latent(path)
    out = np.empty((latent.frames, latent.width), np.float32)
    latent.read_into(out)
    return out


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise unreadable(path, error) from None
    except TensorFileError as error:
        raise CodeclabError(f"{path}: {error}") from None


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _locate(path: Path, file: BinaryIO, size: int) -> Layout:
    head = file.read(64)
    check_head(head, str(path))
    if is_pt(head):
        return locate_pt(file, size)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return _locate_npy(file)
    if head[8:9] == b"{":
        return _locate_safetensors(path, size)
    raise TensorFileError(
        f"it starts with {head[:8]!r}, so it is no .pt, .npy or safetensors file; "
        "save the latent as one of those"
    )


def _locate_npy(file: BinaryIO) -> Layout:
    file.seek(0)
    try:
        with _NPY_HEADER_LOCK:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            elif int.from_bytes(file.read(4), "little") < 1 << 16:  # NumPy would read any length
                file.seek(np.lib.format.MAGIC_LEN)
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
            else:
                raise ValueError
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError, Warning,
            RecursionError, MemoryError):  # fmt: skip
        raise damaged("its .npy header is malformed") from None
    if dtype == np.dtype("V2"):
        raise TensorFileError(
            "holds untyped 2-byte values, which is how .npy stores bfloat16; "
            "save float32, or use .pt or safetensors"
        )
    if dtype.kind != "f" or dtype.itemsize > 8:
        raise TensorFileError(f"holds {dtype.name} values; expected float16, float32 or float64")
    if len(shape) != 2:
        raise _wrong_rank(shape)
    return Layout.dense(file.tell(), dtype, (int(shape[0]), int(shape[1])), fortran=fortran)


def _locate_safetensors(path: Path, size: int) -> Layout:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = list(file.keys())
            if len(names) != 1:
                raise TensorFileError(f"holds {len(names)} tensors; save the latent alone")
            tensor = file.get_slice(names[0])
            kind, shape = tensor.get_dtype(), tuple(tensor.get_shape())
    except safetensors.SafetensorError as error:
        raise damaged(one_line(error)[:200]) from None
    if kind not in _SAFETENSORS_DTYPES:
        raise TensorFileError(f"holds {kind} values; expected F16, BF16, F32 or F64")
    if len(shape) != 2:
        raise _wrong_rank(shape)
    # The library has checked that the tensors leave no gap, so the only one ends the file.
    dtype = _SAFETENSORS_DTYPES[kind]
    return Layout.dense(size - math.prod(shape) * dtype.itemsize, dtype, shape)


def _wrong_rank(shape: tuple[int, ...]) -> TensorFileError:
    found = f"shape {list(shape)}" if len(shape) < 9 else f"{len(shape)} axes"
    cure = "drop the batch axis before saving" if len(shape) == 3 else "save it with those two axes"
    return TensorFileError(f"holds a tensor of {found}, not [channels, frames]; {cure}")


def _widen(block: np.ndarray) -> np.ndarray:
    """16-bit floats as float32, with the bits that torch gives them. Other types are left alone."""
    if block.dtype.itemsize != 2:
        return block
    if block.dtype == _BFLOAT16:
        return block.astype(np.float32)
    # NumPy's own cast takes one value at a time; these few vectorised passes are much quicker.
    # Move sign, exponent and fraction to their float32 places, then multiply away the difference
    # of the exponent biases, which normalises subnormal numbers too.
    half = block.astype(np.float16, copy=False).view(np.int16)
    bits = half.astype(np.int32).view(np.uint32)
    bits <<= 13
    bits &= 0x8FFFE000
    wide = bits.view(np.float32)
    wide *= np.float32(2.0**112)
    if _flushes_subnormals():
        wide[...] = block
    if half.max() >= 0x7C00 or half.view(np.uint16).max() >= 0xFC00:
        magnitude = half & 0x7FFF
        bits[magnitude >= 0x7C00] |= 0x7F800000  # inf and NaN keep the highest exponent
        bits[magnitude > 0x7C00] |= 0x00400000  # and a NaN becomes quiet, as in hardware
    return wide


def _flushes_subnormals() -> bool:
    """Whether some library has told this thread's processor to treat tiny numbers as zero."""
    return bool(np.uint32(1).view(np.float32) * np.float32(2.0**112) == 0)
