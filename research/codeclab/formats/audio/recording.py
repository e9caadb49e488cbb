"""A lossy recording that many segments are cut from, decoded once."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import numpy as np

from codeclab.formats.audio.decoders import Decoder
from codeclab.formats.audio.pcm import BLOCK
from codeclab.storage.scratch import Replay


class Recording:
    """A decoder that gives any span of the whole file's decode, in any order, to many threads.

    A lossy codec carries state from frame to frame, and timestamps may be off, so no seek gives
    the very same samples. `header` is the file's open decoder, and `reopen` opens another.
    """

    bounded, seeks_exactly = False, True

    def __init__(
        self, header: Decoder, reopen: Callable[[], contextlib.AbstractContextManager[Decoder]]
    ) -> None:
        self.rate, self.length, self.lossy = header.rate, header.length, header.lossy
        self._channels = channels = [0]  # known once a block is decoded

        def decode() -> Iterator[bytes]:
            with reopen() as decoder:
                for block in filter(len, decoder.blocks(0)):
                    channels[0] = block.shape[1]
                    yield block.tobytes()

        self._decoded = Replay(decode)

    def blocks(self, start: int, stop: int | None = None) -> Iterator[np.ndarray]:
        # Lost audio would shift every later segment, and shows only at the file's end.
        self._decoded.chunk(sys.maxsize)
        [channels] = self._channels
        width = 4 * channels
        while stop is None or start < stop:
            most = BLOCK if stop is None else stop - start
            if not (data := self._decoded.read_at(start * width, most * width)):
                return
            yield np.frombuffer(data, np.float32).reshape(-1, channels)
            start += len(data) // width
