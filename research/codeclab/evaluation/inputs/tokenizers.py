"""A tokenizer as a system. No other file of `evaluation` calls a tokenizer."""

import functools
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from codeclab.display import bars
from codeclab.errors import CodeclabError
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.clips import LoadedClip
from codeclab.evaluation.inputs.systems import BatchOutputs, OperatingPoint, System, Waveform
from codeclab.evaluation.metrics.base import EncodedClip, Metric
from codeclab.evaluation.metrics.outcomes import TOO_SHORT, reference_fault
from codeclab.evaluation.metrics.waves import fit, playable, resample
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance

if TYPE_CHECKING:
    from codeclab.tokenizer import Tokenizer


class TokenizerSystem(System):
    provenance: Provenance
    codebook_counts: Sequence[int]
    input_rate: int
    output_rate: int

    def __init__(
        self, name: str, seed: int | None, tokenizer: "Tokenizer", codebooks: Iterable[int]
    ) -> None:
        """A number in `codebooks` that the tokenizer cannot keep becomes the next one below."""
        super().__init__(name, seed)
        self._tokenizer = tokenizer
        self.provenance = tokenizer.provenance
        self.input_rate = tokenizer.sample_rate
        self.output_rate = tokenizer.output_rate
        self.has_decoder = tokenizer.has_decoder
        possible = tokenizer.codebook_counts
        self.codebook_counts = sorted(
            {max((n for n in possible if n <= asked), default=possible[0]) for asked in codebooks}
        )

    def bitrate(self, codebooks: int | None) -> float | None:
        return self._tokenizer.bitrate(codebooks)

    def takes(self, metric: Metric) -> bool:
        return self.has_decoder or (metric.needs_codes and metric.perturb != "decode")

    def process(self, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache) -> BatchOutputs:
        return _TokenizerOutputs(self, clips, rate, cache)

    @property
    def has_digest(self) -> bool:
        """Whether a later run can tell that the model is unchanged. A user may edit a function."""
        from codeclab.tokenizer.functions import FunctionCodec  # which imports JAX

        return type(self._tokenizer.codec) is not FunctionCodec

    @functools.cached_property
    def digest(self) -> str:
        """Identifies the model in the cache.

        Provenance covers only the encoder's weights, so decoded noise stands for the decoder's.
        """
        if not self.has_digest:
            return uuid.uuid4().hex  # no later run will find its codes
        noise = np.random.default_rng(0).normal(0, 0.1, self.input_rate).astype(np.float32)
        codes = self.encode([noise], ["a second of noise"])
        decoded = self.decode(codes, [len(noise)]) if self.has_decoder else None
        return digest(self.name, self.seed, repr(self.provenance), codes, decoded)

    def encode(self, waves: Sequence[np.ndarray], names: Sequence[str]) -> list[np.ndarray]:
        """Clips at `input_rate` -> their codes [frames, the largest of `codebook_counts`]."""
        # Long clips go first, so that the tapes of a batch run out at about the same time.
        order = sorted(range(len(waves)), key=lambda i: -len(waves[i]))

        def fail(at: int, error: CodeclabError) -> None:
            raise CodeclabError(f"{names[order[at]]}: {error}") from error

        ended = self._tokenizer.codec.encode_clips(
            [[waves[i]] for i in order], len(waves), self.codebook_counts[-1], bars.Bar(False), fail
        )
        found = {order[at]: np.asarray(outputs["codes"], np.int32) for at, _, outputs in ended}
        return [found[i] for i in range(len(waves))]

    def decode(self, codes: Sequence[np.ndarray], lengths: Iterable[int]) -> list[Waveform]:
        """Codes, and the number of samples that each clip had -> the decoded clips."""
        clips = (Codes(x, self.provenance, n) for x, n in zip(codes, lengths, strict=True))
        # Non-finite audio is scored as the system's failure, and must not end the evaluation.
        waves = self._tokenizer.decode_batch(clips, progress=False, check_finite=False)
        return [Waveform(wave, self.output_rate) for wave in waves]


class _TokenizerOutputs(BatchOutputs):
    """The tokenizer encodes only what the cache lacks, and decodes only when audio is needed."""

    def __init__(
        self, system: TokenizerSystem, clips: Sequence[LoadedClip], rate: int, cache: ScoreCache
    ) -> None:
        super().__init__(clips, rate)
        self._system = system
        self._cache = cache
        self._inputs = [clip.waves[system.input_rate] for clip in clips]
        self._codes_digest = digest(system.digest, self._inputs)
        self._decoded: dict[int | None, list[Waveform]] = {}
        self.codes = self._encode(self._codes_digest, lambda: self._inputs)

    def audio(self, codebooks: int | None) -> Sequence[Waveform]:
        if codebooks not in self._decoded:
            kept = list(map(OperatingPoint(self._system, codebooks).keep, self.codes))
            self._decoded[codebooks] = self._system.decode(kept, map(len, self._inputs))
        return self._decoded[codebooks]

    def digest(self, codebooks: int | None) -> str:
        if not self._system.has_digest:
            return super().digest(codebooks)
        return digest(self._clips_digest, self._codes_digest, codebooks)

    def encoded(self, metric: Metric, codebooks: int | None) -> list[EncodedClip | str]:
        def one(clip: LoadedClip, codes: np.ndarray, perturbed: np.ndarray) -> EncodedClip | str:
            wave = clip.waves[self.rate]
            if fault := reference_fault(wave):
                return fault
            if not 0 < len(codes) <= len(perturbed):
                return TOO_SHORT
            return EncodedClip(
                codes=codes,
                perturbed=perturbed[-len(codes) :],
                frame_rate=self._system.provenance.frame_rate,
                seconds=len(wave) / self.rate,
                text=clip.text,
                speaker=clip.speaker,
                labels=clip.labels,
            )

        return list(map(one, self.clips, self.codes, self._perturbed_codes(metric, codebooks)))

    def _perturbed_codes(self, metric: Metric, codebooks: int | None) -> Sequence[np.ndarray]:
        system = self._system
        if metric.perturb is None:
            return self.codes

        def decoded() -> list[np.ndarray]:
            waves = [resample(*output, system.input_rate) for output in self.audio(codebooks)]
            return list(map(fit, map(playable, waves), map(len, self._inputs)))

        if metric.perturb == "decode":
            return self._encode(digest(self._codes_digest, "decoded", codebooks), decoded)
        perturbed = []
        for wave in self._inputs:
            given = metric.perturb(wave.copy(), system.input_rate, system.provenance.hop)
            changed = np.asarray(given, np.float32)
            if changed.ndim != 1 or len(changed) < len(wave) or not np.isfinite(changed).all():
                raise CodeclabError(
                    f"{metric.name}: its perturb gave {list(changed.shape)} for {len(wave)} "
                    "samples; return finite mono audio that is at least as long"
                )
            perturbed.append(changed)
        return self._encode(digest(system.digest, perturbed), lambda: perturbed)

    def _encode(self, key: str, waves: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        system, names = self._system, [clip.name for clip in self.clips]
        stored = self._cache.fetch(
            key, lambda: [x.tobytes() for x in system.encode(waves(), names)]
        )
        return [np.frombuffer(x, np.int32).reshape(-1, system.codebook_counts[-1]) for x in stored]
