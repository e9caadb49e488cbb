"""A table on disk, for joining files whose rows are in different orders in bounded memory."""

import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Lookup(Generic[T]):
    """Values by key, in a temporary SQLite database, which moves to disk as it grows."""

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._table = table = sqlite3.connect("", check_same_thread=False)
        self._lock = threading.Lock()
        weakref.finalize(self, table.close)
        table.execute("CREATE TABLE entries (key, value)")
        stored = ((ascii(key), pickle.dumps(value)) for key, value in entries)
        table.executemany("INSERT INTO entries VALUES (?, ?)", stored)
        table.execute("CREATE INDEX keys ON entries (key)")

    def __getitem__(self, key: str) -> list[T]:
        """The values with this key, in the order given."""
        with self._lock:
            query = "SELECT value FROM entries WHERE key = ? ORDER BY rowid"
            found = self._table.execute(query, [ascii(key)]).fetchall()
        return [pickle.loads(value) for [value] in found]
