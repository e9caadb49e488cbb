"""Each clip gets the phones of its own span and channel, from every kind of label file."""

import numpy as np
import pytest

from codeclab import CodeclabError
from codeclab.evaluation import Recogniser
from tests import support
from tests.evaluation.helpers import clips_in, labels_seen, speech, textgrid, write

LONG = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 1
tiers? <exists>
size = 3
item []:
    item [1]:
        class = "IntervalTier"
        name = "words"
        xmin = 0
        xmax = 1
        intervals: size = 1
        intervals [1]:
            xmin = 0
            xmax = 1
            text = "a ""2"" item [3]"
    item [2]:
        class = "TextTier"
        name = "tones"
        xmin = 0
        xmax = 1
        points: size = 1
        points [1]:
            number = 0.5
            mark = "H*"
    item [3]:
        class = "IntervalTier"
        name = "phones"
        xmin = 0
        xmax = 1
        intervals: size = 4
        intervals [1]:
            xmin = 0
            xmax = 1e-01
            text = ""
        intervals [2]:
            xmin = 1e-01
            xmax = 0.4
            text = "AH0"
        intervals [3]:
            xmin = 0.4
            xmax = 0.7
            text = "\u0283"
        intervals [4]:
            xmin = 0.7
            xmax = 1
            text = "sil"
"""
SHORT = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n1\n"IntervalTier"\n'
    '"s1 - phones"\n0\n1\n2\n0.1\n0.4\n"AH1"\n0.4\n0.7\n"\u0283"\n'
)
CTM = ";; a comment\na 1 0.4 0.3 \u0283_E 0.9\n\na\t1\t0.1\t0.3\tAH2_B\na 1 0.7 0.3 SIL\n"
PHONES = [(0.1, 0.4, "AH"), (0.4, 0.7, "\u0283")]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.TextGrid", LONG, "utf-8"),
        ("A.textgrid", LONG.replace("\n", "\r\n"), "utf-16"),
        ("sub/a.TextGrid", SHORT, "utf-8-sig"),
        ("all.ctm", CTM, "utf-8-sig"),
    ],
)
def test_every_kind_of_label_file_gives_the_same_phones(tmp_path, name, text, encoding):
    clips_in(tmp_path / "in", ["a.wav", "b.wav"])
    (path := tmp_path / "labels" / name).parent.mkdir(parents=True)
    path.write_bytes(text.encode(encoding))
    seen, found = labels_seen(tmp_path / "in", tmp_path / "labels")
    assert seen == [PHONES]
    assert found.results[0].scores["n"].unscored == {"the clip has no labels": 1}


def test_a_segment_gets_its_part_of_the_recordings_labels(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    (tmp_path / "a.TextGrid").write_text(LONG, encoding="utf-8")
    rows = [{"id": "u", "audio": tmp_path / "a.wav", "offset": 0.3, "duration": 0.3}]
    assert labels_seen(rows, tmp_path)[0] == [[(0, 0.1, "AH"), (0.1, 0.3, "\u0283")]]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.TextGrid", LONG[:-60], "not a whole TextGrid"),
        ("a.TextGrid", LONG.replace('"phones"', '"segments"'), r"\['words', 'segments'\]"),
        ("a.ctm", "a 1 0,1 0,3 AH", "line 1: is not CTM"),
        ("a.ctm", "a A 0 0.5 AH\na B 0.2 0.5 EH", "overlap at 0.2 s"),
        ("a.ctm", "a 1 0 100 AH\na 1 100 300 EH", "its clip ends at 1 s"),
        ("a.ctm", "b 1 0 1 AH", "none of the clips"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(tmp_path, name, text, words):
    clips_in(tmp_path / "in", ["a.wav"])
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(CodeclabError, match=words):
        labels_seen(tmp_path / "in", tmp_path / name)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_with_no_labels_the_recognisers_letters_serve_and_are_called_so(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    recogniser = Recogniser(support.ROOT / "tests/models/wav2vec2/reference/base", mesh=1)
    [letters], found = labels_seen(tmp_path, None, asr=recogniser, sample_rate=16000)
    [text] = recogniser.transcribe([tmp_path / "a.wav"])
    assert "".join(letter for *_, letter in letters) == text.replace(" ", "") != ""
    times = [time for start, end, _ in letters for time in (start, end)]
    assert times == sorted(times)
    assert 0.9 < times[-1] <= 1
    assert found.definitions["n"].title == "n (model-labelled)"


def ctm(folder, *lines):
    (folder / "labels.ctm").write_text("\n".join(lines), encoding="utf-8")
    return folder / "labels.ctm"


def names(seen):
    return [" ".join(name for *_, name in clip) for clip in seen]


@pytest.mark.parametrize("gap", ["<b>", "<blank>", "[SIL]", "<p:>", "{breath}", "|", "\u2581"])
def test_blanks_and_tags_are_gaps(tmp_path, gap):
    clips_in(tmp_path / "in", ["a.wav"])
    spoken = [gap, "{", gap, "}", gap]  # two vowels of SAMPA
    labels = ctm(tmp_path, *(f"a 1 {i / 5} 0.2 {name}" for i, name in enumerate(spoken)))
    assert labels_seen(tmp_path / "in", labels)[0] == [[(0.2, 0.4, "{"), (0.6, 0.8, "}")]]


@pytest.mark.parametrize(
    "tiers",
    [
        {"ORT-MAU": ["he"], "KAN-MAU": ["h i:"], "MAU": ["h", "i:"]},
        {"wrd": ["he"], "PHN": ["h", "i:"]},
        {"Tier 1": ["h", "i:"]},
    ],
)
def test_the_tier_of_phones_is_found(tmp_path, tiers):
    clips_in(tmp_path, ["a.wav"])
    (tmp_path / "a.TextGrid").write_text(textgrid(tiers, 1))
    assert labels_seen(tmp_path / "a.wav", tmp_path)[0] == [[(0, 0.5, "h"), (0.5, 1, "i:")]]


def test_a_lone_tier_of_words_is_not_taken_for_phones(tmp_path):
    clips_in(tmp_path, ["a.wav"])
    (tmp_path / "a.TextGrid").write_text(textgrid({"words": ["he"]}, 1))
    with pytest.raises(CodeclabError, match="name exactly one tier 'phones'"):
        labels_seen(tmp_path / "a.wav", tmp_path)


@pytest.fixture
def call(tmp_path):
    write(tmp_path / "call.wav", np.c_[speech(1)[:32000], speech(3)[:32000]])
    return tmp_path / "call.wav"


@pytest.mark.parametrize(("left", "right"), ["AB", "ab", "12", "01"])
def test_each_side_of_a_call_gets_its_own_labels(call, tmp_path, left, right):
    labels = ctm(tmp_path, f"call {right} 0.3 0.4 M", f"call {left} 0.2 0.3 HH")  # both speak
    rows = [{"audio": call, "channel": channel} for channel in (1, "A")]
    assert names(labels_seen(rows, labels)[0]) == ["M", "HH"]
    assert names(labels_seen(call, labels, channel=1)[0]) == ["M"]
    with pytest.raises(CodeclabError, match=r"overlap at 0\.3 s"):
        labels_seen(call, labels)


def test_a_side_that_is_not_labelled_gets_no_labels(call, tmp_path):
    rows = [{"audio": call, "channel": side} for side in "AB"]
    seen, report = labels_seen(rows, ctm(tmp_path, "call B 0.3 0.4 M"))
    assert (names(seen), report.results[0].scores["n"].values) == (["M"], [None, 0])


def test_a_ctm_by_utterance_may_have_one_channel_number_throughout(call, tmp_path):
    rows = [{"id": f"u{side}", "audio": call, "channel": side} for side in "AB"]
    labels = ctm(tmp_path, "uA 1 0.2 0.3 HH", "uB 1 0.3 0.4 M")
    assert names(labels_seen(rows, labels)[0]) == ["HH", "M"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("call.TextGrid", textgrid({"phones": ["M"]}, 2)), ("a.ctm", "call 1 0.3 0.4 M")],
)
def test_labels_with_no_channels_are_not_given_to_both_sides(call, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(CodeclabError, match="does not say which channel"):
        labels_seen([{"audio": call, "channel": side} for side in "AB"], tmp_path / name)


def as_a_corpus_has(path, row_id, row_start, piece_offset, **fields):
    """A second of audio that was cut from a row, which began at `row_start` in its file."""
    times = {"offset": row_start + piece_offset, "duration": 1, "piece_offset": piece_offset}
    return {"id": row_id, "audio": path, **times, **fields}


@pytest.mark.parametrize(
    "lines",
    [
        ["long 1 0.2 0.2 X", "long 1 2.6 0.2 A", "long 1 4.1 0.2 B"],  # by the file's name
        ["rec 1 0.2 0.2 X", "rec 1 2.6 0.2 A", "rec 1 4.1 0.2 B"],  # by recording_id
        ["u 1 0.6 0.2 A", "u 1 2.1 0.2 B"],  # by the id of the row that was cut
        ["u-00000500-00001500 1 0.1 0.2 A", "u-00002000-00003000 1 0.1 0.2 B"],
    ],
)
@pytest.mark.parametrize("taken", [slice(2), slice(1), slice(1, 2)])
def test_pieces_of_a_segment_get_their_own_labels(tmp_path, lines, taken):
    write(path := tmp_path / "long.wav", speech(1))
    pieces = {"u-00000500-00001500": 0.5, "u-00002000-00003000": 2}
    rows = [as_a_corpus_has(path, x, 2, at, recording_id="rec") for x, at in pieces.items()]
    seen, _ = labels_seen(rows[taken], ctm(tmp_path, *lines))
    assert seen == [[(0.1, 0.3, "A")], [(0.1, 0.3, "B")]][taken]


@pytest.mark.parametrize(("row_id", "row_start"), [("u", 0), ("u", 2), ("long", 0), ("long", 2)])
@pytest.mark.parametrize("shift", [0.4, 0], ids=["aligned before trimming", "after"])
def test_a_trimmed_row_keeps_its_id_and_its_labels(tmp_path, row_id, row_start, shift):
    write(path := tmp_path / "long.wav", speech(1))
    labels = ctm(tmp_path, f"{row_id} 1 {0.1 + shift} 0.4 A", f"{row_id} 1 {0.5 + shift} 0.4 B")
    seen, _ = labels_seen([as_a_corpus_has(path, row_id, row_start, 0.4)], labels)
    assert seen == [[(0.1, 0.5, "A"), (0.5, 0.9, "B")]]


@pytest.mark.parametrize(("end", "wanted"), [(1, (0.25, 0.75)), (1.2, (0.25, 0.85))])
def test_a_textgrids_length_settles_a_slight_trim(tmp_path, end, wanted):
    write(path := tmp_path / "long.wav", speech(1))
    (tmp_path / "u.TextGrid").write_text(textgrid({"phones": ["", "A", "B", ""]}, end))
    [[first, last]], _ = labels_seen([as_a_corpus_has(path, "u", 0, 0.05)], tmp_path)
    assert (first[0], last[1]) == wanted


def test_milliseconds_are_refused_for_a_trimmed_row_too(tmp_path):
    write(path := tmp_path / "long.wav", speech(1))
    with pytest.raises(CodeclabError, match="give times in seconds"):
        labels_seen([as_a_corpus_has(path, "u", 0, 0.4)], ctm(tmp_path, "u 1 500 400 A"))
