"""Batches as JAX arrays whose rows are split over a mesh's `data` axis."""

import jax
import numpy as np

from codeclab.errors import CodeclabError


class Placement:
    """The rows of a batch that this process's devices hold, and the way to put them there."""

    def __init__(self, mesh: jax.sharding.Mesh, batch_size: int) -> None:
        if not isinstance(mesh, jax.sharding.Mesh):
            raise CodeclabError(f"mesh is a {type(mesh).__name__}; give a jax.sharding.Mesh")
        axis = mesh.axis_names[0] if len(mesh.axis_names) == 1 else "data"
        if axis not in mesh.axis_names:
            raise CodeclabError(
                f"the mesh has the axes {mesh.axis_names}; call the one that splits a batch 'data'"
            )
        if batch_size % mesh.shape[axis]:
            raise CodeclabError(
                f"batch_size {batch_size} cannot be split over the {mesh.shape[axis]} devices of "
                f"the mesh's {axis!r} axis; give a multiple of {mesh.shape[axis]}"
            )
        self._batch_size = batch_size
        self._sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(axis))
        self.spans_hosts = not self._sharding.is_fully_addressable
        held = np.zeros(batch_size, bool)
        for index in self._sharding.addressable_devices_indices_map((batch_size,)).values():
            held[index] = True
        self.rows = np.flatnonzero(held)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, jax.Array]:
        """Start the transfer of this process's rows. No other process takes part."""
        return {
            key: jax.make_array_from_process_local_data(
                self._sharding, rows, (self._batch_size, *rows.shape[1:])
            )
            for key, rows in batch.items()
        }
