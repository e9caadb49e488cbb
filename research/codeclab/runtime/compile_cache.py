"""Compiled programs kept on disk, so that only the first process pays for them."""

import contextlib
import os
import time
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from codeclab.storage.files import cache_dir

_MOST_BYTES = 2 << 30
_WRITING_SECONDS = 60  # a younger entry may still be growing, in another process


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
    if os.access(folder, os.W_OK):
        with contextlib.suppress(OSError, ImportError):  # tidying must not stop a load
            _remove_oldest(folder)
            _remove_cut_off(folder)
        config.update("jax_compilation_cache_dir", str(folder))
        config.update("jax_persistent_cache_min_compile_time_secs", 0)
        config.update("jax_persistent_cache_min_entry_size_bytes", -1)
        # By default XLA keeps a GPU's autotuning results here too, and tasks that share a home
        # overwrite each other's.
        if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
            config.update("jax_persistent_cache_enable_xla_caches", "none")
        compilation_cache.reset_cache()  # JAX settles on having no cache at its first compilation


def _remove_oldest(folder: Path) -> None:
    """JAX's own size limit needs a file lock, which some shared file systems lack."""
    entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    total = 0
    for status, entry in sorted(entries, key=lambda pair: -max(pair[0].st_atime, pair[0].st_mtime)):
        total += status.st_size
        if total > _MOST_BYTES:
            entry.unlink(missing_ok=True)


def _remove_cut_off(folder: Path) -> None:
    """JAX writes entries in place, so a kill or a full disk can cut one off.

    JAX would warn of that entry for ever, and never replace it. Each entry is checked once.
    """
    from jax._src.compilation_cache import compress_executable, decompress_executable

    # JAX uses zstd or zlib, as installed. Other environments' entries are for those to check.
    first_byte = compress_executable(b"")[:1]
    mark = folder / f"checked-{first_byte.hex()}"
    since = mark.stat().st_mtime if mark.exists() else 0
    until = time.time() - _WRITING_SECONDS
    for entry in folder.glob("*-cache"):
        if not since <= entry.stat().st_mtime < until:
            continue
        content = entry.read_bytes()
        try:
            keep = content[:1] not in (first_byte, b"") or bool(decompress_executable(content))
        except Exception:  # that of zlib or of zstd
            keep = False
        if not keep:
            entry.unlink(missing_ok=True)
    mark.touch()
    os.utime(mark, (until, until))
