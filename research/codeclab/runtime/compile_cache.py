"""Compiled programs kept on disk, so that only the first process pays for them."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from codeclab.storage.files import atomic_write, cache_dir

_MOST_BYTES = 2 << 30


def enable_compile_cache() -> None:
    """Leaves alone a cache that the user has set or switched off."""
    config = jax.config
    if config.jax_compilation_cache_dir or not config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    try:
        folder = cache_dir() / "programs"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # no home, or a read-only one, as in many containers
        return
    if os.access(folder, os.W_OK) and _use_whole_files(folder):
        with contextlib.suppress(OSError):  # tidying must not stop a load
            _remove_oldest(folder)
        config.update("jax_compilation_cache_dir", str(folder))
        config.update("jax_persistent_cache_min_compile_time_secs", 0)
        config.update("jax_persistent_cache_min_entry_size_bytes", -1)
        # By default XLA keeps a GPU's autotuning results here too, and tasks that share a home
        # overwrite each other's.
        if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
            config.update("jax_persistent_cache_enable_xla_caches", "none")
        compilation_cache.reset_cache()  # JAX settles on having no cache at its first compilation


def disable_cache_if_unsafe_on(devices: Sequence[jax.Device]) -> None:
    """Call before compiling for these devices. It may switch off the process's cache for good.

    A cached program can halt a TPU if its chips do not include chip 0 (jax-ml/jax, issue 38004).
    """
    is_unsafe = all(device.platform == "tpu" and device.id != 0 for device in devices)
    if is_unsafe and jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()


def _remove_oldest(folder: Path) -> None:
    """JAX's own size limit needs a file lock, which some shared file systems lack."""
    entries = [(entry.stat(), entry) for entry in folder.iterdir() if entry.is_file()]
    total = 0
    for status, entry in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
        total += status.st_size
        if total > _MOST_BYTES:
            entry.unlink(missing_ok=True)


class _WholeFiles:
    """JAX's cache files, each written under another name and then renamed.

    JAX writes in place. All GPUs of one kind share a key, so threads and Slurm tasks would write
    one file at once and read each other's halves.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder  # JAX reads this attribute

    def get(self, key: str) -> bytes | None:
        """A damaged entry counts as absent, and so is replaced."""
        from jax._src.compilation_cache import decompress_executable

        try:
            content = (self._path / f"{key}-cache").read_bytes()
            return content if decompress_executable(content) else None
        except Exception:  # an OSError, or that of zlib or of zstd
            return None

    def put(self, key: str, value: bytes) -> None:
        with atomic_write(self._path / f"{key}-cache") as file:
            file.write(value)


def _use_whole_files(folder: Path) -> bool:
    """Have JAX open `folder`, and no other cache, as `_WholeFiles`. Returns whether it could.

    JAX has no public way to do this. With a release that lacks this one, we go without a cache.
    """
    try:
        from jax._src import compilation_cache as internals

        usual, _ = internals.get_file_cache, internals.decompress_executable
    except (ImportError, AttributeError):
        return False

    def get_file_cache(path: str) -> object:
        return (_WholeFiles(folder), path) if path == str(folder) else usual(path)

    internals.get_file_cache = get_file_cache  # type: ignore[assignment]
    return True
