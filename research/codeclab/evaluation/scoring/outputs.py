"""Where an evaluation writes. All of it is checked before the work begins."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codeclab.errors import CodeclabError
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.matching import file_name
from codeclab.evaluation.report.report import SUFFIXES, Report
from codeclab.evaluation.scoring.table import Row
from codeclab.storage.files import PathLike, cache_dir, check_not_inputs, check_writable, read_head

_PAGE_TITLE = b"<title>Evaluation of "
_AUDIO_MARK = ".codeclab-evaluation"  # in a folder whose audio a later evaluation may replace


def report_files(output: PathLike, page: bool) -> list[Path]:
    """The JSON file, the page, and a table if `output` names one."""
    named = Path(output).expanduser()
    if named.suffix.lower() not in SUFFIXES or named.is_dir():
        named /= "report.json"
    suffixes = [".json", ".html"] if page else [".json"]
    if named.suffix.lower() not in (".json", ".html"):
        suffixes.append(named.suffix.lower())
    return [named if named.suffix.lower() == s else named.with_suffix(s) for s in suffixes]


def check_report_files(files: Sequence[Path], inputs: Iterable[PathLike]) -> None:
    check_not_inputs(files, map(os.path.expanduser, inputs))
    for file in files:
        check_writable(file.parent)
        if file.exists() and not _is_replaceable(file):
            raise CodeclabError(
                f"{file}: exists, and is not an evaluation's report; move it, or choose another "
                "output with -o"
            )


def _is_replaceable(file: Path) -> bool:
    """A table is written only under the name that the user gave. The other two come unasked."""
    with contextlib.suppress(CodeclabError):
        if file.suffix.lower() == ".json":
            return bool(Report.load(file))
        return (
            _PAGE_TITLE in read_head(file, 1024)
            if file.suffix.lower() == ".html"
            else file.is_file()
        )
    return False


def audio_folders(
    root: PathLike, rows: Sequence[Row], inputs: Iterable[PathLike]
) -> dict[Row, Path]:
    """Makes a folder under `root` for each row. None may hold what is read, or others' files."""
    folders = {row: Path(root).expanduser() / file_name(row.title) for row in rows}
    if len({folder.name.casefold() for folder in folders.values()}) < len(rows):
        raise CodeclabError(f"{root}: two systems would share a folder; give them other names")
    sources = [Path(path).expanduser().resolve() for path in inputs]
    for folder in folders.values():
        check_writable(folder)
        for source in sources:
            if folder.resolve().is_relative_to(source) or source.is_relative_to(folder.resolve()):
                raise CodeclabError(
                    f"{folder}: overlaps {source}, which is being read; save the audio elsewhere"
                )
        if any(folder.glob("*")) and not (folder / _AUDIO_MARK).exists():
            raise CodeclabError(f"{folder}: holds files already; move them, or save elsewhere")
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _AUDIO_MARK).touch()
    return folders


@contextlib.contextmanager
def score_cache(files: Sequence[Path], identity: Sequence[str]) -> Iterator[ScoreCache]:
    """Beside the report, or else in the cache folder. It is deleted unless the block raises."""
    if files:
        cache = ScoreCache(files[0].with_suffix(".partial.sqlite"))
    else:
        try:
            cache = ScoreCache(cache_dir() / "evaluations" / f"{digest(identity)[:24]}.sqlite")
        except (CodeclabError, RuntimeError):  # a read-only home or none, or a twin that is running
            cache = ScoreCache(None)
    try:
        with contextlib.closing(cache):
            yield cache
    except KeyboardInterrupt as stop:
        if cache.path:
            stop.args = (f"interrupted; run it again to go on from the scores in {cache.path}",)
        raise
    if cache.path:
        cache.path.unlink(missing_ok=True)
