"""CosyVoice's folder, read as its scripts read it."""

import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError, CodeclabWarning, data
from tests.recipes.helpers import TEXTS, run_recipe, shorten_clips

HOP = 640


def loudness_by_frame(wave):
    frames = np.pad(wave, (0, -len(wave) % HOP)).reshape(-1, HOP)
    return np.int32(1000 * np.sqrt(np.square(frames).mean(1, keepdims=True)))


def meter(name="s3"):
    """In place of S3Tokenizer, a codec whose codes show any other span, channel or gain."""
    sizes = {"sample_rate": 16000, "hop": HOP, "num_codebooks": 1, "codebook_size": 6561}
    return codeclab.Tokenizer.from_functions(loudness_by_frame, name=name, **sizes)


def without_torch(path):
    return pickle.loads(zipfile.ZipFile(path).read("archive/data.pkl"))


def utterances_in(folder, load=without_torch):
    """As `make_parquet_list.py`: lines split at spaces, and a look-up for each one of wav.scp."""

    def table(name):
        lines = [line.split() for line in Path(folder, name).read_text("utf-8").splitlines()]
        assert lines == sorted(lines)
        return {key: rest for key, *rest in lines}

    files, texts, speakers = table("wav.scp"), table("text"), table("utt2spk")
    tokens = load(Path(folder, "utt2speech_token.pt"))
    assert files.keys() == texts.keys() == speakers.keys() == tokens.keys()
    assert {utt: [name] for name, utts in table("spk2utt").items() for utt in utts} == speakers
    return {
        utt: (path, " ".join(texts[utt]), speakers[utt][0], tokens[utt])
        for utt, [path] in files.items()
    }


def assert_tokens_fit_audio(utterances):
    for path, _, _, tokens in utterances.values():
        # Rounding the samples to 16 bits can move a level across a step.
        np.testing.assert_allclose(tokens, meter().encode(path)[:, 0], atol=1)


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.usefixtures("desk", "speech_folder")
def test_the_recipe_gives_each_file_its_text_and_its_tokens(cli, monkeypatch):
    torch = pytest.importorskip("torch")
    shorten_clips(16000)
    run_recipe("CosyVoice", cli)
    folder, tok = Path("kaldi").absolute(), codeclab.load("s3")
    monkeypatch.chdir("photos")  # the scripts run in a folder of their own
    utterances = utterances_in(folder, torch.load)
    for (path, text, _, tokens), name in zip(utterances.values(), TEXTS, strict=True):
        assert text == TEXTS[name]
        np.testing.assert_array_equal(
            soundfile.read(path)[0], soundfile.read(f"../speech/{name}")[0]
        )
        assert tokens == tok.encode(path)[:, 0].tolist()


@pytest.mark.usefixtures("speech_folder")
def test_segments_get_files_of_their_own_and_a_failed_row_no_line():
    Path("in").mkdir()
    Path("in/wav.scp").write_text("one speech/austen-1.flac\ngone speech/gone.flac\n")
    Path("in/segments").write_text("b one 2 4.5\nc gone 0 1\na one 0.25 2\n")
    Path("in/text").write_text("a and mister john\nb had then leisure\nc lost\n")
    Path("in/utt2spk").write_text("a jane\nb jane\nc john\n")
    with pytest.warns(CodeclabWarning):
        corpus = codeclab.tokenize("in/", "s3/", meter())
    utterances = utterances_in(data.write_cosyvoice(corpus, "out"))
    assert {utt: found[1:3] for utt, found in utterances.items()} == {
        "a": ("and mister john", "jane"),
        "b": ("had then leisure", "jane"),
    }
    whole = soundfile.read("speech/austen-1.flac")[0]
    np.testing.assert_array_equal(soundfile.read(utterances["b"][0])[0], whole[32000:72000])
    assert_tokens_fit_audio(utterances)


@pytest.mark.parametrize("rate", [pytest.param(8000, marks=pytest.mark.slow), 24000])
def test_pieces_have_their_own_span_channel_gain_and_words(tmp_path, rate):
    """Word n is a tone of n seconds, on the right channel, at a level of its own."""
    tones = [np.sin(np.arange(n * rate) * 2000 / rate) * n / 50 for n in (14, 15, 16)]
    right = np.concatenate([np.pad(tone, (0, rate)) for tone in tones])
    soundfile.write(tmp_path / "talk.wav", np.stack([np.zeros_like(right), right], 1), rate)
    words = [[0, 14, "fourteen"], [15, 30, "fifteen"], [31, 47, "sixteen"]]
    row = {"audio": str(tmp_path / "talk.wav"), "id": "my talk", "speaker": "Jane A", "channel": 1}
    row |= {"text": "fourteen fifteen sixteen", "words": words}
    preparation = {"max_seconds": 20, "trim": True, "loudness": -20}
    corpus = codeclab.tokenize([row], tmp_path / "s3", meter(), **preparation)
    utterances = utterances_in(data.write_cosyvoice(corpus, tmp_path / "out"))
    assert [text for _, text, _, _ in utterances.values()] == ["fourteen", "fifteen", "sixteen"]
    for seconds, (utt, (path, _, speaker, _)) in enumerate(utterances.items(), 14):
        assert (utt[:8], speaker) == ("my_talk-", "Jane_A")
        info = soundfile.info(path)
        assert (info.channels, info.samplerate) == (1, max(rate, 16000))
        assert info.duration == pytest.approx(seconds, abs=0.3)
    assert_tokens_fit_audio(utterances)


@pytest.mark.usefixtures("speech_folder")
def test_a_view_is_written_as_it_shows_its_rows_and_moved_audio_is_found():
    corpus = codeclab.tokenize("speech/", "s3/", meter()).select([4, 1])
    corpus = corpus.map(lambda row: {"text": f"{row['text'][:6]}\n  née"})
    shutil.move("speech", "moved")
    utterances = utterances_in(data.write_cosyvoice(corpus, "out", audio_root="moved"))
    assert [found[1:3] for found in utterances.values()] == [
        ("he mig née", "00000000"),
        ("he was née", "00000001"),
    ]
    assert_tokens_fit_audio(utterances)


@pytest.mark.slow
@pytest.mark.usefixtures("speech_folder")
def test_audio_inside_parquet_gets_files():
    clips = [{"bytes": Path("speech", name).read_bytes(), "path": name} for name in TEXTS]
    pandas.DataFrame({"audio": clips, "sentence": TEXTS.values()}).to_parquet("clips.parquet")
    corpus = codeclab.tokenize("clips.parquet", "s3/", meter()).select([3, 0])
    utterances = utterances_in(data.write_cosyvoice(corpus, "out"))
    texts = [text for _, text, _, _ in utterances.values()]
    assert texts == [TEXTS["austen-4.flac"], TEXTS["austen-1.flac"]]
    assert_tokens_fit_audio(utterances)


@pytest.mark.usefixtures("speech_folder")
def test_what_cosyvoice_would_skip_or_mix_up_is_refused_and_nothing_is_written():
    def assert_refused(corpus, cause, out="out"):
        before = sorted(Path().iterdir())
        with pytest.raises(CodeclabError, match=cause):
            data.write_cosyvoice(corpus, out)
        assert sorted(Path().iterdir()) == before

    def speakers(row):
        return {"speaker": "a b" if row["source_row"] else "a_b"}

    corpus = codeclab.tokenize("speech/", "s3/", meter())
    assert_refused(corpus.map(lambda _: {"text": " "}), "row 0.*has no text")
    assert_refused(corpus.map(lambda _: {"id": "same"}), "row 1.*id of an earlier row")
    assert_refused(corpus.map(speakers), "both be named a_b")
    assert_refused(corpus.select([]), "that has rows")
    assert_refused(corpus, "has a space", "my data")
    assert_refused(corpus, "is not empty", "speech")
    assert_refused(codeclab.tokenize("speech/", "other/", meter("other")), "--model s3")

    soundfile.write("long.wav", np.sin(np.arange(30 * 16000 + 800)) / 4, 16000)
    long = codeclab.tokenize([{"audio": "long.wav", "text": "Ah."}], "long/", meter())
    assert_refused(long, "is 30.05 s long.*--max-seconds 30")

    shutil.copy("speech/austen-1.flac", "speech/austen-5.flac")
    assert_refused(corpus, "austen-5.flac: is not the audio that was encoded")
