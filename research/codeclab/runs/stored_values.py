"""A config's values as `run.json` stores them. Values with other content are stored differently.

What JSON can hold is stored as it is, and a path, an enum or a date as its text. Anything else is
stored as its type and a digest of its content, as in `<ndarray 5be1c0de12345678>`.
"""

import contextlib
import copyreg
import dataclasses
import datetime
import decimal
import enum
import fractions
import hashlib
import json
import os
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from codeclab.errors import one_line
from codeclab.formats.arrays import as_array
from codeclab.modules import if_imported
from codeclab.runs import code
from codeclab.runs.given_speech import GivenSpeech, is_corpus

_JSON = (str, int, float, type(None))
_EXACT_AS_TEXT = (
    *(os.PathLike, enum.Enum, range, slice, complex, decimal.Decimal, fractions.Fraction),
    *(datetime.date, datetime.time, datetime.timedelta, np.generic, np.dtype),
)
_ARRAY_LIBRARIES = ("jax", "jaxlib", "torch")
_ACTING_METHODS = ("__call__", "__getitem__", "__iter__")


class UnknownContent(Exception):
    """Nothing can tell whether the value is the same next time. Its text says what it holds."""


def stored(value: object) -> object:
    """Raises `UnknownContent` for a value such as a lambda or a generator."""
    if isinstance(value, _JSON):
        return json.loads(json.dumps(value))
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return [stored(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, _JSON) for key in value):
        return json.loads(json.dumps({key: stored(item) for key, item in value.items()}))
    if _is_exact_as_text(value):
        return json.loads(json.dumps(value, default=str))
    kind = "rows" if isinstance(value, GivenSpeech) else type(value).__name__
    return f"<{getattr(value, '__name__', kind) if callable(value) else kind} {digest(value)}>"


def stored_by_earlier_releases(value: object) -> object:
    """They stored the text of any object, and of speech a digest that left much out."""

    def text(item: Any) -> str:
        if is_corpus(item):  # nothing but its length
            return f"<speech {hashlib.sha256(b'None' * len(item)).hexdigest()[:16]}>"
        return f"<speech {item.fingerprint()}>" if isinstance(item, GivenSpeech) else str(item)

    try:
        return json.loads(json.dumps(value, default=text))
    except TypeError:  # a dict with keys that JSON does not take, on which they failed
        return stored(value)


def _is_exact_as_text(value: object) -> bool:
    if isinstance(value, _JSON + _EXACT_AS_TEXT):
        return True
    if isinstance(value, list | tuple):
        return all(map(_is_exact_as_text, value))
    if isinstance(value, type):
        return code.is_installed(value.__module__)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        shown = ", ".join(f"{name}={item!r}" for name, item in fields.items())
        is_whole = str(value) == f"{type(value).__qualname__}({shown})"
        return is_whole and _is_exact_as_text(list(fields.values())) and _is_known(type(value))
    return False


def digest(value: object) -> str:
    """Of the value's content, whatever its address, and however its parts are shared."""
    found = xxhash.xxh3_128()
    try:
        for part in _parts(value):
            found.update(b"%d:" % len(part))
            found.update(part)
    except RecursionError:
        raise UnknownContent("an object that refers to itself") from None
    return found.hexdigest()[:16]


def _parts(value: Any) -> Iterator[bytes]:
    kind = type(value)
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        yield from _parts_of_code(value)
        return
    yield kind.__qualname__.encode()
    if kind in (*_JSON, bool) or isinstance(value, os.PathLike):
        yield ascii(value).encode()
    elif kind in (bytes, bytearray):
        yield bytes(value)
    elif kind in (list, tuple):
        yield from _parts_of_each(value)
    elif kind is dict:
        yield from _parts_of_each(value.items())
    elif kind in (set, frozenset):
        yield from _parts_of_each(sorted(map(digest, value)))
    elif is_corpus(value):
        yield value.digest.encode()
    elif isinstance(value, GivenSpeech):
        yield from _parts_of_each(value.contents())
    elif (array := _array_of(value)) is not None:
        content = array.tolist() if array.dtype.hasobject else array.tobytes()
        yield from _parts_of_each([str(value.dtype), array.shape, content])
    elif (pandas := if_imported("pandas")) and kind in (pandas.DataFrame, pandas.Series):
        frame = pandas.DataFrame(value)  # its pickle depends on how it was put together
        yield from _parts((frame.to_dict("tight"), list(map(str, frame.dtypes))))
    else:
        yield from _parts_of_object(value)


def _parts_of_each(items: Iterable[object]) -> Iterator[bytes]:
    for item in items:
        yield from _parts(item)
    yield b"end"


def _array_of(value: object) -> np.ndarray | None:
    library = type(value).__module__.partition(".")[0]
    is_array = type(value) in (np.ndarray, np.memmap)
    if is_array or (library in _ARRAY_LIBRARIES and hasattr(value, "__array__")):
        with contextlib.suppress(TypeError):  # JAX's random keys
            return as_array(value)
    return None


def _parts_of_object(value: object) -> Iterator[bytes]:
    """All that pickle would need to make the object again."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:  # whatever the object's own pickling raises
        raise UnknownContent(f"a {type(value).__name__} ({one_line(error):.100})") from None
    if hasattr(value, "__wrapped__"):  # as under jax.jit, whose pickle has addresses
        yield from _parts(value.__wrapped__)
        if isinstance(recipe, str) or code.is_installed(getattr(value, "__module__", "")):
            return
    if isinstance(recipe, str):
        yield from _parts((getattr(value, "__module__", None), recipe))
    else:
        parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
        yield from _parts_of_each(parts)


def _parts_of_code(value: Any) -> Iterator[bytes]:
    """Code is known by its name if it is installed, or if the run keeps a copy to compare."""
    module = getattr(value, "__module__", None) or value.__name__
    name = getattr(value, "__qualname__", "")
    if not _is_known(value):
        raise UnknownContent(f"the code of {module}.{name}".rstrip("."))
    is_installed = code.is_installed(module)
    # Libraries move their modules, and an experiment's is named after its text.
    home = module.partition(".")[0] if is_installed else code.lasting_name(module)
    yield f"{home} {name}".encode()
    if isinstance(value, types.FunctionType) and "<" in name:  # made by another, from its arguments
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        line = value.__code__.co_firstlineno if is_installed and "<lambda>" in name else 0
        yield from _parts((cells, value.__defaults__, value.__kwdefaults__, line))


def _is_known(value: Any) -> bool:
    module = getattr(value, "__module__", None) or value.__name__
    name = getattr(value, "__qualname__", "")
    if code.is_installed(module):
        return True
    # A lambda has no name to tell it from the next, and `sweep` may be edited.
    if code.is_copied(module) and "<lambda>" not in name and not name.startswith("sweep."):
        return True
    return isinstance(value, type) and all(map(_only_holds_data, value.__mro__))


def _only_holds_data(kind: type) -> bool:
    """Whether an instance's attributes say all about it, as for a plain class of a notebook."""
    if code.is_installed(kind.__module__) or code.is_copied(kind.__module__):
        return True
    return not any(
        isinstance(member, types.FunctionType | property | staticmethod | classmethod)
        and (not name.startswith("_") or name in _ACTING_METHODS)
        for name, member in vars(kind).items()
    )
