import dataclasses
import json
import math
import re
import shutil
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from codeclab import CodeclabError, CodeclabWarning
from codeclab.evaluation import Decoded, Metric, Report, evaluate, optional, si_sdr
from codeclab.evaluation.inputs import clips
from codeclab.evaluation.metrics import registry
from codeclab.evaluation.report import tables
from codeclab.evaluation.scoring import scorer
from tests import support
from tests.evaluation.helpers import GAIN, Digits
from tests.support import AUDIO, SPEECH

CLIP = SPEECH / "austen-2.wav"


def quick(source, models=None, **options):
    return evaluate(source, models or Digits(), **{"metrics": "si_sdr"} | options)


def test_more_codebooks_score_better_on_every_metric():
    report = evaluate(CLIP, Digits(), codebooks=["all", 3, 4])
    rows = report.summary()
    assert [(row["codebooks"], row["bitrate"]) for row in rows] == [
        (3, 96000),
        (4, 128000),
        (5, 160000),
    ]
    for metric, sign in {"mel_distance": -1, "si_sdr": 1, "stoi": 1, "pesq": 1}.items():
        assert (sign * np.diff([row[metric] for row in rows]) > 0).all(), metric
    # Rounding to steps of d adds noise of power d^2 / 12.
    noise = (2 / 4**5) ** 2 / 12
    wanted = 10 * math.log10(soundfile.read(CLIP)[0].var() / noise)
    assert rows[-1]["si_sdr"] == pytest.approx(wanted, abs=0.1)


def test_use_and_agreement_are_pooled_over_frames(tmp_path):
    # First digits: 2 2 2 2 2 2 and 3 0; at half the gain, ... and 2 1. The second digits agree.
    soundfile.write(tmp_path / "a.wav", [0.05] * 6, 16000, "FLOAT")
    soundfile.write(tmp_path / "b.wav", [0.9, -0.9], 16000, "FLOAT")
    models = {"a": Digits(), "other": Digits(8000), "b": Digits(num_codebooks=2, gain=0.5)}
    report = quick(tmp_path, models, codebooks=iter([1, 3]))
    assert [result.codebooks for result in report.results] == [1, 3, 1, 3, 1, 2]
    model, [agreement] = report.models[0], report.agreements
    assert (model.frames, model.used[0], len(model.used)) == (8, 0.75, 3)
    assert model.perplexity[0] == pytest.approx((4 / 3) ** (3 / 4) * 8 ** (1 / 4))
    assert dataclasses.astuple(agreement) == ("b", "a", [0.75, 1])


def test_each_clip_keeps_its_score_and_audio_across_batches(monkeypatch):
    monkeypatch.setattr(clips, "_BATCH_SECONDS", 8)
    monkeypatch.setattr(scorer, "_EXAMPLE_SECONDS", 4)
    codec = Digits()
    report = quick(SPEECH, [codec, codec], codebooks=[2, 4], examples=3)
    assert [model.name for model in report.models] == ["digits", "digits #2"]
    assert report.agreements[0].shares == [1] * 4
    assert report.clips[1].text == "he was not an ill disposed young man"
    waves = [soundfile.read(SPEECH / clip.name)[0] for clip in report.clips]
    assert [example.clip for example in report.examples] == [0, 1, 3]
    for at, result in enumerate(report.results):
        decoded = [codec.to_wave(codec.to_codes(wave)[:, : result.codebooks]) for wave in waves]
        assert result.scores["si_sdr"].values == pytest.approx(list(map(si_sdr, waves, decoded)))
        for example in report.examples:
            np.testing.assert_array_equal(example.decoded[at], decoded[example.clip][:64000])
            np.testing.assert_array_equal(example.reference, waves[example.clip][:64000])


@pytest.mark.parametrize(("asked", "rate"), [(None, 22050), (16000, 16000)])
def test_models_of_different_rates_are_compared_aligned_at_one(asked, rate):
    report = quick(CLIP, [Digits(44100, 8), Digits(22050, 8)], sample_rate=asked)
    assert report.sample_rate == rate
    assert min(row["si_sdr"] for row in report.summary()) > 50


def test_bad_and_unscorable_clips_are_counted_and_leave_the_mean_alone(tmp_path):
    names = "bad-text.wav", "edge-silence.wav", "clean.wav", "bad-nan.wav", "edge-one-sample.wav"
    with pytest.warns(CodeclabWarning) as warned:
        report = quick([AUDIO / name for name in names], metrics=["stoi"], examples=2)
    assert [str(warning.message) for warning in warned] == report.failures
    assert [cause.split(":")[0] for cause in report.failures] == [
        str(AUDIO / name) for name in names[::3]
    ]
    score = report.results[0].scores["stoi"]
    assert score.mean > 0.9
    assert (score.values, score.scored) == ([None, score.mean, None], 1)
    assert score.unscored == {"the reference audio is silent": 1, "the clip is too short": 1}
    assert len(report.examples) == 2
    for words in (f"{score.mean:.3f} (1)", "No score for 1 clip", "2 more could not be read"):
        assert words in str(report)
    report.save(tmp_path / "r.json")
    assert Report.load(tmp_path / "r.json") == report


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_score_is_none(value, tmp_path):
    report = quick(CLIP, metrics=Metric("odd", lambda *_: value))
    assert report.summary()[0]["odd"] is None
    assert str(report).count("- (0)") == 1
    report.save(tmp_path / "r.json")


def test_the_commands_help_and_the_manual_name_every_metric(cli):
    in_groups = {name for group in registry.GROUPS.values() for name in group}
    manual = (support.ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    words = re.findall(r"\w+", cli("evaluate", "--help").out)
    for name in (registry.BUILT_IN.keys() - in_groups) | registry.GROUPS.keys():
        assert name in words
        assert f"`{name}`" in manual


def test_every_kind_of_source_gives_the_same_scores(tmp_path):
    files = sorted(SPEECH.glob("*.wav"))
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for file in files:
            tar.add(file, file.name)
    sounds = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    pq.write_table(pa.table({"audio": sounds}), tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text("\n".join(["sound,n", *(f"{f.name},1" for f in files)]))
    wanted = quick([files[0], files[2]]).results
    for file in files:  # a folder of the same names fits each kind too
        shutil.copy(file, tmp_path / file.name)
    for source in (SPEECH, tmp_path / "a.tar", tmp_path / "a.parquet"):
        report = quick(source, limit=2)
        assert report.results == wanted
        assert [clip.name for clip in report.clips] == ["austen-1.wav", "austen-3.wav"]
        found = evaluate(source, Decoded(tmp_path), metrics=GAIN, limit=2)
        assert found.results[0].scores["gain"].values == [1, 1]
    options = {"audio_column": "sound", "audio_root": str(SPEECH)}
    assert quick(tmp_path / "a.csv", limit=2, **options).results == wanted
    for audio in (str, lambda file: {"array": soundfile.read(file)[0], "sampling_rate": 16000}):
        assert quick([{"audio": audio(file)} for file in files], limit=2).results == wanted


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_data_set_is_a_source(tmp_path):
    datasets = pytest.importorskip("datasets")
    files = sorted(SPEECH.glob("*.wav"))[:2]
    rows = {"audio": [{"bytes": file.read_bytes(), "path": None} for file in files]}
    data = datasets.Dataset.from_dict(rows).cast_column("audio", datasets.Audio())
    assert quick(data, save_audio=tmp_path).results == quick(files).results
    assert len(list(tmp_path.glob("original/*.wav"))) == 2


@given(st.integers(0, 500), st.integers(0, 600))
def test_a_spread_is_even_and_repeats_nothing(count, wanted):
    chosen = clips.spread(count, wanted)
    assert len(chosen) == min(count, wanted)
    if chosen:
        steps = np.diff([*chosen, count])
        assert 1 <= steps.min() >= steps.max() - 1


def test_agreement_shows_as_whole_only_when_it_is():
    report = quick(CLIP, [Digits(), Digits()], codebooks=2)
    report.agreements[0].shares[1] = 1 - 1e-7
    assert tables.agreements(report)[0].rows == [
        ["0", "100.00%"],
        ["1", "99.99%"],
        ["all", "99.99%"],
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"codebooks": [1, 6]}, "from 1 to 5"),
        ({"codebooks": []}, "from 1 to 5"),
        ({"codebooks": {"other": 1}}, "not one of digits"),
        ({"metrics": ["mos"]}, "choose from mel_distance"),
        ({"limit": 0}, "limit"),
        ({"examples": -1}, "examples"),
        ({"sample_rate": 16}, "8,000 to 48,000"),
        ({"source": []}, "empty"),
        ({"source": np.zeros(9)}, "give a dict"),
        ({"source": [SPEECH, CLIP]}, "is a folder"),
        ({"source": SPEECH, "text_column": "words"}, "--text-column"),
        ({"source": AUDIO / "bad-nan.wav"}, "non-finite"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(CodeclabError, match=words):
        quick(**{"source": CLIP} | options)


@pytest.mark.parametrize(
    ("stored", "words"), [({"format_version": 99}, "upgrade"), ({"a": 1}, "not an evaluation")]
)
def test_other_json_is_refused(tmp_path, stored, words):
    (tmp_path / "r.json").write_text(json.dumps(stored))
    with pytest.raises(CodeclabError, match=words):
        Report.load(tmp_path / "r.json")


@pytest.mark.slow
def test_the_command_compares_versions_of_a_model(cli, tiny, tiny_folder, tmp_path):
    optional.require("pesq")
    for name in ("clean.wav", "bad-text.wav"):
        shutil.copy(AUDIO / name, tmp_path)
    linked = tmp_path / "lr,b=2"
    linked.symlink_to(tiny_folder, target_is_directory=True)
    models = (
        "--model",
        f"{linked},name=whole",
        "--model",
        f"{linked},window=2,codebooks=1+2,name=short",
    )
    options = "--codebooks", "1,all", "--devices", 1, "-o", tmp_path / "out"
    result = cli("evaluate", tmp_path, *models, *options)
    assert result.status == 3, result.err
    assert "bad-text.wav" in result.err
    report = Report.load(tmp_path / "out/report.json")
    assert str(report) in result.out
    assert [model.provenance.window for model in report.models] == [tiny.provenance.window, 2]
    assert [result.codebooks for result in report.results] == [1, tiny.num_codebooks, 1, 2]
    assert 0 < np.mean(report.agreements[0].shares) < 1
    wave, codes = soundfile.read(AUDIO / "clean.wav")[0], tiny.encode(AUDIO / "clean.wav")
    for row in report.summary()[:2]:
        assert row["bitrate"] == 12.5 * row["codebooks"] * math.log2(tiny.codebook_size)
        wanted = si_sdr(wave, tiny.decode(codes[:, : row["codebooks"]]))
        assert row["si_sdr"] == pytest.approx(wanted, abs=1e-3)
    assert (tmp_path / "out/report.html").read_text(encoding="utf-8").count("<audio") == 5


def test_a_clip_that_is_read_at_two_rates_warns_once():
    with pytest.warns(CodeclabWarning, match="edge-over-range") as warned:
        quick(AUDIO / "edge-over-range.wav", sample_rate=8000)
    assert len(warned) == 1


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_overshoot_in_a_lossy_file_is_not_warned_of(tiny, tmp_path):
    soundfile.write(tmp_path / "a.ogg", np.sign(np.sin(np.arange(28800) / 20)), 24000)
    assert soundfile.read(tmp_path / "a.ogg")[0].max() > 1
    assert quick(tmp_path / "a.ogg", tiny).results[0].scores["si_sdr"].scored == 1


@pytest.mark.parametrize(
    ("args", "words", "status"),
    [
        (["none.wav"], "does not exist", 1),
        (["m.json"], "gone.wav", 1),
        (["m.json", "-o", "m.html"], "is an input too", 1),
        ([CLIP, "-o", "m.json/x"], "not a folder", 1),
        ([CLIP, "--metrics", "mos"], "'mos' is unknown", 1),
        ([CLIP, "--model", "a", "--model", "a"], "two models", 1),
        ([CLIP, "--model", "a,windw=3"], "window=N", 2),
        ([CLIP, "--model", "a,window=0"], "whole number", 2),
        ([CLIP, "--model", "a,precision=half"], "bfloat16", 2),
        ([CLIP, "--codebooks", "1,x"], "whole number", 2),
        ([CLIP, "--asr", "a/b"], "only by the metric wer", 1),
        ([CLIP, "--decoded", "out"], "NAME=FOLDER", 2),
        ([CLIP, "--decoded", "out,bitrate=6000"], "NAME=FOLDER", 2),
        ([CLIP, "--decoded", "a=.,bitrate=fast"], "6000 or 6k", 2),
        ([CLIP, "--decoded", "a=.,rate=8000"], "bitrate=BITS", 2),
        ([CLIP, "--decoded", "a=.,missing=ignore"], "refuse, worst or skip", 1),
        ([CLIP, "--decoded", "a=.,holds=all"], "clips or recordings", 1),
        ([CLIP, "--model", "nano", "--decoded", "a=gone"], "gone: is not a folder", 1),
        ([CLIP, "--model", "nano", "--decoded", "a=."], "has no such files", 1),
    ],
)
def test_the_command_refuses_before_it_loads_a_model(
    cli, tmp_path, monkeypatch, args, words, status
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "codeclab.tokenizer.load", lambda *_, **__: pytest.fail("a model was loaded")
    )
    (tmp_path / "m.json").write_text('[{"audio": "gone.wav"}]')
    cli("evaluate", "--metrics", "si_sdr", *args).assert_refused(words, status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]
