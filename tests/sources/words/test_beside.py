"""Subtitles and JSON files beside a recording give its row a text and times."""

import json

import pytest

from codeclab import CodeclabError
from codeclab.sources.words import Word, read_word_times
from tests.sources.making import WAV_A, WAV_B, opened, tar, write

TEXT = "He was there. Tom & I left."
CUES = [Word("He was there.", 0.2, 2.8), Word("Tom & I left.", 3.8, 6.7)]
SRT = """1
00:00:00,200 --> 00:00:02,800
He was
<i>there.</i>

2
00:00:03,800 --> 00:00:06,700
{\\an8}<font color="red">Tom & I left.</font>
"""
VTT = """WEBVTT - a talk

STYLE
::cue { color: red }

opening
00:00.200 --> 00:02.800 align:start
<v.loud Ann Lee>He was there.

NOTE checked on Monday,
and again later

the second cue
00:00:03.800 --> 00:00:06.700
<v Ben>Tom &amp; I left.</v>
"""
YOUTUBE = "\n".join(
    [
        *("WEBVTT", "Kind: captions", "", "00:00:00.200 --> 00:00:01.390 align:start", " "),
        *("he<00:00:00.500><c> was</c><00:00:00.900><c> there</c>", ""),
        *("00:00:01.390 --> 00:00:01.400", "he was there", " ", ""),
        *("00:00:01.400 --> 00:00:02.000", "he was there", "no", ""),
        *("00:00:02.000 --> 00:00:02.010", "no", " ", ""),
        *("00:00:02.010 --> 00:00:02.600", "no", "no"),
    ]
)


def srt(*cues):
    blocks = (
        f"{n}\n0:00:{a:06.3f} --> 0:00:{b:06.3f}\n{text}\n" for n, (text, a, b) in enumerate(cues)
    )
    return "\n".join(blocks)


def read(folder, files, **options):
    source, [row] = opened(write(folder, {"talk.wav": WAV_A} | files), **options)
    times = read_word_times(source.reader.complete(row))
    return times.text, times.words


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("talk.srt", SRT),
        ("TALK.pt-BR.SRT", SRT.replace("\n", "\r\n").encode("utf-16")),
        ("talk.wav.srt", SRT.replace("\n\n", "\n")),
        ("talk.srt", SRT.replace("\n", "\n\n").replace(",", ".")),
    ],
    ids=range(4),
)
def test_srt_as_people_save_it(tmp_path, name, content):
    assert read(tmp_path, {name: content}) == (TEXT, CUES)


def test_webvtt_has_speakers_and_notes(tmp_path):
    speakers = [CUES[0]._replace(speaker="Ann Lee"), CUES[1]._replace(speaker="Ben")]
    assert read(tmp_path, {"talk.en.vtt": VTT, "talk.en.srt": SRT}) == (TEXT, speakers)


def test_youtubes_rolling_captions(tmp_path):
    text, words = read(tmp_path, {"talk.en.vtt": YOUTUBE})
    assert text == "he was there no no"
    assert [word[:3] for word in words] == [
        ("he", 0.2, 0.5),
        ("was", 0.5, 0.9),
        ("there", 0.9, 1.39),
        ("no", 1.4, 2),
        ("no", 2.01, 2.6),
    ]


@pytest.mark.parametrize(
    ("cues", "lines"),
    [
        ([("a b", 0, 1), ("a b\nc", 1, 2), ("c\n7", 2, 3)], ["a b", "c", "7"]),
        ([("a b", 0, 2), ("c", 1, 3), ("d", 2, 3)], ["a b", "c", "d"]),
        ([("la la", 0, 1), ("la la", 1, 2), ("x < y", 2, 3)], ["la la", "la la", "x < y"]),
    ],
    ids=["rolling", "overlapping", "a song"],
)
def test_each_line_counts_once(tmp_path, cues, lines):
    expected = [Word(line, start, start + 1) for start, line in enumerate(lines)]
    assert read(tmp_path, {"talk.srt": srt(*cues)}) == (" ".join(lines), expected)


def test_lines_of_chinese_join_without_a_space(tmp_path):
    assert (
        read(tmp_path, {"talk.srt": srt(("今天\n很好。", 0, 1), ("再见", 1, 2))})[0]
        == "今天很好。再见"
    )


def test_the_language_must_be_chosen(tmp_path):
    files = {"talk.en.srt": SRT, "talk.de.srt": srt(("Er war da.", 0, 1))}
    with pytest.raises(
        CodeclabError, match=r"talk\.wav: has subtitles in de and en.*--subtitles de"
    ):
        read(tmp_path, files)
    assert read(tmp_path, files, subtitles="de")[0] == "Er war da."
    assert read(tmp_path, files, subtitles="EN")[0] == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [(SRT.replace("00:00:03,800", "3,8"), "line 7: cannot read the times"), ("Hello.", "no cues")],
)
def test_broken_subtitles_fail_their_row(tmp_path, content, cause):
    files = {"talk.srt": content, "talk.txt": TEXT}
    with pytest.raises(CodeclabError, match=f"{cause}.*--allow unused-files"):
        read(tmp_path, files)
    assert read(tmp_path, files, allow="unused-files") == (TEXT, [])


def test_broken_json_fails_a_row_that_has_no_other_text(tmp_path):
    with pytest.raises(CodeclabError, match=r"talk\.json, line 2: invalid JSON"):
        read(tmp_path, {"talk.json": '{"text": "He left.",\n]'})
    assert read(tmp_path, {}, text_column="") == ("", [])
    assert read(tmp_path, {"talk.srt": SRT}) == (TEXT, CUES)


def test_a_clip_does_not_take_another_clips_subtitles(tmp_path):
    files = {"talk.wav": WAV_A, "talk.en.wav": WAV_B, "talk.en.srt": SRT}
    assert [row.fields.get("text") for row in opened(write(tmp_path, files))[1]] == [TEXT, None]


WORDS = [{"word": "He", "start": 0.2, "end": 0.5}, {"word": "left", "start": 0.6, "end": 0.9}]
SEGMENT = {"text": " He left.", "start": 0.2, "end": 0.9, "speaker": "A", "words": WORDS}


@pytest.mark.parametrize(
    ("found", "others", "text", "speaker"),
    [
        ({"text": " He left!", "words": WORDS}, {}, "He left!", None),
        ({"segments": [SEGMENT], "language": "en"}, {}, "He left.", "A"),
        ({"segments": [SEGMENT]}, {"talk.txt": "He LEFT", "talk.srt": SRT}, "He LEFT", "A"),
        (WORDS, {}, "He left", None),
    ],
    ids=range(4),
)
def test_word_times_in_json(tmp_path, found, others, text, speaker):
    words = [Word(*word.values(), speaker) for word in WORDS]
    assert read(tmp_path, {"talk.json": json.dumps(found)} | others) == (text, words)


def test_subtitles_in_a_tar_file(tmp_path):
    [row] = opened(tar(tmp_path / "s.tar", [("a.wav", WAV_A), ("a.en.srt", SRT.encode())]))[1]
    assert read_word_times(row.fields)[:2] == (CUES, TEXT)


@pytest.mark.parametrize("extra", [{}, {"topic": "news"}])
def test_moshis_manifest_is_known_by_any_row(tmp_path, extra):
    rows = [{"path": f"{name}.wav", "duration": 0.5} | extra for name in ("x/a", "y/b", "y/c")]
    aligned = {"alignments": [["he", [0.1, 0.3], "SPEAKER_MAIN"]]}
    write(tmp_path, {row["path"]: WAV_A for row in rows} | {"m.jsonl": rows})
    assert "alignments" not in opened(tmp_path / "m.jsonl")[1][0].fields
    source, rows = opened(write(tmp_path, {"y/c.json": json.dumps(aligned)}) / "m.jsonl")
    words = read_word_times(source.reader.complete(rows[2])).words
    assert words == [Word("he", 0.1, 0.3, "SPEAKER_MAIN")]
    with pytest.raises(CodeclabError, match=r"x/a\.json is missing"):
        source.reader.complete(rows[0])


def test_whisperxs_speakers_are_not_part_of_the_text(tmp_path):
    cues = ("[SPEAKER_00]: He was there.", 0.2, 2.8), ("[SPEAKER_01]: Tom & I left.", 3.8, 6.7)
    text, words = read(tmp_path, {"talk.srt": srt(*cues)})
    assert text == TEXT
    assert words == [cue._replace(speaker=f"SPEAKER_0{n}") for n, cue in enumerate(CUES)]


def test_whisperxs_names_are_not_part_of_a_text_file(tmp_path):
    content = "[SPEAKER_00]: He was there.\n[SPEAKER_01]: [Music]: Tom left.\n"
    assert read(tmp_path, {"talk.txt": content})[0] == "He was there.\n[Music]: Tom left."


def test_two_speakers_in_one_cue_keep_their_own_words(tmp_path):
    cue = "[SPEAKER_01]: He was there.\n[SPEAKER_00]: Tom & I left.", 0.2, 6.7
    text, words = read(tmp_path, {"talk.srt": srt(cue)})
    assert text == TEXT
    assert words == [
        Word("He was there.", 0.2, 6.7)._replace(speaker="SPEAKER_01"),
        Word("Tom & I left.", 0.2, 6.7)._replace(speaker="SPEAKER_00"),
    ]


def test_a_cue_that_is_shown_for_each_of_its_words_counts_once(tmp_path):
    shown = ["Go on.", "<u>Go</u> on.", "Go on.", "Go <u>on.</u>", "<u>Go</u> on.", "Go <u>on.</u>"]
    cues = [(text, at, at + 1) for at, text in enumerate(shown)]
    found = read(tmp_path, {"talk.srt": srt(*cues)})
    assert found == ("Go on. Go on.", [Word("Go on.", 0, 4), Word("Go on.", 4, 6)])
