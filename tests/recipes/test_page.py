"""The recipes that need no trainer, each read as its trainer reads it."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.storage.files import ASSETS
from codeclab.weights import checkpoint
from tests.recipes.helpers import PAGE, recipes, run_recipe
from tests.test_docs import BLOCK


def test_every_recipe_is_run_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    assert [title for title in recipes() if f'run_recipe("{title}", cli)' not in tests] == []
    blocks = [block for text in recipes().values() for block in BLOCK.findall(text)]
    assert blocks == BLOCK.findall(PAGE.read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.usefixtures("desk", "speech_folder")
def test_qwens_trainer_finds_the_codes_the_text_and_the_reference(cli, monkeypatch):
    run_recipe("Qwen3-TTS", cli)
    [row] = map(json.loads, Path("train.jsonl").read_text("utf-8").splitlines())
    monkeypatch.chdir("photos")  # the trainer runs in a folder of its own
    assert row["text"] == "He was not ill disposed."
    assert row["audio_codes"] == codeclab.load("qwen").encode(row["audio"]).tolist()
    assert len(row["audio_codes"]) == 38
    reference = soundfile.info(row["ref_audio"])
    assert (reference.samplerate, reference.duration) == (24000, pytest.approx(7.1))


@pytest.mark.slow
@pytest.mark.quick_compiles
@pytest.mark.usefixtures("desk", "speech_folder")
def test_moshis_rows_have_the_left_side_and_then_the_right_with_their_words(cli, monkeypatch):
    # The tiny Mimi has fewer than eight codebooks, so nano stands in.
    monkeypatch.setattr(
        checkpoint, "_from_hub", lambda _: checkpoint.open_checkpoint(ASSETS / "nano")
    )
    sides = [soundfile.read(f"speech/austen-{n}.flac", frames=47_000)[0] for n in (2, 5)]
    soundfile.write("call.wav", np.stack(sides, axis=1), 16000)
    words = [["he", [0.2, 0.4], "SPEAKER_MAIN"], ["might", [0.4, 0.7], "SPEAKER_OTHER"]]
    Path("call.json").write_text(json.dumps({"alignments": words}))
    Path("dialogues.jsonl").write_text(json.dumps({"path": "call.wav", "duration": 47 / 16}))
    made = run_recipe("Moshi", cli)
    tok = codeclab.load("nano")
    left, right = (tok.encode(side, 16000, num_codebooks=8).T.tolist() for side in sides)
    assert made["audio_tokens"].tolist() == left + right
    assert made["alignments"] == words
