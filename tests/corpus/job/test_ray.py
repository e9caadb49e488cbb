"""On a Ray cluster of two workers, a corpus is bit for bit the one that one host writes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import codeclab
from codeclab import CodeclabError
from tests import support
from tests.cluster.sealed import ray_cluster, wait_until  # noqa: F401
from tests.corpus.making import RATE, Clips, contents, killed_at, plain

pytestmark = pytest.mark.slow


@pytest.fixture
def nodes(ray_cluster, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    return ray_cluster


def test_the_command_fresh_resumed_and_updated(nodes, cli):
    clips = Clips(Path("in").absolute(), 12)
    clips.path(5).write_text("not audio")

    def on_both(*flags, status):
        command = "tokenize", clips.manifest.name, "--model", "nano", "--shard-rows", 2, *flags
        local = support.python("-m", "codeclab", *command, "-o", "local")
        remote = nodes.codeclab(*command, "-o", "remote", "--ray", "auto")
        assert (local.status, remote.status) == (status, status), remote.err
        assert remote.out == local.out.replace("local", "remote")
        assert remote.err.count("05.wav") == local.err.count("05.wav")
        assert contents(Path("remote")) == contents(Path("local"))

    on_both(status=3)
    clips.add(5)
    for folder in ("local", "remote"):
        Path(folder, "data", "part-000004.parquet").unlink()
    on_both(status=0)
    clips.rows = [clips.add(20), *clips.rows[::-1][1:]]
    clips.save()
    on_both("--update", status=0)


def check_a_killed_node(nodes):
    clips = Clips(Path("in").absolute(), 12)

    def encode(wave):
        frames = np.pad(wave, (0, -len(wave) % 100)).reshape(-1, 100)
        return (np.abs(frames[:, :2]) * 1000).astype(int)

    sizes = {"sample_rate": RATE, "hop": 100, "num_codebooks": 2, "codebook_size": 1024}
    tok = codeclab.Tokenizer.from_functions(encode, name="loudness", **sizes)
    calls = []

    def transform(audio, row):
        calls.append(row["text"])  # a worker keeps its copy from task to task
        if (node := os.environ.get("TEST_NODE")) in ("a", "b"):
            Path(f"{node}-{len(calls)}").touch()
            wait_until(lambda: Path("a-1").exists() and Path("b-1").exists())
            if node == "a" and len(calls) == 3:
                nodes.kill_node("a")
            wait_until(lambda: node == "a" or Path("a-3").exists())
        return audio[::-1], row | {"words": row["text"].split()}

    options = {"shard_rows": 2, "transform": transform, "progress": False, "workers": 1}
    remote = codeclab.tokenize(clips.manifest, "remote", tok, ray="auto", **options)
    assert remote.summary.encoded == 12
    local = codeclab.tokenize(clips.manifest, "local", tok, **options)
    assert contents(Path("remote")) == contents(Path("local"))

    with killed_at(7):
        codeclab.tokenize(iter(clips.rows), "stream", tok, **options)
    assert plain(
        codeclab.tokenize(iter(clips.rows), "stream", tok, ray="auto", **options)
    ) == plain(local)
    with pytest.raises(CodeclabError, match="transform does not give"):
        codeclab.tokenize(clips.manifest, "remote", tok, ray="auto", transform=lambda a, _: a)


def test_a_node_dies_while_a_function_codec_and_a_transform_run(nodes):
    nodes.run(check_a_killed_node)


def test_audio_that_a_node_cannot_see_is_refused_before_any_work(nodes):
    shutil.copytree(codeclab.sample_speech(), "speech")
    nodes.add_node("c", hides=[Path("speech").absolute()])
    result = nodes.codeclab("tokenize", "speech", "-o", "out", "--model", "nano", "--ray", "auto")
    result.assert_refused("austen-1.flac", "node")
    assert not Path("out").exists()


@pytest.mark.published
def test_mimi_gives_the_references_codes_here_and_on_ray(nodes, mimi):
    expected = support.expected("mimi")
    command = (
        "tokenize",
        support.SPEECH,
        "--model",
        "mimi",
        "--shard-rows",
        3,
        "--allow",
        "unused-files",
    )
    assert nodes.codeclab(*command, "-o", "remote", "--ray", "auto").status == 0
    assert support.python("-m", "codeclab", *command, "-o", "local").status == 0
    assert contents(Path("remote")) == contents(Path("local"))
    rows = {Path(row["audio"]).stem: row for row in codeclab.open_corpus("remote")}
    names = [key.removeprefix("codes_") for key in expected if key.startswith("codes_austen")]
    assert names
    for name in names:
        reference = expected[f"codes_{name}"], expected[f"margin_{name}"]
        support.assert_same_codes(rows[name]["audio_codes"], *reference)
