"""Judges that run in transformers, the manual's recipes, and the measures of spectra and pitch."""

import re
import sys
import types

import numpy as np
import pytest
import soundfile
from scipy import signal

import codeclab
from codeclab import CodeclabError
from codeclab.evaluation import evaluate, speaker_similarity, word_error_rate
from codeclab.evaluation.metrics import judges, pitch
from codeclab.storage.hub import HubUnreachableError
from tests import support
from tests.evaluation.helpers import clips_in, noisy, speech, write

WHISPER = "openai/whisper-tiny"


def rows(*waves):
    return [{"audio": {"array": wave, "sampling_rate": 16000}} for wave in waves]


def means(report, metric):
    return [row[metric] for row in report.summary()]


def test_stft_distance_follows_its_definition():
    clean = noisy(0.01)(speech(), 16000).astype(np.float32)

    def by_scipy(decoded):
        total = 0
        for size in (512, 2048):
            options = {"nperseg": size, "noverlap": 3 * size // 4, "boundary": "even"}
            a, b = (
                np.abs(signal.stft(np.float64(x), padded=False, **options)[2]) * size / 2
                for x in (clean, decoded)
            )
            a_log, b_log = (np.log10(np.maximum(x, 1e-5) ** 2) for x in (a, b))
            total += np.abs(a_log - b_log).mean() + np.abs(a - b).mean()
        return total

    systems = [lambda x, rate: x, lambda x, rate: x / 2, lambda x, rate: x / 10]
    found = means(evaluate(rows(clean), systems, metrics="stft_distance"), "stft_distance")
    assert found == pytest.approx([by_scipy(f(clean, 16000)) for f in systems], abs=1e-6)
    assert 0 == found[0] < found[1] < found[2]


def voice(hertz):
    phase = 2 * np.pi * np.cumsum(hertz) / 16000
    return sum(np.sin(k * phase) / k for k in range(1, 6)) / 4


def test_f0_is_tracked_and_its_correlation_is_that_of_the_contours():
    turns = np.linspace(0, 4 * np.pi, 32000)
    contour = 150 + 40 * np.sin(turns)
    track = pitch.track_f0(voice(contour), 16000)[:190]
    np.testing.assert_allclose(track, contour[290::160][:190], rtol=0.015)
    others = [1.5 * contour, 150 + 40 * np.sin(turns + np.pi / 3), 300 - contour]
    systems = [lambda x, rate, hertz=hertz: voice(hertz) for hertz in others]
    systems.append(lambda x, rate: noisy(0.1)(0 * x, rate))
    report = evaluate(rows(voice(contour)), systems, metrics="f0_correlation", align=False)
    assert means(report, "f0_correlation") == pytest.approx([1, 0.5, -1, 0], abs=0.02)


def test_cer_counts_characters_and_each_clip_is_heard_once(tmp_path):
    clips_in(
        tmp_path,
        ["a.wav", "b.wav"],
        ["Ab, cd.", "\u4eca\u5929\u5929\u6c14\u5f88\u597d\uff0c\u5417"],
    )
    heard = iter(
        [
            "ab cd",
            "\u4eca\u5929\u5929\u6c14\u5f88\u597d\u5417",
            "abxd",
            "\u4eca\u5929 \u5929\u6c14\u597d\u5417",
        ]
    )
    report = evaluate(tmp_path, noisy(0.1), metrics=["wer", "cer"], asr=lambda *_: next(heard))
    assert [r.scores["cer"].values for r in report.results] == [[0, 0], [2 / 5, 1 / 7]]
    assert [r.scores["wer"].values for r in report.results] == [[0, None], [1, None]]
    assert "no spaces between words (use cer)" in str(report)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": "wer", "asr": max, "language": "en"}, "only by Whisper"),
        ({"language": "en"}, "only by the metric wer or cer"),
        ({"speaker_model": "a/b"}, "only by the metric speaker_similarity"),
        ({"labels": "a.ctm"}, "only by the metric pnmi or abx"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, words):
    with pytest.raises(CodeclabError, match=words):
        evaluate(rows(speech()), noisy(0.1), **{"metrics": "si_sdr"} | options)


def test_without_torch_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(CodeclabError, match=r"install '\.\[torch\]'"):
        word_error_rate(tmp_path)


@pytest.fixture(scope="module")
def whisper():
    pytest.importorskip("transformers")
    try:
        return word_error_rate(WHISPER, language="English")
    except HubUnreachableError as error:
        pytest.skip(f"the hub does not serve the published weights: {error}")


@pytest.mark.published
def test_whispers_error_rates_are_those_of_transformers_and_jiwer(whisper, cli, tmp_path):
    import jiwer
    import transformers

    folder = codeclab.sample_speech()
    files = sorted(folder.glob("*.flac"))
    for file in files:
        write(tmp_path / "noisy" / f"{file.stem}.wav", noisy(0.04)(soundfile.read(file)[0], 16000))
    options = "--metrics", "wer,cer", "--asr", WHISPER, "--language", "en", "--no-page"
    result = cli("evaluate", folder, f"--decoded=a={tmp_path}/noisy", *options, "-o", tmp_path)
    assert (result.status, "WER (whisper-tiny)" in result.out) == (0, True), result.err
    report = codeclab.evaluation.Report.load(tmp_path / "report.json")

    listen = transformers.pipeline("automatic-speech-recognition", WHISPER, device="cpu")
    wanted = [listen.tokenizer.normalize(clip.text) for clip in report.clips]
    for row, paths in zip(report.summary(), (files, sorted(tmp_path.glob("noisy/*"))), strict=True):
        waves = [soundfile.read(path, dtype="float32")[0] for path in paths]
        texts = listen(waves, generate_kwargs={"language": "en", "num_beams": 1})
        heard = [listen.tokenizer.normalize(text["text"]) for text in texts]
        assert row["wer"] == pytest.approx(jiwer.wer(wanted, heard), abs=1e-12)
        assert row["cer"] == pytest.approx(jiwer.cer(wanted, heard), abs=1e-12)
    clean, degraded = means(report, "wer")
    assert 0 < clean < degraded


@pytest.mark.exhaustive
@pytest.mark.published
def test_whisper_hears_a_clip_of_over_30_seconds_to_its_end(whisper):
    clip = np.r_[np.resize(speech(1), 31 * 16000), np.zeros(8000, np.float32), speech(2)]
    sentence = "he was not an ill disposed young man"
    [(with_it, _)], [(without, _)] = (
        whisper.score([clip], 16000, [text]) for text in (sentence, "x " * 8)
    )
    assert without - with_it >= 5  # of its 8 words were found


@pytest.mark.published
@pytest.mark.parametrize(("language", "words"), [(None, "many languages"), ("xx", "does not know")])
def test_a_multilingual_whisper_needs_its_language(whisper, language, words):
    with pytest.raises(CodeclabError, match=f"{words}.*--language en"):
        word_error_rate(WHISPER, language=language)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("मुझे किताबें पढ़ना पसंद है।", 5),
        ("எனக்கு புத்தகங்கள் பிடிக்கும்.", 3),
        ("İyi (gülüş) günler, İstanbul! \u2764\ufe0f", 3),
    ],
)
def test_combining_marks_stay_in_their_words(text, words):
    assert len(judges.normalise_any_script(text).split()) == words


@pytest.mark.published
def test_whisper_counts_whole_words_and_otherwise_normalises_as_transformers_does(whisper):
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer

    metric = word_error_rate(WHISPER, language="ta")
    [(_, words)] = metric.score([speech()[:16000]], 16000, ["எனக்கு புத்தகங்கள் பிடிக்கும்."])
    assert words == 3
    for text in ("¿Qué tal? (ríe) L'été à 5 € — [bruit] Straße", "«Привет», ёж № 3!", "今天。好"):
        assert judges.normalise_any_script(text).split() == BasicTextNormalizer()(text).split()


@pytest.fixture(scope="module")
def wavlm(tmp_path_factory):
    """A tiny random x-vector model, its folder, and a folder of that model without its head."""
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("torch").manual_seed(0)
    config = transformers.WavLMConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        conv_dim=[8] * 7,
        tdnn_dim=[16] * 5,
        xvector_output_dim=8,
        initializer_range=0.3,
    )
    model = transformers.WavLMForXVector(config).eval()
    folders = tmp_path_factory.mktemp("sv"), tmp_path_factory.mktemp("base")
    for saved, folder in zip((model, model.wavlm), folders, strict=True):
        saved.save_pretrained(folder)
        transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(folder)
    return model, *folders


def cosine(model, a, b):
    import torch

    with torch.inference_mode():
        pair = [model(torch.tensor(x, dtype=torch.float32)[None]).embeddings for x in (a, b)]
    return float(torch.cosine_similarity(*pair))


@pytest.mark.slow
def test_speaker_similarity_by_name_is_the_models_cosine(wavlm):
    model, folder, headless = wavlm
    systems = [lambda x, rate: x, noisy(0.003), noisy(0.3)]
    source = rows(speech(), speech()[8000:12000])
    report = evaluate(source, systems, metrics="speaker_similarity", speaker_model=folder)
    found = means(report, "speaker_similarity")
    wanted = [cosine(model, speech(), system(speech(), 16000)) for system in systems]
    assert found == pytest.approx(wanted, abs=1e-5)
    assert found[0] > found[1] > found[2]
    assert f"too short: speaker sim. ({folder.name})" in str(report)
    with pytest.raises(CodeclabError, match="has no tensor"):
        speaker_similarity(headless)


@pytest.mark.slow
def test_a_judge_is_exact_whatever_the_caller_has_set(wavlm):
    import torch

    pair = speech(), np.float32(noisy(0.03)(speech(), 16000)), 16000
    wanted = speaker_similarity(wavlm[1], mesh="cpu").score(*pair)
    with torch.autocast("cpu", torch.bfloat16):
        assert speaker_similarity(wavlm[1], mesh="cpu").score(*pair) == wanted
        assert torch.is_autocast_enabled("cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mesh", "device"), [("cpu", "cpu"), ("cuda:1", "cuda:1"), (None, "cuda:0"), (2, "cuda:0")]
)
def test_a_judge_takes_the_device_that_was_asked_for(wavlm, monkeypatch, mesh, device):
    """Two working GPUs are mocked, and the first move of a network ends the evaluation."""

    def move(_model, to):
        raise KeyError(to)

    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("codeclab.runtime.torch_devices._gpu_fault", lambda *_: None)
    monkeypatch.setattr("torch.nn.Module.to", move)
    options = {"metrics": "speaker_similarity", "speaker_model": wavlm[1], "mesh": mesh}
    with pytest.raises(KeyError, match=device):
        evaluate(rows(speech()), noisy(0.1), **options)


@pytest.mark.slow
def test_a_judge_uses_a_gpu_only_if_it_works(wavlm, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("codeclab.runtime.torch_devices._gpu_fault", lambda *_: "an old driver")
    with pytest.warns(codeclab.CodeclabWarning, match="runs on the CPU"):
        metric = speaker_similarity(wavlm[1])
    assert metric.score(speech(), speech(), 16000) == pytest.approx(1)
    with pytest.raises(CodeclabError, match="an old driver"):
        speaker_similarity(wavlm[1], mesh="cuda:0")


@pytest.mark.published
def test_whisper_takes_the_device_that_was_asked_for(whisper):
    with pytest.raises(CodeclabError, match="cuda:99: torch cannot run"):
        word_error_rate(WHISPER, language="en", mesh="cuda:99")


@pytest.mark.slow
def test_the_manuals_recipes_run_on_stand_ins_of_their_networks(wavlm, monkeypatch):
    """The stand-ins take and give the shapes that SpeechMOS and seed-tts-eval document."""
    import torch

    class Network(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.forward = function

    def utmos(waves, rate):
        assert (waves.ndim, waves.dtype, rate) == (2, torch.float32, 24000)
        return 5 - waves.diff().std(dim=1)

    def init_model(name, checkpoint):
        return Network(lambda waves: wavlm[0](waves).embeddings)

    monkeypatch.setattr(torch.hub, "load", lambda *_, **__: Network(utmos))
    monkeypatch.setitem(sys.modules, "verification", types.SimpleNamespace(init_model=init_model))
    page = (support.ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    [recipe] = [
        code for code in re.findall(r"```python no-test\n(.*?)```", page, re.S) if "UTMOS" in code
    ]
    exec(recipe, names := {})
    systems = [noisy(0.003), noisy(0.3)]
    report = evaluate(rows(speech()), systems, metrics=names["judges"], sample_rate=24000)
    original, good, bad = means(report, "utmos")
    assert original > good > bad
    assert means(report, "speaker_similarity")[1] > means(report, "speaker_similarity")[2]
