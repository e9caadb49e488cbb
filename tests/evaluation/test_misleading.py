"""Systems, metrics and labels that would give a plausible number that is wrong."""

import json

import fsspec
import numpy as np
import pytest
import soxr

from codeclab import CodeclabError, Tokenizer
from codeclab.evaluation import Decoded, Metric, evaluate
from tests.evaluation.helpers import GAIN, clips_in, labels_seen, late, noisy, speech, textgrid


def rows(count, samples=8000):
    waves = [speech(1)[5000 + 8000 * i :][:samples] for i in range(count)]
    return [
        {"id": f"c{i}", "audio": {"array": x, "sampling_rate": 16000}} for i, x in enumerate(waves)
    ]


def test_no_file_of_a_report_has_a_urls_login_or_token(tmp_path):
    clips_in(tmp_path, ["a.wav", "b.wav"])
    store, root = fsspec.filesystem("memory"), f"memory://bob:SECRET/1@{tmp_path.name}"
    urls = [f"{root}/my {name}.wav?sig=SECRET&se=2" for name in "abc"]
    for name, url in zip("ab", urls, strict=False):
        store.pipe(url, (tmp_path / f"{name}.wav").read_bytes())
    store.pipe(f"{root}/m.jsonl", "\n".join(json.dumps({"audio": x}) for x in urls).encode())
    out, options = tmp_path / "out", {"metrics": GAIN, "on_failure": lambda _: None}
    report = evaluate(
        f"{root}/m.jsonl",
        {"half": lambda wave, rate: wave / 2},
        output=out / "t.tex",
        save_audio=out / "heard",
        page=False,
        **options,
    )
    assert report.clips[1].name == f"memory://{tmp_path.name}/my b.wav"
    assert "my c.wav: " in report.failures[0]
    for path in out.rglob("*"):
        assert "SECRET" not in str(path)
        assert path.is_dir() or b"SECRET" not in path.read_bytes()
    again = evaluate(f"{root}/m.jsonl", Decoded(out / "heard/half"), **options)
    assert again.summary()[0]["gain"] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("rate", [8000, 24000])
def test_a_function_that_changes_the_rate_must_say_so(rate):
    def resampled(wave, given):
        return soxr.resample(wave, given, rate)

    with pytest.raises(CodeclabError, match=r"for the 32,000 of c0.*return \(audio, rate\)"):
        evaluate(rows(1, 32000), resampled, metrics=GAIN)
    report = evaluate(rows(1, 32000), lambda *clip: (resampled(*clip), rate), metrics=GAIN)
    assert report.summary()[0]["gain"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("system", "words"),
    [
        (lambda wave, rate: wave * 32768, "where full scale is 1"),
        (lambda wave, rate: np.int32(wave * 32768), "16-bit PCM in a wider type"),
        (lambda wave, rate: (rate, wave), r"or \(audio, rate\)"),
        (lambda wave, rate: (wave, np.zeros((9, 2), int)), r"or \(audio, rate\)"),
    ],
)
def test_a_functions_audio_in_another_form_is_refused(system, words):
    with pytest.raises(CodeclabError, match=words):
        evaluate(rows(1), system, metrics=GAIN)


def test_the_clip_that_a_tokenizer_fails_on_is_named():
    def encode(wave):
        return np.zeros((len(wave) // 100, 1), int) + 0 // (len(wave) - 4000)

    sizes = {"sample_rate": 16000, "hop": 100, "num_codebooks": 1, "codebook_size": 2}
    tok = Tokenizer.from_functions(encode, name="f", **sizes)
    with pytest.raises(CodeclabError, match=r"^c0: f cannot encode.*ZeroDivisionError"):
        evaluate([*rows(1, 4000), rows(2)[1]], tok, metrics="noise_stability")


@pytest.mark.parametrize("sign", [1, -1])
def test_an_infinitely_good_score_is_not_counted_as_the_worst(sign):
    def ratio(reference, decoded, rate):
        with np.errstate(divide="ignore"):
            return sign * reference.var() / (reference - decoded).var()

    gains = iter([1, 0.5])
    metric = Metric("ratio", ratio, sign > 0, worst=0)
    report = evaluate(rows(2), lambda wave, rate: wave * next(gains), metrics=metric)
    score = report.results[0].scores["ratio"]
    assert (score.values, score.failed) == ([None, sign * 4], 0)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_clips_that_a_system_ruins_do_not_leave_every_mean(value):
    metric = Metric("m", lambda reference, decoded, rate: 1 if reference @ decoded > 0 else value)
    signs = iter([1, -1, -1])
    systems = {"good": lambda wave, rate: wave / 2, "bad": lambda wave, rate: wave * next(signs)}
    good, bad = evaluate(rows(3), systems, metrics=metric).summary()
    assert (good["m"], good["m_scored"], bad["m"]) == (1, 3, None)


def test_no_metric_can_take_the_name_of_a_column_of_the_summary():
    for column in evaluate(rows(1), noisy(0.1), metrics=GAIN).summary()[0]:
        with pytest.raises(CodeclabError, match="give yours another name"):
            evaluate(rows(1), noisy(0.1), metrics=[Metric(column, max), GAIN])


@pytest.mark.parametrize(
    ("others", "removed"), [(noisy(1), 0), (lambda wave, rate: 0 * wave, 0.05)]
)
def test_one_clips_lag_does_not_move_many_that_show_none(others, removed):
    systems = iter([lambda wave, rate: late(wave, 800), *[others] * 5])
    report = evaluate(rows(6), lambda *clip: next(systems)(*clip), metrics=GAIN)
    found = report.results[0].lag
    assert (found.values, found.removed) == ([0.05, *[None] * 5], removed)
    assert ("none was removed" in str(report)) == (not removed)


@pytest.mark.parametrize(
    ("name", "text", "segments", "words"),
    [
        ("a.TextGrid", textgrid({"phones": "ab"}, 0.33), False, "is of 0.33 s of audio"),
        ("a.TextGrid", textgrid({"phones": "ab"}, 0.33), True, "is of 0.33 s of audio"),
        ("a.TextGrid", textgrid({"phones": "ab"}, 2), False, "its clip ends at 1 s"),
        ("a.ctm", "a 1 0 12 x\na 1 12 8 y\n", True, "not in frames or milliseconds"),
    ],
)
def test_labels_of_another_length_or_unit_are_refused(tmp_path, name, text, segments, words):
    clips_in(tmp_path / "in", ["a.wav"])
    (tmp_path / name).write_text(text)
    halves = [{"audio": str(tmp_path / "in/a.wav"), "start": x, "end": x + 0.5} for x in (0, 0.5)]
    with pytest.raises(CodeclabError, match=words):
        labels_seen(halves if segments else tmp_path / "in", tmp_path / name)


def test_stress_in_ipa_makes_no_other_phone(tmp_path):
    clips_in(tmp_path / "in", ["a.wav"])
    phones = ["\u02c8a", "a", "\u02cca", "a\u02d0"]
    (tmp_path / "a.TextGrid").write_text(textgrid({"phones": phones}, 1), "utf-8")
    [labels], _ = labels_seen(tmp_path / "in", tmp_path / "a.TextGrid")
    assert [name for *_, name in labels] == ["a", "a", "a", "a\u02d0"]
