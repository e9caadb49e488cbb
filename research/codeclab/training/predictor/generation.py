"""Speech from a text, by a trained predictor and the codec that made its latents."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from codeclab.checks import whole_number
from codeclab.errors import CodeclabError, warn
from codeclab.formats.audio.wave_file import SUFFIXES, write_audio
from codeclab.models.lewm import files
from codeclab.models.lewm.network import Predictor
from codeclab.runtime import out_of_memory
from codeclab.storage.files import PathLike
from codeclab.tokenizer import Tokenizer, load

_MOST_BYTES = 4096
_MOST_FRAMES = 20_000
_TEXT_MULTIPLE = 64  # texts are padded to this, so that most share a compiled program


class Generated(NamedTuple):
    """The speech that `generate` made."""

    latents: np.ndarray  # [frames, width], without the prompt's
    wave: np.ndarray
    sample_rate: int
    stopped: bool  # False if it was cut off at the most frames


@jax.jit
def _roll_out(
    model: Predictor,
    tokens: jax.Array,
    text_live: jax.Array,
    prompt: jax.Array,
    prompt_frames: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    embedded = model.embedder(model.standardise(prompt))
    text = model.encode_text(tokens, text_live)
    embeddings, lengths = model.roll_out(text, embedded, prompt_frames, prompt.shape[1])
    return model.to_latents(embeddings), lengths


def generate(
    run: PathLike,
    text: str,
    codec: Tokenizer | PathLike = "nano",
    *,
    out: PathLike | None = None,
    prompt: PathLike | None = None,
    max_frames: int = 900,
) -> Generated:
    """Speak `text` with the predictor in the folder `run`.

    Args:
        run: A finished run of `train_predictor`.
        text: With a prompt, it begins with the prompt's words.
        codec: The tokenizer that made the training latents, or its name for `load`.
        out: A .wav or .flac file to write.
        prompt: An audio file to go on from.
        max_frames: Where speech is cut off, with a warning, if the model has not stopped.

    Returns:
        `latents` [T, W] and `wave` [N] without the prompt's, `sample_rate`, and `stopped`.

    Raises:
        CodeclabError: If the folder has no predictor, or it was trained on another codec.
    """
    utf8 = text.encode(errors="replace")
    if not text.strip() or len(utf8) > _MOST_BYTES:
        raise CodeclabError(f"text: has {len(utf8):,} bytes; give words, {_MOST_BYTES:,} at most")
    if out is not None and Path(out).suffix.lower() not in SUFFIXES:
        raise CodeclabError(f"{out}: not an audio format; end it in {' or '.join(SUFFIXES)}")
    max_frames = whole_number("max_frames", max_frames, most=_MOST_FRAMES)

    with out_of_memory.while_loading(run):
        model, trained_on = files.load(Path(run).expanduser())
    tok = codec if isinstance(codec, Tokenizer) else load(codec)
    width = model.mean.shape[0]
    made_by = trained_on["provenance"] or tok.provenance.to_json()
    if made_by["weights"] != tok.provenance.weights or width != tok.model.cfg.hidden_size:
        raise CodeclabError(
            f"{run}: was trained on the latents of another codec (width {width}); give that codec"
        )

    quantized = trained_on["latents"] == "quantized"
    start = tok.latents(prompt, quantized=quantized) if prompt else np.zeros((0, width), np.float32)
    with out_of_memory.explained(run, "while speaking", "lower max_frames, or shorten the text"):
        latents, stopped = _continue(model, utf8, start, max_frames)
    if not stopped:
        warn(
            f"text: the model had not stopped after {max_frames} frames, so its speech is cut off "
            "there"
        )
    prompt_samples = tok.codec.output_samples(len(start) * tok.model.cfg.hop)
    wave = tok.decode_latents(latents, quantized=quantized)[prompt_samples:]
    if out is not None:
        write_audio(Path(out).expanduser(), [wave], tok.output_rate, len(wave))
    return Generated(latents[len(start) :], wave, tok.output_rate, stopped)


def _continue(
    model: Predictor, utf8: bytes, prompt: np.ndarray, max_frames: int
) -> tuple[np.ndarray, bool]:
    """The prompt's latents [T, W] and up to `max_frames` more, and whether the model stopped."""
    tokens = np.frombuffer(utf8, np.uint8).astype(np.int32)
    tokens = np.pad(tokens, (0, -len(tokens) % _TEXT_MULTIPLE))
    text_live = np.arange(len(tokens)) < len(utf8)
    padded = np.pad(prompt, ((0, max_frames), (0, 0)))
    latents, lengths = _roll_out(model, tokens[None], text_live[None], padded[None], len(prompt))
    length = int(lengths[0])
    return np.asarray(latents)[0, : length or None], length > 0
