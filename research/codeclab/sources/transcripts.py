"""Lists that give many clips their texts by name, as LibriSpeech's, AISHELL's and JSUT's do."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codeclab.errors import CodeclabError
from codeclab.sources import text

LISTS = (".trans.txt", "transcripts.tsv", "transcripts.txt")  # names that surely are such lists
_NAMED_AS_TEXTS = re.compile(r"transcri|(?<![a-z])(trans|texts?|prompts?|sentences?)(?![a-z])")
_NAMED_AS_OTHER = re.compile(r"translat|phon|pinyin|kana|caption|descri|summar|lexicon|hyp")
_NAME_AND_TEXT = re.compile(r"([^\s:|,;]+)(?: *[:|]|[,;])(.*)")
_SURE, _NAMED, _UNNAMED = range(3)  # how well a list's name shows that it holds transcripts


class _Listed(NamedTuple):
    rank: int
    text: str
    path: str  # of the list


class TranscriptLists:
    """Texts for the clips beside and below each list. Paths are within one folder or archive.

    Attributes:
        unused: The lists that have given no clip its text.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._texts: dict[str, dict[str, list[_Listed]]] = {}  # by folder, and by the clip's name
        self._clip_of: dict[tuple[str, str], str] = {}  # the clip that took each of those texts
        self.unused: dict[str, None] = {}

    def add(self, path: str, lines: Iterable[str], folder: str | None = None) -> None:
        """Read a list for the clips in and below `folder`, which by default is its own."""
        self.unused[path] = None
        name = posixpath.basename(path).casefold()
        texts = _from_json(lines) if name.endswith(".json") else _from_lines(lines)
        if name.endswith(LISTS):
            rank = _SURE
        elif _NAMED_AS_OTHER.search(name):
            return
        elif _NAMED_AS_TEXTS.search(name):
            rank = _NAMED
        elif 2 * sum(text.is_sentence(words) for _, words in texts) > len(texts):
            rank = _UNNAMED
        else:  # speakers or labels, perhaps
            return
        known = self._texts.setdefault(posixpath.dirname(path) if folder is None else folder, {})
        for key, words in texts:
            known.setdefault(key, []).append(_Listed(rank, words, path))

    def text_of(self, clip: str) -> str | None:
        """From the nearest list that has the clip's path or name, with or without its suffix.

        Raises:
            CodeclabError: If a listed name fits two clips, or two lists disagree.
        """
        if not self._texts:
            return None
        stem, folder = clip.rpartition(".")[0], clip
        while folder.strip("/"):
            folder = folder.rpartition("/")[0]
            start = len(folder) + 1 if folder else 0
            texts = self._texts.get(folder, {})
            for name in (clip[start:], stem[start:], *map(posixpath.basename, (clip, stem))):
                if name not in texts:
                    continue
                _, words, path = self._best(name, texts[name])
                if (first := self._clip_of.setdefault((folder, name), stem)) == stem:
                    self.unused.pop(path, None)
                    return words
                if "/" in first[start:]:  # a clip right beside the list would be the clear match
                    raise CodeclabError(
                        f"{self._source}: {name!r} in {path} may mean {first} or {stem}; give "
                        "each clip's path in that list"
                    )
        return None

    def _best(self, name: str, entries: list[_Listed]) -> _Listed:
        best = min(entries, key=lambda entry: entry.rank)
        for other in entries:
            if other.rank != best.rank or other.text == best.text:
                continue
            if other.path == best.path:
                cause = f"{best.path} gives {name!r} two texts; remove the wrong line"
            else:
                cure = (
                    "remove one"
                    if best.rank == _SURE
                    else "rename the right one to transcripts.txt"
                )
                cause = f"{best.path} and {other.path} give {name!r} different texts; {cure}"
            raise CodeclabError(f"{self._source}: {cause}")
        return best


def _from_lines(lines: Iterable[str]) -> list[tuple[str, str]]:
    """Each name and its text. Nothing if a line has a third cell, which may be the text."""
    texts = [pair for line in map(str.strip, lines) if line for pair in _readings(line)]
    return [] if any("\t" in words for _, words in texts) else texts


def _readings(line: str) -> Iterator[tuple[str, str]]:
    """A line's name and text. A colon or comma may end the name, or be a part of it."""
    if "\t" not in line and (marked := _NAME_AND_TEXT.fullmatch(line)):
        yield marked[1], marked[2].strip().replace("|", "\t")
        if not re.match(r"\S+ +[^\s:|]", line):
            return
    name, _, words = line.partition("\t" if "\t" in line else " ")
    yield name.strip(), words.strip(" ")


def _from_json(lines: Iterable[str]) -> list[tuple[str, str]]:
    """From one object, whose values are texts or objects with a `text`."""
    found = text.parse_json("".join(lines))
    values = found.items() if isinstance(found, dict) else ()
    texts = {name: v.get("text") if isinstance(v, dict) else v for name, v in values}
    return [(name, words.strip()) for name, words in texts.items() if isinstance(words, str)]
