"""The columns that a corpus adds to its source's.

To add one, list it in `TABLE` and give it a value in `preparation/pieces.py`. A corpus's plan
records which of them it has, so stored corpora go on without the new one until they are updated.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

CODES = "audio_codes"
RIGHT_CODES = "audio_codes_right"
FRAMES, SAMPLES, ROW = "num_frames", "num_samples", "source_row"
LEVELS = PEAK, LEVEL, CLIPPED = "audio_peak", "audio_level_db", "audio_clipped"
OFFSET = "piece_offset"
GAIN = "gain_db"
LATENT_PATH = "latent_path"

Condition = Literal["always", "two channels", "pieces", "gain", "latents"]


class OwnColumn(NamedTuple):
    type: str  # "codes", or Arrow's name for it; reader processes do not import pyarrow
    meaning: str  # for a data set's card
    when: Condition = "always"


TABLE = {
    CODES: OwnColumn("codes", "the codes, [frames, codebooks]"),
    RIGHT_CODES: OwnColumn(
        "codes", "the codes of the right channel; the other column has the left", "two channels"
    ),
    FRAMES: OwnColumn("int64", "frames of codes"),
    SAMPLES: OwnColumn("int64", "the audio's length at the model's rate"),
    ROW: OwnColumn("int64", "the row's number in its source"),
    PEAK: OwnColumn("float64", "the largest sample, where 1 is full scale, before any gain"),
    LEVEL: OwnColumn("float64", "the RMS level in dB below full scale, before any gain"),
    CLIPPED: OwnColumn("float64", "the share of samples at full scale"),
    OFFSET: OwnColumn("float64", "seconds from the start of the source row's audio", "pieces"),
    GAIN: OwnColumn("float64", "the gain that evened the loudness", "gain"),
    LATENT_PATH: OwnColumn("string", "the file of latents, within the corpus", "latents"),
}
OWN_COLUMNS = tuple(TABLE)
CODE_COLUMNS = (CODES, RIGHT_CODES)


def free_names(names: Sequence[str]) -> dict[str, str]:
    """New names for those of a source's columns that are called as ours are."""
    renamed = {}
    for name in (name for name in names if name in OWN_COLUMNS):
        renamed[name] = f"{name}_in_source"
        while renamed[name] in names:
            renamed[name] += "_"
    return renamed
