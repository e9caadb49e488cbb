"""The files and folders that an evaluation writes. They are checked before the work begins."""

import contextlib
import functools
import itertools
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from codeclab.errors import CodeclabError
from codeclab.evaluation.cache import ScoreCache, digest
from codeclab.evaluation.inputs.matching import file_name
from codeclab.evaluation.inputs.systems import OperatingPoint
from codeclab.evaluation.report.report import SUFFIXES, Report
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
    """A table may replace any file, since the user named it. JSON and HTML replace only ours."""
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
    root: PathLike,
    points: Sequence[OperatingPoint],
    names: Iterable[str],
    inputs: Iterable[PathLike],
    clip_files: Iterable[str],
) -> dict[OperatingPoint, Path]:
    """Make a folder under `root` for each point's audio, which will have these `names`.

    Raises:
        CodeclabError: If a folder overlaps one of the `inputs`, or holds one of the
            `clip_files`, files that are not ours, or files that would stay beside the new ones.
    """
    folders = {point: Path(root).expanduser() / file_name(point.title) for point in points}
    if len({folder.name.casefold() for folder in folders.values()}) < len(points):
        raise CodeclabError(f"{root}: two systems would share a folder; give them other names")
    sources = [Path(path).expanduser().resolve() for path in inputs]
    replaced = set(names)
    being_read = functools.cache(lambda: {Path(file).resolve() for file in clip_files})
    for folder in folders.values():
        check_writable(folder)
        for source in sources:
            if folder.resolve().is_relative_to(source) or source.is_relative_to(folder.resolve()):
                raise CodeclabError(
                    f"{folder}: overlaps {source}, which is being read; save the audio elsewhere"
                )
        if any(folder.glob("*")) and not (folder / _AUDIO_MARK).exists():
            raise CodeclabError(f"{folder}: holds files already; move them, or save elsewhere")
        present = list(folder.rglob("*.wav"))
        if clip := next((file for file in present if file.resolve() in being_read()), None):
            raise CodeclabError(f"{clip}: is being read; save the audio elsewhere")
        saved = (file.relative_to(folder).as_posix() for file in present)
        if other := next((name for name in saved if name not in replaced), None):
            raise CodeclabError(
                f"{folder}: has {other} of an earlier evaluation, which would pass for this one's; "
                "delete that folder, or save elsewhere"
            )
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _AUDIO_MARK).touch()
    return folders


def remove_earlier_audio(
    folders: Iterable[Path], names: Iterable[str], saved: Container[Path]
) -> None:
    """A clip that has failed this time wrote no file, and an earlier one would pass for it."""
    for folder, name in itertools.product(folders, names):
        if folder / name not in saved:
            (folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def score_cache(files: Sequence[Path], identity: Sequence[str]) -> Iterator[ScoreCache]:
    """The run's cache, beside the report or else in the cache folder. Success deletes it."""
    if files:
        cache = ScoreCache(files[0].with_suffix(".partial.sqlite"))
    else:
        try:
            cache = ScoreCache(cache_dir() / "evaluations" / f"{digest(identity)[:24]}.sqlite")
        except (CodeclabError, RuntimeError):  # no writable home, or the same run is under way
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
