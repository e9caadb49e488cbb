import json
from pathlib import Path

import pytest

from tests.cluster.sealed import ray_cluster  # noqa: F401
from tests.recognition import tones
from tests.segmenting.helpers import rows_of, segment

pytestmark = [pytest.mark.slow, pytest.mark.quick_compiles]


def test_ray_gives_the_same_rows_and_failures(ray_cluster, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        tones.record(f"in/{number}.wav", tones.sentences(3, number))
    Path("in/2.txt").write_text("Zebras vex jumpy foxes. Gypsy czars box.")
    here = segment("in", "here")
    result = ray_cluster.codeclab(
        "segment", "in", "-o", "out", "--aligner", tones.aligner(), "--ray", "auto"
    )
    assert result.status == 3, result.err
    assert "aligns badly throughout" in result.err
    assert len(rows_of("out")) == 9
    assert rows_of("out") == rows_of("here")
    assert [json.loads(Path("out/failures.jsonl").read_text())] == here.failures
    assert segment("in", "out").segmented == 0
