"""WhisperX's aligner, as a contestant of segment.py. It runs in the peer's environment."""

import sys
from typing import Any

import soundfile
from nltk.tokenize import PunktSentenceTokenizer
from whisperx import alignment

from worker import serve


class Peer:
    def __init__(self, model: str) -> None:
        # It would download NLTK's abbreviations, of which these texts have none.
        alignment.nltk_load = lambda name: PunktSentenceTokenizer()
        self._model, self._facts = alignment.load_align_model("en", "cpu", model)

    def align(self, audio: str, segments: list[dict[str, Any]]) -> list[dict[str, Any]]:
        wave = soundfile.read(audio, dtype="float32")[0]
        found = alignment.align(segments, self._model, self._facts, wave, "cpu")["segments"]
        return [
            {"offset": s["start"], "duration": s["end"] - s["start"], "text": s["text"]}
            for s in found
        ]


if __name__ == "__main__":
    serve(lambda: Peer(sys.argv[1]))
