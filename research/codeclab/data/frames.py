"""Whole frames from the ids that a language model has sampled, and audio from those frames."""

from __future__ import annotations  # or `help` spells out ArrayLike

import collections
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import brief
from codeclab.data.id_layout import IdLayout
from codeclab.errors import CodeclabError
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance

if TYPE_CHECKING:
    from codeclab.tokenizer.pools import DecodeStreamPool

Ids = ArrayLike | Iterable[int]


class Dropped(NamedTuple):
    """How many ids gave no code, by cause. With the recovered codes, they add up to all the ids.

    Attributes:
        text: Ids within the speech that are no codes.
        slipped: Codes of frames in which a codebook was skipped or repeated.
        partial: Codes of a frame that the end of the speech cut short.
        after_end: Codes that follow the end token, with no start token before them.
        outside: The prompt's text, the start and end tokens, and padding. These are no faults.
    """

    text: int = 0
    slipped: int = 0
    partial: int = 0
    after_end: int = 0
    outside: int = 0

    @property
    def faults(self) -> int:
        """All but `outside`. It is 0 for a model that keeps to the layout."""
        return sum(self) - self.outside


class FrameReader:
    """Recovers one sequence's frames as its ids arrive. Made by `Vocabulary.reader`.

    The frames and the counts are the same however the ids are divided among the pushes.

    Speech begins at the start token or at the first code. A frame is one code of each codebook,
    in order. Text between those codes is skipped. A code out of turn spoils its frame, and reading
    goes on at the next code of the first codebook, so no frame joins the halves of two. The end
    token closes the speech until a start token opens it again.

    Attributes:
        ended: Whether the end token has closed the speech.
        first_fault: What was wrong first, as a sentence, or None.
    """

    def __init__(self, layout: IdLayout, provenance: Provenance) -> None:
        self.ended = False
        self.first_fault: str | None = None
        self._layout = layout
        self._provenance = provenance
        self._has_begun = False
        self._frame: list[int] = []  # the codes so far of a frame that is not yet whole
        self._position = 0  # of the id being read
        self._dropped = collections.Counter[str]()

    @property
    def dropped(self) -> Dropped:
        """The counts so far. A frame that is not yet whole is counted by `flush`."""
        return Dropped(**self._dropped)

    def push(self, ids: Ids) -> Codes:
        """Add one id or several -> the frames that they complete, [frames, codebooks].

        Raises:
            CodeclabError: If they are not whole numbers, or are a batch of several sequences.
        """
        frames = []
        for token in as_id_list("ids", ids):
            self._read(token)
            self._position += 1
            if len(self._frame) == self._layout.num_codebooks:
                frames.append(self._frame)
                self._frame = []
        codes = np.array(frames, np.int32).reshape(-1, self._layout.num_codebooks)
        return Codes(codes, self._provenance)

    def flush(self) -> None:
        """Say that no more ids will come, so that a frame which is not whole counts as dropped."""
        if self._frame:
            count, whole = len(self._frame), self._layout.num_codebooks
            self._drop("partial", count, f"the speech stops after {count} of a frame's {whole} ids")
            self._frame = []

    def _read(self, token: int) -> None:
        codebook = self._layout.codebook_of(token)
        if codebook is None:
            self._read_other(token)
        elif self.ended:
            self._drop("after_end", 1, f"{token} is a code, but follows the end token")
        else:
            self._has_begun = True
            self._read_code(token, codebook)

    def _read_code(self, token: int, codebook: int) -> None:
        expected = len(self._frame)
        if codebook != expected:
            lost = expected if codebook == 0 else expected + 1
            self._drop("slipped", lost, f"{token} is of codebook {codebook}, not {expected}")
            self._frame = []
        if codebook == len(self._frame):
            self._frame.append(token - self._layout.bounds[codebook])

    def _read_other(self, token: int) -> None:
        # Before the speech, an end token is only padding, as in a batch padded on the left.
        is_speech = self._has_begun and not self.ended
        if token == self._layout.start or (token == self._layout.end and is_speech):
            self.flush()
            self._has_begun, self.ended = True, token == self._layout.end
        elif is_speech:
            self._drop("text", 1, "the id is no code, but lies within the speech")
            return
        self._dropped["outside"] += 1

    def _drop(self, cause: str, count: int, fault: str) -> None:
        self._dropped[cause] += count
        self.first_fault = self.first_fault or f"at position {self._position}, {fault}"


class IdStream:
    """Turns one sequence's ids into audio as they arrive. Made by `Vocabulary.decode_stream`."""

    def __init__(self, reader: FrameReader, pool: DecodeStreamPool, seed: int) -> None:
        self._reader = reader
        self._pool: DecodeStreamPool | None = pool
        self._caller = pool.open(seed=seed)

    @property
    def dropped(self) -> Dropped:
        """The ids so far that gave no code."""
        return self._reader.dropped

    @property
    def ended(self) -> bool:
        """Whether the end token has closed the speech."""
        return self._reader.ended

    def push(self, ids: Ids) -> np.ndarray:
        """Add one id or several -> the new audio, float32 [samples], which may be none.

        That is the audio of the whole frames so far, but for the last `Tokenizer.decode_latency`
        seconds.

        Raises:
            CodeclabError: If the stream has been flushed.
        """
        if self._pool is None:
            raise CodeclabError("stream: it has been flushed; start another")
        if not len(frames := self._reader.push(ids)):
            return np.zeros(0, np.float32)
        return self._pool.push({self._caller: frames})[self._caller]

    def flush(self) -> np.ndarray:
        """End the sequence and free its slot -> the remaining audio, if the decoder looks ahead."""
        self._reader.flush()
        pool, self._pool = self._pool, None
        return np.zeros(0, np.float32) if pool is None else pool.close(self._caller)


def as_id_list(name: str, given: Ids) -> list[int]:
    """One sequence's ids as Python's ints, which hold any value without overflow.

    It takes one id, a list, or an array of any library, also with a leading axis of one.
    """
    values = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(values, list) and len(values) == 1 and isinstance(values[0], list):
        [values] = values
    try:
        return list(map(operator.index, values if isinstance(values, Iterable) else [values]))  # type: ignore[arg-type]
    except TypeError:
        raise CodeclabError(
            f"{name}: is {brief(given)}; give the whole numbers of one sequence, and a batch's "
            "rows one at a time"
        ) from None
