"""A run's Orbax checkpoints: every array by its path, and the loader's position."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import orbax.checkpoint as ocp

from codeclab.errors import CodeclabError, one_line, warn
from codeclab.formats.provenance import check_version
from codeclab.runs import cluster
from codeclab.runtime.out_of_memory import ran_out
from codeclab.training.loop import checksums, late_writes
from codeclab.weights.checkpoint import CHECKPOINTS

FORMAT_VERSION = 2
_KEPT = 2
_PARTIAL = ".partial"  # a checkpoint on its way in or out

Tree = TypeVar("Tree")  # of arrays


class Restored(NamedTuple, Generic[Tree]):
    step: int
    state: Tree
    progress: dict[str, Any]


class _DamagedError(Exception):
    """An older checkpoint may do."""


def _by_path(tree: object) -> dict[str, jax.Array]:
    """Flat names outlast changes to the classes of optax's states."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=":"): leaf for path, leaf in leaves}


def _checkpointer() -> ocp.Checkpointer:
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it also raises
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler())


class Checkpoints:
    """The newest two are kept. One that a kill cut short is never seen.

    Every host must make the same calls.
    """

    def __init__(self, run_folder: Path) -> None:
        self._folder = (run_folder / CHECKPOINTS).absolute()
        names = [path.name for path in self._folder.glob("*")]
        self.steps = sorted(int(name) for name in names if name.isdecimal())

    def save(
        self,
        step: int,
        state: object,
        progress: Mapping[str, object],
        add_files: Callable[[Path], None] | None = None,
    ) -> None:
        if step in self.steps:
            return
        partial = self._folder / _PARTIAL
        try:
            self._tidy()
            cluster.barrier("the checkpoints are tidy")
            _write(partial, state, progress)
            if cluster.is_first():
                if add_files:
                    add_files(partial)
                checksums.write(partial)
                partial.rename(self._folder / str(step))
            self.steps.append(step)
            self._remove(self.steps[:-_KEPT])
        except OSError as error:
            raise CodeclabError(
                f"{self._folder}: cannot be written ({one_line(error):.200}); free some space, and "
                "run again to resume from the previous checkpoint"
            ) from None
        finally:
            self._tidy()

    def resume(self, like: Tree) -> Restored[Tree] | None:
        """As `restore`. Damaged checkpoints after that one go, since their steps come again."""
        restored = self.restore(like)
        if restored:
            cluster.barrier("every host has restored")
            self._remove([step for step in self.steps if step > restored.step])
        return restored

    def restore(self, like: Tree, *, partial: bool = False) -> Restored[Tree] | None:
        """The newest sound checkpoint, on the devices of `like`, whichever ones saved it.

        With `partial`, the checkpoint may hold more arrays than `like` does.
        """
        faults: list[str] = []
        for step in reversed(self.steps):
            try:
                restored = Restored(step, *_read(self._folder / str(step), like, partial))
            except _DamagedError as fault:
                faults.append(str(fault))
                continue
            if faults and cluster.is_first():
                warn(f"{faults[0]}; going on from step {step}")
            return restored
        if faults:
            raise CodeclabError(
                f"{faults[0]}, and no older checkpoint is intact; restore a copy, or remove "
                f"{self._folder} to start again"
            )
        return None

    def _remove(self, steps: list[int]) -> None:
        self.steps = [step for step in self.steps if step not in steps]
        for step in steps if cluster.is_first() else []:
            self._tidy()
            if (path := self._folder / str(step)).exists():
                shutil.rmtree(path.rename(self._folder / _PARTIAL), ignore_errors=True)

    def _tidy(self) -> None:
        """Remove what a kill or a full disk has cut short."""
        for pattern in (_PARTIAL, "*.orbax-checkpoint-tmp*") if cluster.is_first() else ():
            for path in self._folder.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)


def _write(path: Path, state: object, progress: Mapping[str, object]) -> None:
    """Raises OSError, whatever has failed to write."""
    items = ocp.args.Composite(
        arrays=ocp.args.StandardSave(_by_path(state)),
        progress=ocp.args.JsonSave({"format_version": FORMAT_VERSION, **progress}),
    )
    try:
        with late_writes.hushed(), _checkpointer() as checkpointer:
            checkpointer.save(path, args=items)
    except (OSError, ValueError) as error:  # TensorStore raises the second
        code = re.search(r"os_error_code='(\d+)'", str(error))
        raise OSError(os.strerror(int(code[1])) if code else one_line(error)) from None


def _read(path: Path, like: Tree, partial: bool) -> tuple[Tree, dict[str, Any]]:
    changed = checksums.changed_file(path) if cluster.is_first() else None
    if cluster.largest(changed is not None):
        raise _DamagedError(f"{path}: is damaged ({changed or 'a file'} has changed)")

    def item(name: str, how: ocp.args.CheckpointArgs) -> dict[str, Any]:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(path, args=ocp.args.Composite(**{name: how}))[name]

    wanted = _by_path(like)
    try:
        progress = item("progress", ocp.args.JsonRestore())
        check_version(progress, FORMAT_VERSION, path)
        how = ocp.checkpoint_utils.construct_restore_args(wanted)
        arrays = item("arrays", ocp.args.PyTreeRestore(wanted, how, partial_restore=partial))
    except CodeclabError:
        raise
    except Exception as error:  # TensorStore and Orbax raise many kinds
        if ran_out(error):  # the checkpoint may be sound, and must not be given up
            raise
        cause = f"{one_line(error):.200}"
        if not (path / checksums.FILE).exists():
            raise _DamagedError(f"{path}: is damaged, or of another model ({cause})") from None
        raise CodeclabError(
            f"{path}: holds other variables than this run's ({cause}); use the model, the frozen "
            "parts and the optimiser that made it"
        ) from None
    del progress["format_version"]
    state = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in wanted])
    return state, progress
