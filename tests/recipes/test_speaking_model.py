"""The guide from recordings to a model that speaks, with the published Mimi and SmolLM2."""

import numpy as np
import pytest
import soundfile

import codeclab
from codeclab.storage import hub
from tests import support
from tests.recipes.helpers import shorten_clips
from tests.test_docs import BLOCK, run_page

PAGE = support.ROOT / "docs" / "speaking-model.md"


def test_the_guide_has_under_forty_lines_of_code():
    blocks = [block for _, _, block in BLOCK.findall(PAGE.read_text("utf-8"))]
    assert len([line for line in "".join(blocks).splitlines() if line.strip()]) < 40


@pytest.mark.published
@pytest.mark.usefixtures("speech_folder", "datasets", "transformers")
def test_the_loss_falls_and_the_file_has_the_sampled_frames(cli, mimi):
    try:
        hub.fetch("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    except hub.HubUnreachableError as error:
        pytest.skip(f"the hub does not serve the published weights: {error}")
    shorten_clips(24000)  # each step takes seconds on one core
    made = run_page(PAGE.read_text("utf-8"), PAGE, cli)
    trainer, vocab, text = made["trainer"], made["vocab"], made["text"]

    # A batch has each clip's text, and labels for just its codes and its end.
    clips = codeclab.open_corpus("tokens/")[:2]
    batch = trainer.data_collator(list(made["rows"].select_columns(["input_ids", "labels"]))[:2])
    for clip, ids, labels in zip(clips, batch["input_ids"], batch["labels"], strict=True):
        assert text.decode(ids[: ids.tolist().index(49152)]) == clip["text"]
        wanted = clip["audio_codes"] + 49154 + 2048 * np.arange(4)
        assert labels[labels != -100].tolist() == [*wanted.ravel().tolist(), 49153]

    # Five clips make an epoch, so the sixth step is the first to meet a clip again.
    losses = [record["loss"] for record in trainer.state.log_history if "loss" in record]
    assert len(losses) == 6
    assert max(losses[-2:]) < losses[0] - 1

    codes = vocab.codes(made["ids"][0])  # which refuses all but whole frames
    wave, rate = soundfile.read("spoken.wav")
    assert (rate, len(wave)) == (24000, len(codes) * 1920)
    assert np.abs(wave).max() > 1e-3
    np.testing.assert_allclose(wave, np.clip(mimi.decode(codes), -1, 1), atol=2**-14)

    streamed = mimi.decode(vocab.codes(made["streamed"][0]))
    np.testing.assert_allclose(np.concatenate(made["pieces"]), streamed, atol=1e-4)
    assert [len(piece) for piece in made["pieces"][:5]] == [0, 0, 0, 0, 1920]
