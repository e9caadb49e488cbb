"""Scores and codes kept on disk as they come, so that a stopped evaluation can go on."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from codeclab.errors import CodeclabError, one_line

FORMAT_VERSION = 4  # a part of every key, so entries of other versions are never found


def digest(*parts: object) -> str:
    """A key that changes with any of `parts`, which are JSON values and arrays."""

    def of_array(array: np.ndarray) -> str:
        return hashlib.sha256(array.tobytes()).hexdigest()

    text = json.dumps([FORMAT_VERSION, *parts], default=of_array)
    return hashlib.sha256(text.encode()).hexdigest()


class ScoreCache:
    """Stores plain values, each under the `digest` of everything that it depends on.

    With no `path`, the values are lost when the cache is closed.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        with self._faults(), contextlib.ExitStack() as on_failure:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path or "", timeout=0, isolation_level=None)
            on_failure.callback(self._db.close)
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE;"
                "PRAGMA synchronous = OFF;"  # a killed process still loses nothing
                "BEGIN EXCLUSIVE; CREATE TABLE IF NOT EXISTS cache (key PRIMARY KEY, value); COMMIT"
            )
            on_failure.pop_all()

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise CodeclabError(
                f"{self.path}: cannot keep scores ({one_line(error)}); if another evaluation is "
                "using this file, choose another output, and if the file is damaged, delete it"
            ) from None

    def get(self, key: str) -> Any:
        """The value under `key`, or None. Tuples come back as lists."""
        with self._faults():
            found = self._db.execute("SELECT value FROM cache WHERE key = ?", [key]).fetchone()
        return found and msgspec.msgpack.decode(found[0])

    def put(self, key: str, value: object) -> None:
        entry = key, msgspec.msgpack.encode(value)
        with self._faults():
            self._db.execute("INSERT OR REPLACE INTO cache VALUES (?, ?)", entry)

    def fetch(self, key: str, compute: Callable[[], object]) -> Any:
        """The value under `key`, which is computed and kept if there is none."""
        if (value := self.get(key)) is None:
            self.put(key, value := compute())
        return value

    def close(self) -> None:
        self._db.close()
