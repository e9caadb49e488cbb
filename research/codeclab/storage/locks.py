"""A lock between processes, which the operating system frees when its holder dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from codeclab.errors import CodeclabError


class BusyError(CodeclabError):
    """Another process is working in the folder."""


@contextlib.contextmanager
def file_lock(path: Path, busy_message: str, wait_seconds: float = 0.0) -> Iterator[bool]:
    """Lock the file `path` for the block, and yield whether a lock is really held.

    On a file system without `flock`, as Lustre often is, the block runs unlocked and gets False.
    A marker file is no substitute: after a kill, no other host could tell that it is stale. So
    the file's presence means nothing, and a file that a killed process left is no obstacle.

    Raises:
        BusyError: With `busy_message`, if another holder keeps the lock beyond `wait_seconds`.
    """
    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(wait_seconds)
    except filelock.Timeout:
        raise BusyError(busy_message) from None
    except OSError:
        pass
    try:
        yield lock.is_locked
    finally:
        # Before the release, so that the file removed is never the next holder's.
        with contextlib.suppress(OSError):
            path.unlink()
        lock.release()
