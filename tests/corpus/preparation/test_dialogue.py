"""From a ten-minute stereo recording with word times to a data set that others can read."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import codeclab
from codeclab.data import packed_loader

RATE, HOP = 16000, 320
SIDES = {"SPEAKER_MAIN": "audio_codes", "SPEAKER_OTHER": "audio_codes_right"}
PREPARATION = {"channels": "separate", "max_seconds": 20, "loudness": -23, "trim": True}


def write_dialogue(folder, utterances):
    """A moshi-finetune manifest. The two sides take turns at (words, wave), a second apart."""
    audio, alignments, at = np.zeros((600 * RATE, 2), np.float32), [], RATE
    for turn, (words, wave) in enumerate(utterances):
        if at + len(wave) > len(audio):
            break
        audio[at : at + len(wave), turn % 2] = wave
        times = np.linspace(at, at + len(wave), len(words) + 1) / RATE
        for word, *span in zip(words, times[:-1], times[1:], strict=True):
            alignments.append([word, span, list(SIDES)[turn % 2]])
        at += len(wave) + RATE
    (folder / "data").mkdir()
    soundfile.write(folder / "data" / "call.wav", audio, RATE)
    (folder / "data" / "call.json").write_text(json.dumps({"alignments": alignments}))
    (folder / "calls.jsonl").write_text(json.dumps({"path": "data/call.wav", "duration": 600.0}))
    return folder / "calls.jsonl", alignments


def tones(pitches, samples):
    """Pitch n has n periods in a frame."""
    phases = 2 * np.pi * np.repeat(pitches, samples) * np.arange(len(pitches) * samples) / HOP
    return np.float32(0.05 * np.sin(phases))


def pitches_of(wave):
    frames = np.pad(wave, (0, -len(wave) % HOP)).reshape(-1, HOP)
    return np.abs(np.fft.rfft(frames)).argmax(axis=1)[:, None]


@pytest.fixture(scope="module")
def whistle():
    """A codec of a language whose words are tones, so that a test can hear them."""
    sizes = {"sample_rate": RATE, "hop": HOP, "num_codebooks": 1, "codebook_size": HOP}
    return codeclab.Tokenizer.from_functions(
        pitches_of, lambda codes: tones(codes[:, 0], HOP), name="whistle", **sizes
    )


@pytest.fixture(scope="module")
def dialogue(whistle, tmp_path_factory):
    """The corpus, the words as they were given, and the exported folder."""
    folder, random = tmp_path_factory.mktemp("dialogue"), np.random.default_rng(0)
    turns = (random.integers(5, 100, random.integers(2, 12)) for _ in range(999))
    manifest, alignments = write_dialogue(
        folder, (([f"w{pitch}" for pitch in turn], tones(turn, 20 * HOP)) for turn in turns)
    )
    corpus = codeclab.tokenize(manifest, folder / "out", whistle, progress=False, **PREPARATION)
    train, validation = corpus.split(4, by="piece_offset")
    hub = codeclab.export({"train": train, "validation": validation}, folder / "hub")
    return corpus, alignments, hub


def assert_says_its_words(tok, row):
    waves = {side: tok.decode(np.asarray(row[column])) for side, column in SIDES.items()}
    for word, (start, end), side in (alignments := json.loads(row["alignments"])):
        middle = round((start + end) / 2 * RATE) // HOP * HOP
        heard = {side: pitches_of(wave[middle:][:HOP]).item() for side, wave in waves.items()}
        assert heard == dict.fromkeys(SIDES, 0) | {side: int(word[1:])}
    assert alignments


def test_every_word_is_in_one_piece_at_its_time_and_on_its_side(dialogue, whistle):
    corpus, alignments, hub = dialogue
    found = [(row["piece_offset"], entry) for row in corpus for entry in row["alignments"]]
    assert [entry[::2] for _, entry in found] == [entry[::2] for entry in alignments]
    starts = [offset + entry[1][0] for offset, entry in found]
    assert starts == pytest.approx([entry[1][0] for entry in alignments], abs=1e-5)
    assert max(corpus.column("num_samples")) <= 20 * RATE
    rows = pq.read_table(hub / "data").to_pylist()
    assert len(rows) == len(corpus) > 30
    for row in rows:
        assert_says_its_words(whistle, row)
    assert '"max_seconds": 20.0' in (hub / "README.md").read_text().replace("\\", "")


def test_both_sides_reach_a_loader_together(dialogue):
    def to_sequence(row):
        return {"codes": np.concatenate([row[column] for column in SIDES.values()], axis=1)}

    corpus = dialogue[0].select([3])
    [batch] = packed_loader(corpus, to_sequence, 1, corpus[0]["num_frames"])
    for side, column in enumerate(SIDES.values()):
        assert batch["codes"][0, :, side].tolist() == corpus[0][column][:, 0].tolist()


def test_a_corrected_sidecar_is_followed(whistle, tmp_path):
    manifest, alignments = write_dialogue(tmp_path, [(["w9"], tones([9], RATE))])
    codeclab.tokenize(manifest, tmp_path / "out", whistle, **PREPARATION)
    alignments[0][0] = "nine"
    (tmp_path / "data" / "call.json").write_text(json.dumps({"alignments": alignments}))
    with pytest.raises(codeclab.CodeclabError, match="another transcript"):
        codeclab.tokenize(manifest, tmp_path / "out", whistle, **PREPARATION)
    [row] = codeclab.tokenize(manifest, tmp_path / "out", whistle, update=True, **PREPARATION)
    assert row["alignments"] == [["nine", [0.1, 1.1], "SPEAKER_MAIN"]]


@pytest.mark.slow
def test_datasets_and_a_torch_loader_read_the_export(dialogue, whistle, tmp_path):
    datasets, torch = pytest.importorskip("datasets"), pytest.importorskip("torch")
    corpus, _, hub = dialogue
    splits = datasets.load_dataset(str(hub), cache_dir=tmp_path)
    assert splits.num_rows == {"train": len(corpus) - 4, "validation": 4}
    loader = torch.utils.data.DataLoader(
        splits["validation"].with_format("torch"), batch_size=2, collate_fn=list
    )
    rows = [row for batch in loader for row in batch]
    assert [row["audio_codes"].shape for row in rows] == [(row["num_frames"], 1) for row in rows]
    assert len(rows) == 4
    for row in rows:
        assert_says_its_words(whistle, row)


@pytest.mark.published
def test_a_row_of_mimi_decodes_to_its_words(mimi, tmp_path):
    import jiwer

    from codeclab.recognition.recogniser import DEFAULT, Recogniser

    with Path(codeclab.sample_speech(), "metadata.csv").open() as file:
        clips = [
            (row["text"].split(), soundfile.read(codeclab.sample_speech() / row["file_name"])[0])
            for row in csv.DictReader(file)
        ]
    manifest, _ = write_dialogue(tmp_path, clips * 30)
    corpus = codeclab.tokenize(manifest, tmp_path / "out", mimi, num_codebooks=8, **PREPARATION)
    hub = codeclab.export(corpus, tmp_path / "hub")
    row = pq.read_table(hub / "data").to_pylist()[-2]
    waves = [mimi.decode(row[column]) for column in SIDES.values()]
    heard = Recogniser(DEFAULT, mesh=1).transcribe(waves, mimi.sample_rate)
    for side, text in zip(SIDES, heard, strict=True):
        said = " ".join(word for word, _, who in json.loads(row["alignments"]) if who == side)
        assert jiwer.wer(said.lower(), text.lower()) < 0.3, (said, text)
