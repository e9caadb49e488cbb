"""A piece has its own part of the transcript, and its own timed lists."""

import copy
import itertools
import json
import math

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.corpus.preparation.cutting import cut_and_trim
from codeclab.corpus.preparation.words import Transcript
from codeclab.formats.audio.reading import WHOLE, Segment
from codeclab.sources.options import SourceOptions
from tests.corpus.preparation.speaking import (
    FIRST,
    RATE,
    SECOND,
    TALK,
    TEXT,
    TIMES,
    recording,
    row,
    tokenize,
    words,
)
from tests.sources.making import write

BOTH = [FIRST, SECOND]
SENTENCES = [(FIRST, 0.5, 2.5), (SECOND, 3.1, 4.7)]
CUES = [{"text": text, "start": start, "end": end} for text, start, end in SENTENCES]
ORIGINS = 0.4, 3.0  # of the two pieces, once they are trimmed


def cuts(fields, audio=TALK, most=3.5, trim=True, segment=WHOLE, rate=RATE, **options):
    given = copy.deepcopy(fields)
    transcript = Transcript(fields, "text", segment, SourceOptions(**options))
    found = list(cut_and_trim(lambda: np.array_split(audio, 3), rate, transcript, most, trim=trim))
    assert repr(fields) == repr(given)
    return found


def texts(fields, **options):
    return [cut.fields["text"] for cut in cuts(fields, **options)]


def clock(seconds):
    return f"00:00:{seconds:06.3f}".replace(".", ",")


# Each makes a tool's fields from (word, start, end).
FORMS = {
    "whisper": lambda times: {"words": words(times)},
    "any name": lambda times: {"heard": [{"label": w, "from": a, "to": b} for w, a, b in times]},
    "transformers": lambda t: {"chunks": [{"text": f" {w}", "timestamp": [a, b]} for w, a, b in t]},
    "moshi": lambda times: {"alignments": [[w, [a, b], "MAIN"] for w, a, b in times]},
    "aligner": lambda t: {
        "tiers": {"words": {"type": "x", "entries": [[a, b, w] for w, a, b in t]}}
    },
    "triples": lambda times: {"word_times": [list(time) for time in times]},
    "lhotse": lambda t: {"alignment": {"word": [[w, a, round(b - a, 6), None] for w, a, b in t]}},
    "durations": lambda t: {
        "words": [{"Word": w, "Offset": a, "Duration": round(b - a, 6)} for w, a, b in t]
    },
    "milliseconds": lambda t: {
        "words": [{"text": w, "startMs": round(a * 1e3), "endMs": round(b * 1e3)} for w, a, b in t]
    },
    "strings": lambda t: {
        "items": [{"content": w, "start_time": f"{a:f}", "end_time": f"{b:f}"} for w, a, b in t]
    },
    "through Arrow": lambda t: {
        "words": [w | {"start_time": None, "text": None} for w in words(t)]
    },
    "parallel": lambda t: {
        "words": {k: [w[k] for w in words(t)] for k in ("word", "start", "end")}
    },
    "columns": lambda t: dict(
        zip(("words", "word_starts", "word_ends"), map(list, zip(*t, strict=True)), strict=True)
    ),
    "pairs": lambda t: {"words": [w for w, _, _ in t], "timestamps": [[a, b] for _, a, b in t]},
    "a cell of JSON": lambda times: {"words": json.dumps(words(times))},
    "nested": lambda t: {"results": {"channels": [{"alternatives": [{"words": words(t)}]}]}},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_divides_the_text_and_keeps_its_form(form):
    found = cuts({"text": TEXT} | form(TIMES))
    for cut, text, times, zero in zip(found, BOTH, (TIMES[:5], TIMES[5:]), ORIGINS, strict=True):
        own = [(word, round(a - zero, 6), round(b - zero, 6)) for word, a, b in times]
        assert cut.fields == {"text": text} | form(own)
        assert (cut.first / RATE, cut.lost_text, cut.ends_in_speech) == (zero, False, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"cues": CUES},
        {"words": str(words())},
        {"words": [{"word": word, "start": start} for word, start, _ in TIMES[:4]] + words()[4:]},
        {
            "chunks": [
                {"text": FIRST, "timestamp": (0.5, 2.5)},
                {"text": SECOND, "timestamp": (3.1, None)},
            ]
        },
        {
            "parts": [
                {"text": t, "timestamps": {"from": clock(a), "to": clock(b)}}
                for t, a, b in SENTENCES
            ]
        },
        {"segments": [CUES[0] | {"words": words()[:5]}, CUES[1]]},
        {
            "segments": [
                CUES[0] | {"words": words(TIMES[:5], -0.5)},
                CUES[1] | {"words": words(TIMES[5:], -3.1)},
            ]
        },
        {"words": [*words()[:5], {"word": "."}, {"word": "then"}, *words()[6:]]},
        {
            "words": [
                *words()[:4],
                {"word": "disposed", "start": math.nan, "end": None},
                *words()[5:],
            ]
        },
        {"words": words()[:5] + words()[6:]},
        {
            "words": words(),
            "phones": [{"text": "HH", "start": n / 9, "end": n / 8} for n in range(40)],
        },
    ],
    ids=range(11),
)
def test_rougher_times_divide_the_text_too(fields):
    assert texts(fields | {"text": TEXT}) == BOTH


def test_the_pieces_of_a_corpus(tmp_path):
    copies = {"raw": TEXT.upper(), "phonemes": "h i w V z", "meta": {"text": TEXT, "book": "Emma"}}
    about = {"caption": "A man reads.", "tags": ["calm", "slow"]}
    given = row(text=TEXT, words=words(), tokens=TEXT.split(), **copies, **about)
    corpus = tokenize([given], tmp_path, max_seconds=3.5)
    assert corpus.column("text") == BOTH
    assert corpus.column("raw") == [text.upper() for text in BOTH]
    assert corpus.column("meta") == [{"text": text, "book": "Emma"} for text in BOTH]
    assert corpus.column("phonemes") == corpus.column("tokens") == [None, None]
    assert [{name: piece[name] for name in about} for piece in corpus] == [about, about]


LISTS = {
    "who": [
        {"speaker": "Ann", "start": 0.0, "end": 3.5},
        {"speaker": "Ben", "start": 3.5, "end": 5.2},
    ],
    "vad": [[0.5, 2.5], [3.1, 4.7]],
    "events": [{"time": 0.1, "label": "click"}, {"time": 4.0, "label": "laugh"}],
    "segments": [
        {"start": 0.5, "end": 4.7, "text": TEXT, "tokens": [7, 9], "end_frame": 99, "id": 3}
    ],
}


def test_every_timed_list_is_limited_to_its_piece():
    one, two = (cut.fields for cut in cuts({"text": TEXT, "words": words()} | LISTS))
    assert one["who"] == [{"speaker": "Ann", "start": 0, "end": 2.2}]
    assert two["who"] == [
        {"speaker": "Ann", "start": 0, "end": 0.5},
        {"speaker": "Ben", "start": 0.5, "end": 1.8},
    ]
    assert (one["vad"], two["vad"]) == ([[0.1, 2.1]], [[0.1, 1.7]])
    assert (one["events"], two["events"]) == ([], [{"time": 1, "label": "laugh"}])
    rest = {"tokens": None, "end_frame": None, "id": 3}
    assert one["segments"] == [{"start": 0.1, "end": 2.2, "text": FIRST} | rest]
    assert two["segments"] == [{"start": 0, "end": 1.7, "text": SECOND} | rest]


def test_a_turn_keeps_what_is_not_about_its_words():
    turn = {"start": 0, "end": 5.2, "speakers": ["Ann", "Ben"], "label": "loud music"}
    assert cuts({"turns": [turn]})[1].fields["turns"] == [turn | {"end": 1.8}]


def test_trimming_alone_shifts_every_list(tmp_path):
    [kept] = tokenize([row(text=TEXT, **LISTS)], tmp_path, trim=True)
    assert (kept["text"], kept["vad"]) == (TEXT, [[0.1, 2.1], [2.7, 4.3]])
    assert [(turn["start"], turn["end"]) for turn in kept["who"]] == [(0, 3.1), (3.1, 4.4)]
    assert (kept["segments"][0]["text"], kept["segments"][0]["tokens"]) == (TEXT, [7, 9])


@pytest.mark.parametrize(
    "other",
    [
        {"entities": [{"start": 25, "end": 29, "text": "Then"}]},
        {"turns": [{"from": "human", "value": "Say 1.5"}], "boxes": [[9, 2], [3, 1]]},
        {"jobs": [{"start": "2020-01-01"}], "scores": [0.5, 0.25], "words": [3, 4]},
    ],
)
def test_other_lists_are_not_taken_for_times(other):
    [cut] = cuts({"text": TEXT} | other, most=None)
    assert cut.fields == {}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"words": [{"w": "he", "s": 0.5, "e": 0.9}]}, "unknown form"),
        ({"words": [{"word": "he", "start_frame": 25, "end_frame": 45}]}, "unknown form"),
        ({"words": [*words(), ["x", "y", "z", 0.5]]}, "unknown form"),
        ({"words": "a 1 0.5 0.4 he\na 1 0.9 0.4 was"}, "unknown form"),
        ({"asr": {"words": [{"word": "he", "timing": {"a": 0.5}}]}}, "unknown form"),
        ({"durations": [4, 9, 2]}, "unknown form"),
        (
            {"words": [{"word": w, "start": a * 1e3, "end": b * 1e3} for w, a, b in TIMES]},
            "seconds",
        ),
    ],
    ids=range(7),
)
def test_times_that_cannot_be_used_are_refused(fields, cause):
    [column] = fields
    with pytest.raises(CodeclabError, match=f"{cause}.* --drop-times {column}$"):
        cuts({"text": TEXT} | fields)
    found = cuts({"text": TEXT, "cues": CUES} | fields, drop_times=column)
    assert [(cut.fields["text"], cut.fields[column]) for cut in found] == [(t, None) for t in BOTH]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [None, None]),
        ({"cues": [{"text": TEXT, "start": 0.5, "end": 4.7}]}, [None, None]),
        ({"words": words(), "text": "Il n'était pas méchant du tout, lui."}, [None, None]),
        ({"words": words(), "text": FIRST}, [FIRST, None]),
        ({"words": words()[:1]}, [None, None]),
    ],
    ids=["no times", "one cue", "another text", "half the text", "few words"],
)
def test_a_text_that_the_times_do_not_divide_is_lost_and_counted(fields, expected):
    found = cuts({"text": TEXT} | fields, most=3.5)
    assert [cut.fields["text"] for cut in found][-2:] == expected
    assert [cut.lost_text for cut in found][-2:] == [text is None for text in expected]


def test_a_row_with_no_text_loses_none():
    assert [cut.lost_text for cut in cuts({"words": words()})] == [False, False]


@pytest.mark.parametrize("shift", [0, 60])
def test_a_late_segments_words_may_count_from_either_start(shift):
    turns = [{"speaker": "Ann", "start": 60.0, "end": 65.2}]
    fields = {"text": TEXT, "words": words(shift=shift), "turns": turns}
    _, second = cuts(fields, segment=Segment(60, 5.2))
    assert (second.fields["text"], second.fields["words"][0]["start"]) == (SECOND, 0.1)
    assert second.fields["turns"] == [{"speaker": "Ann", "start": 0, "end": 1.8}]


@pytest.mark.parametrize(("origin", "shift"), [("recording", 0.7), ("segment", 0)])
def test_an_early_segment_must_say_where_its_words_count_from(tmp_path, origin, shift):
    fields = {"text": TEXT, "words": words(shift=shift)}
    with pytest.raises(CodeclabError, match=f"fit both.*--word-times-from {origin}"):
        cuts(fields, segment=Segment(0.7, 5.2))
    assert texts(fields, segment=Segment(0.7, 5.2), word_times_from=origin) == BOTH

    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(round(0.7 * RATE)), TALK], RATE)
    given = {"audio": tmp_path / "a.wav", "offset": 0.7, "word_times_from": origin} | fields
    corpus = tokenize([given], tmp_path / "out", max_seconds=3.5, trim=True)
    assert [piece["words"][0]["start"] for piece in corpus] == [0.1, 0.1]
    assert corpus.column("word_times_from") == ["segment"] * 2


def test_a_segment_takes_its_part_of_its_recordings_words():
    fields = {"text": TEXT, "words": [*words(shift=10), *words(shift=20), *words(shift=30)]}
    with pytest.raises(CodeclabError, match="fit neither"):
        cuts(fields, segment=Segment(20, 5.2))
    found = cuts(fields, segment=Segment(20, 5.2), word_times_from="recording")
    assert [(cut.fields["text"], len(cut.fields["words"])) for cut in found] == [
        (FIRST, 5),
        (SECOND, 4),
    ]


def test_a_clip_that_was_cut_already_may_have_its_recordings_times():
    assert texts({"text": TEXT, "words": words(shift=60), "start": 60, "end": 65.2}) == BOTH


def test_a_lhotse_cut_with_two_supervisions(tmp_path):
    """The supervisions count from the cut, and their words from the recording."""
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(RATE), TALK], RATE)
    supervisions = [
        {"id": text, "start": start, "duration": end - start, "text": text}
        | {"alignment": {"word": [[w, a + 1, 0.4] for w, a, _ in TIMES if start <= a < end]}}
        for text, start, end in SENTENCES
    ]
    source = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    cut = {
        "id": "c",
        "start": 1,
        "duration": 5.2,
        "recording": source,
        "supervisions": supervisions,
    }
    write(tmp_path, {"cuts.jsonl": [cut]})
    corpus = tokenize(tmp_path / "cuts.jsonl", tmp_path / "out", max_seconds=3.5, trim=True)
    assert corpus.column("text") == BOTH
    [second] = corpus[1]["supervisions"]
    assert (second["start"], second["alignment"]["word"][0]) == (0.1, ["then", 0.1, 0.4])


def test_pieces_of_pieces(tmp_path):
    """The first piece's words would also fit the recording, since its offset is small."""
    soundfile.write(tmp_path / "a.wav", np.r_[np.zeros(RATE // 4), TALK, TALK], RATE)
    timed = words() + words(shift=5.2)
    fields = {"offset": 0.25, "text": f"{TEXT} {TEXT}", "word_times_from": "segment"}
    given = {"audio": tmp_path / "a.wav", "words": timed} | fields
    first = tokenize([given], tmp_path / "first", max_seconds=6)
    first = first.map(lambda piece: {"word_times_from": None})
    second = tokenize(first, tmp_path / "second", max_seconds=3.5, trim=True)
    assert (first.column("text"), second.column("text")) == ([TEXT] * 2, BOTH * 2)
    assert [piece["words"][0]["start"] for piece in second] == pytest.approx([0.1] * 4, abs=0.011)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"word": "Two."}, ["One Two.", "Three four five"]),
        ({"word": "Two", "speaker": "Ann"}, ["One Two", "Three four five"]),
        ({"word": "Mr."}, ["One Mr. Three four", "five"]),
    ],
)
def test_the_end_of_a_sentence_or_turn_is_preferred_to_a_longer_pause(second, expected):
    times = [
        ("One", 0, 0.7),
        ("", 0.7, 1.4),
        ("Three", 1.6, 2.3),
        ("four", 2.3, 3),
        ("five", 3.8, 4.5),
    ]
    timed = words(times)
    timed[1] |= second
    timed[0]["speaker"] = second.get("speaker")
    text = " ".join(word["word"] for word in timed)
    assert texts({"text": text, "words": timed}, audio=recording(times, 5), most=4) == expected


@pytest.mark.parametrize("noise", [0, 0.012])
def test_a_cut_says_whether_it_found_a_pause(noise):
    audio = recording([(0, 2.5), (2.9, 9)], 9)
    audio += np.float32(np.random.default_rng(0).normal(0, noise, len(audio)))
    found = cuts({}, audio, most=4, trim=False)
    assert 2.5 < found[1].first / RATE < 2.9
    assert [cut.ends_in_speech for cut in found] == [False, *[True] * (len(found) - 2), False]
    assert len(found) > 2


@settings(max_examples=40, derandomize=True)
@given(
    spoken=st.lists(
        st.tuples(
            st.sampled_from(["Ab", "cde,", "fg.", "hij-kl"]), st.integers(1, 6), st.integers(0, 9)
        ),
        min_size=1,
        max_size=25,
    ),
    most=st.floats(1.7, 6),
    trim=st.booleans(),
    rate=st.sampled_from([1000, 8000, 22050]),
)
def test_each_word_is_in_one_piece_at_its_own_time(spoken, most, trim, rate):
    """`spoken` has each word with its length and the pause after it, in tenths of a second."""
    starts = itertools.accumulate((length + pause for _, length, pause in spoken), initial=3)
    times = [(w, at / 10, (at + n) / 10) for (w, n, _), at in zip(spoken, starts, strict=False)]
    text = " ".join(word for word, _, _ in times)
    audio = recording(times, times[-1][2] + 0.3, rate)
    found = cuts({"text": text, "words": words(times)}, audio, most, trim, rate=rate)
    assert " ".join(cut.fields.get("text", text) for cut in found).split() == text.split()
    placed = [
        w[key] + c.first / rate
        for c in found
        for w in c.fields["words"]
        for key in ("start", "end")
    ]
    assert placed == pytest.approx([time for _, *span in times for time in span], abs=0.011)
    for cut in found:
        assert cut.fields.get("text", text).split() == [
            word["word"] for word in cut.fields["words"]
        ]
        assert cut.samples == sum(map(len, cut.audio())) <= most * rate
