"""Loudness, trimming, cutting, channels and a user's transform."""

import functools
import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import codeclab
from codeclab import CodeclabError
from codeclab.corpus.inputs import decode_row
from codeclab.corpus.job import encoding, writer
from codeclab.corpus.preparation import levels, pauses
from tests import support
from tests.corpus.making import RATE, killed_at, plain, wave


@pytest.fixture
def run(tiny, tmp_path):
    return lambda rows, out="out", **options: codeclab.tokenize(
        rows, tmp_path / out, tiny, on_failure=lambda _: None, **options
    )


@pytest.fixture(params=["short", "long"])
def any_length(request, monkeypatch):
    """A long row is read in pieces, and again for each pass."""
    if request.param == "long":
        monkeypatch.setattr(decode_row, "HEAD_SECONDS", 0.1)


def row(samples, **fields):
    return {"audio": {"array": np.float32(samples), "sampling_rate": RATE}} | fields


def tone(seconds, amplitude=0.1, rate=RATE):
    return np.float32(amplitude * np.sin(2 * np.pi * 997 * np.arange(round(seconds * rate)) / rate))


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


@pytest.mark.parametrize("rate", [16000, 24000, 48000])
def test_the_standards_own_cases(rate):
    """A full-scale 997 Hz tone reads -3.01 LUFS in one channel, and quiet passages are gated."""
    assert levels.loudness([tone(2, 1, rate)], rate) == pytest.approx(-3.01, abs=0.06)
    parts = [
        np.stack(2 * [tone(s, 10 ** (db / 20), rate)], 1)
        for s, db in ((10, -36), (60, -23), (10, -36))
    ]
    assert levels.loudness(parts, rate) == pytest.approx(-23, abs=0.1)


def test_loudness_is_pyloudnorms_in_any_blocks(speech):
    pyloudnorm = pytest.importorskip("pyloudnorm")
    expected = pyloudnorm.Meter(RATE, filter_class="DeMan").integrated_loudness(speech[: 10 * RATE])
    for count in (1, 37):
        assert levels.loudness(np.array_split(speech[: 10 * RATE], count), RATE) == pytest.approx(
            expected, abs=0.01
        )


def test_loudness_is_evened_without_clipping(run, tiny, speech, any_length):
    clip = speech[RATE : 2 * RATE]
    spike = clip / 50
    spike[99] = 0.5
    corpus = run([row(clip), row(clip / 4), row(spike), row(silence(1))], loudness=-23)
    loud, quiet, spiked, silent = corpus.column("gain_db")
    assert levels.loudness([clip], RATE) + loud == pytest.approx(-23, abs=0.001)
    assert (quiet - loud, spiked, silent) == pytest.approx((12.041, 5.021, 0), abs=0.002)
    support.assert_same_as_alone(
        tiny, corpus[1]["audio_codes"], clip / 4 * np.float32(10 ** (quiet / 20))
    )
    assert corpus[1]["audio_peak"] == pytest.approx(np.abs(clip).max() / 4, abs=1e-6)


def test_levels_are_columns_and_info_counts_them(run, cli, tmp_path, any_length):
    clips = [tone(0.5, 0.5), silence(0.5), tone(0.5, 0.001), np.clip(tone(0.5, 2), -1, 1)]
    corpus = run(list(map(row, clips)))
    assert corpus.column("audio_peak") == pytest.approx([0.5, 0, 0.001, 1], abs=1e-4)
    assert corpus.column("audio_level_db")[:3] == pytest.approx([-9.03, -200, -63.01], abs=0.01)
    assert corpus.column("audio_clipped") == pytest.approx([0, 0, 0, 2 / 3], abs=0.01)
    lines = [" ".join(line.split()) for line in cli("info", tmp_path / "out").out.splitlines()]
    assert {"silent rows 1", "very quiet rows 1", "clipped rows 1"} <= set(lines)


def test_trimming(run, tiny, any_length):
    clip = np.concatenate([silence(0.7), tone(0.5), silence(0.4)])
    words = [{"word": "Hi", "start": 0.7, "end": 1.2}]
    corpus = run([row(clip, text="Hi.", words=words), row(silence(1), text="")], trim=True)
    [kept] = corpus
    assert (kept["piece_offset"], kept["num_samples"], kept["text"]) == (0.6, 0.7 * RATE, "Hi.")
    assert kept["words"] == [{"word": "Hi", "start": 0.1, "end": 0.6}]
    support.assert_same_as_alone(tiny, kept["audio_codes"], clip[14400:31200])
    assert "dropped 1 rows" in str(corpus.summary)


@settings(max_examples=30)
@given(samples=st.integers(1, 9000), most=st.floats(1, 3), count=st.integers(1, 9))
def test_pieces_join_up_however_the_audio_comes(samples, most, count):
    audio = np.random.default_rng(samples).standard_normal(samples).astype(np.float32)
    whole, in_blocks = (
        list(pauses.cut_at_pauses(np.array_split(audio, n), 1000, most, [])) for n in (1, count)
    )
    starts, pieces, *_ = zip(*in_blocks, strict=True)
    assert (
        list(starts)
        == [start for start, *_ in whole]
        == [0, *itertools.accumulate(map(len, pieces[:-1]))]
    )
    np.testing.assert_array_equal(np.concatenate(pieces), audio)
    assert all(0 < len(piece) <= most * 1000 for piece in pieces)
    assert len(pieces) == 1 or min(map(len, pieces)) >= 250


def spoken(count):
    """Words of 0.5 s, 0.3 s apart."""
    audio = np.concatenate(
        [part for n in range(count) for part in (tone(0.5, 0.1 + n / 50), silence(0.3))]
    )
    return audio, [(f"w{n}", round(0.8 * n, 1), round(0.8 * n + 0.5, 1)) for n in range(count)]


def test_cutting_divides_the_transcript(run, tiny, any_length):
    audio, times = spoken(6)
    words = [{"word": word, "start": start, "end": end} for word, start, end in times]
    text = "W0, w1 w2. W3 w4 w5!"
    rows = [
        row(audio, text=text, words=words),
        row(audio, text=text, normalized_text=text),
        row(audio[:9000], text="Short."),
    ]
    corpus = run(rows, max_seconds=2)
    timed, untimed, [short] = (
        list(corpus.filter(lambda r, n=n: r["source_row"] == n)) for n in range(3)
    )
    assert [piece["text"] for piece in timed] == ["W0, w1", "w2.", "W3 w4", "w5!"]
    assert {(piece["text"], piece["normalized_text"]) for piece in untimed} == {(None, None)}
    assert (short["text"], short["piece_offset"]) == ("Short.", 0)
    for piece, (_, start, _) in zip(timed, [times[n] for n in (0, 2, 3, 5)], strict=True):
        first = round(piece["piece_offset"] * RATE)
        assert audio[first] == 0
        assert piece["piece_offset"] + piece["words"][0]["start"] == pytest.approx(start)
        support.assert_same_as_alone(
            tiny, piece["audio_codes"], audio[first:][: piece["num_samples"]]
        )


def test_no_copy_of_the_transcript_goes_whole_to_a_piece(run):
    audio, times = spoken(6)
    text = " ".join(word for word, _, _ in times)
    copies = {"raw": text.upper(), "segments": [{"start": 0, "end": 4.5, "text": text}]}
    words = [{"word": word, "start": start, "end": end} for word, start, end in times]
    about = {"text": text, "caption": "A man reads w0 aloud."} | copies
    corpus = run([row(audio, words=words, **about), row(audio, **about)], max_seconds=2)
    assert corpus.column("raw") == ["W0 W1", "W2 W3", "W4 W5", None, None, None]
    texts = [[segment["text"] for segment in own or ()] for own in corpus.column("segments")]
    assert texts == [["w0 w1"], ["w2 w3"], ["w4 w5"], [None], [None], [None]]
    assert corpus.column("caption") == [about["caption"]] * 6


def test_word_times_that_are_not_seconds_fail_their_row(run):
    audio, times = spoken(3)
    words = [[word, [1000 * start, 1000 * end], "A"] for word, start, end in times]
    corpus = run([row(audio, alignments=words), row(audio)], max_seconds=2)
    assert "give word times in seconds" in corpus.failures[0]["cause"]


def test_both_sides_of_a_dialogue(run, tiny, tmp_path, any_length):
    soundfile.write(file := tmp_path / "a.wav", np.stack([wave(1), wave(2)], 1), RATE, "FLOAT")
    corpus = run([file, support.AUDIO / "clean.wav"], channels="separate")
    for found in (corpus[0], next(iter(corpus))):
        support.assert_same_as_alone(tiny, found["audio_codes"], wave(1))
        support.assert_same_as_alone(tiny, found["audio_codes_right"], wave(2))
    assert "needs the two sides" in corpus.failures[0]["cause"]
    with pytest.raises(CodeclabError, match="one channel against two"):
        corpus + run([file], "mixed")


def reverse(audio, row, keep="clip"):
    if keep not in row["text"]:
        return None
    return audio[::-1], row | {"text": row["text"].upper(), "energy": np.square(audio).sum()}


def test_a_transform_changes_drops_and_adds(run, tiny):
    rows = [row(wave(0), text="noise"), row(wave(1), text="clip 1"), row(wave(2), text="clip 2")]
    corpus = run(rows, transform=reverse, shard_rows=1)
    assert corpus.column("text") == ["CLIP 1", "CLIP 2"]
    assert corpus[0]["energy"] == pytest.approx(np.square(wave(1)).sum())
    support.assert_same_as_alone(tiny, corpus[0]["audio_codes"], wave(1)[::-1])
    assert run(rows, transform=reverse).summary.written == 0
    rows[0]["text"] = "clip 0"
    updated = run(rows, transform=reverse, update=True)
    assert (updated.summary.encoded, updated[0]["text"]) == (1, "CLIP 0")


@pytest.mark.parametrize("step", [3, 4])
def test_a_prepared_run_resumes_after_a_kill(run, monkeypatch, step):
    monkeypatch.setattr(encoding, "BATCH_SECONDS", 0.1)
    monkeypatch.setattr(writer, "SAVE_SECONDS", 0)
    rows = [row(spoken(count)[0], text="x") for count in (3, 4, 5, 6)]
    options = {"max_seconds": 2, "trim": True, "loudness": -23, "shard_rows": 2}
    with killed_at(step):
        run(rows, **options)
    resumed = run(rows, **options)
    assert 0 < resumed.summary.encoded < 4
    assert plain(resumed) == plain(run(rows, "unbroken", **options))


def test_other_preparation_does_not_resume(run):
    rows = [row(wave(1), text="clip")]
    before = plain(run(rows, transform=functools.partial(reverse, keep="c"), loudness=-23))
    for transform, loudness, cause in [
        (functools.partial(reverse, keep="z"), -23, "transform"),
        (lambda audio, row: audio, -23, "transform"),
        (functools.partial(reverse, keep="c"), None, "loudness -23.0 against None"),
    ]:
        with pytest.raises(CodeclabError, match=cause):
            run(rows, transform=transform, loudness=loudness)
    assert (
        plain(run(rows, transform=functools.partial(reverse, keep="c"), loudness=-23.0)) == before
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loudness": 23}, "give -70 to 0 LUFS"),
        ({"max_seconds": 0}, "max_seconds is 0"),
        ({"channels": "both"}, "give 'mix' or 'separate'"),
        ({"channels": "separate", "latents": True}, "one channel"),
        ({"transform": "denoise"}, "give a function"),
        ({"transform": lambda audio, row: row}, "return floats"),
        ({"transform": lambda audio, row: (audio, {"num_frames": 1})}, "cannot set the column"),
        ({"transform_version": "v1"}, "with a transform"),
        ({"workers": 100_000}, "from 1 to 1,024"),
    ],
)
def test_wrong_preparation(run, options, cause):
    with pytest.raises(CodeclabError, match=cause):
        run([row(wave(0)[:99], n=n) for n in range(20)], **options)
