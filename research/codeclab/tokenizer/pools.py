"""Many live streams that share each step of the model."""

from __future__ import annotations  # or `help` spells out ArrayLike

import abc
import copy
import itertools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import brief, whole_number
from codeclab.errors import CodeclabError
from codeclab.formats import audio as audio_io
from codeclab.formats.arrays import as_array
from codeclab.formats.audio import pcm
from codeclab.formats.codes import Codes
from codeclab.layers.task import Task, first_codebooks, live_form
from codeclab.models.networks import LARGEST_SEED
from codeclab.runtime.pool import LiveClip, LivePool
from codeclab.tokenizer import decoder_input, passes
from codeclab.tokenizer.codec import check_codes_in_range
from codeclab.tokenizer.decoder_input import CodesLayout
from codeclab.tokenizer.flax_codec import FlaxCodec

MOST_SLOTS = 1 << 16
Result = TypeVar("Result", bound=np.ndarray)
Accept = Callable[[], np.ndarray]  # takes checked input for good, and gives it as a step needs it


class Caller:
    """One stream of a pool, from `open` to `close`. It is a key for `push`, and is never reused."""

    def __init__(self, pool: object, name: str) -> None:
        self._pool = weakref.ref(pool)  # a caller that is kept must not keep the pool's memory
        self._name = name

    def __repr__(self) -> str:
        return self._name


class CallerError(CodeclabError):
    """A push was refused for the sake of one `caller`. None of it was taken, from any caller."""

    def __init__(self, message: str, caller: object = None) -> None:
        super().__init__(message)
        self.caller = caller


class _Call(abc.ABC, Generic[Result]):
    """What the host keeps of one caller. `Result` is what the caller gets."""

    def __init__(self, name: str, codec: FlaxCodec, clip: LiveClip) -> None:
        self.name, self.codec, self.clip = name, codec, clip
        self.unread: list[np.ndarray] = []  # output, in pieces

    @abc.abstractmethod
    def check(self, given: ArrayLike) -> Accept:
        """Refuse bad input. Nothing changes until the result is called."""

    def last_input(self) -> np.ndarray | None:
        """What is still held on the way to the model, at the clip's end."""
        return None

    @abc.abstractmethod
    def check_output(self, piece: np.ndarray) -> None:
        """Refuse what a faulty model has made."""

    @abc.abstractmethod
    def result(self, pieces: list[np.ndarray]) -> Result:
        """The next pieces of output, joined."""


class _EncodingCall(_Call[Codes]):
    def __init__(self, name: str, codec: FlaxCodec, clip: LiveClip, rate: int, count: int) -> None:
        super().__init__(name, codec, clip)
        # The mixer makes every check, and can be copied to try a push. The resampler cannot be.
        self._mixer = audio_io.Conditioner(name, rate, rate)
        self._resampler = audio_io.Conditioner(
            name, rate, codec.provenance.sample_rate, bounded=True
        )
        self._no_codes = np.zeros((0, count), np.int32)
        self._owed = 0  # samples at the model's rate whose frames have not been given
        self._channels: tuple[int, int] | None = None  # their axis and number, once a push shows it
        self._has_shown_scale = False

    def check(self, given: ArrayLike) -> Accept:
        shape = tuple(getattr(given, "shape", ()))
        block = self._by_channel(given, shape)
        has_shown_scale = self._has_shown_scale or self._shows_scale(block)
        mixer = copy.copy(self._mixer)
        mono = mixer.push(block)

        def accept() -> np.ndarray:
            self._mixer, self._has_shown_scale = mixer, has_shown_scale
            if len(shape) == 2 and len(block) > pcm.MOST_CHANNELS:
                self._channels = shape.index(block.shape[1]), block.shape[1]
            return self._resampled(mono, last=False)

        return accept

    def _by_channel(self, given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
        """A push of a few samples does not show which axis is time, but earlier ones have."""
        if self._channels and len(shape) == 2 and max(shape) <= pcm.MOST_CHANNELS:
            axis, count = self._channels
            if shape[axis] == count:
                channels = np.moveaxis(as_array(given), axis, 0)
                return np.hstack([pcm.by_channel(channel, self.name) for channel in channels])
        return pcm.by_channel(given, self.name)

    def _shows_scale(self, block: np.ndarray) -> bool:
        """Refuse 16-bit values in int32, as for a whole clip. True once they cannot be those."""
        if block.dtype != np.int32:
            return False
        if (block & 0xFF).any():  # or else it may be the quiet start of 24-bit audio
            pcm.check_scale(block, self.name)
        return bool(np.abs(block, dtype=np.int64).max(initial=0) > 2**15)

    def last_input(self) -> np.ndarray:
        return self._resampled(self._mixer.push(np.zeros((0, 1), np.float32), last=True), last=True)

    def _resampled(self, mono: np.ndarray, last: bool) -> np.ndarray:
        samples = self._resampler.push(mono[:, None], last)
        self._owed += len(samples)
        return samples[:, None]

    def check_output(self, piece: np.ndarray) -> None:
        check_codes_in_range(piece, self.codec.provenance)

    def result(self, pieces: list[np.ndarray]) -> Codes:
        codes, made_by = np.concatenate([self._no_codes, *pieces]), self.codec.provenance
        samples = min(len(codes) * made_by.hop, self._owed)
        self._owed -= samples
        return Codes(codes, made_by, samples)


class _DecodingCall(_Call[np.ndarray]):
    def __init__(
        self, name: str, codec: FlaxCodec, clip: LiveClip, layout: CodesLayout | None, seed: int
    ) -> None:
        super().__init__(name, codec, clip)
        self._layout: CodesLayout = layout or "frames_first"
        self._is_layout_named, self._seed = layout is not None, seed
        self._codebooks: int | None = None
        self._frames = 0
        self._decoded = 0  # samples
        # Codes may record that their last frame was partly padding. These samples are not given.
        self._padding: list[range] = []

    def check(self, given: ArrayLike) -> Accept:
        codes, samples = decoder_input.from_codes(self.codec, given, self.name, self._layout)
        if not (self._is_layout_named or self._frames or getattr(given, "provenance", None)):
            self._check_not_one_frame(codes.shape)
        if len(codes) and self._codebooks not in (None, codes.shape[1]):
            raise CodeclabError(
                f"{self.name}: this push has {codes.shape[1]} codebooks, and earlier pushes had "
                f"{self._codebooks}; check that the codes are {self._layout}, or name their layout "
                "in decode_stream or decode_streams"
            )

        def accept() -> np.ndarray:
            block = self.codec.decoder_block(codes, self._seed, start=self._frames)
            if len(codes):
                self._codebooks = codes.shape[1]
            start = self._samples_in(self._frames)
            self._frames += len(codes)
            if padding := range(start + samples, self._samples_in(self._frames)):
                self._padding.append(padding)
            return block

        return accept

    def _check_not_one_frame(self, shape: tuple[int, ...]) -> None:
        """A sampling loop gives [codebooks, 1] at every step, so no later push would show it."""
        frames, codebooks = shape
        if codebooks == 1 and 1 < frames <= self.codec.num_codebooks:
            raise CodeclabError(
                f"{self.name}: the shape {list(shape)} may be one frame, or {frames} frames of one "
                "codebook; give decode_stream or decode_streams the layout, codebooks_first or "
                "frames_first"
            )

    def _samples_in(self, frames: int) -> int:
        return self.codec.output_samples(frames * self.codec.provenance.hop)

    def check_output(self, piece: np.ndarray) -> None:
        passes.finite(self.codec, piece, self.name)

    def result(self, pieces: list[np.ndarray]) -> np.ndarray:
        wave = np.concatenate([np.zeros(0, np.float32), *pieces])
        start = self._decoded
        self._decoded += len(wave)
        # A model that works in blocks decodes the frames that complete the last one, too.
        wave = wave[: max(self._samples_in(self._frames) - start, 0)]
        for padding in reversed(self._padding):
            wave = np.delete(
                wave, np.s_[max(padding.start - start, 0) : max(padding.stop - start, 0)]
            )
        self._padding = [padding for padding in self._padding if padding.stop > self._decoded]
        return wave


class Pool(abc.ABC, Generic[Result]):
    """The callers of a pool, and the checks around the runtime's steps."""

    def __init__(
        self,
        codec: FlaxCodec,
        module: object,
        task: Task,
        slots: int,
        block: np.ndarray,
        output: str,
    ) -> None:
        self._slots = whole_number("slots", slots, most=MOST_SLOTS)
        self._codec = codec.as_it_is_now()
        form = live_form(task)
        assert form is not None
        self._pool = LivePool(module, task, form, codec.mesh, self._slots, block, output)
        self._calls: dict[Caller, _Call[Result]] = {}
        self._free = self._slots  # a closed caller's slot is free once it has been wiped
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()  # guards all of the above, and is not held during a step

    @property
    def slots(self) -> int:
        """How many callers it can hold."""
        return self._slots

    @property
    def free(self) -> int:
        """How many more callers it can open now."""
        return self._free

    def __repr__(self) -> str:
        name = self._codec.provenance.architecture
        return f"{type(self).__name__}({name}, {self._free} of {self._slots} slots free)"

    def __reduce__(self) -> tuple[object, ...]:
        raise CodeclabError(
            "streams: their state is on this process's devices, so they cannot be pickled or "
            "copied; send the tokenizer, and make them where they will run"
        )

    def _open(self, name: str | None, make: Callable[[str, LiveClip], _Call[Result]]) -> Caller:
        with self._lock:
            if not self._free:
                raise CodeclabError(
                    f"open: all {self._slots:,} slots are taken; close a caller, or make a pool "
                    "with more slots"
                )
            name = f"caller {next(self._numbers)}" if name is None else str(name)
            caller = Caller(self, name)
            self._calls[caller] = make(name, self._pool.open())
            self._free -= 1
            return caller

    def _push(self, inputs: Mapping[Caller, ArrayLike]) -> dict[Caller, Result]:
        if not isinstance(inputs, Mapping):
            raise CodeclabError(
                f"push: got a {type(inputs).__name__}; give a dict from each caller to its input"
            )
        with self._lock:
            calls, checked = {}, []
            for caller, given in inputs.items():
                try:
                    calls[caller] = call = self._call_of(caller)
                    checked.append((call.clip, call.check(given)))
                except CodeclabError as error:
                    raise CallerError(str(error), caller) from None
            self._pool.add([(clip, accept()) for clip, accept in checked])
        return dict(zip(calls, self._run(list(calls.values())), strict=True))

    def _run(self, calls: list[_Call[Result]]) -> list[Result]:
        """If a caller's output is faulty, all of it is kept, so that the others lose nothing."""
        self._pool.run([call.clip for call in calls])
        with self._lock:
            for call in calls:
                call.unread += self._pool.read(call.clip)
                for piece in call.unread:
                    call.check_output(piece)
            results = [call.result(call.unread) for call in calls]
            for call in calls:
                call.unread = []
            return results

    def _close(self, caller: Caller) -> Result:
        with self._lock:
            if self._is_ours(caller) and caller not in self._calls:
                return self._nothing()
            call = self._call_of(caller)
            del self._calls[caller]
        try:
            if (rest := call.last_input()) is not None:
                self._pool.add([(call.clip, rest)])
            self._pool.end(call.clip)
            return self._run([call])[0]
        finally:
            self._pool.release(call.clip)
            with self._lock:
                self._free += 1

    @abc.abstractmethod
    def _nothing(self) -> Result:
        """A result with no frames."""

    def _is_ours(self, caller: object) -> bool:
        return isinstance(caller, Caller) and caller._pool() is self

    def _call_of(self, caller: Caller) -> _Call[Result]:
        if not self._is_ours(caller):
            raise CodeclabError(
                f"{brief(caller)}: is not a caller of this pool; use what its open() returned"
            )
        if caller not in self._calls:
            raise CodeclabError(f"{caller}: has been closed; open another")
        return self._calls[caller]


class StreamPool(Pool[Codes]):
    """Encodes many callers' audio as it arrives. Made by `Tokenizer.streams`.

    Each caller's results, joined, are the codes of its whole clip. Any thread may call any method,
    as long as one caller's pushes do not overlap. Pushes that wait at the same time share a step.
    """

    def __init__(self, codec: FlaxCodec, slots: int, sample_rate: int, num_codebooks: int) -> None:
        self._rate = pcm.check_rate(sample_rate, "stream")
        self._count = num_codebooks
        codec.check_encoder()
        task = first_codebooks(codec.encoding, num_codebooks, codec.provenance.levels)
        no_samples = np.zeros((0, 1), np.float32)
        super().__init__(codec, codec.loaded.model, task, slots, no_samples, "codes")

    def open(self, sample_rate: int | None = None, *, name: str | None = None) -> Caller:
        """Take a free slot for a new caller.

        Args:
            sample_rate: Of the samples that it will push. By default, the pool's.
            name: What errors call it. By default, its number.

        Raises:
            CodeclabError: If no slot is free.
        """
        rate = self._rate if sample_rate is None else pcm.check_rate(sample_rate, name or "open")
        return self._open(
            name, lambda name, clip: _EncodingCall(name, self._codec, clip, rate, self._count)
        )

    def push(self, samples: Mapping[Caller, ArrayLike]) -> dict[Caller, Codes]:
        """Add any number of samples for some callers -> the frames that each one has completed.

        Args:
            samples: For each caller that has any, [N] or with channels. Others keep their state.

        Raises:
            CallerError: If a caller is closed, or its samples are bad, such as not finite. Nothing
                has changed then, so the other callers' samples can be pushed again.
        """
        return self._push(samples)

    def close(self, caller: Caller) -> Codes:
        """End a caller's clip and free its slot -> its last frames, or none if it is closed."""
        return self._close(caller)

    def _nothing(self) -> Codes:
        return Codes(np.zeros((0, self._count), np.int32), self._codec.provenance, 0)


class DecodeStreamPool(Pool[np.ndarray]):
    """Decodes many callers' codes as they arrive. Made by `Tokenizer.decode_streams`.

    Each caller's results, joined, are the audio of its whole clip. Threads may do as they may with
    a `StreamPool`.
    """

    def __init__(self, codec: FlaxCodec, slots: int, layout: CodesLayout | None) -> None:
        if layout is not None:
            decoder_input.check_layout(layout)
        self._layout = layout
        codec.check_decoder()
        no_frames = codec.decoder_block(np.zeros((0, codec.num_codebooks), np.int32))
        super().__init__(codec, codec.loaded.decoder, codec.decoding, slots, no_frames, "wave")

    def open(self, *, seed: int = 0, name: str | None = None) -> Caller:
        """Take a free slot for a new caller.

        Args:
            seed: Of its noise, as for `Tokenizer.decode`.
            name: What errors call it. By default, its number.

        Raises:
            CodeclabError: If no slot is free.
        """
        seed = whole_number("seed", seed, least=0, most=LARGEST_SEED)
        return self._open(
            name, lambda name, clip: _DecodingCall(name, self._codec, clip, self._layout, seed)
        )

    def push(self, codes: Mapping[Caller, ArrayLike]) -> dict[Caller, np.ndarray]:
        """Add any number of frames for some callers -> each one's new audio, float32 [samples].

        That is all of the frames' audio, but for the last `Tokenizer.decode_latency` seconds.

        Args:
            codes: For each caller that has any, [frames, codebooks]. The others keep their state.

        Raises:
            CallerError: If a caller is closed, an id is outside its codebook, or a caller's number
                of codebooks changes. Nothing has changed then, so the other callers' frames can be
                pushed again.
        """
        return self._push(codes)

    def close(self, caller: Caller) -> np.ndarray:
        """End a caller's clip and free its slot -> its last audio, or none if it is closed."""
        return self._close(caller)

    def _nothing(self) -> np.ndarray:
        return np.zeros(0, np.float32)
