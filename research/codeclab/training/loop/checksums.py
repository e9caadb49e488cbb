"""A folder's `SHA256SUMS`, as `sha256sum -c` reads it. Orbax does not notice a changed bit."""

import hashlib
import re
from pathlib import Path

from codeclab.errors import unreadable
from codeclab.storage.files import atomic_write, find_files

FILE = "SHA256SUMS"


def write(folder: Path) -> None:
    lines = [f"{_digest(folder / name)}  {name}\n" for name in find_files(folder)]
    with atomic_write(folder / FILE) as file:
        file.write("".join(lines).encode())


def changed_file(folder: Path) -> str | None:
    """The first file that is not as it was written. A folder without sums passes."""
    if not (folder / FILE).exists():
        return None
    try:
        for line in (folder / FILE).read_text("utf-8", "replace").splitlines() or [""]:
            if not (listed := re.fullmatch(r"([0-9a-f]{64})  (.+)", line)):
                return FILE
            digest, name = listed.groups()
            if not (folder / name).is_file() or _digest(folder / name) != digest:
                return name
    except OSError as error:  # which may pass, and is no reason to give the folder up
        raise unreadable(error.filename or folder, error) from None
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
