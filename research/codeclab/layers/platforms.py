"""Choosing between the forms of a layer that suit different devices."""

from collections.abc import Callable
from typing import TypeVar

import jax

T = TypeVar("T")


def by_platform(*operands: object, default: Callable[..., T], **forms: Callable[..., T]) -> T:
    """As `jax.lax.platform_dependent`, which traces every form and chooses when it lowers.

    On a mesh of CPUs only their form is traced, which shortens a process's start.
    """
    if is_on_cpus():
        return forms.get("cpu", default)(*operands)
    return jax.lax.platform_dependent(*operands, default=default, **forms)


def is_on_cpus() -> bool:
    """JAX keeps the traces of each mesh apart, so this may decide what is traced."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device is not None and device.device_kind == "cpu"
