"""Functions, values and errors on their way between the driver and a worker."""

import contextlib
import dataclasses
import pickle
import traceback
from typing import Any, Self

from codeclab.errors import CodeclabError, one_line


def pack(value: object, what: str) -> bytes:
    """Closures, and functions of `__main__` or of a notebook, are packed with their code."""
    from ray import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except CodeclabError:
        raise
    except Exception as error:  # whatever an object's own pickling raises
        raise CodeclabError(
            f"ray: {what} cannot be sent to another process ({one_line(error):.200}); make such "
            "an object inside the function that uses it"
        ) from None


def unpack(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except ImportError as error:
        raise CodeclabError(
            f"ray: a node lacks a package that the work needs ({one_line(error):.200}); install "
            "the same packages on every node"
        ) from None


class WorkerTraceback(Exception):
    """Shown as the cause of an error that was raised on a worker."""


@dataclasses.dataclass(frozen=True)
class Failure:
    """An exception of a worker."""

    packed: bytes | None  # None if not even its class can be sent
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        summary = f"{type(error).__name__}: {one_line(error)}"
        return cls(_packed_error(error), summary, "".join(traceback.format_exception(error)))

    def error(self, where: object) -> BaseException:
        """The exception again. Unless it is one of our own lines, its cause is its traceback."""
        error: BaseException = RuntimeError(self.summary)
        if self.packed:
            with contextlib.suppress(Exception):  # its class is in a package that only nodes have
                error = pickle.loads(self.packed)
        if not isinstance(error, CodeclabError):
            error.__cause__ = WorkerTraceback(f"on {where}\n{self.traceback.rstrip()}")
        return error


class _Bare:
    """Unpickles as an exception of that class and message, without calling its `__init__`."""

    def __init__(self, error: BaseException) -> None:
        self._arguments = (type(error), str(error))

    def __reduce__(self) -> tuple[object, ...]:
        return _bare_error, self._arguments


def _bare_error(kind: type[BaseException], message: str) -> BaseException:
    return kind.__new__(kind, message)


def _packed_error(error: BaseException) -> bytes | None:
    """Many exceptions do not survive pickling: their `__init__` differs, or they hold a file."""
    for form in (error, _Bare(error)):
        with contextlib.suppress(Exception):
            packed = pack(form, "an error")
            if str(pickle.loads(packed)) == str(error):
                return packed
    return None


@dataclasses.dataclass(frozen=True)
class Reply:
    """What a worker's function has reported since the last reply, and how it ended if it has."""

    reports: list[object]
    warnings: list[tuple[type[Warning], str]]
    is_done: bool = False
    result: bytes | None = None  # packed
    failure: Failure | None = None
