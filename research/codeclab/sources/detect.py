"""Finding out which kind of source a path or URL is, and opening it."""

import re
from collections.abc import Collection

from codeclab.errors import CodeclabError, unless_bad_input
from codeclab.formats.audio.reading import is_audio_name
from codeclab.sources import text
from codeclab.sources.advice import working_manifests
from codeclab.sources.base import Source, SourceOptions
from codeclab.sources.folders.audio import AudioFolder
from codeclab.sources.folders.joined import JoinedSource
from codeclab.sources.folders.loose_lists import LooseLists
from codeclab.sources.manifests import lhotse
from codeclab.sources.manifests.json_rows import JsonManifest, MoshiManifest
from codeclab.sources.manifests.kaldi import KaldiManifest
from codeclab.sources.manifests.tables import FairseqManifest, TableManifest
from codeclab.sources.paths import Folder, SearchPath
from codeclab.sources.shards import tar_manifests
from codeclab.sources.shards.parquet import TABLE_MARKS, TableShards
from codeclab.sources.shards.webdataset import TarShards
from codeclab.sources.unused import (
    AUDIO,
    METADATA,
    SHARD,
    Unused,
    kind_of,
    note_unused,
    walk_source,
)
from codeclab.storage.files import PathLike
from codeclab.storage.locations import Location, is_url

_USUAL_MANIFESTS = ("wav.scp", "metadata.jsonl", "metadata.csv")
_TABLES = (".parquet", ".arrow")
_NUMBER_RANGE = re.compile(r"\{(\d+)\.\.(\d{1,7})\}")


def open_source(where: PathLike, options: SourceOptions) -> Source:
    """The rows of a folder, a manifest, or a pattern of shards, at a path or an fsspec URL."""
    location = Location.of(where)
    if location.is_file():
        source = open_file(location, options)
    elif location.is_dir():
        source = _folder(location, options)
    elif found := _shards(location.shown, _expand(location), options):
        source = found
    else:
        raise CodeclabError(
            f"{location}: does not exist; give a folder, a manifest, or a pattern of .tar or "
            ".parquet files"
        )
    parts = source.parts.values() if isinstance(source, JoinedSource) else [source]
    if options.columns is not None and not any(isinstance(part, TableManifest) for part in parts):
        raise CodeclabError(f"{source.name}: is not a table or a list; leave out --columns")
    return source


def _expand(location: Location) -> list[Location]:
    """The files of a pattern: `train-*.parquet`, or WebDataset's `part-{000..127}.tar`."""
    if not (match := _NUMBER_RANGE.search(location.shown)):
        return location.glob() if "*" in location.shown or "?" in location.shown else []
    before, after = location.shown[: match.start()], location.shown[match.end() :]
    numbers = range(int(match[1]), int(match[2]) + 1)
    return [Location.of(f"{before}{n:0{len(match[1])}}{after}") for n in numbers]


def _shards(name: str, files: list[Location], options: SourceOptions) -> Source | None:
    """A source of the tar files among `files`, or else of the tables. The rest are unused."""
    shards = [file for file in files if kind_of(file.name) == SHARD]
    tars = [file for file in shards if not file.name.lower().endswith(_TABLES)]
    if any(re.fullmatch(r"cuts\.\d+\.jsonl(\.gz)?", file.name) for file in files):
        tars = [file for file in tars if file.name.startswith("recording.")]  # not Shar's features
        files = tars or files
    if not shards:
        return None
    source = _by_content(name, tars or shards, options)
    used = {file.path for file in tars or shards}
    for file in files:
        if file.path not in used and not (tars and tar_manifests.is_known(file)):
            note_unused(source.unused, file.shown, file)
    return source


def _by_content(
    name: str, shards: list[Location], options: SourceOptions, manifest: str | None = None
) -> Source:
    head = shards[0].read(0, 8)
    if head.startswith(TABLE_MARKS) or shards[0].name.lower().endswith(_TABLES):
        return TableShards(name, shards, options, is_arrow=head.startswith(TABLE_MARKS[1:]))
    return TarShards(name, shards, options, lambda file: _manifest(file, options), manifest)


def _folder(folder: Location, options: SourceOptions) -> Source:
    """A folder is read by its manifests if it has any, else by its audio files, else as shards."""
    parts: dict[str, Source] = {}  # by their folder
    others: list[Location] = []
    has_clips, lists = False, LooseLists()
    for prefix, sizes in walk_source(folder):
        lists.add(prefix, sizes)
        if not prefix.startswith(tuple(f"{inner}/" for inner in parts)):
            part = _manifest_in(folder, prefix, sizes, options)
            if part and not prefix:
                return part
            parts |= {prefix.rstrip("/"): part} if part else {}
        has_clips = has_clips or any(map(is_audio_name, sizes))
        others += [] if has_clips else [folder / (prefix + name) for name in filter(kind_of, sizes)]
    if parts:
        return JoinedSource(folder, parts, options, lists.found())
    if not has_clips and (shards := _shards(folder.shown, others, options)):
        return shards
    source = AudioFolder(folder, options, lists.found())
    if not has_clips and next(source.scan(), None) is None:  # a scan knows audio by content too
        raise _has_no_audio(folder, source.unused, options)
    return source


def _has_no_audio(folder: Location, unused: Unused, options: SourceOptions) -> CodeclabError:
    if AUDIO in unused:
        return CodeclabError(
            f"{folder}: its audio, such as {unused[AUDIO][0].name}, has no header that gives its "
            "sample rate, or is in a format that cannot be read; convert it to FLAC"
        )
    files = (file for noted in unused.values() for file in noted)
    found = working_manifests(files, lambda file: open_file(file, options), with_texts=False)
    cure = f"give its manifest, such as {found[0]}" if found else "check the folder"
    return CodeclabError(f"{folder}: has no audio, .tar or .parquet files; {cure}")


def _manifest_in(
    folder: Location, prefix: str, names: Collection[str], options: SourceOptions
) -> Source | None:
    """A subfolder's manifest, if it lists audio files. A table of speakers, say, is skipped."""
    usual = [name for name in _USUAL_MANIFESTS if name in names]
    if usual and not prefix:
        return _manifest(folder / usual[0], options)
    for name in (*usual, *filter(METADATA.fullmatch, names)):
        with unless_bad_input():
            part = _manifest(folder / (prefix + name), options)
            if any(row.audio and isinstance(row.audio.home, Folder) for row in part.scan()):
                return part
    return None


def open_file(file: Location, options: SourceOptions) -> Source:
    """The rows of a manifest or of one shard."""
    name = file.name.lower()
    if is_audio_name(name):
        raise CodeclabError(f"{file}: is one clip; give its folder, or use `codeclab encode`")
    if name.endswith((".xlsx", ".xls", ".ods", ".zip")):
        raise CodeclabError(f"{file}: is not a text manifest; save it as CSV, or unpack it")
    if tars := tar_manifests.shards_of(file):
        shared_manifest = file.name if name.startswith("tarred") else None
        return _by_content(file.shown, tars, options, shared_manifest)
    return _manifest(file, options)


def _manifest(file: Location, options: SourceOptions) -> Source:
    name, head = file.name.lower(), file.read(0, 262)
    if kind_of(name) == SHARD or head.startswith(TABLE_MARKS) or head[257:262] == b"ustar":
        return _by_content(file.shown, [file], options)
    if not head:  # as `codeclab segment` leaves it, if it finds no clips
        raise CodeclabError(f"{file}: the file is empty; check the step that wrote or copied it")
    if name.endswith((".scp", ".scp.gz")):
        return KaldiManifest(file, options)
    start, second = text.first_lines(file, options.encoding)
    if re.match(r"\{|\[\s*([{\]]|$)", start) or ".json" in name[-9:]:
        return _json(file, options)
    if kind_of(start) == SHARD and not re.search(r"[\t|,]", start):
        search = SearchPath(file.parent, options.audio_root)
        paths = filter(None, map(str.strip, text.lines(file, options.encoding)))
        shards = [Location.of(path) if is_url(path) else search.file(path).place for path in paths]
        return _by_content(file.shown, shards, options)
    is_fairseq = FairseqManifest.starts_like(start, second) and options.columns is None
    return FairseqManifest(file, options) if is_fairseq else TableManifest(file, options)


def _json(file: Location, options: SourceOptions) -> Source:
    manifest = JsonManifest(file, options)
    first = next((row.fields for row in manifest.rows() if not row.fault), {})
    if kind := lhotse.lhotse_kind(first, options):
        wants_texts = kind == "recordings" and options.text_column != ""
        if supervisions := wants_texts and lhotse.beside(file, "recordings", "supervisions"):
            return lhotse.LhotseManifest(supervisions, options, "supervisions")
        return lhotse.LhotseManifest(file, options, kind)
    return MoshiManifest(file, options) if MoshiManifest.fits(manifest, first) else manifest
