"""What other commands read after a user has corrected a line, or edited a recording."""

import json
from pathlib import Path

import numpy as np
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


def tokenize(out="tokens", **options):
    tok = codeclab.Tokenizer.from_functions(
        lambda wave: np.zeros((-(len(wave) // -320), 1), int),
        **{"name": "zeros", "sample_rate": 16000, "hop": 320},
        **{"num_codebooks": 1, "codebook_size": 2},
    )
    return codeclab.tokenize("out", out, tok, progress=False, on_failure=lambda _: None, **options)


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


def test_an_added_word_has_no_times(rows):
    found = words_after(rows[0], text="The river also carries paper.")
    assert found[2] == ("also", None, None)
    assert [tuple(span) for _, *span in found[:2] + found[3:]] == times(rows[0])


@pytest.mark.parametrize("text", ["", None, "Nothing like it."])
def test_another_text_has_no_words(rows, text):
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
