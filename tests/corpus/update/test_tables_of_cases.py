"""Cases from the tables of `matching` and `removed_rows`, and parts that commit together."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.corpus.format import own_columns
from codeclab.corpus.format.records import RECORD
from codeclab.corpus.job import finish
from codeclab.corpus.preparation import pieces
from codeclab.corpus.update.removed_rows import removed_among
from codeclab.sources import text
from tests.corpus.laws.world import revealing
from tests.corpus.making import RATE, plain, wave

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
        ([(0, 1, A), (1, 1, B)], [(0, 1, C)], [True, True]),  # fields that name no row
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


def test_parts_read_their_source_alike(tmp_path):
    (folder := tmp_path / "calls").mkdir()
    for n in range(4):
        soundfile.write(folder / f"{n}.wav", np.stack([wave(n), wave(n + 4)], 1), RATE)

    def part(rank, out="out", **options):
        options |= {"part": rank, "shard_rows": 2, "progress": False}
        return codeclab.tokenize(folder, tmp_path / out, revealing(4000), **options)

    part("0/2", channel=0)
    with pytest.raises(codeclab.CodeclabError, match="channel"):
        part("1/2")
    left = plain(part("1/2", channel=0))
    assert plain(part("0/2", channel=1, update=True)) == left  # until the commit
    part("1/2", channel=1, update=True)
    right = plain(part(None, "fresh", channel=1))
    assert (
        plain(codeclab.tokenize(tmp_path / "out", tmp_path / "again", revealing(4000)))
        == right
        != left
    )


def test_an_update_with_a_first_version_follows_the_transform(clips, tmp_path):
    run(clips, tmp_path / "out", transform=lambda audio, row: audio / 2)
    options = {"transform": lambda audio, row: audio / 4, "transform_version": "v2"}
    updated = run(clips, tmp_path / "out", update=True, **options)
    assert plain(updated) == plain(run(clips, tmp_path / "fresh", **options))


def test_damaged_stamps_count_as_none(clips, tmp_path):
    before = plain(run(clips, tmp_path / "out"))
    for file in (tmp_path / "out" / "_stamps").iterdir():
        data = file.read_bytes()
        file.write_bytes(data[:8] + data[24:32] + data[16:24] + data[8:16] + data[32:])
    assert plain(run(clips, tmp_path / "out", update=True)) == before


def test_codes_that_an_edited_transform_cannot_make_again_go_only_with_prune(clips, tmp_path):
    run(clips, tmp_path / "out", transform=lambda audio, row: audio / 2)
    clips.path(3).unlink()
    options = {"transform": lambda audio, row: audio / 4, "on_failure": lambda _: None}
    with pytest.raises(codeclab.CodeclabError, match=r"03\.wav.*--prune"):
        run(clips, tmp_path / "out", update=True, **options)
    assert plain(run(clips, tmp_path / "out", prune=True, **options)) == plain(
        run(clips, tmp_path / "new", **options)
    )


def test_trimmed_rows_whose_audio_is_there_are_removed_by_an_update(clips, tmp_path):
    soundfile.write(clips.path(0), np.pad(wave(0), (0, RATE)), RATE)
    clips.rows[0] |= {"start": 100, "end": 101 + len(wave(0)) / RATE}
    clips.save()
    run(clips, tmp_path / "out", trim=True)
    del clips.rows[0]
    clips.save()
    assert run(clips, tmp_path / "out", trim=True, update=True).summary.removed == 1


def test_a_trimmed_segment_that_its_file_no_longer_holds_goes_only_with_prune(clips, tmp_path):
    soundfile.write(clips.path(0), np.pad(wave(0), (2 * RATE, RATE)), RATE)
    clips.rows[0] |= {"offset": 1.5, "duration": 1 + len(wave(0)) / RATE}
    clips.save()
    run(clips, tmp_path / "out", trim=True)
    soundfile.write(clips.path(0), wave(1), RATE)
    del clips.rows[0]
    clips.save()
    with pytest.raises(codeclab.CodeclabError, match=r"drop 1 rows.*--prune"):
        run(clips, tmp_path / "out", trim=True, update=True)
    assert run(clips, tmp_path / "out", trim=True, prune=True).summary.removed == 1


def test_a_deleted_file_of_continuous_latents_is_made_again_after_rows_moved(clips, tiny, tmp_path):
    options = {"model": tiny, "latents": "continuous", "update": True}
    codeclab.tokenize(clips.manifest, tmp_path / "out", **options)
    clips.rows.reverse()
    corpus = codeclab.tokenize(clips.save(), tmp_path / "out", **options)
    (tmp_path / "out" / corpus[0]["latent_path"]).unlink()
    corpus = codeclab.tokenize(clips.manifest, tmp_path / "out", **options)
    assert all((tmp_path / "out" / row["latent_path"]).is_file() for row in corpus[:])


def test_a_corpus_of_a_view_follows_a_tighter_filter(clips, tmp_path):
    first = run(clips, tmp_path / "first", trim=True)
    options = {"model": revealing(6000), "shard_rows": 5, "update": True}
    codeclab.tokenize(first, tmp_path / "out", **options)
    assert (
        codeclab.tokenize(first.select(range(9)), tmp_path / "out", **options).summary.removed == 3
    )
    clips.path(8).unlink()
    with pytest.raises(codeclab.CodeclabError, match=r"drop 1 rows.*--prune"):
        codeclab.tokenize(first.select(range(7)), tmp_path / "out", **options)


def test_a_fresh_run_parses_each_line_of_its_manifest_once(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", wave(0)[:400], RATE)
    (tmp_path / "rows.jsonl").write_text('{"audio": "a.wav"}\n' * 60)
    parsed, parse = [], text.parse_row
    monkeypatch.setattr(text, "parse_row", lambda *line: parsed.append(line) or parse(*line))
    codeclab.tokenize(tmp_path / "rows.jsonl", tmp_path / "out", revealing(4000), progress=False)
    assert 60 <= len(parsed) < 70  # a few more, to tell the manifest's kind


def test_whole_dialogues_keep_the_alignments_that_no_scan_reads(tmp_path):
    said = {"a": [["he", [0.0, 0.1], "SPEAKER_MAIN"]], "b": []}
    for number, name in enumerate(said):
        soundfile.write(tmp_path / f"{name}.wav", wave(number), RATE)
        (tmp_path / f"{name}.json").write_text(json.dumps({"alignments": said[name]}))
    rows = [{"path": f"{n}.wav", "duration": len(wave(i)) / RATE} for i, n in enumerate(said)]
    (manifest := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for _ in range(2):
        corpus = codeclab.tokenize(manifest, tmp_path / "out", revealing(4000), progress=False)
        assert corpus.column("alignments") == list(said.values())
