"""wav2vec 2.0 on the runtime, for transcripts and hidden states."""

from __future__ import annotations  # or `help` spells out ArrayLike

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable

import jax
import numpy as np
from numpy.typing import ArrayLike

from codeclab.checks import whole_number
from codeclab.errors import CodeclabError
from codeclab.formats import audio as audio_io
from codeclab.layers.signal import Signal
from codeclab.layers.task import WHOLE_SIZES, LongClip, Outputs, Task
from codeclab.models.wav2vec2 import files
from codeclab.models.wav2vec2.config import Wav2Vec2Config
from codeclab.models.wav2vec2.network import Wav2Vec2
from codeclab.models.wav2vec2.vocabulary import Vocabulary
from codeclab.recognition import emissions
from codeclab.runtime import engine
from codeclab.runtime.compile_cache import enable_compile_cache
from codeclab.runtime.mesh import MeshLike, make_mesh, place
from codeclab.storage.files import PathLike

DEFAULT = "facebook/wav2vec2-base-960h"
_WINDOW_SIZES = 256, 768  # few to compile, since only a recording's last window is short
_MANY_CLIPS = 1 << 20  # as many as make the runtime fill its batches

Clips = Iterable[PathLike | ArrayLike]


@dataclasses.dataclass(frozen=True)
class _Pass:
    """Gives the hidden states after `layer` blocks, or with none, the logits."""

    layer: int | None

    def __call__(
        self, model: Wav2Vec2, _: None, x: Signal, axis: str | None
    ) -> tuple[None, Outputs]:
        found = model(x.values[..., 0], x.live.sum(1))
        wanted = found.logits if self.layer is None else found.hidden_states[self.layer]
        assert wanted is not None
        return None, {"wanted": wanted}


def _one_window(cfg: Wav2Vec2Config, clip: LongClip) -> list[tuple[np.ndarray, slice]]:
    return [(clip[:], slice(0, cfg.frames(len(clip))))]


@functools.cache  # since compiled programs are kept by task
def _task(cfg: Wav2Vec2Config, layer: int | None, sizes: tuple[int, ...] = WHOLE_SIZES) -> Task:
    windows = functools.partial(_one_window, cfg)
    return Task(_Pass(layer), sizes, cfg.hop, whole=True, windows=windows)


class Recogniser:
    """A wav2vec 2.0 or HuBERT model, for transcripts and for hidden states.

    Its methods take a list of clips: paths, or arrays with their `sample_rate`. A clip's result
    does not depend on the others. One of under 400 samples at 16 kHz has no frames.

    Args:
        model: a hub id or a folder, as transformers saves it with safetensors.
        mesh: the devices, as for `codeclab.load`.

    Attributes:
        model: the Flax module. `model(waves [B, T], lengths [B])` gives `hidden_states`, `logits`
            and `frames`, and can be called under `jax.jit`.

    Raises:
        CodeclabError: if the files are missing or are of another kind of model.
    """

    def __init__(self, model: PathLike = DEFAULT, *, mesh: MeshLike = None) -> None:
        enable_compile_cache()
        self.name = os.fspath(model)
        self.mesh = make_mesh(mesh)
        loaded = files.load(model, functools.partial(place, self.mesh))
        self.model = loaded.model
        self.digest = loaded.digest
        self._vocabulary = loaded.vocabulary

    def __repr__(self) -> str:
        cfg = self.model.cfg
        return f"Recogniser({self.name}, {cfg.num_hidden_layers} layers of {cfg.hidden_size})"

    @property
    def alphabet(self) -> str:
        """The characters that its transcripts can have."""
        return self._letters().alphabet

    def transcribe(self, audios: Clips, sample_rate: int | None = None) -> list[str]:
        """Each clip's text, by greedy CTC decoding with no language model."""
        return list(map(self._letters().decode, self.logits(audios, sample_rate)))

    def timed_letters(
        self, audios: Clips, sample_rate: int | None = None
    ) -> list[list[tuple[float, float, str]]]:
        """Each clip's letters as `(start, end, letter)`, in seconds. Each lasts until the next.

        A space is a gap. The last letter of a clip ends with its own frames.
        """
        spellings = np.array(self._letters().spellings)
        frame_seconds = self.model.cfg.hop / self.model.cfg.sampling_rate
        found = []
        for logits in self.logits(audios, sample_rate):
            best = logits.argmax(axis=-1)
            written = np.flatnonzero(spellings[best] != "")
            starts = written[np.diff(best, prepend=-1)[written] != 0]
            times = (np.append(starts, written[-1:] + 1) * frame_seconds).tolist()
            spans = zip(times, times[1:], spellings[best[starts]].tolist(), strict=False)
            found.append([span for span in spans if span[2] != " "])
        return found

    def logits(self, audios: Clips, sample_rate: int | None = None) -> list[np.ndarray]:
        """Each clip's output of the CTC head, float32 [frames, vocabulary]."""
        if not self.model.cfg.ctc_head:
            raise self._cannot_transcribe()
        return self._run(audios, sample_rate, None)

    def hidden_states(
        self, audios: Clips, sample_rate: int | None = None, *, layer: int = -1
    ) -> list[np.ndarray]:
        """Each clip's float32 [frames, width] after `layer` blocks.

        The last is transformers' `last_hidden_state`, and the others are its `hidden_states`.
        """
        layers = self.model.cfg.num_hidden_layers
        layer = whole_number("layer", layer, least=-layers - 1, most=layers)
        return self._run(audios, sample_rate, layer % (layers + 1))

    def _letters(self) -> Vocabulary:
        if self._vocabulary is None:
            raise self._cannot_transcribe()
        return self._vocabulary

    def _cannot_transcribe(self) -> CodeclabError:
        lacking = "vocab.json" if self.model.cfg.ctc_head else "CTC head"
        return CodeclabError(
            f"{self.name}: has no {lacking}; give a model that was fine-tuned to transcribe, such "
            f"as {DEFAULT}"
        )

    def _run(self, audios: Clips, rate: int | None, layer: int | None) -> list[np.ndarray]:
        if isinstance(audios, str | os.PathLike | np.ndarray | jax.Array):
            raise CodeclabError("audios: expected a list of clips; put a single clip in a list")
        cfg = self.model.cfg
        clips = [
            (
                block[:, None]
                for block in audio_io.read(audio, rate, cfg.sampling_rate, f"audios[{i}]")
            )
            for i, audio in enumerate(audios)
        ]
        task = _task(cfg, layer)
        pieces = engine.run_clips(self.model, task, self.mesh, clips, len(clips), ["wanted"])
        found = {index: outputs["wanted"] for index, _, outputs in engine.whole_clips(pieces)}
        return [found[index] for index in range(len(clips))]


class Aligner:
    """A `Recogniser` as alignment uses it: its letters, and their probabilities over time."""

    def __init__(self, recogniser: Recogniser) -> None:
        self.recogniser = recogniser
        self.alphabet = emissions.Alphabet(recogniser._letters().spellings)

    def emissions(
        self, wave: LongClip, on_progress: Callable[[float], object] = lambda seconds: None
    ) -> emissions.Emissions:
        """Run the model over mono audio [N] at its own rate, which is read a window at a time."""
        model, cfg = self.recogniser.model, self.recogniser.model.cfg
        frames, frame_seconds = cfg.frames(len(wave)), cfg.hop / cfg.sampling_rate
        windows = list(emissions.windows(frames))
        clips = (
            [wave[seen.start * cfg.hop : cfg.samples(seen.stop)][:, None]] for seen, _ in windows
        )
        task, mesh = _task(cfg, None, _WINDOW_SIZES), self.recogniser.mesh
        pieces = engine.run_clips(model, task, mesh, clips, _MANY_CLIPS, ["wanted"])

        def logits() -> Iterable[tuple[emissions.Window, np.ndarray]]:
            for index, _, outputs in engine.whole_clips(pieces):
                on_progress(len(windows[index].kept) * frame_seconds)
                yield windows[index], outputs["wanted"]

        return emissions.gather(logits(), frames, self.alphabet, frame_seconds)
