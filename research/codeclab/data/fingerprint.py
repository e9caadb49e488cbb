"""A digest of which audio some rows hold, by which a training run knows its data again."""

import hashlib
import os
from collections.abc import Iterable

from codeclab.corpus.inputs.stored_audio import CorpusReader
from codeclab.errors import CodeclabError
from codeclab.sources.base import Row, Source


def fingerprint(source: Source, rows: Iterable[Row] | None = None) -> str:
    """Covers each row's file name and segment, or else the audio that the row holds, in order.

    It opens no file, and leaves out absolute folders and file times, so that data can be copied
    elsewhere. By default it is of all the source's rows.
    """
    digest = hashlib.sha256()
    for row in source.scan() if rows is None else rows:
        digest.update(ascii(_identity(source, row)).encode())
    return digest.hexdigest()[:16]


def corpus_fingerprint(source: Source) -> str:
    """Of the samples that a corpus's rows hold, which no file name tells. Empty for other sources.

    It is stored beside `fingerprint` and not within it, so that older runs still resume.
    """
    if not isinstance(source.reader, CorpusReader):
        return ""
    parts = [None if row.fault else source.reader.part(row) for row in source.scan()]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _identity(source: Source, row: Row) -> object:
    if row.fault or row.audio is None:
        return None
    if row.audio.home is None:
        return source.reader.audio_key(row, since=0)
    name = str(row.audio.name)
    try:
        return os.path.basename(name) if os.path.isabs(name) else name, source.reader.part(row)
    except CodeclabError:  # its times are wrong, as reading it will say
        return None
