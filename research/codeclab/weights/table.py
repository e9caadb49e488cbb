"""Filling a module from a table that gives each variable's name and layout in a checkpoint."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from codeclab.errors import CodeclabError
from codeclab.weights.tensors import TensorFile

# Puts a variable's value where it is to be used, such as on devices.
Place = Callable[[nnx.Variable, np.ndarray], np.ndarray | jax.Array]
_LEAST_USAGE = 1e-5


def by_path(module: object) -> dict[str, nnx.Variable]:
    """Every variable by its place in the module, such as `mixers.0.norm.scale`."""
    nodes = nnx.iter_graph(module)
    return {".".join(map(str, path)): v for path, v in nodes if isinstance(v, nnx.Variable)}


def on_host(_: nnx.Variable, value: np.ndarray) -> np.ndarray:
    return value


@dataclasses.dataclass(frozen=True)
class Entry:
    variable: nnx.Variable
    name: str  # in safetensors
    gguf: str = ""
    axes: tuple[int, ...] | None = None  # the variable's axes in the file's order; None keeps them
    shape: tuple[int, ...] | None = None  # in the file, if it adds or merges axes; may hold a -1
    usage: str | None = None  # in safetensors, the counts that a codebook is divided by

    def to_file(self, value: np.ndarray) -> np.ndarray:
        ordered = value.transpose(self.axes) if self.axes else value
        return ordered.reshape(self.shape or ordered.shape)

    def from_file(self, tensor: np.ndarray) -> np.ndarray:
        axes = self.axes or range(len(self.variable.shape))
        value = tensor.reshape([self.variable.shape[axis] for axis in axes])
        return np.ascontiguousarray(value.transpose(np.argsort(axes)))

    def sources(self, file: TensorFile) -> dict[str, tuple[int, ...]]:
        """The names and shapes that `file` must have."""
        shape = self.to_file(np.broadcast_to(False, self.variable.shape)).shape
        if file.is_gguf:
            return {self.gguf: shape}
        return {self.name: shape} | ({self.usage: shape[:1]} if self.usage else {})


def weight_and_bias(
    layer: nnx.Module, name: str, gguf: str = "", *, pointwise: bool = False
) -> list[Entry]:
    """A linear layer, convolution or norm. A `pointwise` layer is a convolution in the file."""
    parts = vars(layer)
    weight = parts["kernel"] if "kernel" in parts else parts["scale"]
    axes = tuple(reversed(range(len(weight.shape))))
    shape = (*reversed(weight.shape), 1) if pointwise else None
    if len(axes) == 4:  # transposed: [taps, in, factor, out] is [in, out, taps * factor] there
        axes, shape = (1, 3, 0, 2), (weight.shape[1], weight.shape[3], -1)
    entries = [Entry(weight, f"{name}.weight", f"{gguf}.weight", axes, shape)]
    if parts.get("bias") is not None:
        entries.append(Entry(parts["bias"], f"{name}.bias", f"{gguf}.bias"))
    return entries


class Count(NamedTuple):
    """A setting that repeats a part of a network."""

    setting: str
    wanted: int
    pattern: str  # for the names of those parts' tensors; its groups tell the parts apart


def check_counts(counts: Iterable[Count], file: TensorFile) -> None:
    """Refuse a config with more parts than the file has, before the slow work of making them."""
    for setting, wanted, pattern in counts:
        found = {match.groups() for name in file.shapes if (match := re.match(pattern, name))}
        if wanted > len(found):
            raise CodeclabError(
                f"{file.path}: the tensors do not fit the config: its {setting} needs {wanted:,} "
                f"such parts, and the file has {len(found):,}; use the weights and the config of "
                "one model"
            )


def check(
    table: Sequence[Entry], file: TensorFile, unused_tensors: Callable[[str], object]
) -> list[str]:
    """Refuse all missing and misshapen tensors at once. Returns the names of the unknown ones."""

    def squeezed(shape: tuple[int, ...]) -> list[int]:  # GGUF drops some axes of length one
        return [length for length in shape if length != 1]

    wanted = {name: shape for entry in table for name, shape in entry.sources(file).items()}
    missing = [name for name in wanted if name not in file.shapes]
    misshapen = [
        f"{name} is {list(file.shapes[name])}, expected {list(shape)}"
        for name, shape in wanted.items()
        if name in file.shapes and squeezed(file.shapes[name]) != squeezed(shape)
    ]
    faults = [
        f"{len(names)} {fault} ({'; '.join(names)})"
        for fault, names in (("missing", missing), ("misshapen", misshapen))
        if names
    ]
    if faults:
        raise CodeclabError(
            f"{file.path}: the tensors do not fit the config: {' and '.join(faults)}; "
            "use the weights and the config of one model"
        )
    return [name for name in file.shapes if name not in wanted and not unused_tensors(name)]


def stored_types(table: Sequence[Entry], file: TensorFile) -> list[str]:
    return sorted({file.types[name] for entry in table for name in entry.sources(file)})


def fill(table: Sequence[Entry], file: TensorFile, place: Place) -> dict[str, bytes]:
    """Give every variable its value from a checked file. Returns each tensor's hash, by name."""

    def load(entry: Entry) -> bytes:
        name, *usage = entry.sources(file)
        tensor = file.read(name)
        if usage:
            tensor = tensor / np.maximum(file.read(usage[0]), _LEAST_USAGE).reshape(-1, 1)
        if not np.isfinite(tensor).all():
            raise CodeclabError(f"{file.path}: {name} has non-finite values; use another copy")
        entry.variable.set_value(place(entry.variable, entry.from_file(tensor)))
        return _hash(tensor)

    with ThreadPoolExecutor(4) as pool:
        return {
            entry.name: found for entry, found in zip(table, pool.map(load, table), strict=True)
        }


def hash_stored(names: Iterable[str], file: TensorFile) -> list[bytes]:
    """The hashes of tensors that no variable takes."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda name: _hash(file.read(name)), names))


def file_tensors(table: Iterable[Entry]) -> dict[str, np.ndarray]:
    """The variables as safetensors holds them. Codebooks stay divided, with a usage of 1."""
    tensors = {}
    for entry in table:
        tensors[entry.name] = entry.to_file(np.asarray(entry.variable[...]))
        if entry.usage:
            tensors[entry.usage] = np.ones(entry.variable.shape[0], np.float32)
    return tensors


def digest(table: Sequence[Entry]) -> str:
    """Of the variables' present values. It is the same whichever kind of file held them."""
    return combine(_hash(entry.to_file(np.asarray(entry.variable[...]))) for entry in table)


def _hash(tensor: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(tensor, "<f4").data).digest()


def combine(hashes: Iterable[bytes]) -> str:
    """The digest of a table's weights, from the hashes of its tensors in order."""
    return hashlib.sha256(b"".join(hashes)).hexdigest()
