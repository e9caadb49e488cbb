"""Latents beside a corpus's codes, as the TTS loader and the torch dataset read them."""

import functools
import io
import re
from collections.abc import Callable, Iterator

import numpy as np
import xxhash

from codeclab.corpus.format import shards
from codeclab.corpus.format.columns import to_json
from codeclab.corpus.format.layout import LATENTS, MANIFEST_FILE
from codeclab.corpus.format.own_columns import CODES, FRAMES, LATENT_PATH, OFFSET
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.format.shards import StoredRow
from codeclab.errors import CodeclabError
from codeclab.formats.latents.torch_pt import write_pt
from codeclab.storage.locations import Location

_NAME = r"\d{9,}(-[0-9a-f]{16})?\.pt"
_PATH = re.compile(rf"{LATENTS}/\d+/{_NAME}")
_FILE_OR_PARTIAL = re.compile(rf"{_NAME}|\.{_NAME}\.\w+\.partial")


def path_for(shard: int, number: int, row: StoredRow) -> str:
    """Within the corpus. Rows keep their paths as they move, so a number alone may be in use."""
    content = xxhash.xxh3_64_hexdigest(row[CODES].tobytes() + ascii(row.get(OFFSET)).encode())
    return f"{LATENTS}/{shard:06}/{number:09}-{content}.pt"


def file_of(folder: Location, row: StoredRow) -> Location:
    """A corpus from elsewhere must not name a file outside its folder."""
    if not _PATH.fullmatch(path := row[LATENT_PATH]):
        raise CodeclabError(f"{folder}: a shard has the latent_path {path!r}; delete that shard")
    return folder / path


def write(file: Location, latents: np.ndarray) -> None:
    """Store [frames, width] as a [width, frames] tensor."""
    data = io.BytesIO()
    write_pt(data, latents.T)
    file.write(data.getvalue())


def restore(plan: Plan, folder: Location, dequantize: Callable[[np.ndarray], np.ndarray]) -> None:
    """Make deleted files of quantized latents again, from the codes."""
    names_in = functools.lru_cache(64)(lambda parent: set(parent.names()))
    for shard in shards.open_shards(plan, folder, range(plan.num_shards)).values():
        files = [file_of(folder, row) for row in shard.rows([LATENT_PATH])]
        missing = [at for at, file in enumerate(files) if file.name not in names_in(file.parent)]
        codes = shard.columns([CODES])[CODES] if missing else []
        for position in missing:
            write(files[position], dequantize(codes[position]))


def remove_unused(plan: Plan, folder: Location) -> None:
    """Delete the files of rows that are gone."""
    used = {entry["latent_path"] for entry in _entries(plan, folder)}
    for shard in filter(str.isdecimal, (folder / LATENTS).names()):
        for name in filter(_FILE_OR_PARTIAL.fullmatch, (folder / LATENTS / shard).names()):
            if (path := f"{LATENTS}/{shard}/{name}") not in used:
                (folder / path).remove()


def write_manifest(plan: Plan, folder: Location) -> None:
    """Its paths are relative, so the folder can be moved."""
    data = ("[\n" + ",\n".join(map(to_json, _entries(plan, folder))) + "\n]\n").encode()
    file = folder / MANIFEST_FILE
    if not file.is_file() or file.read() != data:  # every host of a later run comes here
        file.write(data)


def _entries(plan: Plan, folder: Location) -> Iterator[dict[str, object]]:
    text_column = "text" if "text" in plan.schema.names else plan.text_column or ""
    for shard in shards.open_shards(plan, folder, range(plan.num_shards)).values():
        for row in shard.rows([LATENT_PATH, text_column, FRAMES]):
            text = "" if row.get(text_column) is None else str(row[text_column])
            yield {"latent_path": row[LATENT_PATH], "text": text, "latent_frames": row[FRAMES]}
