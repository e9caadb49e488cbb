"""Writes docs/api/README.md, which lists the public names for those who read a clone.

python -m tests.api_index
"""

import importlib
import inspect
import re
from pathlib import Path

from tests import support
from tests.compatibility.surface import MODULES, RETURNED

PAGE = support.ROOT / "docs" / "api" / "README.md"
HEAD = """# All public names

Each links to its source, whose docstring gives the arguments, shapes and errors.
`help(name)` shows the same, and so do this folder's other pages once the
[site is built](../architecture.md#the-manual).
"""


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("codeclab")


def call(name, value):
    """With the arguments that it needs, and `...` for the optional ones."""
    if not inspect.isfunction(value):
        return name
    given = [
        p for p in inspect.signature(value).parameters.values() if p.name not in ("self", "cls")
    ]
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    needed = [p.name for p in given if p.default is p.empty and p.kind not in variadic]
    return f"{name}({', '.join(needed + ['...'] * (len(needed) < len(given)))})"


def summary(value):
    first = inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0]
    return re.sub(r"\s+", " ", first)


def function_of(member):
    for wrapped in ("fget", "func", "__func__"):  # properties, and static and class methods
        member = getattr(member, wrapped, member)
    return member


def lines(name, value):
    if not (is_ours(value) and callable(value)):
        yield f"- `{name}`"
        return
    value = inspect.unwrap(value)
    source = Path(inspect.getfile(value)).parts
    path = "/".join(source[len(source) - source[::-1].index("codeclab") - 1 :])
    yield f"- [`{call(name, value)}`](../../research/{path}): {summary(value)}"
    for attribute, member in vars(value).items() if inspect.isclass(value) else ():
        function = function_of(member)
        if attribute[0] != "_" and inspect.isfunction(function) and function.__doc__:
            is_method = callable(member) or isinstance(member, classmethod)
            shown = call(attribute, function) if is_method else attribute
            yield f"    - `{shown}`: {summary(function)}"


def page():
    sections = {f"`{name}`": {name: importlib.import_module(name).__all__} for name in MODULES}
    found = [HEAD]
    for title, modules in (sections | {"Classes that those return": RETURNED}).items():
        found += [f"## {title}\n"]
        for module, names in modules.items():
            for name in sorted(names, key=str.lower):
                if name[0] != "_":
                    found += lines(name, getattr(importlib.import_module(module), name))
        found += [""]
    return "\n".join(found)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
