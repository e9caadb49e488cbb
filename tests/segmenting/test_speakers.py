from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.recognition import tones
from tests.segmenting.helpers import rows_of, segment, texts, write_rows

S = tones.sentences(4)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_rttm(path, name, turns):
    """Each turn is a channel and a speaker, who talks throughout."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = (f"SPEAKER {name} {side} 0 20 <NA> <NA> {who} <NA> <NA>\n" for side, who in turns)
    Path(path).write_text("".join(lines))


def speakers(out):
    return [row.get("speaker") for row in rows_of(out)]


def test_rows_of_one_file_share_the_speakers_of_its_rttm():
    said = tones.record("talk.wav", S[:2], None)
    write_rttm("talk.rttm", "talk", [(1, "ann")])
    middle = said[1].start - 0.25
    rows = [
        {"id": "a", "audio": "talk.wav", "offset": 0, "duration": middle, "text": S[0]},
        {"id": "b", "audio": "talk.wav", "offset": middle, "text": S[1]},
    ]
    segment(write_rows("rows.jsonl", rows), "out")
    assert speakers("out") == ["talk/ann", "talk/ann"]

    segment([{"audio": "talk.wav", "text": " ".join(S[:2])}], "clips")
    segment("clips", "again")
    assert speakers("again") == speakers("clips") == ["talk/ann", "talk/ann"]


@pytest.mark.parametrize(("left", "right"), [("1", "2"), ("0", "1"), ("A", "B"), ("1", "3")])
def test_each_channel_has_its_own_turns(left, right):
    wave, _ = tones.speak(S[:1])
    soundfile.write("call.wav", np.stack([wave, wave], axis=1), tones.RATE)
    write_rttm("call.rttm", "call", [(left, "ann"), (right, "bob")])
    rows = [{"audio": "call.wav", "channel": side, "text": S[0]} for side in (0, 1)]
    summary = segment(write_rows("rows.jsonl", rows), "out")
    if right == "3":
        assert "add them as channel 2" in summary.failures[0]["cause"]
        assert speakers("out") == ["call/ann"]
    else:
        assert speakers("out") == ["call/ann", "call/bob"]


@pytest.mark.parametrize("name", ["talk.RTTM", "talk.wav.rttm"])
def test_an_rttm_beside_the_audio_is_found(name):
    tones.record("in/talk.wav", S[:1])
    write_rttm(f"in/{name}", "talk", [(1, "ann")])
    segment("in", "out")
    assert speakers("out") == ["talk/ann"]


def test_rttm_files_that_disagree_about_a_name_are_refused():
    for season, who in (1, "ann"), (2, "bob"):
        tones.record(f"in/{season}/pilot.wav", S[:1])
        write_rttm(f"turns/{season}/pilot.rttm", "pilot", [(1, who)])
    segment("in", "all", rttm="turns")
    assert speakers("all") == ["1/pilot/ann", "2/pilot/bob"]
    [failure] = segment("in/2", "out", rttm="turns").failures
    assert "both have turns" in failure["cause"]
    segment("in/2", "out", rttm="turns/2")
    assert speakers("out") == ["pilot/bob"]


def test_a_sentence_before_the_first_named_cue_has_no_speaker():
    tones.record("in/talk.wav", S[:2], None)
    first, rest = S[1].split(" ", 1)
    cues = [S[0], first, f"<v Ann>{rest}"]
    blocks = [f"00:0{at}.000 --> 00:0{at + 1}.000\n{cue}" for at, cue in enumerate(cues)]
    Path("in/talk.vtt").write_text("\n\n".join(["WEBVTT", *blocks]))
    segment("in", "out")
    assert texts(rows_of("out")) == S[:2]
    assert speakers("out") == [None, "talk/Ann"]
