"""A source whose rows look misread is refused, and the first rows are shown as understood."""

import pytest

import codeclab
from codeclab import CodeclabError
from tests.formats.audio.making import LONG
from tests.sources.making import CALL, TALK, WAV_A, WAV_B, A, assert_rows, opened, write

KETTLE, GATE = "The kettle is on.", "Shut the gate, please."
FILES = {"a.wav": WAV_A, "b.wav": WAV_B, "talk.wav": TALK, "call.wav": CALL}
SEGMENTS = [{"begin_time": 0.5, "end_time": 1, "text": KETTLE}]


def two(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


CLIPS, ONE_FILE, TEXTS = ["a.wav", "b.wav"], ["talk.wav"] * 2, [KETTLE, GATE]
MISREAD = [
    (two(audio=ONE_FILE, text=TEXTS), "line 1 and line 2: .*same audio", {"allow": "shared-audio"}),
    (
        two(audio=["call.wav"] * 2, text=TEXTS, channel=["agent", "customer"]),
        "different texts for the same audio",
        {"allow": "shared-audio"},
    ),
    (two(audio=CLIPS, channel=["ch0", "ch1"]), "the channel 'ch0'", {"channel_column": ""}),
    (two(audio=CLIPS, channel=[1, 2]), "count from 0", {"channel_column": "channel"}),
    (two(audio=CLIPS, text=["", " "]), "every text is empty", {"text_column": ""}),
    (two(audio=CLIPS, said=TEXTS), "sentences in said", {"text_column": "said"}),
    (two(audio=CLIPS, text=["a.txt", "b.txt"]), "names of files", {"text_column": "text"}),
    (
        two(audio=ONE_FILE, from_s=[0, 1], to_s=[1, 2]),
        "from_s and to_s look like times",
        {"start_column": ""},
    ),
    (two(audio=CLIPS, segments=[SEGMENTS] * 2), "segments .* are not cut", {"start_column": ""}),
    (
        two(audio=ONE_FILE, start=[0, 1000], end=[500, 1500]),
        "look like milliseconds",
        {"time_unit": "milliseconds"},
    ),
]


@pytest.mark.parametrize(("rows", "cause", "insist"), MISREAD, ids=range(len(MISREAD)))
@pytest.mark.parametrize("form", ["manifest", "list", "generator"])
def test_rows_that_look_misread_are_refused_before_any_encoding(
    tmp_path, rows, cause, insist, form
):
    manifest = write(tmp_path, FILES | {"m.jsonl": rows}) / "m.jsonl"
    source = {"manifest": manifest, "list": rows, "generator": iter(rows)}[form]
    cause = cause if form == "manifest" else cause.replace("line 1 and line 2", "row 0 and row 1")
    with pytest.raises(CodeclabError, match=cause) as refusal:
        codeclab.tokenize(source, tmp_path / "out", "a model that is never loaded")
    assert not (tmp_path / "out").exists()
    [flag] = insist
    assert f"--{flag.replace('_', '-')}" in str(refusal.value)
    assert len(opened(manifest, **insist)[1]) == 2


@pytest.mark.parametrize(
    "rows",
    [
        two(audio=ONE_FILE, text=[KETTLE] * 2),
        two(audio=ONE_FILE, text=TEXTS, offset=[0, 1]),
        two(audio=["call.wav"] * 2, text=TEXTS, channel=[0, 1]),
        two(audio=["call.wav"] * 2, text=TEXTS, channel=["[0]", "[1]"]),
        two(audio=CLIPS, text=["", GATE], channel=["BBC Radio 4", "NPR"]),
        two(audio=CLIPS, speaker=["anna", "ben"], source=["http://a.org/a b c.mp3"] * 2),
        two(audio=CLIPS, text=TEXTS, words=[[{"word": "The", "start": 0, "end": 0.1}]] * 2),
        two(audio=CLIPS, words=[[{"word": "The", "start": 0, "end": 0.1}]] * 2),
    ],
    ids=range(8),
)
def test_sound_rows_pass(tmp_path, rows):
    assert len(opened(write(tmp_path, FILES | {"m.jsonl": rows}) / "m.jsonl")[1]) == 2


def test_a_refusal_points_to_the_recipes(tmp_path):
    nested = '{\n"dataset": "x", "audios": [{"path": "talk.wav", "segments": []}]}'
    seed_tts = f"u1|{KETTLE}|a.wav|{GATE}\n"
    for name, content in {"giga.json": nested, "meta.lst": seed_tts}.items():
        with pytest.raises(CodeclabError, match="Other layouts") as refusal:
            opened(write(tmp_path, {name: content}) / name)
        assert "--columns id" not in str(refusal.value)  # that would choose between two texts


@pytest.mark.parametrize(("unit", "scale"), [("milliseconds", 1000), ("samples", 24000)])
def test_the_unit_of_times(tmp_path, unit, scale):
    table = f"audio,start,end\ntalk.wav,{scale},{1.5 * scale:.0f}\ntalk.wav,0,{scale}"
    manifest = write(tmp_path, FILES | {"m.csv": table}) / "m.csv"
    assert_rows(manifest, [(None, A), (None, LONG[:24_000])], time_unit=unit)


def test_the_first_rows_are_shown_as_understood(cli, tiny_folder, tmp_path, monkeypatch):
    rows = [
        {"audio": "call.wav", "start": 1, "end": 1.5, "channel": "B", "text": "Red\x1b[31m."},
        {"audio": "a.wav", "text": 20 * "long "},
        {"audio": "b.wav"},
        {"audio": "talk.wav", "text": "The fourth."},
    ]
    monkeypatch.chdir(write(tmp_path, FILES | {"m.jsonl": rows}))
    expected = [
        r'm.jsonl, line 1: call.wav | 1 s to 1.5 s | channel 1 | "Red\x1b[31m."',
        f'm.jsonl, line 2: a.wav | whole | all channels | "{12 * "long "}..."',
        "m.jsonl, line 3: b.wav | whole | all channels | no text",
    ]
    command = "tokenize", "m.jsonl", "-o", "out", "--model", tiny_folder, "--devices", 1
    dry = cli(*command, "--dry-run").out.splitlines()
    assert (dry[:3], dry[3].split()[0]) == (expected, "rows")
    assert cli(*command).err.splitlines() == expected
    assert cli(*command).err == ""  # nothing is left to encode


@pytest.mark.parametrize("progress", [True, False])
def test_the_first_rows_of_a_stream(tiny, tmp_path, capsys, progress):
    codeclab.tokenize(iter([{"audio": WAV_A, "text": "Hi."}]), tmp_path, tiny, progress=progress)
    shown = 'the rows in memory, row 0: its own audio | whole | all channels | "Hi."\n'
    assert capsys.readouterr().err == (shown if progress else "")
