"""Imports point one way, and the light entry points stay light."""

import ast
import graphlib

import pytest

from tests import support

PACKAGE = support.ROOT / "research" / "codeclab"
BASE = {
    "ahead",
    "checks",
    "cluster",
    "display",
    "errors",
    "hosts",
    "levels",
    "modules",
    "storage",
}
LEVELS = [
    BASE,
    {"layers", "formats"},
    {"weights"},
    {"runtime", "models", "sources"},
    {"tokenizer", "recognition"},
    {"corpus"},
    {"compat", "data", "evaluation", "segmenting", "testing"},
    {"runs"},
    {"training"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
ALSO_IMPORTS = {"segmenting": {"evaluation"}}  # from its own level


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    level = {part: i for i, parts in enumerate(LEVELS) for part in parts}
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        below = {name for name in level if level[name] < level.get(part, 0)}
        below |= ALSO_IMPORTS.get(part, set())
        for name in imports(path):
            top, inner, *_ = [*name.split("."), "__init__"]
            assert top != "torch", path
            if part in BASE | {"formats", "sources", "vision"}:
                assert top not in ("jax", "flax"), f"{path} imports {name}"
            if top == "codeclab":
                inner = inner if inner in level or inner == "vision" else "__init__"
                assert inner in below | BASE | {part}, f"{path} imports {name}"


@pytest.mark.parametrize("part", ["corpus", "evaluation", "sources"])
def test_no_two_subfolders_import_each_other(part):
    folders = {path.parent.name for path in (PACKAGE / part).glob("*/__init__.py")}
    graph = {folder: set() for folder in folders}
    for folder in folders:
        for path in (PACKAGE / part / folder).glob("*.py"):
            inner = (name.removeprefix(f"codeclab.{part}.").split(".")[0] for name in imports(path))
            graph[folder] |= folders.intersection(inner) - {folder}
    assert len(graph) >= 3
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_no_file_imports_one_that_imports_it():
    """Not even for a type, or inside a function."""
    files = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        files[name.removesuffix(".__init__")] = path

    def file_of(name):
        return name if name in files or not name else file_of(name.rpartition(".")[0])

    graph = {name: set(map(file_of, imports(path))) - {""} for name, path in files.items()}
    assert "codeclab.errors" in graph["codeclab.storage.hub"]
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, which names the files


@pytest.mark.parametrize(
    "code",
    [
        "import codeclab; codeclab.Codes",
        "from codeclab.cli import build_parser; build_parser().format_help()",
        "import codeclab.formats.audio",
    ],
)
def test_no_jax_is_imported(code):
    result = support.python("-c", f"{code}; import sys; print('jax' in sys.modules)")
    assert result.out == "False\n", result.err
