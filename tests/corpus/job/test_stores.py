"""Corpora on an S3 stand-in, which can drop its connections."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import codeclab
from codeclab.corpus.format.plan import Plan
from codeclab.corpus.job import destination
from codeclab.errors import StoreError
from codeclab.hosts import Part
from codeclab.storage.locations import Location
from tests import support
from tests.corpus.making import plain

pytestmark = pytest.mark.slow


class Store:
    """Notes each request, and hangs up on those that `drops` picks."""

    def __init__(self, app):
        self._app = app
        self.requests = []
        self.drops = lambda method, path: False

    def __call__(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        if self.drops(*request):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError
        return self._app(environ, start_response)


@pytest.fixture
def store(monkeypatch):
    import s3fs
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    store = Store(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, store, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    store.address = f"http://127.0.0.1:{server.port}"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {
        "endpoint_url": store.address,
        "key": "dummy",
        "secret": "dummy",
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 3)
    store.fs = fsspec.filesystem("s3")
    store.fs.mkdir("speech")
    yield store
    store.drops = lambda method, path: False
    store.fs.rm("speech", recursive=True)
    server.shutdown()


@pytest.fixture
def remote(store, clips):
    store.fs.put(str(clips.folder), "speech/in", recursive=True)
    store.fs.put(str(clips.manifest), "speech/in.jsonl")
    return "s3://speech/in.jsonl"


def test_source_and_output(tokenize, cli, sixty, store, tmp_path):
    store.fs.put(str(sixty.parent), "speech/in", recursive=True)
    for name, local in (("in/rows.jsonl", sixty), ("in", sixty.parent)):
        out, expected = f"s3://speech/out-{local.name}", tmp_path / local.name
        options = "--shard-rows", 30, "--allow", "unused-files"
        tokenize(local, expected, *options)
        for part in ("1/2", "0/2"):
            tokenize(f"s3://speech/{name}", out, *options, "--part", part)
        assert "wrote 0 of 2 shards" in tokenize(f"s3://speech/{name}", out, *options).out
        assert plain(codeclab.open_corpus(out)) == plain(codeclab.open_corpus(expected))
    assert "2 of 2" in cli("info", out).out
    result = tokenize(sixty, "s3://no-such-bucket/out")
    assert result.status == 1
    assert "codeclab: error: s3://no-such-bucket/out" in result.err


def test_an_update(tiny, store, remote, clips, tmp_path):
    out = "s3://speech/out"
    codeclab.tokenize(remote, out, tiny, shard_rows=5, latents=True)
    store.requests.clear()
    codeclab.tokenize(remote, out, tiny, latents=True)
    assert not [path for method, path in store.requests if method == "PUT"]
    assert not [path for method, path in store.requests if method == "GET" and ".wav" in path]

    clips.add(7, seed=40)
    del clips.rows[:3]
    store.fs.put(str(clips.path(7)), "speech/in/07.wav")
    store.fs.put(str(clips.save()), "speech/in.jsonl")
    updated = codeclab.tokenize(remote, out, tiny, latents=True, update=True)
    assert updated.summary.encoded == 1
    assert plain(updated) == plain(codeclab.tokenize(clips.manifest, tmp_path / "anew", tiny))
    assert len(store.fs.find("speech/out/latents")) == 9
    assert not store.fs.find("speech/out/_update")


def test_a_connection_that_drops_once_costs_nothing(tokenize, store, remote):
    store.drops = lambda *request: store.requests.count(request) == 1 and "." in request[1]
    assert tokenize(remote, "s3://speech/out").status == 0
    assert len(codeclab.open_corpus("s3://speech/out")) == 12


@pytest.mark.parametrize(
    ("lost_method", "lost_name"),
    [("HEAD", "07.wav"), ("GET", "07.wav"), ("GET", "in.jsonl"), ("PUT", "000001.parquet")],
)
def test_a_lost_store_stops_the_run_and_fails_no_row(
    tokenize, store, remote, lost_method, lost_name
):
    store.drops = lambda method, path: method == lost_method and path.endswith(lost_name)
    result = tokenize(remote, "s3://speech/out", "--shard-rows", 5)
    result.assert_refused("error: s3://speech: the store failed", lost_name)
    assert not store.fs.find("speech/out/failures")
    store.drops = lambda method, path: False
    assert tokenize(remote, "s3://speech/out", "--shard-rows", 5).status == 0


def test_a_lost_store_is_not_a_damaged_shard(tiny, store, clips):
    corpus = codeclab.tokenize(clips.manifest, "s3://speech/out", tiny)
    store.drops = lambda method, path: method == "GET"
    with pytest.raises(StoreError, match="s3://speech: the store failed"):
        corpus[0]


def test_a_lost_web_server_is_not_a_missing_file(store):
    file = Location.of(f"{store.address}/speech/a.wav")
    assert not file.is_file()
    store.drops = lambda method, path: True
    with pytest.raises(StoreError, match=store.address):
        file.is_file()


@pytest.mark.parametrize("ranks", [range(8), range(1, 8)])
def test_hosts_that_start_together_write_one_plan(store, monkeypatch, ranks):
    monkeypatch.setattr(destination, "_TURN_SECONDS", 10)  # room for a busy machine
    plan = Plan.load(Location.of(support.ROOT / "tests/compatibility/v1/corpus"))
    folder = Location.of("s3://speech/out")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rank: destination.publish(plan, folder, Part(rank, 8)), ranks))
    assert store.requests.count(("PUT", "/speech/out/corpus.json")) == 1
