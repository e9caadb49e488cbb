"""What one recording becomes."""

import numpy as np
import pytest
import soundfile

from codeclab import CodeclabError
from codeclab.evaluation import Metric, UnscorableError
from tests.recognition import tones
from tests.segmenting.helpers import assert_clean, rows_of, segment, texts

S = tones.sentences(12)


@pytest.fixture
def cut(tmp_path):
    """Record some parts and segment them. Gives the rows, the true sentences and the summary."""

    def run(parts, text=True, letters=tones.LATIN, noise=1e-4, **options):
        said = tones.record(tmp_path / "in/talk.wav", parts, text, letters=letters, noise=noise)
        summary = segment(
            tmp_path / "in", tmp_path / "out", aligner=tones.aligner(letters), **options
        )
        return rows_of(tmp_path / "out"), said, summary

    return run


def seconds_left_out(summary, cause):
    return 3600 * summary.left_out.get(cause, 0)


@pytest.mark.parametrize("noise", [1e-4, 0.012])
def test_each_sentence_is_cut_in_the_quiet(cut, noise):
    rows, said, summary = cut(
        [0.1, S[0], 0.16, S[1], 1.2, S[2], 0.2, tones.music(2), 0.2, S[3], 0], noise=noise
    )
    assert texts(rows) == S[:4]
    assert_clean(rows, said)
    assert rows[0]["offset"] + rows[0]["duration"] <= rows[1]["offset"] + 1e-9
    for row, each in zip(rows, said, strict=True):
        assert [word["word"] for word in row["words"]] == each.text.split()
        times = [(word["start"], word["end"]) for word in row["words"]]
        np.testing.assert_allclose(row["offset"] + np.array(times), each.words, atol=0.07)
        assert 0 <= times[0][0] < times[-1][1] <= row["duration"]
        assert row["confidence"] > 0.9
    total = summary.hours + sum(summary.left_out.values())
    assert 3600 * total == pytest.approx(said[-1].end)


def test_a_breath_stays_with_the_sentence_that_it_starts(cut):
    room = np.random.default_rng(0).normal(0, 1, 4800) * np.repeat([6e-3, 1.2e-3], [1600, 3200])
    rows, said, _ = cut([S[0], 0.16, room, S[1]])
    assert said[0].end < rows[0]["offset"] + rows[0]["duration"] < said[0].end + 0.16


def test_what_only_the_speech_or_only_the_text_has_is_left_out(cut):
    text = f"CHAPTER XVI\n\n{S[1]} [applause] {S[2]} Nobody says this. {S[4]}\n\nJOHN SMITH: {S[5]}"
    rows, said, summary = cut(S[:6], text)
    assert texts(rows) == [S[1], S[2], S[4], S[5]]
    assert_clean(rows, [said[1], said[2], said[4], said[5]])
    extra = sum(said[at].end - said[at].start for at in (0, 3))
    assert seconds_left_out(summary, "speech that the text lacks") == pytest.approx(extra, abs=0.4)
    assert summary.unsaid_words == 8


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        ("The river carries yellow paper under stone.", "The river carries under stone."),
        ("The river carries under stone.", "The river carries enormous quantities under stone."),
        ("The river carries one two three four five.", "The river carries 5."),
    ],
)
def test_a_sentence_that_is_read_otherwise_is_left_out(cut, spoken, written):
    rows, _, summary = cut([S[0], spoken, S[1]], f"{S[0]} {written} {S[1]}")
    assert texts(rows) == S[:2]
    assert seconds_left_out(summary, "aligned badly") > 1


def test_the_text_keeps_its_own_characters(cut):
    spoken = ["mr oneil paid twenty dollars", "is it naive or not", "she said no", "then we left"]
    written = [
        "Mr. O\u2019Neil paid $20.",
        "“Is it naïve—or\nnot?”",
        "She said no.",
        "Then (we) left…",
    ]
    rows, said, _ = cut(spoken, " ".join(written))
    assert texts(rows) == [text.replace("\n", " ") for text in written]
    assert_clean(rows, said)
    assert [word["word"] for word in rows[1]["words"]] == ["“Is", "it", "naïve—", "or", "not?”"]


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_language_with_no_spaces(cut):
    written = [
        "今天天气很好。",
        "我们去公园吧\uff01",
        "他说\uff1a“明天会下雨\uff0c请带伞。”",
        "谢谢你。",
    ]
    text = "".join(written).replace("公园", "公\n园")
    rows, said, _ = cut(written, text, tones.HAN)
    assert texts(rows) == written
    assert_clean(rows, said)
    assert [word["word"] for word in rows[2]["words"]][:3] == ["他", "说\uff1a", "“明"]


def test_a_long_sentence_is_divided_at_its_best_pause(cut):
    parts = [
        "The river carries",
        0.06,
        "yellow paper under stone,",
        0.1,
        "and the lamp keeps",
        0.1,
        "quiet.",
    ]
    rows, said, _ = cut(parts, max_seconds=3)
    assert texts(rows) == [
        "The river carries yellow paper under stone,",
        "and the lamp keeps quiet.",
    ]
    assert said[1].end < rows[1]["offset"] < said[2].start
    assert max(row["duration"] for row in rows) <= 3


def test_a_text_with_no_full_stops_is_cut_at_long_pauses(cut):
    plain = [text.lower()[:-1] for text in S[:4]]
    rows, said, _ = cut(plain)
    assert texts(rows) == plain
    assert_clean(rows, said)


def test_short_sentences_join_but_not_across_speakers_or_long_gaps(cut):
    parts = [
        "Quiet river.",
        "Yellow lamp.",
        ("b", "Silver door."),
        ("b", "Paper moon."),
        2.5,
        ("b", "Stone bridge."),
    ]
    rows, _, summary = cut(parts, min_seconds=1.5, speaker_model=tones.embed, speaker_distance=0.5)
    assert texts(rows) == ["Quiet river. Yellow lamp.", "Silver door. Paper moon."]
    assert seconds_left_out(summary, "too short") > 0.5


def test_no_cut_is_made_where_there_is_no_pause(cut):
    rows, _, summary = cut([S[0], 0, S[1], S[2], S[3], 0, S[4], S[5]], " ".join([*S[:4], S[5]]))
    assert texts(rows) == [f"{S[0]} {S[1]}", S[2], S[5]]
    assert seconds_left_out(summary, "no pause to cut in") > 1


def test_the_wrong_text_fails_with_that_cause(cut):
    rows, _, summary = cut(S[:4], "Zebras vex jumpy foxes. Why fizz up my cup? Gypsy czars box.")
    assert rows == []
    assert "talk.wav" in summary.failures[0]["cause"]
    assert "aligns badly throughout" in summary.failures[0]["cause"]
    assert texts(cut(S[:4])[0]) == S[:4]


def test_with_no_text_only_the_speech_is_transcribed(cut):
    lengths = []

    def asr(wave, rate):
        lengths.append(len(wave) / rate)
        return f"{tones.transcribe(wave, rate)} Thanks for watching."

    rows, said, _ = cut([tones.music(6), 0.5, *S, 0.5, tones.music(6), 0.5, S[0]], None, asr=asr)
    assert texts(rows) == [*S, S[0]]
    assert_clean(rows, said)
    assert max(lengths) <= 28
    assert sum(lengths[1:]) < said[-1].end - 12  # the first is the test sound


def test_what_a_recogniser_skips_in_a_long_stretch_is_asked_for_again(cut):
    def asr(wave, rate):
        text = tones.transcribe(wave, rate)
        return text.partition(". ")[2] if len(wave) > 15 * rate else text

    rows, _, _ = cut(S[:9], None, asr=asr)
    assert texts(rows) == S[:9]


def test_music_and_silence_give_no_rows(cut):
    rows, _, summary = cut([3, tones.music(8), 3], None, asr=lambda wave, rate: "Thank you.")
    assert (rows, summary.failures) == ([], [])
    assert seconds_left_out(summary, "pauses, music or noise") == pytest.approx(14)


def test_a_transcript_in_another_language_fails(cut):
    _, _, summary = cut(S[:4], None, asr=lambda wave, rate: "Zebras vex jumpy foxes.")
    assert "aligns badly throughout" in summary.failures[0]["cause"]


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_ctc_model_transcribes(cut):
    rows, said, _ = cut(S[:1], None, asr=tones.aligner())
    assert texts(rows) == [S[0].upper().replace(" ", "")[:-1]]  # this one has no space
    assert_clean(rows, said)


def test_voices_tell_the_speakers_even_within_a_sentence(cut):
    long = tones.sentences(7, 1, words=(9, 11))
    parts = [*zip("abbaa", long, strict=False), ("a", long[5][:-1]), 0.3, ("b", long[6].lower())]
    rows, said, _ = cut(parts, speaker_model=tones.embed)
    assert [row["speaker"] for row in rows] == [f"talk/{n}" for n in (1, 2, 2, 1, 1, 1, 2)]
    assert_clean(rows, said)


def test_an_rttm_file_divides_at_turns_and_leaves_out_overlaps(tmp_path):
    parts = [S[0], S[1][:-1], 0.2, ("b", S[2].lower()), S[3], S[4]]
    said = tones.record(tmp_path / "in/my talk.wav", parts)
    turns = [
        (0, said[1].end + 0.3, "ann"),  # a diariser is often late
        (said[1].end + 0.3, said[3].end, "bob"),
        (said[3].start, said[3].end, "ann"),
    ]
    lines = [
        f"SPEAKER my_talk 1 {a:.2f} {b - a:.2f} <NA> <NA> {who} <NA> <NA>" for a, b, who in turns
    ]
    (tmp_path / "all.rttm").write_text("\r\n".join([";; a comment", *lines, ""]))
    summary = segment(tmp_path / "in", tmp_path / "out", rttm=tmp_path / "all.rttm")
    rows = rows_of(tmp_path / "out")
    assert [row["speaker"] for row in rows] == ["my talk/ann", "my talk/ann", "my talk/bob"]
    assert_clean(rows, said[:3])
    assert summary.left_out.keys() >= {"two speakers at once", "no known speaker"}

    (tmp_path / "all.rttm").rename(tmp_path / "in/my talk.rttm")
    segment(tmp_path / "in", tmp_path / "beside")
    assert rows_of(tmp_path / "beside") == rows


def test_subtitles_give_the_text_and_the_speakers_but_not_the_times(tmp_path):
    said = tones.record(tmp_path / "in/talk.wav", S[:3], None)
    first, rest = S[0].split(" ", 1)
    cues = [f"<v Ann>{first}", f"<v Ann>{rest}", f"<v Bob>{S[1]} {S[2]}"]
    blocks = [f"00:0{at}.000 --> 00:0{at + 1}.000\n{cue}" for at, cue in enumerate(cues)]
    (tmp_path / "in/talk.vtt").write_text("\n\n".join(["WEBVTT", *blocks]))
    segment(tmp_path / "in", tmp_path / "out")
    rows = rows_of(tmp_path / "out")
    assert texts(rows) == S[:3]
    assert_clean(rows, said)
    assert [row["speaker"] for row in rows] == ["talk/Ann", "talk/Bob", "talk/Bob"]
    assert "cues" not in rows[0]


def test_a_metric_scores_each_clips_own_samples(cut, tmp_path):
    def energy(wave, rate, text):
        if text == S[1]:
            raise UnscorableError("not this one")
        return np.square(wave).sum()

    rows, _, _ = cut(
        S[:3], metrics=Metric("energy", energy, needs_reference=False, needs_text=True)
    )
    wave = soundfile.read(tmp_path / "in/talk.wav")[0]
    start, stop = (round(16000 * t) for t in np.cumsum([rows[2]["offset"], rows[2]["duration"]]))
    assert rows[2]["energy"] == pytest.approx(np.square(wave[start:stop]).sum(), rel=1e-5)
    assert rows[1]["energy"] is None


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_dnsmos_is_a_column(cut):
    [row], _, _ = cut(S[:1], metrics="dnsmos")
    assert 0.5 < row["dnsmos"] < 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "si_sdr"}, "needs a reference"),
        ({"metrics": "speaker_similarity"}, "needs a reference"),
        ({"metrics": Metric("text", len, needs_reference=False)}, "names a column"),
        ({"min_seconds": 9, "max_seconds": 4}, "min_seconds is 9"),
        ({"max_seconds": float("nan")}, "max_seconds is nan"),
        ({"speaker_distance": 0.3}, "add --speaker-model"),
        ({"speaker_model": lambda wave, rate: np.eye(3)}, "one vector"),
        ({"asr": lambda wave, rate: None}, "as a string"),
        ({"asr": "/no/such/model"}, "has no text, and the recogniser"),
        ({"rttm": "/no/such.rttm"}, "does not exist"),
    ],
)
def test_bad_options_are_refused(cut, options, message):
    with pytest.raises(CodeclabError, match=message):
        cut(S[:1], None if "asr" in options else True, **options)


@pytest.mark.parametrize(
    ("samples", "text", "cause"),
    [
        (5, "A word.", "no speech"),
        (16000, "A word.", "no speech"),
        (5, "", None),
        (None, "* * *", "no words"),
    ],
)
def test_next_to_nothing(tmp_path, samples, text, cause):
    wave = tones.speak(S[:1])[0] if samples is None else np.zeros(samples)
    soundfile.write(tmp_path / "a.wav", wave, 16000)
    if text:
        (tmp_path / "a.txt").write_text(text)
    summary = segment(
        tmp_path / "a.wav", tmp_path / "out", asr=tones.transcribe, speaker_model=tones.embed
    )
    assert summary.clips == 0
    assert [cause in failure["cause"] for failure in summary.failures] == [True] * bool(cause)


@pytest.mark.parametrize("seed", range(4))
def test_any_clip_has_just_the_words_that_it_says(cut, seed):
    rng = np.random.default_rng(seed)
    spoken, unsaid = tones.sentences(9, seed + 10), tones.sentences(9, seed + 20)
    parts = [part for text in spoken for part in (rng.choice([0.0, 0.1, 0.3, 1.0, 2.5]), text)]
    written = [rng.choice([a, a, a, "", f"{b} {a}"]) for a, b in zip(spoken, unsaid, strict=True)]
    least, most = rng.uniform(0, 1.5), rng.uniform(2, 6)
    rows, said, _ = cut(parts, " ".join(written), min_seconds=least, max_seconds=most)
    words = [(w, *t) for each in said for w, t in zip(each.text.split(), each.words, strict=True)]
    assert rows
    for row in rows:
        start, end = row["offset"], row["offset"] + row["duration"]
        assert least - 0.002 <= row["duration"] <= most + 0.002
        assert row["text"].split() == [
            w for w, a, b in words if a < end - 0.02 and b > start + 0.02
        ]
