"""Generators and streaming data sets as sources."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import codeclab
from codeclab import CodeclabError
from tests.corpus.making import RATE, plain, wave


def rows(seeds, stop_at=None):
    """From one buffer, and with columns that only later rows have or widen."""
    buffer = np.empty_like(wave(0))
    for seed in seeds:
        if seed == stop_at:
            raise ConnectionError
        buffer[:] = wave(seed)
        late = {"score": 0.5, "note": "late"} if seed > 7 else {"score": 1}
        yield {"audio": {"array": buffer, "sampling_rate": RATE}, "text": f"clip {seed}"} | late


@pytest.fixture
def run(tiny, tmp_path):
    return lambda source, **options: codeclab.tokenize(
        source, tmp_path / "out", tiny, shard_rows=4, **options
    )


@pytest.fixture(scope="module")
def expected(tiny, tmp_path_factory):
    listed = [
        row | {"audio": row["audio"] | {"array": wave(n)}} for n, row in enumerate(rows(range(10)))
    ]
    return plain(codeclab.tokenize(listed, tmp_path_factory.mktemp("list"), tiny, shard_rows=4))


def test_a_generator_gives_what_a_list_does(run, expected, tmp_path):
    assert plain(run(rows(range(10)))) == expected
    assert pq.read_table(tmp_path / "out" / "data")["note"].to_pylist() == 8 * [None] + 2 * ["late"]
    again = run(rows(range(10))).summary
    assert (again.encoded, again.written, again.rows) == (0, 0, 10)
    assert not list((tmp_path / "out" / "_unfinished").iterdir())


def test_a_generator_that_broke_off_resumes(run, expected):
    with pytest.raises(ConnectionError):
        run(rows(range(10), stop_at=9), workers=1)
    resumed = run(rows(range(10)))
    assert resumed.summary.encoded <= 6
    assert plain(resumed) == expected


def test_hosts_share_a_stream(run, expected, tmp_path):
    assert run(rows(range(10)), part="1/2").summary.missing == 2
    assert run(rows(range(10)), part="0/2").summary.encoded == 6
    assert plain(codeclab.open_corpus(tmp_path / "out")) == expected


def test_a_stream_that_changes_or_ends_early_loses_no_codes(run, expected, tmp_path):
    run(rows(range(10)))
    for changed in (rows(range(8)), rows([11, *range(10)])):
        with pytest.raises(CodeclabError, match="pass --update"):
            run(changed)
    with pytest.raises(CodeclabError, match=r"would drop 2 rows.*--prune"):
        run(rows(range(8)), update=True)
    assert plain(codeclab.open_corpus(tmp_path / "out")) == expected
    updated = run(rows([11, *range(10)]), update=True)
    assert (updated.summary.encoded, updated.column("text")[:2]) == (1, ["clip 11", "clip 0"])
    assert [row["audio_codes"] for row in plain(updated)[1:]] == [
        row["audio_codes"] for row in expected
    ]


def test_a_dry_run_takes_only_the_first_rows(run):
    estimate = run(rows(range(10), stop_at=5), dry_run=True)
    assert (estimate.rows, estimate.is_whole) == (4, False)


@pytest.mark.slow
def test_a_streaming_data_set(run, tiny, clips, tmp_path):
    datasets = pytest.importorskip("datasets")
    listed = [
        {"audio": {"bytes": clips.path(n).read_bytes(), "path": f"{n}.wav"}} for n in range(6)
    ]
    stream = (
        datasets.Dataset.from_list(listed)
        .cast_column("audio", datasets.Audio())
        .to_iterable_dataset()
    )
    assert plain(run(stream)) == plain(codeclab.tokenize(listed, tmp_path / "list", tiny))
