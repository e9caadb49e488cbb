"""The conformance check that qwen3-tts.cpp applies to an encoder, with its limits."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import jax
import numpy as np
from flax import nnx

from codeclab.errors import CodeclabError, one_line
from codeclab.formats import audio
from codeclab.layers.quantizers.split import SplitQuantizer
from codeclab.layers.transformer import Block
from codeclab.runtime.engine import run_one
from codeclab.runtime.mesh import MeshLike, arrange
from codeclab.storage.files import atomic_path, read_head
from codeclab.tokenizer import Tokenizer, load
from codeclab.tokenizer.quantizing import QUANTIZING_PROJECTED

GROUPS = ("semantic", "acoustic")
LIMITS = {"semantic": (0.10, 1.0), "acoustic": (0.05, 0.5)}  # RMSE, largest error
CODES_FILE, INPUT_FILE = "api_audio_codes.npy", "model_input_values.npy"
PROJECTION_FILE = "hook_encoder_quantizer_{}_residual_vector_quantizer_input_proj.npy"
_MISMATCHES_SHOWN = 8

Verdict = Literal["ok", "note", "FAILED"]


class Finding(NamedTuple):
    verdict: Verdict
    text: str


@dataclasses.dataclass(frozen=True)
class Golden:
    """What the reference made of one clip."""

    folder: Path
    wave: np.ndarray  # [N]
    projections: tuple[np.ndarray, ...]  # [F, D] for each group
    codes: np.ndarray  # [F, K]

    @classmethod
    def read(cls, folder: Path) -> "Golden":
        if not folder.is_dir():
            raise CodeclabError(f"{folder}: not a folder; give the one that holds {CODES_FILE}")
        paths = [folder / PROJECTION_FILE.format(group) for group in GROUPS]
        return cls(
            folder,
            _read_array(folder / INPUT_FILE, "float32", (1, "N"))[0],
            tuple(_read_array(path, "float32", (1, "D", "T"))[0].T for path in paths),
            _read_array(folder / CODES_FILE, "int32", ("T", "K")),
        )

    @classmethod
    def make(cls, tok: Tokenizer, wave: np.ndarray, folder: Path) -> "Golden":
        projections = tok.project(wave, tok.sample_rate)
        return cls(folder, wave, projections, np.asarray(tok.quantize_projected(*projections)))

    def write(self) -> None:
        arrays = {INPUT_FILE: self.wave[None], CODES_FILE: self.codes}
        for group, projection in zip(GROUPS, self.projections, strict=True):
            arrays[PROJECTION_FILE.format(group)] = projection.T[None]
        with atomic_path(self.folder.absolute()) as partial:
            partial.mkdir()
            for name, array in arrays.items():
                np.save(partial / name, np.ascontiguousarray(array))

    def check_fits(self, tok: Tokenizer, dim: int) -> None:
        frames = math.ceil(len(self.wave) / tok.model.cfg.hop)
        shapes = [(CODES_FILE, self.codes.shape, (frames, tok.num_codebooks))] + [
            (PROJECTION_FILE.format(group), (1, *projection.T.shape), (1, dim, frames))
            for group, projection in zip(GROUPS, self.projections, strict=True)
        ]
        for name, found, expected in shapes:
            if found != expected:
                raise CodeclabError(
                    f"{self.folder / name}: has the shape {list(found)}, but this model makes "
                    f"{list(expected)} of {INPUT_FILE}; use the golden folder of this model"
                )


def _read_array(path: Path, dtype: str, shape: tuple[int | str, ...]) -> np.ndarray:
    if read_head(path, 6) != b"\x93NUMPY":
        raise CodeclabError(f"{path}: not a .npy file; make it again")
    try:
        array = np.load(path)
    except (ValueError, EOFError, MemoryError) as error:
        raise CodeclabError(f"{path}: cannot be read ({one_line(error)}); make it again") from None
    fits = array.ndim == len(shape) and array.size and (shape[0] != 1 or len(array) == 1)
    if array.dtype != dtype or not fits:
        raise CodeclabError(
            f"{path}: holds {array.dtype} {list(array.shape)}; expected {dtype} "
            f"[{', '.join(map(str, shape))}]"
        )
    if not np.isfinite(array).all():
        raise CodeclabError(f"{path}: has non-finite values; make it again")
    return array


def serial_search(quantizer: SplitQuantizer, *projections: np.ndarray) -> np.ndarray:
    """The definition of the codes: one frame and one codebook at a time, in float64."""
    columns = []
    for group, projection in zip(GROUPS, projections, strict=True):
        residuals = projection.astype(np.float64)
        for codebook in getattr(quantizer, group).codebooks:
            rows = np.asarray(codebook[...], np.float64)
            column = []
            for residual in residuals:
                column.append(np.square(rows - residual).sum(axis=1).argmin())
                residual -= rows[column[-1]]
            columns.append(column)
    return np.array(columns, np.int32).T


def verify(
    model: str, folder: Path | None, *, mesh: MeshLike, report_only: bool, write_from: Path | None
) -> Iterator[Finding]:
    """Every step's findings. `report_only` makes notes of the failures against the golden `folder`.

    With `write_from`, that folder is first made from this clip. No `mesh` means the CPU.
    """
    golden = None
    if write_from:  # faults in the arguments show before the model is fetched
        if folder is None or (folder.exists() and not _is_empty_folder(folder)):
            raise CodeclabError("--write-golden: needs a GOLDEN_DIR that is new or empty; name one")
        audio.seconds(write_from)
    elif folder:
        golden = Golden.read(folder)
    if mesh is None:
        with contextlib.suppress(RuntimeError):  # a caller has started JAX already
            jax.config.update("jax_num_cpu_devices", 4)  # simulated, for the sharded search
            jax.config.update("jax_platforms", "cpu")
    tok = load(model, mesh="cpu:0" if mesh is None else mesh, strict=False)
    quantizer = getattr(tok.model, "quantizer", None)
    if not isinstance(quantizer, SplitQuantizer):
        raise CodeclabError(
            f"{model}: the check is for Qwen's kind of quantizer, which Mimi and nano have too; "
            "try other models with codeclab.testing.check_model"
        )
    if write_from and folder:
        wave = np.concatenate(list(audio.read_file(write_from, tok.sample_rate)))
        Golden.make(tok, wave, folder).write()
        golden = Golden.read(folder)
    return _check(tok, quantizer, golden, report_only)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _check(
    tok: Tokenizer, quantizer: SplitQuantizer, golden: Golden | None, report_only: bool
) -> Iterator[Finding]:
    if golden is not None:
        golden.check_fits(tok, quantizer.projection_width)
    layers = [node for _, node in nnx.iter_graph(tok.model) if isinstance(node, Block)]
    yield Finding(
        "ok",
        f"encoder: sample_rate={tok.sample_rate} frame_rate={tok.frame_rate:.2f} "
        f"hidden={tok.model.cfg.hidden_size} layers={len(layers)} "
        f"heads={layers[0].self_attn.heads if layers else 0} valid_quantizers={tok.num_codebooks}",
    )
    yield from _search_parity(tok, quantizer)
    if golden is None:
        return
    bad: Verdict = "note" if report_only else "FAILED"
    yield _compare(
        "golden projections", tok.quantize_projected(*golden.projections), golden.codes, bad
    )
    projections = tok.project(golden.wave, tok.sample_rate)
    for group, ours, theirs in zip(GROUPS, projections, golden.projections, strict=True):
        yield _projection_error(group, ours, theirs, bad)
    yield _compare("full encode", tok.encode(golden.wave, tok.sample_rate), golden.codes, "note")


def _search_parity(tok: Tokenizer, quantizer: SplitQuantizer) -> Iterator[Finding]:
    frame, channel = np.ogrid[:7, : quantizer.projection_width]
    semantic = 0.35 * np.sin(0.013 * (channel + 1)) + 0.21 * np.cos(0.37 * (frame + 3))
    acoustic = 0.27 * np.cos(0.017 * (channel + 5)) - 0.18 * np.sin(0.29 * (frame + 1))
    pair = semantic.astype(np.float32), acoustic.astype(np.float32)
    serial = serial_search(quantizer, *pair)
    yield _compare(
        "compiled against serial search", tok.quantize_projected(*pair), serial, "FAILED"
    )

    devices = jax.local_devices(backend=tok.mesh.devices.flat[0].platform)
    count = max(n for n in range(1, len(devices) + 1) if tok.codebook_size % n == 0)
    if count == 1:
        yield Finding("note", "sharded search: not run, as there is only one device")
        return
    mesh = arrange(devices[:count], model=count)
    joined = np.concatenate(pair, axis=1)
    sharded = run_one(quantizer, QUANTIZING_PROJECTED, mesh, [joined], ["codes"])["codes"]
    yield _compare(f"search sharded over {count} devices against serial", sharded, serial, "FAILED")


def _compare(step: str, codes: np.ndarray, expected: np.ndarray, bad: Verdict) -> Finding:
    wrong = codes != expected
    lines = [f"{step}: mismatches={wrong.sum()} / {wrong.size}"]
    if not wrong.any():
        return Finding("ok", lines[0])
    lines += [
        f"  frame={frame} cb={book} got={codes[frame, book]} expected={expected[frame, book]}"
        for frame, book in np.argwhere(wrong)[:_MISMATCHES_SHOWN]
    ]
    counts = " ".join(f"cb{book}={count}" for book, count in enumerate(wrong.sum(axis=0)))
    return Finding(bad, "\n".join([*lines, f"  by codebook: {counts}"]))


def _projection_error(group: str, ours: np.ndarray, theirs: np.ndarray, bad: Verdict) -> Finding:
    error = np.abs(ours.astype(np.float64) - theirs)
    rmse = np.sqrt(np.mean(error**2))
    rmse_limit, largest_limit = LIMITS[group]
    frame, channel = np.unravel_index(error.argmax(), error.shape)
    return Finding(
        "ok" if rmse <= rmse_limit and error.max() <= largest_limit else bad,
        f"{group} projection: rmse={rmse:.3g} (limit {rmse_limit}) mae={error.mean():.3g} "
        f"max={error.max():.3g} (limit {largest_limit}) at frame={frame} channel={channel}",
    )
