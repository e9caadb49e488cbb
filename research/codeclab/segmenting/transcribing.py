"""The text of a recording that has none, from Whisper, a CTC model or a user's function."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codeclab.checks import brief
from codeclab.evaluation import optional
from codeclab.evaluation.metrics import judges
from codeclab.recognition.recogniser import DEFAULT, Recogniser
from codeclab.runtime.mesh import MeshLike
from codeclab.segmenting.causes import SetupError
from codeclab.segmenting.sound import RATE, Sound
from codeclab.segmenting.speech import Span
from codeclab.storage.files import PathLike

LONGEST_SECONDS = 28.0  # of a stretch; Whisper takes 30
_BATCH = 8  # stretches, which are always those of one recording

Transcribe = Callable[[list[np.ndarray]], Sequence[str]]  # of waves at `RATE`


class Transcriber(NamedTuple):
    transcribe: Transcribe
    digest: str | None  # of the model; None for a user's function


class Stretch(NamedTuple):
    span: Span
    text: str


class _BatchedWhisper(judges.Whisper):
    def transcribe(self, waves: list[np.ndarray]) -> list[str]:
        with self._running():
            inputs = self._inputs(waves, RATE, return_attention_mask=True)  # type: ignore[arg-type]
            tokens = self._model.generate(**inputs, **self._prompt, return_timestamps=False)
        return self._processor.batch_decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


def load_transcriber(
    asr: PathLike | Callable[[np.ndarray, int], str], language: str | None, mesh: MeshLike
) -> Transcriber:
    if not isinstance(asr, str | os.PathLike):
        return Transcriber(lambda waves: [_checked(asr(wave, RATE)) for wave in waves], None)
    if judges.model_type(asr) == "whisper":
        optional.require("torch", f"give a CTC model such as {DEFAULT}")
        whisper = _BatchedWhisper(asr, language, mesh)
        return Transcriber(whisper.transcribe, whisper.digest)
    recogniser = Recogniser(asr, mesh=mesh)
    return Transcriber(lambda waves: recogniser.transcribe(waves, RATE), recogniser.digest)


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise SetupError(f"asr: gave {brief(text)}; return the text as a string")
    return text


def transcribe(
    model: Transcribe, sound: Sound, spans: Sequence[Span], on_progress: Callable[[float], object]
) -> list[Stretch]:
    """`on_progress` hears of the seconds that each batch had."""
    found: list[Stretch] = []
    for at in range(0, len(spans), _BATCH):
        batch = spans[at : at + _BATCH]
        texts = model([sound.between(*span) for span in batch])
        found += map(Stretch, batch, (" ".join(text.split()) for text in texts))
        on_progress(sum(end - start for start, end in batch))
    return found
