"""Cases of the laws of rows that their property test does not draw."""

import json
import shutil

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from codeclab.corpus.job.progress import Tally
from codeclab.data import build_dataloader
from tests import support
from tests.corpus.laws.world import revealed, revealing
from tests.corpus.making import RATE, plain, wave


def run(source, out, **options):
    return codeclab.tokenize(source, out, revealing(4000), progress=False, **options)


def spoken(folder, name="talk.wav"):
    """Two bursts of speech with a pause between them, 2.2 s in all."""
    pause = np.zeros(RATE // 2)
    parts = pause, wave(1), wave(2), pause, wave(3), pause
    soundfile.write(folder / name, np.concatenate(parts), RATE)
    return str(folder / name)


@pytest.mark.parametrize(
    ("times", "options", "unit"),
    [
        ({"start": "0:00.25", "end": -1}, {}, 1),
        ({"begin": 250, "stop": 2000}, {"time_unit": "milliseconds"}, 1000),
        ({"offset": 6000, "duration": 42000}, {"time_unit": "samples"}, RATE),
    ],
)
def test_a_pieces_times_are_in_the_sources_columns_and_unit(tmp_path, times, options, unit):
    rows = [{"audio": spoken(tmp_path), "id": "talk"} | times]
    corpus = run(rows, tmp_path / "cut", max_seconds=1, trim=True, **options)
    assert corpus.column("recording_id") == ["talk"] * len(set(corpus.column("id"))) != ["talk"]
    for row in corpus:
        assert row[next(iter(times))] / unit == pytest.approx(0.25 + row["piece_offset"])
    segments = [{name: row[name] for name in ("audio", *times)} for row in corpus]
    for ours, theirs in zip(corpus, run(segments, tmp_path / "read", **options), strict=True):
        np.testing.assert_array_equal(revealed(ours), revealed(theirs))


@pytest.mark.parametrize("name", ["lossy.mp3", "lossy.m4a", "lossy.opus"])
def test_the_pieces_of_a_lossy_file_are_read_again_to_the_bit(tmp_path, name):
    corpus = run([support.AUDIO / name], tmp_path / "cut", max_seconds=1, loudness=-20)
    assert len(corpus) == 2
    assert plain(run(corpus, tmp_path / "again"), ["source_row"]) == plain(corpus, ["source_row"])


def test_a_mapped_path_is_followed_and_checked(clips, tmp_path):
    corpus = run(clips.manifest, tmp_path / "out")
    shutil.move(clips.folder, tmp_path / "moved")
    moved = corpus.map(lambda row: {"audio": row["audio"].replace("in/", "moved/")})
    for number, view in enumerate([moved, moved.save(tmp_path / "saved")]):
        assert plain(run(view, tmp_path / f"again-{number}")) == plain(moved)
    swapped = moved.map(lambda row: {"audio": "moved/00.wav"})
    failures = run(swapped, tmp_path / "swapped", on_failure=lambda _: None).failures
    assert len(failures) == 11
    assert "is not the audio that was encoded" in failures[0]["cause"]


def test_a_file_is_not_taken_for_the_array_that_it_labels(clips, tmp_path):
    held = {"array": wave(7), "sampling_rate": RATE, "path": str(clips.path(0))}
    run([{"audio": held}], tmp_path / "out")
    again = run(
        codeclab.open_corpus(tmp_path / "out"), tmp_path / "again", on_failure=lambda _: None
    )
    assert (len(again), len(again.failures)) == (0, 1)


def test_a_file_with_its_stamp_is_not_hashed_again(clips, tmp_path, monkeypatch):
    first = run(clips.manifest, tmp_path / "out", trim=True).save(tmp_path / "saved")
    monkeypatch.setattr("codeclab.corpus.inputs.stored_audio.StoredAudio._has_its_hash", None)
    run(first, tmp_path / "second")
    assert len(run(tmp_path / "second", tmp_path / "third")) == 12


def test_audio_named_like_a_shard_is_audio(tmp_path):
    (tmp_path / "book" / "one").mkdir(parents=True)
    spoken(tmp_path / "book" / "one", "part-01.wav")
    assert len(run(tmp_path / "book", tmp_path / "book")) == 1
    assert run(tmp_path / "book", tmp_path / "other", trim=True).column("audio") == [
        "one/part-01.wav"
    ]
    (tmp_path / "book" / "one" / "part-01.wav").rename(tmp_path / "book" / "one" / "part-02.wav")
    assert run(tmp_path / "book", tmp_path / "new").column("audio") == ["one/part-02.wav"]


def test_the_channels_of_a_call_lie_on_one_side(tmp_path):
    for call in range(4):
        soundfile.write(tmp_path / f"{call}.wav", np.stack([wave(call), wave(call + 4)], 1), RATE)
    rows = [{"audio": tmp_path / f"{call}.wav", "channel": c} for c in (0, 1) for call in range(4)]
    corpus = run(rows, tmp_path / "out")
    for seed in range(5):
        train, valid = corpus.split(3, seed=seed)
        assert not set(train.column("audio")) & set(valid.column("audio"))


def test_a_row_of_no_frames_can_be_read(tmp_path):
    sizes = {"sample_rate": RATE, "hop": 100, "num_codebooks": 2, "codebook_size": 4}
    tok = codeclab.Tokenizer.from_functions(
        lambda wave: np.ones((len(wave) // 100, 2), int), name="valid", **sizes
    )
    rows = [{"audio": {"array": wave(0)[:n], "sampling_rate": RATE}} for n in (50, 60, 70, 200)]
    corpus = codeclab.tokenize(rows, tmp_path / "out", tok, shard_rows=2)
    shapes = [(0, 2), (0, 2), (0, 2), (2, 2)]
    for found in (corpus, corpus[:], corpus.save(tmp_path / "saved")):
        assert [row["audio_codes"].shape for row in found] == shapes
    assert corpus.code_counts().sum() == 4


def test_an_index_of_a_shard_that_another_program_edited_is_not_used(clips, tmp_path):
    assert run(clips.manifest, tmp_path / "out")[0]["text"] == "clip 0"
    [file] = (tmp_path / "out" / "data").iterdir()
    metadata, table = pq.read_metadata(file).metadata, pq.read_table(file)
    edited = table.set_column(1, "text", [["redacted"] * 12])
    pq.write_table(edited.replace_schema_metadata(metadata), file, store_schema=True)
    assert codeclab.open_corpus(tmp_path / "out")[0]["text"] == "redacted"


def test_a_loader_state_is_not_taken_for_other_codes_of_equal_lengths_and_texts(clips, tmp_path):
    state = build_dataloader(run(clips.manifest, tmp_path / "a"), 2)[0].get_state()
    clips.add(0, seed=30)
    with pytest.raises(CodeclabError, match="other data"):
        build_dataloader(run(clips.manifest, tmp_path / "b"), 2)[0].set_state(state)


def test_another_reading_of_word_times_is_another_preparation(tmp_path):
    rows = [
        {"audio": spoken(tmp_path), "text": "a b", "words": [["a", [0.5, 0.9]], ["b", [1.4, 1.6]]]}
    ]
    run(rows, tmp_path / "out", max_seconds=1.5)
    assert (
        run(rows, tmp_path / "out", max_seconds=1.5, word_times_from="segment").summary.written == 0
    )
    with pytest.raises(CodeclabError, match=r"other flags.*--update"):
        run(rows, tmp_path / "out", max_seconds=1.5, drop_times="words")
    updated = run(rows, tmp_path / "out", max_seconds=1.5, drop_times="words", update=True)
    assert plain(updated) == plain(run(rows, tmp_path / "new", max_seconds=1.5, drop_times="words"))


def test_names_and_numbers_are_exported_as_text(tmp_path):
    rows = [{"audio": support.AUDIO / "clean.wav", "speaker": name} for name in ("p225", 19, None)]
    exported = codeclab.export(run(rows, tmp_path / "out"), tmp_path / "hub")
    assert pq.read_table(exported / "data")["speaker"].to_pylist() == ["p225", "19", None]


def test_a_field_that_is_nested_too_deep_is_refused(tmp_path):
    row = {"audio": support.AUDIO / "clean.wav", "deep": json.loads("[" * 300 + "]" * 300)}
    for source in ([row], iter([row])):
        with pytest.raises(CodeclabError, match="its deep is nested more than 100"):
            run(source, tmp_path / "out")


def test_the_bar_counts_audio_and_not_the_rows_that_were_opened():
    assert Tally(rows=2, opened_seconds=7200, done_seconds=72).share_done(2) == 0.01
    assert Tally(rows=1, opened_seconds=10, done_seconds=6, skipped_seconds=4).share_done(4) == 0.25


def test_one_file_has_one_name_in_an_export_and_two_files_have_two(tmp_path):
    for folder in ("train", "ref"):
        (tmp_path / folder).mkdir()
    audio, reference = (spoken(tmp_path / folder) for folder in ("train", "ref"))
    corpus = run([{"audio": audio, "ref_audio": reference, "copy": audio}], tmp_path / "out")
    [row] = pq.read_table(codeclab.export(corpus, tmp_path / "hub") / "data").to_pylist()
    assert [row[name] for name in ("audio", "copy", "ref_audio")] == [
        f"folder-{n}/talk.wav" for n in (1, 1, 2)
    ]


def test_a_corpus_of_a_corpus_of_listed_files_gives_each_span_once(tmp_path):
    first = run([spoken(tmp_path)], tmp_path / "a", max_seconds=1, trim=True)
    run(tmp_path / "a", tmp_path / "b")
    assert plain(run(tmp_path / "b", tmp_path / "c"), ["source_row"]) == plain(
        first, ["source_row"]
    )


def test_a_stray_file_does_not_hide_a_corpus(clips, tmp_path):
    run(clips.manifest, tmp_path / "out")
    spoken(tmp_path / "out", "listen.wav")
    assert len(run(tmp_path / "out", tmp_path / "again")) == 12


def test_padded_clips_are_different_recordings(tmp_path):
    rows = [
        {"audio": {"array": np.pad(wave(n), (0, 20_000)), "sampling_rate": RATE}} for n in range(5)
    ]
    assert list(map(len, run(rows, tmp_path / "out").split(2))) == [3, 2]


@pytest.mark.parametrize("times", [{}, {"start": 100, "end": 100 + 51_000 / RATE}])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_moved_audio_is_found_by_audio_root(tmp_path, times, is_absolute):
    (old := tmp_path / "old").mkdir()
    path = spoken(old)
    (tmp_path / "rows.jsonl").write_text(
        json.dumps({"audio": path if is_absolute else "talk.wav"} | times)
    )
    corpus = run(tmp_path / "rows.jsonl", tmp_path / "out", trim=True, audio_root=old)
    old.rename(tmp_path / "new")
    (tmp_path / "rows.jsonl").unlink()
    assert plain(run(tmp_path / "out", tmp_path / "again", audio_root=tmp_path / "new")) == plain(
        corpus
    )


def test_times_and_channels_that_were_added_later_choose_no_other_audio(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.stack([wave(0), wave(1)], 1), RATE)
    (manifest := tmp_path / "rows.jsonl").write_text('{"audio": "call.wav"}')
    corpus = run(manifest, tmp_path / "out", transform=lambda a, row: (a, row | {"channel": 1}))
    timed = corpus.map(lambda row: {"duration": row["num_samples"] / 4000})
    np.testing.assert_array_equal(revealed(run(timed, tmp_path / "a")[0]), revealed(corpus[0]))
    moved = corpus.map(lambda row: {"offset": 0.1})
    assert len(run(moved, tmp_path / "b", on_failure=lambda _: None)) == 0


def test_map_takes_a_row_that_was_edited_as_a_dict(clips, tmp_path):
    def edit(row):
        row["text"], row["new"] = row["text"].upper(), 1
        del row["audio"]
        return row

    corpus = run(clips.manifest, tmp_path / "out")
    assert corpus.map(edit)[0].items() >= {"text": "CLIP 0", "new": 1, "audio": None}.items()
    with pytest.raises(CodeclabError, match="cannot set 'audio_codes'"):
        corpus.map(lambda row: row["audio_codes"].fill(0) or row)


def test_values_as_pandas_gives_them(tmp_path):
    moment = pandas.Timestamp("2020-01-02 03:04:05.123456789")
    frame = pandas.DataFrame(
        {"audio": str(support.AUDIO / "clean.wav"), "note": ["a", None], "at": [moment, None]},
        index=pandas.Index(["x", "y"], name="id"),
    )
    frame["num_frames"] = frame["num_frames_in_source"] = 1
    for number, rows in enumerate([frame, frame.reset_index().to_dict("records")]):
        corpus = run(rows, tmp_path / str(number))
        table = pq.read_table(tmp_path / str(number) / "data").to_pydict()
        assert (table["id"], table["note"], table["at"]) == (
            ["x", "y"],
            ["a", None],
            [moment, None],
        )
        assert corpus.column("num_frames_in_source_") == [1, 1]


def test_a_parquet_map_resumes_and_exports(tmp_path):
    kind = pa.map_(pa.string(), pa.int32())
    table = pa.table(
        {"audio": [str(support.AUDIO / "clean.wav")], "x": pa.array([[("a", 1)]], kind)}
    )
    pq.write_table(table, tmp_path / "rows.parquet")
    run(tmp_path / "rows.parquet", tmp_path / "out")
    corpus = run(tmp_path / "rows.parquet", tmp_path / "out")
    exported = pq.read_table(codeclab.export(corpus, tmp_path / "hub") / "data")
    assert (corpus.summary.written, exported["x"].to_pylist()) == (0, [[{"key": "a", "value": 1}]])


def test_pieces_of_joined_corpora_get_their_own_ids_and_times_or_are_refused(tmp_path):
    path = spoken(tmp_path)
    a = run([{"audio": path, "id": 7}], tmp_path / "a")
    b = run([{"audio": path, "utt_id": "b", "start": 0.25, "end": 2}], tmp_path / "b")
    cut = run(a + b, tmp_path / "cut", max_seconds=1.5)
    assert len({row["id"] or row["utt_id"] for row in cut}) == len(cut) == 4
    c = run([{"audio": path, "start": 250, "end": 2000}], tmp_path / "c", time_unit="milliseconds")
    with pytest.raises(CodeclabError, match="read differently"):
        run(b + c, tmp_path / "mixed", max_seconds=1.5)


def test_a_generator_may_not_write_one_file_again_and_again(tmp_path):
    def clips():
        for number in range(3):
            soundfile.write(tmp_path / "scratch.wav", wave(number)[number:], RATE)
            yield tmp_path / "scratch.wav"

    with pytest.raises(CodeclabError, match="has been written again"):
        run(clips(), tmp_path / "out")


def test_paths_that_start_in_the_working_folder_are_found_from_another(tmp_path, monkeypatch):
    spoken(tmp_path)
    (lists := tmp_path / "lists").mkdir()
    (lists / "rows.jsonl").write_text('{"audio": "talk.wav"}')
    monkeypatch.chdir(tmp_path)
    corpus = run("lists/rows.jsonl", tmp_path / "out")
    monkeypatch.chdir(lists)
    assert plain(run(tmp_path / "out", tmp_path / "again")) == plain(corpus)
