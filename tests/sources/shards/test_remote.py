"""Sources on a store give the local rows, and fetch each byte about once."""

import errno
import io
import os
import threading

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

import codeclab
from codeclab.errors import StoreError
from codeclab.sources.base import SourceOptions
from codeclab.sources.detect import open_source
from codeclab.sources.shards import webdataset
from codeclab.storage import remote
from codeclab.storage.locations import Location
from codeclab.storage.scratch import Scratch
from tests.formats.audio.making import LONG, saved
from tests.sources.making import assert_rows, opened, samples, tar, write

WAVES = [LONG[1000 * i :][:60_000] for i in range(24)]
CLIPS = [saved(wave, "WAV") for wave in WAVES]
EXPECTED = [(f"clip {i}", wave) for i, wave in enumerate(WAVES)]


class Store(MemoryFileSystem):
    """Counts the bytes that it gives, and can be cut off after some."""

    protocol = "counted"
    cachable = True

    def reset(self):
        self.store, self.pseudo_dirs = {}, [""]
        self.sent, self.most, self.on_request = [], float("inf"), lambda: None
        self.on_look = lambda: None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("counted://"))

    def cat_file(self, path, start=None, end=None, **options):
        self.on_request()
        data = self.store[self._strip_protocol(path)].getvalue()[start:end]
        self.sent.append(len(data))
        if sum(self.sent) > self.most:
            raise ConnectionResetError("reset by peer")
        return data

    def info(self, path, **options):
        self.on_look()
        return super().info(path, **options)

    def _open(self, path, mode="rb", **options):
        if mode == "rb":
            return io.BytesIO(self.cat_file(path))
        return super()._open(path, mode, **options)

    def upload(self, folder):
        for path in folder.iterdir():
            self.pipe_file(f"/in/{path.name}", path.read_bytes())
        return sum(path.stat().st_size for path in folder.iterdir())


fsspec.register_implementation("counted", Store, clobber=True)


@pytest.fixture
def store():
    found = fsspec.core.url_to_fs("counted://in")[0]
    found.reset()
    return found


def without_room(monkeypatch):
    """As for shards that are far larger than a block, and than the scratch space."""
    scratch = Scratch(100_000)
    monkeypatch.setattr(webdataset, "shared_scratch", lambda: scratch)
    monkeypatch.setattr(remote, "BLOCK", 8192)


def shards(folder, kind):
    folder.mkdir()
    for shard, numbers in enumerate(np.split(np.arange(24), 2)):
        path = folder / f"{shard}.{kind}"
        if kind == "parquet":
            audio = [{"bytes": CLIPS[i], "path": f"{i}.wav"} for i in numbers]
            table = pa.table({"audio": audio, "text": [f"clip {i}" for i in numbers]})
            pq.write_table(table, path, row_group_size=5)
        else:
            pairs = [((f"{i}.wav", CLIPS[i]), (f"{i}.txt", b"clip %d" % i)) for i in numbers]
            tar(path, [member for pair in pairs for member in pair])
    return folder


@pytest.mark.parametrize(
    ("kind", "kept", "most"),
    [
        ("tar", True, 1),
        ("tar", False, 1.1),
        ("tar.gz", True, 1),
        ("parquet", True, 1),
        ("parquet", False, 1),
    ],
)
def test_shards(store, tmp_path, monkeypatch, kind, kept, most):
    if not kept:
        without_room(monkeypatch)
    size = store.upload(shards(tmp_path / "in", kind))
    assert_rows("counted://in", EXPECTED)
    mark, *content = store.sent  # the first bytes tell the format
    assert mark == 8
    assert 0.9 * size < sum(content) <= most * size


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_planning_shards_too_large_to_keep_fetches_little(store, tmp_path, monkeypatch, kind):
    without_room(monkeypatch)
    size = store.upload(shards(tmp_path / "in", kind))
    assert len(list(open_source("counted://in", SourceOptions()).scan())) == 24
    assert sum(store.sent) < 0.1 * size


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_requests_overlap(store, tmp_path, monkeypatch, kind):
    without_room(monkeypatch)
    store.upload(shards(tmp_path / "in", kind))
    source = open_source("counted://in", SourceOptions())
    rows = list(source.scan())
    both = threading.Barrier(2, timeout=20)
    first_two = iter(range(2))
    store.on_request = lambda: next(first_two, None) is not None and both.wait()
    assert len([samples(source, row) for row in source.fetched(rows)]) == 24
    assert next(first_two, None) is None


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "MP3", "tar", "parquet"])
def test_tokenize_fetches_each_byte_about_once(store, tmp_path, tiny, kind):
    source = "counted://in"
    if kind.isupper():
        rows = [{"audio": "a.wav", "offset": (7 * i % 24) / 3, "duration": 0.2} for i in range(24)]
        write(tmp_path / "in", {"a.wav": saved(np.tile(LONG, 3), kind), "m.jsonl": rows})
        source += "/m.jsonl"
    else:
        shards(tmp_path / "in", kind)
    size = store.upload(tmp_path / "in")
    corpus = codeclab.tokenize(source, tmp_path / "out", tiny, progress=False)
    assert len(corpus) == 24
    assert sum(store.sent) <= 1.3 * size


@pytest.mark.parametrize("kind", ["WAV", "OGG", "MP3"])
def test_a_lost_connection_is_no_fault_of_the_file(store, tmp_path, monkeypatch, capfd, kind):
    data = saved(np.tile(LONG, 3), kind)
    write(tmp_path, {"a.wav": data, "m.jsonl": [{"audio": "a.wav", "offset": 0.1}]})
    store.upload(tmp_path)
    monkeypatch.setattr(remote, "BLOCK", 4096)
    source = open_source("counted://in/m.jsonl", SourceOptions())
    [row] = source.scan()
    store.most = sum(store.sent) + len(data) * 0.9
    with pytest.raises(StoreError, match=r"counted://in: .*reset by peer"):
        samples(source, row)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_lost_connection_is_no_fault_of_a_shard(store, tmp_path, kind):
    store.most = store.upload(shards(tmp_path / "in", kind)) / 3
    with pytest.raises(StoreError, match="reset by peer"):
        opened("counted://in")


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 50_000), st.integers(1, 20_000)), max_size=9),
    st.sampled_from([1000, 4096]),
    st.sampled_from([100, 30_000, 10**6]),
)
def test_any_reads_give_the_files_bytes_whatever_the_scratch_space(steps, block, capacity):
    place, data = Location.of("counted://file"), CLIPS[0][:45_000]
    place.fs.reset()
    place.fs.pipe_file("/file", data)
    with pytest.MonkeyPatch.context() as patch:
        scratch = Scratch(capacity)
        patch.setattr(remote, "shared_scratch", lambda: scratch)
        patch.setattr(remote, "BLOCK", block)
        fetched = remote.StoredFile(place)
        file = fetched.open(ahead=0)
        for in_advance, start, size in steps:
            if in_advance:
                fetched.prefetch(range(start, start + size))
            file.seek(start)
            assert file.read(size) == data[start : start + size]
    assert capacity < len(data) or sum(place.fs.sent) <= len(data)


def test_a_lost_connection_stops_tokenize_and_fails_no_row(store, tmp_path, cli, tiny_folder):
    rows = [{"audio": f"{i}.wav"} for i in range(6)]
    write(tmp_path / "in", {"m.jsonl": rows} | {f"{i}.wav": CLIPS[i] for i in range(6)})
    store.most = store.upload(tmp_path / "in") / 2
    command = "tokenize", "counted://in/m.jsonl", "-o", tmp_path / "out", "--model", tiny_folder
    cli(*command, "--devices", 1).assert_refused("counted://in: ", "reset by peer")
    store.most = float("inf")
    assert cli(*command, "--devices", 1).status == 0


def refusal(code):
    """The error that the real driver makes of a store's answer."""
    if isinstance(code, int):
        validate = pytest.importorskip("gcsfs.retry").validate_response
        with pytest.raises(Exception, match="Invalid Credentials") as caught:
            validate(code, "Invalid Credentials", "a")
        return caught.value
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    return translate_boto_error(ClientError({"Error": {"Code": code}}, "GetObject"))


@pytest.mark.parametrize("moment", ["on_look", "on_request"])
@pytest.mark.parametrize(
    "code",
    [
        *("ExpiredToken", "InvalidAccessKeyId", "RequestTimeTooSkewed", "SignatureDoesNotMatch"),
        "403",  # all that S3 says of those to a HEAD request
        *(pytest.param(status, marks=pytest.mark.slow) for status in (401, 403)),  # of GCS
    ],
)
def test_refused_credentials_are_no_fault_of_a_file(store, tmp_path, code, moment):
    store.upload(write(tmp_path, {"a.wav": CLIPS[0], "m.jsonl": [{"audio": "a.wav"}]}))
    source = open_source("counted://in/m.jsonl", SourceOptions())
    [row], reader, error = source.scan(), source.reader, refusal(code)

    def refuse():
        raise error

    setattr(store, moment, refuse)
    with pytest.raises(StoreError, match="check the connection and credentials"):
        samples(reader, row)


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EMFILE])
@pytest.mark.parametrize("call", ["stat", "dup", "scandir"])
def test_a_failing_disk_is_no_fault_of_a_file(tmp_path, monkeypatch, call, number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    source, [row] = opened(write(tmp_path, {"a.wav": CLIPS[0]}))
    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        with pytest.raises(StoreError, match=os.strerror(number)):
            [samples(source, row), *source.scan()]


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_read_that_fails_inside_the_decoder_is_no_damage(tmp_path, monkeypatch, kind):
    source, [row] = opened(write(tmp_path, {"a.wav": saved(np.tile(LONG, 8), kind)}))
    copies, dup = [], os.dup
    monkeypatch.setattr(os, "dup", lambda number: copies.append(dup(number)) or copies[-1])
    blocks = source.reader.read(row, 24000)
    next(blocks)
    with open(tmp_path / "write-only", "wb") as file:
        os.dup2(file.fileno(), copies[0])
    with pytest.raises(StoreError, match="the system failed"):
        list(blocks)
