"""A segment is that span of the whole file's decode, to the sample."""

import functools
import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.data.crops import CropSource
from codeclab.evaluation.inputs.clips import Selection
from codeclab.formats import audio
from codeclab.formats.audio.decoders import open_decoder
from codeclab.formats.audio.reading import read_decoder
from codeclab.sources import reader
from codeclab.storage import scratch
from codeclab.storage.scratch import Scratch
from tests import support
from tests.formats.audio.making import LONG, muxed, saved
from tests.sources.making import CALL, TALK, assert_rows, opened, samples, write

SAVED = [
    *("WAV PCM_16", "WAV ULAW", "WAV IMA_ADPCM", "WAV GSM610", "RF64 FLOAT", "W64 PCM_24"),
    *("AIFF PCM_16", "AU ALAW", "CAF ALAC_16", "NIST PCM_16", "FLAC PCM_16"),
    *("MP3 MPEG_LAYER_III", "OGG VORBIS", "OGG OPUS"),
]
MUXED = ["aac a.m4a", "aac a.aac", "alac a.m4a", "libopus a.webm", "flac a.mka", "wmav2 a.wma"]
ODD = ["cut vorbis", "chained ogg", "joined mp3", "joined wav", "paused webm", "paused opus"]


def content(kind, folder):
    first, second = kind.split()
    if kind in SAVED:
        return saved(LONG, first, second)
    if kind in MUXED:
        return muxed(folder / second, first)
    if first == "cut":  # without encoding again, so that its timestamps do not start at 0
        return (support.FIXTURES / "sources/cut-vorbis.ogg").read_bytes()
    if first == "paused":
        return muxed(folder / f"a.{second}", "libopus", pause=(4, 2))
    return b"".join(saved(half, second.upper()) for half in np.split(LONG, 2))


@pytest.fixture(scope="module", params=SAVED + MUXED + ODD)
def talk(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("talk")
    data = content(request.param, folder)
    write(folder, {"talk.wav": data, "m.jsonl": [{"audio": "talk.wav"}]})
    with open_decoder(io.BytesIO(data), "talk", allow=["gaps"]) as decoder:
        return folder, data, decoder.rate, np.concatenate(list(decoder.blocks(0)))[:, 0]


@settings(max_examples=6)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(1, 100_000)), min_size=1, max_size=8))
def test_any_spans_in_any_order_and_container(talk, spans):
    folder, data, rate, whole = talk
    source, _ = opened(folder / "m.jsonl", allow="gaps")

    def check(span):
        start = int(span[0] * len(whole))
        expected = whole[start : start + span[1]]
        times = {"offset": start / rate, "duration": len(expected) / rate}
        blocks = source.reader.read(source.row_for({"audio": "talk.wav", **times}), rate)
        np.testing.assert_array_equal(np.concatenate(list(blocks)), expected)
        return audio.Segment(**times), expected

    with ThreadPoolExecutor(3) as pool:
        [(segment, expected), *_] = pool.map(check, [*spans, (0.3, 9000)])
    with open_decoder(io.BytesIO(data), "talk", allow=["gaps"]) as decoder:
        alone = list(read_decoder(decoder, "talk", rate, segment))
    np.testing.assert_array_equal(np.concatenate(alone), expected)


@pytest.fixture
def mp3(tmp_path):
    """Nine seconds in rows of one, out of order."""
    starts = [8, 3, 5, 1, 7, 2, 6, 4]
    rows = [{"audio": "a.mp3", "start": start, "end": start + 1} for start in starts]
    write(tmp_path, {"a.mp3": saved(LONG, "MP3"), "m.jsonl": rows})
    whole = np.concatenate(list(audio.read_file(tmp_path / "a.mp3", 24000)))
    return tmp_path / "m.jsonl", [(None, whole[24000 * start :][:24000]) for start in starts]


def test_a_recording_is_decoded_once(mp3, monkeypatch):
    opens = []
    monkeypatch.setattr(
        reader, "open_decoder", lambda *args: opens.append(args) or open_decoder(*args)
    )
    assert_rows(*mp3)
    assert len(opens) == 2  # for its header, and then for its samples


@pytest.mark.parametrize("capacity", [100, 600_000])
def test_a_recording_larger_than_the_scratch_space(mp3, monkeypatch, capacity):
    monkeypatch.setattr(scratch, "shared_scratch", functools.cache(lambda: Scratch(capacity)))
    assert_rows(*mp3)


def test_audio_lost_from_the_middle_shifts_no_segment(mp3):
    manifest, _ = mp3
    data = (manifest.parent / "a.mp3").read_bytes()
    first, second = (data.index(data[:2], len(data) * tenths // 10) for tenths in (2, 3))
    (manifest.parent / "a.mp3").write_bytes(data[:first] + data[second:])
    source, rows = opened(manifest)
    for row in rows[1:3]:
        with pytest.raises(CodeclabError, match="cut short"):
            samples(source, row)


def test_evaluation_and_training_get_the_same_segments(mp3, tmp_path):
    manifest, expected = mp3
    selection = Selection(opened(manifest)[0], None)
    for row, (_, wave) in zip(selection.rows(), expected, strict=True):
        np.testing.assert_array_equal(selection.read(0, row, [24000]).waves[24000], wave)
    crop = CropSource(str(manifest), 24000).crop(1.5 / 8, 0.5, 12000, 1)
    np.testing.assert_array_equal(crop, expected[1][1][6000:18000])
    write(tmp_path, {"call.wav": CALL, "c.jsonl": [{"audio": "call.wav", "channel": 1}]})
    crop = CropSource(str(tmp_path / "c.jsonl"), 24000).crop(0, 1, 12000, 1)
    np.testing.assert_array_equal(crop, LONG[84_000:96_000])


@pytest.mark.parametrize("kind", ["MP3", "OGG"])
def test_a_crop_far_into_a_whole_file(tmp_path, kind):
    write(tmp_path, {"a.wav": saved(np.tile(LONG, 2), kind)})
    whole = np.concatenate(list(audio.read_file(tmp_path / "a.wav", 24000)))
    crop = CropSource(str(tmp_path), 24000).crop(0, 0.75, 19_200, 1)
    np.testing.assert_allclose(crop, whole[331_200:350_400], atol=1e-6)


@pytest.mark.parametrize(
    ("times", "start", "stop"),
    [
        ({"offset": "0,2", "duration": "0,5"}, 0.2, 0.7),
        ({"offset": 1}, 1, 2),
        ({"offset": 0, "duration": 0}, 0, 2),
        ({"offset": "", "duration": 0.5}, 0, 0.5),
        ({"offset": float("nan"), "duration": 0.5}, 0, 0.5),
        ({"offset": None, "duration": 1.96}, 0, 2),
        ({"offset": 0.5, "end": 0.75}, 0.5, 0.75),
        ({"offset": 0.5, "duration": 1, "start": 70, "end": 71}, 0.5, 1.5),
        ({"Start": 0.2, "END": 0.7}, 0.2, 0.7),
        ({"start_time": "00:00:01.25", "end_time": "0:01,5"}, 1.25, 1.5),
        ({"begin": 1, "duration": 0.5}, 1, 1.5),
        ({"start": 1, "end": -1}, 1, 2),
        ({"end": 0.5}, 0, 0.5),
        ({"start": 70, "end": 72}, 0, 2),  # the clip has been cut already
        ({"start": 0.08, "end": 2.08}, 0, 2),
        ({"start": 0.03, "end": 2}, 0.03, 2),
        ({"offset": 1.5, "duration": 0.99}, 1.5, 2),  # as far past the end as Kaldi allows
        ({"start": [0.1, 0.9], "end": [0.8, 1.7]}, 0, 2),
        ({"duration": 2.04}, 0, 2),
        ({"duration": "long"}, 0, 2),
    ],
    ids=str,
)
def test_times(tmp_path, times, start, stop):
    write(tmp_path, {"a.wav": TALK, "m.jsonl": [{"audio": "a.wav", **times}]})
    assert_rows(tmp_path / "m.jsonl", [(None, LONG[round(24000 * start) : round(24000 * stop)])])


@pytest.mark.parametrize(
    ("times", "reason"),
    [
        ({"offset": -1}, "offset is -1"),
        ({"offset": 0.7, "duration": 0}, "is empty"),
        ({"offset": 0.7, "duration": 1e-6}, "is empty"),
        ({"start": 0, "end": 0}, "is empty"),
        ({"start": 1, "end": 0.5}, "is empty"),
        ({"offset": 1.5, "duration": 1.01}, "past the end"),
        ({"start": 16, "stop": 32}, "past the end"),
        ({"start": "Monday"}, "--start-column ''"),
        ({"channel": 2}, "no channel 2"),
        ({"channel": -1}, "count channels from 0"),
    ],
    ids=str,
)
def test_bad_times_fail_their_row(tmp_path, times, reason):
    write(tmp_path, {"a.wav": CALL, "m.jsonl": [{"audio": "a.wav", **times}]})
    source, [row] = opened(tmp_path / "m.jsonl")
    with pytest.raises(CodeclabError, match=reason):
        samples(source, row)


def test_time_columns_can_be_named_or_turned_off(tmp_path):
    row = {"audio": "a.wav", "start": 0.5, "end": 1, "from": 1, "to": 1.5}
    path = write(tmp_path, {"a.wav": TALK, "m.jsonl": [row]}) / "m.jsonl"
    assert_rows(path, [(None, LONG[:48_000])], start_column="")
    assert_rows(path, [(None, LONG[24_000:36_000])], start_column="from", end_column="to")
    with pytest.raises(CodeclabError, match="no column 'form'"):
        opened(path, start_column="form")


def test_a_duration_alone_cuts_only_among_segments(tmp_path):
    rows = [{"audio": "a.wav", "duration": 0.5}, {"audio": "a.wav", "offset": 1}]
    write(tmp_path, {"a.wav": TALK, "mixed.jsonl": rows, "alone.jsonl": rows[:1]})
    assert_rows(tmp_path / "mixed.jsonl", [(None, LONG[:12_000]), (None, LONG[24_000:48_000])])
    with pytest.raises(CodeclabError, match=r"0\.5 s, but its audio has 2\.000 s.*duration-column"):
        assert_rows(tmp_path / "alone.jsonl", [(None, LONG[:48_000])])
    assert_rows(tmp_path / "alone.jsonl", [(None, LONG[:48_000])], duration_column="")


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({"channel_selector": 0}, (1, 0)),
        ({"channel": "1"}, (0, 1)),
        ({"channel": "B"}, (0, 1)),
        ({"channel": [1]}, (0, 1)),
        ({"channel": [0, 1]}, (0.5, 0.5)),
        ({"channel_selector": "average"}, (0.5, 0.5)),
        ({"channel": "Radio 4"}, (0.5, 0.5)),
    ],
    ids=str,
)
def test_channels(tmp_path, fields, weights):
    rows = [{"audio": name, "offset": 1, **fields} for name in ("call.wav", "mono.wav")]
    write(tmp_path, {"call.wav": CALL, "mono.wav": TALK, "m.jsonl": rows})
    left, right = LONG[24_000:48_000], LONG[72_000:96_000]
    assert_rows(
        tmp_path / "m.jsonl", [(None, weights[0] * left + weights[1] * right), (None, left)]
    )


def test_a_replaced_recording_is_opened_again(mp3):
    source, rows = opened(mp3[0])
    samples(source, rows[3])
    shutil.copy(write(mp3[0].parent, {"b.wav": TALK}) / "b.wav", mp3[0].parent / "a.mp3")
    np.testing.assert_array_equal(samples(source, rows[3]), LONG[24_000:48_000])
