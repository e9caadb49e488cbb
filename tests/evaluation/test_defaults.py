"""Cases in which the default settings could give a wrong score or lose a file."""

import json
import tarfile

import numpy as np
import pytest
import soundfile

from codeclab import CodeclabError
from codeclab.evaluation import Decoded, Metric, evaluate, word_error_rate
from tests.evaluation.helpers import GAIN, Digits, clips_in, late, noisy, speech, write

NAMES = [f"{i:02}.wav" for i in range(16)]


def values(report, metric="gain", row=-1):
    return report.results[row].scores[metric].values


def stopped_at(call):
    """A system that is interrupted at that call."""
    calls = iter(range(1, call))

    def system(wave, rate):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return noisy(0.01)(wave, rate)

    return system


@pytest.fixture
def run(tmp_path):
    """Evaluates 16 clips of 5 s, which are two batches."""
    for index, name in enumerate(NAMES):
        write(tmp_path / "in" / name, speech(1)[1000 * index :][:80000], 8000)
        (tmp_path / "in" / name).with_suffix(".txt").write_text("one two")

    def run(systems, **options):
        usual = {"metrics": "si_sdr", "examples": 0, "page": False, "output": tmp_path / "out"}
        return evaluate(tmp_path / "in", systems, sample_rate=8000, workers=1, **usual | options)

    return run


@pytest.mark.parametrize("name", ["dev.json", "dev.html"])
@pytest.mark.parametrize("output", ["dev.md", "dev.json"])
def test_only_an_earlier_report_is_replaced(tmp_path, name, output):
    clips_in(tmp_path / "in", NAMES[:1])
    (tmp_path / name).write_text('[{"audio": "mine.wav"}]')
    with pytest.raises(CodeclabError, match=f"{name}: .* not an evaluation"):
        evaluate(tmp_path / "in", noisy(0.01), metrics=GAIN, output=tmp_path / output)
    assert (tmp_path / name).read_text() == '[{"audio": "mine.wav"}]'


def test_earlier_reports_and_saved_audio_are_replaced(tmp_path):
    clips_in(tmp_path / "in", NAMES[:1])
    options = {"output": tmp_path / "dev.md", "save_audio": tmp_path / "heard", "examples": 0}
    for name in ("first", "second"):
        evaluate(tmp_path / "in", {name: noisy(0.01)}, metrics=GAIN, **options)
    assert "second" in (tmp_path / "dev.html").read_text(encoding="utf-8")


def test_saved_audio_is_never_of_two_evaluations(tmp_path):
    clips_in(tmp_path / "in", NAMES[:2])
    options = {"metrics": GAIN, "save_audio": tmp_path / "heard"}
    evaluate(tmp_path / "in", {"f": noisy(0.01)}, limit=1, **options)
    evaluate(tmp_path / "in", {"f": noisy(0.01)}, **options)
    before = {file: file.read_bytes() for file in (tmp_path / "heard" / "f").glob("*.wav")}
    with pytest.raises(CodeclabError, match=r"0[01]\.wav of an earlier evaluation"):
        evaluate(tmp_path / "in", {"f": noisy(0.3)}, limit=1, **options)
    assert len(before) == 2
    assert all(file.read_bytes() == data for file, data in before.items())
    (tmp_path / "in" / NAMES[0]).write_bytes(b"RIFF")
    evaluate(tmp_path / "in", {"f": noisy(0.3)}, on_failure=lambda _: None, **options)
    assert [file.name for file in (tmp_path / "heard" / "f").glob("*.wav")] == [NAMES[1]]


def test_saved_audio_of_clips_with_like_names_is_read_back(tmp_path):
    names = ["a.wav", "A.flac", "d/a.wav", "e/a.wav"]
    for number, name in enumerate(names, 1):
        write(tmp_path / "in" / name, speech() / number, 16000)
    evaluate(tmp_path / "in", {"f": lambda wave, _: wave / 2}, metrics=GAIN, save_audio=tmp_path)
    again = evaluate(tmp_path / "in", Decoded(tmp_path / "f"), metrics=GAIN)
    assert values(again) == pytest.approx([values(again)[0]] * 4, rel=1e-2)


def test_saved_audio_does_not_replace_the_clips_that_rows_name(tmp_path):
    clips_in(tmp_path / "in", NAMES[:1])
    evaluate(tmp_path / "in", {"f": noisy(0.01)}, metrics=GAIN, save_audio=tmp_path)
    before = (clip := tmp_path / "f" / NAMES[0]).read_bytes()
    with pytest.raises(CodeclabError, match="is being read"):
        evaluate([{"audio": clip}], {"f": noisy(0.3)}, metrics=GAIN, save_audio=tmp_path)
    assert clip.read_bytes() == before


def test_saved_audio_replaces_no_other_recordings(tmp_path):
    clips_in(tmp_path / "in", NAMES[:1])
    write(tmp_path / "original" / NAMES[0], speech(), 48000)
    with pytest.raises(CodeclabError, match="original: holds files"):
        evaluate(tmp_path / "in", noisy(0.01), metrics=GAIN, save_audio=tmp_path)
    assert soundfile.info(tmp_path / "original" / NAMES[0]).samplerate == 48000


def test_a_function_that_was_mended_for_some_clips_is_scored_again(run):
    levels = iter([0.01] + [0.3] * 15)
    wanted = run({"f": noisy(0.01)})
    with pytest.raises(KeyboardInterrupt):
        run({"f": lambda wave, rate: noisy(next(levels))(wave, rate), "g": stopped_at(14)})
    assert run({"f": noisy(0.01)}) == wanted


def test_a_recogniser_that_was_redefined_is_asked_again(run):
    heard = iter(["one two"] + ["wrong"] * 99)
    with pytest.raises(KeyboardInterrupt):
        run({"f": stopped_at(14)}, metrics="wer", asr=lambda wave, rate: next(heard))
    report = run({"f": noisy(0.01)}, metrics="wer", asr=lambda wave, rate: "one two")
    assert [result.scores["wer"].mean for result in report.results] == [0, 0]


def test_a_codec_whose_function_was_mended_for_long_clips_is_scored_again(run):
    codec = Digits(8000, 3)
    wanted = run({"a": codec})
    codec.to_wave = lambda codes: Digits.to_wave(codec, codes[:, : 1 if len(codes) > 30000 else 3])
    with pytest.raises(KeyboardInterrupt):
        run({"a": codec, "f": stopped_at(14)})
    assert run({"a": Digits(8000, 3)}) == wanted


def test_a_run_resumes_with_fewer_codebooks(run):
    wanted = run({"a": Digits(8000, 3)}, codebooks=2)
    with pytest.raises(KeyboardInterrupt):
        run({"a": Digits(8000, 3), "f": stopped_at(14)}, codebooks=[2, 3])
    assert run({"a": Digits(8000, 3)}, codebooks=2) == wanted


def manifest(folder, rows):
    (folder / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "m.jsonl"


@pytest.fixture(params=["ids", "members", "ids that are the names of other files"])
def repeated(request, tmp_path):
    """A source of two clips, both of which a file named `1.wav` would fit."""
    folder = tmp_path / "in"
    if request.param == "members":
        for name in clips_in(tmp_path, ["a.wav", "b.wav"]):
            folder.mkdir(exist_ok=True)
            with tarfile.open(folder / f"{name[0]}.tar", "w") as tar:
                tar.add(tmp_path / name, "1.wav")
        return folder
    names, ids = (["a", "b"], [1, 1]) if request.param == "ids" else (["1", "2"], [0, 1])
    clips_in(folder, [f"wavs/{name}.wav" for name in names])
    return [{"id": i, "audio": folder / f"wavs/{n}.wav"} for i, n in zip(ids, names, strict=True)]


@pytest.mark.parametrize("limit", [None, 1])
def test_a_file_that_fits_two_clips_is_refused(repeated, tmp_path, limit):
    clips_in(tmp_path / "out", ["1.wav"])
    with pytest.raises(CodeclabError, match=r"1\.wav: fits both"):
        evaluate(repeated, Decoded(tmp_path / "out"), metrics=GAIN, limit=limit)


def test_saved_audio_of_clips_with_one_name_is_found_again(repeated, tmp_path):
    evaluate(repeated, {"f": lambda wave, rate: wave / 2}, metrics=GAIN, save_audio=tmp_path / "s")
    again = evaluate(repeated, Decoded(tmp_path / "s/f"), metrics="si_sdr")
    assert min(values(again, "si_sdr")) > 40


def test_a_clip_that_is_listed_twice_takes_one_file(tmp_path):
    [wave] = clips_in(tmp_path, ["a.wav"]).values()
    write(tmp_path / "out/a.wav", wave / 2)
    source = manifest(tmp_path, [{"id": name, "audio": "a.wav"} for name in ("x", "y")])
    assert values(evaluate(source, Decoded(tmp_path / "out"), metrics=GAIN)) == [0.5, 0.5]


def test_each_channel_is_scored_against_its_own(tmp_path):
    call = np.stack([speech(1)[:32000], speech(3)[:32000]], axis=1)
    write(tmp_path / "call.wav", call)
    write(tmp_path / "stereo/call.wav", call * [0.5, 0.25])
    write(tmp_path / "mixed/call.wav", call.mean(axis=1))
    source = manifest(tmp_path, [{"audio": "call.wav", "channel": side} for side in "AB"])
    assert values(evaluate(source, Decoded(tmp_path / "stereo"), metrics=GAIN)) == [0.5, 0.25]
    with pytest.raises(CodeclabError, match="one channel"):
        evaluate(source, Decoded(tmp_path / "mixed"), metrics=GAIN)


def test_tags_are_not_words():
    texts = ["[noise] one <COMMA> two {breath}", "one [vocalized-noise]two (aside)", "[music]"]
    metric = word_error_rate(lambda wave, rate: "one <unk> two")
    tagged, aside, only_tags = metric.score([speech()] * 3, 16000, texts)
    assert (tagged, aside, only_tags.cause) == ((0, 2), (1, 3), "the clip has no transcript")


@pytest.mark.parametrize("samples", [320, -320])
def test_a_steady_lag_is_no_distortion(tmp_path, samples):
    """A streaming codec gives as many samples as it gets, so it loses one end of the clip."""
    clips_in(tmp_path, NAMES[:2])

    def shifted(wave, rate):
        return late(noisy(0.001)(wave, rate), samples)[: len(wave)]

    report = evaluate(tmp_path, [noisy(0.001), shifted], metrics="si_sdr")
    assert values(report, "si_sdr", 1) == pytest.approx(values(report, "si_sdr", 0), abs=0.2)


def test_a_lag_that_the_first_clips_do_not_show_is_removed(run, tmp_path):
    for name in NAMES[:13]:
        write(tmp_path / "in" / name, np.zeros(80000), 8000)
    write(tmp_path / "in" / NAMES[0], speech()[8000:9000], 8000)  # too short to place
    prompt, slow = run([noisy(0.001), lambda x, rate: late(noisy(0.001)(x, rate), 160)]).results
    assert slow.scores["si_sdr"].values == prompt.scores["si_sdr"].values


def test_all_means_are_of_the_same_clips(tmp_path):
    waves = clips_in(tmp_path / "in", NAMES[:3])
    for (name, wave), gain in zip(waves.items(), [0.2, 0.4, 0.9], strict=True):
        write(tmp_path / "whole" / name, gain * wave)
        if gain < 0.9:
            write(tmp_path / "part" / name, gain * wave)
    systems = [Decoded(tmp_path / "whole"), Decoded(tmp_path / "part", missing="skip")]
    report = evaluate(tmp_path / "in", systems, metrics=GAIN)
    assert [row["gain"] for row in report.summary()] == [pytest.approx(0.3)] * 2
    assert values(report, row=0) == pytest.approx([0.2, 0.4, 0.9])
    assert "1 clip of part, as the decoded file is missing" in str(report)


def test_speech_of_another_length_is_heard_whole_where_no_reference_is_needed(tmp_path):
    clips_in(tmp_path, NAMES[:1])
    seconds = Metric("seconds", lambda wave, rate: len(wave) / rate, needs_reference=False)
    report = evaluate(tmp_path, lambda wave, rate: (speech(3)[:32000], rate), metrics=seconds)
    assert values(report, "seconds") == [2]
