"""Latent files: one float array `[channels, frames]` as .pt, .npy or safetensors."""

import contextlib
import dataclasses
import math
import os
import re
from typing import BinaryIO

import numpy as np
import safetensors

from codeclab.errors import one_line
from codeclab.formats.latents import torch_pt
from codeclab.formats.latents.stored_tensor import (
    FLOAT_TYPES,
    StoredTensor,
    TensorFileError,
    damaged,
    naming_errors,
    stamp,
)
from codeclab.storage.files import PathLike, check_head

__all__ = ["LatentFile", "open_latent", "read_latent"]

_HEAD_BYTES = 4096
_REBIAS = np.float32(2.0**112)  # 2 to the difference of float32's and float16's exponent biases
_BLOCK_CHANNELS = 256  # transposed at a time, so that they stay in the processor's cache
_NPY_FIELDS = (
    re.compile(r"'descr' *: *'?([^',]*)"),
    re.compile(r"'fortran_order' *: *(True|False)"),
    re.compile(r"'shape' *: *\(((?: *[0-9]{1,18} *,)*(?: *[0-9]{1,18})?) *\)"),
)


@dataclasses.dataclass(frozen=True)
class LatentFile:
    """A checked file whose shape is known and whose values are yet to be read. It is not open."""

    path: str
    tensor: StoredTensor
    stamp: tuple[int, int]  # its size and time of change, when it was checked

    @property
    def width(self) -> int:
        return self.tensor.shape[0]

    @property
    def frames(self) -> int:
        return self.tensor.shape[1]

    def read_into(self, out: np.ndarray) -> None:
        """Fill `out`, float32 `[frames, width]`, with the transposed values."""
        with naming_errors(self.path), open(self.path, "rb") as file:
            if stamp(file) != self.stamp:
                raise TensorFileError("it changed while being read; let its writer finish first")
            values = self.tensor.read(file)
        if values.dtype != np.float16 or not _widen_quickly(values, out):
            with np.errstate(all="ignore"):  # float64 may overflow, and a NaN may signal
                _transpose(values, out)


def _transpose(values: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(values), _BLOCK_CHANNELS):
        channels = slice(first, first + _BLOCK_CHANNELS)
        out[:, channels] = values[channels].T


def _widen_quickly(halves: np.ndarray, out: np.ndarray) -> bool:
    """NumPy's own cast of float16 halves the loader's speed. Returns False where this one errs."""
    signed, unsigned = halves.view(np.int16), halves.view(np.uint16)
    finite = signed.max(initial=0) < 0x7C00 and unsigned.max(initial=0) < 0xFC00
    if not finite or np.uint32(1).view(np.float32) * _REBIAS == 0:  # subnormals are being flushed
        return False
    bits = out.view(np.int32)
    _transpose(signed, bits)
    bits <<= 13  # the exponent and the fraction to their places in a float32
    bits &= ~0x70000000  # the copies of the sign
    out *= _REBIAS
    return True


def open_latent(path: PathLike) -> LatentFile:
    """Check a latent file without reading its values. Content tells the format, not the name."""
    path = os.fspath(path)
    with naming_errors(path), open(path, "rb") as file:
        size, changed = stamp(file)
        tensor = _locate(path, file, size)
        if (rank := len(tensor.shape)) != 2:
            found = f"shape {list(tensor.shape)}" if rank < 9 else f"{rank} axes"
            cure = "drop the batch axis before saving" if rank == 3 else "save it with those axes"
            raise TensorFileError(f"holds a tensor of {found}, not [channels, frames]; {cure}")
        tensor.check(size)
        # A disk or a network then fetches all the files of a batch at once. macOS lacks the call.
        with contextlib.suppress(OSError, AttributeError):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)
    return LatentFile(path, tensor, (size, changed))


def read_latent(path: PathLike) -> np.ndarray:
    """A latent file's values as float32 `[frames, channels]`."""
    latent = open_latent(path)
    out = np.empty((latent.frames, latent.width), np.float32)
    latent.read_into(out)
    return out


def _locate(path: str, file: BinaryIO, size: int) -> StoredTensor:
    head = file.read(_HEAD_BYTES)
    check_head(head, path)
    if tensor := torch_pt.locate_tensor(file):
        return tensor
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return _locate_npy(head)
    if head[8:9] == b"{":
        return _locate_safetensors(path, size)
    raise TensorFileError(
        f"it starts with {head[:8]!r}, so it is no .pt, .npy or safetensors file; "
        "save the latent as one of those"
    )


def _locate_npy(head: bytes) -> StoredTensor:
    # Not NumPy's parser: in NumPy 2.4 a dtype such as 'M8[1s/0]' kills the process with SIGFPE.
    version = head[6:7]
    start = 10 if version == b"\x01" else 12
    end = start + int.from_bytes(head[8:start], "little")
    header = head[start:end].decode("latin-1").replace('"', "'")
    fields = [match[1] for pattern in _NPY_FIELDS if (match := pattern.search(header))]
    if end > len(head) or len(fields) != len(_NPY_FIELDS):
        raise damaged("its .npy header is malformed")
    dtype_name, fortran, sizes = fields
    if dtype_name[1:] == "V2":
        raise TensorFileError(
            "holds untyped 2-byte values, which is how .npy stores bfloat16; "
            "save float32, or use .pt or safetensors"
        )
    if not re.fullmatch("[<>]f[248]", dtype_name):
        raise TensorFileError(
            f"holds values of the dtype {dtype_name[:20]!r}; expected float16, float32 or float64"
        )
    shape = tuple(map(int, sizes.replace(",", " ").split()))
    return StoredTensor.dense(end, np.dtype(dtype_name), shape, fortran=fortran == "True")


def _locate_safetensors(path: str, size: int) -> StoredTensor:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = list(file.keys())
            if len(names) != 1:
                raise TensorFileError(f"holds {len(names)} tensors; save the latent alone")
            tensor = file.get_slice(names[0])
            dtype_name = tensor.get_dtype()
            shape = tuple(tensor.get_shape())
    except safetensors.SafetensorError as error:
        # The message may quote the file, control characters included.
        raise damaged(one_line(error)[:120].encode("unicode_escape").decode()) from None
    if dtype_name not in FLOAT_TYPES:
        raise TensorFileError(f"holds {dtype_name} values; expected F16, BF16, F32 or F64")
    # The library has checked that the tensors leave no gap, so the only one ends the file.
    dtype = FLOAT_TYPES[dtype_name]
    return StoredTensor.dense(size - math.prod(shape) * dtype.itemsize, dtype, shape)
