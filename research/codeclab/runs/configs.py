"""Nested dataclass configs as flat `{"loop.steps": 100}` dicts, and back."""

import contextlib
import dataclasses
import decimal
import difflib
import functools
import io
import math
import os
import types
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tyro

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.runs import stored_values
from codeclab.runs.given_speech import as_speech

_FREE = "may change on resuming"
_TYRO_OPTIONS = (tyro.conf.FlagConversionOff,)  # --flag True, not --flag and --no-flag

Config = TypeVar("Config")
Value = TypeVar("Value")


def free_field(default: Value) -> Value:
    """A field that does not decide a run's results, so that a resumed run may change it."""
    return dataclasses.field(default=default, metadata={_FREE: True})


class Words(tuple[str, ...]):
    """A value as it was typed on a command line."""


class Field(NamedTuple):
    """A leaf of a config."""

    name: str  # with its dots
    annotation: Any
    value: object  # dataclasses.MISSING if it has none
    free: bool


def _value(field: dataclasses.Field, config: object) -> object:
    if config is not dataclasses.MISSING:
        return getattr(config, field.name)
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return field.default


def fields(cls: type, config: object = dataclasses.MISSING, prefix: str = "") -> Iterator[Field]:
    """Every leaf, with its value in the instance `config`, or else its default."""
    annotations = typing.get_type_hints(cls)
    for field in dataclasses.fields(cls):
        annotation = annotations[field.name]
        value = _value(field, config)
        if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
            yield from fields(annotation, value, f"{prefix}{field.name}.")
        elif field.init:
            yield Field(prefix + field.name, annotation, value, _FREE in field.metadata)


def stored_value(field: Field, default: object) -> object:
    """The field's value as `run.json` stores it.

    Raises:
        CodeclabError: If a later call could not tell whether it has the same value.
    """
    try:
        return stored_values.stored(field.value)
    except stored_values.UnknownContent as unknown:
        # A default is the experiment's own, and the run's copy of the code answers for it.
        if field.free or field.value is default:
            return f"<{'not recorded' if field.free else 'the default'}>"
        raise CodeclabError(
            f"{field.name}: holds {unknown}, so its run could not be told from another; give a "
            "plain value from which the experiment makes it, or define it with a name of its own "
            "in the experiment's file"
        ) from None


def flatten(config: object) -> dict[str, object]:
    """Each leaf's name, and its value as `run.json` stores it."""
    pairs = zip(fields(type(config), config), fields(type(config)), strict=True)
    return {field.name: stored_value(field, default.value) for field, default in pairs}


def stored_defaults(cls: type) -> dict[str, object]:
    """As `flatten`, for the fields that have a default."""
    leaves = (field for field in fields(cls) if field.value is not dataclasses.MISSING)
    return {field.name: stored_value(field, field.value) for field in leaves}


def print_help(cls: type, program: str) -> None:
    """Print the fields as options, with their types, defaults and docstrings."""
    try:
        tyro.cli(cls, args=["--help"], prog=program, config=_TYRO_OPTIONS)
    except SystemExit as stop:
        if stop.code:
            raise


def _full_name(cls: type, given: str) -> str:
    """Dashes stand for underscores, and the last part of a name will do if it is unique."""
    names = [field.name for field in fields(cls)]
    name = given.replace("-", "_")
    if name in names:
        return name
    same_ending = [known for known in names if known.endswith(f".{name}")]
    if len(same_ending) == 1:
        return same_ending[0]
    if meant := same_ending or [known for known in names if known.startswith(f"{name}.")]:
        raise CodeclabError(f"{given}: stands for several fields; name one of {', '.join(meant)}")
    spellings = {known.rpartition(".")[2]: known for known in names}
    spellings |= {known: known for known in names}
    near = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.5)
    cure = f"did you mean {spellings[near[0]]}?" if near else f"the fields are {', '.join(names)}"
    raise CodeclabError(f"{given}: the config has no such field; {cure}")


def _words(value: object) -> list[str]:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [word for item in value for word in _words(item)]
    return [os.fspath(value) if isinstance(value, os.PathLike) else str(value)]


@functools.lru_cache(maxsize=4096)
def _parse(annotation: Any, words: tuple[str, ...]) -> object:
    holder = dataclasses.make_dataclass("Holder", [("value", annotation)])
    args = [f"--value={words[0]}"] if len(words) == 1 else ["--value", *words]
    with contextlib.redirect_stderr(io.StringIO()):  # its account of a fault takes many lines
        return tyro.cli(holder, args=args, config=_TYRO_OPTIONS, add_help=False).value


def _takes_only(annotation: Any, *kinds: type) -> bool:
    """Whether a field holds nothing but those types and None, alone or in a tuple."""
    if inner := typing.get_args(annotation):
        return all(_takes_only(part, *kinds) for part in inner)
    return annotation in (*kinds, type(None), ...)


def _is_dict(annotation: Any) -> bool:
    return (typing.get_origin(annotation) or annotation) is dict


def _respelt(word: str) -> str:
    """As Python would write it: `true`, `none` and `1e4` are True, None and 10000."""
    with contextlib.suppress(ValueError):
        if float(word).is_integer():
            return str(int(decimal.Decimal(word)))
    return word.capitalize()


def _typed(field: Field, value: object) -> object:
    """`value`, or the words for it, as the field's type."""
    annotation = field.annotation
    if annotation is Any and not isinstance(value, Words):
        return value
    if _is_dict(annotation) and isinstance(value, Mapping):
        return dict(value)
    if annotation in (str, Path) and (value is None or isinstance(value, types.FunctionType)):
        raise CodeclabError(f"{field.name}: is {brief(value)}; expected {annotation.__name__}")
    if _takes_only(annotation, str, Path):
        several = typing.get_origin(annotation) is tuple
        if (speech := as_speech(value)) is not None:
            return (speech,) if several else speech
        if several and isinstance(value, list | tuple):
            sources = [as_speech(item) for item in value]
            if any(speech is not None for speech in sources):  # an empty corpus is false
                pairs = zip(sources, value, strict=True)
                return tuple(str(item) if speech is None else speech for speech, item in pairs)
    given = words = ["True"] if annotation is bool and value == Words() else _words(value)
    if _takes_only(annotation, int, float, bool):
        words = [_respelt(item) for word in words for item in word.split(",") if item]
    with contextlib.suppress(SystemExit):
        parsed = _parse(annotation, tuple(words))
        if not (isinstance(parsed, float) and math.isnan(parsed)):
            return parsed
    expected = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    shown = repr(" ".join(given)) if given else "empty"
    raise CodeclabError(f"{field.name}: is {shown}; expected {expected.replace('typing.', '')}")


def make(cls: type[Config], *overrides: Mapping[str, object]) -> Config:
    """The defaults, changed by each of `overrides` in turn."""
    values = {field.name: field.value for field in fields(cls)}
    for override in overrides:
        values |= typed_fields(cls, override)
    if missing := [name for name, value in values.items() if value is dataclasses.MISSING]:
        raise CodeclabError(f"{missing[0]}: has no default; give it, as in --{missing[0]} VALUE")
    return _build(cls, values, "")


def typed_fields(cls: type, override: Mapping[str, object]) -> dict[str, object]:
    """Each value as its field's type, by the field's full name."""
    known = {field.name: field for field in fields(cls)}
    named = {_full_name(cls, given): value for given, value in _unnested(override, known)}
    return {name: _typed(known[name], value) for name, value in named.items()}


def _unnested(
    override: Mapping[str, object], known: Mapping[str, Field], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """The leaves of nested dicts and dataclasses, with dotted names. A field may hold one whole."""
    for name, value in override.items():
        field = known.get(f"{prefix}{name}")
        if field and (field.annotation is Any or _is_dict(field.annotation)):
            yield field.name, value
            continue
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = dataclasses.asdict(value)
        if isinstance(value, Mapping):
            yield from _unnested(value, known, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _build(cls: type, values: Mapping[str, object], prefix: str) -> Any:
    annotations = typing.get_type_hints(cls)
    arguments = {}
    for field in dataclasses.fields(cls):
        name = prefix + field.name
        if name in values:
            arguments[field.name] = values[name]
        elif field.init:
            arguments[field.name] = _build(annotations[field.name], values, f"{name}.")
    try:
        return cls(**arguments)
    except ValueError as error:
        raise CodeclabError(f"{prefix}{error}") from None
