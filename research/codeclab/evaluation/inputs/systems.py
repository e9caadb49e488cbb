"""What can be evaluated: a tokenizer, a function, or a folder that something else decoded."""

import dataclasses
import functools
import math
import numbers
import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from codeclab.checks import brief, whole_number
from codeclab.display import bars
from codeclab.errors import CodeclabError, CodeclabWarning, unless_bad_input, warn
from codeclab.evaluation.cache import digest
from codeclab.evaluation.inputs import sweeps
from codeclab.evaluation.inputs.clips import Recording
from codeclab.evaluation.inputs.matching import ClipNames, Name
from codeclab.evaluation.metrics.base import Metric
from codeclab.evaluation.records import ORIGINAL
from codeclab.formats import audio as audio_io
from codeclab.formats.audio import pcm
from codeclab.formats.audio.decoders import open_decoder
from codeclab.formats.audio.reading import WHOLE, Segment, read_decoder
from codeclab.formats.codes import Codes
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.runtime.mesh import MeshLike
    from codeclab.tokenizer import Tokenizer

MISSING = "the decoded file is missing"
Count = int | Literal["all"]
Counts = Count | Iterable[Count]  # of codebooks


@dataclasses.dataclass(frozen=True)
class Decoded:
    """A system whose output is already in a folder, such as another codec's.

    Args:
        folder: Holds an audio file for each clip, named by the clip's path or id. The extension,
            letter case and sample rate are free. A segment or a channel may also be cut from a
            file that is named as its recording. A clip with no file leaves every system's mean.
        bitrate: In bit/s, for the tables and plots.
    """

    folder: PathLike
    bitrate: float | None = None


@dataclasses.dataclass(frozen=True)
class Unloaded:
    """A tokenizer that is to be loaded once all else has been checked."""

    path: PathLike
    options: Mapping[str, Any]  # of `load`


SystemLike: TypeAlias = (
    "Tokenizer | PathLike | Decoded | Unloaded | Callable[[np.ndarray, int], object]"
)


class Audio(NamedTuple):
    wave: np.ndarray
    rate: int


Output = Audio | str  # or why the system has no audio for the clip


@dataclasses.dataclass(eq=False)
class AudioSystem:
    """A system of which only the audio is known. `run(clip, rate)` gives that of one clip."""

    name: str
    run: Callable[[Recording, int], Output]
    stated_bitrate: float | None = None
    is_original: bool = False
    seed: int | None = None  # which of several systems of this name it is, from 1
    has_decoder = True
    has_digest = False
    counts = (None,)  # it has one row, with no number of codebooks

    def __post_init__(self) -> None:
        given = self.stated_bitrate
        if given is not None and not (isinstance(given, numbers.Real) and 0 < given < math.inf):
            raise CodeclabError(f"{self.name}: the bitrate is {brief(given)}; give bit/s, above 0")

    def bitrate(self, count: int | None) -> float | None:
        return self.stated_bitrate and float(self.stated_bitrate)

    def takes(self, metric: Metric) -> bool:
        return not (metric.needs_codes or (self.is_original and metric.needs_reference))


def originals() -> AudioSystem:
    return AudioSystem(ORIGINAL, lambda clip, rate: Audio(clip.waves[rate], rate), is_original=True)


def _call(name: str, function: Callable[..., object], clip: Recording, rate: int) -> Output:
    given = function(clip.waves[rate].copy(), rate)  # the function may work in place
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[1]) == 0:
        given, rate = given[0], pcm.check_rate(given[1], name)
    if given is None or isinstance(given, str | os.PathLike):
        raise CodeclabError(
            f"{name}: gave {brief(given)}; return the audio as an array, or (audio, rate)"
        )
    return Audio(pcm.to_float(pcm.by_channel(given, name)).mean(axis=1), rate)


class _DecodedFolder:
    def __init__(self, folder: PathLike, names: ClipNames) -> None:
        self._folder = Path(folder).expanduser()
        if not self._folder.is_dir():
            raise CodeclabError(
                f"{self._folder}: is not a folder; give the folder of the decoded audio"
            )
        self._files = names.match(audio_io.find_audio(self._folder), self._folder)
        self._in_parts = {file for file, n in self._files.values() if n.part.segment != WHOLE}
        first_channels: dict[str, object] = {}
        for file, found in self._files.values():
            if first_channels.setdefault(file, found.part.channels) != found.part.channels:
                _check_not_mixed(str(self._folder / file))
        if len(self._files) < (clips := len(names.selection.positions)):
            warn(
                f"{self._folder}: has no file for {clips - len(self._files):,} of {clips:,} clips, "
                "which are left out of every system's means"
            )

    def read(self, clip: Recording, rate: int) -> Output:
        if clip.position not in self._files:
            return MISSING
        file, name = self._files[clip.position]
        with unless_bad_input() as caught, warnings.catch_warnings():
            # Decoders overshoot as a matter of course.
            warnings.filterwarnings("ignore", ".*above full scale", CodeclabWarning)
            return self._clip_in(file, name, len(clip.waves[rate]) / rate)
        warn(str(caught.error))
        return "the decoded file cannot be read"

    def _clip_in(self, file: str, name: Name, seconds: float) -> Audio:
        path, ((offset, _), channels) = str(self._folder / file), name.part
        with audio_io.open_file(path) as opened, open_decoder(opened, path) as decoder:
            # A file as long as the clip has been cut from its recording already.
            surplus = abs((decoder.length or 0) / decoder.rate - seconds)
            to_cut = name.is_recording and file in self._in_parts and surplus > min(offset / 2, 1)
            segment = Segment(offset, seconds) if to_cut else WHOLE
            blocks = read_decoder(decoder, path, decoder.rate, segment, channels)
            return Audio(np.concatenate(list(blocks)), decoder.rate)


def _check_not_mixed(path: str) -> None:
    with audio_io.open_file(path) as file, open_decoder(file, path) as decoder:
        if any(block.shape[1] == 1 for block in decoder.blocks(0, 1)):
            raise CodeclabError(
                f"{path}: has one channel, but its clips are of several channels; keep the "
                "recording's channels, or give each clip a file"
            )


class TokenizerSystem:
    """A tokenizer, with a row for each number of codebooks. No other class touches a tokenizer."""

    is_original = False
    seed: int | None = None

    def __init__(self, name: str, tokenizer: "Tokenizer", counts: Iterable[int]) -> None:
        self.name = name
        self._tokenizer = tokenizer
        self.provenance = tokenizer.provenance
        self.sample_rate = tokenizer.sample_rate
        self.output_rate = tokenizer.output_rate
        self.has_decoder = tokenizer.has_decoder
        possible = tokenizer.codebook_counts
        self.counts = sorted(
            {max((n for n in possible if n <= count), default=possible[0]) for count in counts}
        )

    def bitrate(self, count: int | None) -> float | None:
        return self._tokenizer.bitrate(count)

    def takes(self, metric: Metric) -> bool:
        return self.has_decoder or (metric.needs_codes and metric.perturb != "decode")

    @property
    def has_digest(self) -> bool:
        """Whether a later run can tell that the model is unchanged. A user may edit a function."""
        from codeclab.tokenizer.functions import FunctionCodec  # which imports JAX

        return type(self._tokenizer.codec) is not FunctionCodec

    @functools.cached_property
    def digest(self) -> str:
        """Provenance covers the encoder's weights. A round trip of noise shows the decoder's."""
        if not self.has_digest:
            return uuid.uuid4().hex  # so its codes serve this run only
        noise = np.random.default_rng(0).normal(0, 0.1, self.sample_rate).astype(np.float32)
        codes = self.encode([noise])
        decoded = self.decode(codes, [len(noise)]) if self.has_decoder else None
        return digest(self.name, self.seed, repr(self.provenance), codes, decoded)

    def encode(self, waves: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Clips at `sample_rate` -> their codes [frames, the most codebooks that a row has]."""
        # Long clips go first, so that the rows of a batch run out at about the same time.
        order = sorted(range(len(waves)), key=lambda i: -len(waves[i]))
        ended = self._tokenizer.codec.encode_clips(
            [[waves[i]] for i in order], len(waves), self.counts[-1], bars.Bar(False)
        )
        found = {order[at]: np.asarray(outputs["codes"], np.int32) for at, _, outputs in ended}
        return [found[i] for i in range(len(waves))]

    def decode(self, codes: Sequence[np.ndarray], lengths: Iterable[int]) -> list[Audio]:
        """Codes -> audio, as long as the `lengths` in samples that were encoded."""
        clips = (Codes(x, self.provenance, n) for x, n in zip(codes, lengths, strict=True))
        waves = self._tokenizer.decode_batch(clips, progress=False)
        return [Audio(wave, self.output_rate) for wave in waves]


System = AudioSystem | TokenizerSystem


def title(system: System) -> str:
    return system.name + (f" #{system.seed}" if system.seed else "")


class Named(NamedTuple):
    """A system before it is loaded, or several that are its seeds."""

    key: str  # the user's name for it, or for its sweep
    seeds: list[Any]


def _is_tokenizer(system: object) -> bool:
    return hasattr(system, "encode_batch")


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def by_name(given: object) -> dict[str, Named]:
    """One system, a list or a dict, as a dict. A sweep gives a name to each of its settings."""
    keyed = {}
    if isinstance(given, Mapping):
        keyed = {str(name): system for name, system in given.items()}
    else:
        for number, system in enumerate(_listed(given), 1):
            name = _own_name(system)
            keyed[f"{name} #{number}" if name in keyed else name] = system
    if not keyed:
        raise CodeclabError("models: there are none; give a tokenizer, or a model's name or path")
    named = {}
    for key, value in keyed.items():
        seeds = [
            _checked(key, x) for x in (value if value and isinstance(value, list) else [value])
        ]
        first = seeds[0]
        if len(seeds) > 1 or not (isinstance(first, Unloaded) and sweeps.run_files(first.path)):
            named[key] = Named(key, seeds)
            continue
        for setting, runs in sweeps.runs_by_setting(first.path).items():
            is_enough = setting and key == os.fspath(first.path) and setting not in named | keyed
            name = setting if is_enough else f"{key} {setting}".strip()
            named[name] = Named(key, [Unloaded(run, first.options) for run in runs])
    return named


def _checked(name: str, system: object) -> object:
    if isinstance(system, str | os.PathLike):
        return Unloaded(system, {})
    if isinstance(system, Decoded | Unloaded) or _is_tokenizer(system) or callable(system):
        return system
    raise CodeclabError(
        f"{name}: is {brief(system)}; give a tokenizer, a model's name, a function f(wave, rate) "
        "or Decoded(folder)"
    )


def _own_name(system: Any) -> str:
    if isinstance(system, str | os.PathLike):
        return os.fspath(system)
    if isinstance(system, Decoded):
        return os.path.basename(os.path.abspath(system.folder))
    if _is_tokenizer(system):
        return system.provenance.architecture
    return getattr(system, "__name__", type(system).__name__)


def prepare(
    named: Mapping[str, Named],
    codebooks: Counts | Mapping[str, Counts],
    clip_names: Callable[[], ClipNames],
    mesh: "MeshLike",
) -> list[System]:
    """The systems in order. Folders are checked first, since a model is slow to load."""
    keys = dict.fromkeys(entry.key for entry in named.values())
    if not isinstance(codebooks, Mapping):
        codebooks = dict.fromkeys(keys, _listed(codebooks))
    if unknown := codebooks.keys() - keys:
        raise CodeclabError(
            f"codebooks: {min(unknown)!r} is not one of {', '.join(keys)}; correct it"
        )
    asked = {key: _listed(codebooks.get(key, "all")) for key in keys}
    given = {(name, i): x for name, entry in named.items() for i, x in enumerate(entry.seeds, 1)}
    for at, system in sorted(given.items(), key=lambda item: isinstance(item[1], Unloaded)):
        if isinstance(system, Decoded):
            folder = _DecodedFolder(system.folder, clip_names())
            given[at] = AudioSystem(at[0], folder.read, system.bitrate)
        elif isinstance(system, Unloaded):
            from codeclab import tokenizer  # which imports JAX

            given[at] = tokenizer.load(system.path, mesh=mesh, **system.options)
        elif not _is_tokenizer(system):
            run = functools.partial(_call, at[0], system)
            given[at] = AudioSystem(at[0], run, getattr(system, "bitrate", None))

    possible = {n for x in given.values() if _is_tokenizer(x) for n in x.codebook_counts}
    systems = []
    for (name, seed), system in given.items():
        if _is_tokenizer(system):
            counts = [_checked_count(n, possible) for n in asked[named[name].key] or [None]]
            system = TokenizerSystem(name, system, counts)
        system.seed = seed if len(named[name].seeds) > 1 else None
        systems.append(system)
    return systems


def _checked_count(count: Any, possible: set[int]) -> int:
    """A number of codebooks that at least one of the tokenizers can keep."""
    if count == "all":
        return max(possible)
    if whole_number("codebooks", count, most=max(possible)) not in possible:
        raise CodeclabError(
            f"codebooks: {count} would split a level of the model's codes; choose from "
            f"{', '.join(map(str, sorted(possible)))}"
        )
    return int(count)
