"""An experiment's code: its file, and the user's modules that it imports. A run keeps a copy."""

import ast
import importlib.util
import itertools
import os
import struct
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from codeclab.formats.run_versions import logic, parse

MODULE_PREFIX = "codeclab_experiment_"  # of the name under which an experiment is imported

_INSTALLED = {"site-packages", "dist-packages"}

_imported: dict[Path, bytes] = {}  # the users' modules, as they were when last imported


def imported_files(experiment: Path) -> dict[str, Path]:
    """The files that it imports, directly or not, by their paths from a folder of `sys.path`.

    The folders around the experiment, under the working directory and in PYTHONPATH count.
    Installed packages and codeclab do not, since a run must outlast an upgrade.
    """
    chosen = {Path(entry).absolute() for entry in os.getenv("PYTHONPATH", "").split(os.pathsep)}
    roots = [
        root
        for root in (Path(entry).absolute() for entry in sys.path)
        if experiment.absolute().is_relative_to(root)
        or root.is_relative_to(Path.cwd())
        or root in chosen
        if _INSTALLED.isdisjoint(root.parts)
    ]
    found: dict[str, Path] = {}
    pending = list(_imports(experiment, ""))
    while pending:
        module = pending.pop()
        if module.partition("/")[0] not in (*sys.stdlib_module_names, "codeclab", ""):
            for name, root in itertools.product((f"{module}.py", f"{module}/__init__.py"), roots):
                if name not in found and (root / name).is_file():
                    found[name] = root / name
                    pending += _imports(root / name, name)
    return found


def _imports(file: Path, name: str) -> Iterator[str]:
    """Whatever may be a module that the file imports, and its packages, as `package/module`."""
    for node in ast.walk(parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start: list[str] = []
            if isinstance(node, ast.ImportFrom):
                start = name.split("/")[: -node.level] + (node.module or "").split(".")
            for alias in node.names:
                parts = filter(None, start + alias.name.split("."))
                yield from itertools.accumulate(parts, "{}/{}".format)


def module_name(file: str) -> str:
    """Of a key of `imported_files`."""
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def forget_edited(files: Mapping[str, Path]) -> None:
    """If one of these modules was edited, have all imported anew, or old code would run as new."""
    if any(_is_edited(file) for name, file in files.items() if module_name(name) in sys.modules):
        packages = {name.partition("/")[0].removesuffix(".py") for name in files}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]


def _is_edited(file: Path) -> bool:
    if file in _imported:
        return _imported[file] != file.read_bytes()
    # A notebook may have imported it itself. Its bytecode then has the time and size that it had.
    try:
        header = Path(importlib.util.cache_from_source(str(file))).read_bytes()[4:16]
    except OSError:
        return False
    now = file.stat()
    return header != struct.pack("<III", 0, int(now.st_mtime) % 2**32, now.st_size % 2**32)


def note_imported(file: Path) -> bytes:
    """Read a module that an experiment has just imported, and keep its text to notice edits."""
    _imported[file] = file.read_bytes()
    return _imported[file]


def is_installed(module: str) -> bool:
    """Whether the module belongs to Python, to codeclab or to an installed package."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or _file_of(module)
    is_ours = package == "codeclab" or package in sys.stdlib_module_names
    return is_ours or (package != "__main__" and not _INSTALLED.isdisjoint(Path(file).parts))


def is_copied(module: str) -> bool:
    """Whether the module is an experiment or one that it imports, of which runs keep a copy."""
    return module.startswith(MODULE_PREFIX) or Path(_file_of(module)).absolute() in _imported


def lasting_name(module: str) -> str:
    return "experiment" if module.startswith(MODULE_PREFIX) else module


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


def edited_file(folder: Path, code: Mapping[str, bytes]) -> str | None:
    """The first of a run's copies that does something else than the file in `code` does."""
    for name, source in code.items():
        copy = folder / name
        if copy.is_file() and logic(name, copy.read_bytes()) != logic(name, source):
            return name
    return None
