"""A codec in any framework, given as two functions of NumPy arrays."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from codeclab.errors import CodeclabError, one_line
from codeclab.formats.arrays import as_array
from codeclab.formats.audio.reading import UNSCALED_PEAK
from codeclab.formats.provenance import Provenance
from codeclab.runtime.out_of_memory import explained, ran_out
from codeclab.tokenizer.codec import (
    Arrays,
    Blocks,
    ClipError,
    Codec,
    DecoderInput,
    OnFailure,
    Progress,
    check_codes_in_range,
    no_memory_for_clip,
)

Function = Callable[[np.ndarray], ArrayLike]
_SLACK_FRAMES = 3  # codecs pad and trim a clip's ends in their own ways


class FunctionCodec(Codec):
    """Each clip goes through the functions alone, so that no other clip can change its codes.

    If `made_by` has no digest of the weights, that of the codes of a test sound stands for it.
    The weights can change behind the functions, so `refresh` encodes that sound again.
    """

    _loudest: float = UNSCALED_PEAK  # decoded audio above this is taken for integer PCM

    def __init__(
        self,
        encode: Function,
        decode: Function | None,
        made_by: Provenance,
        num_codebooks: int,
        output_rate: int,
    ) -> None:
        self._encode, self._decode = encode, decode
        self._made_by = made_by
        self._num_codebooks = num_codebooks
        self._output_rate = output_rate
        self._digest_is_given = bool(made_by.weights)
        self.refresh()

    @property
    def provenance(self) -> Provenance:
        return self._made_by

    @property
    def num_codebooks(self) -> int:
        return self._num_codebooks

    @property
    def output_rate(self) -> int:
        return self._output_rate

    @property
    def has_decoder(self) -> bool:
        return self._decode is not None

    def refresh(self) -> None:
        if self._digest_is_given or (digest := self._test_digest()) == self._made_by.weights:
            return
        if digest != self._test_digest():
            raise CodeclabError(
                f"{self._made_by.architecture}: encode gives other codes each time for one sound; "
                "put the model in eval mode, or if that is meant, identify its weights with digest="
            )
        self._made_by = dataclasses.replace(self._made_by, weights=digest)

    def _test_digest(self) -> str:
        sound = _test_sound(self._made_by.sample_rate).copy()  # `encode` may change its input
        try:
            given = self._encode(sound)
        except Exception as error:
            raise CodeclabError(
                f"{self._made_by.architecture}: cannot encode a test sound of two seconds "
                f"({_described(error)}); mend that, or free the device's memory"
            ) from error
        return hashlib.sha256(self._checked(given, len(sound)).tobytes()).hexdigest()

    def encode_clips(
        self,
        clips: Iterable[Blocks],
        count: int,
        num_codebooks: int,
        progress: Progress,
        failed: OnFailure | None = None,
        names: Sequence[str] = ("codes",),
    ) -> Iterator[tuple[int, int, Arrays]]:
        for index, clip in enumerate(clips):
            try:
                blocks = list(clip)
                if not (samples := sum(map(len, blocks))):
                    continue
                given = self._encode_clip(blocks, samples)
            except CodeclabError as error:
                if failed is None:
                    raise
                fault = error
            else:
                codes = self._checked(given, samples)
                progress.update(samples / self._made_by.sample_rate)
                yield index, samples, {"codes": self._made_by.keep(codes, num_codebooks)}
                continue
            if isinstance(fault, ClipError):
                # This raises if the codec itself is broken, as after a GPU's fault. That must end
                # the run, and not fail every clip that is left.
                self._test_digest()
            failed(index, fault)

    def _encode_clip(self, blocks: list[np.ndarray], samples: int) -> ArrayLike:
        name, seconds = self._made_by.architecture, samples / self._made_by.sample_rate
        try:
            return self._encode(np.concatenate(blocks))
        except Exception as error:
            if not ran_out(error):
                raise ClipError(
                    f"{name} cannot encode this clip of {seconds:,.2f} s ({_described(error)}); "
                    "mend the codec, or leave the clip out"
                ) from error
        # Outside the handler, so that no traceback keeps the failed call's tensors alive.
        raise no_memory_for_clip(name, seconds)

    def decode_clips(
        self, clips: Sequence[DecoderInput], seed: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        hop = self._made_by.hop * self._output_rate / self._made_by.sample_rate
        for index, (codes, samples) in enumerate(clips):
            if not len(codes):
                continue
            wave = np.atleast_1d(as_array(self._decode_clip(codes)).squeeze())
            surplus = abs(wave.size / hop - len(codes))
            if wave.ndim != 1 or "float" not in wave.dtype.name or surplus > _SLACK_FRAMES:
                raise CodeclabError(
                    f"{self._made_by.architecture}: decode gave {wave.dtype} {list(wave.shape)} "
                    f"for {len(codes)} frames; return about {len(codes) * hop:.0f} floats, or "
                    "correct hop or output_rate"
                )
            if self._loudest < (peak := np.abs(wave).max(initial=0)) < np.inf:
                raise CodeclabError(
                    f"{self._made_by.architecture}: decode gave a peak of {peak:.5g}; return audio "
                    "from -1 to 1, as by dividing 16-bit values by 32768"
                )
            yield index, np.pad(wave.astype(np.float32), (0, max(samples - len(wave), 0)))

    def _decode_clip(self, codes: np.ndarray) -> ArrayLike:
        assert self._decode is not None
        name, doing = self._made_by.architecture, f"on a clip of {len(codes):,} frames"
        with explained(name, doing, "decode it in shorter pieces"):
            return self._decode(np.array(codes, np.int32))

    def _checked(self, given: ArrayLike, samples: int) -> np.ndarray:
        """What `encode` gave for that many samples, as int32, if it fits the declared sizes."""
        name, frames = self._made_by.architecture, samples / self._made_by.hop
        codes = as_array(given)
        is_table = codes.dtype.kind in "iu" and codes.shape[1:] == (self._num_codebooks,)
        if not is_table or abs(len(codes) - frames) > _SLACK_FRAMES:
            raise CodeclabError(
                f"{name}: encode gave {codes.dtype} {list(codes.shape)} for {samples} samples; "
                f"return integers [about {frames:.0f} frames, {self._num_codebooks} codebooks], or "
                "correct hop or num_codebooks"
            )
        check_codes_in_range(codes, self._made_by)
        return codes.astype(np.int32)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {one_line(error):.200}"


@functools.lru_cache(maxsize=4)
def _test_sound(rate: int) -> np.ndarray:
    """Two seconds of a buzz that rises in pitch, as a voice might. Stored digests depend on it."""
    time = np.arange(2 * rate) / rate
    phase = 2 * np.pi * (90 * time + 40 * time**2)
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 16))
    return (0.1 * buzz * np.sin(3 * np.pi * time) ** 2).astype(np.float32)
