"""Lists with no header, and quotation marks between tabs."""

import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError
from tests.sources.making import WAV_A, WAV_B, A, B, assert_rows, opened, write

BOTH = [("The kettle is on.", A), ("Shut the gate.", B)]


def texts(folder, content, **options):
    source, rows = opened(write(folder, {"list.txt": content}) / "list.txt", **options)
    assert [row.fault for row in rows] == [None] * len(rows)
    return [source.value(row, "text") for row in rows]


@pytest.mark.parametrize("mark", "|\t;,")
@pytest.mark.parametrize(
    "columns",
    ["audio,speaker,text", "audio,text,speaker", "audio,speaker,language,text", "text,audio"],
)
@pytest.mark.parametrize("speakers", [("7", "12"), ("anna", "ben")])
def test_roles_in_doubt_are_asked_for(tmp_path, mark, columns, speakers):
    rows = [
        {"audio": f"{name}.wav", "text": text, "speaker": speaker, "language": "EN"}
        for name, (text, _), speaker in zip("ab", BOTH, speakers, strict=True)
    ]
    rows = [{name: row[name] for name in columns.split(",")} for row in rows]
    lines = "".join(mark.join(row.values()) + "\n" for row in rows)
    path = write(tmp_path, {"a.wav": WAV_A, "b.wav": WAV_B, "list.txt": lines}) / "list.txt"
    with pytest.raises(CodeclabError, match="--columns"):
        opened(path)
    assert assert_rows(path, BOTH, columns=columns) == rows
    assert assert_rows(path, BOTH, columns=columns.split(",")) == rows


def test_the_refusal_suggests_the_columns(tmp_path):
    with pytest.raises(CodeclabError, match=r"--columns audio,speaker,text$"):
        texts(tmp_path, "a.wav|7|Hello there.\n")
    with pytest.raises(CodeclabError, match=r"--columns audio,speaker$"):
        texts(tmp_path, "a.wav|p225\nb.wav|p226\n")


@pytest.mark.parametrize(
    ("name", "columns", "reason"),
    [
        ("a.txt", "audio,text", "do not have 2 cells"),
        ("a.txt", "speaker,text,x", "no audio or id"),
        ("a.txt", "audio,text,Text", "two columns are 'text'"),
        ("a.jsonl", "audio,text", "leave out --columns"),
    ],
)
def test_columns_that_do_not_fit(tmp_path, name, columns, reason):
    write(tmp_path, {"a.txt": "a.wav|7|Hello.\n", "a.jsonl": [{"audio": "a.wav"}]})
    with pytest.raises(CodeclabError, match=reason):
        opened(tmp_path / name, columns=columns)


@pytest.mark.parametrize("header", ["audio", "c"])
def test_a_table_of_very_many_columns_is_refused(tiny, tmp_path, header):
    lines = ",".join([header, *(f"c{i}" for i in range(100_000))]) + "\na.wav,1\n"
    with pytest.raises(CodeclabError, match=r"cannot be a column|no header"):
        codeclab.tokenize(write(tmp_path, {"a.csv": lines}) / "a.csv", tmp_path / "out", tiny)


def test_columns_replace_a_header(tmp_path):
    assert texts(tmp_path, "path,words\na.wav,Hello.\n", columns="audio,text") == ["Hello."]


@pytest.mark.parametrize("words", ["garden path stone", "path file audio", "stone garden file"])
@pytest.mark.parametrize("key", ["w{}|", "w{}.wav|", "w{}.wav,", "w{}.wav\t"])
def test_a_transcript_is_no_header(tmp_path, words, key):
    lines = "".join(f"{key.format(i)}{word}\n" for i, word in enumerate(words.split()))
    assert texts(tmp_path, lines) == words.split()


def test_a_list_of_paths_that_hold_commas(tmp_path):
    path = write(tmp_path, {"list.txt": "Austen, Jane/a.wav\n", "Austen, Jane/a.wav": WAV_A})
    assert_rows(path / "list.txt", [(None, A)])


@pytest.mark.parametrize("header", ["", "ID|Text\n"])
@pytest.mark.parametrize(
    ("clips", "root"), [("wavs/{}.flac", None), ("{}.wav", None), ("far/{}.wav", "far")]
)
def test_the_audio_of_an_id(tmp_path, header, clips, root):
    lines = f"{header}a|The kettle is on.\nb|Shut the gate.\n"
    write(tmp_path, {"metadata.csv": lines, clips.format("a"): WAV_A, clips.format("b"): WAV_B})
    assert_rows(tmp_path, BOTH, audio_root=root and str(tmp_path / root))


def test_a_quoted_cell_may_hold_a_tab_or_a_line_break(tmp_path):
    lines = 'audio\ttext\na.wav\tWait\nb.wav\t"x\ty"\nc.wav\t"one\n\ntwo"\nd.wav\tdone."\n'
    assert texts(tmp_path, lines) == ["Wait", "x\ty", "one\n\ntwo", 'done."']
    assert [row.line for row in opened(tmp_path / "list.txt")[1]] == [2, 3, 4, 7]


@pytest.mark.parametrize(
    "lines", ['a|"Wait\nb|x\nc|done."\n', 'a.wav\t"Wait\nb.wav\tx\nc.wav\tdone."\n']
)
def test_a_quotation_over_several_rows_stays_literal(tmp_path, lines):
    assert texts(tmp_path, lines) == ['"Wait', "x", 'done."']


@given(st.lists(st.text('ab "\t\n', min_size=1, max_size=6), min_size=1, max_size=4))
def test_whatever_a_csv_writer_puts_between_tabs(cells):
    content = io.StringIO()
    rows = [[f"{i}.wav", cell] for i, cell in enumerate(cells)]
    csv.writer(content, delimiter="\t", lineterminator="\n").writerows([["audio", "text"], *rows])
    with tempfile.TemporaryDirectory() as folder:
        assert texts(Path(folder), content.getvalue(), text_column="text") == cells


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_columns_as_a_flag_and_as_a_keyword(cli, tiny, tiny_folder, tmp_path):
    path = write(tmp_path, {"a.wav": WAV_A, "list.txt": "a.wav|7|Hello.|0.25|0.5"}) / "list.txt"
    names = "audio,speaker,text,from,to"
    flags = "--columns", names, "--start-column", "from", "--end-column", "to", "--devices", 1
    assert cli("tokenize", path, "-o", tmp_path / "a", "--model", tiny_folder, *flags).status == 0
    codeclab.tokenize(
        path, tmp_path / "b", tiny, columns=names, start_column="from", end_column="to"
    )
    for out in "ab":
        [row] = codeclab.open_corpus(tmp_path / out)
        assert (row["speaker"], row["text"], row["num_samples"]) == ("7", "Hello.", 6000)
