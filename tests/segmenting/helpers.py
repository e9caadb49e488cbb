import json
from pathlib import Path

import codeclab
from tests.recognition import tones


def segment(source, out, **options):
    """The summary of a run with the model of tones."""
    settings = {"aligner": tones.aligner(), "progress": False, "on_failure": lambda failure: None}
    return codeclab.segment(source, out, **settings | options)


def rows_of(out):
    return list(map(json.loads, Path(out, "metadata.jsonl").read_text("utf-8").splitlines()))


def write_rows(path, rows):
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def texts(rows):
    return [row["text"] for row in rows]


def assert_clean(rows, said):
    """Each row holds the whole of that sentence, and no more than a margin beside it."""
    assert len(rows) == len(said)
    for row, each in zip(rows, said, strict=True):
        assert each.start - 0.45 <= row["offset"] <= each.start
        assert each.end <= row["offset"] + row["duration"] <= each.end + 0.45
