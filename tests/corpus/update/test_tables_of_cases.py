"""Cases from the tables of `matching` and `removed_rows`, and parts that commit together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import codeclab
from codeclab.corpus.format import own_columns
from codeclab.corpus.format.records import RECORD
from codeclab.corpus.job import finish
from codeclab.corpus.preparation import pieces
from codeclab.corpus.update.removed_rows import removed_among
from tests.corpus.laws.world import revealing
from tests.corpus.making import plain

A, B, C = (2**40 + n for n in range(3))  # audio hashes


def records(*rows):
    """Each as (number, fields, audio)."""
    found = np.zeros(len(rows), RECORD)
    for name, values in zip(("row", "fields", "audio"), zip(*rows, strict=True), strict=True):
        found[name] = values
    return found


@pytest.mark.parametrize(
    ("before", "new", "removed"),
    [
        ([(0, 1, A), (1, 2, B)], [(0, 2, B), (1, 9, A)], [False, False]),  # moved and edited
        ([(0, 1, A), (1, 2, B)], [(0, 2, B)], [True, False]),
        ([(0, 1, A), (1, 2, A), (2, 3, A)], [(0, 1, A), (1, 3, A)], [False, False, True]),
        ([(0, 1, A)], [(0, 1, C)], [False]),  # exchanged
        ([(0, 1, A)], [(0, 2, C)], [True]),
        ([(0, 1, A)], [(1, 0, C)], [True]),  # another place and other fields, with an equal XOR
        ([(0, 1, A), (1, 2, B)], [(0, 1, B)], [True, False]),  # B is no new audio
    ],
)
def test_which_rows_are_removed(before, new, removed):
    assert removed_among(records(*before), records(*new)).tolist() == removed


def run(clips, out, **options):
    options = {"shard_rows": 3, "progress": False} | options
    return codeclab.tokenize(clips.manifest, out, revealing(4000), **options)


@pytest.mark.parametrize(
    ("options", "calls", "encoded"),
    [
        ({}, 12, 0),  # rechecked
        ({"transform_version": "v1"}, 0, 0),  # vouched for
        ({"update": True}, 12, 0),  # prepared again
        ({"update": True, "gain": 0.5}, 12, 12),
    ],
)
def test_how_often_a_transform_runs(clips, tmp_path, options, calls, encoded):
    seen, gain = [], 1

    def transform(audio, row):
        seen.append(row["text"])
        return audio * gain

    run(clips, tmp_path / "out", transform=transform)
    assert sorted(seen) == sorted(row["text"] for row in clips.rows)
    seen, gain = [], options.pop("gain", 1)
    summary = run(clips, tmp_path / "out", transform=transform, **options).summary
    assert (len(seen), summary.encoded) == (calls, encoded)


def test_a_part_with_an_edited_transform_adds_nothing_to_another_parts_shards(clips, tmp_path):
    run(clips, tmp_path / "out", transform=lambda audio, row: audio / 2, part="0/2")
    with pytest.raises(codeclab.CodeclabError, match="samples differ"):
        run(clips, tmp_path / "out", transform=lambda audio, row: audio / 4, part="1/2")


def test_a_transform_may_not_leave_full_scale_far_behind(clips, tmp_path):
    def as_integers(audio, row):
        return audio * 32768 if row["text"] == "clip 3" else audio

    [failure] = run(
        clips, tmp_path / "a", transform=as_integers, on_failure=lambda _: None
    ).failures
    assert "line 4: the transform gave audio with a peak" in failure["cause"]
    assert len(run(clips, tmp_path / "b", transform=as_integers, allow="over-range")) == 12


def test_a_new_column_of_ours_leaves_stored_corpora_as_they_are(clips, tmp_path, monkeypatch):
    before = plain(run(clips, tmp_path / "out"))
    measured = pieces.Piece.own_columns
    monkeypatch.setitem(own_columns.TABLE, "audio_ones", own_columns.OwnColumn("int64", "one"))
    monkeypatch.setattr(pieces.Piece, "own_columns", lambda p: measured(p) | {"audio_ones": 1})
    rerun = run(clips, tmp_path / "out")
    assert (rerun.summary.written, plain(rerun)) == (0, before)
    updated = run(clips, tmp_path / "out", update=True)
    assert (updated.summary.encoded, updated.column("audio_ones")) == (0, [1] * 12)


@pytest.mark.parametrize("place", ["a disk", "a store"])
def test_parts_that_finish_an_update_together(clips, tmp_path, monkeypatch, place):
    out = tmp_path / "out" if place == "a disk" else f"memory://{tmp_path.name}"
    run(clips, out)
    clips.rows = clips.rows[:0:-1]
    clips.save()
    together, finish_alone = threading.Barrier(4), finish.finish

    def finish_together(*arguments):
        together.wait(60)
        return finish_alone(*arguments)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(finish, "finish", finish_together)
        parts = list(pool.map(lambda i: run(clips, out, update=True, part=(i, 4)), range(4)))
    assert sorted(part.summary.removed for part in parts) == [0, 0, 0, 1]
    assert [part.summary.missing for part in parts] == [0] * 4
    assert plain(codeclab.open_corpus(out)) == plain(run(clips, tmp_path / "fresh"))
