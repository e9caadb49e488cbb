import gzip

import pytest

from codeclab import CodeclabError
from tests.formats.audio.making import LONG
from tests.sources.making import CALL, TALK, assert_rows, opened, write


def recording(name, *sources, kind="file", **more):
    sources = [{"type": kind, "channels": channels, "source": path} for path, channels in sources]
    return {"id": name, "sources": sources, "sampling_rate": 24000, "duration": 2.0, **more}


def supervision(text, start, duration, channel=0, of="call"):
    times = {"start": start, "duration": duration, "channel": channel}
    return {"id": text, "recording_id": of, **times, "text": text, "speaker": "anna"}


def cut(of, start, duration, channel, *supervisions):
    times = {"start": start, "duration": duration, "channel": channel}
    fields = {"supervisions": supervisions, "recording": of, "type": "MonoCut"}
    return {"id": f"{of['id']}-{start}-{channel}", **times, **fields}


TWO_SIDES = recording("call", ("call.wav", [0, 1]))
TWO_FILES = recording("room", ("talk.wav", [0]), ("call.wav", [1, 2]))


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {"call.wav": CALL, "talk.wav": TALK})


def test_cuts(folder):
    words = supervision("two", 0.5, 0.5), supervision("one", 0, 0.5), supervision("no", 0, 1, 1)
    cuts = [
        cut(TWO_SIDES, 0.5, 1, 0, *words),
        cut(TWO_FILES, 1, 0.5, 2, supervision("three", 0, 0.5, 2) | {"custom": {"snr": 9}}),
        cut(TWO_SIDES | {"transforms": [{"name": "Resample"}]}, 0, 0.5, 1),
    ]
    data = (write(folder, {"cuts": cuts}) / "cuts").read_bytes()
    path = write(folder, {"cuts.jsonl.gz": gzip.compress(data)}) / "cuts.jsonl.gz"
    expected = [
        ("one two", LONG[12_000:36_000]),
        ("three", LONG[72_000:84_000]),
        (None, LONG[48_000:60_000]),
    ]
    fields = assert_rows(path, expected)
    assert (fields[0]["speaker"], fields[1]["snr"]) == ("anna", 9)


def test_supervisions_and_recordings(folder):
    recordings = [TWO_SIDES, recording("talk", ("talk.wav", [0]))]
    write(folder, {"x_supervisions_dev.jsonl": [supervision("one", 1, 0.5, 1)]})
    with pytest.raises(CodeclabError, match="put their recordings beside it"):
        opened(folder / "x_supervisions_dev.jsonl")
    write(folder, {"x_recordings_dev.jsonl": recordings})
    assert_rows(folder / "x_supervisions_dev.jsonl", [("one", LONG[72_000:84_000])])
    expected = [(None, (LONG[:48_000] + LONG[48_000:96_000]) / 2), (None, LONG[:48_000])]
    assert_rows(folder / "x_recordings_dev.jsonl", expected, text_column="")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (cut(TWO_SIDES | {"transforms": [{"name": "Speed"}]}, 0, 1, 0), "altered by Speed"),
        (cut(recording("r", ("sox a |", [0]), kind="command"), 0, 1, 0), "only files are read"),
        (cut(TWO_FILES, 0, 1, [0, 1]), "no one file with the channels"),
        (cut(TWO_SIDES, 0, 1, 0, supervision("x", 0.5, 1)), "0.50 s beyond its cut"),
        ({"id": "m", "tracks": [], "type": "MixedCut"}, "MixedCut does not have a single"),
        ({"id": "m", "recording": 3}, "not as lhotse writes it"),
    ],
)
def test_a_cut_that_is_no_span_of_a_file_fails_its_row(folder, bad, reason):
    write(folder, {"cuts.jsonl": [cut(TWO_SIDES, 1, 1, 1), bad]})
    good, failed = opened(folder / "cuts.jsonl")[1]
    assert good.fault is None
    assert reason in failed.fault
