"""Which files of a folder are its transcripts, and advice that works when it is followed."""

import json
import re

import pytest

from codeclab import CodeclabError
from tests.sources.making import WAV_A, WAV_B, A, B, assert_rows, opened, tar, write

ONE, TWO = "The kettle is on.", "Note: shut the gate, please."
BOTH = [(ONE, A), (TWO, B)]
CLIPS = {"wav/s1/a1.wav": WAV_A, "wav/s2/b2.wav": WAV_B}


@pytest.mark.parametrize(
    "files",
    [
        {"z/aishell_transcript_v0.8.txt": f"a1  {ONE}\nb2 {TWO}\n", "z/lexicon.txt": "a1 x y z"},
        {"transcript_utf8.txt": f"a1:{ONE}\r\n\r\nb2:{TWO}", "utt2spk.txt": "a1 s1\nb2 s2"},
        {"doc/transcripts.txt": f"a1.wav : {ONE}\nb2.wav : {TWO}"},
        {"doc/text": f"a1\t{ONE}\nb2\t{TWO}", "translations.txt": "a1 Der Kessel ist an."},
        {"all.txt": f"a1|{ONE}\nb2|{TWO}"},
        {"texts.json": json.dumps({"a1.wav": ONE, "wav/s2/b2.wav": {"text": TWO}}, indent=1)},
        {"metadata.json": json.dumps(dict(zip(CLIPS, (ONE, TWO), strict=True)))},
    ],
    ids=range(7),
)
def test_one_list_of_names_and_texts(tmp_path, files):
    assert_rows(write(tmp_path, CLIPS | files), BOTH)


@pytest.mark.parametrize(
    "files",
    [
        {"labels.txt": "a1 happy\nb2 sad"},
        {"phones.txt": "a1 dh ah k eh\nb2 n ow t"},
        {"text.txt": f"a1|anna|{ONE}\nb2|ben|{TWO}"},
    ],
)
def test_other_lists_are_not_taken_for_transcripts(tmp_path, files):
    with pytest.raises(CodeclabError, match=r"on a line of a transcripts\.txt"):
        opened(write(tmp_path, CLIPS | files))
    assert_rows(write(tmp_path, {"transcripts.txt": f"a1 {ONE}\nb2 {TWO}"}), BOTH)


def test_two_lists_that_disagree(tmp_path):
    lists = {"t/text_v1.txt": "a1 Not this.", "t/text_v2.txt": f"a1 {ONE}\nb2 {TWO}"}
    with pytest.raises(CodeclabError, match=r"rename the right one to transcripts\.txt"):
        opened(write(tmp_path, CLIPS | lists))
    (tmp_path / "t/text_v2.txt").rename(tmp_path / "t/transcripts.txt")
    assert_rows(tmp_path, BOTH)


def test_a_list_that_gives_a_clip_two_texts(tmp_path):
    write(tmp_path, CLIPS | {"transcripts.txt": f"a1 {ONE}\nb2 {TWO}\nb2 {TWO}"})
    assert_rows(tmp_path, BOTH)
    with pytest.raises(CodeclabError, match="gives 'a1' two texts"):
        opened(write(tmp_path, {"transcripts.txt": f"a1 {ONE}\na1 {TWO}"}))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("value", [lambda text: text, lambda text: {"sentence": text, "age": 9}])
def test_a_json_object_keyed_by_file_as_the_source(tmp_path, value, indent):
    keyed = {name: value(text) for name, text in zip(CLIPS, (ONE, TWO), strict=True)}
    write(tmp_path, CLIPS | {"m.json": json.dumps(keyed, indent=indent)})
    assert_rows(tmp_path / "m.json", BOTH)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("0 2000000 sil\n2000000 3100000 xx^sil-h+i=z/A:1\n", None),
        ("0.0\t0.25\the\r\n0.25\t0.5\twas\r\n", None),
        ("separator ;\n#\n0.11 125 pau\n0.25 125 hh\n", None),
        ("0 46797 She had your dark suit.\n", "She had your dark suit."),
        ("10 20 thirty", "10 20 thirty"),
        ("1811 was a year.\n20 men came.", "1811 was a year.\n20 men came."),
    ],
    ids=range(6),
)
def test_times_in_a_lab_file_are_no_transcript(tmp_path, content, text):
    assert_rows(write(tmp_path / "in", {"a.wav": WAV_A, "a.lab": content}), [(text, A)])
    members = [("a.wav", WAV_A), ("a.lab", content.encode())]
    assert_rows(tar(tmp_path / "s.tar", members), [(text, A)])
    assert_rows(write(tmp_path / "in", {"transcripts.txt": f"a {ONE}"}), [(text or ONE, A)])


def test_a_transcript_in_timed_lines_fails_its_row(tmp_path):
    write(tmp_path, {"a.wav": WAV_A, "a.txt": f"0.0\t0.2\t{ONE}\n0.2\t0.5\t{TWO}"})
    with pytest.raises(CodeclabError, match=r"a\.txt: has times before each line's text"):
        assert_rows(tmp_path, [])


def test_a_downloads_own_files_are_no_transcripts(tmp_path):
    about = json.dumps({"title": "A talk about many things", "text": "Like and share!"})
    files = {"v1.2 [x].wav": WAV_A, "v1.2 [x].info.json": about, "List [y].info.json": about}
    assert_rows(write(tmp_path, files), [(None, A)])


COMMON_VOICE = {
    "clip_durations.tsv": "clip\tduration[ms]\na.wav\t500\nb.wav\t600\n",
    "dev.tsv": f"path\tsentence\na.wav\t{ONE}\n",
    "invalidated.tsv": "path\tsentence\n",
    "other_release.tsv": f"path\tsentence\n{9 * f'gone.wav{chr(9)}{TWO}{chr(10)}'}",
    "reported.tsv": f"sentence\treason\n{ONE}\tToo short.\n",
    "validated.tsv": f"path\tsentence\na.wav\t{ONE}\nb.wav\t{TWO}\n",
}


def test_the_manifests_that_are_suggested_have_the_texts(tmp_path):
    write(tmp_path, {"clips/a.wav": WAV_A, "clips/b.wav": WAV_B} | COMMON_VOICE)
    with pytest.raises(CodeclabError, match="as the source") as refusal:
        opened(tmp_path)
    largest, other = re.findall(r"/\S+\.tsv", str(refusal.value))
    assert_rows(largest, BOTH)
    assert_rows(other, BOTH[:1])


def test_a_folder_with_no_audio_suggests_only_a_manifest_that_works(tmp_path):
    write(tmp_path, CLIPS | {"lists/a_notes.txt": "Recorded in May.", "lists/b.csv": "x,y\n1,2"})
    with pytest.raises(CodeclabError, match="check the folder"):
        opened(tmp_path / "lists")
    write(tmp_path, {"lists/c.jsonl": [{"audio": "../wav/s1/a1.wav", "text": ONE}]})
    with pytest.raises(CodeclabError, match="give its manifest") as refusal:
        opened(tmp_path / "lists")
    assert_rows(str(refusal.value).rpartition("such as ")[2], BOTH[:1])


@pytest.mark.parametrize("suffix", ["pcm", "RAW", "ulaw"])
def test_audio_with_no_header_must_be_converted(tmp_path, suffix):
    write(tmp_path, {f"x/a.{suffix}": WAV_A[44:], "x/a.txt": ONE, "a.csv": "x"})
    with pytest.raises(CodeclabError, match=f"x/a.{suffix}, has no header.*convert it"):
        opened(tmp_path)
    (tmp_path / f"x/a.{suffix}").unlink()
    assert_rows(write(tmp_path, {"x/a.wav": WAV_A}), BOTH[:1])


@pytest.mark.parametrize("form", ["lines", "array", "tar"])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"k":', "}")])
def test_a_row_may_be_nested_100_deep(tmp_path, form, opening, closing):
    rows = [f'{{"audio": "a.wav", "x": {opening * n}1{closing * n}}}' for n in (99, 100, 600)]
    files = {"lines": "\n".join(rows), "array": f"[{','.join(rows)}]"}
    members = [
        m for n, r in enumerate(rows) for m in ((f"{n}.wav", WAV_A), (f"{n}.json", r.encode()))
    ]
    tar(write(tmp_path, files) / "tar", members)
    faults = [row.fault for row in opened(tmp_path / form)[1]]
    assert [fault and "nested more than 100 deep" in fault for fault in faults] == [
        None,
        True,
        True,
    ]
