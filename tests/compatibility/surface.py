"""The public names, with their parameters and flags. Run this file to record them at a release."""

import argparse
import importlib
import inspect
import json
from pathlib import Path

RECORD = Path(__file__).with_name("surface.json")
PARTS = "data", "evaluation", "layers", "models", "testing", "training", "vision"
MODULES = ["codeclab"] + [f"codeclab.{part}" for part in PARTS]
RETURNED = {  # classes that users get but do not make
    "codeclab.corpus.reading.corpus": ["Corpus"],
    "codeclab.tokenizer.pools": ["StreamPool", "DecodeStreamPool"],
    "codeclab.tokenizer.streams": ["Stream", "DecodeStream"],
}
MADE_BY_US = {"Loader", "PackedLoader", "Report", "Tokenizer"}.union(*RETURNED.values())


def signature(function):
    return list(inspect.signature(function).parameters)


def members(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("codeclab")]
    for name in sorted({name for base in own for name in vars(base) if name[0] != "_"}):
        value = getattr(cls, name)
        yield name, signature(value) if inspect.isroutine(value) and callable(value) else []
    made = next((name for name in ("__init__", "__new__") if name in vars(cls)), None)
    if made and cls.__name__ not in MADE_BY_US:
        yield "()", signature(getattr(cls, made))[1:]


def surface():
    from codeclab.cli import build_parser

    found = {}
    for name, names in (dict.fromkeys(MODULES) | RETURNED).items():
        module = importlib.import_module(name)
        for public in names or module.__all__:
            value, key = getattr(module, public), public if names else f"{name}.{public}"
            found[key] = signature(value) if inspect.isfunction(inspect.unwrap(value)) else []
            if inspect.isclass(value):
                found |= {f"{key}.{member}": known for member, known in members(value)}
    actions = build_parser()._actions
    [commands] = (a.choices for a in actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.items():
        found[f"codeclab {command}"] = [
            flag or action.dest
            for action in parser._actions[1:]
            for flag in action.option_strings or [""]
        ]
        for action in parser._actions:
            for choice in action.choices or []:
                found[f"codeclab {command} {action.option_strings[-1]} {choice}"] = []
    return found


def missing(recorded, now):
    """The recorded names, parameters and flags that are gone."""
    gone = [name for name in recorded if name not in now]
    kept = ((name, words) for name, words in recorded.items() if name in now)
    return gone + [
        f"{name} {word}" for name, words in kept for word in words if word not in now[name]
    ]


if __name__ == "__main__":
    now = surface()
    lines = (f" {json.dumps(name)}: {json.dumps(sorted(now[name]))}" for name in sorted(now))
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
