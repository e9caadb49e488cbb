"""The tensors of a `torch.save` file that holds one, a list of them, or a dict of those."""

import os
from typing import BinaryIO

import numpy as np

from codeclab.formats.latents import torch_pt
from codeclab.formats.latents.stored_tensor import TensorFileError
from codeclab.formats.latents.torch_pickle import Call
from codeclab.formats.latents.torch_pt import Tensors

_MOST_PICKLE_BYTES = 1 << 20
_PLACE = "\0"  # joins a list's name and a place in that list


def read_arrays(file: BinaryIO) -> dict[str, np.ndarray | list[np.ndarray]]:
    """By their keys in a dict, or else under "". A dict's texts and numbers are arrays of no axes.

    Raises:
        TensorFileError: If the file is damaged, is not torch's, or holds other objects.
    """
    single: dict[str, np.ndarray] = {}

    def parse(value: object) -> Tensors:
        for name, item in (torch_pt._items(value) or {}).items():
            if isinstance(item, str | int | float):
                single[name] = np.array(item)
        return _tensors_in(value)

    tensors = torch_pt._locate(file, parse, _MOST_PICKLE_BYTES)
    if not tensors:
        raise TensorFileError("holds no tensor; save the codes with `torch.save` or `numpy.save`")
    size = file.seek(0, os.SEEK_END)
    lists: dict[str, list[np.ndarray]] = {}
    for name, tensor in tensors.items():
        tensor.check(size)
        if _PLACE in name:
            lists.setdefault(name.partition(_PLACE)[0], []).append(tensor.read(file))
        else:
            single[name] = tensor.read(file)
    return {**single, **lists}


def _tensors_in(value: object) -> Tensors:
    items = torch_pt._items(value)
    found = {}
    for name, item in ({"": value} if items is None else items).items():
        if isinstance(item, Call):
            found[name] = item
        elif isinstance(item, list | tuple) and all(isinstance(part, Call) for part in item):
            found |= {f"{name}{_PLACE}{at}": part for at, part in enumerate(item)}
    return {name: torch_pt._tensor(item, "save the codes alone") for name, item in found.items()}
