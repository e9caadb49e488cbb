"""What a node runs before its codeclab is known to be the driver's.

This file is sent to the nodes as code, so it must import nothing of codeclab.
"""

import hashlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path


class Actor:
    """The process of one worker."""

    def call(self, function: Callable[..., object], *args: object) -> object:
        return function(*args)


def greet() -> tuple[str, int, str | None, str | None]:
    """This node's id, this process's id, and the folder and digest of its codeclab, if any."""
    import ray

    folder = installed_folder()
    digest = None if folder is None else code_digest(folder)
    return ray.get_runtime_context().get_node_id(), os.getpid(), folder, digest


def installed_folder() -> str | None:
    spec = importlib.util.find_spec("codeclab")
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def code_digest(folder: str) -> str:
    """Of the code and the bundled weights, since different commits have one version number."""
    digest = hashlib.sha256()
    files = [*Path(folder).rglob("*.py"), *Path(folder).glob("assets/*/*")]
    for name in sorted(file.relative_to(folder).as_posix() for file in files if file.is_file()):
        if "/." not in f"/{name}":  # editors and file managers leave hidden files
            digest.update(f"{name}\0".encode())
            digest.update(hashlib.sha256(Path(folder, name).read_bytes()).digest())
    return digest.hexdigest()
