"""Whisper's log-mel spectrogram, and the windows in which S3Tokenizer takes a long clip.

The network takes a piece [n, 2]. Its first channel is the samples that its spectra cover, which
begin half a spectrum before its first. Its second is the greatest mel power elsewhere in the clip,
since the floor of the spectrogram follows the whole clip's peak.
"""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from codeclab.errors import CodeclabError
from codeclab.formats import spectra
from codeclab.layers.fft import rfft
from codeclab.layers.linear import einsum
from codeclab.layers.signal import Signal
from codeclab.layers.task import LongClip
from codeclab.models.s3.config import S3Config

WIDTH, STEP = 400, 160  # samples in a spectrum, and from one to the next
SPECTRA_IN_FRAME = S3Config.hop // STEP
WINDOW_FRAMES, SEAM_FRAMES = 750, 50  # 30 s, of which 2 s at each seam are only context
_WINDOW_SPECTRA = WINDOW_FRAMES * SPECTRA_IN_FRAME
_HALF = WIDTH // 2
_OVERHANG = WIDTH - STEP  # samples that a piece has beyond a step for each spectrum
_SHORTEST = _HALF + 1  # a shorter clip cannot be mirrored, so zeros complete it
_FLOOR, _LEAST_POWER = 1e-8, 1e-10  # relative to the peak, and absolute


def _filters(bands: int) -> np.ndarray:
    return spectra.mel_filters(S3Config.sampling_rate, WIDTH, bands).T.astype(np.float32)


def windows(clip: LongClip, bands: int) -> Iterator[tuple[np.ndarray, slice]]:
    """A clip [N, 1] -> its pieces, and the frames to keep of each.

    The windows are the `s3tokenizer` package's. Where that trims a window which already reaches
    the clip's end, and so loses up to 2 s, these keep every frame.
    """
    if len(clip) < _SHORTEST:
        clip = np.pad(clip[:], ((0, _SHORTEST - len(clip)), (0, 0)))
    count = len(clip) // STEP  # Whisper drops the last spectrum
    frames = -(count // -SPECTRA_IN_FRAME)
    is_long = frames > WINDOW_FRAMES
    peak = _peak(clip, count, bands) if is_long else 0
    starts = range(0, frames - SEAM_FRAMES, WINDOW_FRAMES - 2 * SEAM_FRAMES) if is_long else [0]
    for start in starts:
        samples = _window_at(clip, start * SPECTRA_IN_FRAME, count)
        piece = np.stack([samples, np.full_like(samples, peak)], axis=1)
        last = frames - start if start == starts[-1] else WINDOW_FRAMES - SEAM_FRAMES
        yield piece, slice(SEAM_FRAMES if start else 0, last)


def _window_at(clip: LongClip, first: int, count: int) -> np.ndarray:
    """The samples that a window's spectra cover, from the `first` on. The ends are mirrored."""
    start = first * STEP - _HALF
    stop = min(first + _WINDOW_SPECTRA, count) * STEP + _OVERHANG - _HALF
    beyond = max(-start, 0), max(stop - len(clip), 0)
    inside = clip[max(start, 0) : max(stop, _SHORTEST)][:, 0]
    return np.pad(inside, beyond, mode="reflect")[: stop - start]


def _peak(clip: LongClip, count: int, bands: int) -> float:
    parts = (_window_at(clip, first, count) for first in range(0, count, _WINDOW_SPECTRA))
    blocks = (block for part in parts for block in spectra.magnitudes_within(part, WIDTH, STEP))
    filters = _filters(bands)
    return float(max((np.square(block) @ filters).max() for block in blocks))


def as_pieces(x: Signal) -> Signal:
    """Whole clips [B, N, 1] -> one piece each, as `windows` makes of a short clip."""
    if x.length > WINDOW_FRAMES * S3Config.hop:
        raise CodeclabError(
            f"wave: has {x.length:,} samples a row, but S3Tokenizer sees at most 30 s at once; cut "
            "the batch, or use encode, which takes a long clip in windows"
        )
    last = jnp.maximum(x.live.sum(axis=1, keepdims=True), _SHORTEST) - 1
    place = jnp.arange(x.length + _OVERHANG)
    mirrored = last - jnp.abs(last - jnp.abs(place - _HALF))
    samples = jnp.take_along_axis(x.masked()[..., 0], jnp.maximum(mirrored, 0), axis=1)
    live = place < (last + 1) // STEP * STEP + _OVERHANG
    return Signal(jnp.stack([samples, jnp.zeros_like(samples)], axis=-1), live)


def log_mel(pieces: Signal, frames: int, bands: int) -> Signal:
    """Pieces [B, n, 2] -> the spectra of that many frames, [B, 4 * frames, bands]."""
    count = frames * SPECTRA_IN_FRAME
    after = (0, 0), (0, (count + 2) * STEP - pieces.length)
    steps = jnp.pad(pieces.masked()[..., 0], after).reshape(len(pieces.live), -1, STEP)
    cut = jnp.concatenate([steps[:, i : i + count] for i in range(3)], axis=-1)[..., :WIDTH]
    live = jnp.pad(pieces.live, after)[:, WIDTH - 1 :: STEP][:, :count]

    real, imag = rfft(cut * np.hanning(WIDTH + 1)[:-1].astype(np.float32))
    power = jnp.square(real) + jnp.square(imag)
    mel = Signal(einsum("btf,fm->btm", power, jnp.asarray(_filters(bands)), "float32"), live)
    peak = jnp.maximum(mel.masked().max(axis=(1, 2)), pieces.values[:, 0, 1])
    floor = jnp.maximum(_FLOOR * peak, _LEAST_POWER)[:, None, None]
    return mel.map(lambda values: (jnp.log10(jnp.maximum(values, floor)) + 4) / 4)
