"""A process that reads rows for another, which the interpreter's lock would otherwise slow.

It is a fresh interpreter and no fork, so it works beside JAX, from a notebook, and with no guard
in the user's script. Samples come back over a socket in one call that holds no lock, where
multiprocessing's pipes would copy them under it. It ends when the socket closes, even on a kill.
"""

import os
import pickle
import socket
import struct
import subprocess
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from codeclab.corpus.inputs.decode_row import DecodedRow, Request, decode
from codeclab.errors import CodeclabError
from codeclab.sources.reader import Reader
from codeclab.sources.rows import Row

_SIZES = struct.Struct("<QQ")  # of a message's pickle, and of its arrays
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each clip's memory back to the system, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class ReaderProcess:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )

    def load(
        self, reader: Reader, rows: Sequence[Row], request: Request
    ) -> list[DecodedRow | None]:
        """As `decode` of each row, with no pool. Its errors and warnings are raised here."""
        try:
            _send(self._socket, (reader, rows, request))
            found, warned = _receive(self._socket)
        except (OSError, EOFError):
            raise CodeclabError(
                f"{rows[0].file}: a reader process died (status {self.close()}) near row "
                f"{rows[0].line}; check the host's memory, and run the command again to resume"
            ) from None
        for warning in warned:
            warnings.warn(warning, stacklevel=1)
        if isinstance(found, CodeclabError):
            raise found
        return found

    def close(self) -> int:
        self._socket.close()
        self._process.kill()
        return self._process.wait()


def _send(connection: socket.socket, message: object) -> None:
    arrays: list[pickle.PickleBuffer] = []
    data = pickle.dumps(message, 5, buffer_callback=arrays.append)
    sizes = [array.raw().nbytes for array in arrays]
    head = pickle.dumps((data, sizes))
    connection.sendall(_SIZES.pack(len(head), sum(sizes)) + head)
    for array in arrays:
        connection.sendall(array.raw())


def _receive(connection: socket.socket) -> Any:
    head_size, arrays_size = _SIZES.unpack(_exactly(connection, _SIZES.size))
    data, sizes = pickle.loads(_exactly(connection, head_size))
    rest, arrays = _exactly(connection, arrays_size), []
    for size in sizes:
        arrays.append(rest[:size])
        rest = rest[size:]
    return pickle.loads(data, buffers=arrays)


def _exactly(connection: socket.socket, size: int) -> memoryview:
    whole = missing = np.empty(size, np.uint8).data
    while missing.nbytes:
        if not (count := connection.recv_into(missing, 0, socket.MSG_WAITALL)):
            raise EOFError
        missing = missing[count:]
    return whole


def _serve(connection: socket.socket) -> None:
    while True:
        reader, rows, request = _receive(connection)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                found: object = [decode(reader, row, request, None) for row in rows]
            except CodeclabError as error:
                found = error
        _send(connection, (found, [warning.message for warning in warned]))


if __name__ == "__main__":
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])))
    except (EOFError, ConnectionError):  # the parent has ended
        sys.exit()
