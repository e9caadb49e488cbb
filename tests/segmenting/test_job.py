"""The output as a source, and what resumes, parts and changes make of it."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab import CodeclabError, CodeclabWarning
from codeclab.cli import common
from codeclab.segmenting import folder, page
from tests import support
from tests.recognition import tones
from tests.segmenting.helpers import assert_clean, rows_of, segment, texts, write_rows

S = tones.sentences(12)


@pytest.fixture(autouse=True)
def talks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "a", "b", "more/c"
    return [tones.record(f"in/{name}.wav", S[3 * i : 3 * i + 3]) for i, name in enumerate(names)]


def manifest(out="out"):
    return Path(out, "metadata.jsonl").read_bytes()


def test_the_command(cli):
    tones.record("in/wrong.wav", S[:3], "Zebras vex jumpy foxes. Gypsy czars box.")
    Path("in/broken.wav").write_bytes(b"RIFF and no more")
    Path("in/broken.txt").write_text("Some words.")
    result = cli("segment", "in", "-o", "out", "--aligner", tones.aligner())
    assert result.status == 3
    assert "kept 9 clips" in result.out
    assert "h: in recordings that failed" in result.out
    assert "2 recordings failed; see out/failures.jsonl" in result.err
    failures = list(map(json.loads, Path("out/failures.jsonl").read_text().splitlines()))
    assert [failure["id"] for failure in failures] == ["broken", "wrong"]
    assert all(failure["cause"] in result.err for failure in failures)

    Path("in/wrong.txt").write_text(" ".join(S[:3]))
    tones.record("in/broken.wav", S[:3])
    result = cli("segment", "in", "-o", "out", "--aligner", tones.aligner())
    assert (result.status, "segmented 2 of 5" in result.out) == (0, True)
    assert not Path("out/failures.jsonl").exists()


@pytest.mark.parametrize(("devices", "is_kept_to_the_cpu"), [("cpu", True), ("1", False)])
def test_the_command_claims_no_accelerator_that_it_will_not_use(
    cli, monkeypatch, devices, is_kept_to_the_cpu
):
    calls = []
    monkeypatch.setattr(common, "leave_accelerators_alone", lambda: calls.append(True))
    options = "--aligner", tones.aligner(), "--devices", devices
    assert cli("segment", "in/a.wav", "-o", "out", *options).status == 0
    assert bool(calls) == is_kept_to_the_cpu


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_the_output_is_a_source_from_any_folder(tmp_path, monkeypatch, cli):
    summary = segment("in", "out")
    assert summary.clips == 9
    rows = rows_of(summary)
    monkeypatch.chdir("in/more")
    model = support.small_model("nano")
    corpus = codeclab.tokenize(tmp_path / "out", "tokens", model, max_seconds=20, progress=False)
    assert [row["text"] for row in corpus] == S[:9]
    for row, stored in zip(rows, corpus, strict=True):
        assert stored["words"] == row["words"]
        assert stored["recording_id"] == row["recording_id"]
    result = cli("evaluate", tmp_path / "out", "--model", model, "--metrics", "si_sdr")
    assert result.status == 0, result.err
    segment(tmp_path / "out", "again")
    assert [(row["text"], row["recording_id"]) for row in rows_of("again")] == [
        (row["text"], row["recording_id"]) for row in rows
    ]


def test_a_row_of_a_segment_and_a_channel_keeps_the_columns_that_hold():
    wave, said = tones.speak(S[:4])
    soundfile.write("call.wav", np.stack([np.roll(wave, 9000), wave], axis=1), 16000)
    start, end = said[1].start - 0.3, said[2].end + 0.3
    row = {"utt_id": 7, "wav": "call.wav", "start": start, "end": end, "channel": "right"}
    row |= {"sentence": f"{S[1]} {S[2]}", "raw": f"{S[1]} {S[2]}".upper(), "num_samples": 9}
    row |= {
        "turns": [{"start": 0.2, "end": 1.5}],
        "audio_codes": [[1, 2]] * 9,
        "dnsmos": 3.1,
        "speaker": 19,
        "tags": ["x"],
        "book": {"year": 1811},
    }
    segment(write_rows("rows.jsonl", [row]), "out")
    rows = rows_of("out")
    assert_clean(rows, said[1:3])
    assert {
        name: rows[0][name]
        for name in rows[0].keys() - {"words", "offset", "duration", "confidence"}
    } == {
        "id": "7-{:08.0f}-{:08.0f}".format(
            *1000 * np.cumsum([rows[0]["offset"], rows[0]["duration"]])
        ),
        "recording_id": "7",
        "audio": str(Path("call.wav").absolute()),
        "text": S[1],
        "channel": 1,
        "speaker": 19,
        "tags": ["x"],
        "book": {"year": 1811},
        "word_times_from": "segment",
        "aligned_to": {"offset": rows[0]["offset"], "file_seconds": round(len(wave) / 16000, 3)},
    }


def test_a_file_that_is_cut_to_its_times_already_is_not_cut_again(talks):
    seconds = soundfile.info("in/a.wav").duration
    row = {"audio": "in/a.wav", "start": 100, "end": 100 + seconds, "text": " ".join(S[:3])}
    segment([row], "out")
    assert_clean(rows_of("out"), talks[0])


def test_a_file_that_is_named_has_the_text_beside_it():
    segment("in/b.wav", "out")
    assert [(row["recording_id"], row["text"]) for row in rows_of("out")] == [
        ("b", s) for s in S[3:6]
    ]
    [failure] = segment(["in/b.wav", "in/gone.wav"], "out").failures
    assert "gone.wav: the file does not exist" in failure["cause"]


def test_any_history_gives_the_rows_of_one_run(monkeypatch):
    segment("in", "fresh", min_seconds=2.5)
    shutil.move("in/b.wav", "b.wav")
    segment("in", "out", max_seconds=2, allow="unused-files")
    shutil.move("b.wav", "in/b.wav")
    before = manifest()
    summary = segment("in", "out", min_seconds=2.5, part=(1, 2))
    assert (summary.segmented, summary.missing, manifest()) == (1, 2, before)

    def save_and_stop(*arguments, save=folder.save_record):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(folder, "save_record", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            segment("in", "out", min_seconds=2.5, part="0/2")
    assert segment("in", "out", min_seconds=2.5, part="2/3").segmented == 1
    assert manifest() == manifest("fresh")
    assert segment("in", "out", min_seconds=2.5).segmented == 0


@pytest.mark.slow
@pytest.mark.quick_compiles
def test_several_devices_and_a_store_give_the_same_rows():
    segment("in", "out")
    segment("in", "two", mesh=2)
    assert manifest("two") == manifest()
    for rank in 1, 0:
        segment("in", "memory://segmented/out", part=(rank, 2))
    assert (
        codeclab.storage.locations.Location.of("memory://segmented/out/metadata.jsonl").read()
        == manifest()
    )


def test_only_what_changed_is_worked_on():
    segment("in", "out")
    Path("in/a.wav").touch()
    tones.record("in/b.wav", S[9:])
    Path("in/more/c.wav").rename("c.wav")
    summary = segment("in", "out", allow="unused-files")
    assert (summary.segmented, summary.gone) == (1, 1)
    assert texts(rows_of("out")) == S[:3] + S[9:]

    Path("c.wav").rename("in/more/c.wav")
    (Path("out/recordings") / folder.record_name("a")).write_bytes(b"damaged")
    assert segment("in", "out").segmented == 1
    segment("in", "fresh")
    assert manifest() == manifest("fresh")


def test_an_edited_function_is_noticed():
    Path("in/a.txt").unlink()
    segment("in", "out", asr=tones.transcribe)
    assert segment("in", "out", asr=lambda *audio: tones.transcribe(*audio)).segmented == 0
    assert (
        segment(
            "in", "out", asr=lambda *audio: f"{tones.transcribe(*audio).upper()} Uhm."
        ).segmented
        == 1
    )
    assert rows_of("out")[0]["text"] == S[0].upper()


def test_speakers_of_different_recordings_have_different_names():
    segment("in", "out", speaker_model=tones.embed)
    assert {row["speaker"] for row in rows_of("out")} == {"a/1", "b/1", "more/c/1"}


def test_failures_are_warned_of():
    shutil.copy("in/a.wav", "in/a.flac")
    with pytest.warns(CodeclabWarning, match="1 recording failed"):
        summary = segment("in", "out", on_failure=None)
    assert "would give its clips the ids of" in summary.failures[0]["cause"]
    assert summary.clips == 9


def test_what_could_lose_or_mix_up_data_is_refused():
    segment("in", "out")
    Path("other").mkdir()
    write_rows("other/metadata.jsonl", [{"audio": "../in/a.wav"}])
    in_memory = [{"audio": {"array": np.zeros(16000), "sampling_rate": 16000}}]
    for source, out, message in [
        ("in", "in/clips", "lies within the source"),
        ("out", "out", "lies within the source"),
        ("out/metadata.jsonl", "out", "is the input"),
        ("in", "other", "was not written by"),
        (in_memory, "new", "give the recordings as files"),
    ]:
        with pytest.raises(CodeclabError, match=message):
            segment(source, out)
    assert not Path("new").exists()
    Path("out/segment.json").write_text('{"format": "codeclab.segment", "version": 2}')
    with pytest.raises(CodeclabError, match="format version 2"):
        segment("in", "out")


def test_the_page_has_every_recording_and_keeps_text_as_text(monkeypatch):
    Path("in/a.txt").write_text(f'{S[0]} {S[1][:-1]}"&<>. {S[2]}')
    monkeypatch.setattr(page, "_MARKS_A_PAGE", 20)
    segment("in", "out")
    first, second = (Path("out", name).read_text() for name in ("index.html", "index-2.html"))
    heard = re.findall(r'base64,(.+?)" aria-label="(.+?)"', first)
    assert len(heard) == 9
    row = next(row for row in rows_of("out") if row["id"] == heard[-1][1])
    start, frames = (round(16000 * row[name]) for name in ("offset", "duration"))
    played = soundfile.read(io.BytesIO(base64.b64decode(heard[-1][0])))[0]
    np.testing.assert_allclose(played, soundfile.read(row["audio"], frames, start)[0], atol=1e-4)
    assert '"&<>' not in first
    assert "&#34;&amp;&lt;&gt;" in first
    assert 'href="index-2.html"' in first
    assert [html.count("<h3>") for html in (first, second)] == [2, 1]
    monkeypatch.setattr(page, "_MARKS_A_PAGE", 1000)
    segment("in", "out")
    assert not Path("out/index-2.html").exists()
