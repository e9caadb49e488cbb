"""`add_codes`, and the ways to look at a corpus and listen to it."""

import base64
import io
import pickle
import re

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError
from tests.corpus.laws.world import revealed, revealing
from tests.corpus.making import RATE, wave


def faithful(rate):
    """Its codes are its samples in 16 bits, so what it decodes can be checked."""

    def encode(samples):
        padded = np.pad(samples, (0, -len(samples) % 8))
        return np.rint(padded * 32768).astype(np.int32).reshape(-1, 8) + 32768

    def decode(codes):
        return (np.ravel(codes) - 32768).astype(np.float32) / 32768

    sizes = {"hop": 8, "num_codebooks": 8, "codebook_size": 2**16}
    return codeclab.Tokenizer.from_functions(
        encode, decode, name="faithful", sample_rate=rate, digest=f"at {rate}", **sizes
    )


@pytest.fixture
def pair(tmp_path, clips):
    """Two tokenizers' corpora of the same clips, in different orders and with other texts."""
    first = codeclab.tokenize(clips.manifest, tmp_path / "first", faithful(RATE))
    clips.rows = [row | {"text": "other"} for row in clips.rows[::-1]]
    clips.manifest = tmp_path / "other.jsonl"
    return first, codeclab.tokenize(clips.save(), tmp_path / "second", faithful(8000))


def assert_joined(view, second):
    theirs = {row["audio"]: row for row in second}
    for rows in (view[:], list(view), pickle.loads(pickle.dumps(view))):
        for row, in_column in zip(rows, view.column("low"), strict=True):
            codes, expected = row["low"], theirs[row["audio"]]
            np.testing.assert_array_equal(codes, expected["audio_codes"])
            np.testing.assert_array_equal(in_column, codes)
            assert codes.provenance == second.provenance != row["audio_codes"].provenance
            assert codes.num_samples == row["low_num_samples"] == expected["num_samples"]


def test_added_codes_go_wherever_a_view_does(tmp_path, pair, cli):
    first, second = pair
    both = first.add_codes(second, "low")
    saved = both.save(tmp_path / "saved")
    back = codeclab.import_codes(codeclab.export(both, tmp_path / "hub"), tmp_path / "back")
    mapped = both.map(lambda row: row | {"frames": len(row["low"])})
    assert set(mapped.column("frames")) == {209}
    for view in (both, saved, back, mapped, both.split(3)[1], saved.select([4, 1]) + both + back):
        assert_joined(view, second)
        assert "low" not in view.to_pandas()
    assert len({first.digest, both.digest, first.add_codes(first, "low").digest}) == 3
    assert "8 codebooks of faithful" in cli("info", tmp_path / "saved").out
    assert second.provenance.weights in (tmp_path / "hub/README.md").read_text()
    third = codeclab.tokenize(saved, tmp_path / "third", faithful(8000))
    assert not {"low", "low_num_samples"} & set(third.columns)

    with pytest.raises(CodeclabError, match="the added column low"):
        both + first
    with pytest.raises(CodeclabError, match="the added column low"):
        both + first.add_codes(first, "low")
    with pytest.raises(CodeclabError, match="cannot set 'low'"):
        both.map(lambda row: {"low": row["low"][:1]})
    with pytest.raises(CodeclabError, match="not in use"):
        first.add_codes(second, "text")


def test_rows_that_are_not_the_same_clip_are_not_joined(tmp_path, pair, clips):
    first, second = pair
    clips.add(3, seed=40)  # the same name and length, with other audio
    changed = codeclab.tokenize(clips.manifest, tmp_path / "changed", faithful(8000))
    with pytest.raises(CodeclabError, match=r"1 of 12 rows, such as row 3.*missing='drop'"):
        first.add_codes(changed, "low")
    assert_joined(kept := first.add_codes(changed, "low", missing="drop"), second)
    assert len(kept) == 11

    soundfile.write(tmp_path / "two.wav", np.stack([wave(0), wave(1)], axis=1), RATE)
    halves = [{"audio": "two.wav", "offset": at, "duration": 0.1} for at in (0, 0.1)]

    def tokenize(name, rows, channel):
        options = {"audio_root": tmp_path, "channel": channel}
        return codeclab.tokenize(rows, tmp_path / name, faithful(RATE), **options)

    left = tokenize("left", halves, 0)
    for row in left.add_codes(tokenize("reversed", halves[::-1], 0), "low"):
        np.testing.assert_array_equal(row["low"], row["audio_codes"])
    with pytest.raises(CodeclabError, match="2 of 2 rows"):
        left.add_codes(tokenize("right", halves, 1), "low")


def test_imported_codes_are_joined_by_name(tmp_path, pair):
    first, second = pair
    rows = [
        {"audio": r["audio"], "codes": np.asarray(r["audio_codes"]), "text": "a"} for r in second
    ]
    imported = codeclab.import_codes(rows, tmp_path / "imported", faithful(8000))
    assert_joined(first.add_codes(imported, "low"), imported)
    with pytest.raises(CodeclabError, match="12 rows have the text 'a'"):
        first.add_codes(imported, "low", on="text")
    rows[0]["codes"] = rows[0]["codes"][:9]
    shorter = codeclab.import_codes(rows, tmp_path / "shorter", faithful(8000))
    with pytest.raises(CodeclabError, match="1 of 12 rows, such as row 11"):
        first.add_codes(shorter, "low")
    with pytest.raises(CodeclabError, match="imported, so the audio that was encoded is not known"):
        imported.audio(0)


def test_a_rows_audio(tmp_path, clips):
    corpus = codeclab.tokenize(clips.manifest, tmp_path / "out", revealing(4000), loudness=-30)
    for index in (3, -1):
        np.testing.assert_array_equal(corpus.audio(index), revealed(corpus[index]), strict=True)
    with pytest.raises(IndexError):
        corpus.audio(12)
    clips.add(3, seed=40)
    with pytest.raises(CodeclabError, match="not the audio that was encoded"):
        corpus.audio(3)


def players(table):
    found = re.findall(r'src="data:audio/flac;base64,([^"]+)"', table._repr_html_())
    return [soundfile.read(io.BytesIO(base64.b64decode(text)), dtype="float32") for text in found]


def test_show(pair, clips):
    first, second = pair
    view = first.add_codes(second, "low").map(lambda row: {"text": "<b>$1 & $2</b>"})
    table = view.show([5, -1], model=[faithful(8000), faithful(RATE)])
    assert "&lt;b&gt;$1 &amp; $2&lt;/b&gt;" in table.html
    assert "11 | 0.21 | <b>" in repr(table)
    heard = players(table)
    assert [rate for _, rate in heard] == [RATE, RATE, 8000] * 2
    for at, number in ((0, 5), (1, 5), (3, 11), (4, 11)):
        np.testing.assert_allclose(heard[at][0], wave(number), atol=1e-4)

    clips.path(1).unlink()
    table = first.show(3, max_seconds=0.1)
    assert [len(samples) for samples, _ in players(table)] == [2400, 2400]
    for note in ("01.wav", "give that model", "first 0.1 seconds"):
        assert note in table.html


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_decoding_rows(tmp_path, cli, tiny, tiny_folder):
    random = np.random.default_rng(0)
    rows = [{"codes": random.integers(100, size=(5, tiny.num_codebooks))} for _ in range(4)]
    corpus = codeclab.import_codes(rows, out := tmp_path / "out", tiny, layout="frames_first")
    heard, model = tmp_path / "heard", ("--model", tiny_folder, "--devices", 1)
    assert cli("decode", out, "--rows", "3, 0-1", "-o", heard, *model).status == 0
    assert sorted(path.name for path in heard.iterdir()) == [f"00000{i}.wav" for i in (0, 1, 3)]
    assert cli("decode", out, "--rows", 2, "-o", tmp_path / "a.flac", *model).status == 0
    for path, number in ((heard / "000003.wav", 3), (tmp_path / "a.flac", 2)):
        expected = tiny.decode(corpus[number]["audio_codes"]).clip(-1, 1)
        np.testing.assert_allclose(soundfile.read(path)[0], expected, atol=1e-4)

    cli("decode", out, "-o", heard).assert_refused("is a corpus", "--rows")
    cli("decode", out, "--rows", "all").assert_refused("-o")
    cli("decode", out, "--rows", "2-4", "-o", heard).assert_refused("no row 4")
    cli("decode", out, "--rows", "2:4", "-o", heard).assert_refused("no row or range")
    cli("decode", out, "--rows", "all", "-o", tmp_path / "a.wav").assert_refused("4 clips")


def test_info_leads_with_the_clips(tmp_path, cli):
    rows = [
        {"codes": np.zeros((1000 * seconds, 8), int), "speaker_id": speaker, "sentence": text}
        for seconds, speaker, text in [(1, 7, "a"), (2, 7, " "), (3, 8, None), (4, None, "d")]
    ]
    codeclab.import_codes(rows, tmp_path / "out", faithful(8000))
    lines = [" ".join(line.split()) for line in cli("info", tmp_path / "out").out.splitlines()]
    assert lines[3].startswith("clip lengths 1.00 to 4.00 s; median 2.50 s")
    assert lines[4] == "speakers 2; the largest has 30% of the audio; rows without one: 1"
    assert lines[5] == "rows without text 2"


def test_info_says_what_a_folder_is(tmp_path, cli, pair, clips):
    codeclab.export(pair[0], tmp_path / "hub")
    for name in ("arrays", "broken"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", np.zeros((3, 2), int))
    kinds = {
        clips.folder: ("audio files (12)", f"codeclab tokenize {clips.folder}"),
        tmp_path / "hub": ("an export of faithful's codes", "codeclab import"),
        tmp_path / "arrays": ("may be codes (1)", "--model"),
        tmp_path: ("a folder of corpora (2)", f"codeclab info {tmp_path}/first"),
    }
    for folder, words in kinds.items():
        result = cli("info", folder)
        assert all(word in result.out for word in words), result
    (tmp_path / "broken/config.json").write_text("{")
    cli("info", tmp_path / "broken").assert_refused("config.json")


def test_a_path_does_not_join_other_segments_of_its_recording(tmp_path):
    tok, path = faithful(8000), str(tmp_path / "talk.wav")
    soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 2400), 8000)
    rows = [{"audio": path, "offset": start, "duration": 0.1} for start in (0.0, 0.1, 0.2)]
    ours = codeclab.tokenize(rows, tmp_path / "ours", tok)
    codes = [np.asarray(clip) for clip in ours.column("audio_codes")]
    theirs = [row | {"codes": clip} for row, clip in zip(rows, codes, strict=True)]
    placed = codeclab.import_codes(theirs[::-1], tmp_path / "placed", tok, layout="frames_first")

    np.testing.assert_array_equal(ours.add_codes(placed, "b").column("b"), codes)
    for other, on in [(placed, None), (ours, "audio")]:
        middle = ours.select([0, 1, 2, 1]).add_codes(other.select([1]), "b", on=on, missing="drop")
        np.testing.assert_array_equal(middle.column("b"), [codes[1]] * 2)
        with pytest.raises(CodeclabError, match="no clip of the same audio"):
            ours.select([0]).add_codes(other.select([1]), "b", on=on)

    unplaced = codeclab.import_codes([{"audio": path, "codes": codes[1]}], tmp_path / "bare", tok)
    with pytest.raises(CodeclabError, match="rows 0 and 1 are different clips"):
        ours.add_codes(unplaced, "b")
