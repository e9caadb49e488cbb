"""What corpora, evaluation and training rely on, for every kind of source."""

import array
import datetime
import io
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soxr

import codeclab
from codeclab import CodeclabError
from codeclab.errors import StoreError
from codeclab.formats.audio import Segment
from codeclab.sources.api import is_stream, open_source, stream_rows
from codeclab.sources.base import SourceOptions
from codeclab.sources.memory import MemorySource
from tests import support
from tests.formats.audio.making import LONG, saved
from tests.sources.making import CALL, TALK, WAV_A, WAV_B, A, B, samples, tar, write

WAVES = [LONG[1000 * i :][: 6000 + i] for i in range(9)]
CLIPS = [saved(wave, "FLAC") for wave in WAVES]
KINDS = ["folder", "manifest", "tar", "tar.gz", "parquet", "bytes", "arrays"]


def source_of(speech, **options):
    return open_source(speech, SourceOptions(**options))


def made(kind, folder):
    files = {f"{i}.flac": clip for i, clip in enumerate(CLIPS)}
    if kind in ("folder", "manifest"):
        write(folder, files)
    if kind == "manifest":
        return write(folder, {"m.jsonl": [{"audio": name} for name in files]}) / "m.jsonl"
    if kind.startswith("tar"):
        tar(folder / f"s.{kind}", files.items())
    if kind == "parquet":
        pq.write_table(pa.table({"audio": CLIPS}), folder / "s.parquet", row_group_size=4)
    if kind == "arrays":
        return [{"audio": wave, "sampling_rate": 24000} for wave in WAVES]
    return [{"audio": clip} for clip in CLIPS] if kind == "bytes" else folder


@pytest.mark.parametrize("kind", KINDS)
def test_a_scanned_row_is_read_in_any_order_thread_or_process(tmp_path, kind):
    source = source_of(made(kind, tmp_path))
    rows, order = list(source.scan()), [7, 2, 8, 0, 3, 3, 1]
    with ThreadPoolExecutor(3) as pool:
        by_threads = list(pool.map(lambda i: samples(source, rows[i]), order))
    fetched = [samples(source, row) for row in source.fetched(rows[i] for i in order)]
    reader, copies = pickle.loads(pickle.dumps((source.reader, rows)))
    for waves in (by_threads, fetched, [samples(reader, copies[i]) for i in order]):
        for i, wave in zip(order, waves, strict=True):
            np.testing.assert_array_equal(wave, WAVES[i])
    assert source.reader.seconds(rows[0]) == 0.25
    crop = np.concatenate(list(source.reader.read(rows[5], 24000, Segment(0.1, 0.05))))
    np.testing.assert_array_equal(crop, WAVES[5][2400:3600])


@pytest.mark.parametrize("kind", KINDS)
def test_audio_keys_and_portable_rows(tmp_path, kind):
    speech = made(kind, tmp_path)
    source, now = source_of(speech), time.time() + 1
    keys = [source.reader.audio_key(row, now) for row in source.scan()]
    assert len(set(keys) - {None}) == 9
    again = source_of(speech)
    assert [again.reader.audio_key(row, now) for row in again.select([range(9)])] == keys
    in_memory = kind in ("bytes", "arrays")
    assert (source.reader.audio_key(next(source.scan()), since=0) is None) != in_memory
    is_slow = kind in ("tar.gz", "parquet", "arrays")
    assert set(map(source.reader.portable, source.scan())) == {not is_slow}
    assert set(map(source.reader.portable, source.select([range(9)]))) == {kind != "arrays"}


def test_an_audio_key_follows_the_file_the_span_and_the_channel(tmp_path):
    parts = [{}, {"offset": 1}, {"offset": 1, "duration": 0.5}, {"channel": 1}, {"text": "x"}]
    rows = [{"audio": "a.wav", **part} for part in parts]
    source = source_of(write(tmp_path, {"a.wav": CALL, "m.jsonl": rows}) / "m.jsonl")
    keys = [source.reader.audio_key(row, np.inf) for row in source.scan()]
    assert (len(set(keys)), keys[0]) == (4, keys[-1])
    os.utime(tmp_path / "a.wav", (1, 1))
    row = next(source.scan())
    assert source.reader.audio_key(row, np.inf) != keys[0]
    (tmp_path / "a.wav").unlink()
    with pytest.raises(CodeclabError, match="does not exist"):
        source.reader.audio_key(row, np.inf)


def test_segments_of_lossy_files_stay_in_their_process(tmp_path):
    rows = [{"audio": name, "offset": at} for name in ("a.mp3", "a.wav") for at in (0, 1)]
    source = source_of(write(tmp_path, {"m.jsonl": rows}) / "m.jsonl")
    assert list(map(source.reader.portable, source.scan())) == [True, False, True, True]


def test_a_reader_needs_no_heavy_import(tmp_path):
    source = source_of(made("tar", tmp_path))
    (tmp_path / "job").write_bytes(pickle.dumps((source.reader, next(source.scan()))))
    code = (
        "import pickle, sys; reader, row = pickle.load(open(sys.argv[1], 'rb'));"
        "print(reader.seconds(row), {'jax', 'pandas', 'grain', 'pyarrow'} & set(sys.modules))"
    )
    assert support.python("-c", code, tmp_path / "job").out == "0.25 set()\n"


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_shard_that_is_replaced_stops_the_run(tmp_path, kind):
    source = source_of(made(kind, tmp_path))
    row = next(source.scan())
    os.utime(tmp_path / f"s.{kind}", (1, 1))
    with pytest.raises(StoreError, match="changed while it was being read"):
        samples(source, row)


@pytest.mark.parametrize("rate", [24000, 16000])
def test_unmixed_channels_are_each_as_alone(rate):
    rows = [{"audio": CALL}, {"audio": CALL, "channel": 1}, {"audio": TALK}]
    source = source_of(rows)
    both, right, mono = (
        np.concatenate(list(source.reader.read(r, rate, mix=False))) for r in source.scan()
    )
    alone = [soxr.resample(side, 24000, rate) for side in np.split(LONG[:96_000], 2)]
    np.testing.assert_array_equal(both, np.stack(alone, axis=1))
    np.testing.assert_array_equal(right, both[:, 1:])
    np.testing.assert_array_equal(mono, both[:, :1])


@pytest.mark.parametrize("written", ["../wavs/a.wav", "wavs/a.wav", "wavs\\a.wav "])
def test_addresses(tmp_path, monkeypatch, written):
    monkeypatch.chdir(write(tmp_path, {"wavs/a.wav": CALL, "lists/m.jsonl": [{"audio": written}]}))
    source = source_of("lists/m.jsonl")
    plain = source.address({"audio": written})
    (tmp_path / "wavs/a.wav").unlink()
    for same in ({"audio": str(tmp_path / "wavs/a.wav")}, {"duration": 2.0}, {"offset": None}):
        assert source.address({"audio": written} | same) == plain
    cut = source.address({"audio": written, "offset": 1, "channel": 1})
    assert source.address({"audio": written, "offset": 1.0, "channel": 1.0}) == cut
    others = {"offset": 1}, {"channel": 1}, {"offset": 1, "duration": 0.5}, {"audio": "b.wav"}
    assert len({plain, cut, *(source.address({"audio": written} | o) for o in others)}) == 6
    assert source.address({"audio": None, "text": "x"}) is None


def test_a_row_for_stored_fields(tmp_path):
    files = {"x/metadata.csv": "a|one", "x/wavs/a.wav": WAV_A, "y/b.wav": WAV_B}
    source = source_of(write(tmp_path / "in", files))
    stored = [{"audio": None, "id": None} | row.fields for row in source.scan()]
    for fields, wave in zip(stored, (A, B), strict=True):
        np.testing.assert_array_equal(samples(source, source.row_for(fields)), wave)
    gone = {"audio": "a.wav", "folder": "z"}
    assert len({source.address(fields) for fields in (*stored, gone)} - {None}) == 3
    with pytest.raises(CodeclabError, match="does not exist"):
        samples(source, source.row_for(gone))


@pytest.mark.parametrize("kind", ["tar", "parquet", "bytes"])
def test_stored_fields_cannot_name_audio_that_was_held(tmp_path, kind):
    source = source_of(made(kind, tmp_path))
    rows = list(source.scan())
    assert "in a shard or in memory" in source.row_for(rows[0].fields).fault
    assert len({source.address(row.fields) for row in rows} - {None}) == (9 if kind == "tar" else 0)


def test_a_stream_that_refills_its_buffer():
    def rows():
        row = {"audio": {"array": array.array("f", A), "sampling_rate": 24000}}
        yield row
        row["audio"]["array"][:] = array.array("f", B)
        yield row

    assert [is_stream(speech) for speech in (rows(), [{}], "a", {"a": 1})] == [True] + [False] * 3
    source = source_of(rows())
    for row, wave in zip(source.scan(), (A, B), strict=True):
        np.testing.assert_array_equal(samples(source, row), wave)
    assert list(stream_rows(iter(["a.wav"]), SourceOptions())) == [{"audio": "a.wav"}]
    window = MemorySource(list(stream_rows(rows(), SourceOptions())), SourceOptions(), first=40)
    assert [window.where(row)[-6:] for row in window.select([range(1, 9)])] == ["row 41"]


@pytest.mark.parametrize(
    "audio", [TALK, {"array": LONG[:48_000], "sampling_rate": 24000}], ids=type
)
def test_times_beside_audio_in_memory(audio):
    times = [{"offset": 1, "duration": 0.5}, {"offset": 70, "duration": 2}, {"start": 7, "end": 9}]
    source = source_of([{"audio": audio} | row for row in [*times, {"start": 1, "end": 1.5}]])
    *rows, unclear = source.scan()
    for row, wave in zip(rows, (A, LONG[:48_000], LONG[:48_000]), strict=True):
        np.testing.assert_array_equal(samples(source, row), wave)
    with pytest.raises(CodeclabError, match="pass --start-column start to cut"):
        samples(source, unclear)


def test_no_value_is_cut_down_to_the_first_rows_type(tiny, tmp_path):
    day, moment = datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3, 4)
    notes = [{"a": 1}, {"day": day}, {"day": day, "b": "x"}]
    corpus = codeclab.tokenize([{"audio": WAV_A, "note": n} for n in notes], tmp_path / "a", tiny)
    assert [{k: v for k, v in n.items() if v} for n in corpus.column("note")] == notes
    with pytest.raises(CodeclabError, match=r"its at cannot be stored.*one type"):
        codeclab.tokenize(
            [{"audio": WAV_A, "at": at} for at in (day, moment)], tmp_path / "b", tiny
        )


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
def test_json_columns_and_tracks_of_datasets(streaming):
    datasets = pytest.importorskip("datasets")
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        streams = [container.add_stream("pcm_f32le", rate=24000, layout="mono") for _ in "ab"]
        for stream, wave in zip(streams, (A, B), strict=True):
            frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
            frame.sample_rate, frame.pts = 24000, 0
            container.mux(stream.encode(frame))
    features = datasets.Features(audio=datasets.Audio(stream_index=1), about=datasets.Json())
    table = pa.table(
        {"audio": [{"bytes": file.getvalue(), "path": "a.mka"}], "about": ['{"a": 1}']}
    )
    rows = datasets.Dataset(table).cast(features)
    rows = rows.to_iterable_dataset() if streaming else rows
    assert is_stream(rows) == streaming
    [row] = (source := source_of(rows)).scan()
    assert row.fields == {"audio": "a.mka", "about": {"a": 1}}
    np.testing.assert_array_equal(samples(source, row), B)
