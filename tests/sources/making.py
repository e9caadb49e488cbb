"""Small sources, and what is read from them."""

import io
import json
import tarfile

import numpy as np

from codeclab.corpus.inputs.listing import Listing
from codeclab.sources.base import SourceOptions
from codeclab.sources.detect import open_source
from tests.formats.audio.making import LONG, saved

A, B = LONG[24_000:36_000], LONG[48_000:62_400]  # 0.5 and 0.6 s
WAV_A, WAV_B = saved(A, "WAV"), saved(B, "WAV")
TALK = saved(LONG[:48_000], "WAV")
CALL = saved(np.stack([LONG[:48_000], LONG[48_000:96_000]], axis=1), "WAV")


def opened(path, **options):
    source = open_source(path, SourceOptions(**options))
    count = len(Listing(source))
    return source, list(source.select([range(count)]))


def samples(source, row):
    """`source` may be a reader."""
    return np.concatenate(list(getattr(source, "reader", source).read(row, 24000)))


def assert_rows(path, expected, **options):
    """`expected` has each row's text and samples. Returns the rows' fields."""
    source, rows = opened(path, **options)
    rows = [row._replace(fields=source.reader.complete(row)) for row in rows]
    assert [source.value(row, "text") for row in rows] == [text for text, _ in expected]
    for row, (_, wave) in zip(rows, expected, strict=True):
        np.testing.assert_array_equal(samples(source, row), wave)
    return [row.fields for row in rows]


def write(folder, files):
    """Each file's content is bytes, text, or a list of rows for JSON Lines."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "".join(f"{json.dumps(row)}\n" for row in content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path
