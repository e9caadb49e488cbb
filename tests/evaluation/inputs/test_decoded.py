"""A decoded file is cut to its clip's span and channel, whichever part of the recording it has."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from codeclab import CodeclabError
from codeclab.evaluation import Decoded, evaluate
from codeclab.evaluation.inputs import decoded, matching
from tests.evaluation.helpers import GAIN, late, noisy, speech, write

WAVE = speech(1)[4000:68000]  # 4 s


def part(start, seconds):
    return WAVE[round(start * 16000) :][: round(seconds * 16000)]


def si_sdrs(rows, folder, source_options=None, **options):
    report = evaluate(rows, Decoded(folder, **options), metrics="si_sdr", **source_options or {})
    return report.results[0].scores["si_sdr"].values


def segment(folder, start, seconds, name="talk.wav", **fields):
    write(folder / name, WAVE)
    return {"audio": folder / name, "offset": start, "duration": seconds, **fields}


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 90), st.integers(0, 40)), min_size=1, max_size=3),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 320]),
)
def test_a_file_may_hold_its_clip_or_its_recording(tmp_path_factory, trims, whole, has_ids, lag):
    """The slighter the trim, the less a file's length tells."""
    folder = tmp_path_factory.mktemp("trimmed")
    rows = []
    for number, (lead, tail) in enumerate(trims):
        span = lead / 100, 4 - (lead + tail) / 100
        fields = {"id": f"u{number}", "piece_offset": span[0]} if has_ids else {}
        rows.append(segment(folder, *span, f"{number}.wav", **fields))
        output = late(WAVE if whole else part(*span), lag)
        write(folder / f"out/{'u' * has_ids}{number}.wav", np.pad(output, (0, 500)))
    assert min(si_sdrs(rows, folder / "out")) > 90


def test_a_lag_longer_than_the_trims_does_not_mislead(tmp_path):
    starts = [0.02, 0.1, 0.16]
    rows = [segment(tmp_path, start, 3.8, f"{i}.wav") for i, start in enumerate(starts)]
    for i, start in enumerate(starts):
        write(tmp_path / f"out/{i}.wav", late(part(start, 3.8), 2400))
    assert min(si_sdrs(rows, tmp_path / "out")) > 90


@pytest.mark.parametrize(("name", "start", "seconds"), [("talk", 0, 4), ("rec", 0, 4), ("u", 1, 3)])
@pytest.mark.parametrize("taken", [slice(2), slice(1, 2)])
def test_pieces_are_cut_from_their_recording_or_their_row(tmp_path, name, start, seconds, taken):
    pieces = {"u-00000200-00001200": 0.2, "u-00001700-00002700": 1.7}
    rows = [
        segment(tmp_path, 1 + at, 1, id=piece, recording_id="rec", piece_offset=at)
        for piece, at in pieces.items()
    ]
    write(tmp_path / f"out/{name}.wav", part(start, seconds))
    assert set(si_sdrs(rows[taken], tmp_path / "out")) == {100}


@pytest.mark.parametrize(
    "fields",
    [
        lambda i: {},
        lambda i: {"id": f"talk-{250 * i:08}-{250 * i + 250:08}", "recording_id": "talk"},
        lambda i: {"id": "talk"},  # as in corpora whose pieces share an id
    ],
)
@pytest.mark.slow
def test_many_pieces_of_one_recording_are_saved_and_found_again(tmp_path, fields):
    rows = [segment(tmp_path, i / 4, 0.25, piece_offset=i / 4, **fields(i)) for i in range(16)]
    direct = evaluate(rows, {"f": noisy(0.01)}, metrics="si_sdr", save_audio=tmp_path / "saved")
    assert len(list(tmp_path.glob("saved/f/*.wav"))) == 16
    wanted = direct.results[0].scores["si_sdr"].values
    assert si_sdrs(rows, tmp_path / "saved/f") == pytest.approx(wanted, abs=0.01)
    write(tmp_path / "whole/talk.wav", WAVE)
    assert set(si_sdrs(rows, tmp_path / "whole")) == {100}


@pytest.mark.slow
def test_a_lossy_recording_is_not_decoded_again_for_each_piece(tmp_path, monkeypatch):
    rows = [segment(tmp_path, i / 4, 0.25) for i in range(16)]
    write(tmp_path / "lossy/talk.ogg", WAVE)
    write(tmp_path / "plain/talk.wav", soundfile.read(tmp_path / "lossy/talk.ogg")[0])
    wanted = si_sdrs(rows, tmp_path / "plain")
    made, make = [], decoded.Recording
    monkeypatch.setattr(decoded, "Recording", lambda *given: made.append(1) or make(*given))
    assert si_sdrs(rows, tmp_path / "lossy") == pytest.approx(wanted, abs=1e-3)
    assert len(made) == 1


@pytest.mark.parametrize(
    ("start", "seconds", "length", "words"),
    [
        (2, 1, 2, "has 2.00 s, but its clip has 1.00 s and ends 3.00 s into"),
        (None, None, 3, "has 3.00 s, but its clip has 4.00 s;"),
    ],
)
def test_a_file_that_is_neither_is_refused(tmp_path, start, seconds, length, words):
    rows = [segment(tmp_path, start, seconds)]
    write(tmp_path / "out/talk.wav", part(start or 0, length))
    with pytest.raises(CodeclabError, match=f"talk.wav: {words}.*holds=clips"):
        si_sdrs(rows, tmp_path / "out")
    assert si_sdrs(rows, tmp_path / "out", holds="clips")[0] > 5


def test_a_file_that_could_be_either_and_is_like_neither_is_refused(tmp_path):
    rows = [segment(tmp_path, 0.25, 3.5)]
    noise = np.float32(noisy(0.1)(0 * WAVE, 16000))
    write(tmp_path / "out/talk.wav", noise)
    with pytest.raises(CodeclabError, match="holds=clips or holds=recordings"):
        si_sdrs(rows, tmp_path / "out")
    for holds, first in (("clips", 0), ("recordings", 4000)):
        report = evaluate(rows, Decoded(tmp_path / "out", holds=holds), metrics=GAIN)
        np.testing.assert_array_equal(report.examples[0].decoded[0], noise[first:][:56000])


@pytest.mark.parametrize("has_the_gain", [False, True])
def test_a_corpus_s_gain_is_given_to_files_that_lack_it(tmp_path, has_the_gain):
    """The codec itself is 2 dB too quiet, and that must still show."""
    rows = []
    for number, gain_db in enumerate([-2, 1, 6]):
        levelled = WAVE * 10 ** (gain_db / 20)
        write(tmp_path / f"{number}.wav", levelled / 2)
        write(tmp_path / f"out/{number}.wav", 0.4 * (levelled if has_the_gain else WAVE))
        rows.append({"audio": tmp_path / f"{number}.wav", "gain_db": gain_db})
    report = evaluate(rows, Decoded(tmp_path / "out"), metrics=GAIN)
    assert report.results[0].scores["gain"].values == pytest.approx([0.8] * 3)


@pytest.mark.parametrize("channel", [1, "A"])
def test_the_channel_option_applies_to_decoded_files(tmp_path, channel):
    call = np.c_[speech(1)[:32000], speech(3)[:32000]]
    for folder in ("in", "out"):
        write(tmp_path / folder / "call.wav", call)
    assert si_sdrs(tmp_path / "in", tmp_path / "out", {"channel": channel}) == [100]


paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map("/".join)


@given(paths, st.sets(paths, max_size=8))
def test_the_index_finds_what_comparing_with_every_file_would(name, files):
    def fit(file):
        ours, theirs = name.split("/"), file.split("/")
        shared = min(len(ours), len(theirs))
        return ours[-shared:] == theirs[-shared:] and (shared, -abs(len(ours) - len(theirs)))

    best = max(filter(None, map(fit, files)), default=(0, 0))
    wanted = best, sorted(file for file in files if fit(file) == best)
    assert matching._FileIndex(files).closest(name) == wanted
