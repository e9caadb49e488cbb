"""Codes that know what made them, and their files."""

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from codeclab import levels
from codeclab.errors import CodeclabError, one_line
from codeclab.formats import rvq_file
from codeclab.formats.arrays import as_array
from codeclab.formats.provenance import Provenance, check_version
from codeclab.storage.files import PathLike, atomic_write, read_head

FORMAT_VERSION = 1
SUFFIXES = (".npz", ".npy", ".rvq")
_MOST_BYTES = 1 << 30  # 370 hours of Qwen's codes
_INT32 = np.dtype(np.int32)
_JOINS = (np.concatenate, np.stack, np.vstack, np.hstack)


class Codes(np.ndarray):
    """An int32 array [frames, codebooks] with two facts, each None where it is unknown.

    `provenance` says which weights and settings made it, and `num_samples` how long the audio
    was at the model's rate. Both survive copies, pickling and `codes[:, :k]`; a run of frames
    keeps the provenance alone. Anything computed from codes is a plain array.
    """

    # With the shape that they describe, since NumPy reshapes a view after it has made it.
    _facts: tuple[tuple[int, ...], Provenance | None, int | None] | None

    def __new__(
        cls, codes: Any, provenance: Provenance | None = None, num_samples: int | None = None
    ) -> "Codes":
        # Each row of a corpus comes this way, so the usual case is told first.
        is_ready = type(codes) is np.ndarray and codes.ndim == 2 and codes.dtype is _INT32
        self = (codes if is_ready else _checked(as_array(codes), "codes")).view(cls)
        self._facts = self.shape, provenance, num_samples
        return self

    def __array_finalize__(self, source: Any) -> None:
        self._facts = getattr(source, "_facts", None) if self.dtype == _INT32 else None

    @property
    def provenance(self) -> Provenance | None:
        """The weights and settings that made the codes."""
        return self._facts[1] if self._facts and self._facts[0] == self.shape else None

    @property
    def num_samples(self) -> int | None:
        """The audio's length at the model's rate, which `decode` cuts its result to."""
        return self._facts[2] if self._facts and self._facts[0] == self.shape else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _JOINS or not args:
            return super().__array_function__(function, types, args, kwargs)
        parts = list(args[0])
        known = [part.provenance for part in parts if getattr(part, "provenance", None)]
        for other in known[1:]:
            if differences := known[0].differences(other):
                raise CodeclabError(
                    f"codes: made with different settings ({', '.join(differences)}); encode them "
                    "with the same settings, or call np.asarray on each to join them anyway"
                )
        joined = function([np.asarray(part) for part in parts], *args[1:], **kwargs)
        in_time = all(np.shape(part)[1:] == joined.shape[1:] for part in parts)
        if len(known) < len(parts) or not in_time or joined.dtype != np.int32 or joined.ndim != 2:
            return joined
        # The total is a length only if no part but the last ends in a partial frame.
        counts = [part.num_samples for part in parts]
        total = None if None in counts or sum(counts[:-1]) % known[0].hop else sum(counts)
        return Codes(joined, known[0], total)

    def __getitem__(self, key: Any) -> Any:
        part = self.view(np.ndarray)[key]
        axes = (*key, slice(None)) if isinstance(key, tuple) else (key, slice(None))
        if self.ndim != 2 or np.ndim(part) != 2 or self.dtype != np.int32:
            return part
        frames, books = (slice(None) if axis is ... else axis for axis in (*axes, ...)[:2])
        if not isinstance(frames, slice) or not isinstance(books, slice):
            return part
        if books.indices(self.shape[1])[::2] != (0, 1):
            return part
        whole = frames.indices(len(self)) == (0, len(self), 1)
        made_by = self.provenance
        if made_by and made_by.levels and part.shape[1] < self.shape[1]:
            # The first columns need not be the first levels. If not, no model matches these codes.
            present = [made_by.levels[i] for i in levels.columns(made_by.levels, self.shape[1])]
            kept = present[: part.shape[1]]
            if kept and max(kept) >= min(present[len(kept) :]):
                made_by = dataclasses.replace(made_by, levels=tuple(kept))
        return Codes(part, made_by, self.num_samples if whole else None)

    def __reduce__(self) -> Any:
        plain = self.view(np.ndarray)
        if self.ndim != 2 or self.dtype != np.int32:
            return plain.__reduce__()
        return Codes, (plain, self.provenance, self.num_samples)

    def save(self, path: PathLike) -> None:
        """Write `.npz` (with both facts), plain `.npy`, or the C++ ports' `.rvq`, atomically.

        Raises:
            CodeclabError: If the suffix is another, or the codes do not fit `.rvq`.
        """
        path = Path(path).expanduser()
        suffix, codes = check_suffix(path), np.ascontiguousarray(_checked(np.asarray(self), path))
        facts = {
            "format_version": FORMAT_VERSION,
            "provenance": self.provenance and self.provenance.to_json(),
            "num_samples": self.num_samples,
        }
        with atomic_write(path) as file:
            if suffix == ".npz":
                np.savez_compressed(file, codes=codes, codeclab=json.dumps(facts))
            elif suffix == ".npy":
                np.save(file, codes)
            else:
                file.write(rvq_file.pack(codes, path))

    @classmethod
    def load(cls, path: PathLike, *, num_codebooks: int | None = None) -> "Codes":
        """Read what `save` writes. `.rvq` needs `num_codebooks`, which it does not record.

        Raises:
            CodeclabError: If the file is missing, damaged, not of codes, or of a newer release.
        """
        path = Path(path).expanduser()
        head = read_head(path, 6)
        _check_size(path.stat().st_size * (8 if path.suffix.lower() == ".rvq" else 1), path)
        if path.suffix.lower() == ".rvq":
            return cls(rvq_file.unpack(path.read_bytes(), num_codebooks, path))
        if not head.startswith((b"PK", b"\x93NUMPY")):
            raise CodeclabError(f"{path}: not a codes file; give one of {', '.join(SUFFIXES)}")
        try:
            with path.open("rb") as file:
                stored = np.load(file)
                if isinstance(stored, np.ndarray):
                    return cls(_checked(stored, path))
                _check_size(sum(member.file_size for member in stored.zip.infolist()), path)
                if "codeclab" not in stored:
                    raise CodeclabError(f"{path}: not written by codeclab; save its codes as .npy")
                facts = json.loads(str(stored["codeclab"]))
                check_version(facts, FORMAT_VERSION, path)
                provenance = facts["provenance"] and Provenance.from_json(facts["provenance"])
                return cls(_checked(stored["codes"], path), provenance, facts["num_samples"])
        except CodeclabError:
            raise
        except _READ_ERRORS as error:
            raise CodeclabError(
                f"{path}: the file is cut short or damaged ({one_line(error)}); copy it again"
            ) from None


_READ_ERRORS = (
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def _check_size(size: int, path: Path) -> None:
    if size > _MOST_BYTES:
        raise CodeclabError(
            f"{path}: unpacks to over {_MOST_BYTES >> 30} GiB; save the codes in several files"
        )


def check_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise CodeclabError(
            f"{path}: not a codes format; end the name in one of {', '.join(SUFFIXES)}"
        )
    return path.suffix.lower()


def _checked(codes: np.ndarray, name: object) -> np.ndarray:
    if codes.ndim != 2 or codes.dtype.kind not in "iu":
        raise CodeclabError(
            f"{name}: holds {codes.dtype} {list(codes.shape)}; expected integers "
            "[frames, codebooks]"
        )
    narrow = codes.astype(np.int32, copy=False)
    if narrow is not codes and (narrow != codes).any():
        raise CodeclabError(f"{name}: holds numbers too large to be codes; check its source")
    return narrow
