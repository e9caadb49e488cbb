"""The contract test, which the built-in models pass and which you can run on your own."""

import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from codeclab.display import bars
from codeclab.errors import CodeclabError
from codeclab.formats import audio
from codeclab.layers.task import Streams
from codeclab.models.networks import BaseEncoder, decoding_of, encoding_of
from codeclab.runtime.mesh import arrange
from codeclab.storage.files import sample_speech
from codeclab.tokenizer import Tokenizer, load
from codeclab.tokenizer.flax_codec import FlaxCodec

__all__ = ["CHECKS", "check_model"]

Output = TypeVar("Output")
_TOLERANCE = 1e-4  # of the largest value
_LONGEST_PAST = 600  # frames; past this the attention cache has grown and taken several blocks


def check_model(tok: Tokenizer, checks: Iterable[str] | None = None) -> None:
    """Check that batch, chunking, streaming, the mesh and saving change nothing but rounding.

    Each result is compared with one call of the modules on whole clips of speech. A model that
    is not causal has no "stream" to check, and one with no decoder only its codes. "mesh" takes
    up to four of this host's devices; on a CPU, set `JAX_NUM_CPU_DEVICES=4` to have several.

    Args:
        tok: A float32 Flax tokenizer, as from `Tokenizer.from_modules`. Fresh weights will do.
        checks: Some of `CHECKS`; all by default.

    Raises:
        AssertionError: Names the check, what differed, and its usual cause.
    """
    names = list(CHECKS if checks is None else checks)
    if unknown := [name for name in names if name not in CHECKS]:
        raise CodeclabError(f"checks: {unknown[0]!r} is unknown; choose from {', '.join(CHECKS)}")
    tok = _trusted(tok)
    whole = _WholeClips(tok)
    for name in names:
        check, usual_cause = _CHECKS[name]
        try:
            check(tok, whole)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}; {usual_cause}") from None


def _trusted(tok: Tokenizer) -> Tokenizer:
    """Without the quick trials of a user's networks, since the checks here say more."""
    return Tokenizer(FlaxCodec(tok._flax("check_model").loaded, trusted=True))


@jax.jit
def _call(network: Callable[..., Output], values: ArrayLike, lengths: ArrayLike) -> Output:
    with jax.default_matmul_precision("highest"):  # as the runtime runs a user's model
        return network(values, lengths)


class _WholeClips:
    """Clips that end around a frame's edge and a long last one, each through the bare modules."""

    def __init__(self, tok: Tokenizer) -> None:
        hop = tok.model.cfg.hop
        tasks = [encoding_of(tok.model), *([decoding_of(tok.decoder)] if tok.has_decoder else [])]
        frames = 3 + max(
            task.sizes[0] if task.whole else task.sizes[-1] + min(task.past, _LONGEST_PAST)
            for task in tasks
        )
        lengths = np.array([1, hop - 1, hop, 5 * hop + 1, frames * hop - 7])
        speech = np.concatenate(
            list(audio.read_file(sample_speech() / "austen-1.flac", tok.sample_rate))
        )
        # Speech goes on past each length, where the modules must not hear it.
        batch = np.tile(np.resize(speech[tok.sample_rate :], frames * hop), (len(lengths), 1))
        outputs = jax.device_get(_call(tok.model, batch, lengths))
        codes, latents = outputs["codes"], outputs["latents"]
        counts = outputs.get("lengths", -(lengths // -hop))
        self.waves = [row[:length] for row, length in zip(batch, lengths, strict=True)]
        self.latents = [row[:count] for row, count in zip(latents, counts, strict=True)]
        self.codes = [row[:count] for row, count in zip(codes, counts, strict=True)]
        self.decoded = []
        if tok.has_decoder and codes.shape[2] == tok.num_codebooks:  # or else "shapes" fails
            decoded = np.asarray(_call(tok.decoder, codes, counts))
            ends = map(tok.codec.output_samples, counts * hop)
            self.decoded = [row[:end] for row, end in zip(decoded, ends, strict=True)]

        self._near_ties = np.zeros(codes.shape[:2], bool)
        if isinstance(tok.model, BaseEncoder):
            # A frame is a near-tie if a nudge of the size of rounding changes its codes.
            quantize = functools.partial(jax.jit(lambda q, x: q.quantize(x)), tok.model.quantizer)
            nudges = np.random.default_rng(0).standard_normal((4, *latents.shape), np.float32)
            nudges *= 1e-5 * np.abs(latents).max(axis=-1, keepdims=True)
            nudged = [quantize(latents + nudge) for nudge in (*nudges, *-nudges)]
            self._near_ties = (np.array(nudged) != codes).any(axis=(0, 3))

    def expect_codes(self, clip: int, codes: np.ndarray) -> None:
        expected = self.codes[clip]
        _expect_shape(f"the codes of {self._name(clip)}", codes, expected.shape)
        wrong = (np.asarray(codes) != expected).any(axis=1) & ~self._near_ties[clip, : len(codes)]
        if wrong.any():
            raise AssertionError(
                f"the codes of {self._name(clip)} differ at frame {wrong.argmax()}"
            )

    def expect_latents(self, clip: int, latents: np.ndarray) -> None:
        _expect_close(f"the latents of {self._name(clip)}", latents, self.latents[clip])

    def expect_audio(self, tok: Tokenizer, clips: Sequence[int]) -> None:
        """Of decoding those clips' codes together."""
        if self.decoded:
            waves = tok.decode_batch([self.codes[clip] for clip in clips], progress=False)
            for clip, wave in zip(clips, waves, strict=True):
                self.expect_wave(clip, wave)

    def expect_wave(self, clip: int, wave: np.ndarray) -> None:
        _expect_close(f"the decoded samples of {self._name(clip)}", wave, self.decoded[clip])

    def expect_encoding(self, tok: Tokenizer, clips: Sequence[int]) -> None:
        """Of encoding those clips together."""
        blocks = ([self.waves[clip]] for clip in clips)
        names, bar = ["latents", "codes"], bars.Bar(False)
        found = tok.codec.encode_clips(blocks, len(clips), tok.num_codebooks, bar, None, names)
        for index, _, outputs in found:
            self.expect_latents(clips[index], outputs["latents"])
            self.expect_codes(clips[index], outputs["codes"])

    def _name(self, clip: int) -> str:
        return f"a clip of {len(self.waves[clip]):,} samples"


def _expect(holds: bool | np.bool_, otherwise: str) -> None:
    if not holds:  # not `assert`, which `python -O` drops
        raise AssertionError(otherwise)


def _expect_shape(what: str, found: ArrayLike, shape: tuple[int, ...]) -> None:
    _expect(np.shape(found) == shape, f"{what} are {list(np.shape(found))}, not {list(shape)}")


def _expect_close(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    _expect_shape(what, found, expected.shape)
    error = np.abs(found - expected).max(initial=0)
    _expect(error <= _TOLERANCE * np.abs(expected).max(initial=0), f"{what} differ by {error:.3g}")


def _shapes(tok: Tokenizer, whole: _WholeClips) -> None:
    cfg = tok.model.cfg
    wave, codes = whole.waves[-1], whole.codes[-1]
    block = encoding_of(tok.model).block
    frames = -(len(wave) // -(cfg.hop * block)) * block
    _expect_shape("the latents", whole.latents[-1], (frames, cfg.hidden_size))
    _expect_shape("the codes", codes, (frames, cfg.num_quantizers))
    _expect(codes.dtype == np.int32, f"the codes are {codes.dtype}, not int32")
    _expect(((codes >= 0) & (codes < tok.codebook_sizes)).all(), "a code is outside its codebook")
    if tok.has_decoder:
        samples = tok.codec.output_samples(frames * cfg.hop)
        _expect_shape("the decoded samples", whole.decoded[-1], (samples,))
    if isinstance(tok.model, BaseEncoder):
        restored = tok.codec.dequantize(codes)
        _expect_shape("the dequantized latents", restored, (frames, cfg.hidden_size))
        nothing = tok.codec.dequantize(np.full_like(codes, -1))
        _expect(not nothing.any(), "the code -1 does not leave its codebook out")


def _chunk(tok: Tokenizer, whole: _WholeClips) -> None:
    """The long clip alone, which the runtime cuts into chunks, or pads if it must stay whole."""
    whole.expect_encoding(tok, [-1])
    whole.expect_audio(tok, [-1])


def _batch(tok: Tokenizer, whole: _WholeClips) -> None:
    # Twice over, so that each kind of clip follows another on a tape.
    order = [*range(len(whole.waves))] * 2
    whole.expect_encoding(tok, order)
    whole.expect_audio(tok, order)


def _stream(tok: Tokenizer, whole: _WholeClips) -> None:
    hop = tok.model.cfg.hop
    if isinstance(tok.model, Streams):
        wave = whole.waves[-1]
        stream = tok.stream()
        # Pushes of a little under a frame, so that they end at every place in one.
        pieces = [stream.push(wave[at : at + hop - 1]) for at in range(0, len(wave), hop - 1)]
        whole.expect_codes(-1, np.concatenate([*pieces, stream.flush()]))
    if tok.has_decoder and isinstance(tok.decoder, Streams):
        codes = whole.codes[-1]
        live = tok.decode_stream()
        cuts = itertools.pairwise([0, *range(1, len(codes), 9), len(codes)])
        whole.expect_wave(-1, np.concatenate([live.push(codes[a:b]) for a, b in cuts]))


def _mesh(tok: Tokenizer, whole: _WholeClips) -> None:
    devices = jax.local_devices(backend=tok.mesh.devices.flat[0].platform)[:4]
    splits_codebooks = len(devices) % 2 == 0 and tok.codebook_size % 2 == 0
    mesh = arrange(devices, model=2 if splits_codebooks else 1)
    networks = jax.device_get((tok.model, tok.decoder if tok.has_decoder else None))
    spread = _trusted(Tokenizer.from_modules(*networks, mesh=mesh))
    short = range(len(whole.waves) - 1)
    whole.expect_encoding(spread, short)
    whole.expect_audio(spread, short)


def _save(tok: Tokenizer, whole: _WholeClips) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tok.save(Path(folder, "model"))
        loaded = load(Path(folder, "model"), window=tok.provenance.window, mesh=tok.mesh)
        _expect(loaded.provenance == tok.provenance, "the loaded model has another provenance")
        _chunk(_trusted(loaded), whole)


_CHECKS: dict[str, tuple[Callable[[Tokenizer, _WholeClips], None], str]] = {
    "shapes": (_shapes, "compare the config with what the networks give"),
    "chunk": (
        _chunk,
        "padding must be masked, and the state or margin cover all that a frame sees",
    ),
    "batch": (_batch, "the task's gap must cover each convolution, and dead positions read as 0"),
    "stream": (_stream, "a network with a state must not look ahead"),
    "mesh": (_mesh, "a quantizer must pass `axis` on, and each state array have its rows first"),
    "save": (_save, "the config must hold every setting, and variables every random number"),
}
CHECKS = tuple(_CHECKS)
"""The names of the checks, from which `check_model` may be given some."""
