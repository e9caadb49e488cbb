"""What other commands read after a user has corrected a line, or edited a recording."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import codeclab
from tests.recognition import tones
from tests.segmenting.helpers import rows_of, segment, write_rows

SAID = ["The river carries paper.", "Quiet yellow lamp.", "Stone under the bridge."]
MANIFEST = Path("out/metadata.jsonl")


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tones.record("in/talk.wav", SAID)
    segment("in", "out")
    return rows_of("out")


def tokenize(out="tokens", source="out", **options):
    tok = codeclab.Tokenizer.from_functions(
        lambda wave: np.zeros((-(len(wave) // -320), 1), int),
        **{"name": "zeros", "sample_rate": 16000, "hop": 320},
        **{"num_codebooks": 1, "codebook_size": 2},
    )
    return codeclab.tokenize(source, out, tok, progress=False, on_failure=lambda _: None, **options)


def words_after(row, **changes):
    write_rows(MANIFEST, [row | changes])
    tokenize()
    words = codeclab.open_corpus("tokens")[0]["words"]
    return words and [(each["word"], each["start"], each["end"]) for each in words]


def times(row, shift=0.0):
    return [(round(w["start"] + shift, 3), round(w["end"] + shift, 3)) for w in row["words"]]


def test_lines_that_were_left_alone_keep_their_words(rows):
    tokenize()
    corpus = codeclab.open_corpus("tokens")
    assert [row["words"] for row in corpus] == [row["words"] for row in rows]
    assert "aligned_to" not in corpus[0]


def test_a_name_that_is_taken_out_of_the_text_leaves_the_words(rows):
    found = words_after(rows[0], text="The [NAME] carries paper!")
    assert [word for word, *_ in found] == ["The", "[NAME]", "carries", "paper!"]
    assert [tuple(span) for _, *span in found] == times(rows[0])


@pytest.mark.parametrize(
    "text",
    [
        "",
        None,
        "Not so.",
        "The river also carries paper.",
        "The river carries wood. Lamp.",
    ],
)
def test_a_text_with_words_that_were_not_aligned_has_no_times(rows, text):
    write_rows(MANIFEST, [rows[0] | {"text": text}, rows[1]])
    tokenize()
    assert [row["words"] for row in codeclab.open_corpus("tokens")] == [None, rows[1]["words"]]


def test_an_earlier_start_moves_no_word_in_the_recording(rows):
    row = rows[1]
    found = words_after(row, offset=row["offset"] - 0.2, duration=row["duration"] + 0.2)
    assert [tuple(span) for _, *span in found] == times(row, 0.2)


def test_the_second_half_of_a_divided_line_has_its_own_words(rows):
    row, cut = rows[0], rows[0]["words"][2]["start"]
    half = {"offset": row["offset"] + cut, "duration": row["duration"] - cut}
    found = words_after(row, text="carries paper.", **half)
    assert [word for word, *_ in found] == ["carries", "paper."]
    assert [tuple(span) for _, *span in found] == times(row, -cut)[2:]


def test_a_column_of_the_users_own_is_kept(rows):
    write_rows(MANIFEST, [rows[0] | {"aligned_to": "the script"}])
    tokenize()
    assert codeclab.open_corpus("tokens")[0]["aligned_to"] == "the script"


def test_an_edited_recording_is_refused_until_it_is_segmented_again():
    tones.record("in/other.wav", SAID[:1])
    segment("in", "out")
    tones.record("in/talk.wav", [2.0, *SAID])
    summary = tokenize()
    failures = Path("tokens").glob("failures/*.jsonl")
    causes = [json.loads(line)["cause"] for f in failures for line in f.read_text().splitlines()]
    assert len(causes) == 3
    assert all("run `codeclab segment` again" in cause for cause in causes)
    assert len(codeclab.open_corpus("tokens")) == 1, summary
    segment("in", "out")
    tokenize("again")
    assert len(codeclab.open_corpus("again")) == 4


def test_a_corrected_line_follows_audio_that_is_added_at_the_end(rows):
    write_rows(MANIFEST, [rows[0] | {"text": "The river carries paper!"}, *rows[1:]])
    wave, rate = soundfile.read("in/talk.wav")
    soundfile.write("in/talk.wav", np.concatenate([wave, np.zeros(rate)]), rate)
    assert segment("in", "out").corrected == 1
    tokenize()
    texts = [row["text"] for row in codeclab.open_corpus("tokens")]
    assert texts == ["The river carries paper!", *SAID[1:]]


def test_an_output_with_no_clips_is_not_called_a_bad_download():
    MANIFEST.write_text("")
    with pytest.raises(codeclab.CodeclabError, match="is empty; check the step that wrote"):
        tokenize()


def saved_as(kind, rows):
    frame = pd.DataFrame(rows)
    if kind == "arrays.csv":  # as from Parquet, or from `datasets`
        frame.assign(words=frame["words"].map(np.array)).to_csv("rows.arrays.csv", index=False)
    if kind in ("csv", "parquet"):
        getattr(frame, f"to_{kind}")(f"rows.{kind}", index=False)
    return {"list": rows, "stream": iter(rows), "frame": frame}.get(kind, f"rows.{kind}")


@pytest.mark.parametrize("kind", ["list", "stream", "frame", "csv", "arrays.csv", "parquet"])
def test_rows_in_any_other_source_are_read_alike(rows, kind):
    tones.record("in/other.wav", SAID[:1])
    segment("in", "out")
    other, first, *_ = rows_of("out")
    tones.record("in/other.wav", [2.0, *SAID[:1]])
    first["text"] = "The [NAME] carries paper."
    renamed = [{"transcript": row.pop("text")} | row for row in (other, first)]
    [row] = corpus = tokenize(source=saved_as(kind, renamed))
    words = json.loads(row["words"]) if "csv" in kind else row["words"]
    assert words == [w | {"word": w["word"].replace("river", "[NAME]")} for w in first["words"]]
    assert "aligned_to" not in row
    assert ["segment` again" in failure["cause"] for failure in corpus.failures] == [True]


def test_half_of_a_line_that_repeats_itself_has_the_times_of_its_own_words():
    tones.record("in/talk.wav", ["Thank you, thank you."])
    segment("in", "out")
    [row] = rows_of("out")
    cut = row["words"][2]["start"]
    half = {"offset": row["offset"] + cut, "duration": row["duration"] - cut}
    found = words_after(row, text="Thank you.", **half)
    assert [tuple(span) for _, *span in found] == times(row, -cut)[2:]


def edit_audio(at, cut=0.0, added=0.0):
    wave, rate = soundfile.read("in/talk.wav")
    parts = wave[: int(at * rate)], np.zeros(int(added * rate)), wave[int((at + cut) * rate) :]
    soundfile.write("in/talk.wav", np.concatenate(parts), rate)


@pytest.mark.parametrize("edit", ["inside it", "a little before it", "to the same length"])
def test_a_corrected_line_whose_speech_has_moved_is_not_encoded(rows, edit):
    write_rows(MANIFEST, [rows[0], rows[1] | {"text": "Quiet yellow lamp!"}, rows[2]])
    before = Path("in/talk.wav").read_bytes()
    if edit == "inside it":
        edit_audio(rows[1]["offset"] + rows[1]["words"][2]["start"] - 0.02, added=0.3)
    else:
        edit_audio(0, added=0.2)
    if edit == "to the same length":
        edit_audio(soundfile.info("in/talk.wav").duration - 0.2, cut=0.2)
    [failure] = segment("in", "out").failures
    assert "--drop-corrections" in failure["cause"]
    with pytest.raises(codeclab.CodeclabError, match="has been edited since"):
        tokenize()
    Path("in/talk.wav").write_bytes(before)
    assert not segment("in", "out").failures
    assert [row["text"] for row in tokenize()] == [SAID[0], "Quiet yellow lamp!", SAID[2]]


def test_an_added_line_is_held_to_the_clips_on_both_sides():
    said = tones.record("in/talk.wav", [SAID[0], 1.5, *SAID[1:]], f"{SAID[0]} {SAID[2]}")
    segment("in", "out")
    first, last = rows_of("out")
    span = {"offset": said[1].start, "duration": said[1].end - said[1].start}
    write_rows(MANIFEST, [first, {"audio": first["audio"], "text": SAID[1]} | span, last])
    edit_audio(said[0].end + 0.3, cut=1.0)
    assert len(segment("in", "out").failures) == 1
