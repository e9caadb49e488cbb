"""Word and character error rates: a recogniser's text against each clip's transcript."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from codeclab.checks import brief
from codeclab.errors import CodeclabError
from codeclab.evaluation import optional
from codeclab.evaluation.cache import digest
from codeclab.evaluation.metrics import judges
from codeclab.evaluation.metrics.base import Metric, UnscorableError, titled
from codeclab.evaluation.metrics.waves import playable, resample
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.recognition.recogniser import Recogniser
    from codeclab.runtime.mesh import MeshLike

Asr: TypeAlias = "PathLike | Recogniser | Callable[[np.ndarray, int], str] | None"
_RATE = 16000
_SPOKEN = "#%&*/@"  # Unicode calls these punctuation, but they stand for words
_TAG = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}|<[^<>\s]*>")  # [noise], {breath}, <COMMA>
# Thai, Lao, Myanmar, Khmer, kana and Han, which put no spaces between words.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"


def normalise_text(text: str) -> str:
    """Lower case, with single spaces in place of punctuation. An apostrophe in a word stays."""
    text = unicodedata.normalize("NFKC", text).lower()
    text = re.sub("[\u2018\u2019\u02bc]", "'", text)

    def spelled(character: str) -> str:
        category = unicodedata.category(character)
        if category == "Cf":  # invisible, as a soft hyphen is
            return ""
        return " " if category[0] == "P" and character not in f"'{_SPOKEN}" else character

    words = (word.strip("'") for word in "".join(map(spelled, text)).split())
    return " ".join(filter(None, words))


def edits(wanted: str, got: str, characters: bool = False) -> tuple[int, int]:
    """The edit distance in words or characters, and the length of `wanted` in those."""
    jiwer = optional.require("jiwer")
    found = (jiwer.process_characters if characters else jiwer.process_words)(wanted, got)
    changed = found.substitutions + found.deletions
    return changed + found.insertions, changed + found.hits


class Transcriber:
    """The Flax recogniser, Whisper, or a user's function, behind one interface."""

    def __init__(self, asr: Asr, language: str | None, mesh: "MeshLike") -> None:
        self.normalise: Callable[[str], str] = normalise_text
        self.alphabet: set[str] | None = None  # None if it can write any character
        self.digest: str | None = None
        # The last batch's digest and texts, so that WER and CER transcribe it only once.
        self._latest: tuple[str, list[str]] = "", []
        if isinstance(asr, str | os.PathLike) and judges.model_type(asr) == "whisper":
            whisper = judges.Whisper(asr, language, mesh)
            self.model: Recogniser | Callable[..., str] = whisper
            self.name, self.digest, self.normalise = whisper.name, whisper.digest, whisper.normalise
        elif language is not None:
            raise CodeclabError("language: is used only by Whisper; name a Whisper with --asr")
        elif callable(asr):
            self.model, self.name = asr, getattr(asr, "__name__", type(asr).__name__)
        else:
            self.model = recogniser = load_recogniser(asr, mesh)
            self.name, self.digest = recogniser.name, recogniser.digest
            self.alphabet = set(recogniser.alphabet.lower())

    def transcribe(self, waves: list[np.ndarray], rate: int) -> list[str]:
        if self._latest[0] != (key := digest(waves, rate)):
            if callable(self.model):
                texts = [self.model(resample(wave, rate, _RATE), _RATE) for wave in waves]
            else:
                texts = self.model.transcribe(map(playable, waves), rate)
            for text in texts:
                if not isinstance(text, str):
                    raise CodeclabError(f"asr: gave {brief(text)}; return the text as a string")
            self._latest = key, texts
        return self._latest[1]


def load_recogniser(asr: object, mesh: "MeshLike") -> "Recogniser":
    from codeclab.recognition.recogniser import DEFAULT, Recogniser  # which imports JAX

    if asr is None or isinstance(asr, str | os.PathLike):
        return Recogniser(DEFAULT if asr is None else asr, mesh=mesh)
    if not isinstance(asr, Recogniser):
        raise CodeclabError(f"asr: is {brief(asr)}; give a model's name or folder, or a function")
    return asr


def word_error_rate(
    asr: "Asr | Transcriber" = None,
    *,
    language: str | None = None,
    characters: bool = False,
    normalise: Callable[[str], str] | None = None,
    name: str | None = None,
    mesh: "MeshLike" = None,
) -> Metric:
    """The metric "wer": total word errors over total words in the transcripts.

    Args:
        asr: The hub id or folder of a wav2vec 2.0, HuBERT or Whisper model, by default
            `facebook/wav2vec2-base-960h`; a `Recogniser`; or a function `asr(wave, rate)` that
            gives the text of one clip, which it gets at 16 kHz. Whisper takes the `torch` extra.
        language: Of the speech, such as "en". A multilingual Whisper needs it.
        characters: Count characters, as the metric "cer" does. Spaces count, except in scripts
            that put none between words.
        normalise: Is applied to both texts, after tags such as `[noise]`, `{breath}` and `<unk>`
            are dropped. By default it drops case and punctuation. Whisper has its own for English.
        name: The metric's key in the report, for a table that has two recognisers.
        mesh: The devices of a model that is given by name. Whisper takes the first of them.

    Raises:
        CodeclabError: If `jiwer` is missing, or the recogniser cannot be loaded.
    """
    optional.require("jiwer")
    judge = asr if isinstance(asr, Transcriber) else Transcriber(asr, language, mesh)

    def spelled(text: str) -> str:
        text = " ".join((normalise or judge.normalise)(_TAG.sub(" ", text)).split())
        return re.sub(f"(?<={_UNSPACED}) | (?={_UNSPACED})", "", text) if characters else text

    def fault(wanted: str) -> UnscorableError | None:
        if not wanted:
            return UnscorableError("the clip has no transcript")
        if judge.alphabet and not set(wanted.lower()) <= judge.alphabet:
            return UnscorableError("the transcript is outside the recogniser's alphabet")
        return None

    def unspaced_fault(wanted: str) -> UnscorableError | None:
        if not characters and re.search(f"{_UNSPACED}{{5}}", wanted):
            return UnscorableError("the transcript has no spaces between words (use cer)")
        return None

    def score(waves: list[np.ndarray], rate: int, texts: list[str]) -> Sequence[object]:
        wanted = list(map(spelled, texts))
        faults = [fault(text) or unspaced_fault(text) for text in wanted]
        if all(faults):
            return faults
        # WER and CER ask for the same clips, so that one transcription serves both.
        usable = [index for index, text in enumerate(wanted) if not fault(text)]
        recognised = dict(
            zip(usable, judge.transcribe([waves[i] for i in usable], rate), strict=True)
        )
        return [
            faults[index] or edits(text, spelled(recognised[index]), characters)
            for index, text in enumerate(wanted)
        ]

    usual = "cer" if characters else "wer"
    return Metric(
        name or usual,
        score,
        higher_is_better=False,
        worst=1,  # every word is missed
        needs_reference=False,
        needs_text=True,
        pooled=True,
        batched=True,
        title=titled(usual.upper() if name in (None, usual) else str(name), judge.name),
        band=(0, _RATE / 2),
        package="jiwer",
        model=judge.name + (f", sha256 {judge.digest[:12]}" if judge.digest else ""),
        digest=None if normalise else judge.digest and digest(judge.digest, characters),
    )
