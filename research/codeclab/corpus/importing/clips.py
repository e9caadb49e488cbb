"""Cells to clips of [frames, codebooks]: their layout, their levels and the range of their ids."""

import dataclasses
import typing
from collections.abc import Iterable, Sequence

import numpy as np

from codeclab import levels
from codeclab.corpus.importing.cells import Cell
from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.codes import Codes
from codeclab.formats.provenance import Provenance
from codeclab.tokenizer.decoder_input import CodesLayout, layout_needed


@dataclasses.dataclass(frozen=True)
class ClipReader:
    """Reads the cells of one source. Its errors leave the row's name to the caller."""

    provenance: Provenance
    most_codebooks: int  # the model's
    layout: CodesLayout | None = None
    codes_per_frame: int | None = None  # as the user gave it, which allows flat lists
    codebooks: int = 0  # of every row, once `decided`
    needs_provenance: bool = False  # no model was named, so every row must record it
    is_own_export: bool = False  # so its columns are known to be whole frames

    def decided(self, cells: Iterable[tuple[str, Cell]], *, skip_bad: bool) -> "ClipReader":
        """With the layout and the number of codebooks that fit the source's named `cells`.

        A layout fits if every row then has the same number of codebooks, which the model can have.
        Rows are read until one layout is left. `clip` holds all the other rows to that.
        """
        layouts = [self.layout] if self.layout else typing.get_args(CodesLayout)
        counts = levels.counts(self.provenance.levels, self.most_codebooks)
        fitting = dict.fromkeys(
            layouts, (self.codes_per_frame,) if self.codes_per_frame else counts
        )
        doubt = fault = None
        for name, cell in cells:
            with unless_bad_input() as caught:
                array, is_frames_first = self._matrix(cell)
                if not array.size:
                    continue
                if is_frames_first and doubt is None and array.shape[1] in fitting[layouts[0]]:
                    return dataclasses.replace(self, codebooks=array.shape[1])
                fitting = self._still_fitting(fitting, array.shape, is_frames_first)
            if caught.error:
                fault = fault or CodeclabError(f"{name}: {caught.error}")
                if not skip_bad:
                    raise fault
            elif len(fitting) == 1:
                [(layout, (codebooks,))] = fitting.items()
                self._check_not_flat(name, layout, codebooks)
                self._check_not_stacked_levels(name, codebooks)
                return dataclasses.replace(self, layout=layout, codebooks=codebooks)
            else:
                doubt = doubt or layout_needed(name, array.shape)
        if doubt and self.most_codebooks == 1:  # [1, 1] is the same in both layouts
            return dataclasses.replace(self, layout="frames_first", codebooks=1)
        if error := doubt or fault:
            raise error
        return self  # no row has a frame

    def _still_fitting(
        self, fitting: dict[CodesLayout, tuple[int, ...]], shape: Sequence[int], is_known: bool
    ) -> dict[CodesLayout, tuple[int, ...]]:
        widths = {name: shape[int(is_known or name == "frames_first")] for name in fitting}
        if left := {name: (width,) for name, width in widths.items() if width in fitting[name]}:
            return dict(left)
        counts = sorted({count for possible in fitting.values() for count in possible})
        is_range = len(counts) > 3 and counts == list(range(1, len(counts) + 1))
        expected = f"1 to {counts[-1]}" if is_range else " or ".join(map(str, counts))
        raise CodeclabError(
            f"its codes have the shape {list(shape)}, and {expected} codebooks were expected "
            f"({' or '.join(fitting)}); check the model and the layout, and give all rows the same "
            "codebooks"
        )

    def _check_not_flat(self, name: str, layout: CodesLayout, codebooks: int) -> None:
        """[1, N] may be the first codebook, or all of them in a row under a leading axis."""
        is_one_row = layout == "codebooks_first" and codebooks == 1
        if is_one_row and self.most_codebooks > 1 and not self.codes_per_frame:
            raise CodeclabError(f"{name}: {_FLAT_LIST}")

    def _check_not_stacked_levels(self, name: str, codebooks: int) -> None:
        """SNAC's three levels at one length have the shape of the three codebooks of two levels."""
        is_one_for_each = codebooks == len(set(self.provenance.levels or ())) < self.most_codebooks
        if is_one_for_each and not (self.codes_per_frame or self.is_own_export):
            raise CodeclabError(
                f"{name}: its {codebooks} sequences of one length may be the model's levels, "
                "padded or repeated; give each level at its own length, or if they are frames of "
                f"the coarser levels, give codes_per_frame={codebooks} (--codes-per-frame)"
            )

    def clip(self, cell: Cell) -> np.ndarray:
        """Whole numbers [frames, codebooks], whose range is still to be checked."""
        array, is_frames_first = self._matrix(cell)
        if not array.size:
            return np.zeros((0, self.codebooks), np.int32)
        if not is_frames_first and self.layout is None:
            raise layout_needed("its codes", array.shape)
        clip = array if is_frames_first or self.layout == "frames_first" else array.T
        if clip.shape[1] != self.codebooks:
            raise CodeclabError(
                f"its codes have the shape {list(array.shape)}, where the first rows have "
                f"{self.codebooks} codebooks ({self.layout or 'frames_first'}); give all rows the "
                "same codebooks and layout"
            )
        return clip

    def _matrix(self, cell: Cell) -> tuple[np.ndarray, bool]:
        """The cell with two axes, and whether it is known to be [frames, codebooks]."""
        if isinstance(cell, CodeclabError):
            raise cell
        if isinstance(cell, Codes) and cell.provenance:
            if found := cell.provenance.differences(self.provenance):
                raise CodeclabError(
                    f"its codes were made differently from the others ({', '.join(found)}); import "
                    "each model's codes by themselves"
                )
            return np.asarray(cell), True
        if self.needs_provenance:
            raise CodeclabError("does not record what made its codes; give the model (--model)")
        if isinstance(cell, list):
            return self._folded([_whole_numbers(level) for level in cell]), True
        array = _whole_numbers(cell)
        while array.ndim > 2 and 1 in array.shape:
            array = array.squeeze(array.shape.index(1))
        if not array.size:
            return array, True
        is_one_row = array.ndim == 2 and len(array) == 1 and bool(self.codes_per_frame)
        if array.ndim == 1 or is_one_row:
            return self._unflattened(array.ravel()), True
        if array.ndim != 2:
            raise CodeclabError(
                f"its codes have the shape {list(cell.shape)}; give each clip a row of its own"
            )
        return array, False

    def _unflattened(self, flat: np.ndarray) -> np.ndarray:
        count = self.codes_per_frame or (self.most_codebooks == 1)
        if not count or (count > 1 and self.layout is None):
            raise CodeclabError(_FLAT_LIST)
        if len(flat) % count:
            raise CodeclabError(
                f"its {len(flat):,} codes are not whole frames of {count}; check codes_per_frame, "
                "and remove any start or end tokens"
            )
        if self.layout == "codebooks_first":
            if count > 1 and self.provenance.levels:
                raise CodeclabError(
                    "its flat list may hold one level after another, or one codebook after "
                    "another; give a list for each level"
                )
            return flat.reshape(int(count), -1).T
        return flat.reshape(-1, int(count))

    def _folded(self, sequences: Sequence[np.ndarray]) -> np.ndarray:
        """A sequence for each level, the coarsest first, as frames in the model's order."""
        held = np.array([level for level in self.provenance.levels or () if level < len(sequences)])
        in_frame = np.bincount(held).tolist() if len(held) else []
        lengths = [sequence.size for sequence in sequences]
        frames = lengths[0] // in_frame[0] if in_frame else 0
        are_sequences = all(sequence.size in sequence.shape for sequence in sequences)
        if lengths != [frames * count for count in in_frame] or not are_sequences:
            ratios = ":".join(map(str, in_frame))
            cure = f"give levels in the ratios {ratios}" if len(in_frame) > 1 else "check the model"
            raise CodeclabError(f"its lists of codes differ in length ({lengths[:8]}); {cure}")
        codes = np.empty((frames, len(held)), np.int64)
        for level, sequence in enumerate(sequences):
            codes[:, held == level] = sequence.reshape(frames, in_frame[level])
        return codes


_FLAT_LIST = (
    "its codes are one flat list; give codes_per_frame (--codes-per-frame), and if that is over 1, "
    "the layout: frames_first if one frame follows another, or else codebooks_first"
)


def _whole_numbers(array: np.ndarray) -> np.ndarray:
    """Floats will do if they are wide enough to have kept every id."""
    if array.dtype.kind in "iu" or not array.size:
        return array
    is_wide_float = array.dtype.kind == "f" and array.dtype.itemsize >= 4
    if is_wide_float and (np.abs(array) < 2**24).all() and (array == np.rint(array)).all():
        return array.astype(np.int32)
    raise CodeclabError(f"its codes are {array.dtype}; give whole numbers, as integers")


def without_padding(clip: np.ndarray, length: int | None) -> np.ndarray:
    """The first `length` frames, if one id fills the rest; or else it counts something else."""
    if length is None or not 0 < length < len(clip):
        return clip
    rest = clip[length:]
    return clip[:length] if (rest == rest[0, 0]).all() else clip


def is_in_range(codes: np.ndarray, sizes: Sequence[int]) -> bool:
    """Whether all ids of [frames, codebooks] lie in their codebooks."""
    if not codes.size or 0 <= codes.min() <= codes.max() < min(sizes):  # the quick, usual case
        return True
    return bool(((codes >= 0) & (codes < sizes)).all())


def check_range(clip: np.ndarray, sizes: Sequence[int]) -> None:
    if is_in_range(clip, sizes):
        return
    frame, book = np.argwhere((clip < 0) | (clip >= sizes))[0]
    raise CodeclabError(
        f"has the code {clip[frame, book]} at frame {frame}, codebook {book}, outside 0 to "
        f"{sizes[book] - 1}; check the model, and remove any padding, end tokens or vocabulary "
        "offsets"
    )
