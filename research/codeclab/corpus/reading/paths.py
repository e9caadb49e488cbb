"""Strings as an export gives them: without the user's folders, logins or tokens.

Every string of every column is looked at, at any depth.

| in a string                   | becomes                                                   |
|-------------------------------|-----------------------------------------------------------|
| a web address                 | itself, with no login and only a query that names a video |
| a path, or a file's address   | what follows the folder that the column's paths share     |
| paths of several such folders | the same, after `folder-1/`, `folder-2/` and so on        |

A string has one form in the whole export. Strings that would come out equal are numbered.
"""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from codeclab.formats.audio.reading import is_audio_name

_SEPARATOR = r"\\?/|\\+"  # JSON text may have \/ for a slash, and \\ for a backslash
_ROOT = r"(?:~[\w.-]*[/\\]|(?:\.\.[/\\])+|[A-Za-z]:[/\\]+|\\?/|\\\\)"
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*(?:::[A-Za-z0-9]+)*://"
_ENDS = "\\s\"'`<>|{}\u201c\u201d\u2018\u2019\u3001\u3002\uff0c"  # no address goes on past these
_LOGIN = r"(?:[^/@\s]*@|[^/:@\s]*:(?!\d+(?:[/?#]|$))[^@\s]*@)*"
_BARE_HOST = r"(?<![\w./@-])(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}(?=/[^\s?]*\?\w+=)"
_INSIDE_TEXT = re.compile(
    rf"(?:{_SCHEME}{_LOGIN}|{_BARE_HOST})[^{_ENDS}]*[^{_ENDS}.,;:!?)\]]"
    rf"|(?<=\"){_ROOT}[^\"\n]+(?=\")|(?<='){_ROOT}[^'\n]+(?=')"  # quoted, with its spaces
    rf"|(?<![A-Za-z0-9_./\\~-]){_ROOT}[^{_ENDS},;]+"
)
_URL = re.compile(
    rf"({_SCHEME}|(?={_BARE_HOST})){_LOGIN}([^?#;]*)[^?#]*(?:\?([^#]*))?.*", re.DOTALL
)
# A video's id and times. Any other parameter may be a secret.
_PUBLIC = re.compile(r"(?:v|list)=[\w-]{1,34}|(?:t|start|end)=[\d.hms]{1,9}", re.ASCII)
_SECRETS = re.compile(rf"(?<=://){_LOGIN}|\?[\w.~%-]+=\S*?(?=::|[,:)]?(?:\s|$))")
_NAMES_FILES = re.compile("audio|wav|path|file|dir|folder", re.IGNORECASE)
_BEFORE_A_PATH = "\"'`<>|{([=:,;@"
_IN_A_HOME = re.compile(r"/(?:home|Users)/[^/]+/")
_HOMES = ("home", "homes", "home1", "home2", "users")
_MOUNTS = ("mnt", "media", "volumes", "net")
_DISKS = (*_MOUNTS, "fsx", "gpfs", "lustre", "nfs", "root", "scratch", "tmp")
# tar drops a path's first slash, so only its folders show that a member's name was a full path.
_WAS_ABSOLUTE = re.compile(
    rf"(?:(?:[^/\n]+/)*(?:{'|'.join(_HOMES)})|(?:\./)?(?:{'|'.join(_DISKS)}))/[^/\n]+/[^\n]+",
    re.IGNORECASE,
)
_USUAL_ROOTS = (
    *(
        *_HOMES,
        *_MOUNTS,
        "content",
        "data",
        "datasets",
        "export",
        "fsx",
        "gpfs",
        "kaggle",
        "lustre",
    ),
    *(
        "nfs",
        "opt",
        "project",
        "projects",
        "root",
        "scratch",
        "srv",
        "storage",
        "tmp",
        "usr",
        "var",
    ),
    *("work", "workspace"),
)
Hider = Callable[[object], object]


class _Path(NamedTuple):
    parts: tuple[str, ...]  # the first is its root or scheme
    hidden: int  # how many of them are never shown: a bucket, a mount or a home folder


def hiders(
    columns: Sequence[str], values_of: Callable[[str], Iterable[object]]
) -> dict[str, Hider]:
    """For each column that needs one, what makes each of its values fit to publish."""
    found: dict[str, dict[str, list[tuple[int, str]]]] = {}
    paths: dict[str, _Path] = {}
    shared: list[tuple[str, ...]] = []
    for column in columns:
        values = list(values_of(column))
        strings = dict.fromkeys(s for value in values for s in _strings(value))
        keys = {str(key) for value in values if isinstance(value, Mapping) for key in value}
        label = " ".join([column, *keys])  # a record's keys may say that it names files
        names_members = "__key__" in columns and bool(
            column in ("__key__", "id") or _NAMES_FILES.search(label)
        )
        found[column] = {s: places for s in strings if (places := _places(s, label, names_members))}
        texts = (text for places in found[column].values() for _, text in places)
        own = {text: path for text in texts if (path := _as_path(text, label))}
        shared += _shared_folders(own.values())
        paths |= own
    shortened = _shortened(paths, shared)

    changed: dict[str, str] = {}
    for string, places in (item for strings in found.values() for item in strings.items()):
        new = string
        for start, text in reversed(places):
            shown = shortened[text] if text in shortened else _public_url(text)
            new = new[:start] + shown + new[start + len(text) :]
        changed |= {string: new} if new != string else {}
    names = [column for column in columns if found[column].keys() & changed.keys()]
    shown_as = set(changed.values())
    strings_now = (s for column in names for value in values_of(column) for s in _strings(value))
    _keep_different(changed, {s for s in strings_now if s in shown_as and s not in changed})
    return dict.fromkeys(names, lambda value: _replaced(value, changed))


def without_secrets(text: str) -> str:
    """A name or a message, without the logins and the queries of the URLs in it."""
    return _SECRETS.sub("", text) if "://" in text else text


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _replaced(value: object, changed: Mapping[str, str]) -> object:
    if isinstance(value, Mapping):
        return {_replaced(key, changed): _replaced(item, changed) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_replaced(item, changed) for item in value)
    return changed.get(value, value) if isinstance(value, str) else value


def _places(string: str, column: str, names_members: bool) -> list[tuple[int, str]]:
    """The paths and URLs in a string, each with where it starts."""
    if "/" not in string and "\\" not in string:
        return []
    names_files = bool(_NAMES_FILES.search(column))
    inside = [
        (found.start(), found[0])
        for found in _INSIDE_TEXT.finditer(string)
        if _is_address(found[0], False) and not _continues_a_name(found)
    ]
    if names_members and not inside and _WAS_ABSOLUTE.fullmatch(string):
        return [(0, string)]
    # A string that is one address may have spaces in it, unless it is a sentence.
    is_one = not inside[1:] and re.fullmatch(rf"(?:{_ROOT}|{_SCHEME})[^\n\"|]*", string)
    last_word = string.rpartition(" ")[2]
    ends_as_a_path = "/ " not in string and ("/" in last_word or _has_suffix(last_word))
    goes_on = " " not in string or names_files or ends_as_a_path
    return [(0, string)] if is_one and goes_on and _is_address(string, names_files) else inside


def _continues_a_name(found: re.Match[str]) -> bool:
    """Whether it is the rest of a relative path, as `/a.wav` is in `José/a.wav` or `Ann (2)/a.wav`.

    A folder's name may end in any character. A path starts only after a space or a delimiter, or
    else, in a script with no spaces, where it names a home folder.
    """
    if not found.start() or found[0][0] not in "/\\" or _IN_A_HOME.match(found[0]):
        return False
    before = found.string[found.start() - 1]
    if before.isspace() or before in _BEFORE_A_PATH:
        return False
    return before.isascii() or unicodedata.category(before) not in ("Po", "Ps", "Pi", "Pf")


def _is_address(text: str, is_in_column_of_files: bool) -> bool:
    """False for what a transcript may have, such as `/həloʊ/`, `/sil/ah/sil/` or `/r/politics`."""
    if not re.match(r"\\?/", text):
        return True
    first, *others = parts = [part for part in re.split(_SEPARATOR, text) if part] or [""]
    if not others:  # it has no folder to hide
        return False
    if _has_suffix(parts[-1]) and not text.endswith("/"):  # IPA has dots between syllables
        return True
    is_usual = first.casefold().rstrip("0123456789") in _USUAL_ROOTS
    has_home = any(part.casefold() in _HOMES for part in parts[:-1])
    return (
        is_in_column_of_files
        or is_usual
        or has_home
        or (len(first) > 2 and os.path.isdir(f"/{first}"))
    )


def _has_suffix(name: str) -> bool:
    return bool(re.search(r"[^\s/.]\.[A-Za-z]\w{0,8}$", name))


def _public_url(url: str) -> str:
    match = _URL.fullmatch(url)
    assert match is not None
    kept = [pair for pair in (match[3] or "").split("&") if _PUBLIC.fullmatch(pair)]
    return match[1] + match[2] + (f"?{'&'.join(kept)}" if kept else "")


def _as_path(text: str, column: str) -> _Path | None:
    """None for a web address that is not that of one of the data set's files."""
    if url := _URL.fullmatch(text):
        is_web = url[1].lower().startswith("http") or not url[1]
        is_file = is_audio_name(url[2]) or (_NAMES_FILES.search(column) and _has_suffix(url[2]))
        if is_web and not (is_file and "/" in url[2]):
            return None
        # A store's names may hold a `?` or a `#`. Only what has a `=` there is a query.
        address = url[2] if is_web or "=" in text[url.end(2) :] else text[url.start(2) :]
        parts, hidden = [url[1], *address.strip("/").split("/")], 2
    else:
        text = text if re.match(_ROOT, text) else f"/{text.removeprefix('./')}"
        root = re.match(_ROOT, text)
        assert root is not None
        parts = [
            root[0].replace("\\/", "/"),
            *filter(None, re.split(_SEPARATOR, text[root.end() :])),
        ]
        is_mount = root[0] == "\\\\" or (len(parts) > 1 and parts[1].casefold() in _MOUNTS)
        hidden = 3 if is_mount else 2 if parts[0] == "/" else 1
    # A file's own name stays. A home folder's does not, even at a path's end.
    hidden = min(hidden, len(parts) - 1)
    homes = (at + 2 for at, part in enumerate(parts[:-1]) if part.casefold() in _HOMES)
    home = min(next(homes, 0), len(parts) - is_audio_name(parts[-1]))
    return _Path(tuple(parts), max(hidden, home))


def _shared_folders(paths: Iterable[_Path]) -> list[tuple[str, ...]]:
    """For each disk that the paths are on, the deepest folder that has them all."""
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for parts, hidden in paths:
        disk, folder = parts[:hidden], parts[: max(hidden, len(parts) - 1)]
        known = shared.setdefault(disk, folder)
        if folder[: len(known)] != known:
            differs = (at for at, (a, b) in enumerate(zip(known, folder, strict=False)) if a != b)
            shared[disk] = known[: next(differs, len(folder))]
    return list(shared.values())


def _shortened(paths: Mapping[str, _Path], shared: Sequence[tuple[str, ...]]) -> dict[str, str]:
    """Each path from the outermost of the `shared` folders that has it and hides its disk."""
    folders, starts = set(shared), {}
    for text, (parts, hidden) in paths.items():
        starts[text] = next(
            parts[:n] for n in range(hidden, len(parts) + 1) if parts[:n] in folders
        )
    numbers = {folder: number for number, folder in enumerate(dict.fromkeys(starts.values()), 1)}
    shortened = {}
    for text, folder in starts.items():
        prefix = f"folder-{numbers[folder]}/" if len(numbers) > 1 else ""
        shortened[text] = prefix + "/".join(paths[text].parts[len(folder) :]) or "folder"
    return shortened


def _keep_different(changed: dict[str, str], taken: set[str]) -> None:
    """Number the strings that would equal another. A hash would let a weak token be guessed."""
    last_number: dict[str, int] = {}
    for string, new in changed.items():
        while changed[string] in taken:
            last_number[new] = last_number.get(new, 1) + 1
            changed[string] = f"{new}#{last_number[new]}"
        taken.add(changed[string])
