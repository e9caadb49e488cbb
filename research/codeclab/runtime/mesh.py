"""The device mesh: clips along `data`, codebook rows along `model`."""

import re

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from codeclab.errors import CodeclabError, install_extra, one_line
from codeclab.layers.quantizers.codebook import Codebook
from codeclab.runtime.compile_cache import disable_cache_if_unsafe_on
from codeclab.runtime.forks import refuse_if_forked

DATA, MODEL = "data", "model"
MeshLike = Mesh | str | int | tuple[int, int] | None
_PLATFORMS = ("cpu", "cuda", "gpu", "tpu")


def make_mesh(wanted: MeshLike = None) -> Mesh:
    """A mesh of this host's devices.

    None takes them all for `data`. Otherwise give a count, `(data, model)` or "4x2", a platform
    such as "cpu", one device such as "cuda:1", or a Mesh.
    """
    refuse_if_forked()
    if isinstance(wanted, Mesh):
        return _adopt(wanted)
    text = "x".join(map(str, wanted)) if isinstance(wanted, tuple) else str(wanted).lower().strip()
    if wanted is None or text == "all":
        return arrange(_default_devices())
    platform, _, index = text.partition(":")
    if platform in _PLATFORMS and (not index or index.isdecimal()):
        devices = _devices_of(platform)
        if index and int(index) >= len(devices):
            raise CodeclabError(
                f"{text}: this host has {len(devices)} such device(s), numbered from 0; choose one "
                "of them"
            )
        return arrange([devices[int(index)]] if index else devices)
    if shape := re.fullmatch(r"([1-9]\d*)(?:[x\u00d7]([1-9]\d*))?", text):
        data, model = int(shape[1]), int(shape[2] or 1)
        devices = _default_devices()
        if data * model > len(devices):
            raise CodeclabError(
                f"devices {text}: needs {data * model}, but this host has {len(devices)}; "
                "ask for fewer"
            )
        return arrange(devices[: data * model], model)
    raise CodeclabError(
        f"devices {wanted!r}: not understood; give a count, a shape such as 4x2 (data by model), "
        "a platform such as cpu, or one device such as cuda:0"
    )


def _default_devices() -> list[jax.Device]:
    try:
        return jax.local_devices()
    except RuntimeError as error:
        raise CodeclabError(
            f"devices: JAX cannot start this host's accelerator ({one_line(error):.300}); end the "
            "program that holds it or mend its driver, or run on the CPU with --devices cpu"
        ) from None


def _devices_of(platform: str) -> list[jax.Device]:
    if platform == "cpu":
        try:
            return jax.local_devices(backend="cpu")
        except RuntimeError:  # JAX starts every back end, and an accelerator's has failed
            jax.config.update("jax_platforms", "cpu")
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError as error:
        extra = "tpu" if platform == "tpu" else "cuda13"
        raise CodeclabError(
            f"{platform}: JAX finds no such device that it can use ({one_line(error)}); use the "
            f"CPU, end the program that holds the device, or {install_extra(extra)}"
        ) from None


def arrange(devices: list[jax.Device], model: int = 1) -> Mesh:
    """A mesh of these devices, with `model` of them along that axis."""
    disable_cache_if_unsafe_on(devices)
    automatic = (jax.sharding.AxisType.Auto,) * 2
    return Mesh(np.array(devices).reshape(-1, model), (DATA, MODEL), axis_types=automatic)


def _adopt(mesh: Mesh) -> Mesh:
    if not set(mesh.axis_names) <= {DATA, MODEL}:
        raise CodeclabError(f"mesh: has the axes {mesh.axis_names}; name them {DATA} and {MODEL}")
    if mesh.is_multi_process:
        raise CodeclabError("mesh: spans several hosts; give each host its `mesh.local_mesh`")
    devices = mesh.devices.T if mesh.axis_names[0] == MODEL else mesh.devices
    return arrange(list(devices.flat), mesh.shape.get(MODEL, 1))


def on_cpu(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform == "cpu"


def spec_of(variable: nnx.Variable) -> PartitionSpec:
    return PartitionSpec(MODEL) if isinstance(variable, Codebook) else PartitionSpec()


def place(mesh: Mesh, variable: nnx.Variable, value: np.ndarray | jax.Array) -> jax.Array:
    """`value` on the mesh, as `variable` belongs there."""
    sharding = NamedSharding(mesh, spec_of(variable))
    if isinstance(value, jax.Array) and value.sharding == sharding:
        return value
    if isinstance(variable, Codebook) and len(value) % mesh.shape[MODEL]:
        raise CodeclabError(
            f"mesh: a model axis of {mesh.shape[MODEL]} cannot split codebooks of {len(value)} "
            "rows; choose a size that divides them"
        )
    return jax.device_put(value, sharding)
