"""`Codec`: all that a tokenizer, and so corpora and evaluation, know of a model. NumPy only."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from codeclab import levels
from codeclab.checks import whole_number
from codeclab.errors import CodeclabError
from codeclab.formats.audio.pcm import RATES
from codeclab.formats.provenance import Provenance
from codeclab.weights.settings import MOST_LAYERS, MOST_SIZE

Arrays = dict[str, np.ndarray]
Blocks = Iterable[np.ndarray]  # one clip: mono float32 at the model's rate
OnFailure = Callable[[int, CodeclabError], None]  # gets a clip's index, and why it has no codes


class ClipError(CodeclabError):
    """A codec has failed on one clip. It knows no clip's name, so its caller must add that."""


def no_memory_for_clip(model: str, seconds: float) -> ClipError:
    return ClipError(
        f"{model} ran out of memory on this clip of {seconds:,.1f} s, which it must take whole; "
        "cut it into pieces, as tokenize does with --max-seconds"
    )


def check_sizes(made_by: Provenance, num_codebooks: int, output_rate: int) -> None:
    """Refuse a user's codec whose sizes are past the limits that the built-in ones have."""
    name = made_by.architecture
    for what, rate in (("sample rate", made_by.sample_rate), ("output rate", output_rate)):
        whole_number(f"{name}: the {what}", rate, RATES[0], RATES[-1])
    whole_number(f"{name}: the hop", made_by.hop, most=MOST_SIZE)
    whole_number(f"{name}: the number of codebooks", num_codebooks, most=MOST_LAYERS)
    whole_number(f"{name}: the codebook size", made_by.codebook_size, most=2**31)


def check_codes_in_range(codes: np.ndarray, made_by: Provenance) -> None:
    """For what an encoder has just made, [frames, up to all codebooks]."""
    smallest = min(made_by.codebook_sizes or [made_by.codebook_size])
    if not codes.size or 0 <= codes.min() <= codes.max() < smallest:  # the quick, usual case
        return
    outside = (codes < 0) | (codes >= made_by.sizes(codes.shape[1]))
    if outside.any():
        raise CodeclabError(
            f"{made_by.architecture}: its encoder gave the code {codes[outside][0]}, which is "
            "outside its codebook; correct the encoder or codebook_size"
        )


class Progress(Protocol):
    def update(self, seconds: float, /) -> object:
        """That much more audio is done."""


class DecoderInput(NamedTuple):
    values: np.ndarray  # integer codes [frames, up to all codebooks], or float latents
    samples: int  # of the audio to give, at the output rate


class Codec(abc.ABC):
    """A model behind a `Tokenizer`. The defaults are for one on the CPU that has no latents."""

    strict = True  # as for `load`
    on_accelerator = False  # if so, the host's cores are free for reading

    @property
    @abc.abstractmethod
    def provenance(self) -> Provenance:
        """What its codes record."""

    @property
    @abc.abstractmethod
    def num_codebooks(self) -> int:
        """Codes in a frame."""

    @property
    @abc.abstractmethod
    def output_rate(self) -> int:
        """Of decoded audio, in Hz."""

    @property
    @abc.abstractmethod
    def has_decoder(self) -> bool:
        """Whether `decode_clips` can be called."""

    @abc.abstractmethod
    def encode_clips(
        self,
        clips: Iterable[Blocks],
        count: int,
        num_codebooks: int,
        progress: Progress,
        failed: OnFailure | None = None,
        names: Sequence[str] = ("codes",),
    ) -> Iterator[tuple[int, int, Arrays]]:
        """Each of about `count` clips as it ends: its index, its samples and the named outputs.

        With `failed`, a clip that cannot be read or encoded is reported there, and the others go
        on. The error is the reader's own, or a `ClipError`.
        A clip's blocks must not change until the clip has ended.
        """

    @abc.abstractmethod
    def decode_clips(
        self, clips: Sequence[DecoderInput], seed: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each clip's index with the next piece of its audio. The last may run past `samples`."""

    def refresh(self) -> None:  # noqa: B027
        """Bring `provenance` up to date, for a codec that cannot tell when its weights change."""

    def check_encoder(self, *, latents: bool = False) -> None:
        """Call at the start of a run that makes codes, and before reading `provenance` for it.

        It refuses if the codes may be wrong, or latents are wanted and lacking.
        """
        if latents:
            raise self.lacks("latents", "use its codes")
        self.refresh()

    def check_decoder(self) -> None:
        """Call before decoding. It refuses if there is no decoder, or its audio may be wrong."""
        self.require_decoder()

    def require_decoder(self) -> None:
        if not self.has_decoder:
            raise self.lacks("decoder", "give its codes to the model that was trained on them")

    def lacks(self, what: str, cure: str) -> CodeclabError:
        return CodeclabError(f"{self.provenance.architecture}: has no {what}; {cure}")

    @property
    def latent_width(self) -> int:
        """Numbers in a frame of latents."""
        raise self.lacks("latents", "use its codes")

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        """Codes [frames, up to all codebooks] -> latents [frames, width]."""
        raise self.lacks("latents", "use its codes")

    def lanes(self) -> Sequence["Codec"]:
        """The same codec on each of its devices, for a thread each."""
        return [self]

    def clips_at_once(self, count: int) -> int:
        """How many clips it encodes side by side, when it is given about `count`."""
        return 1

    def codebooks_kept(self, wanted: int | None) -> int:
        """A user's `num_codebooks`, checked."""
        if wanted is None:
            return self.num_codebooks
        count = whole_number("num_codebooks", wanted, most=self.num_codebooks)
        return len(levels.columns(self.provenance.levels, count))

    def output_samples(self, samples: int) -> int:
        """The length at the output rate of that many samples at the model's."""
        return round(int(samples) * self.output_rate / self.provenance.sample_rate)
