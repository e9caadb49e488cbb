"""Which version of its code and of its data a stored run had.

Runs are seeds of one setting only if they agree in both. Reports and evaluations go by this.
"""

import ast
import collections
import functools
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

EXPERIMENT_COPY = "experiment.py"
MODULE_COPIES = "code"
_CHOOSE_CONFIGS = {"sweep", "QUICK"}  # runs record their configs, so these bear on no result

Record = Mapping[str, Any]  # a run's `run.json`


def code_version(folder: Path, record: Record) -> str | None:
    """Equal for runs whose code does the same. None for the oldest, which kept no copy."""
    if "same_as_code" in record or not (folder / EXPERIMENT_COPY).is_file():
        return record.get("same_as_code")
    files = [folder / EXPERIMENT_COPY, *(folder / MODULE_COPIES).rglob("*.py")]
    return logic_digest({file.relative_to(folder).as_posix(): file.read_bytes() for file in files})


def data_versions(records: Sequence[Record]) -> list[str | None]:
    """For each run, a digest of the paths that held something else for another of the runs.

    It is None if there are none, as for a run that has not finished and so has recorded no data.
    """
    read = [record.get("same_as_inputs", record.get("inputs", {})) for record in records]
    contents = collections.defaultdict(set)
    for path, digest in (item for digests in read for item in digests.items()):
        contents[path].add(digest)
    changed = [sorted(x for x in digests.items() if len(contents[x[0]]) > 1) for digests in read]
    return [hashlib.sha256(ascii(x).encode()).hexdigest()[:8] if x else None for x in changed]


def logic_digest(code: Mapping[str, bytes]) -> str:
    """Equal for two versions of an experiment's files if they do the same."""
    statements = [(name, logic(name, code[name])) for name in sorted(code)]
    return hashlib.sha256(ascii(statements).encode()).hexdigest()[:8]


@functools.lru_cache(maxsize=256)  # the runs of a sweep have the same copies
def logic(name: str, source: bytes) -> list[str]:
    """The statements, without layout, comments, docstrings, the sweep and the quick setting."""
    tree = parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [line for line in node.body if not _is_docstring(line)]
    others = [line for line in tree.body if _defined_by(line) not in _CHOOSE_CONFIGS]
    used = {node.id for line in others for node in ast.walk(line) if isinstance(node, ast.Name)}
    # In another module, or if other code uses it, such a name may be that of a sine sweep.
    left_out = _CHOOSE_CONFIGS - used if name == EXPERIMENT_COPY else set()
    return [ast.unparse(line) for line in tree.body if _defined_by(line) not in left_out]


def _defined_by(line: ast.stmt) -> str | None:
    """The one name that the statement gives a value, or whose dict it adds to."""
    if isinstance(line, ast.FunctionDef):
        return line.name
    if isinstance(line, ast.Assign) and len(line.targets) == 1:
        target = line.targets[0]
    elif isinstance(line, ast.AnnAssign | ast.AugAssign):
        target = line.target
    else:
        return None
    target = target.value if isinstance(target, ast.Subscript) else target
    return target.id if isinstance(target, ast.Name) else None


def _is_docstring(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


def parse(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # importing the file will say so
        return ast.Module([], [])
