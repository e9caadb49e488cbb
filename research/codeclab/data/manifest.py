"""The manifest of a latent dataset: a JSON list of paths, texts and frame counts."""

import json
import math
import os
from pathlib import Path
from typing import Any

from codeclab.checks import brief
from codeclab.errors import CodeclabError, one_line
from codeclab.storage.files import read_head


def read_manifest(
    path: Path, max_frames: float, text_field: str
) -> tuple[list[dict[str, Any]], int]:
    """The checked entries of at most `max_frames` frames, and how many entries there are in all."""
    listed = _read_list(path)
    kept = []
    for index, entry in enumerate(listed):
        name = f"{path}, entry {index}"
        if not isinstance(entry, dict):
            raise CodeclabError(f"{name}: it is {_show(entry)}; expected an object")
        # 412.0 is as good as 412: pandas writes it, and torch's dataset only compares the number.
        frames = _field(name, entry, "latent_frames")
        if type(frames) not in (int, float) or not -math.inf < frames < 1 << 53:
            raise CodeclabError(
                f"{name}: latent_frames is {_show(frames)}; give a frame count, without quotes"
            )
        if frames <= max_frames:
            _check_path(name, _field(name, entry, "latent_path"))
            check_text(name, _field(name, entry, text_field), text_field)
            kept.append(entry)
    return kept, len(listed)


def check_text(name: str, text: object, field: str) -> None:
    if not isinstance(text, str):
        raise CodeclabError(f"{name}: {field} is {_show(text)}; give a string, which may be empty")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise CodeclabError(
            f"{name}: {field} has the lone surrogate {text[error.start]!a} at character "
            f"{error.start}, which UTF-8 cannot encode; remove it"
        ) from None


def find_latent(listed: str, folders: tuple[str, ...]) -> str:
    """The file that a `latent_path` means: the first that exists, else the likeliest."""
    spellings = dict.fromkeys([listed, listed.replace("\\", "/")])  # Windows writes backslashes
    candidates = [os.path.join(folder, spelling) for spelling in spellings for folder in folders]
    return next(filter(os.path.exists, candidates), candidates[0])


def _read_list(path: Path) -> list[object]:
    read_head(path)
    try:
        listed = json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise CodeclabError(f"{path}: byte {error.start} is not UTF-8; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        several = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data"
        cure = "a manifest is one JSON list, not JSON Lines" if several else "expected a JSON list"
        raise CodeclabError(f"{path}: invalid JSON ({one_line(error)}); {cure}") from None
    if not isinstance(listed, list):
        raise CodeclabError(
            f"{path}: holds no JSON list; expected a list of objects with latent_path, text and "
            "latent_frames (open a tokenized corpus with codeclab.open_corpus first)"
        )
    return listed


def _field(name: str, entry: dict[str, Any], key: str) -> Any:
    if key not in entry:
        raise CodeclabError(f"{name}: it has no {key!r}, only {_show(list(entry))}; add that key")
    return entry[key]


def _check_path(name: str, value: object) -> None:
    try:
        usable = isinstance(value, str) and value and b"\0" not in os.fsencode(value)
    except UnicodeEncodeError:
        usable = False
    if not usable:
        raise CodeclabError(f"{name}: latent_path is {_show(value)}; give the path of a file")


def _show(value: object) -> str:
    return "null" if value is None else brief(value)
