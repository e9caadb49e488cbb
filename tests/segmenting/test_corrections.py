import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from codeclab import CodeclabError
from codeclab.segmenting import finish
from tests.recognition import tones
from tests.segmenting.helpers import rows_of, segment, texts, write_rows

S = tones.sentences(12)
MANIFEST = Path("out/metadata.jsonl")
CORRECTED = ["Edited.", S[2], "Added.", S[4], S[5]]


@pytest.fixture(autouse=True)
def _corrected(tmp_path, monkeypatch):
    """Edit the first sentence, delete the second, and add the fourth, which had no text."""
    monkeypatch.chdir(tmp_path)
    said = tones.record("in/talk.wav", S[:6], " ".join(S[:3] + S[4:6]))
    segment("in", "out")
    first, _, *rest = rows_of("out")
    added = {"audio": first["audio"], "offset": said[3].start, "duration": 1.0, "text": "Added."}
    write_rows(MANIFEST, [first | {"text": "Edited."}, *rest, added])


def test_a_rerun_keeps_them():
    *lines, added = MANIFEST.read_text().splitlines()
    note = {"offset": json.loads(added)["offset"]}
    note["file_seconds"] = round(soundfile.info("in/talk.wav").duration, 3)
    lines.append(json.dumps(json.loads(added) | {"aligned_to": note}))
    for _ in range(2):
        summary = segment("in", "out")
        assert texts(rows_of("out")) == CORRECTED
        assert (summary.segmented, summary.corrected, summary.deleted) == (0, 2, 1)
    assert sorted(MANIFEST.read_text().splitlines()) == sorted(lines)


def test_they_outlast_new_recordings_texts_options_and_more_audio():
    tones.record("in/earlier.wav", S[9:])
    tones.record("in/talk.wav", S[:8])
    segment("in", "out", speaker_model=tones.embed)
    assert texts(rows_of("out")) == [*S[9:], *CORRECTED, *S[6:8]]
    segment("in", "out", max_seconds=1.5)
    segment("in", "out")
    assert texts(rows_of("out")) == [*S[9:], *CORRECTED, *S[6:8]]


def test_they_outlast_a_failure_an_absence_and_a_move():
    tones.record("in/other.wav", S[9:10])
    audio = Path("in/talk.wav").read_bytes()
    Path("in/talk.wav").write_bytes(audio[:30])
    assert len(segment("in", "out").failures) == 1
    Path("in/talk.wav").unlink()
    segment("in", "out", allow="unused-files")
    assert texts(rows_of("out")) == [S[9], "Edited.", "Added."]
    Path("in/talk.wav").write_bytes(audio)
    shutil.move("in", "moved")
    assert segment("moved", "out").segmented == 0
    assert texts(rows_of("out")) == [S[9], *CORRECTED]
    assert all(Path(row["audio"]).exists() for row in rows_of("out"))


def test_they_follow_a_file_that_gets_another_id():
    tones.record("elsewhere/x.wav", S[10:11])
    for _ in range(2):
        segment(["in/talk.wav", "elsewhere/x.wav"], "out")
        assert texts(rows_of("out")) == [*CORRECTED, S[10]]
    assert rows_of("out")[1]["recording_id"] == "in/talk"


def test_they_follow_a_file_that_is_converted_under_another_name():
    wave, rate = soundfile.read("in/talk.wav")
    Path("in/talk.wav").unlink()
    Path("in/talk.txt").rename("in/episode.txt")
    soundfile.write("in/episode.flac", 0.9 * wave, rate)
    assert not segment("in", "out").failures
    assert texts(rows_of("out")) == CORRECTED
    assert {Path(row["audio"]).name for row in rows_of("out")} == {"episode.flac"}


def test_audio_that_has_shifted_under_them_is_refused_until_they_are_given_up():
    tones.record("in/talk.wav", [3.0, *S[:6]])
    for _ in range(2):
        [failure] = segment("in", "out").failures
        assert "--drop-corrections talk" in failure["cause"]
        assert texts(rows_of("out")) == ["Edited.", "Added."]
    with pytest.raises(CodeclabError, match="no recording is called 'talks'"):
        segment("in", "out", drop_corrections="talks")
    assert not segment("in", "out", drop_corrections="talk").failures
    assert texts(rows_of("out")) == S[:6]


def test_saving_with_another_program_corrects_nothing():
    rows = pd.read_json(MANIFEST, lines=True, dtype=False)
    text = rows[rows.columns[::-1]].to_json(orient="records", lines=True)
    MANIFEST.write_text(text.replace("\n", "\r\n\r\n"), "utf-8-sig")
    summary = segment("in", "out")
    assert (summary.corrected, summary.deleted) == (2, 1)


def test_a_line_that_is_put_back_is_ours_again():
    segment("in", "fresh")
    segment("in", "out")
    shutil.copy("fresh/metadata.jsonl", MANIFEST)
    summary = segment("in", "out")
    assert (summary.clips, summary.corrected, summary.deleted) == (5, 0, 0)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_run_that_is_killed_as_it_writes_makes_no_corrections_up(monkeypatch, is_written):
    def replace_and_stop(*arguments, replace=finish._replace):
        if is_written:
            replace(*arguments)
        raise KeyboardInterrupt

    tones.record("in/earlier.wav", S[9:])
    with monkeypatch.context() as patch:
        patch.setattr(finish, "_replace", replace_and_stop)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                segment("in", "out")
    summary = segment("in", "out")
    assert texts(rows_of("out")) == S[9:] + CORRECTED
    assert (summary.corrected, summary.deleted) == (2, 1)


def test_a_broken_line_is_refused_and_nothing_is_written():
    broken = MANIFEST.read_text() + json.dumps({"text": "half"})[:-1]
    MANIFEST.write_text(broken)
    with pytest.raises(CodeclabError, match=r"metadata.jsonl, line 6: invalid JSON"):
        segment("in", "out", max_seconds=2)
    assert MANIFEST.read_text() == broken


def rename(old, new):
    Path(new).parent.mkdir(exist_ok=True)
    for suffix in ".wav", ".txt":
        Path(old + suffix).rename(new + suffix)


def test_they_follow_a_file_that_is_renamed():
    for old, new in ("talk", "episode-1"), ("episode-1", "season/1"):
        rename(f"in/{old}", f"in/{new}")
        summary = segment("in", "out")
        rows = rows_of("out")
        assert (texts(rows), summary.gone) == (CORRECTED, 0)
        assert {row["audio"] for row in rows} == {str(Path(f"in/{new}.wav").absolute())}
        assert rows[0]["id"].startswith(f"{new}-0")
        assert rows[0]["recording_id"] == new


def test_they_follow_files_that_swap_their_names():
    tones.record("in/other.wav", S[9:])
    segment("in", "out")
    write_rows(MANIFEST, rows_of("out")[1:])
    for old, new in ("talk", "spare"), ("other", "talk"), ("spare", "other"):
        rename(f"in/{old}", f"in/{new}")
    for _ in range(2):
        assert not segment("in", "out").failures
        assert [(Path(row["audio"]).stem, row["text"]) for row in rows_of("out")] == [
            *(("other", text) for text in CORRECTED),
            *(("talk", text) for text in S[10:]),
        ]


def test_a_file_that_is_renamed_over_a_corrected_one_is_refused():
    tones.record("in/other.wav", S[9:])
    segment("in", "out")
    write_rows(MANIFEST, rows_of("out")[1:])
    rename("in/other", "in/talk")
    [failure] = segment("in", "out").failures
    assert "--drop-corrections talk" in failure["cause"]
    segment("in", "out", drop_corrections="talk")
    assert texts(rows_of("out")) == S[10:]


def test_the_same_samples_at_another_time_in_their_file_are_refused():
    wave, _ = tones.speak(S[:2])
    for offset in 0, 2:
        soundfile.write("call.wav", np.pad(wave, (offset * tones.RATE, 0)), tones.RATE)
        row = {"id": "call", "audio": "call.wav", "offset": offset, "text": " ".join(S[:2])}
        summary = segment(write_rows("rows.jsonl", [row]), "call")
        write_rows("call/metadata.jsonl", [rows_of("call")[0] | {"text": "Edited."}])
    [failure] = summary.failures
    assert "--drop-corrections call" in failure["cause"]


def test_a_line_added_to_one_channel_takes_no_clip_from_the_other():
    left, right = tones.speak([S[0], 9.0])[0], tones.speak([5.0, S[1]])[0]
    sides = [left, np.pad(right, (0, len(left) - len(right)))]
    soundfile.write("call.wav", np.stack(sides, axis=1), tones.RATE)
    rows = [{"audio": "call.wav", "channel": side, "text": S[side]} for side in (0, 1)]
    segment(write_rows("rows.jsonl", rows), "call")
    first, second = rows_of("call")
    added = {"audio": first["audio"], "channel": 0, "offset": 5.2, "duration": 1, "text": "Yes."}
    write_rows("call/metadata.jsonl", [first, second, added])
    segment(write_rows("rows.jsonl", [row | {"topic": "x"} for row in rows]), "call")
    assert texts(rows_of("call")) == [S[0], "Yes.", S[1]]
