"""Compiled programs kept on disk, so that only the first process pays for them."""

import os

import jax
from jax.experimental.compilation_cache import compilation_cache

from codeclab.files import cache_dir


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
        config.update("jax_compilation_cache_dir", str(folder))
        config.update("jax_persistent_cache_min_compile_time_secs", 0)
        config.update("jax_persistent_cache_min_entry_size_bytes", -1)
        compilation_cache.reset_cache()  # JAX settles on having no cache at its first compilation
