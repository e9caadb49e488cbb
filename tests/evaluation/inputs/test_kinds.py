"""Every kind of tokenizer, and every kind of source, goes through `evaluate`."""

import dataclasses
import math
import runpy

import numpy as np
import pytest
import soxr

import codeclab
from codeclab import CodeclabError, Tokenizer
from codeclab.evaluation import Metric, Report, evaluate, plot_codebook_use, si_sdr
from codeclab.tokenizer.functions import FunctionCodec
from tests import support
from tests.evaluation.helpers import GAIN, Digits, clips_in, speech

CLIP = [{"audio": {"array": speech()[8000:24000], "sampling_rate": 16000}}]


def means(report, metric):
    return [row[metric] for row in report.summary()]


def rounding(decode=None, **changes):
    """Each sample as a coarse digit of 8 and a fine one of 512."""

    def encode(wave):
        return np.stack(np.divmod(np.int32(np.rint(wave * 2047) + 2048), 512), axis=1)

    sizes = {"sample_rate": 16000, "hop": 1, "num_codebooks": 2, "codebook_size": [8, 512]}
    return Tokenizer.from_functions(encode, decode, name="rounding", **sizes | changes)


def unround(codes):
    return (codes[:, 0] * 512 + (codes[:, 1] if codes.shape[1] > 1 else 256) - 2048) / 2047


def test_each_codebook_counts_at_its_own_size(tmp_path):
    tok = rounding(unround)
    report = evaluate(CLIP, tok, codebooks=[1, 2], metrics="si_sdr", output=tmp_path)
    assert means(report, "bitrate") == [16000 * 3, 16000 * 12]
    codes = tok.encode(CLIP[0]["audio"]["array"], 16000)
    used = [len(set(codes[:, 0])) / 8, len(set(codes[:, 1])) / 512]
    assert report.models[0].used == used
    assert plot_codebook_use(codes).axes[0].lines[0].get_ydata() / 100 == pytest.approx(used)
    assert Report.load(tmp_path / "report.json") == report
    assert "<td>8, 512</td>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_codebook_of_a_billion_entries_is_counted():
    def encode(wave):
        return np.arange(len(wave) // 160)[:, None] % 4 << 28

    sizes = {"sample_rate": 16000, "hop": 160, "num_codebooks": 1, "codebook_size": 2**30}
    tok = Tokenizer.from_functions(encode, name="wide", **sizes)
    short = [{"audio": {"array": speech()[8000:8100], "sampling_rate": 16000}}]  # has no frame
    with pytest.warns(codeclab.CodeclabWarning, match="if wide uses more than 10 of"):
        report = evaluate(CLIP + short, tok, metrics=["entropy_bitrate", "gain_stability"])
    assert means(report, "entropy_bitrate") == [pytest.approx(100 * 2)]
    assert report.models[0].perplexity == [pytest.approx(4)]
    assert report.results[0].scores["gain_stability"].unscored == {"the clip is too short": 1}


@pytest.mark.parametrize(("output_rate", "compared_at"), [(24000, 16000), (8000, 8000)])
def test_audio_that_comes_back_at_another_rate(output_rate, compared_at):
    tok = rounding(
        lambda codes: soxr.resample(unround(codes), 16000, output_rate), output_rate=output_rate
    )
    report = evaluate(CLIP, tok, metrics=["si_sdr", "idempotence"])
    assert report.sample_rate == compared_at
    assert means(report, "si_sdr")[0] > 35
    assert report.results[0].scores["idempotence"].by_codebook[0] > 0.85


def test_a_model_with_no_decoder_does_not_lower_the_rate_of_the_others():
    report = evaluate(
        CLIP, [rounding(sample_rate=8000), Digits(24000)], metrics=["idempotence", "gain_stability"]
    )
    assert report.sample_rate == 24000


def test_a_random_decoder_is_scored_on_the_audio_that_is_shown():
    rng = np.random.default_rng(0)
    tok = rounding(lambda codes: unround(codes) + rng.normal(0, 0.01, len(codes)))
    report = evaluate(CLIP, tok, metrics="si_sdr")
    [example] = report.examples
    assert means(report, "si_sdr") == [si_sdr(example.reference, example.decoded[0])]


def test_a_decoder_that_has_diverged_stops_nothing():
    wild = rounding(lambda codes: np.resize([np.inf, np.nan, 1e30], len(codes)))
    report = evaluate(CLIP, wild, metrics=["si_sdr", "idempotence"])
    assert means(report, "si_sdr") == [-100]
    assert means(report, "idempotence")[0] < 0.3


def of_three_rates():
    """As SNAC folds its levels. Every code of a level is that level's number, from 1."""
    levels = (0, 1, 2, 2, 1, 2, 2)
    made_by = dataclasses.replace(Digits().provenance, hop=8, levels=levels)

    def encode(wave):
        return np.tile(np.add(levels, 1), (len(wave) // 8, 1))

    def decode(codes):
        return np.resize([codes.mean() / 10, -codes.mean() / 10], 8 * len(codes))

    return Tokenizer(FunctionCodec(encode, decode, made_by, len(levels), 16000))


def test_a_codec_of_several_rates_keeps_whole_levels():
    metrics = [
        Metric("heard", lambda a, b, rate: 10 * b.max()),
        Metric("seen", lambda clip: clip.codes.mean(), needs_codes=True),
    ]
    systems = {"all": of_three_rates(), "few": of_three_rates(), "other": Digits()}
    codebooks = {"all": [1, 4, "all"], "few": 3}
    report = evaluate(CLIP, systems, codebooks=codebooks, metrics=metrics, align=False)
    assert means(report, "codebooks") == [1, 3, 7, 3, 5]
    for metric in ("heard", "seen"):
        assert means(report, metric)[:4] == pytest.approx([1, 5 / 3, 17 / 7, 5 / 3])
    assert report.results[2].scores["seen"].by_codebook == [1, 2, 3, 3, 2, 3, 3]
    assert report.agreements[0].shares == [1, 1, 1]
    with pytest.raises(CodeclabError, match="choose from 1, 3, 7"):
        evaluate(CLIP, of_three_rates(), codebooks=4, metrics=metrics)


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_a_model_that_hears_whole_clips_scores_as_it_does_alone():
    plain = runpy.run_path(str(support.ROOT / "experiments/plain_model.py"))
    tok = Tokenizer.from_modules(*codeclab.models.build(plain["Config"]()), mesh=1)
    waves = [speech()[8000:][:length] for length in (700, 9000)]  # the first has under 4 frames
    rows = [{"audio": {"array": wave, "sampling_rate": 16000}} for wave in waves]
    for source in (rows, rows[:1]):
        report = evaluate(source, tok, codebooks=[1, 4], metrics=GAIN, align=False)
        for result in report.results:
            alone = [tok.decode(tok.encode(x, 16000)[:, : result.codebooks]) for x in waves]
            wanted = [GAIN.score(*pair, 16000) for pair in zip(waves, alone, strict=True)]
            assert result.scores["gain"].values == pytest.approx(wanted[: len(source)], rel=1e-5)
    assert report.results[-1].bitrate == 50 * 4 * math.log2(256)


def test_a_corpus_and_its_validation_split_are_sources(tmp_path):
    names = list(clips_in(tmp_path / "in", [f"{i}.wav" for i in range(5)], "abcde"))
    tok = Digits()
    codeclab.tokenize(tmp_path / "in", tmp_path / "out", tok, progress=False)
    whole = evaluate(tmp_path / "in", tok, metrics="si_sdr")
    values = whole.results[0].scores["si_sdr"].values
    _, validation = codeclab.open_corpus(tmp_path / "out").split(2)
    report = evaluate(validation, tok, metrics="si_sdr", save_audio=tmp_path / "heard")
    chosen = ["abcde".index(text) for text in validation.column("text")]
    assert report.results[0].scores["si_sdr"].values == [values[i] for i in chosen]
    assert [clip.text for clip in report.clips] == list(validation.column("text"))
    assert {x.name for x in tmp_path.glob("heard/original/*.wav")} == {names[i] for i in chosen}
    assert evaluate(tmp_path / "out", tok, metrics="si_sdr").results == whole.results


def test_audio_that_the_source_allows_is_encoded():
    rows = [{"audio": {"array": 3000 * speech(), "sampling_rate": 16000}}]
    with pytest.warns(codeclab.CodeclabWarning, match="above full scale"):
        report = evaluate(rows, Digits(), metrics=GAIN, allow=["over-range"])
    assert report.results[0].scores["gain"].scored == 1
