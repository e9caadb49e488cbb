"""A thread for each device, fed by reader processes."""

import gc
import os
import signal
import threading

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from codeclab.corpus.inputs import reader_process
from codeclab.corpus.job import executors
from tests import support
from tests.corpus.making import contents

pytestmark = pytest.mark.quick_compiles


@pytest.fixture(scope="module")
def pair(tiny_folder):
    """Made in memory, on two devices."""
    loaded = codeclab.load(tiny_folder, mesh=1)
    return codeclab.Tokenizer.from_modules(loaded.model, loaded.decoder, mesh=2)


@pytest.fixture
def started(monkeypatch):
    """The reader processes, which start however few the rows."""
    found, start = [], reader_process.ReaderProcess.__init__

    def noted(self):
        start(self)
        found.append(self._process)

    monkeypatch.setattr(executors, "_ROWS_FOR_PROCESSES", 1)
    monkeypatch.setattr(reader_process.ReaderProcess, "__init__", noted)
    return found


def run(tok, source, out, **options):
    return codeclab.tokenize(
        source, out, tok, **{"shard_rows": 6, "workers": 2, "on_failure": lambda _: None} | options
    )


@pytest.fixture(scope="module")
def on_one_device(tiny, sixty, tmp_path_factory):
    run(tiny, sixty, folder := tmp_path_factory.mktemp("one"))
    return contents(folder)


def test_the_shards_are_those_of_one_device(pair, sixty, started, on_one_device, tmp_path):
    threads = set()
    summary = run(
        pair, sixty, tmp_path, on_failure=lambda _: threads.add(threading.current_thread().name)
    ).summary
    assert (summary.rows, summary.failures, summary.written) == (58, 2, 10)
    assert contents(tmp_path) == on_one_device
    assert all(name.startswith("device") for name in threads)
    assert [process.poll() is None for process in started] == [False, False]


@pytest.mark.slow
def test_the_collector_is_held_back_only_during_a_run(pair, sixty, tmp_path):
    ours, during = gc.get_threshold(), set()
    gc.set_threshold(2000)
    try:
        run(pair, sixty, tmp_path, on_failure=lambda _: during.add(gc.get_threshold()[0]))
        assert (during, gc.get_threshold()[0]) == ({10_000}, 2000)
    finally:
        gc.set_threshold(*ours)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["a dead reader", "Ctrl-C"])
def test_a_run_that_is_stopped_resumes(pair, sixty, started, on_one_device, tmp_path, fault):
    def stop(_):
        if fault == "Ctrl-C":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            threading.Event().wait(0.2)
        for process in started if fault == "a dead reader" else ():
            os.kill(process.pid, signal.SIGKILL)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(
            KeyboardInterrupt if fault == "Ctrl-C" else CodeclabError,
            match=r"^$|reader process died",
        ):
            run(pair, sixty, tmp_path, on_failure=stop)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert all(process.poll() is not None for process in started)
    assert not codeclab.open_corpus(tmp_path, unfinished=True).complete
    run(pair, sixty, tmp_path)
    assert contents(tmp_path) == on_one_device


@pytest.mark.slow
def test_a_long_file_among_short_ones(pair, tiny, speech, started, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.tile(speech, 2)[: 24000 * 45], 24000)
    files = [tmp_path / "long.wav", support.AUDIO / "rate-16k.wav"]
    for row, file in zip(run(pair, files, tmp_path / "out"), files, strict=True):
        support.assert_same_as_alone(tiny, row["audio_codes"], file)
    assert started
