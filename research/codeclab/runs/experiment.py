"""An experiment file: `Config` and `run`, and if it likes, `sweep` and `QUICK`."""

import dataclasses
import hashlib
import importlib.util
import itertools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from codeclab.errors import CodeclabError, one_line
from codeclab.formats.run_versions import EXPERIMENT_COPY, MODULE_COPIES
from codeclab.runs import configs
from codeclab.runs.code import (
    MODULE_PREFIX,
    forget_edited,
    imported_files,
    module_name,
    note_imported,
)
from codeclab.storage.files import PathLike, read_head

Sweep = Mapping[str, Iterable[object]] | Sequence[Mapping[str, object]]
_MOST_RUNS = 10_000


@dataclasses.dataclass(frozen=True)
class Experiment:
    path: Path
    config: type
    run: Callable[..., Mapping[str, object] | None]
    sweep: Callable[[], Sweep] | None
    quick: Mapping[str, object] | None  # a setting that finishes in seconds
    code: Mapping[str, bytes]  # as it was loaded, by the names of the copies in a run's folder
    module: str  # its name in `sys.modules`
    imports: Mapping[str, Path]  # the user's modules that it imports, as `package/module.py`

    @classmethod
    def load(cls, file: PathLike) -> "Experiment":
        """Runs the file anew each time, so that a notebook sees edits to it."""
        path = Path(file).expanduser()
        read_head(path)
        source = path.read_bytes()
        name = MODULE_PREFIX + hashlib.sha256(source).hexdigest()[:12]
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise CodeclabError(f"{path}: not an experiment; give a .py file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if (folder := str(path.absolute().parent)) not in sys.path:
            sys.path.append(folder)  # as for a script, its neighbours can be imported
        forget_edited(imported_files(path))
        try:
            # From the source: bytecode is cached by size and second, and can miss a quick edit.
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            raise CodeclabError(f"{describe(error, path)}; correct the experiment") from error
        names = vars(module)
        if not dataclasses.is_dataclass(names.get("Config")) or not callable(names.get("run")):
            raise CodeclabError(
                f"{path}: not an experiment; define a dataclass Config and run(config, run)"
            )
        code = {EXPERIMENT_COPY: source}
        imports = imported_files(path)  # again, since it may have added to sys.path
        code |= {f"{MODULE_COPIES}/{key}": note_imported(file) for key, file in imports.items()}
        sweep, quick = names.get("sweep"), names.get("QUICK")
        return cls(path, names["Config"], names["run"], sweep, quick, code, name, imports)

    def modules(self) -> dict[str, tuple[str, bytes]]:
        """The path and the loaded text of its file and of each that it imports, by module name."""
        found = {self.module: (str(self.path), self.code[EXPERIMENT_COPY])}
        for key, file in self.imports.items():
            found[module_name(key)] = str(file), self.code[f"{MODULE_COPIES}/{key}"]
        return found

    def make_config(self, quick: bool, *overrides: Mapping[str, object]) -> object:
        """The defaults or the quick setting, changed by each of `overrides` in turn."""
        if quick and self.quick is None:
            raise CodeclabError(f"{self.path}: has no quick setting; add a dict named QUICK")
        return configs.make(self.config, self.quick if quick and self.quick else {}, *overrides)

    def points(self, sweep: Sweep | None) -> list[dict[str, object]]:
        """Each run's fields, from a grid of lists or a list of dicts: by default, the file's."""
        if sweep is None:
            if not callable(self.sweep):
                raise CodeclabError(f"{self.path}: has no sweep; define sweep(), or give a grid")
            sweep = self.sweep()
        listed = _grid_points(sweep) if isinstance(sweep, Mapping) else sweep or []
        points = list(itertools.islice(listed, _MOST_RUNS + 1))
        if not 0 < len(points) <= _MOST_RUNS or not all(isinstance(p, Mapping) for p in points):
            raise CodeclabError(
                f"{self.path}: the sweep must be a dict of lists or a list of dicts, and make 1 to "
                f"{_MOST_RUNS:,} runs"
            )
        return [dict(point) for point in points]


def _grid_points(grid: Mapping[str, Iterable[object]]) -> Iterator[dict[str, object]]:
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise CodeclabError(f"{name}: a grid needs a list of values; write [{values!r}]")
    for values in itertools.product(*grid.values()):
        yield dict(zip(grid, values, strict=True))


def describe(error: BaseException, path: Path) -> str:
    """One line for a fault in an experiment's own code, with the line that it came from."""
    if isinstance(error, CodeclabError):
        return str(error)
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    where = f"{path}, line {line}" if line else str(path)
    return f"{where}: {type(error).__name__}: {one_line(error):.300}"
