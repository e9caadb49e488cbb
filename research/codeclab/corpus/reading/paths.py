"""Strings as an export gives them: without the user's folders, logins or tokens.

Every string of a column is looked at, at any depth, and whatever the column is called.

| in a string                   | becomes                                                   |
|-------------------------------|-----------------------------------------------------------|
| a web address                 | itself, with no login and only a query that names a video |
| a path, or a file's address   | what follows the folder that the column's paths share     |
| such paths on several disks   | the same for each disk, after `folder-1/`, `folder-2/`... |

Strings that differed and would come out equal are numbered.
"""

import os
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from codeclab.formats.audio.reading import is_audio_name

_ROOT = r"(?:~[\w.-]*[/\\]|(?:\.\.[/\\])+|[A-Za-z]:[/\\]|\\\\|/)"
_SCHEME = r"[A-Za-z][\w+.:-]*://"
_WHOLE_PATH = re.compile(rf"{_ROOT}[^\n\"|]*")
# Inside other text, such as a command or a note, a path ends at a space unless it is quoted.
_INSIDE_TEXT = re.compile(
    rf"{_SCHEME}[^\s\"'<>|]+|(?<=\"){_ROOT}[^\"\n]+(?=\")|(?<='){_ROOT}[^'\n]+(?=')"
    rf"|(?<![^\s=:,;(\[]){_ROOT}[^\s\"'<>|,;]+"
)
_URL = re.compile(
    rf"({_SCHEME})(?:[^?#]*?@(?=[^/@]*(?:[/?#]|$)))?([^?#]*)(?:\?([^#]*))?.*", re.DOTALL
)
_PUBLIC_PARAMETERS = ("v", "t", "list", "start", "end")  # of video sites; any other may be a secret
_NAMES_FILES = re.compile("audio|wav|path|file", re.IGNORECASE)
_MOUNTS = ("mnt", "media", "volumes", "net")
_HOMES = ("home", "users")


class _Path(NamedTuple):
    disk: str  # its start, which is never shown: a bucket, a mount or a home folder
    rest: str


def hider(values: Iterable[object], column: str) -> Callable[[object], object] | None:
    """What makes each of a column's values fit to publish. None if all are so already."""
    strings = dict.fromkeys(string for value in values for string in _strings(value))
    found = {string: places for string in strings if (places := _places(string))}
    paths = {text: _as_path(text, column) for places in found.values() for _, text in places}
    shortened = _shortened({text: path for text, path in paths.items() if path})

    def hidden(string: str) -> str:
        for start, text in reversed(found[string]):
            new = shortened[text] if text in shortened else _public_url(text)
            string = string[:start] + new + string[start + len(text) :]
        return string

    changed = {string: new for string in found if (new := hidden(string)) != string}
    _keep_different(changed, set(strings) - changed.keys())
    return (lambda value: _replaced(value, changed)) if changed else None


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


def _places(string: str) -> list[tuple[int, str]]:
    """The paths and URLs in a string, each with where it starts."""
    if "/" not in string and "\\" not in string:
        return []
    inside = [(m.start(), m[0]) for m in _INSIDE_TEXT.finditer(string) if _is_address(m[0])]
    # One that is the whole string may have spaces in it.
    is_one = not inside[1:] and (_WHOLE_PATH.fullmatch(string) or re.match(_SCHEME, string))
    return [(0, string)] if is_one and _is_address(string) else inside


def _is_address(text: str) -> bool:
    """False for phonemes between slashes, as in `/həloʊ/`, `/k/ /æ/ /t/` or `/a/b/`."""
    if re.match(_SCHEME, text) or not text.startswith("/"):
        return True
    first, *others = text.strip("/").split("/")
    if not others:
        return bool(re.fullmatch(r"[^/]+\.[A-Za-z]\w{0,8}", text[1:]))
    has_a_name = any(re.search(r"[A-Za-z0-9]{3}", part) for part in (first, *others))
    return has_a_name and not others[0].isspace() and not others[0].startswith(" ")


def _public_url(url: str) -> str:
    match = _URL.fullmatch(url)
    assert match is not None
    pairs = [p for p in urllib.parse.parse_qsl(match[3] or "") if p[0] in _PUBLIC_PARAMETERS]
    return match[1] + match[2] + (f"?{urllib.parse.urlencode(pairs)}" if pairs else "")


def _as_path(text: str, column: str) -> _Path | None:
    """None for a web address that is not that of a file of the data set."""
    if url := _URL.fullmatch(text):
        is_web = url[1].lower().startswith("http")
        is_file = is_audio_name(url[2]) or (
            _NAMES_FILES.search(column) and "." in url[2].rpartition("/")[2]
        )
        if is_web and not (is_file and "/" in url[2]):
            return None
        # A store's names may hold a `?` or a `#`. Only a web address has a query.
        address = url[2] if is_web or "=" in (url[3] or "") else text[url.start(2) :]
        root, parts, depth = url[1], address.strip("/").split("/"), 1
    else:
        start = re.match(_ROOT, text)
        assert start is not None
        root, parts = start[0], re.split(r"[/\\]", text[start.end() :].rstrip("/\\"))
        depth = 2 if root == "\\\\" or parts[0].casefold() in _MOUNTS else int(root == "/")
    # A file's own name stays, unless it is that of a home folder.
    depth = min(depth, len(parts) - 1)
    homes = [at + 2 for at, part in enumerate(parts[:4]) if part.casefold() in _HOMES]
    is_home_itself = homes and homes[0] == len(parts) and "." not in parts[-1]
    depth = len(parts) if is_home_itself else min(max([depth, *homes[:1]]), len(parts) - 1)
    return _Path(root + "/".join(parts[:depth]), "/".join(parts[depth:]))


def _shortened(paths: Mapping[str, _Path]) -> dict[str, str]:
    folders: dict[str, set[str]] = {}
    for disk, rest in paths.values():
        folders.setdefault(disk, set()).add(rest[: rest.rfind("/") + 1])
    starts = {}
    for number, (disk, inner) in enumerate(folders.items(), 1):
        shared = os.path.commonprefix(list(inner))  # noqa: RUF071 (cut at a slash just below)
        starts[disk] = f"folder-{number}/" if len(folders) > 1 else "", shared.rfind("/") + 1
    return {
        text: starts[disk][0] + rest[starts[disk][1] :] or "folder"
        for text, (disk, rest) in paths.items()
    }


def _keep_different(changed: dict[str, str], taken: set[str]) -> None:
    """Number the strings that would equal another. A hash would let a weak token be guessed."""
    last_number: dict[str, int] = {}
    for string, new in changed.items():
        while changed[string] in taken:
            last_number[new] = last_number.get(new, 1) + 1
            changed[string] = f"{new}#{last_number[new]}"
        taken.add(changed[string])
