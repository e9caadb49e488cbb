"""Encoding and decoding one clip as it arrives. Each stream is a pool with a single caller."""

from __future__ import annotations  # or `help` spells out ArrayLike

from typing import Generic

import numpy as np
from numpy.typing import ArrayLike

from codeclab.errors import CodeclabError
from codeclab.formats.codes import Codes
from codeclab.tokenizer.pools import Caller, Pool, Result


class _OneCaller(Generic[Result]):
    def __init__(self, pool: Pool[Result], caller: Caller) -> None:
        self._pool: Pool[Result] | None = pool
        self._caller = caller
        self._nothing = pool._nothing()

    def _push(self, given: ArrayLike) -> Result:
        if self._pool is None:
            raise CodeclabError("stream: it has been flushed; start another")
        return self._pool._push({self._caller: given})[self._caller]

    def _flush(self) -> Result:
        pool, self._pool = self._pool, None
        return self._nothing if pool is None else pool._close(self._caller)


class Stream(_OneCaller[Codes]):
    """Made by `Tokenizer.stream`. Its results, joined, are the codes of the whole clip."""

    def push(self, samples: ArrayLike) -> Codes:
        """Add samples, [N] or with channels -> the frames that they complete, which may be none.

        A frame is complete once `Tokenizer.latency` more seconds have followed it.

        Raises:
            CodeclabError: If the stream has been flushed, or a sample is not finite.
        """
        return self._push(samples)

    def flush(self) -> Codes:
        """End the clip and free its memory. Returns the remaining frames."""
        return self._flush()


class DecodeStream(_OneCaller[np.ndarray]):
    """Made by `Tokenizer.decode_stream`. Its results, joined, are the audio of the whole clip."""

    def push(self, codes: ArrayLike) -> np.ndarray:
        """Add frames [F, codebooks] -> the new audio, float32 [samples].

        A causal model gives all of their audio at once. Others hold back the last
        `Tokenizer.decode_latency` seconds, until more frames come or `flush` is called.

        Raises:
            CodeclabError: If the stream has been flushed, an id is outside its codebook, or the
                number of codebooks changes.
        """
        return self._push(codes)

    def flush(self) -> np.ndarray:
        """End the clip and free its memory. Returns the remaining audio."""
        return self._flush()
