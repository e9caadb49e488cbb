"""Files on disks, stores and the hub: reading, atomic writing and locking. No JAX."""
