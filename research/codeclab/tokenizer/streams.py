"""Encoding and decoding a clip as it arrives."""

import numpy as np
from numpy.typing import ArrayLike

from codeclab.errors import CodeclabError
from codeclab.formats import audio as audio_io
from codeclab.formats.audio import pcm
from codeclab.formats.codes import Codes
from codeclab.layers.task import first_codebooks
from codeclab.runtime.stream import LiveClip
from codeclab.tokenizer import decoder_input, passes
from codeclab.tokenizer.codec import check_codes_in_range
from codeclab.tokenizer.decoder_input import CodesLayout
from codeclab.tokenizer.flax_codec import FlaxCodec


class Stream:
    """Made by `Tokenizer.stream`. Its results, joined, are the codes of the whole clip."""

    def __init__(self, codec: FlaxCodec, sample_rate: int, num_codebooks: int) -> None:
        codec.check_encoder()
        model, self._provenance = codec.loaded.model, codec.provenance
        self._conditioner = audio_io.Conditioner("stream", sample_rate, model.cfg.sampling_rate)
        task = first_codebooks(codec.encoding, num_codebooks, self._provenance.levels)
        self._clip: LiveClip | None = LiveClip(model, task, codec.mesh, "codes")
        self._none = np.zeros((0, num_codebooks), np.int32)

    def push(self, samples: ArrayLike) -> Codes:
        """Add samples, [N] or with channels -> the frames that they complete, which may be none.

        Raises:
            CodeclabError: If the stream has been flushed, or a sample is not finite.
        """
        if self._clip is None:
            raise CodeclabError("stream: it has been flushed; start another with stream()")
        mono = self._conditioner.push(pcm.by_channel(samples, "stream"))
        return self._codes(*self._clip.feed(mono[:, None], last=False))

    def flush(self) -> Codes:
        """End the clip and free its memory. Returns the remaining frames."""
        clip, self._clip = self._clip, None
        if clip is None:
            return self._codes([], 0)
        rest = self._conditioner.push(np.zeros((0, 1), np.float32), last=True)
        return self._codes(*clip.feed(rest[:, None], last=True))

    def _codes(self, pieces: list[np.ndarray], samples: int) -> Codes:
        codes = np.concatenate([self._none, *pieces])
        check_codes_in_range(codes, self._provenance)
        return Codes(codes, self._provenance, samples)


class DecodeStream:
    """Made by `Tokenizer.decode_stream`. Its results, joined, are the audio of the whole clip."""

    def __init__(self, codec: FlaxCodec, layout: CodesLayout) -> None:
        decoder_input.check_layout(layout)
        codec.check_decoder()
        decoder = codec.loaded.decoder
        self._codec = codec
        self._layout = layout
        self._codebooks: int | None = None
        self._frames = 0
        self._clip = LiveClip(decoder, codec.decoding, codec.mesh, "wave")

    def push(self, codes: ArrayLike) -> np.ndarray:
        """Add frames [F, codebooks] -> all of their audio at once, float32 [F * hop].

        Raises:
            CodeclabError: If an id is outside its codebook, or the number of codebooks changes.
        """
        checked = decoder_input.from_codes(self._codec, codes, "stream", self._layout)
        if len(checked.values):
            self._check_codebooks(checked.values.shape[1])
        block = self._codec.decoder_block(checked.values, start=self._frames)
        self._frames += len(block)
        pieces, _ = self._clip.feed(block, last=False)
        wave = np.concatenate([np.zeros(0, np.float32), *map(np.ravel, pieces)])[: checked.samples]
        return passes.finite(self._codec, wave, "stream")

    def _check_codebooks(self, count: int) -> None:
        self._codebooks = self._codebooks or count
        if count != self._codebooks:
            raise CodeclabError(
                f"stream: this push has {count} codebooks, and earlier pushes had "
                f"{self._codebooks}; check that the codes are {self._layout}, or name their layout "
                "in decode_stream"
            )
