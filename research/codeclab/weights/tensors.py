"""The two kinds of weight file behind one interface. A tensor is read only when asked for."""

import abc
import json
import struct
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16, which safetensors looks up by name)
import numpy as np
import safetensors

from codeclab.errors import CodeclabError, one_line
from codeclab.files import read_head


class TensorFile(abc.ABC):
    path: Path
    shapes: dict[str, tuple[int, ...]]  # outermost axis first
    types: dict[str, str]  # as the file names them, such as F32 or Q8_0

    @abc.abstractmethod
    def read(self, name: str) -> np.ndarray:
        """The tensor as float32."""

    def _damaged(self, detail: str) -> CodeclabError:
        return CodeclabError(
            f"{self.path}: the file is cut short or damaged ({detail}); download it again"
        )

    def _unsupported(self, name: str) -> CodeclabError:
        return CodeclabError(
            f"{self.path}: {name} has the type {self.types[name]}, which cannot be read; "
            "use a float32 copy of the model"
        )


class SafetensorsFile(TensorFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        if read_head(path, 9)[8:] != b"{":
            raise CodeclabError(f"{path}: not a safetensors file; download it again")
        try:
            with self._open() as file:
                slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                self.shapes = {name: tuple(part.get_shape()) for name, part in slices.items()}
                self.types = {name: part.get_dtype() for name, part in slices.items()}
        except safetensors.SafetensorError as error:
            raise self._damaged(self._shortfall() or one_line(error)) from None

    def _open(self) -> Any:
        return safetensors.safe_open(self.path, framework="numpy")

    def _shortfall(self) -> str | None:
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            try:
                header = json.loads(file.read(min(length, size)))
                header.pop("__metadata__", None)
                whole = 8 + length + max(item["data_offsets"][1] for item in header.values())
            except (ValueError, LookupError, TypeError):
                return None
        return f"it has {size:,} of {whole:,} bytes" if size < whole else None

    def read(self, name: str) -> np.ndarray:
        if self.types[name] not in ("F64", "F32", "F16", "BF16"):
            raise self._unsupported(name)
        with self._open() as file:  # mapped anew each time, so that read pages leave memory
            return file.get_tensor(name).astype(np.float32, copy=False)


class GgufFile(TensorFile):
    def __init__(self, path: Path) -> None:
        import gguf

        self.path = path
        if read_head(path, 4) != b"GGUF":
            raise CodeclabError(f"{path}: not a GGUF file; download it again")
        try:
            reader = gguf.GGUFReader(path)
            self.metadata = {key: field.contents() for key, field in reader.fields.items()}
        except (ValueError, LookupError, OverflowError, MemoryError) as error:
            raise self._damaged(one_line(error)) from None
        self._tensors = {tensor.name: tensor for tensor in reader.tensors}
        self.shapes = {t.name: tuple(reversed(t.shape.tolist())) for t in reader.tensors}
        self.types = {t.name: t.tensor_type.name for t in reader.tensors}

    def read(self, name: str) -> np.ndarray:
        import gguf

        tensor = self._tensors[name]
        try:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
        except NotImplementedError:
            raise self._unsupported(name) from None
        return np.array(values, np.float32).reshape(self.shapes[name])
