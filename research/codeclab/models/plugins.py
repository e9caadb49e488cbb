"""Importing the code that registers a user's model: installed, or in a file that the user names."""

import functools
import importlib.metadata
import importlib.util
import re
import sys
import types
from pathlib import Path

from codeclab.cluster.context import repeat_on_workers
from codeclab.errors import CodeclabError, one_line
from codeclab.storage.files import read_head

ENTRY_POINT_GROUP = "codeclab.models"


def import_entry_point(name: str) -> None:
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=name):
        try:
            entry_point.load()
        except ImportError as error:
            raise CodeclabError(
                f"{entry_point.value}: the module of the model {name} cannot be imported "
                f"({one_line(error)}); install its package again"
            ) from None


def import_plugin(path: Path) -> None:
    """Import a file that registers a model, here and on any workers of a Ray cluster.

    A fault in the file's own code keeps its traceback, which its author needs.
    """
    path = path.expanduser()
    read_head(path)
    if path.suffix != ".py":
        raise CodeclabError(f"{path}: is not a Python file; give the one that registers the model")
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
    # Under its own name a neighbour can import it, and pickles of its classes find it again.
    spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if spec and spec.origin and Path(spec.origin).resolve() == path:
        name = path.stem
        importlib.import_module(name)
    else:
        name = "codeclab_plugin_" + re.sub(r"\W", "_", str(path))
        module = sys.modules[name] = types.ModuleType(name)  # where its annotations are looked up
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    repeat_on_workers(f"plugin {name}", functools.partial(importlib.import_module, name))
