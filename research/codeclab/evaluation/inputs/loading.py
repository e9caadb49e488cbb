"""From the `models` and `codebooks` arguments of `evaluate` to named, loaded systems."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from codeclab.checks import brief, whole_number
from codeclab.errors import CodeclabError
from codeclab.evaluation.inputs import sweeps
from codeclab.evaluation.inputs.decoded import Decoded, DecodedSystem
from codeclab.evaluation.inputs.matching import ClipNames
from codeclab.evaluation.inputs.systems import FunctionSystem, System
from codeclab.evaluation.inputs.tokenizers import TokenizerSystem
from codeclab.storage.files import PathLike

if TYPE_CHECKING:
    from codeclab.runtime.mesh import MeshLike
    from codeclab.tokenizer import Tokenizer

Count = int | Literal["all"]
Counts = Count | Iterable[Count]  # of codebooks


@dataclasses.dataclass(frozen=True)
class Unloaded:
    """A tokenizer that is loaded only after everything else has been checked."""

    path: PathLike
    options: Mapping[str, Any]  # of `load`


SystemLike: TypeAlias = (
    "Tokenizer | PathLike | Decoded | Unloaded | Callable[[np.ndarray, int], object]"
)


class Entry(NamedTuple):
    """One system as the user gave it. The seeds of a system are entries with the same name."""

    name: str
    seed: int | None  # from 1, if there are several
    key: str  # the user's name for it, or for its sweep; `codebooks` goes by this
    given: Any


def name_systems(models: object) -> list[Entry]:
    """Name each system in the `models` argument. A sweep gives a system for each setting."""
    keyed = {}
    if isinstance(models, Mapping):
        keyed = {str(name): system for name, system in models.items()}
    else:
        for number, system in enumerate(_listed(models), 1):
            name = _default_name(system)
            keyed[f"{name} #{number}" if name in keyed else name] = system
    if not keyed:
        raise CodeclabError("models: there are none; give a tokenizer, or a model's name or path")

    named: dict[str, tuple[str, list[object]]] = {}  # name -> its key and its seeds
    for key, value in keyed.items():
        listed = value if value and isinstance(value, list) else [value]
        seeds = [_checked(key, system) for system in listed]
        first = seeds[0]
        if len(seeds) > 1 or not (isinstance(first, Unloaded) and sweeps.run_files(first.path)):
            named[key] = key, seeds
            continue
        for setting, runs in sweeps.runs_by_setting(first.path).items():
            # The sweep's path is left out of the name, unless the setting alone is taken.
            is_enough = setting and key == os.fspath(first.path) and setting not in named | keyed
            name = setting if is_enough else f"{key} {setting}".strip()
            named[name] = key, [Unloaded(run, first.options) for run in runs]
    return [
        Entry(name, number if len(seeds) > 1 else None, key, given)
        for name, (key, seeds) in named.items()
        for number, given in enumerate(seeds, 1)
    ]


def decoded_folders(entries: Iterable[Entry]) -> list[PathLike]:
    return [entry.given.folder for entry in entries if isinstance(entry.given, Decoded)]


def load_systems(
    entries: list[Entry],
    codebooks: Counts | Mapping[str, Counts],
    clip_names: Callable[[], ClipNames],
    mesh: "MeshLike",
) -> list[System]:
    """A system for each entry, in order. Folders are checked first, since models load slowly."""
    asked = _codebooks_by_key(codebooks, [entry.key for entry in entries])
    systems: dict[int, System] = {}
    for index, (name, seed, _, given) in enumerate(entries):
        if isinstance(given, Decoded):
            systems[index] = DecodedSystem(name, seed, given, clip_names())
        elif not (isinstance(given, Unloaded) or _is_tokenizer(given)):
            systems[index] = FunctionSystem(name, seed, given)

    others = [index for index in range(len(entries)) if index not in systems]
    tokenizers = {index: _loaded(entries[index].given, mesh) for index in others}
    possible = {count for tok in tokenizers.values() for count in tok.codebook_counts}
    for index, tok in tokenizers.items():
        name, seed, key, _ = entries[index]
        counts = [_checked_count(count, possible) for count in asked[key] or [None]]
        systems[index] = TokenizerSystem(name, seed, tok, counts)
    return [systems[index] for index in range(len(entries))]


def _is_tokenizer(system: object) -> bool:
    """By its methods, since importing the class would import JAX."""
    return hasattr(system, "encode_batch")


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _checked(name: str, system: object) -> object:
    if isinstance(system, str | os.PathLike):
        return Unloaded(system, {})
    if isinstance(system, Decoded | Unloaded) or _is_tokenizer(system) or callable(system):
        return system
    raise CodeclabError(
        f"{name}: is {brief(system)}; give a tokenizer, a model's name, a function f(wave, rate) "
        "or Decoded(folder)"
    )


def _default_name(system: Any) -> str:
    if isinstance(system, str | os.PathLike):
        return os.fspath(system)
    if isinstance(system, Decoded):
        return os.path.basename(os.path.abspath(system.folder))
    if _is_tokenizer(system):
        return system.provenance.architecture
    return getattr(system, "__name__", type(system).__name__)


def _loaded(given: "Tokenizer | Unloaded", mesh: "MeshLike") -> "Tokenizer":
    if not isinstance(given, Unloaded):
        return given
    from codeclab import tokenizer  # which imports JAX

    return tokenizer.load(given.path, mesh=mesh, **given.options)


def _codebooks_by_key(
    codebooks: Counts | Mapping[str, Counts], keys: list[str]
) -> dict[str, list[Any]]:
    if not isinstance(codebooks, Mapping):
        return dict.fromkeys(keys, _listed(codebooks))
    if unknown := codebooks.keys() - set(keys):
        known = ", ".join(dict.fromkeys(keys))
        raise CodeclabError(f"codebooks: {min(unknown)!r} is not one of {known}; correct it")
    return {key: _listed(codebooks.get(key, "all")) for key in dict.fromkeys(keys)}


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
