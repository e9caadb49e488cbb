"""One source row's audio as the pieces that become rows of a corpus.

The steps are, in order: cut and trim, resample, transform, and even the loudness. Cuts are made at
the file's own rate, and each piece is then resampled alone. So a piece is exactly what reading that
segment of the file gives, and it is the same span under any tokenizer.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from codeclab.ahead import HEAD_SECONDS
from codeclab.checks import brief
from codeclab.corpus.format.own_columns import GAIN, LEVELS, OFFSET, OWN_COLUMNS, SAMPLES
from codeclab.corpus.format.records import RowAudio, Span
from codeclab.corpus.preparation import levels
from codeclab.corpus.preparation.cutting import Cut, ReadBlocks, cut_and_trim, held
from codeclab.corpus.preparation.options import Fields, Preparation, Transform, TransformError
from codeclab.corpus.preparation.samples import AudioHash, resampled, with_gain
from codeclab.corpus.preparation.segments import as_segment
from codeclab.corpus.preparation.words import Transcript
from codeclab.errors import CodeclabError
from codeclab.formats.arrays import plain
from codeclab.formats.audio.reading import UNSCALED_PEAK
from codeclab.sources.options import SourceOptions


class Recorded(NamedTuple):
    """A source row, as the preparation takes it."""

    blocks: ReadBlocks  # without any gain
    rate: int  # of those: the file's own if the preparation shortens, and else the model's
    fields: Fields
    options: SourceOptions  # which say what the fields mean
    audio: RowAudio | None  # None if nothing is prepared, so that the row needs no such record
    transcript: Transcript | None  # needed if the preparation shortens


class Meter:
    """The levels, length and hash of a piece. They are complete once its blocks have been read."""

    __slots__ = ("hash", "levels", "samples")

    def __init__(self) -> None:
        self.levels, self.samples, self.hash = (0.0, 0.0, 0.0), 0, 0

    def through(
        self, blocks: Iterable[np.ndarray], gain_db: float, *, hashes: bool
    ) -> Iterator[np.ndarray]:
        """The blocks with the gain. The levels are those before it, which hides a quiet clip."""
        measured, hashed, samples = levels.Levels(), AudioHash(), 0
        gained = with_gain(measured.through(blocks), gain_db)
        for block in hashed.through(gained) if hashes else gained:
            samples += len(block)
            yield block
        self.levels, self.samples, self.hash = measured.values, samples, hashed.value


class Piece(NamedTuple):
    """What becomes one row of a corpus."""

    channels: list[Iterable[np.ndarray]]  # the mono blocks of each, at the model's rate
    fields: Fields | None  # None if they are the source row's
    audio: RowAudio | None  # as in `Recorded`; it lacks the hash, which the meter finds
    meter: Meter
    lost_text: bool = False
    ends_in_speech: bool = False
    seconds: float = 0.0  # about how long it is, once reading has begun

    def row_audio(self) -> RowAudio | None:
        """Call it once the piece has been read, as for `own_columns`."""
        return self.audio and replace(self.audio, hash=self.meter.hash)

    def own_columns(self) -> Fields:
        """Those of our columns that describe the audio. A corpus stores the ones in its plan."""
        measures = dict(zip(LEVELS, self.meter.levels, strict=True))
        return measures | _place_and_gain(self.audio) | {SAMPLES: self.meter.samples}


class Rules(NamedTuple):
    """How a run makes pieces."""

    preparation: Preparation
    rate: int  # the model's
    adds_times: bool = True  # corpora from before version 4 have no `offset` of ours
    measure_first: bool = False  # read each piece once for its meter, before it is handed on


def prepare(row: Recorded, rules: Rules) -> Iterator[Piece]:
    """The row's pieces in order, without those that trimming or the transform drops."""
    how = rules.preparation
    if row.transcript is None:
        parts: Iterable[_Part] = [_Part(row.blocks, None, row.audio)]
    else:
        cuts = cut_and_trim(row.blocks, row.rate, row.transcript, how.max_seconds, trim=how.trim)
        parts = (_part_of(row, cut, rules) for cut in cuts)
    for part in parts:
        if how.transform is None:
            yield _finished(part, rules)
        elif changed := _transformed(how.transform, part, row):
            yield _finished(changed, rules)


class _Part(NamedTuple):
    """A piece on its way through the steps."""

    blocks: ReadBlocks  # at the model's rate
    fields: Fields | None
    audio: RowAudio | None
    lost_text: bool = False
    ends_in_speech: bool = False


def _part_of(row: Recorded, cut: Cut, rules: Rules) -> _Part:
    assert row.audio is not None
    earlier = row.audio.span  # if the source row is itself a piece of another corpus
    first = cut.first + (round(earlier.start / earlier.rate * row.rate) if earlier else 0)
    # The id and times of a piece from before version 4 are still those of its whole source row.
    is_older = bool(earlier and earlier.cut_after_resampling)
    fields = as_segment(
        row.fields | cut.fields,
        row.options,
        Span(first if is_older else cut.first, cut.samples, row.rate),
        is_divided=cut.is_divided or is_older,
        row_start=0 if is_older else first - cut.first,
        adds_times=rules.adds_times,
        adds_recording_id=rules.adds_times and rules.preparation.max_seconds is not None,
    )

    def blocks() -> Iterable[np.ndarray]:
        return resampled(cut.audio(), row.rate, rules.rate)

    # Later steps read it again, and resampling costs as much as decoding.
    is_short = cut.samples <= HEAD_SECONDS * row.rate
    return _Part(
        held(np.concatenate(list(blocks()))) if is_short else blocks,
        fields,
        replace(row.audio, span=Span(first, cut.samples, row.rate)),
        lost_text=cut.lost_text,
        ends_in_speech=cut.ends_in_speech,
    )


def _place_and_gain(audio: RowAudio | None) -> Fields:
    if audio is None:
        return {}
    return {OFFSET: audio.span and audio.span.start / audio.span.rate, GAIN: audio.gain_db}


def _transformed(transform: Transform, part: _Part, row: Recorded) -> _Part | None:
    """The transform gets copies of its own, so that what it changes in place is noticed."""
    assert part.audio is not None
    samples = np.concatenate(list(part.blocks()))
    [given] = with_gain([samples], part.audio.gain_db)
    fields = copy.deepcopy(row.fields if part.fields is None else part.fields)
    fields = {name: value for name, value in fields.items() if name not in OWN_COLUMNS}
    told = {OFFSET: _place_and_gain(part.audio)[OFFSET]} if part.audio.span else {}
    handed = fields | told
    if (result := transform(given.copy(), handed)) is None:
        return None
    returned, handed = (
        result if isinstance(result, tuple) and len(result) == 2 else (result, handed)
    )
    new = np.asarray(returned) if hasattr(returned, "__array__") else np.zeros((), object)
    fits = new.ndim == given.ndim and new.shape[1:] == given.shape[1:]
    if not (fits and new.dtype.kind == "f" and isinstance(handed, Mapping)):
        shape = "[samples]" if given.ndim == 1 else "[samples, 2]"
        raise TransformError(
            f"transform: gave {brief(result)}; return floats {shape}, or those and the row, or "
            "None to drop the row"
        )
    new = _checked_samples(new, row.options)
    theirs = {name: row.fields[name] for name in OWN_COLUMNS if name in row.fields}
    part = part._replace(fields=theirs | _checked_fields(handed, told))
    if np.array_equal(new, given):
        return part._replace(blocks=held(samples))
    assert part.audio is not None
    # An earlier corpus's gain is a part of these new samples now.
    return part._replace(
        blocks=held(new), audio=replace(part.audio, is_transformed=True, gain_db=0.0)
    )


def _checked_samples(samples: np.ndarray, options: SourceOptions) -> np.ndarray:
    """A copy, since the transform may fill the same buffer for its next row."""
    with np.errstate(over="ignore"):
        samples = samples.astype(np.float32)
    if not len(samples) or not np.isfinite(samples).all():
        raise CodeclabError("the transform gave empty or non-finite audio; return None to drop it")
    if (peak := np.abs(samples).max()) > UNSCALED_PEAK and "over-range" not in options.allowed:
        raise CodeclabError(
            f"the transform gave audio with a peak of {peak:.5g}, where full scale is 1; scale it, "
            "as by 1 / 32768 for 16 bits, or pass --allow over-range"
        )
    return samples


def _checked_fields(given: Mapping[str, object], told: Fields) -> Fields:
    fields: Fields = {}
    for name, value in given.items():
        if name in told and value is told[name]:
            continue
        if not isinstance(name, str) or name in OWN_COLUMNS:
            raise TransformError(
                f"transform: cannot set the column {brief(name)}; give it a name of its own, "
                "other than those of the codes and their measures"
            )
        try:
            fields[name] = plain(value)
        except CodeclabError as error:
            raise TransformError(f"transform: its {name} {error}") from None
    return fields


def _finished(part: _Part, rules: Rules) -> Piece:
    how, audio, meter = rules.preparation, part.audio, Meter()
    gain_db = audio.gain_db if audio else 0.0
    if audio and how.loudness is not None:  # which takes the place of an earlier corpus's gain
        gain_db = levels.gain_to(how.loudness, part.blocks(), rules.rate)
        audio = replace(audio, gain_db=gain_db)

    def metered() -> Iterator[np.ndarray]:
        return meter.through(part.blocks(), gain_db, hashes=bool(audio) or rules.measure_first)

    if rules.measure_first:
        for _ in metered():
            pass
    channels: list[Iterable[np.ndarray]] = [metered()]
    if how.channels == "separate":
        channels = [_side(metered(), 0), _side(with_gain(_later(part.blocks), gain_db), 1)]
    return Piece(channels, part.fields, audio, meter, part.lost_text, part.ends_in_speech)


def _later(blocks: ReadBlocks) -> Iterator[np.ndarray]:
    yield from blocks()


def _side(blocks: Iterable[np.ndarray], side: int) -> Iterator[np.ndarray]:
    return (np.ascontiguousarray(block[:, side]) for block in blocks)
