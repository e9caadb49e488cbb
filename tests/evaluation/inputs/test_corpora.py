"""A corpus's pieces and trimmed rows get their own part of labels and of decoded files."""

import json

import numpy as np
import pytest

import codeclab
from codeclab import Tokenizer
from codeclab.evaluation import Decoded, Metric, evaluate
from tests.evaluation.helpers import GAIN, labels_seen, noisy, write

pytestmark = pytest.mark.slow

RATE = 16000
STARTS = np.arange(12) * 0.7 + 0.5  # of bursts of 0.3 s, each louder than the one before
LEVELS = 0.05 + 0.01 * np.arange(12)


def bursts():
    wave = np.zeros(9 * RATE, np.float32)
    for number, (start, level) in enumerate(zip(STARTS, LEVELS, strict=True)):
        signs = np.random.default_rng(number).choice([-1, 1], round(0.3 * RATE))
        wave[round(start * RATE) :][: len(signs)] = level * signs
    return wave


def by_level():
    """Each code is the number of the burst that fills its 10 ms, from 1."""

    def encode(wave):
        frames = np.abs(np.pad(wave, (0, -len(wave) % 160))).reshape(-1, 160)
        return np.int32(np.rint(frames.mean(axis=1, keepdims=True) * 100 - 4).clip(0, 15))

    sizes = {"sample_rate": RATE, "hop": 160, "num_codebooks": 1, "codebook_size": 16}
    return Tokenizer.from_functions(encode, name="levels", **sizes)


def share_in_place(clip):
    """Of the labels, those that have their own burst from just after the start to near the end."""
    return np.mean(
        [
            {clip.codes[int(100 * at), 0] for at in (start + 0.025, end - 0.025)} == {int(name)}
            for start, end, name in clip.labels
        ]
    )


PREPARATIONS = {
    "trimmed": [{"trim": True}],
    "pieces": [{"max_seconds": 2, "trim": True}],
    "pieces of pieces": [{"max_seconds": 4}, {"max_seconds": 2, "trim": True}],
}


def prepared(folder, steps, row):
    """The corpus of one row of a call, whose other side has the bursts in reverse."""
    write(folder / "in/talk.wav", np.c_[bursts()[::-1], bursts()])
    source = folder / "in/rows.jsonl"
    source.write_text(json.dumps({"audio": "talk.wav", "channel": 1, **row}))
    for number, options in enumerate(steps):
        source = codeclab.tokenize(
            source, folder / str(number), by_level(), progress=False, **options
        )
    return source


@pytest.mark.parametrize("steps", PREPARATIONS.values(), ids=PREPARATIONS)
@pytest.mark.parametrize(
    ("row", "name", "start"),
    [
        ({}, "talk", 0),
        ({"id": "u", "offset": 0.9, "duration": 8.1}, "talk", 0),
        ({"id": "u", "offset": 0.9, "duration": 8.1}, "u", 0.9),
    ],
    ids=["a file", "a segment, by its recording", "a segment, by its id"],
)
def test_labels_and_decoded_files_follow_the_rows_audio(tmp_path, steps, row, name, start):
    corpus = prepared(tmp_path, steps, row)
    lines = [f"{name} B {at - start:.2f} 0.3 {n}" for n, at in enumerate(STARTS, 1) if at > start]
    (labels := tmp_path / "a.ctm").write_text("\n".join(lines))
    in_place = Metric("in_place", share_in_place, needs_codes=True, needs_labels=True)
    report = evaluate(corpus, by_level(), metrics=in_place, labels=labels)
    assert report.results[0].scores["in_place"].values == [1] * len(corpus)
    assert sum(map(len, labels_seen(corpus, labels)[0])) == 12 - bool(row)

    write(tmp_path / f"out/{name}.wav", np.c_[bursts()[::-1], bursts()][round(start * RATE) :])
    report = evaluate(corpus, Decoded(tmp_path / "out"), metrics="si_sdr", align=False)
    assert report.results[0].scores["si_sdr"].values == [100] * len(corpus)


@pytest.mark.parametrize("steps", PREPARATIONS.values(), ids=PREPARATIONS)
@pytest.mark.parametrize("row", [{}, {"id": "talk"}], ids=["no id", "an id"])
def test_saved_audio_is_found_again(tmp_path, steps, row):
    corpus = prepared(tmp_path, steps, row)
    direct = evaluate(corpus, {"f": noisy(0.01)}, metrics="si_sdr", save_audio=tmp_path / "saved")
    again = evaluate(corpus, Decoded(tmp_path / "saved/f"), metrics="si_sdr")
    wanted = direct.results[0].scores["si_sdr"].values
    assert again.results[0].scores["si_sdr"].values == pytest.approx(wanted, abs=0.01)


def test_a_decoded_recording_gets_each_pieces_gain_and_saved_audio_has_it(tmp_path):
    corpus = prepared(tmp_path, [{"max_seconds": 2, "loudness": -30}], {})
    evaluate(corpus, noisy(0.01), metrics=GAIN, save_audio=tmp_path / "saved")
    folders = [Decoded(tmp_path / "in"), Decoded(tmp_path / "saved/original")]
    for result in evaluate(corpus, folders, metrics=GAIN).results:
        assert result.scores["gain"].values == pytest.approx([1] * len(corpus), abs=1e-3)
