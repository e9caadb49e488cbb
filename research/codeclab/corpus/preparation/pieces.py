"""One source row's audio as the pieces that become rows of a corpus.

The steps are, in order: cut, trim, transform, and even the loudness. Audio is a function that
gives its blocks, as often as it is called, so a long recording is never held whole.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from codeclab.checks import brief
from codeclab.corpus.format.names import GAIN, LEVELS, OFFSET
from codeclab.corpus.preparation import levels
from codeclab.corpus.preparation.cutting import ReadBlocks, cut_and_trim, held
from codeclab.corpus.preparation.options import Fields, Preparation, Transform, TransformError
from codeclab.corpus.preparation.words import Transcript
from codeclab.errors import CodeclabError


class Piece(NamedTuple):
    channels: list[Iterable[np.ndarray]]  # the mono blocks of each
    columns: Fields  # what it adds to the row's fields, or changes; whole once the blocks are read
    seconds: float = 0.0  # about how long it is, once reading has begun


def prepare(
    audio: ReadBlocks, rate: int, fields: Fields, transcript: Transcript | None, how: Preparation
) -> Iterator[Piece]:
    """`transcript` is needed if the preparation shortens the audio."""
    parts: Iterable[tuple[ReadBlocks, Fields]] = [(audio, {})]
    if transcript:
        cuts = cut_and_trim(audio, rate, transcript, how.max_seconds, trim=how.trim)
        parts = ((cut.audio, cut.fields | {OFFSET: cut.first / rate}) for cut in cuts)
    for part, columns in parts:
        if how.transform:
            given = np.concatenate(list(part()))
            if (result := _transformed(how.transform, given, fields | columns)) is None:
                continue
            part = held(result[0])
            columns |= {n: v for n, v in result[1].items() if v is not fields.get(n)}
            columns |= dict.fromkeys(fields.keys() - result[1].keys())
        gain = 1.0
        if how.loudness is not None:
            columns[GAIN] = decibels = levels.gain_to(how.loudness, part(), rate)
            gain = 10 ** (decibels / 20)
        sides = [0, 1] if how.channels == "separate" else [None]
        channels = [_finished(part, side, gain, columns) for side in sides]
        yield Piece(list(channels), columns)


def _transformed(
    transform: Transform, given: np.ndarray, row: Fields
) -> tuple[np.ndarray, Mapping[str, object]] | None:
    if (result := transform(given, row)) is None:
        return None
    audio, row = result if isinstance(result, tuple) and len(result) == 2 else (result, row)
    samples = np.asarray(audio) if hasattr(audio, "__array__") else np.zeros((), object)
    fits = samples.ndim == given.ndim and samples.shape[1:] == given.shape[1:]
    if not (fits and samples.dtype.kind == "f" and isinstance(row, Mapping)):
        shape = "[samples]" if given.ndim == 1 else "[samples, 2]"
        raise TransformError(
            f"transform: gave {brief(result)}; return floats {shape}, or those and the row, or "
            "None to drop the row"
        )
    if not len(samples) or not np.isfinite(samples).all():
        raise CodeclabError("the transform gave empty or non-finite audio; return None to drop it")
    return samples.astype(np.float32, copy=False), row


def _finished(
    audio: ReadBlocks, side: int | None, gain: float, columns: Fields
) -> Iterator[np.ndarray]:
    """One channel. The levels are those before the gain, which would hide a quiet recording."""
    meter = levels.Levels()
    for block in audio() if side else meter.through(audio()):
        mono = block if side is None else np.ascontiguousarray(block[:, side])
        yield mono if gain == 1 else mono * np.float32(gain)
    if not side:
        columns.update(zip(LEVELS, meter.values, strict=True))
