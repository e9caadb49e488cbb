"""Recognising that the host or a device has run out of memory, in JAX, torch or NumPy."""

import contextlib
import errno
import re
from collections.abc import Iterator

from codeclab.errors import CodeclabError, one_line

# The type tells little. JAX raises JaxRuntimeError at a program's first call and ValueError at
# later ones, and torch raises a plain RuntimeError for the CPU, cuBLAS and cuDNN.
_MESSAGES = re.compile(
    r"RESOURCE_EXHAUSTED|out of memory|can(?:'t|not) allocate memory|ALLOC(?:ATION)?_FAILED",
    re.IGNORECASE,
)
FREE_THE_DEVICE = "end other programs that use the memory, or choose another device with --devices"


class OutOfMemoryError(CodeclabError):
    """The host or a device has too little memory. The message says what would need less."""


def ran_out(error: BaseException) -> bool:
    """Whether another library's error reports a lack of memory."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, CodeclabError) or not isinstance(error, RuntimeError | ValueError):
        return isinstance(error, MemoryError)
    return bool(_MESSAGES.search(str(error)))


@contextlib.contextmanager
def explained(subject: object, doing: str, cure: str) -> Iterator[None]:
    """Turn a lack of memory in the block into an `OutOfMemoryError` of one line.

    Args:
        subject: The model or device that the message names.
        doing: What the block does, such as "while loading".
        cure: What the user can do about it.
    """
    try:
        yield
    except Exception as error:
        if not ran_out(error):
            raise
        raise OutOfMemoryError(
            f"{subject}: ran out of memory {doing} ({one_line(error):.120}); {cure}"
        ) from None


def while_loading(model: object) -> contextlib.AbstractContextManager[None]:
    """`explained`, for a block that reads a model's weights or moves them to a device."""
    return explained(model, "while loading", FREE_THE_DEVICE)
