"""Whisper as a judge of intelligibility. It runs in the peer's environment, which has torch."""

import sys
from typing import Any

import numpy as np
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from worker import serve


class Judge:
    def __init__(self, name: str) -> None:
        self.processor: Any = WhisperProcessor.from_pretrained(name)
        self.model: Any = WhisperForConditionalGeneration.from_pretrained(name)

    def normalise(self, texts: list[str]) -> list[str]:
        return list(map(self.processor.tokenizer.normalize, texts))

    def transcribe(self, clips: str) -> list[str]:
        """Clips at 16 kHz, of 30 s at most."""
        waves = list(np.load(clips).values())
        heard = self.processor(waves, sampling_rate=16000, return_tensors="pt")
        tokens = self.model.generate(heard.input_features, language="en", max_new_tokens=100)
        return self.normalise(self.processor.batch_decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    serve(lambda: Judge(sys.argv[1]))
