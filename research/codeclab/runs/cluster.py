"""Training across hosts. Until they are joined, nothing here imports JAX."""

import sys

from codeclab.errors import CodeclabError, one_line
from codeclab.hosts import find_part
from codeclab.modules import if_imported


def join(coordinator: str | None, part: str | None) -> None:
    """Make this process one host of a run, if a coordinator is given.

    That is the first host's HOST:PORT, or "auto", which lets JAX look for a scheduler or a TPU pod.
    """
    if bool(part) != (coordinator not in (None, "auto")):
        raise CodeclabError("--part and --coordinator HOST:PORT go together; give both or neither")
    if not coordinator:
        return
    import jax

    rank, hosts = find_part(part)
    # That service would take SIGTERM over and only note it, so the process would go on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if coordinator == "auto":
            jax.distributed.initialize()
            return
        loopback = coordinator.startswith(("127.", "localhost:", "[::1]:"))
        jax.distributed.initialize(
            coordinator,
            hosts,
            rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator if loopback else None,
        )
    except (ValueError, RuntimeError) as error:
        raise CodeclabError(
            f"coordinator {coordinator}: cannot be joined ({one_line(error):.200}); give the first "
            "host's HOST:PORT, and --part I/N"
        ) from None


def is_multi_host() -> bool:
    jax = if_imported("jax")
    return jax is not None and jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """Whether this host is the one that writes a run's files."""
    return not is_multi_host() or sys.modules["jax"].process_index() == 0


def barrier(name: str) -> None:
    """Wait until every host has come here."""
    if is_multi_host():
        from jax.experimental import multihost_utils

        multihost_utils.sync_global_devices(name)


def largest(value: int) -> int:
    """The largest of the values that the hosts give. Every host must call this."""
    if not is_multi_host():
        return value
    from jax.experimental import multihost_utils

    return int(multihost_utils.process_allgather(value).max())
