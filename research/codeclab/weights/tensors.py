"""The kinds of weight file behind one interface. A tensor is read only when asked for."""

import abc
import json
import struct
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from codeclab.errors import CodeclabError, one_line
from codeclab.formats.latents import torch_pt
from codeclab.formats.latents.stored_tensor import FLOAT_TYPES, StoredTensor, naming_errors, stamp
from codeclab.storage.files import read_head


class TensorFile(abc.ABC):
    path: Path
    shapes: dict[str, tuple[int, ...]]  # outermost axis first
    types: dict[str, str]  # as safetensors and GGUF name them, such as F32 or Q8_0
    is_gguf = False

    @abc.abstractmethod
    def read(self, name: str) -> np.ndarray:
        """The tensor as float32."""


class _OpenFile(TensorFile):
    """Stays open, since a decoder is read late, when its file may have been replaced or removed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._head = read_head(path, 9)
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._stamp = stamp(self._file)
        self._lock = threading.Lock()
        self._floats: dict[str, StoredTensor] = {}

    def read(self, name: str) -> np.ndarray:
        if name not in self._floats:
            raise self._unsupported(name)
        with self._lock, naming_errors(self.path):
            self._check_unchanged()
            values = self._floats[name].read(self._file)
        return values.astype(np.float32)

    def _check_unchanged(self) -> None:
        if stamp(self._file) != self._stamp:
            raise CodeclabError(
                f"{self.path}: has been overwritten since the model was loaded; load it again"
            )

    def _damaged(self, detail: str) -> CodeclabError:
        return CodeclabError(
            f"{self.path}: the file is cut short or damaged ({detail}); download it again"
        )

    def _unsupported(self, name: str) -> CodeclabError:
        return CodeclabError(
            f"{self.path}: {name} has the type {self.types[name]}, which cannot be read; "
            "use a float32 copy of the model"
        )


class SafetensorsFile(_OpenFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if self._head[8:] != b"{":
            raise CodeclabError(f"{path}: not a safetensors file; download it again")
        size = self._stamp[0]
        (length,) = struct.unpack("<Q", self._file.read(8))
        try:
            header = json.loads(self._file.read(min(length, size)))
            header.pop("__metadata__", None)
            whole = 8 + length + max(item["data_offsets"][1] for item in header.values())
            if size < whole:
                raise ValueError(f"it has {size:,} of {whole:,} bytes")
            safetensors.safe_open(path, "numpy")  # checks the rest of the header
        except (ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
            raise self._damaged(one_line(error)) from None
        self.shapes = {name: tuple(item["shape"]) for name, item in header.items()}
        self.types = {name: item["dtype"] for name, item in header.items()}
        for name, item in header.items():
            if (dtype := FLOAT_TYPES.get(item["dtype"])) is not None:
                start = 8 + length + item["data_offsets"][0]
                self._floats[name] = StoredTensor.dense(start, dtype, self.shapes[name])


class TorchFile(_OpenFile):
    """A state dict that `torch.save` wrote. Its pickle is read as data, so no code runs."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with naming_errors(path):
            if (tensors := torch_pt.locate_state_dict(self._file)) is None:
                raise CodeclabError(f"{path}: not a file of torch.save; download it again")
            for tensor in tensors.values():
                tensor.check(self._stamp[0])
        floats = {dtype: name for name, dtype in FLOAT_TYPES.items()}
        self.shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self.types = {name: floats.get(t.dtype, t.dtype.name) for name, t in tensors.items()}
        self._floats = {name: t for name, t in tensors.items() if t.dtype in floats}


class GgufFile(_OpenFile):
    is_gguf = True

    def __init__(self, path: Path) -> None:
        import gguf

        super().__init__(path)
        if self._head[:4] != b"GGUF":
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

        self._check_unchanged()
        tensor = self._tensors[name]
        try:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
        except NotImplementedError:
            raise self._unsupported(name) from None
        return np.array(values, np.float32).reshape(self.shapes[name])


class TensorSource(NamedTuple):
    """Where a tensor of a view lies, and how to slice or transpose it on the way."""

    file: TensorFile
    name: str
    change: Callable[[np.ndarray], np.ndarray] = np.asarray


class TensorView(TensorFile):
    """The tensors of one or more files, under the names and in the layout that a table expects."""

    def __init__(self, path: Path, sources: Mapping[str, TensorSource]) -> None:
        self.path, self._sources = path, sources
        self.is_gguf = any(source.file.is_gguf for source in sources.values())
        self.types = {name: file.types[stored] for name, (file, stored, _) in sources.items()}
        self.shapes = {
            name: change(np.broadcast_to(False, file.shapes[stored])).shape
            for name, (file, stored, change) in sources.items()
        }

    def read(self, name: str) -> np.ndarray:
        file, stored, change = self._sources[name]
        return change(file.read(stored))
