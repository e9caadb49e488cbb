import json
import unicodedata

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.evaluation import Decoded, Report, evaluate, si_sdr
from codeclab.evaluation.inputs import matching
from codeclab.evaluation.inputs.clips import Selection
from codeclab.sources.api import open_source, source_options
from tests import support
from tests.evaluation.helpers import GAIN, Digits, clips_in, speech, write


def gains(report, row=0):
    return report.results[row].scores["gain"].values


def test_a_tokenizer_a_function_and_a_folder_that_do_the_same_score_the_same(tmp_path):
    codec = Digits()

    def function(wave, rate):
        return codec.to_wave(codec.to_codes(wave))

    function.bitrate = 160000
    for name, wave in clips_in(tmp_path / "in", ["a.wav", "b.wav"]).items():
        write(tmp_path / "theirs" / name, function(wave, 16000))
    systems = [codec, function, Decoded(tmp_path / "theirs", 160000)]
    report = evaluate(tmp_path / "in", systems, metrics="si_sdr")
    assert [(r.model, r.codebooks, r.bitrate) for r in report.results] == [
        ("digits", 5, 160000),
        ("function", None, 160000),
        ("theirs", None, 160000),
    ]
    assert len({tuple(result.scores["si_sdr"].values) for result in report.results}) == 1
    assert [model.name for model in report.models] == ["digits"]


@pytest.mark.parametrize(
    "halve",
    [
        lambda wave, rate: np.multiply(wave, 0.5, out=wave),
        lambda wave, rate: (soxr.resample(wave / 2, rate, 44100), 44100),
        lambda wave, rate: np.int16(wave * 16384)[None],
        lambda wave, rate: np.r_[wave / 2, np.ones(50) / 100],
    ],
)
def test_a_function_may_work_in_place_or_give_another_rate_type_or_length(tmp_path, halve):
    clips_in(tmp_path, ["a.wav"])
    report = evaluate(tmp_path, halve, metrics=GAIN)
    assert (report.sample_rate, gains(report)) == (16000, [pytest.approx(0.5, abs=1e-3)])


@pytest.mark.parametrize(
    ("system", "words"),
    [
        (lambda wave, rate: None, "return the audio"),
        (lambda wave, rate: (wave, 0), "sample rate is 0"),
        ({"a": 3}, "give a tokenizer"),
    ],
)
def test_what_is_no_system_is_refused(tmp_path, system, words):
    clips_in(tmp_path, ["a.wav"])
    with pytest.raises(CodeclabError, match=words):
        evaluate(tmp_path, system, metrics=GAIN)


def test_files_match_whatever_their_extension_rate_or_case_and_the_rest_are_counted(tmp_path):
    names = ["a.wav", "b.flac", "café.wav", "s1/d.wav", "s2/d.wav", "s2/t.wav"]
    theirs = ["A.FLAC", "b.flac.wav", unicodedata.normalize("NFD", "café.wav"), "s1/d.wav"]
    waves = clips_in(tmp_path / "in", names)
    for i, (name, rate) in enumerate(zip(theirs, (48000, 22050, 16000, 24000), strict=True)):
        write(tmp_path / "out" / name, waves[names[i]] * (i + 1) / 10, rate)
    (tmp_path / "out/t.wav").write_text("not audio")
    report = evaluate(tmp_path / "in", Decoded(tmp_path / "out", missing="skip"), metrics=GAIN)
    assert gains(report) == pytest.approx([0.1, 0.2, 0.3, 0.4, None, None], abs=2e-3)
    [result] = report.results
    assert result.missing == 1
    assert result.scores["gain"].unscored == {
        "the decoded file is missing": 1,
        "the decoded file cannot be read": 1,
    }


def test_segments_match_by_id_or_are_cut_from_their_recording(tmp_path):
    wave = speech()
    write(tmp_path / "long.wav", wave)
    rows = [{"id": f"u{i}", "audio": "long.wav", "offset": i, "duration": 1} for i in range(2)]
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write(tmp_path / "whole/long.flac", wave * np.where(np.arange(len(wave)) < 16000, 0.2, 0.4))
    for i in range(2):
        write(tmp_path / f"cut/u{i}.wav", wave[16000 * i :][:16000] * 0.2 * (i + 1))
    folders = [Decoded(tmp_path / "whole"), Decoded(tmp_path / "cut")]
    report = evaluate(tmp_path / "m.jsonl", folders, metrics=GAIN)
    assert gains(report, 0) + gains(report, 1) == pytest.approx([0.2, 0.4] * 2, abs=1e-3)


def names_of(clips):
    """Each of these rows has other audio."""
    rows = [
        {"audio": {"path": path, "array": np.full(9, i / 9), "sampling_rate": 8000}}
        for i, path in enumerate(clips)
    ]
    return matching.ClipNames(Selection(open_source(rows, source_options({})), None))


def matched(clips, files):
    found = names_of(clips).match(files, "out")
    return [found[i].file if i in found else None for i in range(len(clips))]


def test_the_closest_path_wins_and_a_tie_is_refused():
    assert matched(["/data/wavs/a.wav"], ["a.ogg", "b/a.ogg"]) == ["a.ogg"]
    assert matched(["a.wav", "sub/a.wav"], ["a.ogg"]) == ["a.ogg", None]
    assert matched(["a.wav", "sub/a.wav"], ["sub/a.ogg"]) == [None, "sub/a.ogg"]
    assert matched(["v1.2.wav", "v1.3.wav"], ["v1.3.ogg"]) == [None, "v1.3.ogg"]
    with pytest.raises(CodeclabError, match=r"both a\.ogg and a\.wav"):
        matched(["a.flac"], ["a.wav", "a.ogg"])
    with pytest.raises(CodeclabError, match="fits both"):
        matched(["s1/a.wav", "s2/a.wav"], ["a.wav"])


@given(st.lists(st.text("aA./\\:\x00\udcff ", max_size=6), min_size=1, max_size=5))
def test_saved_names_differ_stay_inside_their_folder_and_are_found_again(names):
    saved = list(names_of(names).for_saving().values())
    assert matched(names, saved) == saved
    assert len({name.casefold() for name in saved}) == len(names)
    for name in saved:
        assert all(part and part[0] != "." and part.isprintable() for part in name.split("/"))


def test_saved_audio_is_what_was_scored_and_can_be_evaluated_again(tmp_path):
    waves = clips_in(tmp_path / "in", ["a.wav", "sub/a.wav"])
    files = [tmp_path / "in" / name for name in waves]
    options = {"metrics": "si_sdr", "codebooks": [4, 5], "save_audio": tmp_path / "out"}
    report = evaluate(files, {"../x": Digits()}, **options)
    folders = ["_._x-4", "_._x-5", "original"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == folders
    assert [result.codebooks for result in report.results] == [4, 5]
    original, decoded = (
        soundfile.read(tmp_path / "out" / f / "sub/a.wav")[0] for f in folders[:0:-1]
    )
    np.testing.assert_array_equal(original, waves["sub/a.wav"])
    wanted = report.results[1].scores["si_sdr"].values
    assert si_sdr(original, decoded) == pytest.approx(wanted[1], abs=0.01)
    again = evaluate(files, Decoded(tmp_path / "out" / folders[1]), metrics="si_sdr")
    assert again.results[0].scores["si_sdr"].values == pytest.approx(wanted, abs=0.01)


@pytest.mark.parametrize("where", [".", "in"])
def test_saved_audio_never_lands_on_what_is_read(tmp_path, where):
    for folder in ("in", "opus"):
        clips_in(tmp_path / folder, ["a.wav"])
    with pytest.raises(CodeclabError, match="is being read"):
        evaluate(
            tmp_path / "in", Decoded(tmp_path / "opus"), metrics=GAIN, save_audio=tmp_path / where
        )


def test_no_output_replaces_a_manifest_or_the_audio_that_it_lists(tmp_path):
    clips_in(tmp_path / "original", ["a.wav"])
    (tmp_path / "metadata.csv").write_text("id,file_name\na,original/a.wav\n")
    with pytest.raises(CodeclabError, match="holds files already"):
        evaluate(tmp_path / "metadata.csv", Digits(), metrics=GAIN, save_audio=tmp_path)
    with pytest.raises(CodeclabError, match="is an input too"):
        evaluate(tmp_path, Digits(), metrics=GAIN, output=tmp_path / "metadata.csv")


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_command_needs_no_model_for_a_folder(tmp_path):
    for name, wave in clips_in(tmp_path / "in", ["a.wav", "b.wav"]).items():
        write(tmp_path / "x=1,y" / name, wave + np.sin(np.arange(16000)) / 100, 24000)
    code = (
        "import sys; from codeclab.cli import main; print(main(sys.argv[1:]), 'jax' in sys.modules)"
    )
    options = "--metrics", "si_sdr", "--no-page", "-o", "t.md"
    decoded = "--decoded", "hum=x=1,y,bitrate=3.2k"
    result = support.python("-c", code, "evaluate", "in", *decoded, *options, cwd=tmp_path)
    assert result.out.endswith("wrote t.json, t.md\n0 False\n"), result.err
    report = Report.load(tmp_path / "t.json")
    assert (report.sample_rate, report.models) == (16000, [])
    assert (report.results[0].model, report.results[0].bitrate) == ("hum", 3200)
    assert sorted(path.name for path in tmp_path.glob("t.*")) == ["t.json", "t.md"]
