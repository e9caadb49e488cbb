"""A recording's samples, kept on the temporary disk so that its length costs no memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import xxhash

from codeclab.corpus.preparation.levels import hop_powers
from codeclab.storage.scratch import Replay

RATE = 16000  # of every model here
HOP_SECONDS = 0.01  # of `Sound.powers`
_HIGH_PASS_HZ = 100  # mains hum, rumble and an offset would hide the pauses


class Sound:
    """Mono float32 audio at `RATE`. A slice of its samples gives an array.

    Args:
        read: Gives the audio's blocks. It is called again only if the scratch space runs out.

    Attributes:
        powers: The mean square of every `HOP_SECONDS`.
        digest: A hash of the samples.
    """

    def __init__(self, read: Callable[[], Iterable[np.ndarray]]) -> None:
        self._stored = Replay(lambda: (block.tobytes() for block in read() if len(block)))
        self._length, self._hash = 0, xxhash.xxh3_64()
        self.powers = hop_powers(self._first_pass(), round(HOP_SECONDS * RATE))
        self.digest = self._hash.hexdigest()

    def _first_pass(self) -> Iterator[np.ndarray]:
        from scipy import signal  # slow to import

        high_pass = signal.butter(2, _HIGH_PASS_HZ, "highpass", fs=RATE, output="sos")
        state = np.zeros((len(high_pass), 2))
        for data in itertools.takewhile(len, map(self._stored.chunk, itertools.count())):
            block = np.frombuffer(data, np.float32)
            self._length += len(block)
            self._hash.update(data)
            filtered, state = signal.sosfilt(high_pass, block, zi=state)
            yield filtered

    def __len__(self) -> int:
        return self._length

    @property
    def seconds(self) -> float:
        return self._length / RATE

    def __getitem__(self, samples: slice) -> np.ndarray:
        wanted, data = range(self._length)[samples], bytearray()
        while missing := 4 * len(wanted) - len(data):
            data += self._stored.read_at(4 * wanted.start + len(data), missing)
        return np.frombuffer(data, np.float32)

    def between(self, start: float, end: float) -> np.ndarray:
        """The samples between two times in seconds."""
        return self[max(round(start * RATE), 0) : round(end * RATE)]
