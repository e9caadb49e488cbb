"""Checks that tell, before any scoring, that the clips will be too little for a metric.

Each returns the cause and the cure, or None. Each reads only as many clips as it needs.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from codeclab.evaluation.metrics import abx, information
from codeclab.formats.provenance import Provenance

_FEWEST_ABX_SECONDS = 30  # a rough bound: the number of triples depends on what is said


class ClipOutline(NamedTuple):
    """What is known of a clip without decoding its audio."""

    seconds: float
    text: str | None
    speaker: str | None


Tokenizers = Mapping[str, Provenance]  # by the system's name
Precheck = Callable[[Iterable[ClipOutline], Tokenizers], str | None]


def clips_of_at_least(seconds: float) -> Precheck:
    def check(clips: Iterable[ClipOutline], _: Tokenizers) -> str | None:
        if any(clip.seconds >= seconds for clip in clips):
            return None
        return f"will have no score, since no clip has {seconds:g} s; give longer clips"

    return check


def transcripts(clips: Iterable[ClipOutline], _: Tokenizers) -> str | None:
    if any(clip.text for clip in clips):
        return None
    return "will have no score, since no clip has a transcript; name theirs with --text-column"


def frames_for_codes(clips: Iterable[ClipOutline], tokenizers: Tokenizers) -> str | None:
    """Entropy and PNMI need several frames for each entry of a codebook that occurs."""
    needed = {
        name: information.FRAMES_PER_CODE * facts.codebook_size / facts.frame_rate
        for name, facts in tokenizers.items()
    }
    name = max(needed, key=needed.__getitem__)
    seconds = _total_seconds(clips, up_to=needed[name])
    if seconds >= needed[name]:
        return None
    entries = int(seconds * tokenizers[name].frame_rate / information.FRAMES_PER_CODE)
    return (
        f"will have no score if {name} uses more than {entries:,} of a codebook's "
        f"{tokenizers[name].codebook_size:,} entries, since the clips have only {seconds:,.1f} s; "
        "give more speech"
    )


def speech_for_abx(clips: Iterable[ClipOutline], _: Tokenizers) -> str | None:
    with_speaker = (clip for clip in clips if clip.speaker is not None)
    seconds = _total_seconds(with_speaker, up_to=_FEWEST_ABX_SECONDS)
    if not seconds:
        return "will have no score, since no clip has a speaker; name theirs with --speaker-column"
    if seconds >= _FEWEST_ABX_SECONDS:
        return None
    return (
        f"may have no score, since {seconds:,.1f} s of speech seldom hold {abx.FEWEST_TRIPLES} "
        "triples; give several minutes"
    )


def _total_seconds(clips: Iterable[ClipOutline], up_to: float) -> float:
    total = 0.0
    for clip in clips:
        total += clip.seconds
        if total >= up_to:
            break
    return total
